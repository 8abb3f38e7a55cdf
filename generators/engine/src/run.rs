//! Runs one job: starts its workers, each on its core, and gathers their reports.

use std::io::Write;
use std::path::PathBuf;

use gaplab_driver::{Context, Control, Counters, Port, Result, fail, refuse};
use gaplab_sim::Lab;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::tsc::{ClockReport, TscClock};
use serde::Serialize;

use crate::clocks::{self, Comparison};
use crate::cpu::{Cpus, WORKER};
use crate::forward::ForwardReport;
use crate::job::Job;
use crate::limiters::Limiters;
use crate::neighbours::Mac;
use crate::playlist::Contents;
use crate::protocol::Event;
use crate::receive::ReceiveReport;
use crate::record::Recording;
use crate::send::{SendReport, log};
use crate::session::Controller;
use crate::signals::Signals;
use crate::spool::create_fresh;
use crate::stamps::PROBES_HEADER;
use crate::workers::{self, Queues, Report};

#[derive(Default, Serialize)]
pub struct JobReport {
    send: Option<SendReport>,
    receive: Option<ReceiveReport>,
    send_back: Option<SendReport>,
    receive_back: Option<ReceiveReport>,
    forward: Option<ForwardReport>,
    contents: Option<Contents>,
    resolved: Vec<Option<Mac>>,
    clocks: Vec<Comparison>,
    /// Of each open port, during this job.
    counters: Vec<Counters>,
    cpus: Vec<usize>,
    clock: ClockReport,
    /// The job was cut off because its controller stopped answering.
    fell_silent: bool,
}

pub struct Run<'a> {
    pub job: &'a Job,
    pub ports: &'a mut [Port],
    pub cpus: &'a Cpus,
    pub controller: &'a mut Controller,
}

impl Run<'_> {
    pub fn in_real_time(self, clock: &TscClock) -> Result<JobReport> {
        if self.job.send.as_ref().is_some_and(|send| send.record.is_some()) {
            return refuse!(
                "Only a sim: port can record its wire: use `gaplab capture` at the far end."
            );
        }
        let watch = clock.watch();
        let report = self.on(clock, || Ok(()))?;
        Ok(JobReport { clock: watch.finish(), ..report })
    }

    pub fn in_virtual_time(self, lab: &Lab) -> Result<JobReport> {
        lab.begin_job(self.job.send.as_ref().is_some_and(|send| send.log.is_some()));
        let record =
            self.job.send.as_ref().and_then(|send| Some((send.port, send.record.as_ref()?)));
        let report = self
            .on(lab, || record.map_or(Ok(()), |(port, path)| Recording::start(lab, port, path)));
        let recorded =
            record.and_then(|(port, _)| lab.set_tap(port, None)).map_or(Ok(()), |tap| tap.finish());
        lab.end_job().and(recorded).and(report)
    }

    /// Calls `accepted` once nothing can refuse the job any more.
    fn on(
        self,
        clock: &(impl Clock + Sync),
        accepted: impl FnOnce() -> Result<()>,
    ) -> Result<JobReport> {
        let Run { job, ports, cpus, controller } = self;
        let (signals, mut queues, mut controls) =
            (Signals::default(), Queues::default(), Vec::new());
        for Port { info, tx, rx, control, latch } in ports {
            queues.latches.push(Some(latch));
            queues.infos.push(info);
            queues.tx.push(tx);
            queues.rx.push(rx);
            controls.push(control);
        }
        let workers = match (job.compare_clocks_ns, &job.resolve, &job.inspect) {
            (Some(duration), ..) => {
                let latches = queues.latches.into_iter().flatten().collect();
                vec![clocks::worker(job, duration, latches, &signals, clock, cpus)?]
            }
            (.., Some(playlist)) => vec![workers::inspector(playlist, &signals, cpus)?],
            (_, Some(resolve), _) => {
                vec![workers::resolver(resolve, queues, &signals, clock, cpus)?]
            }
            _ => workers::plan(job, queues, &signals, clock, cpus)?,
        };
        let mut limiters = Limiters::set(job, controls)?;
        let controls = &mut limiters.controls;
        accepted()?;
        let create = |path: Option<&PathBuf>, header: &str| {
            path.map(|path| create_fresh(path, header.as_bytes())).transpose()
        };
        let (send, receive) = (job.send.as_ref(), job.receive.as_ref());
        let log = send.and_then(|send| send.log.as_ref());
        let log = create(log.or(receive.and_then(|receive| receive.log.as_ref())), log::HEADER)?;
        let log_back = job.send_back.as_ref().and_then(|send| send.log.as_ref());
        let log_back = create(log_back, log::HEADER)?;
        let probes = send.and_then(|send| send.probes.as_ref()?.path.as_ref());
        let probes = create(probes, PROBES_HEADER)?;
        let mut report = JobReport::default();
        report.cpus.extend(workers.iter().map(|worker| worker.core.cpu));
        // A receiver's core is not among the busy: its file must get written even if none is idle.
        let urgent = workers.iter().filter(|worker| worker.is_urgent).map(|worker| worker.core.cpu);
        let (urgent, own): (Vec<_>, _) = (urgent.collect(), report.cpus.clone());
        let find_spare =
            || cpus.spare(&[&urgent[..], &Vec::from_iter(cpus.taken_by_others(&own))].concat());
        let mut spare = find_spare();
        Cpus::move_helpers_to(&spare);
        let ready = Event::Ready {
            misplaced_share: signals.misplaced_share.get().copied(),
            spare_cpus: spare.clone(),
        };

        let before = read_counters(controls)?;
        let outcomes = std::thread::scope(|scope| {
            let threads = workers.into_iter().map(|worker| {
                let (notice, signals) = (controller.done_notice(), &signals);
                // With no CPU to spare, a standby draws all other work away from the first core.
                let gives_way = worker.is_standby && spare.contains(&worker.core.cpu);
                let work = move || {
                    let _notice = notice;
                    worker
                        .core
                        .pin_this_thread(worker.is_urgent && !clock.is_virtual())
                        .inspect_err(|_| signals.stop())?;
                    let _ = gives_way.then(gaplab_driver::give_way);
                    signals.wait_for_start();
                    Ok((worker.work)())
                };
                let thread = std::thread::Builder::new().name(WORKER.into());
                thread.spawn_scoped(scope, work).expect("the system has room for a thread")
            });
            let threads: Vec<_> = threads.collect();
            // Hardware counters are narrow, so they are read often. In virtual time a reading
            // from this thread would keep seeded runs from repeating.
            let tick = || {
                // Another engine may have started.
                if std::mem::replace(&mut spare, find_spare()) != spare {
                    Cpus::move_helpers_to(&spare);
                }
                for control in controls.iter_mut().filter(|_| !clock.is_virtual()) {
                    _ = control.counters();
                }
            };
            report.fell_silent = controller.supervise(&ready, threads.len(), &signals, tick);
            threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>()
        });
        // A port that has vanished has made its worker fail, which says more.
        let after = read_counters(controls).unwrap_or_else(|_| before.clone());
        report.counters =
            after.into_iter().zip(before).map(|(now, then)| now.since(then)).collect();
        for outcome in outcomes {
            for part in
                outcome.unwrap_or_else(|_| fail!("The engine has a fault: please report it."))?
            {
                match part {
                    Report::Send(0, part) => merge(&mut report.send, *part, SendReport::merged),
                    Report::Send(_, part) => {
                        merge(&mut report.send_back, *part, SendReport::merged)
                    }
                    Report::Receive(0, part) => {
                        merge(&mut report.receive, *part, ReceiveReport::merged)
                    }
                    Report::Receive(_, part) => {
                        merge(&mut report.receive_back, *part, ReceiveReport::merged)
                    }
                    Report::Contents(found) => report.contents = Some(found?),
                    Report::Resolved(found) => report.resolved = found?,
                    Report::Forward(part) => report.forward = Some(part),
                    Report::Clocks(part) => report.clocks = part,
                }
            }
        }
        for (sent, pps) in [&mut report.send, &mut report.send_back].into_iter().zip(limiters.pps) {
            if let Some(sent) = sent {
                sent.limited_pps = pps;
            }
        }
        limiters.switch_off()?;
        let probe_rows = report.receive.as_ref().and_then(|part| part.probes.as_ref());
        for (file, text) in [
            (log, stall_rows(&report.send, &report.receive)),
            (log_back, stall_rows(&report.send_back, &report.receive_back)),
            (probes, probe_rows.map(|all| all.csv.clone()).unwrap_or_default()),
        ] {
            file.map_or(Ok(()), |mut file| file.write_all(text.as_bytes()))
                .context("write the trial's records")?;
        }
        Ok(report)
    }
}

fn stall_rows(sent: &Option<SendReport>, received: &Option<ReceiveReport>) -> String {
    let logs = sent.iter().map(|sent| &sent.log).chain(received.iter().map(|part| &part.log));
    logs.map(log::Log::csv).collect()
}

fn merge<R>(all: &mut Option<R>, part: R, merged: fn(R, R) -> R) {
    *all = all.take().into_iter().chain([part]).reduce(merged);
}

fn read_counters(controls: &mut [&mut Box<dyn Control>]) -> Result<Vec<Counters>> {
    controls
        .iter_mut()
        .map(|control| Ok(control.counters()?.plus(control.slow_counters())))
        .collect()
}
