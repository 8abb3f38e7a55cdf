//! The Internet checksum. Sums are of little-endian words, which gives the right bytes all the same.

use crate::job::ChecksumJob;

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

impl ChecksumJob {
    /// `head` begins with a frame of `len` bytes, or with all of one that is not zeros.
    #[inline]
    pub fn settle(&self, head: &mut [u8], len: usize) {
        let addresses = self.pseudo.map_or(0, |ip| {
            sum_of(&head[ip.start..ip.end]) + pseudo_header(ip.protocol, len - self.start)
        });
        let covered = sum_of(&head[self.start..self.end.unwrap_or(len.min(head.len()))]);
        // Taking the old checksum out of the sum is quicker than clearing it first.
        let old = u64::from(u16::from_le_bytes([head[self.offset], head[self.offset + 1]]));
        self.store(head, addresses + covered - (old << ((self.offset - self.start) % 4 * 8)));
    }

    /// Updates it for `bytes` that have taken the place of zeros.
    #[inline]
    pub fn add(&self, frame: &mut [u8], bytes: &[u8]) {
        let old = u16::from_le_bytes([frame[self.offset], frame[self.offset + 1]]);
        self.store(frame, u64::from(!old) + sum_of(bytes));
    }

    #[inline]
    fn store(&self, frame: &mut [u8], sum: u64) {
        const UDP: u8 = 17;
        let (checksum, is_udp) = (fold(sum), self.pseudo.is_some_and(|ip| ip.protocol == UDP));
        // To UDP, zero means that there is none.
        let checksum = if is_udp && checksum == [0; 2] { [0xFF; 2] } else { checksum };
        frame[self.offset..][..2].copy_from_slice(&checksum);
    }
}
