//! OSNT-SUME writes its timestamps over chosen words of the frame, in units of 2^-32 s.

use gaplab_timestamping::Time;
use gaplab_timestamping::probe::Probe;
use itertools::Itertools;

use super::{
    BuiltReader, Detection, Format, FrameTimes, Settings, TimestampReader, is_most, mostly_rises,
    nanos_per_count, word, words,
};
use crate::{BINARY_TICK, Frame};

/// The counter gains this much at a time.
pub(crate) const STEP: u64 = 28;
/// The bytes `DE AD BE EF`, which the sender's packet counter follows.
const SIGNATURE: u32 = 0xEFBE_ADDE;
/// A chance word passes for a timestamp one time in 28.
const FEWEST_FRAMES: usize = 4;
const WORDS_TO_SEARCH: usize = 190;
/// A probe leaves word 7 to the card, and needs the two beside it.
const PROBE_DEPARTURE: usize = 7;
/// The year 2001 in nanoseconds. The card would need seven years to count so far.
const DATE_NS: u64 = 1_000_000_000_000_000_000;
const PROBE_WORDS: [usize; 2] = [6, 8];

pub(super) const FORMAT: Format =
    Format { names: &["osnt-sume", "sume"], settings: &["rx", "tx"], build, recognise };

/// A word that holds timestamps.
#[derive(Clone, Copy)]
struct TimestampWord {
    word: usize,
    /// What every timestamp leaves when divided by the step. None if they do not keep to it.
    remainder: Option<u64>,
}

impl TimestampWord {
    fn of(head: &[Frame], word: usize) -> Option<TimestampWord> {
        let mut values = words(head, word);
        values.retain(|&value| value != 0);
        let remainders = values.iter().map(|value| value % STEP).counts();
        let (remainder, count) = remainders.into_iter().max_by_key(|&(rest, n)| (n, rest == 0))?;
        let remainder = (2 * count > values.len()).then_some(remainder);
        let place = TimestampWord { word, remainder };
        values.retain(|&value| place.fits(value));
        // Frames that happen to differ there do not step by less than an hour.
        let is_clock = values.iter().tuple_windows().any(|(a, b)| b.wrapping_sub(*a) < 3_600 << 32);
        (mostly_rises(&values) && (is_clock || values.len() == 1)).then_some(place)
    }

    #[inline]
    fn fits(self, value: u64) -> bool {
        value != 0 && self.remainder.is_none_or(|remainder| value % STEP == remainder)
    }

    #[inline]
    fn read(self, frame: &Frame) -> Option<Time> {
        word(frame, self.word).filter(|&value| self.fits(value)).map(|ticks| BINARY_TICK * ticks)
    }
}

struct Sume {
    /// Gives the time: the arrival's, or without that the departure's.
    timing: TimestampWord,
    departure: Option<TimestampWord>,
    signature: Option<usize>,
}

#[inline]
fn counter(frame: &Frame, place: usize) -> Option<u32> {
    word(frame, place).filter(|&word| word as u32 == SIGNATURE).map(|word| (word >> 32) as u32)
}

/// Bitfiles put it before the departure's timestamp, after it, or nowhere.
fn signature_beside(head: &[Frame], tx: usize) -> Option<usize> {
    [tx - 1, tx + 1]
        .into_iter()
        .find(|&place| head.iter().any(|frame| counter(frame, place).is_some()))
}

fn build(settings: &Settings, head: &[Frame]) -> BuiltReader {
    let place = |name: &str| {
        // As on the card, 0 switches a timestamp off.
        let Some(word) = settings.word(name)?.filter(|&word| word > 0) else { return Ok(None) };
        TimestampWord::of(head, word).map(Some).ok_or_else(|| {
            let advice = match recognise(head) {
                Some(Detection::Sure(seen)) => format!("try --stamps osnt-sume:{seen}"),
                _ => "check --stamps, whose words have 8 bytes and count from 1".into(),
            };
            format!("has no rising OSNT timestamp in word {word}: {advice}")
        })
    };
    let (rx, tx) = (place("rx")?, place("tx")?);
    let timing =
        rx.or(tx).ok_or("shows no OSNT timestamp: name its word, as in --stamps osnt-sume:rx=7")?;
    if rx.zip(tx).is_some_and(|(rx, tx)| rx.word == tx.word) {
        return Err("cannot have both timestamps in one word: check --stamps".into());
    }
    let signature = tx.and_then(|tx| signature_beside(head, tx.word));
    Ok(Box::new(Sume { timing, departure: rx.and(tx), signature }))
}

fn holds_stamps(head: &[Frame], place: usize) -> bool {
    let Some(found @ TimestampWord { remainder: Some(remainder), .. }) =
        TimestampWord::of(head, place)
    else {
        return false;
    };
    let mut stamps = words(head, place);
    stamps.retain(|&value| found.fits(value));
    let steps: Vec<_> = stamps.iter().tuple_windows().map(|(a, b)| b.wrapping_sub(*a)).collect();
    let rises = steps.iter().filter(|&&step| step as i64 > 0).count();
    // In the first layout, a simulated probe's departures may step by a multiple of 28 too,
    // but in nanoseconds.
    let is_departure = place == PROBE_DEPARTURE
        && head.iter().any(|frame| Probe::read(frame.bytes).is_some())
        && (stamps[0] > DATE_NS
            || nanos_per_count(head, place).is_some_and(|pace| (pace - 1.0).abs() < 0.01));
    stamps.len() >= FEWEST_FRAMES
        && 2 * stamps.len() > head.len()
        && is_most(rises, steps.len())
        && (remainder == 0 || steps.iter().unique().count() >= FEWEST_FRAMES)
        && !is_departure
}

fn recognise(head: &[Frame]) -> Option<Detection> {
    let places: Vec<_> = (1..=WORDS_TO_SEARCH).filter(|&place| holds_stamps(head, place)).collect();
    Some(match places[..] {
        [] => return None,
        [tx] if signature_beside(head, tx).is_some() => Detection::Unclear(format!(
            "has OSNT's timestamp of departure, but none of arrival: give --stamps \
             osnt-sume:tx={tx} for the gaps at the sender"
        )),
        [rx] => Detection::Sure(format!("rx={rx}")),
        [a, b] => {
            let later = head.iter().filter(|frame| word(frame, b) > word(frame, a)).count();
            let (rx, tx) = if 2 * later > head.len() { (b, a) } else { (a, b) };
            Detection::Sure(format!("rx={rx},tx={tx}"))
        }
        _ => Detection::Unclear(format!(
            "has OSNT timestamps in words {}: say which is which with --stamps osnt-sume:rx=N,tx=N",
            places.iter().join(", ")
        )),
    })
}

impl TimestampReader for Sume {
    fn read(&self, frame: &Frame) -> Option<FrameTimes> {
        let counter = self.signature.and_then(|place| counter(frame, place));
        let is_generated = self.signature.is_none() || counter.is_some();
        let sent = self.departure.filter(|_| is_generated).and_then(|place| place.read(frame));
        Some(FrameTimes { sent, counter, ..FrameTimes::by_card(self.timing.read(frame)?) })
    }

    fn resolution(&self) -> Option<Time> {
        Some(BINARY_TICK * STEP)
    }

    fn overwrites_probes(&self) -> bool {
        let used = [Some(self.timing.word), self.departure.map(|place| place.word), self.signature];
        PROBE_WORDS.iter().any(|&word| used.contains(&Some(word)))
    }

    fn remark(&self) -> Option<String> {
        let mut places = [Some(self.timing), self.departure].into_iter().flatten();
        let word = places.find(|place| place.remainder.is_none())?.word;
        Some(format!("Word {word} does not step by 28 as the card's counter does: check --stamps."))
    }
}
