//! Where in a trial packets are missing, so that loss can be laid beside the sender's stalls.

use gaplab_protocol::report::MissingRun;

/// Beyond so many, neighbouring runs are joined.
const MAX_RUNS: usize = 4_096;

pub struct MissingRuns {
    runs: Vec<MissingRun>,
    /// One more than the highest number that has come.
    expected: u64,
    /// Runs with at most so many packets between them count as one.
    joins_within: u64,
    /// By how many packets one has been overtaken at most.
    pub reordering_depth: u64,
}

impl Default for MissingRuns {
    fn default() -> MissingRuns {
        let runs = Vec::with_capacity(MAX_RUNS);
        MissingRuns { runs, expected: 0, joins_within: 0, reordering_depth: 0 }
    }
}

impl MissingRuns {
    /// For a packet that has not come before.
    #[inline]
    pub fn arrived(&mut self, sequence: u64) {
        if sequence == self.expected {
            self.expected += 1;
        } else {
            self.arrived_out_of_order(sequence);
        }
    }

    #[cold]
    fn arrived_out_of_order(&mut self, sequence: u64) {
        if sequence > self.expected {
            self.skip_to(sequence);
            self.expected += 1;
            return;
        }
        self.reordering_depth = self.reordering_depth.max(self.expected - sequence);
        let place = self.runs.partition_point(|run| run.last < sequence);
        if let Some(run) = self.runs.get_mut(place) {
            run.missing = run.missing.saturating_sub(1);
        }
    }

    fn skip_to(&mut self, end: u64) {
        let first = std::mem::replace(&mut self.expected, end);
        while self.runs.len() == MAX_RUNS {
            self.make_room();
        }
        let run = MissingRun { first, last: end - 1, missing: end - first };
        if !self.runs.last_mut().is_some_and(|earlier| join(earlier, run, self.joins_within)) {
            self.runs.push(run);
        }
    }

    fn make_room(&mut self) {
        self.runs.retain(|run| run.missing > 0);
        if self.runs.len() > MAX_RUNS / 2 {
            self.joins_within = 2 * self.joins_within + 1;
            self.runs.dedup_by(|later, earlier| join(earlier, *later, self.joins_within));
        }
    }

    pub fn finish(&mut self, sent: u64) -> Vec<MissingRun> {
        if sent > self.expected {
            self.skip_to(sent);
        }
        self.runs.drain(..).filter(|run| run.missing > 0).collect()
    }
}

/// Adds a `later` run to an `earlier` one, if there are at most `within` packets between the two.
fn join(earlier: &mut MissingRun, later: MissingRun, within: u64) -> bool {
    let is_near = later.first - earlier.last - 1 <= within;
    if is_near {
        earlier.last = later.last;
        earlier.missing += later.missing;
    }
    is_near
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_packet_is_no_longer_missing_and_the_last_ones_are() {
        let mut runs = MissingRuns::default();
        [0, 2, 1, 6, 4].into_iter().for_each(|sequence| runs.arrived(sequence));
        let run = |first, last, missing| MissingRun { first, last, missing };
        assert_eq!(runs.reordering_depth, 3);
        assert_eq!(runs.finish(9), [run(3, 5, 2), run(7, 8, 2)]);
    }

    #[test]
    fn many_runs_are_joined_and_keep_their_count() {
        let mut runs = MissingRuns::default();
        (0..1_000_000).filter(|sequence| sequence % 10 != 3).for_each(|n| runs.arrived(n));
        let runs = runs.finish(1_000_000);
        assert_eq!(runs.iter().map(|run| run.missing).sum::<u64>(), 100_000);
    }
}
