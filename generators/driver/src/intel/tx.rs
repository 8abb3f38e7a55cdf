//! The transmit ring. Descriptor `n` always sends from buffer `n`, so there is no pool.
#![allow(unsafe_code)]

use std::sync::Arc;

use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE};

use super::descriptor::*;
use super::nic::{Nic, Ring, switch_queue};
use crate::batch::Slot;
use crate::{Claimed, MAX_BATCH, Marks, Result, TxQueue, barrier};

/// The NIC reports on every such group's last descriptor, and on the last of each `send`.
pub(super) const GROUP: usize = 32;
const DATA: u64 = TX_ADVANCED | TX_TYPE_DATA | TX_END_OF_PACKET;
const SHORTEST: usize = MIN_SIZE - FCS_LEN;
/// The NIC hangs on anything shorter.
const SHORTEST_WITH_OWN_FCS: usize = 17;

pub(super) struct TxRing {
    nic: Arc<Nic>,
    ring: Ring,
    /// Counts of all descriptors ever given to the NIC, and of those known to be done.
    given: usize,
    done: usize,
    prefilled_len: u16,
    slots: [Slot; MAX_BATCH],
    claimed: usize,
}

impl TxRing {
    pub fn new(nic: &Arc<Nic>, ring: Ring) -> TxRing {
        let (nic, slots) = (Arc::clone(nic), [Slot::EMPTY; MAX_BATCH]);
        TxRing { nic, ring, given: 0, done: 0, prefilled_len: 0, slots, claimed: 0 }
    }

    pub fn registers(&self) -> u32 {
        self.ring.registers
    }

    pub fn start(&self) -> Result<()> {
        switch_queue(self.nic.hardware(), self.ring.registers, true)
    }

    #[inline]
    fn ring_index(&self, count: usize) -> usize {
        count & (self.ring.buffers.len() - 1)
    }

    #[inline]
    fn is_done(&self, count: usize) -> bool {
        // SAFETY: `ring_index` is within the ring, which `nic` keeps mapped.
        let word: u64 = unsafe { self.ring.descriptors.load(2 * self.ring_index(count) + 1) };
        word & TX_DONE != 0
    }

    /// One descriptor stays unused, or a full ring would look empty to the NIC.
    #[inline]
    fn room(&self) -> usize {
        self.ring.buffers.len() - 1 - (self.given - self.done)
    }
}

impl TxQueue for TxRing {
    fn prefill(&mut self, frame: &[u8]) {
        assert!(frame.len() <= self.nic.options.port.max_size);
        // SAFETY: each buffer has room for the largest frame, and the NIC only reads them.
        self.ring.buffers.iter().for_each(|buffer| unsafe { buffer.copy_in(0, frame) });
        self.prefilled_len = frame.len() as u16;
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        let most = most.min(MAX_BATCH);
        while self.room() < most
            && self.done + GROUP <= self.given
            && self.is_done(self.done + GROUP - 1)
        {
            self.done += GROUP;
        }
        barrier::acquire();
        self.claimed = most.min(self.room());
        let (before_wrap, after_wrap) =
            (&self.ring.buffers[self.ring_index(self.given)..], &self.ring.buffers);
        let (first, second) =
            self.slots[..self.claimed].split_at_mut(before_wrap.len().min(self.claimed));
        for (slots, buffers) in [(first, before_wrap), (second, after_wrap)] {
            let pairs = slots.iter_mut().zip(buffers);
            pairs.for_each(|(slot, buffer)| *slot = Slot::new(buffer.pointer, self.prefilled_len));
        }
        // SAFETY: these buffers are distinct and large enough, and the NIC is done with them.
        unsafe { Claimed::new(&mut self.slots[..self.claimed], self.nic.options.port.max_size) }
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        assert!(count <= std::mem::take(&mut self.claimed));
        let end = self.given + count;
        for (slot, position) in self.slots[..count].iter().zip(self.given..) {
            let ring_index = self.ring_index(position);
            let buffer = self.ring.buffers[ring_index];
            let (mut len, own_fcs) = (usize::from(slot.len), slot.marks.has(Marks::OWN_FCS));
            if len < SHORTEST {
                // Hardware padding is off, since what it does to short fillers is unknown.
                let padded = len.max(if own_fcs { SHORTEST_WITH_OWN_FCS } else { SHORTEST });
                // SAFETY: every buffer is longer than the shortest frame, and this one is ours.
                unsafe { buffer.copy_in(len, &[0; SHORTEST][len..padded]) };
                len = padded;
            }
            let flag = |bit: u64, on: bool| if on { bit } else { 0 };
            let command = DATA
                | flag(TX_INSERT_FCS, !own_fcs)
                | flag(TX_TIMESTAMP, slot.marks.has(Marks::STAMP))
                | flag(TX_REPORT_STATUS, (ring_index % GROUP == GROUP - 1) | (position + 1 == end));
            let word = command | len as u64 | (len as u64) << TX_PAYLOAD_SHIFT;
            // SAFETY: the descriptor is within the ring, and not the NIC's until the tail moves.
            unsafe {
                self.ring.descriptors.store(2 * ring_index, buffer.address);
                self.ring.descriptors.store(2 * ring_index + 1, word);
            }
        }
        self.given = end;
        self.nic.hardware().write(self.ring.registers + TAIL, self.ring_index(end) as u32);
        Ok(count)
    }

    fn is_busy(&mut self) -> bool {
        self.given > 0 && !self.is_done(self.given - 1)
    }
}
