//! Works out from a table's first lines how it is written and what it holds.

use itertools::Itertools;

use super::number::{Number, Unit};
use super::{Values, cells};

/// A column's name holds one of these. The first kind that fits counts, as in `time_delta`.
const NAMES: [(Values, &[&str]); 3] = [
    (Values::Gaps, &["gap", "delta", "interarrival", "inter-arrival", "inter_arrival"]),
    (Values::Latency, &["latenc", "delay", "rtt"]),
    (Values::Times, &["time", "stamp", "epoch", "arrival"]),
];
const COUNT_NAMES: [&str; 5] = ["count", "freq", "occurrence", "samples", "packets"];
/// More seconds than this are no date.
const MOST_SECONDS: i128 = 10_000_000_000;

pub(super) struct Layout {
    /// The lines before the first row of data.
    pub skipped: usize,
    pub separator: Option<u8>,
    pub columns: usize,
    pub value_column: usize,
    /// Only a histogram has one.
    pub count_column: Option<usize>,
    pub values: Values,
    pub unit: Unit,
}

fn numbers(line: &str, separator: Option<u8>) -> Vec<Option<Number>> {
    cells(line.as_bytes(), separator).map(Number::parse).collect()
}

fn starts_like_data(line: &str) -> bool {
    line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '#')
        .starts_with(|c: char| c.is_ascii_digit())
}

fn named_values(name: &str) -> Option<Values> {
    NAMES.iter().find(|(_, words)| words.iter().any(|word| name.contains(word))).map(|kind| kind.0)
}

fn named_unit(name: &str) -> Option<Unit> {
    name.rsplit(|c: char| !c.is_alphabetic()).find_map(|word| Unit::named(word.as_bytes()))
}

fn column<'a>(rows: &[&'a str], separator: Option<u8>, place: usize) -> Vec<&'a [u8]> {
    rows.iter().filter_map(|row| cells(row.as_bytes(), separator).nth(place)).collect()
}

fn wholes(cells: &[&[u8]]) -> Option<Vec<i128>> {
    cells.iter().map(|cell| Number::parse(cell)?.whole()).collect()
}

/// Whether the first column numbers the rows, and the second rises as times do.
fn has_index(rows: &[&str], separator: Option<u8>) -> bool {
    let seconds =
        column(rows, separator, 1).into_iter().map(|cell| Number::parse(cell)?.scaled(12));
    rows.len() > 2
        && wholes(&column(rows, separator, 0))
            .is_some_and(|all| all[0] <= 1 && all.iter().tuple_windows().all(|(a, b)| a + 1 == *b))
        && seconds.is_sorted()
}

/// Whether distinct values are each followed by a count. Broken rows are named later.
fn is_histogram(rows: &[&str], separator: Option<u8>) -> bool {
    let is_count = |cell: &&[u8]| match (cell, Number::parse(cell)) {
        ([b'0', _, ..], Some(_)) => false,
        (_, number) => number.is_none_or(|number| number.whole().is_some()),
    };
    column(rows, separator, 0).iter().all_unique()
        && column(rows, separator, 1).iter().all(is_count)
}

/// A comma separates only where nothing else does, and where it is no decimal mark.
fn separator(rows: &[&str], above: &str, values: Option<Values>) -> Result<Option<u8>, String> {
    let typical = rows[rows.len() / 2];
    let splits = |mark: u8| cells(typical.as_bytes(), Some(mark)).count() > 1;
    if let Some(mark) = b";\t|".iter().copied().find(|&mark| splits(mark)) {
        return Ok(Some(mark));
    }
    if !typical.contains(", ") && numbers(typical, Some(b' ')).iter().flatten().count() > 1 {
        return Ok(Some(b' '));
    }
    let is_one_number = |row: &&str| !row.contains(',') || numbers(row, None)[0].is_some();
    if !rows.iter().all(is_one_number) || splits(b',') && above.trim_matches(',').contains(',') {
        return Ok(Some(b','));
    }
    let is_times = values == Some(Values::Times) || named_values(above) == Some(Values::Times);
    if splits(b',') && !is_times && is_histogram(rows, Some(b',')) {
        return Ok(Some(b','));
    }
    let may_be_grouped = |row: &&str| {
        row.trim_matches(['"', ' ', '-']).split_once(',').is_none_or(|(whole, rest)| {
            (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
        })
    };
    match rows.iter().find(|row| row.contains(',')) {
        Some(row) if rows.iter().all(may_be_grouped) => {
            Err(format!("has an ambiguous comma in '{row}': leave it out, or write a point"))
        }
        _ => Ok(None),
    }
}

/// The places of the values and of their counts.
fn choose_columns(
    names: &[String],
    rows: &[&str],
    separator: Option<u8>,
    wanted: Option<Values>,
) -> Result<(usize, Option<usize>), String> {
    let typical = numbers(rows[rows.len() / 2], separator);
    let numeric: Vec<_> = typical.iter().positions(Option::is_some).collect();
    let name = |place: usize| names.get(place).map_or("", String::as_str);
    let is_count = |&place: &usize| COUNT_NAMES.iter().any(|word| name(place).contains(word));
    let of_kind = |kind: Option<Values>| {
        let fits = |place: &usize| {
            named_values(name(*place)).is_some_and(|found| kind.is_none_or(|kind| kind == found))
        };
        (0..names.len()).filter(fits).exactly_one().ok()
    };
    let named = of_kind(wanted).or_else(|| of_kind(None));
    let is_times = wanted.or(named.and_then(|n| named_values(name(n)))) == Some(Values::Times);
    match (named, &numeric[..]) {
        (_, &[a, b]) if !is_times && is_count(&b) => Ok((a, Some(b))),
        (_, &[a, b]) if !is_times && is_count(&a) => Ok((b, Some(a))),
        (Some(place), _) => Ok((place, None)),
        (None, &[only]) => Ok((only, None)),
        (None, [0, 1]) if has_index(rows, separator) => Ok((1, None)),
        (None, [0, 1]) if !is_times && is_histogram(rows, separator) => Ok((0, Some(1))),
        (None, []) => Err(format!(
            "has no plain number in '{}': write digits with one decimal mark and no grouping",
            rows[rows.len() / 2].chars().take(60).collect::<String>()
        )),
        _ => Err(format!(
            "has {} columns of numbers: head one of them time_s, gap_ns or latency_ns and choose \
             it with --values, and leave out marks between thousands",
            numeric.len()
        )),
    }
}

impl Layout {
    pub(super) fn of(
        lines: &[&str],
        values: Option<Values>,
        unit: Option<Unit>,
    ) -> Result<Layout, String> {
        let is_filled = |line: &str| line.contains(char::is_alphanumeric);
        let is_comment = |line: &str| line.trim_start().starts_with('#');
        // A title may begin with a digit too, but most lines that do are data.
        let mut rows: Vec<_> =
            lines.iter().copied().filter(|line| starts_like_data(line)).collect();
        if rows.is_empty() {
            rows =
                lines.iter().copied().filter(|l| is_filled(l) && !is_comment(l)).skip(1).collect();
            rows.retain(|row| row.contains(|c: char| c.is_ascii_digit()));
        }
        let no_table =
            "is not a capture, and has no row of numbers: check that it is the right file";
        rows.first().ok_or(no_table)?;
        let is_wordy = |row: &&str| row.chars().filter(|c| c.is_alphabetic()).count() > 4;
        let titles = rows.iter().take_while(|row| is_wordy(row)).count();
        let rows = &rows[if titles < rows.len() { titles } else { 0 }..];
        let skipped = lines.iter().position(|line| std::ptr::eq(*line, rows[0])).unwrap_or(0);
        let mut above = lines[..skipped].iter().rev().filter(|line| is_filled(line));
        // numpy writes the header as a comment.
        let header = above.clone().find(|line| !is_comment(line)).or(above.next());
        let header = header.map_or(String::new(), |line| line.replace('#', "").to_lowercase());
        if header.contains("packetrate") {
            return Err("is MoonGen's throughput log: give its histogram instead".into());
        }
        let separator = separator(rows, &header, values)?;
        let columns = cells(rows[rows.len() / 2].as_bytes(), separator).count();
        let split = |line: &str| -> Vec<String> {
            let names = cells(line.trim_start_matches(' ').as_bytes(), separator);
            names.map(|name| String::from_utf8_lossy(name).to_lowercase()).collect()
        };
        let mut names = split(&header);
        let is_unit = |name: &String| {
            Unit::named(name.trim_matches(['(', ')', '[', ']']).as_bytes()).is_some()
        };
        let earlier = lines[..skipped].iter().rev().filter(|line| is_filled(line)).nth(1);
        if let Some(earlier) = earlier.filter(|_| names.iter().any(is_unit)) {
            names = split(earlier).iter().zip(&names).map(|(a, b)| format!("{a} {b}")).collect();
        }
        // A title has fewer cells than a header.
        if names.iter().filter(|name| !name.is_empty()).count() < columns.min(2) {
            names.clear();
        }
        let (value_column, count_column) = choose_columns(&names, rows, separator, values)?;
        let name = names.get(value_column).map_or("", String::as_str);
        let values = match (values.or(named_values(name)), count_column) {
            (Some(Values::Times) | None, Some(_)) => Values::Latency,
            (values, _) => values.unwrap_or(Values::Times),
        };
        let sample = column(rows, separator, value_column);
        let sample: Vec<_> = sample.iter().filter_map(|cell| Number::parse(cell)).collect();
        let is_small = |limit: i128| sample.iter().all(|n| n.scaled(0).is_some_and(|n| n < limit));
        let in_seconds = sample.iter().any(|number| number.whole().is_none())
            && is_small(if values == Values::Times { MOST_SECONDS } else { 1 });
        let guess = if in_seconds { Unit::SECONDS } else { Unit::NANOSECONDS };
        let own = sample.iter().find_map(|number| number.unit);
        let unit = unit.or(named_unit(name)).or(own).unwrap_or(guess);
        let columns = columns.max(names.len());
        Ok(Layout { skipped, separator, columns, value_column, count_column, values, unit })
    }
}
