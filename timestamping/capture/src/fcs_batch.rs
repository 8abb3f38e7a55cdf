//! Checks the FCS of many frames with one CRC, which is several times faster than one for each.
//!
//! With its first and last four bytes inverted, a good frame is a multiple of the CRC's polynomial.
//! So is any row of such frames, and a bad one among them shows as it would alone.

use crc32fast::Hasher;
use gaplab_timestamping::ethernet::FCS_LEN;

#[derive(Default)]
pub(crate) struct FcsBatch {
    row: Vec<u8>,
    /// Each frame's name, and its end in the row.
    ends: Vec<(usize, usize)>,
}

fn is_multiple(bytes: &[u8]) -> bool {
    // The hasher inverts before and after, so this is a plain division.
    let mut hasher = Hasher::new_with_initial(u32::MAX);
    hasher.update(bytes);
    hasher.finalize() == u32::MAX
}

impl FcsBatch {
    /// `frame` ends with its FCS. False if it is too short to have one.
    #[inline(always)]
    pub(crate) fn push(&mut self, name: usize, frame: &[u8]) -> bool {
        let Some((first, rest)) = frame.split_first_chunk() else { return false };
        let Some(last) = rest.last_chunk() else { return false };
        let start = self.row.len();
        self.row.extend_from_slice(frame);
        let end = self.row.len();
        for (at, word) in [(start, first), (end - FCS_LEN, last)] {
            self.row[at..at + FCS_LEN].copy_from_slice(&(!u32::from_ne_bytes(*word)).to_ne_bytes());
        }
        self.ends.push((name, end));
        true
    }

    /// Names each bad frame, and empties the batch.
    pub(crate) fn check(&mut self, mut is_bad: impl FnMut(usize)) {
        if !is_multiple(&self.row) {
            let mut start = 0;
            for &(name, end) in &self.ends {
                if !is_multiple(&self.row[start..end]) {
                    is_bad(name);
                }
                start = end;
            }
        }
        self.row.clear();
        self.ends.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use gaplab_timestamping::ethernet::fcs;

    #[test]
    fn it_names_the_bad_frames_even_if_they_are_alike() {
        for bad in [vec![], vec![0], vec![3, 4], vec![1, 5, 9]] {
            let mut batch = FcsBatch::default();
            for name in 0..10 {
                let body = vec![7; 60 + name / 5];
                let mut frame = [&body[..], &fcs(&body)].concat();
                frame[20] ^= u8::from(bad.contains(&name));
                assert!(batch.push(name, &frame));
            }
            assert_eq!(is_multiple(&batch.row), bad.is_empty());
            let mut found = Vec::new();
            batch.check(|name| found.push(name));
            assert_eq!(found, bad);
        }
    }
}
