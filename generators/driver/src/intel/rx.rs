//! The receive ring. Descriptor `n` always receives into buffer `n`.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use gaplab_timestamping::Time;

use super::descriptor::*;
use super::nic::{Nic, Ring, switch_queue};
use crate::interrupt::Interrupt;
use crate::{Incoming, MAX_BATCH, Result, RxQueue, barrier, fail};

pub(super) const TRAILER: usize = 8;

pub(super) struct RxRing {
    nic: Arc<Nic>,
    ring: Ring,
    capacity: usize,
    /// With its bit in the NIC's mask.
    interrupt: Option<(Interrupt, u32)>,
    /// Counts all descriptors ever given back. The `lent` after those are with the caller.
    returned: usize,
    lent: usize,
    frames: [Incoming; MAX_BATCH],
}

impl RxRing {
    pub fn new(nic: &Arc<Nic>, ring: Ring, interrupt: Option<(Interrupt, u32)>) -> RxRing {
        let (nic, capacity) = (Arc::clone(nic), nic.buffer_size());
        let frames = [Incoming::EMPTY; MAX_BATCH];
        RxRing { nic, ring, capacity, interrupt, returned: 0, lent: 0, frames }
    }

    pub fn registers(&self) -> u32 {
        self.ring.registers
    }

    /// The tail must not move before the queue reports that it is on.
    pub fn start(&mut self) -> Result<()> {
        switch_queue(self.nic.hardware(), self.ring.registers, true)?;
        self.give_back(self.ring.buffers.len());
        Ok(())
    }

    #[inline]
    fn ring_index(&self, count: usize) -> usize {
        count & (self.ring.buffers.len() - 1)
    }

    fn take_trailers(&mut self, count: usize) {
        for index in 0..count {
            let ring_index = self.ring_index(self.returned + index);
            // SAFETY: the descriptor is within the ring, and is ours until it is given back.
            let word: u64 = unsafe { self.ring.descriptors.load(2 * ring_index + 1) };
            let frame = &mut self.frames[index];
            if let Some(stamp) = trailer(frame.data()).filter(|_| word & RX_STAMP_TRAILS != 0) {
                frame.shorten(TRAILER);
                frame.set_stamp(Some(stamp));
            }
        }
    }

    #[inline]
    fn give_back(&mut self, count: usize) {
        for position in self.returned..self.returned + count {
            let ring_index = self.ring_index(position);
            // SAFETY: the descriptor is within the ring, and not the NIC's until the tail moves.
            // The NIC overwrote the address, and the zero clears "done".
            unsafe {
                self.ring.descriptors.store(2 * ring_index, self.ring.buffers[ring_index].address);
                self.ring.descriptors.store(2 * ring_index + 1, 0u64);
            }
        }
        self.returned += count;
        self.nic
            .hardware()
            .write(self.ring.registers + TAIL, self.ring_index(self.returned - 1) as u32);
    }
}

/// Nanoseconds, and then seconds.
fn trailer(frame: &[u8]) -> Option<Time> {
    let words = u64::from_le_bytes(*frame.last_chunk::<TRAILER>()?);
    Some(Time::from_seconds((words >> 32) as i64) + Time::from_nanos((words as u32).into()))
}

impl RxQueue for RxRing {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        if self.lent > 0 {
            self.give_back(self.lent);
        }
        let (most, prefetch) = (most.min(MAX_BATCH), self.nic.options.prefetch);
        let mut count = 0;
        // The descriptor at the tail is never done, so this stops within one lap.
        while count < most {
            let ring_index = self.ring_index(self.returned + count);
            // SAFETY: the descriptor is within the ring, which `nic` keeps mapped.
            let word: u64 = unsafe { self.ring.descriptors.load(2 * ring_index + 1) };
            if word & RX_DONE == 0 {
                break;
            }
            let (buffer, len) = (self.ring.buffers[ring_index], (word >> RX_LENGTH_SHIFT) as u16);
            if word & RX_END_OF_PACKET == 0 || usize::from(len) > self.capacity {
                self.lent = 0;
                return fail!("The NIC took a frame that is too large: raise --max-size.");
            }
            if prefetch {
                buffer.prefetch();
            }
            // SAFETY: the NIC has written `len` bytes, and gets the buffer back only at the next call.
            self.frames[count] = unsafe { Incoming::whole(buffer.pointer, len.into()) };
            count += 1;
        }
        barrier::acquire();
        if self.nic.options.port.stamps_all() {
            self.take_trailers(count);
        }
        self.lent = count;
        Ok(&self.frames[..count])
    }

    fn arm_interrupt(&mut self) -> Option<BorrowedFd<'_>> {
        let (interrupt, bit) = self.interrupt.as_ref()?;
        let event = interrupt.acknowledge();
        // The NIC masked it when it fired. A frame that came since then fires it again now.
        self.nic.hardware().write(self.nic.family.unmask_interrupts, *bit);
        Some(event)
    }
}
