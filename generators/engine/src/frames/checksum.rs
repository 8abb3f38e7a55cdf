//! Keeps the checksums of a flow's frames right.

use gaplab_timestamping::checksum::{fold, pseudo_header, sum_of};

use crate::job::ChecksumJob;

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
