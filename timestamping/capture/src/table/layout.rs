//! Works out from a table's first lines which column holds the times, gaps or latencies, and in
//! which unit.

use itertools::Itertools;

use super::names::{
    foreign_unit, lowered, named_unit, named_values, names_counts, names_shares, states_quantity,
};
use super::number::{Number, may_be_grouped};
use super::series::Values;
use super::sniff::{self, Data, marks, typical};
use super::text::{cells, is_comment};
use super::units::Unit;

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

fn column<'a>(rows: &[&'a str], separator: Option<u8>, place: usize) -> Vec<&'a [u8]> {
    rows.iter().filter_map(|row| cells(row.as_bytes(), separator).nth(place)).collect()
}

fn wholes(cells: &[&[u8]]) -> Option<Vec<i128>> {
    cells.iter().map(|cell| Number::parse(cell)?.whole()).collect()
}

fn numbers_the_rows(cells: &[&[u8]]) -> bool {
    cells.len() > 2
        && wholes(cells).is_some_and(|all| {
            all[0] <= 1 && all.iter().tuple_windows().all(|(a, b)| b.checked_sub(1) == Some(*a))
        })
}

fn rises(cells: &[&[u8]]) -> bool {
    cells.iter().map(|cell| Number::parse(cell)?.scaled(12)).is_sorted()
}

/// Whether the first column numbers the rows, and the second rises as times do.
fn has_index(rows: &[&str], separator: Option<u8>) -> bool {
    numbers_the_rows(&column(rows, separator, 0)) && rises(&column(rows, separator, 1))
}

/// Whether distinct values are each followed by a count. Broken rows are named later.
fn is_histogram(rows: &[&str], separator: Option<u8>) -> bool {
    let is_count = |cell: &&[u8]| match (cell, Number::parse(cell)) {
        ([b'0', _, ..], Some(_)) => false,
        (_, number) => number.is_none_or(|count| count.whole().is_some() && count.unit.is_none()),
    };
    column(rows, separator, 0).iter().all_unique()
        && column(rows, separator, 1).iter().all(is_count)
}

/// Whether a header names one column, so that a mark in its rows may lie within a number.
fn names_one_column(header: &str) -> bool {
    let is_one_word = named_values(header).is_some() && !header.trim().contains(' ');
    marks(header) == 0 && !header.contains("hist") && (is_one_word || states_quantity(header))
}

/// Refuses rows such as `10,5` or `1 500` under a header for one column.
fn check_pairs(rows: &[&str], header: &str, separator: Option<u8>) -> Result<(), String> {
    let may_be_one = |row: &&str| match separator {
        Some(b',') => numbers(row, None)[0].is_some(),
        Some(b' ') => row.split_whitespace().skip(1).all(|group| group.len() == 3),
        _ => false,
    };
    if names_one_column(header) && rows.iter().all(may_be_one) {
        return Err(format!(
            "has an ambiguous mark in {:?}: head a histogram value,count, or write each number \
             with a decimal point and no grouping",
            typical(rows).trim()
        ));
    }
    Ok(())
}

/// A comma separates only where nothing else does, and where it is no decimal mark.
fn separator(rows: &[&str], header: &str, values: Option<Values>) -> Option<u8> {
    let row = typical(rows);
    if let Some(mark) = sniff::sure_separator(row, header) {
        return Some(mark);
    }
    if !row.contains(", ") && numbers(row, Some(b' ')).iter().flatten().count() > 1 {
        return Some(b' ');
    }
    let is_one_number = |row: &&str| !row.contains(',') || numbers(row, None)[0].is_some();
    let is_times = values == Some(Values::Times) || named_values(header) == Some(Values::Times);
    let may_be_bins = !names_one_column(header) || rises(&column(rows, Some(b','), 0));
    let has_pairs = sniff::has_several_names(header)
        || !is_times && may_be_bins && is_histogram(rows, Some(b','));
    let has_comma = cells(row.as_bytes(), Some(b',')).count() > 1;
    (!rows.iter().all(is_one_number) || has_comma && has_pairs).then_some(b',')
}

/// The places of the values and of their counts.
fn choose_columns(
    names: &[String],
    rows: &[&str],
    separator: Option<u8>,
    wanted: Option<Values>,
) -> Result<(usize, Option<usize>), String> {
    let numeric: Vec<_> =
        numbers(typical(rows), separator).iter().positions(Option::is_some).collect();
    let name = |place: usize| names.get(place).map_or("", String::as_str);
    let cells_of = |place: usize| column(rows, separator, place);
    // `n` may count each value, or number the rows. A histogram's values would rise.
    let is_index_at_end = |place: usize| {
        place == 1 && name(1) == "n" && numbers_the_rows(&cells_of(1)) && !rises(&cells_of(0))
    };
    let is_count = |&place: &usize| {
        names_counts(name(place))
            && !is_index_at_end(place)
            && !(place == 0 && (name(0) == "n" || numbers_the_rows(&cells_of(0))))
    };
    let are_bins = |place: usize| rises(&cells_of(place)) && cells_of(place).iter().all_unique();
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
        (Some(0), _) if !is_times && names.len() == 2 && is_count(&1) => Ok((0, Some(1))),
        (Some(place), _) if !is_times && are_bins(place) => {
            let others = || (0..names.len()).filter(|&other| other != place);
            let share = others().find(|&other| names_shares(name(other)));
            match (others().find(|other| *other > place && is_count(other)), share) {
                (None, Some(share)) => Err(format!(
                    "has shares in the column {:?}: give a histogram whole counts, or leave that \
                     column out",
                    name(share)
                )),
                (count, _) => Ok((place, count)),
            }
        }
        (Some(place), _) => Ok((place, None)),
        (None, &[only]) => Ok((only, None)),
        (None, [0, 1]) if has_index(rows, separator) => Ok((1, None)),
        (None, [0, 1]) if !is_times && is_histogram(rows, separator) => Ok((0, Some(1))),
        (None, []) => Err(format!(
            "is not a capture, and has no plain number in {:?}: a number has one decimal mark and \
             no grouping",
            typical(rows).chars().take(60).collect::<String>()
        )),
        _ => Err(format!(
            "has {} columns of numbers: head one of them time_s, gap_ns or latency_ns and choose \
             it with --values, and leave out marks between thousands",
            numeric.len()
        )),
    }
}

/// Each column's name, joined with its unit if a row of those follows. A title gives none.
fn column_names(above: &[String], separator: Option<u8>, columns: usize) -> Vec<String> {
    let mut names = above.last().map(|line| sniff::names_in(line, separator)).unwrap_or_default();
    if let [.., earlier, _] = above {
        if names.iter().any(|name| sniff::is_time_unit(name)) {
            let earlier = sniff::names_in(earlier, separator);
            if earlier.len() >= columns.min(2) {
                names = sniff::with_units(&earlier, &names);
            }
        }
    }
    if names.iter().filter(|name| !name.is_empty()).count() < columns.min(2) {
        names.clear();
    }
    names
}

/// Refuses a column in which each mark could be a decimal one or stand between thousands.
fn check_grouping(cells: &[&[u8]], separator: Option<u8>) -> Result<(), String> {
    // Those who separate with semicolons group with points.
    let marks: &[u8] = if separator == Some(b';') { b",." } else { b"," };
    let is_ambiguous = |cell: &[u8]| {
        cell.last().is_some_and(u8::is_ascii_digit)
            && marks.iter().any(|&mark| may_be_grouped(cell, mark))
    };
    let marked = || cells.iter().filter(|cell| cell.iter().any(|byte| marks.contains(byte)));
    match marked().next().map(|cell| String::from_utf8_lossy(cell)) {
        Some(cell) if marked().all(|cell| is_ambiguous(cell)) => Err(format!(
            "has an ambiguous mark in {cell:?}: leave out marks between thousands, and write \
             decimals with a point in a file with commas between its cells"
        )),
        _ => Ok(()),
    }
}

/// Whole numbers are nanoseconds. Others are seconds, if they are small enough for that.
fn guess_unit(numbers: &[Number], values: Values) -> Unit {
    let limit = if values == Values::Times { MOST_SECONDS } else { 1 };
    let in_seconds = numbers.iter().any(|number| number.whole().is_none())
        && numbers.iter().all(|number| number.scaled(0).is_some_and(|number| number < limit));
    let own = numbers.iter().find_map(|number| number.unit);
    own.unwrap_or(if in_seconds { Unit::SECONDS } else { Unit::NANOSECONDS })
}

impl Layout {
    pub(super) fn of(
        lines: &[&str],
        values: Option<Values>,
        unit: Option<Unit>,
    ) -> Result<Layout, String> {
        let Data { first: skipped, rows } = sniff::find_data(lines).ok_or(
            "is not a capture, and has no row of numbers: check that it is the right file",
        )?;
        let filled = lines[..skipped].iter().filter(|line| line.contains(char::is_alphanumeric));
        // Comments count only where there is nothing else, since numpy writes its header as one.
        let above = filled.sorted_by_key(|line| !is_comment(line.as_bytes()));
        let above = above.map(|line| lowered(line)).collect_vec();
        let header = above.last().map_or("", String::as_str);
        if header.replace('_', "").contains("packetrate") {
            return Err("is MoonGen's throughput log: give its histogram instead".into());
        }
        let separator = separator(&rows, header, values);
        check_pairs(&rows, header, separator)?;
        let row = cells(typical(&rows).as_bytes(), separator).collect_vec();
        let filled = row.iter().filter(|cell| !cell.is_empty()).count();
        let names = column_names(&above, separator, filled);
        let (value_column, count_column) = choose_columns(&names, &rows, separator, values)?;
        let name = names.get(value_column).map_or("", String::as_str);
        let title = above.iter().rfind(|line| marks(line) == 0 && states_quantity(line));
        // A title speaks for the column only if that has no telling name of its own.
        let title = title.filter(|_| named_values(name).is_none()).map_or("", String::as_str);
        let told = values.or(named_values(name)).or(named_values(title));
        let values = match (told, count_column) {
            (Some(Values::Times) | None, Some(_)) => Values::Latency,
            (values, _) => values.unwrap_or(Values::Times),
        };
        let sample = column(&rows, separator, value_column);
        check_grouping(&sample, separator)?;
        let sample = sample.into_iter().filter_map(Number::parse).collect_vec();
        let steps = sample
            .iter()
            .map(|number| number.scaled(12 + number.unit.map_or(0, |unit| unit.power)));
        let falls = steps.tuple_windows().filter(|(a, b)| b.is_some() && a > b).count();
        if told.is_none() && values == Values::Times && 4 * falls >= sample.len().max(1) {
            return Err(
                "has numbers that do not rise as times do: say what they are with --values".into(),
            );
        }
        let unit = unit.or(named_unit(name));
        if let (None, Some(foreign)) = (unit, foreign_unit(name)) {
            return Err(format!("counts in {foreign}: convert it to s, ms, us, ns or ps"));
        }
        let unit = unit.or(named_unit(title)).unwrap_or_else(|| guess_unit(&sample, values));
        let columns = row.len().max(names.len());
        Ok(Layout { skipped, separator, columns, value_column, count_column, values, unit })
    }
}
