//! The first layout of the probe, which older captures hold. It has no check.
//!
//! The sequence number and the flags lie as they do now. Bytes 48 to 55 are the whole departure,
//! 56 and 57 the tag, and 58 and 59 the constant `0xB79A`.

use super::{Identity, LEN, Probe, TIMING_AT, ptp};
use crate::ByteOrder;
use crate::Time;

pub(super) const CONSTANT: [u8; 2] = [0x9A, 0xB7];
const TAG_AT: usize = 14;

#[inline(always)]
pub(super) fn read(bytes: &[u8; LEN], tail: &[u8]) -> Option<Probe> {
    if !bytes.ends_with(&CONSTANT) {
        return None;
    }
    let (start, tag) = (ByteOrder::Little.u64(bytes, 0), ByteOrder::Little.u16(bytes, TAG_AT));
    let identity = Identity(start & (u64::MAX >> 16) | u64::from(tag) << 48);
    let nanos = ByteOrder::Little.u64(bytes, TIMING_AT) as i64;
    let sent = (nanos != 0).then_some(Time::from_nanos(nanos));
    Some(Probe { sent, ..ptp::undisguised(identity, tail)? })
}
