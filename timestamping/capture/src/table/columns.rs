//! A small table, read whole into named columns: gaps to send, or cables and their latencies.
//!
//! The caller says which words head its columns, and what their units are. Every error message
//! goes on from the file's name.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::names::{foreign_unit, lowered, named_unit, short_foreign_unit, words};
use super::number::{Number, may_be_grouped, no_number, without_grouping};
use super::sniff::{self, LINES_TO_JUDGE_BY};
use super::text::{cells, check_other_cell, first_lines, is_comment};

/// Five million rows of two cells, with room for titles and comments.
const MOST_LINES: usize = 5_100_000;
const MOST_CELLS: usize = 2 * MOST_LINES;

pub struct Column {
    /// In lower case; empty if the table has no header.
    pub name: String,
    pub values: Vec<f64>,
    /// The unit that follows each value in its cell, mostly none.
    units: Vec<UnitRun>,
}

/// So many consecutive cells have this unit.
struct UnitRun {
    unit: String,
    cells: usize,
}

impl Column {
    /// Whether its header or one of its cells has a unit that is among the `scales`.
    pub fn has_unit_in(&self, scales: &BTreeMap<String, f64>) -> bool {
        let own = self.units.iter().map(|run| run.unit.as_str());
        words(&self.name).chain(own).any(|word| scales.contains_key(word))
    }

    /// Each value times the scale of its unit: its cell's, or the header's, or else 1.
    pub fn scaled(&self, scales: &BTreeMap<String, f64>) -> Result<Vec<f64>, String> {
        let unknown = |unit: &str| {
            let mut short = scales.keys().filter(|name| name.len() < 3 && name.is_ascii());
            format!("has the unit '{unit}': use one of {}", short.join(", "))
        };
        let in_header = words(&self.name).rev().find_map(|word| scales.get(word));
        let foreign = foreign_unit(&self.name).or(short_foreign_unit(&self.name));
        let (mut scaled, mut values) = (Vec::new(), self.values.iter());
        for run in &self.units {
            let scale = match (run.unit.as_str(), in_header, foreign) {
                ("", Some(scale), _) => scale,
                ("", None, Some(foreign)) => return Err(unknown(foreign)),
                ("", None, None) => &1.0,
                (own, ..) => scales.get(own).ok_or_else(|| unknown(own))?,
            };
            scaled.extend(values.by_ref().take(run.cells).map(|value| value * scale));
        }
        Ok(scaled)
    }

    fn push(&mut self, cell: &[u8], points_may_group: bool) -> Result<(), String> {
        let (value, unit) = reading(cell).ok_or_else(|| no_number(cell, "number"))?;
        let ambiguous = |mark: &str, advice: &str| {
            let text = String::from_utf8_lossy(cell);
            Err(format!("the {mark} in '{text}' is ambiguous; leave it out, or write {advice}"))
        };
        if may_be_grouped(cell, b',') {
            return ambiguous("comma", "a point");
        }
        if points_may_group && may_be_grouped(cell, b'.') {
            return ambiguous("point", "another decimal");
        }
        self.values.push(value);
        match self.units.last_mut() {
            Some(run) if run.unit == unit => run.cells += 1,
            _ => self.units.push(UnitRun { unit, cells: 1 }),
        }
        Ok(())
    }
}

/// A cell's number, and the word after it in lower case.
fn reading(cell: &[u8]) -> Option<(f64, String)> {
    let plain = without_grouping(cell);
    let (number, word) = Number::before_word(plain.as_deref().unwrap_or(cell))?;
    Some((number.to_f64()?, word.to_lowercase()))
}

/// A row that is neither empty nor a comment.
#[derive(Clone, Copy)]
struct Row<'a> {
    /// From 1.
    line: usize,
    text: &'a str,
    separator: Option<u8>,
}

impl<'a> Row<'a> {
    fn cells(self) -> impl Iterator<Item = &'a [u8]> {
        cells(self.text.as_bytes(), self.separator)
    }

    fn cell(self, place: usize) -> &'a [u8] {
        self.cells().nth(place).unwrap_or_default()
    }

    fn filled(self) -> usize {
        self.cells().filter(|cell| !cell.is_empty()).count()
    }

    /// The places of the cells that begin as numbers do, even if they then go wrong.
    fn numeric(self) -> Vec<usize> {
        self.cells()
            .positions(|cell| reading(cell).is_some() || is_digits_and_marks(cell))
            .collect()
    }

    fn names(self) -> Vec<String> {
        sniff::names_in(&lowered(self.text), self.separator)
    }
}

/// Such as `1.2.3` or `1 500`.
fn is_digits_and_marks(cell: &[u8]) -> bool {
    let is_digit_or_mark = |c: char| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c);
    cell.first().is_some_and(u8::is_ascii_digit)
        && String::from_utf8_lossy(cell).chars().all(is_digit_or_mark)
}

/// Whether what could be one column with decimal commas is several.
fn commas_separate(rows: &[&str], header: &str) -> bool {
    let is_grouped =
        |row: &str| row.ends_with(char::is_numeric) && without_grouping(row.as_bytes()).is_some();
    let has_point = |row: &&str| row.contains('.') && !is_grouped(row.trim());
    let has_label = |row: &&str| {
        let mut cells = row.split(',').map(str::trim_start);
        row.contains(',')
            && cells.any(|cell| {
                cell.starts_with(char::is_alphabetic) && !cell.ends_with(char::is_numeric)
            })
    };
    let first_cell = |row: &&str| {
        let (first, _) = row.trim().split_once(',').filter(|(_, rest)| !rest.is_empty())?;
        first.parse::<u64>().ok()
    };
    let counts_rows =
        rows.iter().map(first_cell).collect::<Option<Vec<_>>>().is_some_and(|cells| {
            cells.len() > 1
                && cells.iter().tuple_windows().all(|(a, b)| a.checked_add(1) == Some(*b))
        });
    rows.iter().any(|row| row.contains(','))
        && (sniff::has_several_names(header)
            || rows.iter().any(|row| has_point(row) || has_label(row) || row.contains("\","))
            || counts_rows && named_unit(header).is_none())
}

fn separator(lines: &[&str], at_least: usize, is_wanted: &impl Fn(&str) -> bool) -> Option<u8> {
    let filled =
        lines.iter().filter(|line| !line.trim().is_empty() && !is_comment(line.as_bytes()));
    let head = filled.copied().take(LINES_TO_JUDGE_BY).collect_vec();
    // Titles above the header say nothing about the rows.
    let named =
        head[..head.len().saturating_sub(1)].iter().rposition(|line| is_wanted(&lowered(line)));
    let head = &head[named.unwrap_or(0)..];
    let data = sniff::find_data(head)?;
    let header = head[..data.first].last().map_or(String::new(), |line| lowered(line));
    let typical = sniff::typical(&data.rows);
    if let Some(mark) = sniff::sure_separator(typical, &header) {
        return Some(mark);
    }
    if at_least == 1 {
        // `1 500` may be one number, so spaces separate only where several columns are expected.
        return commas_separate(&head[data.first..], &header).then_some(b',');
    }
    // In `2 m 320 ns` they would part the numbers from their units.
    let is_number = |word: &str| word.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c));
    let mut neighbours = typical.split_whitespace().tuple_windows();
    let is_spaced = neighbours.any(|(a, b)| a.ends_with(char::is_numeric) && is_number(b));
    Some(if is_spaced { b' ' } else { b',' })
}

struct Header {
    names: Vec<String>,
    /// The place of the first row of data.
    data_start: usize,
}

impl Header {
    /// `sound` is the place of the first row with enough numbers.
    fn find(rows: &[Row], sound: usize, is_wanted: &impl Fn(&str) -> bool) -> Header {
        let is_wide_enough = |row: &Row| row.filled() >= rows[sound].filled();
        let is_header = |row: &Row| is_wide_enough(row) && is_wanted(&lowered(row.text));
        // Under such a header all is data, however broken, but for a row of units.
        if let Some(place) = rows[..sound].iter().rposition(is_header) {
            let (names, below) = (rows[place].names(), rows[place + 1].names());
            if place + 1 < sound && sniff::is_row_of_units(&below) {
                return Header { names: sniff::with_units(&names, &below), data_start: place + 2 };
            }
            return Header { names, data_start: place + 1 };
        }
        // A broken first row must get its message, and not pass for the header.
        let usual = rows[rows.len() - 1].numeric();
        let is_broken_row = |row: &&Row| row.numeric().iter().any(|place| usual.contains(place));
        let data_start = sound - rows[..sound].iter().rev().take_while(is_broken_row).count();
        let header = rows[..data_start].last().filter(|row| is_wide_enough(row));
        Header { names: header.map(|row| row.names()).unwrap_or_default(), data_start }
    }
}

fn read_column(name: String, place: usize, rows: &[Row]) -> Result<Column, String> {
    // Those who separate with semicolons, or write decimal commas, group with points.
    let cells = || rows.iter().map(|row| row.cell(place));
    let points_may_group = cells().any(|cell| cell.contains(&b','))
        || rows[0].separator == Some(b';')
            && cells().all(|cell| !cell.contains(&b'.') || may_be_grouped(cell, b'.'));
    let mut column = Column { name, values: Vec::new(), units: Vec::new() };
    for row in rows {
        let pushed = column.push(row.cell(place), points_may_group);
        pushed.map_err(|why| format!("fails at line {}: {why}", row.line))?;
    }
    Ok(column)
}

/// The columns that hold numbers, and those whose name has one of the `wanted` words in it.
///
/// A row of data has `at_least` so many numbers. Titles, comments and empty rows are passed over.
pub fn read_columns(text: &str, at_least: usize, wanted: &[String]) -> Result<Vec<Column>, String> {
    let lines = first_lines(text, MOST_LINES + 1)?;
    if lines.len() > MOST_LINES {
        return Err("has over five million rows: give a smaller table".into());
    }
    let is_wanted = |name: &str| wanted.iter().any(|word| name.contains(word));
    let separator = separator(&lines, at_least, &is_wanted);
    let all_rows = || (1..).zip(&lines).map(|(line, text)| Row { line, text, separator });
    if all_rows().map(|row| row.cells().count()).sum::<usize>() > MOST_CELLS {
        return Err("has over ten million cells: leave other columns out".into());
    }
    let rows = all_rows().filter(|row| row.filled() > 0 && !is_comment(row.cell(0))).collect_vec();
    let Some(sound) = rows.iter().position(|row| row.numeric().len() >= at_least) else {
        let enough = if at_least == 1 { "a number".into() } else { format!("{at_least} numbers") };
        return Err(format!("has no row with {enough}: check the file and its separator"));
    };
    let Header { mut names, data_start } = Header::find(&rows, sound, &is_wanted);
    let (data, mut width) = (&rows[data_start..], rows[sound].cells().count());
    if !is_wanted(&names.join(" ")) {
        // numpy writes its header as a comment, which a title may precede.
        let title_line = if names.is_empty() { 0 } else { rows[data_start - 1].line };
        let above = all_rows().take(data[0].line - 1).skip(title_line).map(Row::names);
        let fitting = above.filter(|names| names.len() == width && is_wanted(&names.join(" ")));
        names = fitting.last().unwrap_or(names);
    }
    width = width.max(names.len());
    for row in data {
        for (place, cell) in row.cells().enumerate() {
            let checked = check_other_cell(cell, place, width);
            checked.map_err(|error| format!("is refused, since line {} {error}", row.line))?;
        }
    }
    names.resize(width, String::new());
    let numeric = rows[sound].numeric();
    let columns = names.into_iter().enumerate();
    columns
        .filter(|(place, name)| numeric.binary_search(place).is_ok() || is_wanted(name))
        .map(|(place, name)| read_column(name, place, data))
        .collect()
}
