//! TimestampReader that a switch or a card appends to each frame. A new FCS may follow them.

use gaplab_timestamping::ByteOrder::{Big, Little};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, has_good_fcs};

use super::{BuiltReader, Detection, Format, FrameTimes, TimestampReader, is_most};
use crate::Frame;

const NANOS_PER_SECOND: u32 = 1_000_000_000;
const A_WEEK: Time = Time::from_seconds(7 * 86_400);

/// What a trailer says, and how many bytes of the frame come before it.
struct Parsed {
    time: Time,
    device: u16,
    port: u8,
    frame_len: usize,
}

#[derive(Clone, Copy)]
struct Trailer {
    name: &'static str,
    parse: fn(&[u8]) -> Option<Parsed>,
    resolution: Time,
    /// Whether `frame_len` counts the frame's first FCS.
    keeps_fcs: bool,
    /// The length of the new FCS, if that was captured.
    tail: usize,
}

macro_rules! trailer_format {
    ($names:expr, $parse:ident, $resolution:expr, keeps_fcs: $keeps_fcs:expr) => {{
        const TRAILER: Trailer = Trailer {
            name: $names[0],
            parse: $parse,
            resolution: $resolution,
            keeps_fcs: $keeps_fcs,
            tail: 0,
        };
        Format {
            names: &$names,
            settings: &[],
            build: |_, head| TRAILER.build(head),
            recognise: |head| TRAILER.recognise(head),
        }
    }};
}

const NANOSECOND: Time = Time::from_nanos(1);
const FUSION_TICK: Time = Time::from_ticks(1, 1 << 40);

pub(super) const METAMAKO: Format =
    trailer_format!(["metamako", "arista", "arista-7130"], metamako, NANOSECOND, keeps_fcs: true);
pub(super) const EXABLAZE: Format =
    trailer_format!(["exablaze", "exablaze-hpt", "hpt"], fusion, FUSION_TICK, keeps_fcs: true);
pub(super) const EXPCAP: Format =
    trailer_format!(["expcap"], expcap, Time::from_picos(1), keeps_fcs: true);
pub(super) const MOONSNIFF: Format =
    trailer_format!(["moonsniff"], x552, NANOSECOND, keeps_fcs: false);

fn date(seconds: u32, nanos: u32) -> Option<Time> {
    (nanos < NANOS_PER_SECOND)
        .then(|| Time::from_seconds(seconds.into()) + Time::from_nanos(nanos.into()))
}

/// Metamako and Arista 7130. Extensions lie before the base, and are read backwards.
fn metamako(bytes: &[u8]) -> Option<Parsed> {
    const HAS_EXTENSIONS: u8 = 0x02;
    const IS_LAST: u32 = 0x20;
    const FRACTION: u32 = 1;
    const LONG_FORM: u32 = 31;
    let (mut rest, base) = bytes.split_last_chunk::<12>()?;
    let mut time = date(Big.u32(base, 0), Big.u32(base, 4))?;
    let mut more = base[8] & HAS_EXTENSIONS != 0;
    while more {
        let (before, header) = rest.split_last_chunk()?;
        let header = u32::from_be_bytes(*header);
        let words = match header & 0x1F {
            LONG_FORM => (header >> 6 & 0x3FF) + 1,
            _ => header >> 6 & 0x3,
        };
        if header & 0x1F == FRACTION {
            time += NANOSECOND * u64::from(header >> 8) / (1 << 24);
        }
        rest = &before[..before.len().checked_sub(4 * words as usize)?];
        more = header & IS_LAST == 0;
    }
    Some(Parsed { time, device: Big.u16(base, 9), port: base[11], frame_len: rest.len() })
}

/// Exablaze's Fusion HPT.
fn fusion(bytes: &[u8]) -> Option<Parsed> {
    let (frame, trailer) = bytes.split_last_chunk::<12>()?;
    let fraction = Big.u64(trailer, 3) & ((1 << 40) - 1);
    let time = Time::from_seconds(Big.u32(trailer, 2).into()) + FUSION_TICK * fraction;
    Some(Parsed { time, device: trailer[0].into(), port: trailer[1], frame_len: frame.len() })
}

/// The footer of Exablaze's exact-capture.
fn expcap(bytes: &[u8]) -> Option<Parsed> {
    let (frame, footer) = bytes.split_last_chunk::<16>()?;
    let picos = Little.u64(footer, 4) & ((1 << 40) - 1);
    let time = date(Little.u32(footer, 0), (picos / 1_000) as u32)?
        + Time::from_picos((picos % 1_000) as i64);
    Some(Parsed { time, device: footer[10].into(), port: footer[11], frame_len: frame.len() })
}

/// Intel's X552, as MoonSniff captures it.
fn x552(bytes: &[u8]) -> Option<Parsed> {
    let (frame, stamp) = bytes.split_last_chunk::<8>()?;
    let time = date(Little.u32(stamp, 4), Little.u32(stamp, 0))?;
    Some(Parsed { time, device: 0, port: 0, frame_len: frame.len() })
}

/// For how many of the first frames each sign of a trailer holds, the strongest sign first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Evidence {
    good_fcs: usize,
    near_file_time: usize,
    steady: usize,
}

impl Trailer {
    #[inline]
    fn of(&self, frame: &Frame) -> Option<Parsed> {
        // exact-capture does not count its footer in the length on the wire.
        let is_whole = frame.wire_len > 0 && frame.bytes.len() >= frame.wire_len as usize;
        (self.parse)(&frame.bytes[..frame.bytes.len().checked_sub(self.tail).filter(|_| is_whole)?])
    }

    fn evidence(&self, head: &[Frame]) -> Evidence {
        let (mut evidence, mut previous) = (Evidence::default(), None);
        for (frame, parsed) in head.iter().filter_map(|frame| Some((frame, self.of(frame)?))) {
            let is_near = |other: Time| (parsed.time - other).abs() < A_WEEK;
            let is_checked = self.keeps_fcs && has_good_fcs(&frame.bytes[..parsed.frame_len]);
            let is_dated = parsed.time > A_WEEK && frame.time.is_some_and(is_near);
            let moves_on = |before: Time| is_near(before) && before != parsed.time;
            evidence.good_fcs += usize::from(is_checked);
            evidence.near_file_time += usize::from(is_dated);
            evidence.steady += usize::from(previous.replace(parsed.time).is_none_or(moves_on));
        }
        evidence
    }

    fn best_fit(self, head: &[Frame]) -> (Trailer, Evidence) {
        let with_fcs = Trailer { tail: FCS_LEN, ..self };
        let (without, with) = (self.evidence(head), with_fcs.evidence(head));
        if with > without { (with_fcs, with) } else { (self, without) }
    }

    fn build(self, head: &[Frame]) -> BuiltReader {
        match self.best_fit(head) {
            (trailer, evidence) if 2 * evidence.steady > head.len() => Ok(Box::new(trailer)),
            _ => Err(format!(
                "has no {} trailer: check --stamps, and that whole frames were captured",
                self.name
            )),
        }
    }

    fn recognise(self, head: &[Frame]) -> Option<Detection> {
        let (_, evidence) = self.best_fit(head);
        let holds = |count| is_most(count, head.len());
        // Trailers of one length share the FCS's place, so the date has to tell them apart.
        match (holds(evidence.good_fcs), holds(evidence.near_file_time)) {
            (true, true) => Some(Detection::Sure(String::new())),
            (false, false) => None,
            _ => holds(evidence.steady).then_some(Detection::Possible),
        }
    }
}

impl TimestampReader for Trailer {
    fn read(&self, frame: &Frame) -> Option<FrameTimes> {
        let Parsed { time, device, port, frame_len } = self.of(frame)?;
        let size = Some((frame_len + if self.keeps_fcs { 0 } else { FCS_LEN }) as u32);
        let port = Some(u32::from(device) << 8 | u32::from(port)).filter(|_| self.keeps_fcs);
        Some(FrameTimes { size, port, is_altered: true, ..FrameTimes::at(time) })
    }

    fn resolution(&self) -> Option<Time> {
        Some(self.resolution)
    }
}
