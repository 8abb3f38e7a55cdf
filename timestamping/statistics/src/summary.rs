//! What one pass over sorted values gives: the distribution, and a histogram of bounded size.

use serde::Serialize;

use crate::{PICOS_PER_NANO, nanos};

/// In parts of `WHOLE`, so that ranks are found in integers.
pub(crate) const PERCENTILES: [(&str, u64); 6] = [
    ("p50", 50_000),
    ("p90", 90_000),
    ("p99", 99_000),
    ("p99.9", 99_900),
    ("p99.99", 99_990),
    ("p99.999", 99_999),
];
pub(crate) const WHOLE: u64 = 100_000;
/// Beyond this many distinct values, neighbours share a bin.
const MOST_BINS: usize = 1 << 18;
/// A shared bin holds at most this part of the values beyond it, so both tails keep their detail.
const THINNING: u64 = 1 << 13;

/// Of each percentile among `count` values. The lowest value has rank 1.
pub(crate) fn ranks(count: u64) -> [u64; PERCENTILES.len()] {
    PERCENTILES
        .map(|(_, part)| (u128::from(count) * u128::from(part)).div_ceil(WHOLE.into()) as u64)
}

/// In nanoseconds. Percentiles are nearest-rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Distribution {
    pub count: u64,
    pub min: f64,
    pub mean: f64,
    /// Divides by n − 1, so one value has none.
    pub std: Option<f64>,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    #[serde(rename = "p99.9")]
    pub p99_9: f64,
    #[serde(rename = "p99.99")]
    pub p99_99: f64,
    #[serde(rename = "p99.999")]
    pub p99_999: f64,
    pub max: f64,
}

impl Distribution {
    pub fn mean_square(&self) -> f64 {
        let variance = self.std.unwrap_or(0.0).powi(2) * (1.0 - 1.0 / self.count as f64);
        self.mean.powi(2) + variance
    }
}

/// A value, and how often it occurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bin {
    pub picos: i64,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// Ascending. A bin that neighbours share has their highest value.
    pub bins: Vec<Bin>,
}

impl Histogram {
    /// Two values between which lies the one with `rank` − 1 others before it.
    pub(crate) fn around_rank(&self, rank: u64, is_thinned: bool) -> Option<(i64, i64)> {
        let mut passed = 0;
        let place = self.bins.iter().position(|bin| {
            passed += bin.count;
            passed >= rank
        });
        let place = place.filter(|_| rank > 0)?;
        let is_shared = is_thinned && self.bins[place].count > 1;
        Some((self.bins[place.saturating_sub(is_shared.into())].picos, self.bins[place].picos))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub distribution: Distribution,
    pub negative: u64,
    /// Whether there are several values, and all are whole microseconds.
    pub is_in_microseconds: bool,
    #[serde(skip)]
    pub histogram: Histogram,
    #[serde(skip)]
    pub(crate) is_thinned: bool,
    #[serde(skip)]
    pub(crate) percentiles: [i64; PERCENTILES.len()],
}

impl Summary {
    /// The distribution that the values would have with `picos` added to each.
    pub(crate) fn distribution_plus(&self, picos: i64) -> Distribution {
        let moved = |value: i64| nanos(value.saturating_add(picos));
        let [p50, p90, p99, p99_9, p99_99, p99_999] = self.percentiles.map(moved);
        let bins = &self.histogram.bins;
        let (min, max) = (moved(bins[0].picos), moved(bins[bins.len() - 1].picos));
        let mean = self.distribution.mean + nanos(picos);
        Distribution { min, mean, p50, p90, p99, p99_9, p99_99, p99_999, max, ..self.distribution }
    }

    /// `bins` are distinct values with their counts, ascending, and at most `most_bins` of them.
    pub(crate) fn of(
        bins: impl Iterator<Item = Bin>,
        count: u64,
        most_bins: usize,
    ) -> Option<Summary> {
        let (ranks, mut percentiles) = (ranks(count), [0; PERCENTILES.len()]);
        let (mut passed, mut negative, mut sum, mut mean, mut squares) = (0, 0, 0, 0.0, 0.0);
        let (is_thinned, mut kept, mut is_round) = (most_bins > MOST_BINS, Vec::new(), true);
        let mut found = 0;
        for Bin { picos: value, count: times } in bins {
            let before = passed;
            passed += times;
            while ranks.get(found).is_some_and(|&rank| rank <= passed) {
                percentiles[found] = value;
                found += 1;
            }
            negative += if value < 0 { times } else { 0 };
            is_round &= value % 1_000_000 == 0;
            sum += i128::from(value) * i128::from(times);
            // Welford's update, which does not cancel.
            let step = value as f64 - mean;
            mean += step * (times as f64 / passed as f64);
            squares += step * (value as f64 - mean) * times as f64;
            let room = if is_thinned { before.min(count - passed) / THINNING } else { 0 };
            match kept.last_mut() {
                Some(Bin { picos: highest, count: shared }) if *shared + times <= room => {
                    (*highest, *shared) = (value, *shared + times);
                }
                _ => kept.push(Bin { picos: value, count: times }),
            }
        }
        let [p50, p90, p99, p99_9, p99_99, p99_999] = percentiles.map(nanos);
        let distribution = Distribution {
            count,
            min: nanos(kept.first()?.picos),
            mean: sum as f64 / count as f64 / PICOS_PER_NANO,
            std: (count > 1).then(|| (squares / (count - 1) as f64).sqrt() / PICOS_PER_NANO),
            p50,
            p90,
            p99,
            p99_9,
            p99_99,
            p99_999,
            max: nanos(kept.last()?.picos),
        };
        Some(Summary {
            distribution,
            negative,
            is_in_microseconds: is_round && kept.len() > 2,
            histogram: Histogram { bins: kept },
            is_thinned,
            percentiles,
        })
    }
}
