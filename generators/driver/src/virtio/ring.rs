//! A split virtqueue. Descriptor `n` always names buffer `n`; the device may finish in any order.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::dma::{Dma, DmaBlock};
use crate::{Result, barrier};

const DESCRIPTOR_BYTES: usize = 16;
const ALIGNMENT: usize = 64;
const VIRTQ_DESC_F_NEXT: u64 = 1;
const VIRTQ_DESC_F_WRITE: u64 = 2;
/// Both rings begin with 16 bits of flags and a 16-bit count.
const FLAGS: usize = 0;
const COUNT: usize = 1;
const VIRTQ_AVAIL_F_NO_INTERRUPT: u16 = 1;
const VIRTQ_USED_F_NO_NOTIFY: u16 = 1;

/// What a virtqueue needs of its device, which also keeps the queue's memory mapped.
pub(super) trait VirtioDevice: Send + Sync {
    /// `addresses` are those of the descriptors, the available ring and the used ring.
    /// Returns where to ring the queue's doorbell.
    fn enable_queue(
        &self,
        queue: u16,
        size: u16,
        addresses: [u64; 3],
        vector: Option<u16>,
    ) -> Result<usize>;

    fn notify(&self, doorbell: usize, queue: u16);
}

pub(super) struct Virtqueue {
    device: Arc<dyn VirtioDevice>,
    index: u16,
    doorbell: usize,
    descriptors: DmaBlock,
    available: DmaBlock,
    used: DmaBlock,
    buffers: Box<[DmaBlock]>,
    pub capacity: usize,
    offered: u16,
    taken: u16,
}

impl Virtqueue {
    pub fn new(
        device: Arc<dyn VirtioDevice>,
        memory: &mut Dma,
        index: u16,
        size: usize,
        capacity: usize,
        vector: Option<u16>,
    ) -> Result<Virtqueue> {
        let [descriptors, available, used] = [DESCRIPTOR_BYTES * size, 6 + 2 * size, 6 + 8 * size]
            .map(|bytes| memory.take(bytes, ALIGNMENT));
        let (descriptors, available, used) = (descriptors?, available?, used?);
        let addresses = [descriptors, available, used].map(|part| part.address);
        let queue = Virtqueue {
            index,
            buffers: memory.take_buffers(size, capacity)?,
            doorbell: device.enable_queue(index, size as u16, addresses, vector)?,
            device,
            descriptors,
            available,
            used,
            capacity,
            offered: 0,
            taken: 0,
        };
        queue.want_interrupts(false);
        Ok(queue)
    }

    pub fn buffers(&self) -> &[DmaBlock] {
        &self.buffers
    }

    #[inline]
    fn ring_index(&self, count: u16) -> usize {
        usize::from(count) % self.buffers.len()
    }

    #[inline]
    fn describe(&mut self, id: u16, len: usize, flags: u64) {
        assert!(len <= self.capacity);
        let (address, next) = (self.buffers[usize::from(id)].address, u64::from(id) + 1);
        // SAFETY: there is a descriptor for each buffer, and `device` keeps them mapped.
        unsafe {
            self.descriptors.store(2 * usize::from(id), address);
            self.descriptors.store(2 * usize::from(id) + 1, len as u64 | flags << 32 | next << 48);
        }
    }

    #[inline]
    fn make_available(&mut self, id: u16) {
        // SAFETY: the ring has an entry for each buffer, after its two leading words.
        unsafe { self.available.store(2 + self.ring_index(self.offered), id) };
        self.offered = self.offered.wrapping_add(1);
    }

    /// Queues a buffer for the device to read `len` bytes from, or with None to fill.
    #[inline]
    pub fn offer(&mut self, id: u16, len: Option<usize>) {
        self.describe(
            id,
            len.unwrap_or(self.capacity),
            if len.is_some() { 0 } else { VIRTQ_DESC_F_WRITE },
        );
        self.make_available(id);
    }

    /// Shows the device what has been offered.
    #[inline]
    pub fn publish(&mut self) {
        barrier::release();
        // SAFETY: both rings begin with these words. The full barrier keeps us from missing that the
        // device has just gone to sleep.
        let device_is_polling = unsafe {
            self.available.store(COUNT, self.offered);
            barrier::full();
            self.used.load::<u16>(FLAGS) & VIRTQ_USED_F_NO_NOTIFY != 0
        };
        if !device_is_polling {
            self.device.notify(self.doorbell, self.index);
        }
    }

    #[inline]
    pub fn has_used(&self) -> bool {
        // SAFETY: the used ring begins with these words.
        unsafe { self.used.load::<u16>(COUNT) != self.taken }
    }

    /// A buffer that the device has finished with, and how much it wrote there.
    #[inline]
    pub fn take_used(&mut self) -> Option<(u16, usize)> {
        if !self.has_used() {
            return None;
        }
        barrier::acquire();
        let entry = 1 + 2 * self.ring_index(self.taken);
        // SAFETY: after one 32-bit word, the used ring has two for each buffer.
        let [id, len] = [entry, entry + 1].map(|word| unsafe { self.used.load::<u32>(word) });
        self.taken = self.taken.wrapping_add(1);
        Some((id as u16, (len as usize).min(self.capacity)))
    }

    pub fn want_interrupts(&self, wanted: bool) {
        // SAFETY: the available ring begins with its flags.
        unsafe { self.available.store(FLAGS, if wanted { 0 } else { VIRTQ_AVAIL_F_NO_INTERRUPT }) };
        barrier::full();
    }

    /// On the control queue: buffer 0 holds the command, and buffer 1 gets a one-byte answer.
    pub fn offer_command(&mut self, command: &[u8]) {
        self.describe(0, command.len(), VIRTQ_DESC_F_NEXT);
        self.describe(1, 1, VIRTQ_DESC_F_WRITE);
        // SAFETY: `describe` has checked the length, and the device has neither buffer yet.
        unsafe {
            self.buffers[0].copy_in(0, command);
            self.buffers[1].store(0, u8::MAX);
        }
        self.make_available(0);
        self.publish();
    }

    pub fn answer(&self) -> u8 {
        // SAFETY: no buffer is empty.
        unsafe { self.buffers[1].load(0) }
    }
}

#[cfg(test)]
mod tests;
