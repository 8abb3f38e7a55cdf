//! The values of a field or a size. Each follows from the frame's number in its flow alone.

use gaplab_protocol::job::{Place, Values};

pub fn is_sound(set: &Values) -> bool {
    set.count > 0 && (set.listed.is_empty() || set.listed.len() as u64 == set.count)
}

/// The least and the greatest.
pub fn bounds(set: &Values) -> (u64, u64) {
    let last = set.first.saturating_add(set.step.saturating_mul(set.count.saturating_sub(1)));
    let listed = set.listed.iter().min().zip(set.listed.iter().max());
    listed.map_or((set.first, last), |(&least, &greatest)| (least, greatest))
}

/// Those of the frames from `number` on.
#[inline(always)]
pub fn fill(set: &Values, values: &mut [u64], number: u64, seed: u64) {
    match set.stream {
        Some(stream) => {
            let stream = mix(seed.wrapping_add(stream));
            for (out, number) in values.iter_mut().zip(number..) {
                *out = random_below(set.count, stream, number);
            }
        }
        None => count_up(values, set.count, number),
    }
    match (&set.listed[..], set.step) {
        ([], 1) => values.iter_mut().for_each(|value| *value += set.first),
        ([], step) => values.iter_mut().for_each(|value| *value = set.first + *value * step),
        (list, _) => values.iter_mut().for_each(|value| *value = list[*value as usize]),
    }
}

#[inline(always)]
fn count_up(mut values: &mut [u64], count: u64, number: u64) {
    if count == 1 {
        return values.fill(0);
    }
    let mut position = number % count;
    while !values.is_empty() {
        let run = (count - position).min(values.len() as u64);
        let (before_wrap, rest) = values.split_at_mut(run as usize);
        before_wrap.iter_mut().zip(position..).for_each(|(out, value)| *out = value);
        (values, position) = (rest, 0);
    }
}

/// The draw at `place` in a stream.
#[inline]
pub fn random_below(limit: u64, stream: u64, place: u64) -> u64 {
    let random = mix(stream.wrapping_add(place.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    ((u128::from(random) * u128::from(limit)) >> 64) as u64
}

/// One wide multiplication, folded: the output step of the wyrand generator.
#[inline]
fn mix(state: u64) -> u64 {
    let product = u128::from(state) * u128::from(state ^ 0xE703_7ED1_A0B4_28DB);
    product as u64 ^ (product >> 64) as u64
}

/// Gives each frame its value.
#[inline(always)]
pub fn scatter<'a>(place: Place, frames: impl Iterator<Item = &'a mut [u8]>, values: &[u64]) {
    match place.width {
        1 => scatter_as::<1>(place, frames, values),
        2 => scatter_as::<2>(place, frames, values),
        4 => scatter_as::<4>(place, frames, values),
        6 => scatter_as::<6>(place, frames, values),
        _ => scatter_as::<8>(place, frames, values),
    }
}

#[inline(always)]
fn scatter_as<'a, const WIDTH: usize>(
    place: Place,
    frames: impl Iterator<Item = &'a mut [u8]>,
    values: &[u64],
) {
    let windows = frames.map(|frame| &mut frame[place.offset..][..WIDTH]).zip(values);
    if place.bits as usize == 8 * WIDTH {
        return windows
            .for_each(|(to, value)| to.copy_from_slice(&value.to_be_bytes()[8 - WIDTH..]));
    }
    let others = !(((1 << place.bits) - 1) << place.shift);
    for (window, value) in windows {
        let old = window.iter().fold(0, |old, &byte| old << 8 | u64::from(byte));
        window.copy_from_slice(&(old & others | value << place.shift).to_be_bytes()[8 - WIDTH..]);
    }
}
