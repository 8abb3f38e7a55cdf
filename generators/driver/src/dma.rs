//! Memory that a device reads and writes, and its division into rings and buffers.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Result, fail};

/// What the memory turned out to be, whatever was asked for.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct MemoryFacts {
    pub page_size: usize,
    /// None without an IOMMU, or where the mapping is not ours.
    pub iommu_page_size: Option<usize>,
    pub numa_nodes: Vec<u32>,
}

/// A block of DMA memory, as the CPU and as the device address it.
#[derive(Clone, Copy)]
pub(crate) struct DmaBlock {
    pub pointer: NonNull<u8>,
    pub address: u64,
}

// SAFETY: a block is only a pair of addresses; whoever holds it also keeps its memory alive.
unsafe impl Send for DmaBlock {}

/// A region from which blocks are taken one after the other.
pub struct Dma {
    start: NonNull<u8>,
    /// The device's address of each `span` bytes. Within a span, addresses are contiguous.
    spans: Vec<u64>,
    span: usize,
    used: usize,
    pub facts: MemoryFacts,
}

impl Dma {
    /// # Safety
    /// `start` must point to `spans.len() * span` zeroed bytes, aligned to 4 KiB, that only this
    /// `Dma` hands out, and that live as long as the `Hardware` that returns it.
    pub unsafe fn new(start: NonNull<u8>, spans: Vec<u64>, span: usize, facts: MemoryFacts) -> Dma {
        Dma { start, spans, span, used: 0, facts }
    }

    /// `align` is a power of two of at most 4 KiB. What fits into a page never crosses one: that
    /// would cost a second translation, and QEMU drops such a frame.
    pub(crate) fn take(&mut self, bytes: usize, align: usize) -> Result<DmaBlock> {
        let mut offset = self.used.next_multiple_of(align);
        let within = if bytes <= self.facts.page_size { self.facts.page_size } else { self.span };
        if offset % within + bytes > within {
            offset = offset.next_multiple_of(within);
        }
        let Some(base) = self.spans.get(offset / self.span).filter(|_| bytes <= self.span) else {
            return fail!("The port's DMA memory is used up: ask for smaller rings.");
        };
        self.used = offset + bytes;
        // SAFETY: `offset` lies in one of the spans, all of which `new` requires to exist.
        let pointer = unsafe { self.start.add(offset) };
        Ok(DmaBlock { pointer, address: base + (offset % self.span) as u64 })
    }

    pub(crate) fn take_buffers(
        &mut self,
        count: usize,
        capacity: usize,
    ) -> Result<Box<[DmaBlock]>> {
        // An odd number of cache lines puts the heads of a batch into different cache sets.
        // In small pages there is no room for that.
        let lines = capacity.div_ceil(CACHE_LINE) | usize::from(self.facts.page_size != SMALL_PAGE);
        (0..count).map(|_| self.take(lines * CACHE_LINE, CACHE_LINE)).collect()
    }

    /// Enough for a ring of `count` buffers with 32 bytes of descriptors each, in any pages.
    pub(crate) fn room_for_ring(count: usize, capacity: usize) -> usize {
        let buffer = if capacity < SMALL_PAGE { capacity.next_power_of_two() } else { capacity };
        let bytes = count * (32 + buffer + 2 * CACHE_LINE);
        bytes + bytes / 16 + 3 * SMALL_PAGE
    }
}

const CACHE_LINE: usize = 64;
const SMALL_PAGE: usize = 4 << 10;

impl DmaBlock {
    /// # Safety
    /// The block must hold an aligned `T` at `index`, and its memory must still be mapped.
    #[inline]
    pub unsafe fn load<T>(self, index: usize) -> T {
        // SAFETY: the caller's promise. Volatile, because the device writes here too.
        unsafe { self.pointer.cast::<T>().add(index).read_volatile() }
    }

    /// # Safety
    /// As for `load`.
    #[inline]
    pub unsafe fn store<T>(self, index: usize, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.pointer.cast::<T>().add(index).write_volatile(value) }
    }

    /// # Safety
    /// The block must have room for `bytes` at `offset`, and nothing else may be writing there.
    pub unsafe fn copy_in(self, offset: usize, bytes: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.pointer.add(offset).as_ptr().copy_from(bytes.as_ptr(), bytes.len()) }
    }

    #[inline]
    pub fn prefetch(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault, and every x86-64 CPU has the instruction.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(self.pointer.as_ptr().cast());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_crosses_into_a_page_that_lies_elsewhere() {
        let mut memory = vec![0u8; 2 * 4_096];
        let start = NonNull::from(&mut memory[..]).cast();
        // SAFETY: the blocks are never used as memory.
        let mut dma = unsafe { Dma::new(start, vec![0x9000, 0x2000], 4_096, Default::default()) };
        let addresses: Vec<_> = (0..4).map(|_| dma.take(1_500, 64).unwrap().address).collect();
        assert_eq!(addresses, [0x9000, 0x9600, 0x2000, 0x2600]);
        assert!(dma.take(1_500, 64).is_err());
    }
}
