//! Keeps the kernel's transmit timestamps until their frames arrive.

use gaplab_driver::{Latched, StampLatch};
use gaplab_timestamping::Time;

/// So many frames can be on their way at once.
const SLOTS: usize = 1 << 20;
/// The socket has room for a few hundred timestamps.
const MOST_WAITING: u64 = 32;

pub struct Departures<'a> {
    source: &'a mut dyn StampLatch,
    /// Each frame's number and its timestamp, in the slot that its number gives.
    slots: Box<[(u32, i64)]>,
    collected_at: u64,
}

impl<'a> Departures<'a> {
    pub fn new(source: &'a mut dyn StampLatch) -> Departures<'a> {
        // No slot starts with a number that belongs in it.
        let slots = (0..SLOTS as u32).map(|slot| (slot + 1, 0)).collect();
        Departures { source, slots, collected_at: 0 }
    }

    fn collect_one(&mut self) -> bool {
        let Some(Latched { time, sequence }) = self.source.take_sent() else { return false };
        if let Some(number) = sequence {
            self.slots[number as usize % SLOTS] = (number, time.nanos());
        }
        true
    }

    /// Empties the socket now and then, even if nothing arrives. `sent` counts the frames so far.
    pub fn keep_up(&mut self, sent: u64) {
        if sent > self.collected_at + MOST_WAITING {
            self.collected_at = sent;
            while self.collect_one() {}
        }
    }

    /// Of a frame that has arrived. The kernel timestamped it before it left, or never.
    ///
    /// `not_before` is the sender's own timestamp, which tells it from a warm-up frame of that
    /// number.
    pub fn of(&mut self, sequence: u32, not_before: Option<Time>) -> Option<Time> {
        loop {
            let (number, nanos) = self.slots[sequence as usize % SLOTS];
            let stamp = Some(Time::from_nanos(nanos));
            if number == sequence && stamp >= not_before {
                return stamp;
            }
            if !self.collect_one() {
                return None;
            }
        }
    }
}
