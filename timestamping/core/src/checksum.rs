//! The Internet checksum. Sums are of little-endian words, which gives the right bytes all the same.
//!
//! No library is used, so that these few instructions are inlined into the per-packet loops, which
//! add up partial sums and fold them once.

#[inline]
pub fn sum_of(bytes: &[u8]) -> u64 {
    let mut words = bytes.chunks_exact(4);
    let word = |four: &[u8]| u64::from(u32::from_le_bytes([four[0], four[1], four[2], four[3]]));
    let sum: u64 = words.by_ref().map(word).sum();
    sum + words.remainder().iter().rfold(0, |rest, &byte| rest << 8 | u64::from(byte))
}

/// The complement of a sum with its carries added back in.
#[inline]
pub fn fold(sum: u64) -> [u8; 2] {
    let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (!((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16)).to_le_bytes()
}

/// What TCP, UDP and ICMPv6 add for their IP header, beside its addresses.
#[inline]
pub fn pseudo_header(protocol: u8, length: usize) -> u64 {
    (u64::from(protocol) + length as u64) << 8
}

/// For the header without options at the start of `bytes`, whose checksum may hold anything.
#[inline(always)]
pub fn settle_ipv4(bytes: &mut [u8]) {
    let header = &mut bytes[..20];
    let sum = sum_of(&header[..8]) + sum_of(&header[8..10]) + sum_of(&header[12..]);
    header[10..12].copy_from_slice(&fold(sum));
}
