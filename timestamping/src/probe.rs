//! The probe: 18 bytes that fill the UDP payload of a 64-byte frame.
//!
//! | Frame bytes | Content, little-endian |
//! |---|---|
//! | 42 to 45 | sequence number, low 32 bits |
//! | 46, 47 | bits 0 to 10 the flow; 11 and 12 a PTP form; 13 warm-up; 14 and 15 the source |
//! | 48 to 55 | departure, in ns of the sender's system time; OSNT may overwrite it |
//! | 56, 57 | the trial's tag |
//! | 58, 59 | the constant `0xB79A` |
//!
//! Behind longer headers it is *moved*: it starts at an even byte from 56 on, and the constant
//! `0xD36E` follows it. That makes it safe to search for, wherever a router has shifted it.
//!
//! Most NICs stamp only PTP frames, so a probe can pass for one: see [`PtpForm`].

use serde::{Deserialize, Serialize};

use crate::Time;

pub const START: usize = 42;
pub const END: usize = 60;
/// The first bytes, which differ from frame to frame.
pub const CHANGING_LEN: usize = MAGIC - START;
pub const MOVED_LEN: usize = END - START + 2;
/// Where the departure lies within a probe.
pub const SENT_OFFSET: usize = SENT - START;

const SEQUENCE: usize = START;
const FLAGS: usize = 46;
const SENT: usize = 48;
const TAG: usize = 56;
const MAGIC: usize = 58;

const MAGIC_VALUE: u16 = 0xB79A;
/// Where every probe in its usual place has which 16-bit value.
pub const SIGNATURE: (usize, u16) = (MAGIC, MAGIC_VALUE);
/// The end of a moved probe.
pub const MOVED_SIGNATURE: [u8; 4] = [0x9A, 0xB7, 0x6E, 0xD3];
const FLOW_BITS: u16 = 0x07FF;
const FORM_BITS: u16 = LAYER_2_BIT | UDP_BIT;
const LAYER_2_BIT: u16 = 1 << 12;
const UDP_BIT: u16 = 1 << 11;
const WARM_UP_BIT: u16 = 1 << 13;
const SOURCE_SHIFT: u32 = 14;

pub const PTP_PORT: u16 = 319;
/// Without the FCS. An 82599 stamps no shorter frame over UDP.
pub const PTP_UDP_LEN: usize = 76;
const PTP_ETHER_TYPE: u16 = 0x88F7;
const PTP_SYNC_VERSION_2: [u8; 2] = [0, 2];
/// From the start of a PTP header.
const PTP_SEQUENCE_ID: usize = 30;

/// Where a probe puts the few bytes of a PTP Sync header that a NIC looks at. The header's sequence
/// id is the low half of the probe's number, which is big-endian here and ends with that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PtpForm {
    /// In place of the IP header.
    #[serde(rename = "layer-2")]
    Layer2,
    /// At the start of the UDP payload, in a frame of at least `PTP_UDP_LEN`.
    Udp,
}

impl PtpForm {
    /// The form's flag, and where its header and its sequence number start.
    fn layout(self) -> (u16, usize, usize) {
        let (flag, header) =
            if self == PtpForm::Udp { (UDP_BIT, START) } else { (LAYER_2_BIT, 14) };
        (flag, header, header + PTP_SEQUENCE_ID - 2)
    }

    /// Changes a frame that holds a plain probe.
    pub fn disguise(self, frame: &mut [u8], sequence: u32) {
        let (flag, header, number) = self.layout();
        let mut put = |at: usize, bytes: &[u8]| frame[at..][..bytes.len()].copy_from_slice(bytes);
        match self {
            PtpForm::Layer2 => put(12, &PTP_ETHER_TYPE.to_be_bytes()),
            // The 82576 wants the source port too.
            PtpForm::Udp => put(34, [PTP_PORT.to_be_bytes(); 2].as_flattened()),
        }
        put(header, &PTP_SYNC_VERSION_2);
        put(number, &sequence.to_be_bytes());
        frame[FLAGS + 1] |= (flag >> 8) as u8;
    }

    #[cold]
    fn sequence(frame: &[u8], flags: u16) -> Option<u32> {
        let layouts = [PtpForm::Layer2, PtpForm::Udp].map(PtpForm::layout);
        let (.., number) = layouts.iter().find(|layout| layout.0 == flags & FORM_BITS)?;
        frame.get(*number..)?.first_chunk().copied().map(u32::from_be_bytes)
    }
}

/// Where packets and their times come from. Later variants are further from reality.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Measured,
    Emulated,
    Simulated,
}

impl Source {
    pub const ALL: [Source; 3] = [Source::Measured, Source::Emulated, Source::Simulated];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub tag: u16,
    pub source: Source,
    pub warm_up: bool,
    pub flow: u16,
    pub sequence: u32,
    /// None where the sender cannot know it. That is written as zero.
    pub sent: Option<Time>,
}

#[inline]
fn field<const N: usize>(frame: &[u8; END], at: usize) -> [u8; N] {
    std::array::from_fn(|index| frame[at + index])
}

impl Probe {
    /// Always inlined, since a result that goes through memory stalls its reader.
    #[inline(always)]
    pub fn read(whole: &[u8]) -> Option<Probe> {
        // Longer headers may hold the constant by chance, but zeros never follow it there.
        let is_bare =
            whole.get(END..END + 18).map_or(whole.len() < END + 12, |rest| rest == [0; 18]);
        let has_constant = whole.get(MAGIC..END) == Some(&MAGIC_VALUE.to_le_bytes());
        let is_in_place = whole.len() <= END || is_bare && has_constant;
        let shift = if is_in_place { 0 } else { Probe::search(whole).unwrap_or(0) };
        Probe::read_in_place(&whole[shift..])
    }

    /// How far a probe is moved, or a tag or a tunnel has shifted a plain one with its headers.
    fn search(whole: &[u8]) -> Option<usize> {
        const STRETCH: usize = 32;
        let is_magic = |word: &[u8]| word == MAGIC_VALUE.to_le_bytes();
        for (stretch, shift) in whole.get(END..)?.chunks(STRETCH).zip((2..).step_by(STRETCH)) {
            // With no early end, this compares a whole stretch at once.
            let whole_stretch = <&[u8; STRETCH]>::try_from(stretch);
            if whole_stretch
                .is_ok_and(|all| !all.chunks_exact(2).fold(false, |any, word| any | is_magic(word)))
            {
                continue;
            }
            for (_, shift) in
                stretch.chunks_exact(2).zip((shift..).step_by(2)).filter(|one| is_magic(one.0))
            {
                let frame = &whole[shift..];
                if frame[MAGIC..].starts_with(&MOVED_SIGNATURE) || is_udp_over_ipv4(frame) {
                    return Some(shift);
                }
            }
        }
        None
    }

    #[inline(always)]
    fn read_in_place(whole: &[u8]) -> Option<Probe> {
        let frame = whole.first_chunk()?;
        let flags = u16::from_le_bytes(field(frame, FLAGS));
        if u16::from_le_bytes(field(frame, MAGIC)) != MAGIC_VALUE {
            return None;
        }
        let sequence = match flags & FORM_BITS {
            0 => u32::from_le_bytes(field(frame, SEQUENCE)),
            _ => PtpForm::sequence(whole, flags)?,
        };
        Some(Probe {
            tag: u16::from_le_bytes(field(frame, TAG)),
            source: *Source::ALL.get(usize::from(flags >> SOURCE_SHIFT))?,
            warm_up: flags & WARM_UP_BIT != 0,
            flow: flags & FLOW_BITS,
            sequence,
            sent: Some(i64::from_le_bytes(field(frame, SENT)))
                .filter(|&ns| ns != 0)
                .map(Time::from_nanos),
        })
    }

    pub fn write(&self, frame: &mut [u8]) {
        frame[MAGIC..END].copy_from_slice(&MAGIC_VALUE.to_le_bytes());
        self.write_changing(frame);
    }

    /// Updates a frame that already holds a probe of this trial.
    #[inline]
    pub fn write_changing(&self, frame: &mut [u8]) {
        frame[START..MAGIC].copy_from_slice(&self.changing());
    }

    #[inline]
    pub fn changing(&self) -> [u8; CHANGING_LEN] {
        let warm_up = if self.warm_up { WARM_UP_BIT } else { 0 };
        let flags = self.flow | warm_up | (self.source as u16) << SOURCE_SHIFT;
        // Two wide stores: at a hundred million frames a second, each store counts.
        let at = |offset: usize| 8 * (offset - START);
        let bits = u128::from(self.sequence)
            | u128::from(flags) << at(FLAGS)
            | u128::from(self.sent.map_or(0, Time::nanos) as u64) << at(SENT)
            | u128::from(self.tag) << at(TAG);
        bits.to_le_bytes()
    }
}

/// For a probe in its usual place.
#[inline]
pub fn write_sent(frame: &mut [u8], sent: Time) {
    frame[SENT..TAG].copy_from_slice(&sent.nanos().to_le_bytes());
}

/// Untagged, and without options.
#[inline]
pub fn is_udp_over_ipv4(frame: &[u8]) -> bool {
    frame.len() >= START && frame[12..15] == [0x08, 0x00, 0x45] && frame[23] == 17
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBE: Probe = Probe {
        tag: 0x1234,
        source: Source::Simulated,
        warm_up: true,
        flow: 2_047,
        sequence: 0xFFFF_FFFE,
        sent: Some(Time::from_nanos(1_800_000_000_123_456_789)),
    };

    #[test]
    fn it_fits_the_smallest_frame() {
        let mut frame = [0; 60];
        PROBE.write(&mut frame);
        assert_eq!(Probe::read(&frame), Some(PROBE));
        assert_eq!(frame[..START], [0; START]);
    }

    #[test]
    fn an_osnt_stamp_spoils_only_the_departure() {
        let mut frame = [0; 60];
        PROBE.write(&mut frame);
        frame[48..56].fill(0);
        assert_eq!(Probe::read(&frame), Some(Probe { sent: None, ..PROBE }));
    }

    #[test]
    fn it_is_still_itself_in_either_ptp_form() {
        for (form, len) in [(PtpForm::Layer2, 60), (PtpForm::Udp, PTP_UDP_LEN)] {
            let mut frame = vec![0; len];
            PROBE.write(&mut frame);
            form.disguise(&mut frame, PROBE.sequence);
            assert_eq!(Probe::read(&frame), Some(PROBE));
        }
    }

    #[test]
    fn a_moved_probe_is_found_wherever_it_lies_and_whatever_the_headers_hold() {
        for (start, rest) in (52..400).step_by(2).flat_map(|at| [0, 1, 4, 99].map(|n| (at, n))) {
            let headers = MAGIC_VALUE.to_le_bytes().repeat(start / 2);
            let frame =
                [&headers[..], &PROBE.changing(), &MOVED_SIGNATURE, &vec![0; rest]].concat();
            assert_eq!(Probe::read(&frame), Some(PROBE), "{start}");
        }
    }

    #[test]
    fn a_plain_probe_is_found_behind_a_new_tag_but_not_by_its_constant_alone() {
        let mut frame = [0; 64];
        PROBE.write(&mut frame[4..]);
        assert_eq!(Probe::read(&frame), None);
        (frame[16], frame[18], frame[27]) = (0x08, 0x45, 17);
        assert_eq!(Probe::read(&frame), Some(PROBE));
    }

    #[test]
    fn padding_and_short_frames_are_no_probe() {
        assert_eq!(Probe::read(&[0; 60]), None);
        assert_eq!(Probe::read(&[0xFF; 60]), None);
        assert_eq!(Probe::read(&[0; 42]), None);
    }
}
