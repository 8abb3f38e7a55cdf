//! Keeps the checksums of a flow's frames right.

use gaplab_protocol::job::ChecksumJob;
use gaplab_timestamping::checksum::{fold, pseudo_header, sum_of};

/// `head` begins with a frame of `len` bytes, or with all of one that is not zeros.
#[inline]
pub fn settle(job: &ChecksumJob, head: &mut [u8], len: usize) {
    let addresses = job.pseudo.map_or(0, |ip| {
        sum_of(&head[ip.start..ip.end]) + pseudo_header(ip.protocol, len - job.start)
    });
    let covered = sum_of(&head[job.start..job.end.unwrap_or(len.min(head.len()))]);
    // Taking the old checksum out of the sum is quicker than clearing it first.
    let old = u64::from(u16::from_le_bytes([head[job.offset], head[job.offset + 1]]));
    store(job, head, addresses + covered - (old << ((job.offset - job.start) % 4 * 8)));
}

/// Updates it for `bytes` that have taken the place of zeros.
#[inline]
pub fn add(job: &ChecksumJob, frame: &mut [u8], bytes: &[u8]) {
    let old = u16::from_le_bytes([frame[job.offset], frame[job.offset + 1]]);
    store(job, frame, u64::from(!old) + sum_of(bytes));
}

#[inline]
fn store(job: &ChecksumJob, frame: &mut [u8], sum: u64) {
    const UDP: u8 = 17;
    let (checksum, is_udp) = (fold(sum), job.pseudo.is_some_and(|ip| ip.protocol == UDP));
    // To UDP, zero means that there is none.
    let checksum = if is_udp && checksum == [0; 2] { [0xFF; 2] } else { checksum };
    frame[job.offset..][..2].copy_from_slice(&checksum);
}
