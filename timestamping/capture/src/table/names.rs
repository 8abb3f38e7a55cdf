//! What the words of a header or a title say about a column.

use itertools::{Itertools, iproduct};

use super::series::Values;
use super::units::Unit;

/// A column's name holds one of these. The first kind that fits counts, as in `time_delta`.
const NAMES: [(Values, &[&str]); 3] = [
    (Values::Gaps, &["gap", "delta", "interarrival", "inter-arrival", "inter_arrival"]),
    (Values::Latency, &["latenc", "delay", "rtt"]),
    (Values::Times, &["time", "stamp", "epoch", "arrival"]),
];
const PREFIXES: [&str; 6] = ["pico", "nano", "micro", "milli", "centi", "kilo"];
const COUNT_NAMES: [&str; 6] = ["count", "freq", "occurrence", "samples", "packets", "hits"];
const SHARE_NAMES: [&str; 6] = ["percent", "share", "fraction", "probab", "cdf", "pdf"];
const FOREIGN_UNITS: [&str; 8] =
    ["cycles", "ticks", "minutes", "hours", "(min)", "[min]", "inch", "yard"];
const SHORT_FOREIGN_UNITS: [&str; 4] = ["in", "yd", "h", "m"];

/// In lower case, with the words of `LatencyUs` apart. The `s` of `DUT's` is no unit.
pub(super) fn lowered(line: &str) -> String {
    let (mut out, mut letters) = (String::new(), 0);
    for (letter, next) in line.chars().chain([' ']).tuple_windows() {
        out.extend(letter.to_lowercase());
        letters = if letter.is_alphabetic() { letters + 1 } else { 0 };
        // One letter makes no word, as in `uS`.
        if letters > 1 && letter.is_lowercase() && next.is_uppercase() {
            out.push('_');
        }
    }
    // `NanoSeconds` are no seconds, and `KiloMetres` no metres.
    for (prefix, mark) in iproduct!(PREFIXES, ["_", "-", " "]) {
        out = out.replace(&format!("{prefix}{mark}"), prefix);
    }
    out.replace('#', "").replace("'s", "").replace("’s", "").replace("gaplab", "tester")
}

pub(super) fn named_values(name: &str) -> Option<Values> {
    NAMES
        .iter()
        .find(|(_, words)| words.iter().any(|word| name.contains(word)))
        .map(|&(values, _)| values)
}

pub(super) fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|c: char| !c.is_alphabetic())
}

pub(super) fn named_unit(name: &str) -> Option<Unit> {
    words(name).rev().find_map(|word| Unit::named(word.as_bytes()))
}

/// One that no factor turns into seconds, or that `--unit` lacks.
pub(super) fn foreign_unit(name: &str) -> Option<&'static str> {
    FOREIGN_UNITS.into_iter().find(|unit| name.contains(unit))
}

/// As in `length [in]` or `length_in`.
pub(super) fn short_foreign_unit(name: &str) -> Option<&'static str> {
    SHORT_FOREIGN_UNITS.into_iter().find(|unit| {
        name.strip_suffix(unit).is_some_and(|rest| rest.ends_with(['_', ' ']))
            || name.contains(&format!("({unit})"))
            || name.contains(&format!("[{unit}]"))
    })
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
    let is_the_cell =
        |word: &&str| word.as_bytes().eq_ignore_ascii_case(cell.strip_suffix(b":").unwrap_or(cell));
    cell.first().is_some_and(u8::is_ascii_alphabetic)
        && ["total", "sum", "mean", "average"].iter().any(is_the_cell)
}

/// Whether a line reads like `gap_us`, `Gaps (us)` or `Gaps in us`, and not like `Gaps over 10 s`.
pub(super) fn states_quantity(line: &str) -> bool {
    let is_unit = |rest: &str| {
        let word = words(rest).next().unwrap_or("");
        Unit::named(word.as_bytes()).is_some()
    };
    named_values(line).is_some()
        && ["_", "(", "[", " in "].iter().any(|mark| line.split(mark).skip(1).any(is_unit))
}
