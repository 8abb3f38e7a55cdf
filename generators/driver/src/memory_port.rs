//! The `memory:` port: rings of buffers with no device behind them. One side is always full and the
//! other always empty, so that forwarding on it shows what pages and nodes cost the CPU alone.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE};

use crate::batch::Slot;
use crate::pages::{MemoryRequest, Pages};
use crate::{Arguments, Claimed, Incoming, MAX_BATCH, MemoryFacts, NoCounters};
use crate::{Port, PortInfo, PortOptions, Result, RxQueue, TxQueue};

const DEFAULT_RING: usize = 4_096;

struct Ring {
    pages: Pages,
    stride: usize,
    buffers: usize,
    next: usize,
    len: u16,
    slots: Vec<Slot>,
    frames: Vec<Incoming>,
}

pub(crate) fn open(mut arguments: Arguments, options: &PortOptions) -> Result<Port> {
    let request = MemoryRequest::new(&mut arguments)?;
    let size = arguments.number("size", MIN_SIZE..=options.max_size)?.unwrap_or(MIN_SIZE);
    arguments.finish()?;
    let (buffers, stride) =
        (options.ring_size.unwrap_or(DEFAULT_RING), options.max_size.next_multiple_of(2_048));
    let ring = || -> Result<Box<Ring>> {
        let pages = Pages::allocate_for_cpu(buffers * stride, request)?;
        let len = (size - FCS_LEN) as u16;
        Ok(Box::new(Ring { pages, stride, buffers, next: 0, len, slots: vec![], frames: vec![] }))
    };
    let (rx, tx) = (ring()?, ring()?);
    let page_size = rx.pages.confirmed_page_size()?.min(tx.pages.confirmed_page_size()?);
    let memory =
        MemoryFacts { page_size, iommu_page_size: None, numa_nodes: rx.pages.numa_nodes() };
    let info = PortInfo {
        driver: "memory".into(),
        max_size: options.max_size,
        memory: Some(memory),
        ..PortInfo::default()
    };
    Ok(Port { info, tx: vec![tx], rx: vec![rx], control: Box::new(NoCounters), latch: None })
}

impl Ring {
    /// The next buffers, each once.
    fn next_buffers(&mut self, most: usize) -> impl Iterator<Item = NonNull<u8>> + use<> {
        let (start, stride, buffers) = (self.pages.memory.as_mut_ptr(), self.stride, self.buffers);
        (self.next..self.next + most.min(MAX_BATCH).min(buffers)).map(move |count| {
            NonNull::new(start.wrapping_add((count & (buffers - 1)) * stride))
                .expect("it is mapped")
        })
    }
}

impl RxQueue for Ring {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        let (buffers, len) = (self.next_buffers(most), self.len.into());
        self.frames.clear();
        // SAFETY: each buffer is within the ring's own pages, which nothing writes.
        self.frames.extend(buffers.map(|buffer| unsafe { Incoming::whole(buffer, len) }));
        self.next += self.frames.len();
        Ok(&self.frames)
    }
}

impl TxQueue for Ring {
    fn prefill(&mut self, frame: &[u8]) {
        let buffers = self.pages.memory.chunks_exact_mut(self.stride);
        buffers.for_each(|buffer| buffer[..frame.len()].copy_from_slice(frame));
        self.len = frame.len() as u16;
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        let (buffers, len) = (self.next_buffers(most), self.len);
        self.slots.clear();
        self.slots.extend(buffers.map(|buffer| Slot::new(buffer, len)));
        // SAFETY: the buffers are distinct pieces of the ring's pages, which stay borrowed.
        unsafe { Claimed::new(&mut self.slots, self.stride) }
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        self.next += count;
        Ok(count)
    }

    fn is_busy(&mut self) -> bool {
        false
    }
}
