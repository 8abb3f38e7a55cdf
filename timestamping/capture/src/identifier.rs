//! Another generator's identifier in each frame, as in `--id 42:u32le`.

use std::fmt;

use gaplab_timestamping::ByteOrder;
use gaplab_timestamping::counting::NEAR;
use itertools::{Itertools, iproduct};
use serde::Deserialize;

use crate::Frame;

const ETHERNET_HEADER: usize = 14;
const FRAMES_TO_SEARCH: usize = 32;
const BYTES_TO_SEARCH: usize = 128;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct IdField {
    offset: usize,
    bits: u32,
    order: ByteOrder,
}

impl TryFrom<String> for IdField {
    type Error = String;

    fn try_from(text: String) -> Result<IdField, String> {
        let parse = |text: &str| {
            let (offset, kind) = text.split_once(":u")?;
            let (bits, order) = (kind.strip_suffix("le").zip(Some(ByteOrder::Little)))
                .or(kind.strip_suffix("be").zip(Some(ByteOrder::Big)))?;
            let bits = bits.parse().ok().filter(|bits| [16, 32, 64].contains(bits))?;
            Some(IdField { offset: offset.parse::<u16>().ok()?.into(), bits, order })
        };
        parse(&text.to_lowercase().replace(' ', "")).ok_or(format!(
            "'{text}' is no identifier: give its first byte and its type, like 42:u32le. \
             The types are u16, u32 and u64, with le or be."
        ))
    }
}

impl fmt::Display for IdField {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let order = if let ByteOrder::Little = self.order { "le" } else { "be" };
        write!(out, "{}:u{}{order}", self.offset, self.bits)
    }
}

/// ARP, LLDP, spanning tree and IPv6's multicasts, which turn up on any link.
#[inline]
fn is_chatter(frame: &[u8]) -> bool {
    matches!(frame, [0x01, 0x80, 0xC2, ..] | [0x33, 0x33, ..])
        || matches!(frame.get(12..ETHERNET_HEADER), Some([0x08, 0x06] | [0x88, 0xCC]))
}

impl IdField {
    pub fn bits(self) -> u32 {
        self.bits
    }

    #[inline]
    pub(crate) fn read(self, frame: &[u8]) -> Option<u64> {
        let field = frame.get(self.offset..self.offset + self.bits as usize / 8)?;
        (!is_chatter(frame)).then(|| match self.bits {
            16 => self.order.u16(field, 0).into(),
            32 => self.order.u32(field, 0).into(),
            _ => self.order.u64(field, 0),
        })
    }

    fn read_all(self, frames: &[Frame]) -> Vec<u64> {
        frames.iter().filter_map(|frame| self.read(frame.bytes)).collect()
    }

    pub(crate) fn numbering(self, head: &[Frame]) -> Option<Numbering> {
        Numbering::of(&self.read_all(head), self.bits)
    }

    /// The innermost field that counts up.
    pub(crate) fn find(head: &[Frame]) -> Option<IdField> {
        let head = &head[..head.len().min(FRAMES_TO_SEARCH)];
        iproduct!((ETHERNET_HEADER..BYTES_TO_SEARCH).rev(), [ByteOrder::Little, ByteOrder::Big])
            .map(|(offset, order)| IdField { offset, bits: u32::BITS, order })
            .find(|field| counts_up(&field.read_all(head)))
    }
}

/// Whether at least half of the identifiers are one more than the one before.
pub(crate) fn counts_up(ids: &[u64]) -> bool {
    let steps = ids.iter().tuple_windows().filter(|(a, b)| a.wrapping_add(1) == **b).count();
    steps > 0 && 2 * steps + 1 >= ids.len()
}

/// The signed distance from one number of `bits` bits to another, the shorter way round.
#[inline]
pub(crate) fn distance(from: u64, to: u64, bits: u32) -> i64 {
    let unused = u64::BITS - bits;
    (to.wrapping_sub(from) << unused) as i64 >> unused
}

/// Whether one damaged byte above the lowest would make one number of the other.
#[inline]
pub(crate) fn differ_in_one_high_byte(a: u64, b: u64) -> bool {
    let difference = a ^ b;
    difference > 0xFF && difference >> (difference.trailing_zeros() / 8 * 8) <= 0xFF
}

/// Tells a sequence's numbers from whatever other frames have in their place.
pub(crate) struct Numbering {
    bits: u32,
    latest: u64,
    stray: u64,
}

impl Numbering {
    /// None unless a good part of these first identifiers rise in small steps.
    pub(crate) fn of(ids: &[u64], bits: u32) -> Option<Numbering> {
        let rises = |(a, b): &(&u64, &u64)| (1..=256).contains(&distance(**a, **b, bits));
        let mut steps = ids.iter().tuple_windows().filter(rises);
        let (&latest, _) = steps.next()?;
        (4 * (steps.count() + 1) >= ids.len()).then_some(Numbering { bits, latest, stray: latest })
    }

    /// The number, counted on past its wrap. A leap counts only once a second number has followed.
    #[inline]
    pub(crate) fn admit(&mut self, id: u64) -> Option<u64> {
        let from = |other: u64| distance(other, id, self.bits);
        let follows_stray = (1..=NEAR as i64).contains(&from(self.stray));
        let belongs = from(self.latest).unsigned_abs() <= NEAR || follows_stray;
        let number = self.latest.wrapping_add_signed(from(self.latest));
        let expected = self.latest.wrapping_add(1) & u64::MAX >> (u64::BITS - self.bits);
        let is_next_of_stray = from(self.stray) == 1;
        self.stray = id;
        // It may be the next number with damage, which its neighbours will show.
        if !is_next_of_stray && differ_in_one_high_byte(id, expected) {
            return Some(number);
        }
        self.latest = belongs.then_some(number)?;
        Some(number)
    }
}
