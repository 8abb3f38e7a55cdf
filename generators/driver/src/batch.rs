//! Frames on loan from a port. These types let safe code touch a buffer only while it is lent.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice;

use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::FCS_LEN;

pub const MAX_BATCH: usize = 256;

/// What is special about a frame. Only ports with the matching `Feature` obey these.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks(u16);

impl Marks {
    pub const NONE: Marks = Marks(0);
    /// The port appends no FCS, so the frame's last four bytes go out as one.
    pub const OWN_FCS: Marks = Marks(1);
    /// The port latches its clock when this frame leaves.
    pub const STAMP: Marks = Marks(2);

    #[inline]
    pub fn has(self, mark: Marks) -> bool {
        self.0 & mark.0 != 0
    }

    pub(crate) fn bits(self) -> u16 {
        self.0
    }
}

/// The size of a structure that C shares with us, and each field's name and offset.
pub(crate) struct Layout {
    pub size: usize,
    pub offsets: &'static [(&'static str, usize)],
}

macro_rules! layout_of {
    ($name:ident { $($field:ident),* }) => {
        $crate::batch::Layout {
            size: size_of::<$name>(),
            offsets: const { &[$((stringify!($field), std::mem::offset_of!($name, $field))),*] },
        }
    };
}
pub(crate) use layout_of;

/// A transmit buffer. The DPDK shim has the same layout.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub data: NonNull<u8>,
    pub len: u16,
    pub marks: Marks,
}

// SAFETY: a slot only names a buffer; the queue that holds the slot owns the buffer.
unsafe impl Send for Slot {}

impl Slot {
    pub const EMPTY: Slot = Slot::new(NonNull::dangling(), 0);

    #[inline]
    pub const fn new(data: NonNull<u8>, len: u16) -> Slot {
        Slot { data, len, marks: Marks::NONE }
    }
}

/// Transmit buffers, lent until the queue is next used.
pub struct Claimed<'queue> {
    slots: &'queue mut [Slot],
    capacity: usize,
}

impl<'queue> Claimed<'queue> {
    /// # Safety
    /// Each slot must point to `capacity` initialised bytes that nothing else reads or writes
    /// during `'queue`, and its `len` must be at most `capacity`.
    #[inline]
    pub(crate) unsafe fn new(slots: &'queue mut [Slot], capacity: usize) -> Claimed<'queue> {
        Claimed { slots, capacity }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The longest frame that the port sends, without the FCS that it appends.
    #[inline]
    pub fn longest(&self) -> usize {
        self.capacity - FCS_LEN
    }

    #[inline]
    pub fn mark(&mut self, index: usize, marks: Marks) {
        self.slots[index].marks.0 |= marks.0;
    }

    #[inline]
    pub fn marks(&self, index: usize) -> Marks {
        self.slots[index].marks
    }

    #[inline]
    pub fn frame(&mut self, index: usize) -> &mut [u8] {
        self.resize(index, self.slots[index].len.into())
    }

    #[inline]
    pub fn frames(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.slots.iter().map(|slot| {
            // SAFETY: `new` requires distinct buffers of at least `len` bytes, and `self` is borrowed.
            unsafe { slice::from_raw_parts_mut(slot.data.as_ptr(), slot.len.into()) }
        })
    }

    /// The first `N` bytes of each buffer, with no check for each frame.
    #[inline]
    pub fn heads<const N: usize>(&mut self) -> impl Iterator<Item = &mut [u8; N]> {
        assert!(N <= self.capacity);
        // SAFETY: `new` requires distinct buffers of `capacity` bytes, and `self` is borrowed.
        self.slots.iter().map(|slot| unsafe { slot.data.cast().as_mut() })
    }

    /// As `heads`, and gives the frames these lengths.
    #[inline]
    pub fn resized_heads<const N: usize>(
        &mut self,
        lens: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = &mut [u8; N]> {
        let capacity = self.capacity;
        assert!(N <= capacity);
        self.slots.iter_mut().zip(lens).map(move |(slot, len)| {
            assert!(len <= capacity, "a frame overruns its buffer");
            slot.len = len as u16;
            // SAFETY: `new` requires distinct buffers of `capacity` bytes, and `self` is borrowed.
            unsafe { slot.data.cast().as_mut() }
        })
    }

    /// Gives frame `index` another length, which must fit the port's `max_size`.
    #[inline]
    pub fn resize(&mut self, index: usize, len: usize) -> &mut [u8] {
        assert!(len <= self.capacity, "a frame of {len} bytes overruns its buffer");
        let slot = &mut self.slots[index];
        slot.len = len as u16;
        // SAFETY: `new` requires `capacity` bytes, and `self` is borrowed.
        unsafe { slice::from_raw_parts_mut(slot.data.as_ptr(), len) }
    }
}

/// A received frame without its FCS. It cannot be copied, so it cannot outlive its loan.
/// The DPDK shim has the same layout.
#[repr(C)]
pub struct Incoming {
    data: *const u8,
    len: u32,
    wire_len: u32,
    stamp_ns: i64,
}

// SAFETY: it only names a buffer; the queue that holds it owns the buffer.
unsafe impl Send for Incoming {}

impl Incoming {
    const NO_STAMP: i64 = i64::MIN;

    pub(crate) const LAYOUT: Layout = layout_of!(Incoming { data, len, wire_len, stamp_ns });

    pub(crate) const EMPTY: Incoming =
        Incoming { data: std::ptr::dangling(), len: 0, wire_len: 0, stamp_ns: Self::NO_STAMP };

    /// # Safety
    /// `data` must point to `len` bytes that stay unchanged for as long as this can be borrowed.
    #[inline]
    pub unsafe fn new(data: *const u8, len: u32, wire_len: u32, stamp: Option<i64>) -> Self {
        Incoming { data, len, wire_len, stamp_ns: stamp.unwrap_or(Self::NO_STAMP) }
    }

    /// # Safety
    /// As for `new`.
    #[inline]
    pub(crate) unsafe fn whole(data: NonNull<u8>, len: u32) -> Self {
        Incoming { data: data.as_ptr(), len, wire_len: len, stamp_ns: Self::NO_STAMP }
    }

    #[inline]
    pub fn data(&self) -> &[u8] {
        // SAFETY: `new` requires it.
        unsafe { slice::from_raw_parts(self.data, self.len as usize) }
    }

    /// Longer than `data` if the buffer was too small for the frame.
    #[inline]
    pub fn wire_len(&self) -> u32 {
        self.wire_len
    }

    pub(crate) fn shorten(&mut self, bytes: usize) {
        self.wire_len = self.wire_len.saturating_sub(bytes as u32);
        self.len = self.len.min(self.wire_len);
    }

    pub(crate) fn set_stamp(&mut self, stamp: Option<Time>) {
        self.stamp_ns = stamp.map_or(Self::NO_STAMP, Time::nanos);
    }

    /// When it arrived, if the port knows.
    #[inline]
    pub fn stamp(&self) -> Option<Time> {
        (self.stamp_ns != Self::NO_STAMP).then_some(Time::from_nanos(self.stamp_ns))
    }
}
