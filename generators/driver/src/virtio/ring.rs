//! A split virtqueue. Descriptor `n` always names buffer `n`; the device may finish in any order.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::transport::Transport;
use crate::Result;
use crate::dma::{Dma, Piece};

const DESCRIPTOR_BYTES: usize = 16;
const ALIGNMENT: usize = 64;
/// The flags of a descriptor.
const CHAINED: u64 = 1;
const DEVICE_WRITES: u64 = 2;
/// Both rings begin with 16 bits of flags and a 16-bit count.
const FLAGS: usize = 0;
const COUNT: usize = 1;
const DO_NOT_DISTURB: u16 = 1;

pub(super) struct Virtqueue {
    transport: Arc<Transport>,
    index: u16,
    doorbell: usize,
    descriptors: Piece,
    available: Piece,
    used: Piece,
    buffers: Box<[Piece]>,
    pub capacity: usize,
    offered: u16,
    taken: u16,
}

impl Virtqueue {
    pub fn new(
        transport: &Arc<Transport>,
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
            transport: Arc::clone(transport),
            index,
            buffers: memory.take_buffers(size, capacity)?,
            doorbell: transport.announce(index, size as u16, addresses, vector)?,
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

    pub fn buffers(&self) -> &[Piece] {
        &self.buffers
    }

    #[inline]
    fn place(&self, count: u16) -> usize {
        usize::from(count) % self.buffers.len()
    }

    #[inline]
    fn describe(&mut self, id: u16, len: usize, flags: u64) {
        assert!(len <= self.capacity);
        let (address, next) = (self.buffers[usize::from(id)].address, u64::from(id) + 1);
        // SAFETY: there is a descriptor for each buffer, and `transport` keeps them mapped.
        unsafe {
            self.descriptors.store(2 * usize::from(id), address);
            self.descriptors.store(2 * usize::from(id) + 1, len as u64 | flags << 32 | next << 48);
        }
    }

    #[inline]
    fn make_available(&mut self, id: u16) {
        // SAFETY: the ring has an entry for each buffer, after its two leading words.
        unsafe { self.available.store(2 + self.place(self.offered), id) };
        self.offered = self.offered.wrapping_add(1);
    }

    /// Queues a buffer for the device to read `len` bytes from, or with None to fill.
    #[inline]
    pub fn offer(&mut self, id: u16, len: Option<usize>) {
        self.describe(
            id,
            len.unwrap_or(self.capacity),
            if len.is_some() { 0 } else { DEVICE_WRITES },
        );
        self.make_available(id);
    }

    /// Shows the device what has been offered.
    #[inline]
    pub fn publish(&mut self) {
        fence(Ordering::Release);
        // SAFETY: both rings begin with these words. The full fence keeps us from missing that the
        // device has just gone to sleep.
        let device_is_looking = unsafe {
            self.available.store(COUNT, self.offered);
            fence(Ordering::SeqCst);
            self.used.load::<u16>(FLAGS) & DO_NOT_DISTURB != 0
        };
        if !device_is_looking {
            self.transport.notify(self.doorbell, self.index);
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
        self.has_used().then(|| fence(Ordering::Acquire))?;
        let entry = 1 + 2 * self.place(self.taken);
        // SAFETY: after one 32-bit word, the used ring has two for each buffer.
        let [id, len] = [entry, entry + 1].map(|word| unsafe { self.used.load::<u32>(word) });
        self.taken = self.taken.wrapping_add(1);
        Some((id as u16, (len as usize).min(self.capacity)))
    }

    pub fn want_interrupts(&self, wanted: bool) {
        // SAFETY: the available ring begins with its flags.
        unsafe { self.available.store(FLAGS, if wanted { 0 } else { DO_NOT_DISTURB }) };
        fence(Ordering::SeqCst);
    }

    /// On the control queue: buffer 0 holds the command, and buffer 1 gets a one-byte answer.
    pub fn offer_command(&mut self, command: &[u8]) {
        self.describe(0, command.len(), CHAINED);
        self.describe(1, 1, DEVICE_WRITES);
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
