//! What the words of a header or a title say about a column.

use itertools::{Itertools, iproduct};

use super::Values;
use super::number::Unit;

/// A column's name holds one of these. The first kind that fits counts, as in `time_delta`.
const NAMES: [(Values, &[&str]); 3] = [
    (Values::Gaps, &["gap", "delta", "interarrival", "inter-arrival", "inter_arrival"]),
    (Values::Latency, &["latenc", "delay", "rtt"]),
    (Values::Times, &["time", "stamp", "epoch", "arrival"]),
];
const COUNT_NAMES: [&str; 6] = ["count", "freq", "occurrence", "samples", "packets", "hits"];
const SHARE_NAMES: [&str; 6] = ["percent", "share", "fraction", "probab", "cdf", "pdf"];
const FOREIGN_UNITS: [&str; 6] = ["cycles", "ticks", "minutes", "hours", "(min)", "[min]"];

/// In lower case, with the words of `LatencyUs` apart. The `s` of `DUT's` is no unit.
pub(super) fn lowered(line: &str) -> String {
    let (mut out, mut letters) = (String::new(), 0);
    for (letter, next) in line.chars().chain([' ']).tuple_windows() {
        out.extend(letter.to_lowercase());
        letters = if letter.is_alphabetic() { letters + 1 } else { 0 };
        // One letter makes no word, as in `uS`.
        out.extend((letters > 1 && letter.is_lowercase() && next.is_uppercase()).then_some('_'));
    }
    // `NanoSeconds` are no seconds.
    for (long, short) in [("pico", "p"), ("nano", "n"), ("micro", "u"), ("milli", "m")] {
        for (mark, rest) in iproduct!(["", "_", "-", " "], ["second", "sec"]) {
            out = out.replace(&format!("{long}{mark}{rest}"), &format!("{short}sec"));
        }
    }
    out.replace('#', "").replace("'s", "").replace("’s", "").replace("gaplab", "tester")
}

pub(super) fn named_values(name: &str) -> Option<Values> {
    NAMES.iter().find(|(_, words)| words.iter().any(|word| name.contains(word))).map(|kind| kind.0)
}

pub(super) fn named_unit(name: &str) -> Option<Unit> {
    name.rsplit(|c: char| !c.is_alphabetic()).find_map(|word| Unit::named(word.as_bytes()))
}

/// One that no factor turns into seconds, or that `--unit` lacks.
pub(super) fn foreign_unit(name: &str) -> Option<&'static str> {
    FOREIGN_UNITS.into_iter().find(|unit| name.contains(unit))
}

pub(super) fn names_counts(name: &str) -> bool {
    name == "n" || COUNT_NAMES.iter().any(|word| name.contains(word))
}

pub(super) fn names_shares(name: &str) -> bool {
    SHARE_NAMES.iter().any(|word| name.contains(word))
}

/// A spreadsheet's last row, whose numbers are no readings.
#[inline]
pub(super) fn names_summary(cell: &[u8]) -> bool {
    let is_it =
        |word: &&str| word.as_bytes().eq_ignore_ascii_case(cell.strip_suffix(b":").unwrap_or(cell));
    cell.first().is_some_and(u8::is_ascii_alphabetic)
        && ["total", "sum", "mean", "average"].iter().any(is_it)
}

/// Whether a line reads like `gap_us`, `Gaps (us)` or `Gaps in us`, and not like `Gaps over 10 s`.
pub(super) fn states_quantity(line: &str) -> bool {
    let is_unit = |rest: &str| {
        let word = rest.split(|c: char| !c.is_alphabetic()).next().unwrap_or("");
        Unit::named(word.as_bytes()).is_some()
    };
    named_values(line).is_some()
        && ["_", "(", "[", " in "].iter().any(|mark| line.split(mark).skip(1).any(is_unit))
}
