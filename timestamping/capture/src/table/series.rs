//! Streams a column of times, gaps or latencies, or a histogram such as MoonGen's `value,count`.

use gaplab_timestamping::Time;
use serde::Deserialize;

use super::layout::Layout;
use super::number::{Number, no_number};
use super::sniff::LINES_TO_JUDGE_BY;
use super::text::{Lines, cells, check_other_cell, first_lines, is_comment};
use super::units::Unit;
use crate::input::{CHUNK, Decoded, Decoder};
use crate::{FileFacts, Packet, PacketKind};

const MOST_COUNTED: i128 = 1 << 53;

/// What a table's numbers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Values {
    Times,
    Gaps,
    Latency,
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
        let text = String::from_utf8_lossy(head);
        let mut lines = first_lines(&text, LINES_TO_JUDGE_BY)?;
        if head.len() >= CHUNK {
            // The last may be cut.
            lines.pop();
        }
        let layout = Layout::of(&lines, values, unit)?;
        let rows = Rows { layout, finest: Unit::SECONDS.power, elapsed: None, counted: 0 };
        Ok(Table { lines: Lines::default(), rows })
    }
}

impl Rows {
    #[inline]
    fn read(&mut self, line: &[u8]) -> Result<Option<Packet>, String> {
        let Layout { separator, columns, value_column, count_column, values, unit, .. } =
            self.layout;
        let (mut value, mut count, mut is_blank) = (&b""[..], &b""[..], true);
        if is_comment(line) {
            return Ok(None);
        }
        for (place, cell) in cells(line, separator).enumerate() {
            is_blank &= cell.is_empty();
            if place == value_column {
                value = cell;
            } else if Some(place) == count_column {
                count = cell;
            } else {
                check_other_cell(cell, place, columns).map_err(|error| format!("it {error}"))?;
            }
        }
        if is_blank {
            return Ok(None);
        }
        let number = Number::parse(value).ok_or_else(|| no_number(value, "number"))?;
        let power = number.unit.unwrap_or(unit).power;
        self.finest = self.finest.min(number.power.min(0) + power);
        let too_large = || no_number(value, &format!("possible time in {}", unit.name()));
        let picos = number.scaled(power).ok_or_else(too_large)?;
        if values == Values::Times {
            let nanos = i64::try_from(picos / 1_000).map_err(|_| too_large())?;
            let rest = (picos - i128::from(nanos) * 1_000) as i64;
            let fraction = if rest == 0 { Time::ZERO } else { Time::from_picos(rest) };
            return Ok(Some(Packet::new(PacketKind::Plain, Time::from_nanos(nanos) + fraction)));
        }
        let mut packet = Packet::new(PacketKind::Latency, Time::ZERO);
        packet.value_ps = i64::try_from(picos).map_err(|_| too_large())?;
        if count_column.is_some() {
            let whole = Number::parse(count).and_then(Number::whole);
            let whole = whole.filter(|whole| (0..MOST_COUNTED - self.counted).contains(whole));
            let whole = whole.ok_or_else(|| no_number(count, "count"))?;
            self.counted += whole;
            packet.kind =
                if values == Values::Gaps { PacketKind::GapBin } else { PacketKind::LatencyBin };
            packet.id = whole as u64;
        } else if let Some(elapsed) = &mut self.elapsed {
            *elapsed += Time::from_picos(packet.value_ps);
            packet = Packet::new(PacketKind::Plain, *elapsed);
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
            return Decoded::Item(0, Packet::new(PacketKind::Plain, Time::ZERO));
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
