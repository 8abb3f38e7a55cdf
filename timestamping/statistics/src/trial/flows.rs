//! Which flow each latency belongs to.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::Result;
use super::sample_file::{Row, SampleFile};

const NOT_FOUND: u16 = u16::MAX;

pub(super) enum Flows {
    /// No flow is told from another.
    Together,
    /// Each row names one of so many.
    InRows(usize),
    /// A NIC's probe has only its number, so its flow was looked up. There is one for each row.
    LookedUp(usize, Vec<u16>),
}

impl Flows {
    /// `named_in` is the file of all samples, if `file` holds probes.
    pub(super) fn new(count: usize, file: &SampleFile, named_in: Option<&Path>) -> Result<Flows> {
        Ok(match named_in {
            _ if count < 2 => Flows::Together,
            None => Flows::InRows(count),
            Some(path) => Flows::LookedUp(
                count,
                look_up(file, &SampleFile::open(path, file.should_continue)?)?,
            ),
        })
    }

    pub(super) fn count(&self) -> usize {
        match *self {
            Flows::Together => 0,
            Flows::InRows(count) | Flows::LookedUp(count, _) => count,
        }
    }

    /// Of the row at `place` in its file. None if it is of no flow that is known.
    #[inline]
    pub(super) fn of(&self, place: usize, row: Row) -> Option<usize> {
        let flow = match self {
            Flows::Together => return None,
            Flows::InRows(_) => row.flow(),
            Flows::LookedUp(_, flows) => flows[place].into(),
        };
        (flow < self.count()).then_some(flow)
    }
}

/// A trial has at most a million probes, however long it is.
fn look_up(probes: &SampleFile, samples: &SampleFile) -> Result<Vec<u16>> {
    let (mut flows, mut places) = (Vec::new(), FxHashMap::default());
    probes.for_each(|probe| {
        places.insert(probe.packet(), flows.len());
        flows.push(NOT_FOUND);
    })?;
    samples.for_each(|row| {
        if let Some(&place) = places.get(&row.packet()) {
            flows[place] = row.flow() as u16;
        }
    })?;
    Ok(flows)
}
