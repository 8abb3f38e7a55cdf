//! OSNT-PLUS writes a count of its clock's cycles over the first eight bytes of every frame.

use gaplab_timestamping::Time;

use super::{
    BuiltReader, Detection, Format, FrameTimes, Settings, TimestampReader, mostly_rises,
    nanos_per_count, word, words,
};
use crate::Frame;

const USUAL_MHZ: f64 = 250.0;
const FEWEST_FRAMES: usize = 8;
/// 13 days. The host's own frames have addresses in the timestamp's place, which lie further off.
const FURTHEST: u64 = 1 << 48;

pub(super) const FORMAT: Format =
    Format { names: &["osnt-plus", "plus"], settings: &["mhz"], build, recognise };

struct Plus {
    hertz: u64,
    /// The median of the first counts.
    usual: u64,
}

fn build(settings: &Settings, head: &[Frame]) -> BuiltReader {
    let megahertz = settings.get("mhz").unwrap_or(USUAL_MHZ);
    if megahertz < 1.0 {
        return Err("cannot have so slow a clock: write --stamps osnt-plus:mhz=250".into());
    }
    let mut counts = words(head, 1);
    if !mostly_rises(&counts) {
        return Err("has no rising OSNT-PLUS timestamp in bytes 0 to 7: check --stamps".into());
    }
    counts.sort_unstable();
    Ok(Box::new(Plus { hertz: (megahertz * 1e6).round() as u64, usual: counts[counts.len() / 2] }))
}

/// The count has no mark, but keeps pace with the host's clock.
fn recognise(head: &[Frame]) -> Option<Detection> {
    let counts = words(head, 1);
    if counts.len() < FEWEST_FRAMES || !mostly_rises(&counts) {
        return None;
    }
    // A short burst reaches the host more slowly than it reached the card.
    match nanos_per_count(head, 1)? * USUAL_MHZ / 1e3 {
        0.98..1.02 => Some(Detection::Sure(String::new())),
        0.1..1e3 => Some(Detection::Possible),
        _ => None,
    }
}

impl TimestampReader for Plus {
    fn read(&self, frame: &Frame) -> Option<FrameTimes> {
        let count = word(frame, 1).filter(|count| count.abs_diff(self.usual) < FURTHEST)?;
        Some(FrameTimes::by_card(Time::from_ticks(count, self.hertz)))
    }

    fn resolution(&self) -> Option<Time> {
        Some(Time::from_ticks(1, self.hertz))
    }
}
