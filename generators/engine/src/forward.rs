//! The reference device under test: forwards between two ports, or reflects on one.

use gaplab_driver::{
    MAX_BATCH, Result, RxQueue, TxQueue, forward_batch, refuse, sleep_until_interrupt,
};
use gaplab_protocol::job::Limit;
use gaplab_protocol::report::ForwardReport;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use crate::background::Background;
use crate::state::JobState;

/// The clock is read only this often while there is traffic, since a reading costs a packet's time.
const ROUNDS_PER_READING: u32 = 64;
const FLUSH_LIMIT: Time = Time::from_seconds(1);

/// Frames from each receive queue go to the transmit queue of the same number.
pub struct Route<'a> {
    pub rx: &'a mut [Box<dyn RxQueue>],
    pub tx: &'a mut [Box<dyn TxQueue>],
}

pub struct Forwarder<'a> {
    batch: usize,
    routes: Vec<Route<'a>>,
    state: &'a JobState,
    report: ForwardReport,
}

impl<'a> Forwarder<'a> {
    pub fn new(routes: Vec<Route<'a>>, batch: usize, state: &'a JobState) -> Result<Self> {
        if !(1..=2).contains(&routes.len()) || !(1..=MAX_BATCH).contains(&batch) {
            return refuse!(
                "Forwarding takes one or two ports, and a batch of 1 to {MAX_BATCH} frames."
            );
        }
        Ok(Forwarder { batch, routes, state, report: ForwardReport::default() })
    }

    /// One batch from each queue. Returns whether any had frames.
    #[inline]
    fn round(&mut self) -> bool {
        let (before, reflect) = (self.report.received, self.routes.len() == 1);
        let outcome: Result<()> = self.routes.iter_mut().try_for_each(|Route { rx, tx }| {
            for (rx, queue) in rx.iter_mut().zip((0..tx.len()).cycle()) {
                let moved = forward_batch(&mut **rx, &mut *tx[queue], self.batch, reflect)?;
                self.report.received += moved.received as u64;
                self.report.sent += moved.sent as u64;
            }
            Ok(())
        });
        if let Err(error) = outcome {
            self.report.failure = Some(error.to_string());
            self.state.stop();
        }
        self.report.received > before
    }

    fn publish(&self) {
        let live = &self.state.directions[0];
        live.rx[0].received.set(self.report.received);
        live.tx[0].sent.set(self.report.sent);
    }

    pub fn run(mut self, limit: Limit, clock: &impl Clock) -> ForwardReport {
        let start = clock.now();
        let (end, mut rounds) = (start + limit.duration(), 0);
        while !self.state.is_stopped() && self.report.received < limit.count() {
            rounds += 1;
            let busy = self.round();
            if busy && rounds < ROUNDS_PER_READING {
                continue;
            }
            rounds = 0;
            self.publish();
            if clock.now() >= end {
                break;
            }
            let queues = self.routes.iter_mut().flat_map(|route| &mut *route.rx);
            if !busy && (clock.is_virtual() || !sleep_until_interrupt(queues)) {
                clock.idle(end);
            }
        }
        self.publish();
        self.report.elapsed_ns = clock.now() - start;
        let limit = clock.now() + FLUSH_LIMIT;
        for queue in self.routes.iter_mut().flat_map(|route| &mut *route.tx) {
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
