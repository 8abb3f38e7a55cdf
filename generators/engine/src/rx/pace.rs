//! How fast a trial's packets came, which is known even where no samples are kept.

use gaplab_protocol::report::{ArrivalPace, Mark};
use gaplab_timestamping::Time;

const MAX_MARKS: usize = 128;

#[derive(Default)]
pub struct PaceMeter {
    marks: Vec<Mark>,
    longest_silence_ns: Time,
    latest: Option<Mark>,
    next_mark: u64,
}

impl PaceMeter {
    /// A batch whose frames came from `first` to `last` has brought the count to `received`.
    #[inline]
    pub fn add(&mut self, received: u64, first: Time, last: Time) {
        let mark = Mark { received, at_ns: last };
        if let Some(before) = self.latest.replace(mark) {
            self.longest_silence_ns = self.longest_silence_ns.max(first - before.at_ns);
        }
        if received >= self.next_mark {
            self.keep(mark);
        }
    }

    #[cold]
    fn keep(&mut self, mark: Mark) {
        if self.marks.len() == MAX_MARKS {
            self.marks = self.marks.iter().copied().step_by(2).collect();
        }
        self.marks.push(mark);
        self.next_mark = mark.received + mark.received / self.marks.len() as u64;
    }

    pub fn finish(mut self) -> ArrivalPace {
        self.marks.extend(self.latest.filter(|latest| self.marks.last() != Some(latest)));
        ArrivalPace { marks: self.marks, longest_silence_ns: self.longest_silence_ns }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_marks_span_a_long_trial_and_a_hole_shows() {
        let mut pace = PaceMeter::default();
        for received in 1..=1_000_000 {
            let at = Time::from_micros(received + if received > 600_000 { 300 } else { 0 });
            pace.add(received as u64, at, at);
        }
        let pace = pace.finish();
        let counts: Vec<_> = pace.marks.iter().map(|mark| mark.received).collect();
        assert!(counts.len() <= MAX_MARKS + 1);
        assert_eq!((counts[0], counts[counts.len() - 1]), (1, 1_000_000));
        assert!(counts.windows(2).all(|pair| pair[1] - pair[0] < 60_000), "{counts:?}");
        assert_eq!(pace.longest_silence_ns, Time::from_micros(301));
    }
}
