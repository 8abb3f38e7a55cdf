//! Text: a column of times, gaps or latencies, or a histogram such as MoonGen's `value,count`.

mod layout;
mod names;
mod number;

use gaplab_timestamping::Time;
use serde::Deserialize;

use crate::input::{CHUNK, Decoded, Decoder};
use crate::{FileFacts, Kind, Packet, ReadError};
use layout::Layout;
use number::Number;
pub use number::Unit;

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
const LONGEST_LINE: usize = 64 << 10;
const LINES_TO_JUDGE_BY: usize = 1_000;
const MOST_COUNTED: i128 = 1 << 53;

/// What a table's numbers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Values {
    Times,
    Gaps,
    Latency,
}

pub(crate) fn is_text(head: &[u8]) -> Result<bool, ReadError> {
    if matches!(head, [0xFF, 0xFE, _, 0, ..] | [0xFE, 0xFF, 0, ..]) {
        return Err(ReadError::Refused("is not UTF-8 text: save it as 'CSV UTF-8'".into()));
    }
    // Logs may hold a terminal's colours.
    Ok(head.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace() || byte == 0x1B))
}

/// Cuts text into lines, however they end, and numbers them for messages.
#[derive(Default)]
pub(crate) struct Lines {
    number: usize,
    after_return: bool,
}

impl Lines {
    #[inline]
    pub(crate) fn decode<T>(
        &mut self,
        bytes: &[u8],
        read: impl FnOnce(&[u8]) -> Result<Option<T>, String>,
    ) -> Decoded<T> {
        let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
            let too_long = Decoded::Damaged("a line is over 64 KiB long");
            return if bytes.len() > LONGEST_LINE { too_long } else { Decoded::Incomplete };
        };
        let completes_ending = self.after_return && end == 0 && bytes[0] == b'\n';
        self.after_return = bytes[end] == b'\r';
        if completes_ending {
            return Decoded::Skip(1);
        }
        self.number += 1;
        match read(bytes[..end].strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes[..end])) {
            Ok(Some(item)) => Decoded::Item(end + 1, item),
            Ok(None) => Decoded::Skip(end + 1),
            Err(why) => Decoded::Refused(format!("fails at line {}: {why}", self.number).into()),
        }
    }
}

/// A spreadsheet's, which is no comment.
fn is_error_cell(text: &[u8]) -> bool {
    ["#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]
        .iter()
        .any(|error| text.starts_with(error.as_bytes()))
}

/// Without their quotes and the space around them.
#[inline]
fn cells(line: &[u8], separator: Option<u8>) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    let ends_cell = move |&byte: &u8| {
        quoted ^= byte == b'"';
        !quoted && Some(byte) == separator
    };
    let cells = line.split(ends_cell).map(|cell| match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        bare => bare,
    });
    cells.filter(move |cell| separator != Some(b' ') || !cell.is_empty())
}

pub(crate) struct Table {
    lines: Lines,
    rows: Rows,
}

struct Rows {
    layout: Layout,
    /// The power of ten, in picoseconds, of the finest digit so far.
    finest: i32,
    /// The sum of the gaps so far; None before the packet that they start from.
    elapsed: Option<Time>,
    counted: i128,
}

impl Table {
    pub(crate) fn new(
        head: &[u8],
        values: Option<Values>,
        unit: Option<Unit>,
    ) -> Result<Table, String> {
        let text = String::from_utf8_lossy(head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head));
        let text = text.replace("\r\n", "\n");
        let mut lines: Vec<_> = text.split(['\n', '\r']).take(LINES_TO_JUDGE_BY).collect();
        if lines.iter().any(|line| line.len() > LONGEST_LINE) {
            return Err("has a line of over 64 KiB: give a table with one value in each row".into());
        }
        // The last may be cut.
        lines.truncate(lines.len() - usize::from(head.len() >= CHUNK));
        let layout = Layout::of(&lines, values, unit)?;
        let rows = Rows { layout, finest: Unit::SECONDS.0, elapsed: None, counted: 0 };
        Ok(Table { lines: Lines::default(), rows })
    }
}

fn no_number(cell: &[u8], what: &str) -> String {
    let shown = String::from_utf8_lossy(&cell[..cell.len().min(60)]);
    let shown = shown.replace(char::is_control, " ");
    let groups: Vec<_> = shown.split(|c: char| ",.'".contains(c) || c.is_whitespace()).collect();
    let is_grouped = groups.get(1).is_some_and(|group| group.len() == 3)
        && groups.iter().all(|group| group.parse::<i64>().is_ok())
        && Number::parse(cell).is_none();
    let advice =
        if is_grouped { "leave out the marks between thousands" } else { "mend or remove the row" };
    format!("'{shown}' is no {what}; {advice}")
}

impl Rows {
    #[inline]
    fn read(&mut self, line: &[u8]) -> Result<Option<Packet>, String> {
        let Layout { separator, columns, value_column, count_column, values, unit, .. } =
            self.layout;
        let (mut value, mut count, mut is_blank) = (&b""[..], &b""[..], true);
        if line.trim_ascii_start().starts_with(b"#") && !is_error_cell(line.trim_ascii_start()) {
            return Ok(None);
        }
        for (place, cell) in cells(line, separator).enumerate() {
            is_blank &= cell.is_empty();
            if place == value_column {
                value = cell;
            } else if Some(place) == count_column {
                count = cell;
            } else if place >= columns && !cell.is_empty() {
                return Err("it has too many cells; is a decimal comma unquoted?".into());
            } else if place == 0 && names::names_summary(cell) {
                return Err("it sums up the other rows; remove it".into());
            }
        }
        if is_blank {
            return Ok(None);
        }
        let number = Number::parse(value).ok_or_else(|| no_number(value, "number"))?;
        let power = number.unit.unwrap_or(unit).0;
        self.finest = self.finest.min(number.power.min(0) + power);
        let too_large = || no_number(value, &format!("possible time in {}", unit.name()));
        let picos = number.scaled(power).ok_or_else(too_large)?;
        if values == Values::Times {
            let nanos = i64::try_from(picos / 1_000).map_err(|_| too_large())?;
            let rest = (picos - i128::from(nanos) * 1_000) as i64;
            let fraction = if rest == 0 { Time::ZERO } else { Time::from_picos(rest) };
            return Ok(Some(Packet::new(Kind::Plain, Time::from_nanos(nanos) + fraction)));
        }
        let mut packet = Packet::new(Kind::Latency, Time::ZERO);
        packet.value_ps = i64::try_from(picos).map_err(|_| too_large())?;
        if count_column.is_some() {
            let whole = Number::parse(count).and_then(Number::whole);
            let whole = whole.filter(|whole| (0..MOST_COUNTED - self.counted).contains(whole));
            let whole = whole.ok_or_else(|| no_number(count, "count"))?;
            self.counted += whole;
            packet.kind = if values == Values::Gaps { Kind::GapBin } else { Kind::LatencyBin };
            packet.id = whole as u64;
        } else if let Some(elapsed) = &mut self.elapsed {
            *elapsed += Time::from_picos(packet.value_ps);
            packet = Packet::new(Kind::Plain, *elapsed);
        }
        Ok(Some(packet))
    }
}

impl Decoder for Table {
    type Item<'a> = Packet;
    const IS_TEXT: bool = true;

    #[inline]
    fn decode(&mut self, bytes: &[u8]) -> Decoded<Packet> {
        let Rows { layout, elapsed, .. } = &mut self.rows;
        if layout.values == Values::Gaps && layout.count_column.is_none() && elapsed.is_none() {
            *elapsed = Some(Time::ZERO);
            return Decoded::Item(0, Packet::new(Kind::Plain, Time::ZERO));
        }
        let is_data = self.lines.number >= layout.skipped;
        self.lines.decode(bytes, |line| if is_data { self.rows.read(line) } else { Ok(None) })
    }

    fn facts(&self) -> FileFacts {
        let Layout { count_column, values, unit, .. } = self.rows.layout;
        let format = if count_column.is_some() { "histogram" } else { "column" };
        let values = match values {
            Values::Times => "times",
            Values::Gaps => "gaps",
            Values::Latency => "latencies",
        };
        let remark = format!(
            "The file is read as a {format} of {values} in {}; --values and --unit change that.",
            unit.name()
        );
        let resolution = Time::from_picos(10i64.pow(self.rows.finest.max(0) as u32));
        FileFacts { remarks: vec![remark], ..FileFacts::of(format, resolution) }
    }
}
