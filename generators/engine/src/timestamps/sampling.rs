//! Which frames are probes for the NICs. That follows from the seed alone, never from a reply.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gaplab_protocol::job::SendJob;
use gaplab_timestamping::probe::PtpForm;

use crate::frames::random_below;

/// Cuts the load into blocks, and draws one frame from each. So every frame has the same chance,
/// whatever the pattern, and two probes seldom come close.
#[derive(Clone, Copy)]
pub struct Sampling {
    every: u64,
    seed: u64,
    pub form: Option<PtpForm>,
}

impl Sampling {
    pub fn of(job: &SendJob) -> Option<Sampling> {
        let probes = job.probes.as_ref()?;
        Some(Sampling { every: probes.every.get(), seed: !job.seed, form: probes.form })
    }

    pub fn block_of(self, sequence: u64) -> u64 {
        sequence / self.every
    }

    pub fn probe_in(self, block: u64) -> u64 {
        block * self.every + random_below(self.every, self.seed, block)
    }

    pub fn among(self, frames: Range<u64>) -> impl Iterator<Item = u64> {
        let blocks = self.block_of(frames.start)..frames.end.div_ceil(self.every);
        blocks.map(move |block| self.probe_in(block)).filter(move |probe| frames.contains(probe))
    }
}

/// The one probe whose departure timestamp is awaited. A latch does not say whose timestamp it
/// holds, so no other frame may ask for one until the receiver's side has unlocked this.
#[derive(Default)]
pub struct LatchLock {
    /// One more than that probe's number, or zero.
    holder: AtomicU64,
}

impl LatchLock {
    /// Succeeds for the holder too, since a frame that the port did not take comes again.
    pub fn try_lock(&self, sequence: u64) -> bool {
        let (Ok(held) | Err(held)) =
            self.holder.compare_exchange(0, sequence + 1, Relaxed, Relaxed);
        held == 0 || held == sequence + 1
    }

    pub fn holder(&self) -> Option<u64> {
        self.holder.load(Relaxed).checked_sub(1)
    }

    pub fn unlock(&self) {
        self.holder.store(0, Relaxed);
    }
}
