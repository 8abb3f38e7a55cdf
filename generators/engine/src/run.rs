//! Runs one job: starts its workers, each on its core, and gathers their reports.

use gaplab_driver::{Control, Counters, Port, Result, fail, refuse};
use gaplab_sim::Lab;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::tsc::{ClockReport, TscClock};
use serde::Serialize;

use crate::cpu::Cpus;
use crate::forward::ForwardReport;
use crate::job::Job;
use crate::receive::ReceiveReport;
use crate::record::Recording;
use crate::send::SendReport;
use crate::session::Controller;
use crate::signals::Signals;
use crate::workers::{self, Queues, Report};

#[derive(Default, Serialize)]
pub struct JobReport {
    send: Option<SendReport>,
    receive: Option<ReceiveReport>,
    forward: Option<ForwardReport>,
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
        let record =
            self.job.send.as_ref().and_then(|send| Some((send.port, send.record.as_ref()?)));
        let report = self
            .on(lab, || record.map_or(Ok(()), |(port, path)| Recording::start(lab, port, path)));
        let recorded =
            record.and_then(|(port, _)| lab.set_tap(port, None)).map_or(Ok(()), |tap| tap.finish());
        lab.check().and(recorded).and(report)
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
        for Port { info, tx, rx, control, .. } in ports {
            queues.infos.push(info);
            queues.tx.push(tx);
            queues.rx.push(rx);
            controls.push(control);
        }
        let workers = workers::plan(job, queues, &signals, clock, cpus)?;
        accepted()?;
        let mut report = JobReport::default();
        report.cpus.extend(workers.iter().map(|worker| worker.core.cpu));
        cpus.clear(&report.cpus);

        let before = read_counters(&mut controls)?;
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
            // Hardware counters are narrow, so they are read often. In virtual time a reading
            // from this thread would keep seeded runs from repeating.
            let tick = || _ = (!clock.is_virtual()).then(|| read_counters(&mut controls));
            report.fell_silent = controller.supervise(threads.len(), &signals, tick);
            threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>()
        });
        // A port that has vanished has made its worker fail, which says more.
        let after = read_counters(&mut controls).unwrap_or_else(|_| before.clone());
        report.counters =
            after.into_iter().zip(before).map(|(now, then)| now.since(then)).collect();
        for outcome in outcomes {
            for part in
                outcome.unwrap_or_else(|_| fail!("The engine has a fault: please report it."))?
            {
                match part {
                    Report::Send(part) => report.send = Some(part),
                    Report::Receive(part) => report.receive = Some(part),
                    Report::Forward(part) => report.forward = Some(part),
                }
            }
        }
        Ok(report)
    }
}

fn read_counters(controls: &mut [&mut Box<dyn Control>]) -> Result<Vec<Counters>> {
    controls.iter_mut().map(|control| control.counters()).collect()
}
