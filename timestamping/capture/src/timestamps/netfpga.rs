//! OSNT on the NetFPGA-10G. Its `monitor` program puts the card's timestamps in the file's headers.

use gaplab_timestamping::{ByteOrder, Time};
use itertools::Itertools;

use super::{BuiltReader, Detection, Format, FrameTimes, Settings, TimestampReader};
use crate::{BINARY_TICK, Frame};

const STEPS_PER_SECOND: u64 = 1 << 27;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// A chance time lies on the card's grid two times in 15.
const FEWEST_FRAMES: usize = 16;
const SIGNATURE: [u8; 4] = [0xDE, 0xAD, 0xBE, 0xEF];

pub(super) const FORMAT: Format = Format {
    names: &["osnt-10g", "osnt-nf10", "osnt-netfpga-10g", "netfpga-10g", "nf10"],
    settings: &["tx"],
    build,
    recognise,
};

struct NetFpga {
    /// Later releases write a signature, a counter and the departure from this byte on.
    departure: Option<usize>,
}

impl NetFpga {
    fn counter_and_departure(&self, frame: &Frame) -> Option<(u32, Time)> {
        let fields = frame.bytes.get(self.departure?..)?.strip_prefix(&SIGNATURE)?.get(..12)?;
        Some((ByteOrder::Big.u32(fields, 0), BINARY_TICK * ByteOrder::Big.u64(fields, 4)))
    }
}

fn build(settings: &Settings, head: &[Frame]) -> BuiltReader {
    let card = NetFpga { departure: settings.word("tx")?.map(|word| 8 * word) };
    match card.departure {
        Some(at) if head.iter().all(|frame| card.counter_and_departure(frame).is_none()) => Err(
            format!("has no signature at byte {at}: this card's tx counts words of 8 bytes from 0"),
        ),
        _ => Ok(Box::new(card)),
    }
}

/// Each time is a step of the counter, rounded down to a nanosecond.
fn recognise(head: &[Frame]) -> Option<Detection> {
    let times = head.iter().filter_map(|frame| frame.time);
    let nanos: Vec<_> = times.map(|time| time.nanos() as u64 % NANOS_PER_SECOND).unique().collect();
    let is_on_grid = |&nanos: &u64| {
        let steps = (nanos * STEPS_PER_SECOND).div_ceil(NANOS_PER_SECOND);
        steps * NANOS_PER_SECOND / STEPS_PER_SECOND == nanos
    };
    // ERF's times lie on that grid too, but are not rounded.
    let is_rounded =
        |frame: &Frame| frame.time.is_some_and(|at| Time::from_nanos(at.nanos()) == at);
    (nanos.len() >= FEWEST_FRAMES && nanos.iter().all(is_on_grid) && head.iter().all(is_rounded))
        .then(|| Detection::Sure(String::new()))
}

impl TimestampReader for NetFpga {
    fn read(&self, frame: &Frame) -> Option<FrameTimes> {
        let (counter, sent) = self.counter_and_departure(frame).unzip();
        // Rounded down like the arrival, so that the rounding adds no bias.
        let sent = sent.map(|sent| Time::from_nanos(sent.nanos()));
        Some(FrameTimes { sent, counter, ..FrameTimes::by_card(frame.time?) })
    }

    fn resolution(&self) -> Option<Time> {
        Some(Time::from_ticks(1, STEPS_PER_SECOND))
    }
}
