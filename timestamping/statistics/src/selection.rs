//! Exact distributions of thousands of groups at once, for values that can be read again.
//!
//! A tally for each group would need gigabytes. Here the first pass counts into coarse bins, which
//! shows the bin that holds each percentile, and each further pass looks into those bins alone.
//! A few groups get bins so fine that only the tail shares any. It is kept, and saves those passes.

use crate::summary::{PERCENTILES, ranks};
use crate::{Distribution, PICOS_PER_NANO, nanos};

/// Of eight bytes each, for all groups together.
const MOST_COUNTERS: u64 = 1 << 23;
const FEWEST_COUNTERS_FOR_A_GROUP: u64 = 512;
const MOST_KEPT: usize = 1 << 20;
const NANO: u64 = PICOS_PER_NANO as u64;

/// What must be known of all the values beforehand. They are in picoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub count: u64,
    pub min: i64,
    pub max: i64,
    /// Whether all lie whole nanoseconds above `min`.
    pub is_in_nanoseconds: bool,
}

impl Extent {
    /// How many steps of the values' grid make `excess`.
    #[inline]
    fn steps(&self, excess: u64) -> u64 {
        if self.is_in_nanoseconds { excess / NANO } else { excess }
    }

    fn step(&self) -> u64 {
        if self.is_in_nanoseconds { NANO } else { 1 }
    }
}

/// Bins like floats with so many bits: they double in width with each power of two.
#[derive(Clone, Copy)]
struct Scale {
    bits: u32,
}

impl Scale {
    #[inline]
    fn bin(self, steps: u64) -> usize {
        let shift = (steps | 1).ilog2().saturating_sub(self.bits);
        ((u64::from(shift) << self.bits) + (steps >> shift)) as usize
    }

    /// So many of the lowest bins hold one value each.
    #[inline]
    fn exact_bins(self) -> u64 {
        2 << self.bits
    }

    /// The lowest value and the width.
    fn span(self, bin: usize) -> (u64, u64) {
        let shift = (bin as u64 >> self.bits).saturating_sub(1);
        ((bin as u64 - (shift << self.bits)) << shift, 1 << shift)
    }
}

/// Of a group's values, in steps.
#[derive(Clone, Copy)]
struct Moments {
    count: u64,
    min: u64,
    max: u64,
    sum: u128,
    /// It may wrap, since only its distance from the mean's square matters.
    squares: u128,
}

impl Moments {
    const NONE: Moments = Moments { count: 0, min: u64::MAX, max: 0, sum: 0, squares: 0 };

    #[inline]
    fn add(&mut self, steps: u64, times: u64) {
        self.count += times;
        (self.min, self.max) = (self.min.min(steps), self.max.max(steps));
        let sum = u128::from(steps) * u128::from(times);
        self.sum += sum;
        self.squares = self.squares.wrapping_add(sum.wrapping_mul(steps.into()));
    }

    /// The large terms cancel in integers, where that is exact.
    fn deviation(&self) -> Option<f64> {
        let count = u128::from(self.count);
        let (whole_mean, rest) = (self.sum / count, self.sum % count);
        let around_whole = self.squares.wrapping_sub(whole_mean.wrapping_mul(self.sum + rest));
        let squares = around_whole as f64 - (rest as f64).powi(2) / count as f64;
        (count > 1).then(|| (squares.max(0.0) / (count - 1) as f64).sqrt())
    }
}

/// A percentile is the value of `rank` among the `count` that lie in `width` steps from `low`.
#[derive(Clone, Copy, Default)]
struct Search {
    low: u64,
    /// Zero once `low` is the value.
    width: u64,
    rank: u64,
    count: u64,
    /// Where its counters begin, or where its next value goes.
    place: usize,
    /// Each counter is for two to this power of steps. None if the values themselves are kept.
    shift: Option<u32>,
}

impl Search {
    /// Goes on in the bin that holds the rank. `span` gives a bin's lowest value and its width.
    fn narrow(&mut self, counts: &[u64], span: impl Fn(usize) -> (u64, u64)) {
        for (bin, &count) in counts.iter().enumerate() {
            if self.rank <= count {
                let (low, width) = span(bin);
                (self.low, self.width, self.count) =
                    (low, if width > 1 { width } else { 0 }, count);
                return;
            }
            self.rank -= count;
        }
        unreachable!("each pass gives the same values");
    }

    /// Takes at most `room` counters from `place` on, which is a power of two. Returns how many.
    fn claim(&mut self, place: usize, room: u64) -> usize {
        self.place = place;
        self.shift = (self.count > room).then(|| (self.width / room).max(1).ilog2());
        self.shift.map_or(self.count, |shift| self.width >> shift) as usize
    }

    fn conclude(&mut self, counters: &mut [u64]) {
        if let Some(shift) = self.shift {
            let low = self.low;
            self.narrow(&counters[self.place..], |bin| (low + ((bin as u64) << shift), 1 << shift));
        } else {
            let values = &mut counters[self.place - self.count as usize..self.place];
            let (_, &mut value, _) = values.select_nth_unstable(self.rank as usize - 1);
            (self.low, self.width) = (value, 0);
        }
    }
}

pub struct Selection {
    extent: Extent,
    scale: Scale,
    bins_in_group: usize,
    counters: Vec<u64>,
    moments: Vec<Moments>,
    /// Each group and value that fell into a shared bin, unless they are too many.
    kept: Option<Vec<(usize, u64)>>,
    /// For each group. Empty in the first pass.
    searches: Vec<[Search; PERCENTILES.len()]>,
}

impl Selection {
    /// Each group's distribution. Every call of `pass` must add the same values.
    pub fn distributions<E>(
        groups: usize,
        extent: Extent,
        mut pass: impl FnMut(&mut Selection) -> Result<(), E>,
    ) -> Result<Vec<Option<Distribution>>, E> {
        let budget =
            extent.count.min(MOST_COUNTERS).max(FEWEST_COUNTERS_FOR_A_GROUP * groups as u64);
        let mut selection = Selection::new(groups, extent, budget);
        pass(&mut selection)?;
        selection.begin_searches();
        let kept = selection.kept.take();
        while selection.share_counters(budget) {
            match &kept {
                Some(kept) => {
                    kept.iter().for_each(|&(group, steps)| selection.add_to_searches(group, steps))
                }
                None => pass(&mut selection)?,
            }
            let open = selection.searches.iter_mut().flatten().filter(|search| search.width > 0);
            open.for_each(|search| search.conclude(&mut selection.counters));
        }
        Ok((0..groups).map(|group| selection.distribution(group)).collect())
    }

    fn new(groups: usize, extent: Extent, budget: u64) -> Selection {
        let highest = extent.steps(extent.max.abs_diff(extent.min));
        let fits = |scale: &Scale| (scale.bin(highest) + 1) * groups <= budget as usize;
        let scale = (0..=budget.ilog2())
            .rev()
            .map(|bits| Scale { bits })
            .find(fits)
            .unwrap_or(Scale { bits: 0 });
        let bins_in_group = scale.bin(highest) + 1;
        let (counters, moments) = (vec![0; groups * bins_in_group], vec![Moments::NONE; groups]);
        let (kept, searches) = (Some(Vec::new()), Vec::new());
        Selection { extent, scale, bins_in_group, counters, moments, kept, searches }
    }

    /// Adds the value that lies `excess` above the extent's `min`.
    #[inline(always)]
    pub fn add(&mut self, group: usize, excess: u64) {
        let steps = self.extent.steps(excess);
        if !self.searches.is_empty() {
            // The first pass has told all about the exact bins.
            if steps >= self.scale.exact_bins() {
                self.add_to_searches(group, steps);
            }
        } else if steps < self.scale.exact_bins() {
            self.counters[group * self.bins_in_group + steps as usize] += 1;
        } else {
            self.add_to_shared_bin(group, steps);
        }
    }

    fn add_to_shared_bin(&mut self, group: usize, steps: u64) {
        self.counters[group * self.bins_in_group + self.scale.bin(steps)] += 1;
        self.moments[group].add(steps, 1);
        match &mut self.kept {
            Some(kept) if kept.len() < MOST_KEPT => kept.push((group, steps)),
            kept => *kept = None,
        }
    }

    fn add_to_searches(&mut self, group: usize, steps: u64) {
        for search in &mut self.searches[group] {
            let above = steps.wrapping_sub(search.low);
            if above >= search.width {
                continue;
            }
            if let Some(shift) = search.shift {
                self.counters[search.place + (above >> shift) as usize] += 1;
            } else {
                self.counters[search.place] = steps;
                search.place += 1;
            }
        }
    }

    fn begin_searches(&mut self) {
        for (moments, counts) in
            self.moments.iter_mut().zip(self.counters.chunks(self.bins_in_group))
        {
            for (steps, &times) in (0..self.scale.exact_bins()).zip(counts) {
                if times > 0 {
                    moments.add(steps, times);
                }
            }
            self.searches.push(ranks(moments.count).map(|rank| {
                let mut search = Search { rank, ..Search::default() };
                search.narrow(counts, |bin| self.scale.span(bin));
                search
            }));
        }
    }

    /// Prepares another pass, unless every percentile has been found.
    fn share_counters(&mut self, budget: u64) -> bool {
        let open = self.searches.iter_mut().flatten().filter(|search| search.width > 0);
        let open = Vec::from_iter(open);
        let Some(share) = budget.checked_div(open.len() as u64) else { return false };
        let room = 1 << share.ilog2();
        let needed = open.into_iter().fold(0, |place, search| place + search.claim(place, room));
        self.counters.clear();
        self.counters.resize(needed, 0);
        true
    }

    fn distribution(&self, group: usize) -> Option<Distribution> {
        let moments = Some(self.moments[group]).filter(|moments| moments.count > 0)?;
        let (min, step) = (self.extent.min, self.extent.step());
        let value = |steps: u64| nanos(min.wrapping_add_unsigned(steps * step));
        let [p50, p90, p99, p99_9, p99_99, p99_999] = self.searches[group].map(|s| value(s.low));
        let sum = i128::from(min) * i128::from(moments.count) + moments.sum as i128 * step as i128;
        Some(Distribution {
            count: moments.count,
            min: value(moments.min),
            mean: sum as f64 / moments.count as f64 / PICOS_PER_NANO,
            std: moments.deviation().map(|steps| steps * step as f64 / PICOS_PER_NANO),
            p50,
            p90,
            p99,
            p99_9,
            p99_99,
            p99_999,
            max: value(moments.max),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tally;

    #[test]
    fn values_that_are_too_many_to_keep_are_found_in_further_passes() {
        let count = MOST_KEPT as i64 + 100_000;
        // Nine in ten crowd into a few coarse bins.
        let spread = |n: i64| if n % 10 == 0 { 1 << 50 } else { 1 << 30 };
        let values = Vec::from_iter((0..count).map(|n| (n % 10 << 46) + n * n * 7_919 % spread(n)));
        let max = *values.iter().max().unwrap();
        let extent = Extent { count: count as u64, min: 0, max, is_in_nanoseconds: false };
        let mut passes = 0;
        let found = Selection::distributions(3, extent, |selection| {
            passes += 1;
            (0..).zip(&values).for_each(|(n, &value)| selection.add(n % 2, value as u64));
            Ok::<_, ()>(())
        });
        let found = found.unwrap();
        assert!(passes > 2 && found[2].is_none());
        for (group, found) in found.into_iter().flatten().enumerate() {
            let mut tally = Tally::default();
            tally.extend(&Vec::from_iter(values.iter().copied().skip(group).step_by(2)));
            let expected = tally.finish().unwrap().unwrap().distribution;
            assert!((found.std.unwrap() / expected.std.unwrap() - 1.0).abs() < 1e-9);
            assert_eq!(Distribution { std: expected.std, ..found }, expected);
        }
    }
}
