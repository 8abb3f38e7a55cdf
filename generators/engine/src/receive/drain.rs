//! How long a receiver goes on: beside its sender, and then until the path is empty.

use gaplab_driver::sleep_until_interrupt;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use super::{Purpose, ReceiveReport, Receiver};
use crate::background::Background;
use crate::send::log::{Kind, STALL};
use crate::spool::Spool;

/// With every packet in, only duplicates can still come.
const WAIT_FOR_DUPLICATES: Time = Time::from_millis(5);

impl Receiver<'_> {
    /// Receives until the limit, a `stop` or a silence. With a sender, drains after its end.
    pub fn run(
        mut self,
        clock: &impl Clock,
        has_sender: bool,
        background: &mut impl Background,
    ) -> ReceiveReport {
        let (mut active, mut looked) = (clock.now(), clock.now());
        let end = active + self.job.limit.duration();
        let (way, mut received) = (&self.signals.ways[self.way], self.report.counts.received);
        // After a stop, what is in flight must still come in, or it would count as lost.
        while received < self.job.limit.count() && (has_sender || !self.signals.is_stopped()) {
            let busy = background.poll(clock) | self.poll(clock);
            let (now, sent) = (clock.now(), way.final_sent().filter(|_| has_sender));
            let away = now - std::mem::replace(&mut looked, now);
            if away > STALL && sent.is_some() && !clock.is_virtual() {
                self.report.log.add(Kind::Stall, received, away, clock);
            }
            // After the sender's end, what other cores receive counts too.
            let by_all = sent
                .map_or(self.report.counts.received, |_| self.signals.received.of_way(self.way));
            if by_all > received || (has_sender && sent.is_none()) {
                (received, active) = (by_all, now);
            }
            let quiet = match sent {
                Some(sent) if received >= sent => WAIT_FOR_DUPLICATES,
                _ => self.job.quiet_ns.unwrap_or(Time::NEVER),
            };
            let deadline = end.min(active + quiet);
            match self.stamps_by_polling() {
                _ if now >= deadline => break,
                _ if busy => {}
                _ if !clock.is_virtual() && sleep_until_interrupt(self.queues.iter_mut()) => {}
                true => clock.idle(deadline.min(self.next_work())),
                false => clock.doze(deadline.min(self.next_work())),
            }
        }
        if let Purpose::Trial(accounts) = &self.purpose {
            self.report.flows = accounts.by_flow();
        }
        let sent = way.final_sent().unwrap_or(0);
        self.report.probes = self.stamping.prober.map(|prober| prober.finish(sent, clock));
        if let Some(Err(error)) = self.spool.map(Spool::finish) {
            self.report.failure = Some(error.to_string());
        }
        self.report
    }
}
