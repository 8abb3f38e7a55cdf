//! Lets two cores share one schedule: whichever reaches a deadline first takes its frame.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gaplab_timestamping::Time;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Alone,
    First,
    /// Waits a little longer, and so sends only when the first core is held up.
    Standby,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Relay {
    /// The number of the next turn, and below it the debt in ns. One word, so they change as one.
    baton: AtomicU64,
    pub(super) start: OnceLock<Time>,
}

#[derive(Clone, Copy)]
pub(super) struct Baton(u64);

impl Baton {
    #[inline]
    pub fn turn(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub fn debt(self) -> Time {
        Time::from_nanos((self.0 as u32).into())
    }
}

impl Relay {
    #[inline]
    pub(super) fn look(&self) -> Baton {
        Baton(self.baton.load(Relaxed))
    }

    /// As `look`, but fetches the cache line for writing, so that `take` need not wait for it.
    #[inline]
    pub(super) fn hold(&self) -> Baton {
        let (Ok(word) | Err(word)) =
            self.baton.compare_exchange(u64::MAX, u64::MAX, Relaxed, Relaxed);
        Baton(word)
    }

    /// Whether the turn of `seen` is ours to send.
    #[inline]
    pub(super) fn take(&self, seen: Baton, debt: Time) -> bool {
        let next = u64::from(seen.turn().wrapping_add(1)) << 32
            | debt.nanos().clamp(0, u32::MAX.into()) as u64;
        // Looking first leaves the cache line with the other core if it has won.
        self.look().0 == seen.0
            && self.baton.compare_exchange(seen.0, next, Relaxed, Relaxed).is_ok()
    }
}
