//! Transmit buffers in plain memory, for ports that copy each frame as they send it.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use crate::batch::Slot;
use crate::{Claimed, MAX_BATCH};

pub struct HeapBuffers {
    buffers: Vec<u8>,
    stride: usize,
    prefilled_len: u16,
    slots: Vec<Slot>,
}

impl HeapBuffers {
    pub fn new(max_size: usize) -> HeapBuffers {
        let stride = max_size.next_multiple_of(64);
        HeapBuffers {
            buffers: vec![0; stride * MAX_BATCH],
            stride,
            prefilled_len: 0,
            slots: Vec::with_capacity(MAX_BATCH),
        }
    }

    pub fn prefill(&mut self, frame: &[u8]) {
        let buffers = self.buffers.chunks_exact_mut(self.stride);
        buffers.for_each(|buffer| buffer[..frame.len()].copy_from_slice(frame));
        self.prefilled_len = frame.len() as u16;
    }

    #[inline]
    pub fn claim(&mut self, most: usize) -> Claimed<'_> {
        let buffers = self.buffers.chunks_exact_mut(self.stride).take(most);
        self.slots.clear();
        self.slots.extend(
            buffers.map(|buffer| Slot::new(NonNull::from(buffer).cast(), self.prefilled_len)),
        );
        self.claimed()
    }

    /// The last claim again, as it was left.
    #[inline]
    pub fn claimed(&mut self) -> Claimed<'_> {
        // SAFETY: the slots are distinct pieces of `buffers`, which stays borrowed with them.
        unsafe { Claimed::new(&mut self.slots, self.stride) }
    }

    /// The buffers of the last claim.
    #[inline]
    pub(crate) fn slots(&self) -> &[Slot] {
        &self.slots
    }
}
