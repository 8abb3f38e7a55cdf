//! Finds a table's rows, its separator and its columns' names in its first lines.

use itertools::Itertools;

use super::number::Number;
use super::text::{cells, is_comment, is_error_cell};
use super::units::Unit;

pub(super) const LINES_TO_JUDGE_BY: usize = 1_000;
const MISSING: [&str; 6] = ["n/a", "na", "nan", "null", "none", "inf"];

/// A missing value is data too, so that it gets its message and is not taken for the header.
fn starts_like_data(line: &str) -> bool {
    let line = line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '#');
    let word = line.split([',', ';', '\t', '|', '"', ' ']).next().unwrap_or("");
    line.starts_with(char::is_numeric)
        || is_error_cell(line.as_bytes())
        || MISSING.iter().any(|missing| word.eq_ignore_ascii_case(missing))
}

pub(super) fn marks(line: &str) -> usize {
    line.matches([',', ';', '\t', '|']).count()
}

/// A row with the usual number of separators, whatever a few broken ones have.
pub(super) fn typical<'a>(rows: &[&'a str]) -> &'a str {
    rows.iter().copied().sorted_by_key(|row| marks(row)).nth(rows.len() / 2).unwrap_or("")
}

pub(super) struct Data<'a> {
    /// How many lines come before it.
    pub first: usize,
    /// The rows to judge it by.
    pub rows: Vec<&'a str>,
}

pub(super) fn find_data<'a>(lines: &[&'a str]) -> Option<Data<'a>> {
    let mut places: Vec<_> = lines.iter().positions(|line| starts_like_data(line)).collect();
    if places.is_empty() {
        // Each row begins with a label.
        let has_digit = |line: &&str| {
            !is_comment(line.as_bytes()) && line.contains(|c: char| c.is_ascii_digit())
        };
        places = lines.iter().positions(has_digit).filter(|&place| place > 0).collect();
    }
    // A title may begin with a digit too.
    let is_wordy = |&&place: &&usize| lines[place].matches(char::is_alphabetic).count() > 6;
    let titles = places.iter().take_while(is_wordy).count();
    let places = &places[if titles < places.len() { titles } else { 0 }..];
    let rows: Vec<_> = places.iter().map(|&place| lines[place]).collect();
    // A broken first row must get its message, and not pass for the header.
    let is_broken_row = |line: &&&str| {
        let last = line.rsplit([',', ';', '\t', '|', ' ']).next().unwrap_or("");
        let is_shaped_so = marks(line) == marks(typical(&rows)) && !is_comment(line.as_bytes());
        is_shaped_so && Number::parse(last.as_bytes()).is_some()
    };
    let first = *places.first()?;
    let broken = lines[..first].iter().rev().take_while(is_broken_row).count();
    Some(Data { first: first - broken, rows })
}

/// One that cannot lie within a number, as a comma or a space can.
pub(super) fn sure_separator(row: &str, header: &str) -> Option<u8> {
    // Unless the header has tabs between its names, one at the start only indents the row.
    let row = if header.trim().contains('\t') { row } else { row.trim_start() };
    [b';', b'\t', b'|'].into_iter().find(|&mark| cells(row.as_bytes(), Some(mark)).count() > 1)
}

pub(super) fn has_several_names(header: &str) -> bool {
    header.trim_matches([',', ' ']).contains(',')
}

pub(super) fn names_in(header: &str, separator: Option<u8>) -> Vec<String> {
    let names = cells(header.trim_start_matches(' ').as_bytes(), separator);
    names.map(|name| String::from_utf8_lossy(name).into()).collect()
}

fn without_brackets(name: &str) -> &str {
    name.trim_matches(['(', ')', '[', ']'])
}

pub(super) fn is_time_unit(name: &str) -> bool {
    Unit::named(without_brackets(name).as_bytes()).is_some()
}

/// Such as `-;m;[ns]`.
pub(super) fn is_row_of_units(names: &[String]) -> bool {
    names.iter().map(|name| without_brackets(name)).all(|name| {
        let is_short = name.chars().count() <= 2 && name.chars().all(char::is_alphabetic);
        is_short && !MISSING.contains(&name)
            || is_time_unit(name)
            || ["-", "%", "unit", "units"].contains(&name)
    })
}

/// Each column's name, followed by its cell in a row of units.
pub(super) fn with_units(names: &[String], units: &[String]) -> Vec<String> {
    let pairs =
        names.iter().zip_longest(units).map(|pair| pair.map_any(String::as_str, String::as_str));
    pairs.map(|pair| pair.or("", "")).map(|(name, unit)| format!("{name} {unit}")).collect()
}
