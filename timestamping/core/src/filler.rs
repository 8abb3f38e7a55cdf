//! The first bytes of the frames that fill gaps. All that follows them is zeros.

use crate::probe;

/// Locally administered, and nobody's.
const NOBODY: [u8; 6] = [0x02, 0x67, 0x61, 0x70, 0xFF, 0xFF];
const EXPERIMENTAL_TYPE: [u8; 2] = [0x88, 0xB5];
const PAUSE_GROUP: [u8; 6] = [0x01, 0x80, 0xC2, 0x00, 0x00, 0x01];
/// The type of MAC control frames, and the code of PAUSE. Its time, zero, follows.
const PAUSE: [u8; 4] = [0x88, 0x08, 0x00, 0x01];

fn head(to: [u8; 6], from: [u8; 6], rest: &[u8]) -> [u8; probe::END] {
    let mut bytes = to.iter().chain(&from).chain(rest).copied();
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

pub fn foreign(from: [u8; 6]) -> [u8; probe::END] {
    head(NOBODY, from, &EXPERIMENTAL_TYPE)
}

pub fn pause(from: [u8; 6]) -> [u8; probe::END] {
    head(PAUSE_GROUP, from, &PAUSE)
}

#[inline]
pub fn is_filler(frame: &[u8]) -> bool {
    frame.starts_with(&NOBODY) || frame.starts_with(&PAUSE_GROUP)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ethernet::has_good_fcs;

    #[test]
    fn no_length_has_a_good_fcs_by_chance() {
        let filler = [&foreign([2, 0, 0, 0, 0, 1])[..], &[0; 1_458]].concat();
        assert!((17..=1_518).all(|size| !has_good_fcs(&filler[..size])));
    }
}
