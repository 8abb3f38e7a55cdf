//! The log of OSNT-SUME's own tool, with a line for each packet:
//! `INFO: Packet no: 0 delta: 0x0000000000020bcc (134092) 31220.0 nsec0bps`.
//!
//! The latency is taken from the count in brackets, since the nanoseconds are rounded down.

use gaplab_timestamping::Time;
use memchr::memmem::Finder;

use crate::input::{Decoded, Decoder};
use crate::table::Lines;
use crate::timestamps::SUME_STEP;
use crate::{BINARY_TICK, FileFacts, Packet, PacketKind};

const MARK: &str = "packet no:";

pub(crate) struct OsntLog {
    lines: Lines,
    mark: Finder<'static>,
    lowered: Vec<u8>,
}

impl OsntLog {
    pub(crate) fn recognise(head: &[u8]) -> Option<OsntLog> {
        let mark = Finder::new(MARK);
        mark.find(&head.to_ascii_lowercase())?;
        Some(OsntLog { lines: Lines::default(), mark, lowered: Vec::new() })
    }
}

fn latency_ps(rest: &[u8]) -> Option<i64> {
    let (_, bracketed) = std::str::from_utf8(rest).ok()?.split_once('(')?;
    // A negative difference may be printed as its 64 bits.
    let ticks = bracketed.split_once(')')?.0.trim().parse::<i128>().ok()? as i64;
    Some((BINARY_TICK * ticks.unsigned_abs()).picos()? * ticks.signum())
}

impl Decoder for OsntLog {
    type Item<'a> = Packet;
    const IS_TEXT: bool = true;

    fn decode(&mut self, bytes: &[u8]) -> Decoded<Packet> {
        self.lines.decode(bytes, |line| {
            self.lowered.clear();
            self.lowered.extend(line.iter().map(u8::to_ascii_lowercase));
            let Some(at) = self.mark.find(&self.lowered) else { return Ok(None) };
            let mut packet = Packet::new(PacketKind::Latency, Time::ZERO);
            packet.value_ps =
                latency_ps(&line[at..]).ok_or("it has no usable delta in brackets")?;
            Ok(Some(packet))
        })
    }

    fn facts(&self) -> FileFacts {
        FileFacts::of("osnt-log", BINARY_TICK * SUME_STEP)
    }
}
