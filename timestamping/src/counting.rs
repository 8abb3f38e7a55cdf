//! Accounts for every packet of a trial by its sequence number, in constant memory.

use serde::Serialize;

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// Distinct packets, the reordered among them.
    pub received: u64,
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
    counts: Counts,
}

impl Default for SequenceCounter {
    fn default() -> SequenceCounter {
        let window = vec![Block::default(); BLOCKS].try_into();
        SequenceCounter {
            window: window.unwrap_or_else(|_| unreachable!("the length is BLOCKS")),
            lowest: u64::MAX,
            highest: 0,
            counts: Counts::default(),
        }
    }
}

impl SequenceCounter {
    #[inline]
    pub fn record(&mut self, low_bits: u32) -> Arrival {
        let first = self.counts.received == 0;
        let ahead = low_bits.wrapping_sub(self.highest as u32) as i32;
        let sequence = match self.highest.checked_add_signed(ahead.into()) {
            _ if first => low_bits.into(),
            Some(sequence) => sequence,
            None => return self.stale(),
        };
        let number = sequence / BLOCK;
        if number + BLOCKS as u64 <= self.highest / BLOCK {
            return self.stale();
        }
        let (block, bit) = (self.block(number), 1 << (sequence % BLOCK));
        if block.seen & bit != 0 {
            self.counts.duplicates += 1;
            return Arrival::Duplicate;
        }
        block.seen |= bit;
        self.counts.received += 1;
        self.lowest = self.lowest.min(sequence);
        if sequence < self.highest {
            self.counts.reordered += 1;
            return Arrival::Reordered(sequence);
        }
        self.highest = sequence;
        Arrival::InOrder(sequence)
    }

    /// As `record` for each of the `count` numbers that follow the highest, but 64 at a time.
    pub fn record_following(&mut self, count: u64) {
        let end = self.highest + 1 + count;
        while self.highest + 1 < end {
            let next = self.highest + 1;
            let taken = (end - next).min(BLOCK - next % BLOCK);
            self.block(next / BLOCK).seen |= u64::MAX >> (BLOCK - taken) << (next % BLOCK);
            self.highest += taken;
        }
        self.counts.received += count;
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
        (self.highest + 1).saturating_sub(self.lowest) - self.counts.received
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
