//! Runs one job: lends the queues to workers, pins each to a core, and gathers their reports.

use std::mem::take;

use gaplab_driver::{Control, Counters, Port, PortInfo, Result, RxQueue, TxQueue, fail, refuse};
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::tsc::{ClockReport, TscClock};
use serde::Serialize;

use crate::cpu::{Core, Cpus};
use crate::job::Job;
use crate::receive::{ReceiveReport, Receiver};
use crate::send::{SendReport, Sender};
use crate::session::Controller;
use crate::signals::Signals;

#[derive(Default, Serialize)]
pub struct JobReport {
    send: Option<SendReport>,
    receive: Option<ReceiveReport>,
    /// Of each open port, during this job.
    counters: Vec<Counters>,
    cpus: Vec<usize>,
    clock: ClockReport,
    /// The job was cut off because its controller stopped answering.
    fell_silent: bool,
}

enum Report {
    Send(SendReport),
    Receive(ReceiveReport),
}

struct Worker<'a> {
    core: Core,
    work: Box<dyn FnOnce() -> Vec<Report> + Send + 'a>,
}

/// The queues of the open ports, each of which can be lent once.
struct Queues<'a> {
    infos: Vec<&'a PortInfo>,
    tx: Vec<&'a mut [Box<dyn TxQueue>]>,
    rx: Vec<&'a mut [Box<dyn RxQueue>]>,
}

fn lend<'a, Q: ?Sized>(queues: &mut [&'a mut [Box<Q>]], port: usize) -> Result<&'a mut Q> {
    let Some((first, rest)) = queues.get_mut(port).and_then(|all| take(all).split_first_mut())
    else {
        return refuse!("Port {port} is not open, or has too few queues for this job.");
    };
    queues[port] = rest;
    Ok(first)
}

pub fn job(
    job: &Job,
    ports: &mut [Port],
    clock: TscClock,
    cpus: &Cpus,
    controller: &mut Controller,
) -> Result<JobReport> {
    let signals = Signals::default();
    let mut queues = Queues { infos: Vec::new(), tx: Vec::new(), rx: Vec::new() };
    let mut controls = Vec::new();
    for Port { info, tx, rx, control } in ports {
        queues.infos.push(info);
        queues.tx.push(tx);
        queues.rx.push(rx);
        controls.push(control);
    }
    let workers = plan(job, queues, &signals, clock, cpus)?;
    let mut report = JobReport::default();
    report.cpus.extend(workers.iter().map(|worker| worker.core.cpu));
    cpus.clear(&report.cpus);

    let before = read_counters(&mut controls)?;
    let watch = clock.watch();
    let outcomes = std::thread::scope(|scope| {
        let threads = workers.into_iter().map(|worker| {
            let (notice, signals) = (controller.done_notice(), &signals);
            scope.spawn(move || {
                let _notice = notice;
                worker.core.pin_this_thread().inspect_err(|_| signals.stop())?;
                signals.wait_for_start();
                Ok((worker.work)())
            })
        });
        let threads: Vec<_> = threads.collect();
        // Hardware counters are narrow, so they are read often. A fault shows at the last reading.
        let tick = || drop(read_counters(&mut controls));
        report.fell_silent = controller.supervise(threads.len(), &signals, tick);
        threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>()
    });
    report.clock = watch.finish();
    let after = read_counters(&mut controls).unwrap_or_else(|_| before.clone());
    report.counters = after.into_iter().zip(before).map(|(now, then)| now.since(then)).collect();
    for outcome in outcomes {
        for part in
            outcome.unwrap_or_else(|_| fail!("The engine has a fault: please report it."))?
        {
            match part {
                Report::Send(part) => report.send = Some(part),
                Report::Receive(part) => report.receive = Some(part),
            }
        }
    }
    Ok(report)
}

fn read_counters(controls: &mut [&mut Box<dyn Control>]) -> Result<Vec<Counters>> {
    controls.iter_mut().map(|control| control.counters()).collect()
}

fn plan<'a>(
    job: &'a Job,
    mut queues: Queues<'a>,
    signals: &'a Signals,
    clock: impl Clock + Copy + Send + 'a,
    cpus: &Cpus,
) -> Result<Vec<Worker<'a>>> {
    let mut workers = Vec::new();
    let sender = job.send.as_ref().map(|send| {
        let queue = lend(&mut queues.tx, send.port)?;
        Ok((Sender::new(send, queues.infos[send.port], queue, signals)?, cpus.take(send.cpu)?))
    });
    let sender = sender.transpose()?;
    let has_sender = sender.is_some();
    let mut on_senders_core = None;
    if let Some(receive) = &job.receive {
        let shares =
            sender.as_ref().is_some_and(|(_, core)| receive.cpu.is_none_or(|cpu| cpu == core.cpu));
        let core = (!shares).then(|| cpus.take(receive.cpu)).transpose()?;
        let (queue, port) = (lend(&mut queues.rx, receive.port)?, queues.infos[receive.port]);
        let receiver = Receiver::new(receive, port, queue, signals, clock.stamp())?;
        match core {
            Some(core) => {
                let work = move || vec![Report::Receive(receiver.run(&clock, has_sender))];
                workers.push(Worker { core, work: Box::new(work) });
            }
            None => on_senders_core = Some(receiver),
        }
    }
    if let Some((sender, core)) = sender {
        let work = move || {
            let sent = Report::Send(sender.run(&clock, &mut on_senders_core));
            let received = on_senders_core.map(|receiver| receiver.run(&clock, true));
            [sent].into_iter().chain(received.map(Report::Receive)).collect()
        };
        workers.insert(0, Worker { core, work: Box::new(work) });
    }
    Ok(workers)
}
