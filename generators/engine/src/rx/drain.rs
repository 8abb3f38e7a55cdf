//! How long a receiver goes on: beside its sender, and then until the path is empty.

use gaplab_driver::sleep_until_interrupt;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use super::{Classifier, Purpose, Receiver, ReceiverResult};
use crate::background::Background;
use crate::spool::Spool;
use crate::stall_log::StallWatch;

/// With every packet in, only duplicates can still come.
const WAIT_FOR_DUPLICATES: Time = Time::from_millis(5);

/// Where the sender is.
#[derive(Clone, Copy, PartialEq)]
pub enum SenderPlace {
    /// Not from gaplab, or from a sender whose end nobody reports.
    Unknown,
    /// A sender in this job.
    ThisJob,
    /// Other jobs, here or on another engine, whose end the `drain` command reports.
    OtherJobs,
}

/// The time after the sender's end.
struct Drain {
    sent: u64,
    began: Time,
    /// For how long frames had been coming by then.
    sending: Time,
}

impl Receiver<'_> {
    /// Receives until the limit, a `stop` or a silence. With a sender, drains after its end.
    pub fn run(mut self, clock: &impl Clock, background: &mut impl Background) -> ReceiverResult {
        let (direction, mut stalls) = (self.direction, StallWatch::new(clock));
        let (mut now, mut accounted, mut drain) = (clock.now(), self.accounted(), None);
        let (mut active, end) = (now, now + self.job.limit.duration());
        let mut warm_up = self.classifier.report.warm_up;
        let began = self.began.unwrap_or(now);
        while self.classifier.report.counts.received < self.job.limit.count() && !self.must_end() {
            let busy = background.poll(clock) | self.poll(clock);
            // Only a poll that began after the deadline shows that nothing more has come.
            let polled = std::mem::replace(&mut now, clock.now());
            stalls.check(now, accounted, &mut self.log, clock);
            if drain.is_none() && self.sender != SenderPlace::Unknown {
                drain = direction.final_sent().map(|sent| Drain {
                    sent,
                    began: now,
                    sending: now - began,
                });
                active = now;
            }
            // After the sender's end, what other cores receive counts too.
            let by_all = match drain {
                Some(_) => direction.arrived(),
                None => self.accounted(),
            };
            if by_all > accounted || self.classifier.report.warm_up > warm_up {
                (accounted, warm_up, active) = (by_all, self.classifier.report.warm_up, now);
            }
            let quiet = match &drain {
                Some(drain) => self.quiet_time(drain, accounted, active),
                None if self.sender == SenderPlace::Unknown => {
                    self.job.quiet_ns.unwrap_or(Time::NEVER)
                }
                None => Time::NEVER,
            };
            let deadline = end.min(active + quiet);
            match self.classifier.stamps_by_polling() {
                _ if polled >= deadline => break,
                _ if busy || now >= deadline => {}
                _ if !clock.is_virtual() && sleep_until_interrupt(self.queues.iter_mut()) => {}
                true => clock.idle(deadline.min(self.next_work())),
                false => clock.doze(deadline.min(self.next_work())),
            }
        }
        self.finish(drain.map(|drain| drain.sent), clock)
    }

    #[inline]
    fn must_end(&self) -> bool {
        // After a stop, what our own sender has in flight must come in, or it would count as lost.
        self.state.is_stopped() && (self.sender != SenderPlace::ThisJob || self.state.is_aborted())
    }

    /// After how long a silence the path counts as empty. The latest packet came at `active`.
    fn quiet_time(&self, drain: &Drain, accounted: u64, active: Time) -> Time {
        let (job, counts) = (self.job, &self.classifier.report.counts);
        if accounted >= drain.sent && counts.duplicates == 0 {
            return WAIT_FOR_DUPLICATES;
        }
        let has_any = accounted + self.classifier.report.warm_up > 0;
        let least = job.first_quiet_ns.filter(|_| !has_any).or(job.quiet_ns).unwrap_or(Time::NEVER);
        // Two lower bounds on the path's longest latency, neither of which needs a timestamp.
        let after_the_end = active - drain.began;
        let depth = self.classifier.missing.as_ref().map_or(0, |runs| runs.reordering_depth);
        let overtaken_for = drain.sending / drain.sent.max(1) * depth;
        least.max(after_the_end).max(overtaken_for * 2)
    }

    fn finish(self, sent: Option<u64>, clock: &impl Clock) -> ReceiverResult {
        let Classifier { mut report, missing, timestampers, .. } = self.classifier;
        if let Purpose::Trial(accounts) = &self.purpose {
            report.flows = accounts.flows.by_flow();
        }
        report.pace = self.pace.finish();
        report.missing = missing.zip(sent).map(|(mut runs, sent)| runs.finish(sent));
        let prober = timestampers.prober;
        let (probes, rows) = prober.map(|prober| prober.finish(sent.unwrap_or(0), clock)).unzip();
        report.probes = probes;
        if let Some(Err(error)) = self.spool.map(Spool::finish) {
            report.failure = Some(error.to_string());
        }
        ReceiverResult { report, log: self.log, probe_rows: rows.unwrap_or_default() }
    }
}
