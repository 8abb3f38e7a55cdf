//! Lets two cores share one schedule: whichever reaches a deadline first sends its frames.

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
pub struct SharedSchedule {
    /// Holds a `Position`.
    position: AtomicU64,
    /// Time zero for all cores of a sender, with or without a standby.
    pub(super) start: OnceLock<Time>,
}

/// The number of the next group of frames, and below it how far the sender is behind, in ns. They
/// are one word, so that they change as one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Position {
    word: u64,
}

impl Position {
    #[inline]
    fn new(group: u32, debt: Time) -> Position {
        Position { word: u64::from(group) << 32 | debt.nanos().clamp(0, u32::MAX.into()) as u64 }
    }

    #[inline]
    pub fn group(self) -> u32 {
        (self.word >> 32) as u32
    }

    #[inline]
    pub fn debt(self) -> Time {
        Time::from_nanos((self.word as u32).into())
    }
}

impl SharedSchedule {
    #[inline]
    pub(super) fn position(&self, role: Role) -> Position {
        if role == Role::Standby {
            return Position { word: self.position.load(Relaxed) };
        }
        // This changes nothing, but fetches the cache line for writing, so `claim` need not wait.
        let (Ok(word) | Err(word)) =
            self.position.compare_exchange(u64::MAX, u64::MAX, Relaxed, Relaxed);
        Position { word }
    }

    /// Whether the group at the position that we have `seen` is ours to send.
    #[inline]
    pub(super) fn claim(&self, seen: Position, debt: Time) -> bool {
        let next = Position::new(seen.group().wrapping_add(1), debt);
        // Reading first leaves the cache line with the other core if it has won.
        self.position.load(Relaxed) == seen.word
            && self.position.compare_exchange(seen.word, next.word, Relaxed, Relaxed).is_ok()
    }
}
