//! One of an AF_XDP socket's four rings. We are either its only producer or its only consumer.
//!
//! AF_XDP crates bring buffer pools of their own, which cannot lend a batch as `Claimed` does.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::xdp_ring_offset;
use memmap2::{MmapOptions, MmapRaw};

pub(super) struct Ring<T> {
    memory: MmapRaw,
    /// Where in the mapping the two counts, the entries and the flags lie.
    layout: xdp_ring_offset,
    size: u32,
    /// What we have produced, or consumed.
    own: u32,
    entry: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// `size` is a power of two.
    pub fn map(
        socket: &OwnedFd,
        offset: u64,
        layout: xdp_ring_offset,
        size: usize,
    ) -> io::Result<Ring<T>> {
        let memory = MmapOptions::new()
            .offset(offset)
            .len(layout.desc as usize + size * size_of::<T>())
            .map_raw(socket)?;
        Ok(Ring { memory, layout, size: size as u32, own: 0, entry: PhantomData })
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel gave this offset for an aligned word that it too treats as atomic.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset as usize).cast()) }
    }

    #[inline]
    fn entry(&self, count: u32) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.layout.desc as usize).cast::<T>();
        entries.wrapping_add((count & (self.size - 1)) as usize)
    }

    /// There are never more buffers than entries, so there is always room.
    #[inline]
    pub fn produce(&mut self, entries: impl Iterator<Item = T>) {
        for entry in entries {
            // SAFETY: the entry lies within the mapping, and is ours until the count is published.
            unsafe { self.entry(self.own).write(entry) };
            self.own = self.own.wrapping_add(1);
        }
        self.word(self.layout.producer).store(self.own, Ordering::Release);
    }

    /// How many of the entries that we have produced are still in the ring.
    #[inline]
    pub fn unconsumed(&self) -> u32 {
        self.own.wrapping_sub(self.word(self.layout.consumer).load(Ordering::Acquire))
    }

    #[inline]
    pub fn consume(&mut self, most: usize, mut take: impl FnMut(T)) {
        let ready = self.word(self.layout.producer).load(Ordering::Acquire).wrapping_sub(self.own);
        for _ in 0..(ready as usize).min(most) {
            // SAFETY: the entry lies within the mapping, and the kernel has published it.
            take(unsafe { self.entry(self.own).read() });
            self.own = self.own.wrapping_add(1);
        }
        self.word(self.layout.consumer).store(self.own, Ordering::Release);
    }

    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.word(self.layout.flags).load(Ordering::Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 8;
    const LAYOUT: xdp_ring_offset =
        xdp_ring_offset { producer: 0, consumer: 64, flags: 128, desc: 192 };

    /// The producer and the consumer of a ring in plain memory, whose counts stand at `count`.
    fn both_ends(count: u32) -> (Ring<u64>, Ring<u64>) {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4_096).unwrap();
        let file = OwnedFd::from(file);
        let end = || Ring { own: count, ..Ring::map(&file, 0, LAYOUT, SIZE).unwrap() };
        let (producer, consumer) = (end(), end());
        producer.word(LAYOUT.producer).store(count, Ordering::Relaxed);
        producer.word(LAYOUT.consumer).store(count, Ordering::Relaxed);
        (producer, consumer)
    }

    fn consumed(ring: &mut Ring<u64>, most: usize) -> Vec<u64> {
        let mut entries = Vec::new();
        ring.consume(most, |entry| entries.push(entry));
        entries
    }

    #[test]
    fn the_consumer_gets_no_more_than_it_asks_for_and_than_there_is() {
        let (mut producer, mut consumer) = both_ends(0);
        assert!(consumed(&mut consumer, SIZE).is_empty());
        producer.produce(10..15);
        assert_eq!(consumed(&mut consumer, 2), [10, 11]);
        assert_eq!(producer.unconsumed(), 3);
        assert_eq!(consumed(&mut consumer, SIZE), [12, 13, 14]);
        assert_eq!(producer.unconsumed(), 0);
    }

    #[test]
    fn a_full_ring_keeps_its_order_when_the_counts_wrap() {
        let (mut producer, mut consumer) = both_ends(u32::MAX - 2);
        producer.produce(0..SIZE as u64);
        assert_eq!(producer.unconsumed(), SIZE as u32);
        assert_eq!(consumed(&mut consumer, usize::MAX), Vec::from_iter(0..SIZE as u64));
        assert_eq!(producer.unconsumed(), 0);
    }

    #[test]
    fn another_thread_gets_every_entry_once_and_in_order() {
        const COUNT: u64 = 2_000;
        let (mut producer, mut consumer) = both_ends(u32::MAX - 500);
        let producing = std::thread::spawn(move || {
            let mut entries = 0..COUNT;
            while !entries.is_empty() {
                let room = SIZE - producer.unconsumed() as usize;
                producer.produce(entries.by_ref().take(room));
                std::thread::yield_now();
            }
        });
        let mut entries = Vec::new();
        while entries.len() < COUNT as usize {
            entries.extend(consumed(&mut consumer, SIZE - 1));
            std::thread::yield_now();
        }
        producing.join().unwrap();
        assert_eq!(entries, Vec::from_iter(0..COUNT));
    }

    #[test]
    fn the_other_end_asks_to_be_woken_by_its_flag() {
        let (producer, consumer) = both_ends(0);
        assert!(!producer.needs_wakeup());
        consumer.word(LAYOUT.flags).store(libc::XDP_RING_NEED_WAKEUP, Ordering::Relaxed);
        assert!(producer.needs_wakeup());
    }
}
