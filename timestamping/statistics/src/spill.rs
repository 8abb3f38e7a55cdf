//! Sorted runs of counted values in a temporary file, and their merging.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::iter;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::Bin;

/// Appends so many more of its bins, ascending, or all that are left.
pub(crate) type Source<'a> = Box<dyn FnMut(&mut Vec<Bin>, usize) -> io::Result<()> + 'a>;

const BIN_LEN: usize = 16;
/// Bins that a merge holds of each source.
const BUFFERED_BINS: usize = 512;

pub(crate) struct Spill {
    file: File,
    runs: Vec<Range<u64>>,
}

impl Spill {
    pub(crate) fn new() -> io::Result<Spill> {
        Ok(Spill { file: tempfile::tempfile()?, runs: Vec::new() })
    }

    pub(crate) fn write(&mut self, bins: &[Bin]) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, &self.file);
        for Bin { picos, count } in bins {
            out.write_all([picos.to_ne_bytes(), count.to_ne_bytes()].as_flattened())?;
        }
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + (BIN_LEN * bins.len()) as u64);
        out.flush()
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        self.runs.iter().cloned().map(move |mut rest| -> Source {
            Box::new(move |bins, count| {
                let mut words = [[[0; 8]; 2]; BUFFERED_BINS];
                let words = &mut words[..count.min((rest.end - rest.start) as usize / BIN_LEN)];
                self.file.read_exact_at(words.as_flattened_mut().as_flattened_mut(), rest.start)?;
                rest.start += (words.len() * BIN_LEN) as u64;
                let bin = |&[picos, count]: &[_; 2]| Bin {
                    picos: i64::from_ne_bytes(picos),
                    count: u64::from_ne_bytes(count),
                };
                bins.extend(words.iter().map(bin));
                Ok(())
            })
        })
    }
}

pub(crate) fn source<'a>(mut all: impl Iterator<Item = Bin> + 'a) -> Source<'a> {
    Box::new(move |bins, count| {
        bins.extend(all.by_ref().take(count));
        Ok(())
    })
}

/// All the sources' bins, ascending, in slabs. Sorting a slab is faster than a heap, whose
/// branches cannot be predicted.
pub(crate) fn merged(sources: Vec<Source>) -> impl Iterator<Item = io::Result<Vec<Bin>>> {
    let mut buffers = Vec::from_iter(sources.into_iter().map(|source| (source, Vec::new())));
    let mut next_slab = move || {
        for (source, buffer) in
            buffers.iter_mut().filter(|(_, buffer)| buffer.len() < BUFFERED_BINS)
        {
            source(buffer, BUFFERED_BINS - buffer.len())?;
        }
        buffers.retain(|(_, buffer)| !buffer.is_empty());
        // Nothing below this is still to come.
        let limit =
            buffers.iter().filter_map(|(_, buffer)| buffer.last()).map(|bin| bin.picos).min();
        let Some(limit) = limit else { return Ok(None) };
        let mut slab = Vec::new();
        for (_, buffer) in &mut buffers {
            slab.extend(buffer.drain(..buffer.partition_point(|bin| bin.picos <= limit)));
        }
        slab.sort_by_key(|bin| bin.picos);
        Ok(Some(slab))
    };
    iter::from_fn(move || next_slab().transpose())
}
