//! Frame sizes and wire time. A frame's *size* includes the FCS; a buffer's *length* does not.

use crate::Time;

pub const FCS_LEN: usize = 4;
pub const MIN_SIZE: usize = 64;
pub const MAX_SIZE: usize = 9_600;
/// What a tagless frame holds beside its payload: two addresses, the type and the FCS.
pub const HEADER_AND_FCS: usize = 18;
/// Preamble, start delimiter and the gap between frames.
pub const WIRE_OVERHEAD: usize = 20;

/// How long a frame of `size` bytes occupies a link.
pub fn wire_time(size: usize, link_bps: u64) -> Time {
    Time::from_ticks(8 * (size + WIRE_OVERHEAD) as u64, link_bps)
}

/// The FCS that follows `frame` on the wire.
pub fn fcs(frame: &[u8]) -> [u8; FCS_LEN] {
    crc32fast::hash(frame).to_le_bytes()
}

#[inline]
pub fn has_good_fcs(frame_with_fcs: &[u8]) -> bool {
    frame_with_fcs.split_last_chunk().is_some_and(|(frame, found)| fcs(frame) == *found)
}
