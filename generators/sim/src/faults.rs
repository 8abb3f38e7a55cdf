//! The tester's own faults: which are due in a job, and when the CPU stalls.

use gaplab_timestamping::Time;

use crate::{Fault, FaultKind};

struct Stall {
    start: Time,
    duration: Time,
    every: Option<Time>,
    in_send: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct SlowReceiver {
    pub since: Time,
    /// What the CPU spends on each frame that it receives.
    pub per_frame: Time,
}

#[derive(Default)]
pub(crate) struct Faults {
    /// From when the NICs send no more, and store no more.
    pub transmit_hang: Option<Time>,
    pub receive_hang: Option<Time>,
    pub slow_receiver: Option<SlowReceiver>,
    /// Those whose frame has not left yet.
    waiting: Vec<Fault>,
    stalls: Vec<Stall>,
}

impl Faults {
    /// For the lab's trial with this number, which begins `now`.
    pub fn of_trial(all: &[Fault], trial: usize, now: Time) -> Faults {
        let applies = |fault: &&Fault| fault.trials.as_ref().is_none_or(|all| all.contains(&trial));
        let waiting = all.iter().filter(applies).cloned().collect();
        let mut faults = Faults { waiting, ..Faults::default() };
        faults.schedule(None, now);
        faults
    }

    /// Schedules the faults that count from this frame, or with None from the job's start.
    pub fn schedule(&mut self, frame: Option<u64>, time: Time) {
        for fault in self.waiting.iter().filter(|fault| fault.frame == frame) {
            let start = time + fault.after_ns;
            match fault.kind {
                FaultKind::Stall { duration_ns: duration, every_ns: every, in_send } => {
                    self.stalls.push(Stall { start, duration, every, in_send });
                }
                FaultKind::TransmitHang {} => _ = self.transmit_hang.get_or_insert(start),
                FaultKind::ReceiveHang {} => _ = self.receive_hang.get_or_insert(start),
                FaultKind::SlowReceiver { per_frame_ns } => {
                    self.slow_receiver =
                        Some(SlowReceiver { since: start, per_frame: per_frame_ns });
                }
            }
        }
    }

    /// When a CPU that only waits is next stalled.
    #[inline]
    pub fn next_stall(&self) -> Time {
        let starts = self.stalls.iter().filter(|stall| !stall.in_send).map(|stall| stall.start);
        starts.min().unwrap_or(Time::NEVER)
    }

    /// The length of a stall that is due by `now`, which is then over.
    #[inline]
    pub fn take_stall(&mut self, now: Time, is_sending: bool) -> Option<Time> {
        let is_due = |stall: &Stall| stall.start <= now && (is_sending || !stall.in_send);
        let index = self.stalls.iter().position(is_due)?;
        let Stall { duration, every, .. } = self.stalls[index];
        match every {
            Some(period) => self.stalls[index].start = now + period,
            None => _ = self.stalls.remove(index),
        }
        Some(duration)
    }
}
