//! The probe: 18 bytes that fill the UDP payload of a 64-byte frame.
//!
//! | Frame bytes | Content, little-endian |
//! |---|---|
//! | 42 to 45 | sequence number, low 32 bits |
//! | 46, 47 | bits 0 to 10 the flow; 11 and 12 a PTP form; 13 warm-up; 14 and 15 the source |
//! | 48 to 53 | bits 0 to 45 the departure in ns; 46 `HAS_PAYLOAD`; 47 `IS_IRREGULAR` |
//! | 54, 55 | the check, over the probe and over the length and content of what follows it |
//! | 56 | the parity of the sequence number, the flags and the tag |
//! | 57, 58 | the trial's tag |
//! | 59 | the constant `0xC5` |
//!
//! An OSNT card overwrites bytes 48 to 55, which leaves the parity. Where both are there, they locate
//! a single damaged byte, so that a corrupt frame still says which packet it was.
//!
//! Behind longer headers the probe is *moved*: it starts at an even byte from 56 on, and
//! `MOVED_MARK` follows it. Most NICs stamp only PTP frames, so it can pass for one: see [`PtpForm`].

mod find;
mod headers;
mod ptp;
#[cfg(test)]
mod tests;
mod unchecked;

pub use find::{Condition, Sighting, View};
pub use headers::is_udp_over_ipv4;
pub use ptp::{PTP_PORT, PTP_UDP_LEN, PtpForm};

use crate::checksum::{fold, sum_of};
use crate::{Source, Time};

pub const START: usize = 42;
pub const LEN: usize = 18;
pub const END: usize = START + LEN;
/// The first bytes, which differ from frame to frame.
pub const CHANGING_LEN: usize = 16;
pub const MOVED_MARK: [u8; 2] = [0x6E, 0xD3];
pub const MOVED_LEN: usize = LEN + MOVED_MARK.len();
pub const CONSTANT: u8 = 0xC5;
/// What the bytes of the sequence number, the flags, the tag and the parity give when XORed.
pub const PARITY_SUM: u8 = 0x5C;

/// From the start of the probe: the eight bytes with the departure and the check, and the rest.
pub const TIMING_AT: usize = 6;
pub const PARITY_AT: usize = 14;
const TAG_AT: usize = 15;
pub const CONSTANT_AT: usize = 17;

/// In a trial's samples, the flow lies above this many bits of the sequence number.
pub const SAMPLE_FLOW_SHIFT: u32 = 48;

const FLOW_BITS: u16 = 0x07FF;
const WARM_UP_BIT: u16 = 1 << 13;
const SOURCE_SHIFT: u32 = 14;

/// They wrap after 19.5 hours.
const DEPARTURE_BITS: u32 = 46;
const DEPARTURE: u64 = (1 << DEPARTURE_BITS) - 1;
/// The payload is not all zeros, and its sum is part of the check.
const HAS_PAYLOAD: u64 = 1 << 46;
/// The headers may have been wrong when they were sent, so they are not judged.
const IS_IRREGULAR: u64 = 1 << 47;
const CHECK_SHIFT: u32 = 48;
const BELOW_CHECK: u64 = (1 << CHECK_SHIFT) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    pub tag: u16,
    pub source: Source,
    pub warm_up: bool,
    pub flow: u16,
    pub sequence: u32,
    /// None where the sender cannot know it. That is written as zero.
    pub sent: Option<Time>,
}

/// What a probe says of the frame around it, beside its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Whether anything but zeros lies between the headers and the probe, or behind it.
    pub has_payload: bool,
    pub is_irregular: bool,
}

impl Contents {
    /// Of a frame that is about to get its probe `at` this place, and is zeros from there on.
    pub fn of(frame: &[u8], at: usize) -> Contents {
        let found = headers::check(frame, frame.len(), at);
        let is_regular = found.are_sound && found.packet_end.is_none_or(|end| end == frame.len());
        Contents {
            has_payload: !is_zeros(&frame[found.end.min(at)..at]),
            is_irregular: !is_regular,
        }
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        let bit = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
        bit(self.has_payload, HAS_PAYLOAD) | bit(self.is_irregular, IS_IRREGULAR)
    }
}

/// With no early end, so that many bytes are compared at once.
#[inline(always)]
fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |any, byte| any | byte) == 0
}

/// Whether what follows a probe is zeros, but for the mark of a moved one.
#[inline]
fn is_blank(tail: &[u8]) -> bool {
    // Comparing slices of unknown length would call memcmp for each frame.
    match tail.split_first_chunk() {
        Some((&start, rest)) => (start == MOVED_MARK || start == [0; 2]) && is_zeros(rest),
        None => tail.iter().all(|&byte| byte == MOVED_MARK[0] || byte == 0),
    }
}

/// The part of the check that covers a payload.
#[inline]
fn payload_sum(tail: &[u8]) -> u16 {
    !u16::from_le_bytes(fold(sum_of(tail)))
}

/// Changes with every change of a single byte, as a test shows for this factor.
#[inline(always)]
fn mix(bits: u64) -> u16 {
    (bits.wrapping_mul(MIXING_FACTOR) >> 48) as u16
}

const MIXING_FACTOR: u64 = 0x9E37_79B9_7F4A_7C15;

/// The eight bytes that say which packet a frame is: the sequence number, the flags and the tag.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity(u64);

impl Identity {
    /// The sequence number's lowest byte and the flow. They enter the check without `mix`, so that
    /// a sender can XOR them into a probe that it has ready.
    const QUICK: u64 = 0xFF | (FLOW_BITS as u64) << 32;

    #[inline(always)]
    fn flags(self) -> u16 {
        (self.0 >> 32) as u16
    }

    #[inline(always)]
    fn tag(self) -> u16 {
        (self.0 >> 48) as u16
    }

    #[inline(always)]
    fn parity(self) -> u8 {
        let halves = self.0 ^ self.0 >> 32;
        let quarters = halves ^ halves >> 16;
        (quarters ^ quarters >> 8) as u8 ^ PARITY_SUM
    }

    #[inline(always)]
    fn check(self) -> u16 {
        mix(self.0 & !Identity::QUICK) ^ quick_check(self.0 as u8, self.flags() & FLOW_BITS)
    }

    /// None if it names no source.
    #[inline(always)]
    fn probe(self, sent: Option<Time>) -> Option<Probe> {
        Some(Probe {
            tag: self.tag(),
            source: *Source::ALL.get(usize::from(self.flags() >> SOURCE_SHIFT))?,
            warm_up: self.flags() & WARM_UP_BIT != 0,
            flow: self.flags() & FLOW_BITS,
            sequence: self.0 as u32,
            sent,
        })
    }
}

#[inline(always)]
fn quick_check(low_byte: u8, flow: u16) -> u16 {
    (u16::from(low_byte) * 0x0101) ^ flow << 5
}

/// A probe's fields as they lie in a frame.
#[derive(Clone, Copy)]
struct Fields {
    identity: Identity,
    timing: u64,
    parity: u8,
    constant: u8,
}

impl Fields {
    /// `tail` stands for what follows the probe: its length, XORed with any `payload_sum`.
    #[inline(always)]
    fn sealed(identity: Identity, timing: u64, tail: u16) -> Fields {
        let check = identity.check() ^ mix(timing) ^ tail;
        let timing = timing | u64::from(check) << CHECK_SHIFT;
        Fields { identity, timing, parity: identity.parity(), constant: CONSTANT }
    }

    /// The `tail` with which these fields were sealed, if they are undamaged.
    #[inline(always)]
    fn implied_tail(self) -> u16 {
        (self.timing >> CHECK_SHIFT) as u16 ^ self.identity.check() ^ mix(self.timing & BELOW_CHECK)
    }

    #[inline(always)]
    fn read(bytes: &[u8; LEN]) -> Fields {
        let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        let tag = u16::from_le_bytes([bytes[TAG_AT], bytes[TAG_AT + 1]]);
        Fields {
            identity: Identity(word(0) & (u64::MAX >> 16) | u64::from(tag) << 48),
            timing: word(TIMING_AT),
            parity: bytes[PARITY_AT],
            constant: bytes[CONSTANT_AT],
        }
    }

    #[inline(always)]
    fn changing(self) -> u128 {
        u128::from(self.identity.0 & (u64::MAX >> 16))
            | u128::from(self.timing) << (8 * TIMING_AT)
            | u128::from(self.parity) << (8 * PARITY_AT)
            | u128::from(self.identity.tag() as u8) << (8 * TAG_AT)
    }

    /// The time nearest to the `arrival` that has the departure's low bits.
    #[inline(always)]
    fn departure(self, arrival: Time) -> Option<Time> {
        let (low_bits, unused) = (self.timing & DEPARTURE, u64::BITS - DEPARTURE_BITS);
        let earlier_by = arrival.nanos().wrapping_sub(low_bits as i64) << unused >> unused;
        (low_bits != 0).then(|| Time::from_nanos(arrival.nanos().wrapping_sub(earlier_by)))
    }
}

#[inline(always)]
fn departure_bits(sent: Option<Time>) -> u64 {
    sent.map_or(0, Time::nanos) as u64 & DEPARTURE
}

impl Probe {
    /// The probe of a whole and undamaged frame, without its departure.
    pub fn read(frame: &[u8]) -> Option<Probe> {
        let found = View::whole(frame).find(Time::ZERO, |_| false)?;
        (!found.condition.is_corrupt()).then_some(Probe { sent: None, ..found.probe })
    }

    /// What follows the changing bytes in every probe with this tag, and then the mark.
    pub fn fixed_bytes(tag: u16) -> [u8; MOVED_LEN - CHANGING_LEN] {
        [(tag >> 8) as u8, CONSTANT, MOVED_MARK[0], MOVED_MARK[1]]
    }

    #[inline(always)]
    fn identity(&self) -> Identity {
        let warm_up = if self.warm_up { WARM_UP_BIT } else { 0 };
        let flags = self.flow | warm_up | (self.source as u16) << SOURCE_SHIFT;
        Identity(u64::from(self.sequence) | u64::from(flags) << 32 | u64::from(self.tag) << 48)
    }

    /// The changing bytes, for a probe that `tail_len` bytes follow. Those past `tail` are zeros.
    #[inline(always)]
    pub fn changing(&self, contents: Contents, tail: &[u8], tail_len: usize) -> [u8; CHANGING_LEN] {
        let has_payload = contents.has_payload || !is_blank(tail);
        let sum = if has_payload { payload_sum(tail) } else { 0 };
        let timing = departure_bits(self.sent) | Contents { has_payload, ..contents }.bits();
        Fields::sealed(self.identity(), timing, tail_len as u16 ^ sum).changing().to_le_bytes()
    }

    /// Puts it `at` a place in a frame that is otherwise finished.
    pub fn write(&self, frame: &mut [u8], at: usize, contents: Contents) {
        let (own, tail) = frame[at..].split_at_mut(LEN);
        own[..CHANGING_LEN].copy_from_slice(&self.changing(contents, tail, tail.len()));
        own[CHANGING_LEN..].copy_from_slice(&Probe::fixed_bytes(self.tag)[..LEN - CHANGING_LEN]);
    }
}

/// Probes with consecutive numbers and one departure, in frames with only zeros behind them. At a hundred
/// million frames a second each instruction counts, so the checks are made once for up to 256.
pub struct Run {
    /// With zeros for `Identity::QUICK`.
    shared: u128,
    next: u8,
}

impl Run {
    /// The run that begins with `first`, and for how many probes it serves.
    #[inline(always)]
    pub fn from(first: Probe, contents: Contents) -> (Run, usize) {
        let identity = Identity(first.identity().0 & !Identity::QUICK);
        let shared = Fields::sealed(identity, departure_bits(first.sent) | contents.bits(), 0);
        let next = first.sequence as u8;
        (Run { shared: shared.changing(), next }, 256 - usize::from(next))
    }

    /// The changing bytes of the next probe, which `tail_len` zeros follow.
    #[inline(always)]
    pub fn next(&mut self, flow: u16, tail_len: usize) -> [u8; CHANGING_LEN] {
        let part = |identity: u64, check: u16, parity: u8| {
            u128::from(identity)
                | u128::from(check) << (8 * TIMING_AT as u32 + CHECK_SHIFT)
                | u128::from(parity) << (8 * PARITY_AT)
        };
        let number = self.next;
        self.next = number.wrapping_add(1);
        let flow_check = quick_check(0, flow) ^ tail_len as u16;
        let of_flow = part(u64::from(flow) << 32, flow_check, (flow ^ flow >> 8) as u8);
        (self.shared ^ of_flow ^ part(number.into(), quick_check(number, 0), number)).to_le_bytes()
    }
}

/// A probe's eight bytes from `TIMING_AT` on, with another departure and the check to match.
#[inline(always)]
pub fn with_departure(timing: [u8; 8], sent: Option<Time>) -> [u8; 8] {
    let old = u64::from_le_bytes(timing);
    let new = old & !DEPARTURE | departure_bits(sent);
    let change = mix(old & BELOW_CHECK) ^ mix(new & BELOW_CHECK);
    (new ^ u64::from(change) << CHECK_SHIFT).to_le_bytes()
}
