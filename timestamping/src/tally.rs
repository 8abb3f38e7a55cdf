//! Exact statistics from a count of each distinct value. Stamps lie on a grid, so values repeat.

use rustc_hash::FxHashMap;
use serde::Serialize;

const PICOS_PER_NANO: f64 = 1e3;

/// Spans in picoseconds, as they come.
#[derive(Clone, Default)]
pub struct Tally(FxHashMap<i64, u64>);

impl Tally {
    #[inline]
    pub fn add(&mut self, picos: i64) {
        *self.0.entry(picos).or_default() += 1;
    }

    pub fn finish(self) -> Histogram {
        let mut bins: Vec<_> = self.0.into_iter().collect();
        bins.sort_unstable();
        Histogram(bins)
    }
}

/// Each distinct span in picoseconds with its count, ascending.
#[derive(Clone, Debug, Default)]
pub struct Histogram(pub Vec<(i64, u64)>);

/// A summary in nanoseconds. Percentiles are nearest-rank.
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

impl Histogram {
    pub fn count(&self) -> u64 {
        self.0.iter().map(|&(_, count)| count).sum()
    }

    pub fn count_below(&self, picos: i64) -> u64 {
        self.0.iter().take_while(|bin| bin.0 < picos).map(|bin| bin.1).sum()
    }

    /// The value with `rank` − 1 others before it, in nanoseconds.
    fn at_rank(&self, rank: u64) -> f64 {
        let mut passed = 0;
        let bin = self.0.iter().find(|&&(_, count)| {
            passed += count;
            passed >= rank
        });
        bin.expect("the rank is at most the count").0 as f64 / PICOS_PER_NANO
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let count = Some(self.count()).filter(|&count| count > 0)?;
        let percentile = |per_100_000: u128| {
            self.at_rank((u128::from(count) * per_100_000).div_ceil(100_000) as u64)
        };
        let sum: i128 = self.0.iter().map(|&(value, n)| i128::from(value) * i128::from(n)).sum();
        let mean = sum as f64 / count as f64;
        let squares: f64 =
            self.0.iter().map(|&(value, n)| (value as f64 - mean).powi(2) * n as f64).sum();
        Some(Distribution {
            count,
            min: self.at_rank(1),
            mean: mean / PICOS_PER_NANO,
            std: (count > 1).then(|| (squares / (count - 1) as f64).sqrt() / PICOS_PER_NANO),
            p50: percentile(50_000),
            p90: percentile(90_000),
            p99: percentile(99_000),
            p99_9: percentile(99_900),
            p99_99: percentile(99_990),
            p99_999: percentile(99_999),
            max: self.at_rank(count),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(nanos: impl IntoIterator<Item = i64>) -> Option<Distribution> {
        let mut tally = Tally::default();
        nanos.into_iter().for_each(|value| tally.add(value * 1_000));
        tally.finish().distribution()
    }

    #[test]
    fn ranks_are_found_in_integers() {
        // In floats, 0.999 × 1000 may land above 999 and pick the maximum.
        let summary = of(1..=1_000).unwrap();
        assert_eq!((summary.p50, summary.p99_9, summary.p99_99), (500.0, 999.0, 1_000.0));
    }

    #[test]
    fn the_deviation_divides_by_n_minus_one() {
        let summary = of([-2, 0, 2]).unwrap();
        assert_eq!((summary.min, summary.mean, summary.std), (-2.0, 0.0, Some(2.0)));
        assert_eq!(of([7]).unwrap().std, None);
    }

    #[test]
    fn no_values_give_no_summary() {
        assert_eq!(of([]), None);
    }
}
