//! Frames in and out of virtqueues.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use super::ring::Virtqueue;
use crate::batch::Slot;
use crate::interrupt::Interrupt;
use crate::{Claimed, Incoming, MAX_BATCH, Result, RxQueue, TxQueue};

/// Each buffer begins with a header for offloads. We use none, so ours stay zero.
pub(super) const HEADER: usize = 12;

pub(super) struct VirtioTx {
    ring: Virtqueue,
    free: VecDeque<u16>,
    prefilled_len: u16,
    slots: Vec<Slot>,
}

impl VirtioTx {
    pub fn new(ring: Virtqueue) -> VirtioTx {
        let free = (0..ring.buffers().len() as u16).collect();
        VirtioTx { ring, free, prefilled_len: 0, slots: Vec::with_capacity(MAX_BATCH) }
    }

    fn collect_sent(&mut self) {
        while let Some((id, _len)) = self.ring.take_used() {
            self.free.push_back(id);
        }
    }
}

impl TxQueue for VirtioTx {
    fn prefill(&mut self, frame: &[u8]) {
        assert!(HEADER + frame.len() <= self.ring.capacity);
        // SAFETY: the frame fits each buffer, and the device only reads them.
        self.ring.buffers().iter().for_each(|buffer| unsafe { buffer.copy_in(HEADER, frame) });
        self.prefilled_len = frame.len() as u16;
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        self.collect_sent();
        self.slots.clear();
        // SAFETY: free buffers are distinct and not the device's, and each is longer than its header.
        unsafe {
            for &id in self.free.iter().take(most.min(MAX_BATCH)) {
                let frame = self.ring.buffers()[usize::from(id)].pointer.add(HEADER);
                self.slots.push(Slot::new(frame, self.prefilled_len));
            }
            Claimed::new(&mut self.slots, self.ring.capacity - HEADER)
        }
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        for (slot, id) in self.slots[..count].iter().zip(self.free.drain(..count)) {
            self.ring.offer(id, Some(HEADER + usize::from(slot.len)));
        }
        self.slots.clear();
        self.ring.publish();
        Ok(count)
    }

    fn is_busy(&mut self) -> bool {
        self.collect_sent();
        self.free.len() < self.ring.buffers().len()
    }
}

pub(super) struct VirtioRx {
    ring: Virtqueue,
    interrupt: Option<Interrupt>,
    prefetch: bool,
    /// Buffers that the device does not have.
    lent: Vec<u16>,
    frames: Vec<Incoming>,
}

impl VirtioRx {
    pub fn new(ring: Virtqueue, interrupt: Option<Interrupt>, prefetch: bool) -> VirtioRx {
        let lent = (0..ring.buffers().len() as u16).collect();
        VirtioRx { ring, interrupt, prefetch, lent, frames: Vec::with_capacity(MAX_BATCH) }
    }

    /// Gives the device every buffer that it does not have.
    pub fn refill(&mut self) {
        self.frames.clear();
        self.lent.drain(..).for_each(|id| self.ring.offer(id, None));
        self.ring.publish();
    }
}

impl RxQueue for VirtioRx {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        if !self.lent.is_empty() {
            self.refill();
        }
        while self.lent.len() < most.min(MAX_BATCH) {
            let Some((id, len)) = self.ring.take_used() else { break };
            let buffer = self.ring.buffers()[usize::from(id)];
            if self.prefetch {
                buffer.prefetch();
            }
            self.lent.push(id);
            let len = len.saturating_sub(HEADER) as u32;
            // SAFETY: the frame lies within the buffer, which goes back only at the next call.
            self.frames.push(unsafe { Incoming::whole(buffer.pointer.add(HEADER), len) });
        }
        if self.interrupt.is_some() && !self.lent.is_empty() {
            self.ring.want_interrupts(false);
        }
        Ok(&self.frames)
    }

    fn arm_interrupt(&mut self) -> Option<BorrowedFd<'_>> {
        let event = self.interrupt.as_ref()?.acknowledge();
        self.ring.want_interrupts(true);
        // A frame that came just before that raises none, so the caller must not sleep.
        (!self.ring.has_used()).then_some(event)
    }
}
