//! Reads a file of samples chunk by chunk, as often as an analysis needs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::slice::ChunksExact;

use gaplab_capture::samples::{self, HEADER_LEN, ROW_LEN};
use gaplab_timestamping::probe::SAMPLE_FLOW_SHIFT;

use super::{Result, TrialError};

/// So many rows stay in the second-level cache between the copy and their use.
pub(super) const CHUNK: u64 = 8_192;
pub(super) const UNKNOWN: i64 = i64::MIN;

/// Asked before each chunk whether the work should go on.
pub type ShouldContinue<'a> = &'a dyn Fn() -> bool;

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub sequence: u64,
    pub sent: i64,
    pub received: i64,
}

impl Row {
    #[inline]
    pub(super) fn decode(bytes: &[u8]) -> Row {
        let word = |at: usize| i64::from_le_bytes(bytes[at..at + 8].try_into().expect("8 bytes"));
        Row { sequence: word(0) as u64, sent: word(8), received: word(16) }
    }

    #[inline]
    pub(super) fn encode(self) -> [[u8; 8]; 3] {
        [self.sequence as i64, self.sent, self.received].map(i64::to_le_bytes)
    }

    #[inline]
    pub(super) fn latency(self) -> Option<i64> {
        (self.sent != UNKNOWN).then(|| self.received.saturating_sub(self.sent))
    }

    #[inline]
    pub(super) fn flow(self) -> usize {
        (self.sequence >> SAMPLE_FLOW_SHIFT) as usize
    }

    /// Its number in its queue times the number of queues, plus its queue.
    #[inline]
    pub(super) fn packet(self) -> u64 {
        self.sequence & ((1 << SAMPLE_FLOW_SHIFT) - 1)
    }
}

pub struct SampleFile<'a> {
    pub(super) path: &'a Path,
    pub(super) rows: u64,
    pub(super) should_continue: ShouldContinue<'a>,
    file: File,
}

/// None unless it is the header of a file of samples.
fn rows_in(header: &[u8]) -> Option<u64> {
    let shape = header.rsplit(|&byte| byte == b'(').next()?;
    let digits = shape.split(|&byte| byte == b',').next()?;
    let rows = std::str::from_utf8(digits).ok()?.parse().ok()?;
    (header == samples::header(rows)).then_some(rows)
}

impl<'a> SampleFile<'a> {
    pub fn open(path: &'a Path, should_continue: ShouldContinue<'a>) -> Result<SampleFile<'a>> {
        let file = File::open(path).map_err(TrialError::reading(path))?;
        let length = file.metadata().map_err(TrialError::reading(path))?.len();
        let mut header = [0; HEADER_LEN];
        let rows = file.read_exact_at(&mut header, 0).ok().and_then(|()| rows_in(&header));
        match rows.filter(|&rows| rows <= length.saturating_sub(HEADER_LEN as u64) / ROW_LEN as u64)
        {
            Some(rows) => Ok(SampleFile { path, rows, should_continue, file }),
            None => Err(TrialError::Damaged(path.to_owned(), "samples")),
        }
    }

    pub(super) fn offset_of(row: u64) -> u64 {
        HEADER_LEN as u64 + row * ROW_LEN as u64
    }

    /// Fills `bytes` with the chunk that begins at row `first`, which is empty at the end.
    pub(super) fn read_chunk(&self, first: u64, bytes: &mut Vec<u8>) -> Result<()> {
        if !(self.should_continue)() {
            return Err(TrialError::Interrupted);
        }
        bytes.resize(CHUNK.min(self.rows - first) as usize * ROW_LEN, 0);
        let read = self.file.read_exact_at(bytes, SampleFile::offset_of(first));
        read.map_err(TrialError::reading(self.path))
    }

    /// One pass over the file, with at most `rows` at a time.
    #[inline]
    pub(super) fn for_each_block(&self, rows: usize, mut visit: impl FnMut(Rows)) -> Result<()> {
        let mut bytes = Vec::new();
        for first in (0..self.rows).step_by(CHUNK as usize) {
            self.read_chunk(first, &mut bytes)?;
            for block in bytes.chunks(rows * ROW_LEN) {
                visit(Rows { bytes: block.chunks_exact(ROW_LEN) });
            }
        }
        Ok(())
    }

    /// One pass over the file.
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(Row)) -> Result<()> {
        self.for_each_block(CHUNK as usize, |rows| {
            for row in rows {
                visit(row);
            }
        })
    }
}

pub(super) struct Rows<'a> {
    bytes: ChunksExact<'a, u8>,
}

impl Iterator for Rows<'_> {
    type Item = Row;

    #[inline]
    fn next(&mut self) -> Option<Row> {
        self.bytes.next().map(Row::decode)
    }
}
