//! Divides a job among workers, and lends each the queues that it needs.

use std::mem::take;

use gaplab_driver::{
    MAX_BATCH, PortInfo, Result, RxQueue, StampLatch, StampOrigin, TxQueue, refuse,
};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::probe::Source;

use crate::clocks::{Comparison, Latch};
use crate::cpu::{Core, Cpus};
use crate::forward::{Direction, ForwardReport, Forwarder};
use crate::job::{ForwardJob, Job, SendJob};
use crate::receive::{ReceiveReport, Receiver, Stamping};
use crate::send::{Role, SendReport, Sender};
use crate::signals::Signals;
use crate::stamps::{Departures, Prober, Sampling};

pub enum Report {
    Send(SendReport),
    Receive(ReceiveReport),
    Forward(ForwardReport),
    Clocks(Vec<Comparison>),
}

pub struct Worker<'a> {
    pub core: Core,
    /// It sends, so that any delay shows on the wire.
    pub is_urgent: bool,
    pub work: Box<dyn FnOnce() -> Vec<Report> + Send + 'a>,
}

/// The queues of the open ports. Each port's can be lent once in each direction.
#[derive(Default)]
pub struct Queues<'a> {
    pub infos: Vec<&'a PortInfo>,
    pub tx: Vec<&'a mut [Box<dyn TxQueue>]>,
    pub rx: Vec<&'a mut [Box<dyn RxQueue>]>,
    pub latches: Vec<Option<&'a mut Latch>>,
}

fn lend<'a, Q>(queues: &mut [&'a mut [Q]], port: usize) -> Result<&'a mut [Q]> {
    match queues.get_mut(port).map(take) {
        Some(lent @ [_, ..]) => Ok(lent),
        _ => refuse!("Port {port} is not open, or has no queue left for this direction."),
    }
}

fn forwarder<'a>(
    job: &'a ForwardJob,
    queues: &mut Queues<'a>,
    signals: &'a Signals,
) -> Result<Forwarder<'a>> {
    if !(1..=2).contains(&job.ports.len()) || !(1..=MAX_BATCH).contains(&job.batch) {
        return refuse!(
            "Forwarding takes one or two ports, and a batch of 1 to {MAX_BATCH} frames."
        );
    }
    let direction = |(&from, &to)| {
        Ok(Direction { rx: lend(&mut queues.rx, from)?, tx: lend(&mut queues.tx, to)? })
    };
    let directions = job.ports.iter().zip(job.ports.iter().rev()).map(direction);
    Ok(Forwarder::new(job, directions.collect::<Result<_>>()?, signals))
}

fn senders<'a>(
    job: &'a SendJob,
    queues: &mut Queues<'a>,
    signals: &'a Signals,
    cpus: &Cpus,
) -> Result<(Sender<'a>, Option<(Sender<'a>, Core)>)> {
    let mut lent = lend(&mut queues.tx, job.port)?.iter_mut();
    let mut sender = |role| match lent.next() {
        Some(queue) => Sender::new(job, queues.infos[job.port], &mut **queue, signals, role),
        None => {
            refuse!("A standby core needs a second queue, which this port lacks: give one CPU.")
        }
    };
    Ok(match job.standby_cpu {
        Some(cpu) => (sender(Role::First)?, Some((sender(Role::Standby)?, cpus.take(Some(cpu))?))),
        None => (sender(Role::Alone)?, None),
    })
}

/// Lends the latches that the ports' stamps need to the receiver on port `to`.
fn stamping<'a>(
    send: Option<&SendJob>,
    to: usize,
    queues: &mut Queues<'a>,
    signals: &'a Signals,
    epoch: Time,
    clock: &impl Clock,
) -> Result<Stamping<'a>> {
    let into = queues.infos[to].rx_stamps;
    let from = send.map_or(to, |send| send.port);
    let out = send.map_or(StampOrigin::Software, |_| queues.infos[from].tx_stamps);
    let mut lend = |port: usize| -> Result<(usize, &'a mut dyn StampLatch)> {
        let Some(latch) = queues.latches[port].take().and_then(Option::as_mut) else {
            return refuse!("Port {port} cannot mix these stamps: use one kind on it.");
        };
        latch.start()?;
        Ok((port, &mut **latch))
    };
    let mut stamping = Stamping::default();
    if out == StampOrigin::Kernel {
        stamping.departures = Some(Departures::new(lend(from)?.1));
    }
    let in_hardware = matches!(into, StampOrigin::Latch | StampOrigin::Hardware);
    let mut ends = vec![(out == StampOrigin::Latch).then(|| lend(from)).transpose()?];
    if !(from == to && in_hardware && ends[0].is_some()) {
        ends.push(in_hardware.then(|| lend(to)).transpose()?);
    }
    if let (StampOrigin::Hardware, Some(Some((_, latch)))) = (into, ends.last_mut()) {
        stamping.nic_epoch = Some(latch.clock());
    }
    let sampling = send.and_then(Sampling::of);
    stamping.prober =
        sampling.map(|sampling| Prober::new(sampling, &signals.gate, ends, epoch, clock));
    if let Some(prober) = &mut stamping.prober {
        prober.trusts_ids = queues.infos[to].source != Source::Emulated;
    }
    Ok(stamping)
}

pub fn plan<'a>(
    job: &'a Job,
    mut queues: Queues<'a>,
    signals: &'a Signals,
    clock: &'a (impl Clock + Sync),
    cpus: &Cpus,
) -> Result<Vec<Worker<'a>>> {
    let (sender, standby) = match &job.send {
        Some(send) => senders(send, &mut queues, signals, cpus)
            .map(|(first, standby)| (Some(first), standby))?,
        None => (None, None),
    };
    let forwarder =
        job.forward.as_ref().map(|job| forwarder(job, &mut queues, signals)).transpose()?;

    // All share the first core, but a receiver beside a sender may have one of its own.
    let receiver_cpu = job.receive.as_ref().and_then(|receive| receive.cpu);
    let first_cpu = match (&job.send, &job.receive) {
        (Some(send), _) => send.cpu,
        (None, Some(_)) => receiver_cpu,
        (None, None) => job.forward.as_ref().and_then(|forward| forward.cpu),
    };
    let core = cpus.take(first_cpu)?;
    let apart =
        receiver_cpu.filter(|&cpu| cpu != core.cpu && !clock.is_virtual() && forwarder.is_none());
    let second_core = apart.map(|cpu| cpus.take(Some(cpu))).transpose()?;

    // Last, because it makes a file, which a refusal would leave behind.
    let receiver = job.receive.as_ref().map(|receive| {
        let rx = lend(&mut queues.rx, receive.port)?;
        let epoch = Time::from_nanos(clock.stamp().nanos());
        let stamping =
            stamping(job.send.as_ref(), receive.port, &mut queues, signals, epoch, clock)?;
        Receiver::new(receive, queues.infos[receive.port], rx, signals, stamping, epoch)
    });
    let mut receiver = receiver.transpose()?;
    let second = second_core.and_then(|core| {
        let receiver = receiver.take()?;
        let work = move || vec![Report::Receive(receiver.run(clock, true, &mut None::<Forwarder>))];
        Some(Worker { core, is_urgent: false, work: Box::new(work) })
    });
    let standby = standby.map(|(sender, core)| {
        let work = move || vec![Report::Send(sender.run(clock, &mut None::<Forwarder>))];
        Worker { core, is_urgent: true, work: Box::new(work) }
    });
    let is_urgent = sender.is_some() || forwarder.is_some();
    let work = move || {
        let mut others = (receiver, forwarder);
        let sent = sender.map(|sender| sender.run(clock, &mut others));
        let (receiver, mut forwarder) = others;
        let received = receiver.map(|receiver| receiver.run(clock, sent.is_some(), &mut forwarder));
        let alone = sent.is_none() && received.is_none();
        let forwarded = forwarder.map(|one| if alone { one.run(clock) } else { one.report });
        let reports =
            [sent.map(Report::Send), received.map(Report::Receive), forwarded.map(Report::Forward)];
        reports.into_iter().flatten().collect()
    };
    Ok([Worker { core, is_urgent, work: Box::new(work) }]
        .into_iter()
        .chain(standby)
        .chain(second)
        .collect())
}
