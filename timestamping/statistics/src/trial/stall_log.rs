//! Reads the engine's log of its own stalls, and of how far it was behind its schedule.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use itertools::Itertools;

use super::catch_up::LatenessPoint;
use super::{Result, Tester, TrialError};

#[derive(Default)]
pub(super) struct StallLog {
    /// Those that can move a timestamp of this tester.
    pub stalls: Vec<Range<i64>>,
    /// For each queue, in order of number.
    pub points: Vec<Vec<LatenessPoint>>,
}

impl StallLog {
    pub(super) fn read(path: &Path, tester: &Tester) -> Result<StallLog> {
        let mut log = StallLog { points: vec![Vec::new(); tester.queues.get()], ..Self::default() };
        let file = File::open(path).map_err(TrialError::reading(path))?;
        for line in BufReader::new(file).lines().skip(1) {
            let added = log.add(&line.map_err(TrialError::reading(path))?, tester);
            added.ok_or_else(|| TrialError::Damaged(path.to_owned(), "stall log"))?;
        }
        log.points.iter_mut().for_each(|points| points.sort_by_key(|point| point.number));
        Ok(log)
    }

    /// None if the line is no entry.
    fn add(&mut self, line: &str, tester: &Tester) -> Option<()> {
        let (kind, sequence, end_ns, length_ns) = line.split(',').collect_tuple()?;
        let end = end_ns.parse::<i64>().ok()?.saturating_sub(tester.epoch_ns).saturating_mul(1_000);
        let length = length_ns.parse::<i64>().ok()?.max(0).checked_mul(1_000)?;
        match kind {
            "behind" => {
                let (queue, number) = tester.queue_and_number(sequence.parse().ok()?);
                self.points[queue].push(LatenessPoint { number, lateness: length });
            }
            _ if tester.stamps.are_moved_by(kind) => {
                // After a step of the system time, an entry can lie any distance from the trial.
                self.stalls.push(end.saturating_sub(length)..end)
            }
            _ => {}
        }
        Some(())
    }
}
