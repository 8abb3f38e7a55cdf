//! Values in their order in time. Beside the tally, it keeps three bounded views of that order:
//! buckets for the time series, the peaks, and an evenly thinned subsample.

use std::collections::BTreeMap;
use std::io;

use gaplab_timestamping::Time;
use serde::Serialize;

use crate::{Intervals, PICOS_PER_NANO, Periodic, Summary, Tally, intervals, nanos, periodic};

const MOST_BUCKETS: usize = 1 << 11;
/// Values are searched for peaks in parts this long, and most parts have none.
const PART: u64 = 64;
const PEAKS: usize = 1 << 16;
const MOST_IN_SUBSAMPLE: usize = 1 << 18;
/// Not two, since bursts and batches come in powers of two.
const THINNING: usize = 3;

/// Consecutive values.
#[derive(Clone, Copy)]
pub(crate) struct Bucket {
    start_ns: f64,
    pub count: u64,
    min: i64,
    max: i64,
    pub sum: i128,
}

impl Bucket {
    #[inline]
    fn of(values: &[i64]) -> Bucket {
        let (mut min, mut max, mut sum) = (i64::MAX, i64::MIN, 0);
        for &picos in values {
            (min, max, sum) = (min.min(picos), max.max(picos), sum + i128::from(picos));
        }
        Bucket { start_ns: 0.0, count: values.len() as u64, min, max, sum }
    }

    fn joined(self, next: Bucket) -> Bucket {
        let (min, max) = (self.min.min(next.min), self.max.max(next.max));
        Bucket { count: self.count + next.count, min, max, sum: self.sum + next.sum, ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub index: u64,
    pub time_ns: f64,
    pub picos: i64,
}

pub struct TimeSeries {
    tally: Tally,
    /// Of the values in order; a histogram's have none.
    pub(crate) count: u64,
    origin: Time,
    pub(crate) buckets: Vec<Bucket>,
    bucket_len: u64,
    /// Holds every value above `floor`.
    pub(crate) peaks: Vec<Sample>,
    pub(crate) floor: i64,
    /// Every `stride`th value.
    pub(crate) subsample: Vec<i64>,
    stride: u64,
    samples: Option<Vec<[f64; 2]>>,
}

/// All that is known of one quantity, such as the gaps.
#[derive(Debug, Serialize)]
pub struct Quantity {
    #[serde(flatten)]
    pub summary: Summary,
    pub intervals: Option<Intervals>,
    pub periodic: Option<Periodic>,
    /// Each bucket's start, count, minimum, mean and maximum. Times are in ns from the first value's.
    #[serde(skip)]
    pub course: Vec<[f64; 5]>,
    /// Each time and value in ns, if they were asked for.
    #[serde(skip)]
    pub samples: Vec<[f64; 2]>,
}

/// Of `gaps`, `gap_errors`, `latency` and `ipdv`, those that have values.
pub type Quantities = BTreeMap<&'static str, Quantity>;

impl From<Summary> for Quantity {
    fn from(summary: Summary) -> Quantity {
        Quantity { summary, intervals: None, periodic: None, course: vec![], samples: vec![] }
    }
}

impl TimeSeries {
    /// With `keeps_samples`, memory does grow.
    pub fn new(keeps_samples: bool) -> TimeSeries {
        TimeSeries {
            tally: Tally::default(),
            count: 0,
            origin: Time::ZERO,
            buckets: Vec::new(),
            bucket_len: 1,
            peaks: Vec::new(),
            floor: i64::MIN,
            subsample: Vec::new(),
            stride: 1,
            samples: keeps_samples.then(Vec::new),
        }
    }

    /// `time_of` gives the time at a place in `values`, and is asked about few of them.
    pub fn extend(&mut self, values: &[i64], time_of: impl Fn(usize) -> Time) {
        if self.count == 0 && !values.is_empty() {
            self.origin = time_of(0);
        }
        let origin = self.origin;
        let time_ns = |place: usize| (time_of(place) - origin).nanos_f64();
        self.tally.extend(values);
        if let Some(samples) = &mut self.samples {
            samples.extend((0..).zip(values).map(|(place, &picos)| [time_ns(place), nanos(picos)]));
        }
        let mut done = 0;
        while done < values.len() {
            if self.buckets.last().is_none_or(|open| open.count == self.bucket_len) {
                self.begin_bucket(time_ns(done));
            }
            let open = self.buckets.last_mut().expect("one has been begun");
            let room = (self.bucket_len - open.count).min(PART) as usize;
            let part = &values[done..values.len().min(done + room)];
            let own = Bucket::of(part);
            *open = open.joined(own);
            if own.max > self.floor {
                for (place, &picos) in (done..).zip(part) {
                    if picos > self.floor {
                        let index = self.count + place as u64;
                        self.add_peak(Sample { index, time_ns: time_ns(place), picos });
                    }
                }
            }
            done += part.len();
        }
        self.extend_subsample(values);
        self.count += values.len() as u64;
    }

    /// For values whose order is not known.
    pub fn add_many(&mut self, picos: i64, count: u64) {
        self.tally.add_many(picos, count);
    }

    fn begin_bucket(&mut self, start_ns: f64) {
        if self.buckets.len() == MOST_BUCKETS {
            self.buckets = self.buckets.chunks(2).map(|two| two[0].joined(two[1])).collect();
            self.bucket_len *= 2;
        }
        self.buckets.push(Bucket { start_ns, ..Bucket::of(&[]) });
    }

    fn extend_subsample(&mut self, values: &[i64]) {
        while let Some(&picos) =
            values.get((self.subsample.len() as u64 * self.stride - self.count) as usize)
        {
            self.subsample.push(picos);
            if self.subsample.len() == MOST_IN_SUBSAMPLE {
                self.subsample = self.subsample.iter().copied().step_by(THINNING).collect();
                self.stride *= THINNING as u64;
            }
        }
    }

    fn add_peak(&mut self, peak: Sample) {
        self.peaks.push(peak);
        if self.peaks.len() == 2 * PEAKS {
            let order = |peak: &Sample| (std::cmp::Reverse(peak.picos), peak.index);
            self.floor = self.peaks.select_nth_unstable_by_key(PEAKS, order).1.picos;
            self.peaks.truncate(PEAKS);
        }
    }

    /// None without values. A period is sought only if the timestamps' `step` is given.
    /// `visit` is as for the tally.
    pub fn finish_with(
        mut self,
        step: Option<Time>,
        visit: impl FnMut(i64, u64),
    ) -> io::Result<Option<Quantity>> {
        let Some(summary) = std::mem::take(&mut self.tally).finish_with(visit)? else {
            return Ok(None);
        };
        let row = |bucket: &Bucket| {
            let mean = bucket.sum as f64 / bucket.count as f64 / PICOS_PER_NANO;
            [bucket.start_ns, bucket.count as f64, nanos(bucket.min), mean, nanos(bucket.max)]
        };
        let last = self.buckets.last().map_or(0.0, |last| last.start_ns);
        let spacing_ns = last / self.count.saturating_sub(1) as f64;
        Ok(Some(Quantity {
            intervals: intervals::of(&self, &summary),
            course: self.buckets.iter().map(row).collect(),
            periodic: step.and_then(|step| periodic::find(self.peaks, &summary, spacing_ns, step)),
            samples: self.samples.unwrap_or_default(),
            summary,
        }))
    }

    pub fn finish(self, step: Option<Time>) -> io::Result<Option<Quantity>> {
        self.finish_with(step, |_, _| {})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_views_stay_bounded_and_true() {
        let (count, mut series) = (1_000_003, TimeSeries::new(false));
        let value = |index: i64| index * 7_919 % count * 1_000;
        for start in (0..count).step_by(777) {
            let values: Vec<_> = (start..count.min(start + 777)).map(value).collect();
            series.extend(&values, |place| Time::from_micros(start + place as i64));
        }
        let thinned = (0..count).step_by(series.stride as usize).map(value);
        assert!(series.stride > 1 && series.subsample.iter().copied().eq(thinned));
        let above = series.peaks.iter().filter(|peak| peak.picos > series.floor).count();
        assert_eq!(above as i64, count - 1 - series.floor / 1_000);
        let course = series.finish(None).unwrap().unwrap().course;
        let mut start = 0;
        for [start_ns, length, _, _, max] in course.iter().copied() {
            let expected = (start..start + length as i64).map(value).max().unwrap();
            assert_eq!((start_ns, max), (1e3 * start as f64, nanos(expected)));
            start += length as i64;
        }
        assert!(start == count && course.len() <= MOST_BUCKETS);
    }
}
