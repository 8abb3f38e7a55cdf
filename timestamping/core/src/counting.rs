//! Accounts for every packet of a trial by its sequence number, in constant memory.

use schemars::JsonSchema;
use serde::Serialize;

/// Two numbers this close belong to one sequence, which chance all but rules out.
pub const NEAR: u64 = 1 << 16;
const BLOCK: u64 = u64::BITS as u64;
const BLOCKS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// Higher than all before it. Holds the full sequence number.
    InOrder(u64),
    /// New, but overtaken by a later packet.
    Reordered(u64),
    Duplicate,
    /// Over four million packets late, so that it cannot be told from a duplicate.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CorruptArrival {
    /// Holds the full sequence number.
    New(u64),
    /// Which packet it is cannot be told. It counts as corrupt all the same.
    Unnumbered,
    /// A duplicate or stale, and not counted as corrupt.
    Old(Arrival),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Counts {
    /// Distinct packets, the reordered among them.
    pub received: u64,
    /// Packets whose first copy came damaged. They are neither received nor lost.
    pub corrupt: u64,
    pub duplicates: u64,
    pub reordered: u64,
    pub stale: u64,
}

/// Which packets of one run of 64 have come. Naming the run saves ever clearing the window.
#[derive(Clone, Copy, Default)]
struct Block {
    number: u64,
    seen: u64,
}

pub struct SequenceCounter {
    window: Box<[Block; BLOCKS]>,
    lowest: u64,
    highest: u64,
    /// Only a packet that is not corrupt makes another reordered.
    highest_intact: u64,
    /// The numbers that have been seen, corrupt or not.
    distinct: u64,
    /// The latest number of a corrupt frame that was too far off to be believed.
    doubted: Option<u32>,
    counts: Counts,
}

impl Default for SequenceCounter {
    fn default() -> SequenceCounter {
        let window = vec![Block::default(); BLOCKS].try_into();
        SequenceCounter {
            window: window.unwrap_or_else(|_| unreachable!("the length is BLOCKS")),
            lowest: u64::MAX,
            highest: 0,
            highest_intact: 0,
            distinct: 0,
            doubted: None,
            counts: Counts::default(),
        }
    }
}

impl SequenceCounter {
    #[inline]
    pub fn record(&mut self, low_bits: u32) -> Arrival {
        let sequence = match self.mark(low_bits) {
            Ok(sequence) => sequence,
            Err(old) => return old,
        };
        self.counts.received += 1;
        if sequence < self.highest_intact {
            self.counts.reordered += 1;
            return Arrival::Reordered(sequence);
        }
        self.highest_intact = sequence;
        Arrival::InOrder(sequence)
    }

    /// For a damaged frame, with its number if that can still be read.
    #[cold]
    pub fn record_corrupt(&mut self, low_bits: Option<u32>) -> CorruptArrival {
        // Damage in several places may leave a wrong number, so a leap needs a second one to follow.
        let is_credible = |&number: &u32| {
            u64::from((number.wrapping_sub(self.highest as u32) as i32).unsigned_abs()) <= NEAR
                || self.doubted == Some(number.wrapping_sub(1))
        };
        let arrival = match low_bits.filter(is_credible).map(|number| self.mark(number)) {
            Some(Err(old)) => return CorruptArrival::Old(old),
            Some(Ok(sequence)) => CorruptArrival::New(sequence),
            None => CorruptArrival::Unnumbered,
        };
        self.doubted = low_bits;
        self.counts.corrupt += 1;
        arrival
    }

    /// The full number of a packet that has not come before.
    #[inline]
    fn mark(&mut self, low_bits: u32) -> Result<u64, Arrival> {
        let ahead = low_bits.wrapping_sub(self.highest as u32) as i32;
        let sequence = match self.highest.checked_add_signed(ahead.into()) {
            _ if self.distinct == 0 => low_bits.into(),
            Some(sequence) => sequence,
            None => return Err(self.stale()),
        };
        let number = sequence / BLOCK;
        if number + BLOCKS as u64 <= self.highest / BLOCK {
            return Err(self.stale());
        }
        let (block, bit) = (self.block(number), 1 << (sequence % BLOCK));
        if block.seen & bit != 0 {
            self.counts.duplicates += 1;
            return Err(Arrival::Duplicate);
        }
        block.seen |= bit;
        self.distinct += 1;
        (self.lowest, self.highest) = (self.lowest.min(sequence), self.highest.max(sequence));
        Ok(sequence)
    }

    /// Whether the packet that last came in order is the highest of all.
    #[inline]
    pub fn is_at_front(&self) -> bool {
        self.highest == self.highest_intact
    }

    /// As `record` for each of the `count` numbers that follow the highest, but 64 at a time.
    /// It must be `is_at_front`.
    #[inline]
    pub fn record_following(&mut self, count: u64) {
        debug_assert!(self.is_at_front());
        let end = self.highest + 1 + count;
        while self.highest + 1 < end {
            let next = self.highest + 1;
            let taken = (end - next).min(BLOCK - next % BLOCK);
            self.block(next / BLOCK).seen |= u64::MAX >> (BLOCK - taken) << (next % BLOCK);
            self.highest += taken;
        }
        self.counts.received += count;
        (self.distinct, self.highest_intact) = (self.distinct + count, self.highest);
    }

    #[inline]
    fn block(&mut self, number: u64) -> &mut Block {
        let block = &mut self.window[number as usize % BLOCKS];
        if block.number != number {
            *block = Block { number, seen: 0 };
        }
        block
    }

    fn stale(&mut self) -> Arrival {
        self.counts.stale += 1;
        Arrival::Stale
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Packets missing between the lowest and the highest that came.
    pub fn missing(&self) -> u64 {
        (self.highest + 1).saturating_sub(self.lowest) - self.distinct
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sequence_numbers_go_on_past_32_bits() {
        let mut counter = SequenceCounter::default();
        counter.record(u32::MAX - 1);
        assert_eq!(counter.record(1), Arrival::InOrder((1 << 32) + 1));
        assert_eq!(counter.record(u32::MAX), Arrival::Reordered(u32::MAX.into()));
        assert_eq!(counter.missing(), 1);
    }

    #[test]
    fn a_packet_from_beyond_the_window_is_stale() {
        let mut counter = SequenceCounter::default();
        counter.record(5);
        counter.record(5 + (BLOCKS as u32) * 64);
        assert_eq!(counter.record(5), Arrival::Stale);
    }

    #[test]
    fn a_run_is_recorded_to_its_very_ends() {
        let mut counter = SequenceCounter::default();
        counter.record(61);
        counter.record_following(200);
        assert!((61..=261).all(|sequence| counter.record(sequence) == Arrival::Duplicate));
        assert_eq!(counter.record(60), Arrival::Reordered(60));
        assert_eq!(counter.record(262), Arrival::InOrder(262));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_a_set(sequences in prop::collection::vec(0u32..400, 1..600)) {
            let mut counter = SequenceCounter::default();
            let mut seen = BTreeSet::new();
            let mut expected = Counts::default();
            for &sequence in &sequences {
                counter.record(sequence);
                let overtaken = seen.last().is_some_and(|&highest| highest > sequence);
                if seen.insert(sequence) {
                    expected.received += 1;
                    expected.reordered += u64::from(overtaken);
                } else {
                    expected.duplicates += 1;
                }
            }
            prop_assert_eq!(counter.counts(), expected);
            let span = seen.last().unwrap() - seen.first().unwrap() + 1;
            prop_assert_eq!(counter.missing(), u64::from(span) - expected.received);
        }
    }
}
