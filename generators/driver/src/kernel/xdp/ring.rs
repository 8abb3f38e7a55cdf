//! One of an AF_XDP socket's four rings. We are either its only producer or its only consumer.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};

/// Where in the mapping the producer's count, the consumer's, the entries and the flags lie.
pub(super) type Layout = [usize; 4];

pub(super) struct Ring<T> {
    memory: MmapRaw,
    layout: Layout,
    size: u32,
    /// What we have produced, or consumed.
    own: u32,
    entry: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// `size` is a power of two.
    pub fn map(socket: &OwnedFd, offset: u64, layout: Layout, size: usize) -> io::Result<Ring<T>> {
        let memory = MmapOptions::new()
            .offset(offset)
            .len(layout[2] + size * size_of::<T>())
            .map_raw(socket)?;
        Ok(Ring { memory, layout, size: size as u32, own: 0, entry: PhantomData })
    }

    #[inline]
    fn word(&self, which: usize) -> &AtomicU32 {
        // SAFETY: the kernel gave this offset for an aligned word that it too treats as atomic.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(self.layout[which]).cast()) }
    }

    #[inline]
    fn entry(&self, count: u32) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.layout[2]).cast::<T>();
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
        self.word(0).store(self.own, Ordering::Release);
    }

    /// Of a ring that we produce.
    #[inline]
    pub fn unconsumed(&self) -> u32 {
        self.own.wrapping_sub(self.word(1).load(Ordering::Acquire))
    }

    #[inline]
    pub fn consume(&mut self, most: usize, mut take: impl FnMut(T)) {
        let ready = self.word(0).load(Ordering::Acquire).wrapping_sub(self.own);
        for _ in 0..(ready as usize).min(most) {
            // SAFETY: the entry lies within the mapping, and the kernel has published it.
            take(unsafe { self.entry(self.own).read() });
            self.own = self.own.wrapping_add(1);
        }
        self.word(1).store(self.own, Ordering::Release);
    }

    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.word(3).load(Ordering::Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}
