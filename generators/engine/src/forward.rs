//! The reference device under test: forwards between two ports, or reflects on one.

use gaplab_driver::{Result, RxQueue, TxQueue, forward_batch, sleep_until_interrupt};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use serde::Serialize;

use crate::background::Background;
use crate::job::ForwardJob;
use crate::signals::Signals;

/// The clock is read only this often while there is traffic, since a reading costs a packet's time.
const ROUNDS_PER_READING: u32 = 64;
const FLUSH_LIMIT: Time = Time::from_seconds(1);

/// Frames from each receive queue go to the transmit queue of the same number.
pub struct Direction<'a> {
    pub rx: &'a mut [Box<dyn RxQueue>],
    pub tx: &'a mut [Box<dyn TxQueue>],
}

#[derive(Debug, Default, Serialize)]
pub struct ForwardReport {
    pub received: u64,
    pub sent: u64,
    pub elapsed_ns: Time,
    pub failure: Option<String>,
}

pub struct Forwarder<'a> {
    job: &'a ForwardJob,
    directions: Vec<Direction<'a>>,
    signals: &'a Signals,
    pub report: ForwardReport,
}

impl<'a> Forwarder<'a> {
    pub fn new(job: &'a ForwardJob, directions: Vec<Direction<'a>>, signals: &'a Signals) -> Self {
        Forwarder { job, directions, signals, report: ForwardReport::default() }
    }

    /// One batch from each queue. Returns whether any had frames.
    #[inline]
    fn round(&mut self) -> bool {
        let (before, reflect) = (self.report.received, self.directions.len() == 1);
        let outcome: Result<()> =
            self.directions.iter_mut().try_for_each(|Direction { rx, tx }| {
                for (rx, queue) in rx.iter_mut().zip((0..tx.len()).cycle()) {
                    let moved = forward_batch(&mut **rx, &mut *tx[queue], self.job.batch, reflect)?;
                    self.report.received += moved.received as u64;
                    self.report.sent += moved.sent as u64;
                }
                Ok(())
            });
        if let Err(error) = outcome {
            self.report.failure = Some(error.to_string());
            self.signals.stop();
        }
        self.report.received > before
    }

    pub fn run(mut self, clock: &impl Clock) -> ForwardReport {
        let start = clock.now();
        let (end, mut rounds) = (start + self.job.limit.duration(), 0);
        while !self.signals.is_stopped() && self.report.received < self.job.limit.count() {
            rounds += 1;
            let busy = self.round();
            if busy && rounds < ROUNDS_PER_READING {
                continue;
            }
            rounds = 0;
            self.signals.received.set(self.report.received);
            self.signals.sent.set(self.report.sent);
            if clock.now() >= end {
                break;
            }
            let queues = self.directions.iter_mut().flat_map(|direction| &mut *direction.rx);
            if !busy && (clock.is_virtual() || !sleep_until_interrupt(queues)) {
                clock.idle(end);
            }
        }
        self.report.elapsed_ns = clock.now() - start;
        let limit = clock.now() + FLUSH_LIMIT;
        for queue in self.directions.iter_mut().flat_map(|direction| &mut *direction.tx) {
            while queue.is_busy() && clock.now() < limit {
                clock.idle(limit);
            }
        }
        self.report
    }
}

impl Background for Forwarder<'_> {
    #[inline]
    fn poll(&mut self, _clock: &impl Clock) -> bool {
        self.round()
    }
}
