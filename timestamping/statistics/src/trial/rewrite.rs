//! The two changes that are made to samples once the engine has written them.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use gaplab_capture::samples::{self, ROW_LEN};

use super::sample_file::{CHUNK, Row, SampleFile, UNKNOWN};
use super::{Result, TrialError};

/// One receiver's samples, with the chunk that the merge has reached.
struct Part<'a> {
    file: &'a SampleFile<'a>,
    taken: u64,
    chunk: Vec<u8>,
}

impl Part<'_> {
    fn next_row(&mut self) -> Result<Option<Row>> {
        if self.taken == self.file.rows {
            return Ok(None);
        }
        let place = (self.taken % CHUNK) as usize;
        if place == 0 {
            self.file.read_chunk(self.taken, &mut self.chunk)?;
        }
        self.taken += 1;
        Ok(Some(Row::decode(&self.chunk[place * ROW_LEN..])))
    }
}

/// A part, with its earliest row that has not been written.
struct Head<'a> {
    row: Row,
    part: Part<'a>,
}

/// Writes all rows of `files` to `whole`, which is on the disk when this returns.
/// Each file's rows keep their order, and the earlier file wins a tie.
pub fn merge_by_arrival(files: &[SampleFile], whole: &Path) -> Result<()> {
    let failed = TrialError::writing(whole);
    let mut out = BufWriter::with_capacity(1 << 18, File::create_new(whole).map_err(&failed)?);
    out.write_all(&samples::header(files.iter().map(|file| file.rows).sum())).map_err(&failed)?;
    let mut heads = Vec::new();
    for file in files {
        let mut part = Part { file, taken: 0, chunk: Vec::new() };
        heads.extend(part.next_row()?.map(|row| Head { row, part }));
    }
    while let Some(earliest) = (0..heads.len()).min_by_key(|&place| heads[place].row.received) {
        let Head { row, part } = &mut heads[earliest];
        out.write_all(row.encode().as_flattened()).map_err(&failed)?;
        match part.next_row()? {
            Some(next) => *row = next,
            None => drop(heads.remove(earliest)),
        }
    }
    out.flush().and_then(|()| out.get_ref().sync_all()).map_err(&failed)
}

/// For samples whose two timestamps are on different clocks. It may be repeated if it was cut short.
pub fn forget_departures(file: &SampleFile) -> Result<()> {
    let failed = TrialError::writing(file.path);
    let (out, mut bytes) = (File::options().write(true).open(file.path).map_err(&failed)?, vec![]);
    for first in (0..file.rows).step_by(CHUNK as usize) {
        file.read_chunk(first, &mut bytes)?;
        for row in bytes.chunks_exact_mut(ROW_LEN) {
            row.copy_from_slice(Row { sent: UNKNOWN, ..Row::decode(row) }.encode().as_flattened());
        }
        out.write_all_at(&bytes, SampleFile::offset_of(first)).map_err(&failed)?;
    }
    Ok(())
}
