//! Cuts text into lines, and lines into cells.

use super::names::names_summary;
use crate::ReadError;
use crate::input::Decoded;

const BYTE_ORDER_MARK: &str = "\u{FEFF}";
const LONGEST_LINE: usize = 64 << 10;

pub(crate) fn is_text(head: &[u8]) -> Result<bool, ReadError> {
    if matches!(head, [0xFF, 0xFE, _, 0, ..] | [0xFE, 0xFF, 0, ..]) {
        return Err(ReadError::Refused("is not UTF-8 text: save it as 'CSV UTF-8'".into()));
    }
    // Logs may hold a terminal's colours.
    Ok(head.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace() || byte == 0x1B))
}

/// The first `most` lines of a text that is in memory, however they end.
pub(super) fn first_lines(text: &str, most: usize) -> Result<Vec<&str>, String> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let lines = text.split("\r\n").flat_map(|part| part.split(['\n', '\r']));
    let lines = Vec::from_iter(lines.take(most));
    if lines.iter().any(|line| line.len() > LONGEST_LINE) {
        return Err("has a line of over 64 KiB: give a table with one value in each row".into());
    }
    Ok(lines)
}

/// Cuts a stream into lines, however they end, and numbers them for messages.
#[derive(Default)]
pub(crate) struct Lines {
    pub number: usize,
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
        let line = &bytes[..end];
        match read(line.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(line)) {
            Ok(Some(item)) => Decoded::Item(end + 1, item),
            Ok(None) => Decoded::Skip(end + 1),
            Err(why) => Decoded::Refused(format!("fails at line {}: {why}", self.number).into()),
        }
    }
}

/// What a spreadsheet writes where a formula has failed.
pub(super) fn is_error_cell(text: &[u8]) -> bool {
    ["#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
        .iter()
        .any(|error| text.starts_with(error.as_bytes()))
}

#[inline]
pub(super) fn is_comment(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.starts_with(b"#") && !is_error_cell(line)
}

/// Without their quotes and the space around them.
#[inline]
pub(super) fn cells(line: &[u8], separator: Option<u8>) -> impl Iterator<Item = &[u8]> {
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

/// Each message goes on from the row's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum RowError {
    #[error("has too many cells; is a decimal comma unquoted?")]
    TooManyCells,
    #[error("sums up the other rows; remove it")]
    Summary,
}

/// For a cell that is not read as a number, in a table that is so many `columns` wide.
#[inline]
pub(super) fn check_other_cell(cell: &[u8], place: usize, columns: usize) -> Result<(), RowError> {
    if place >= columns && !cell.is_empty() {
        Err(RowError::TooManyCells)
    } else if place == 0 && names_summary(cell) {
        Err(RowError::Summary)
    } else {
        Ok(())
    }
}
