//! Parts for ports with no device of their own: transmit buffers in plain memory, and no counters.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use crate::batch::Slot;
use crate::{Claimed, Control, Counters, MAX_BATCH, Result};

pub struct Loose {
    buffers: Vec<u8>,
    stride: usize,
    prefilled_len: u16,
    slots: Vec<Slot>,
}

impl Loose {
    pub fn new(max_size: usize) -> Loose {
        let stride = max_size.next_multiple_of(64);
        Loose { buffers: vec![0; stride * MAX_BATCH], stride, prefilled_len: 0, slots: Vec::new() }
    }

    pub fn prefill(&mut self, frame: &[u8]) {
        let buffers = self.buffers.chunks_exact_mut(self.stride);
        buffers.for_each(|buffer| buffer[..frame.len()].copy_from_slice(frame));
        self.prefilled_len = frame.len() as u16;
    }

    pub fn claim(&mut self, most: usize) -> Claimed<'_> {
        let buffers = self.buffers.chunks_exact_mut(self.stride).take(most);
        self.slots.clear();
        self.slots.extend(
            buffers.map(|buffer| Slot::new(NonNull::from(buffer).cast(), self.prefilled_len)),
        );
        self.claimed()
    }

    /// The last claim again, as it was left.
    pub fn claimed(&mut self) -> Claimed<'_> {
        // SAFETY: the slots are distinct pieces of `buffers`, which stays borrowed with them.
        unsafe { Claimed::new(&mut self.slots, self.stride) }
    }
}

pub struct NoCounters;

impl Control for NoCounters {
    fn counters(&mut self) -> Result<Counters> {
        Ok(Counters::default())
    }
}
