//! Counts each distinct value. Stamps lie on a grid, so values repeat.
//!
//! Most fall in a window on that grid, and the rest in a map or a list. Once that is full, it
//! goes to a temporary file, sorted by another thread, and the end merges them all.

use std::io;
use std::thread::{self, JoinHandle};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Summary;
use super::spill::{Bin, Spill, merged, source};

const WINDOW: usize = 1 << 21;
/// The window is laid around the median of this many first values.
const SETTLING: u64 = 4_096;
/// Distinct values in a run. It is just under where the map would double.
const RUN: usize = 450_000;

#[derive(Default)]
pub struct Tally {
    /// The counts of `base`, a step more, and so on. Pages that stay zero cost no memory.
    window: Vec<u32>,
    base: i64,
    grid: Grid,
    map: FxHashMap<i64, u64>,
    list: Vec<Bin>,
    /// Whether values repeat so rarely that the map is not worth its time.
    is_scattered: bool,
    /// Of the values that did not go into the window.
    outside: u64,
    spill: Option<JoinHandle<io::Result<Spill>>>,
}

/// A step of 1,000 to this power, in picoseconds.
#[derive(Clone, Copy, Default)]
struct Grid(u32);

impl Grid {
    /// The coarsest that nine tenths of the distinct `values` share with `base`.
    fn of(values: impl ExactSizeIterator<Item = i64> + Clone, base: i64) -> Grid {
        let fits = |grid: &Grid| {
            let on_it = values.clone().filter(|value| value.wrapping_sub(base) % grid.step() == 0);
            10 * on_it.count() >= 9 * values.len()
        };
        // One value alone says nothing.
        let coarsest = if values.len() > 1 { 2 } else { 1 };
        (1..=coarsest).rev().map(Grid).find(fits).unwrap_or(Grid(0))
    }

    fn step(self) -> i64 {
        1_000i64.pow(self.0)
    }

    /// Divides by the step, but gives far more than `WINDOW` for a negative number or a remainder.
    /// This is Granlund and Montgomery's exact division: one multiplication for quotient and test.
    #[inline]
    fn whole_steps(self) -> impl Fn(i64) -> usize {
        const INVERSE_OF_125: u64 = 0x1CAC_0831_26E9_78D5;
        const _: () = assert!(INVERSE_OF_125.wrapping_mul(125) == 1);
        let (inverse, twos) = (INVERSE_OF_125.wrapping_pow(self.0), 3 * self.0);
        move |picos| (picos as u64).wrapping_mul(inverse).rotate_right(twos) as usize
    }
}

impl Tally {
    pub fn extend(&mut self, values: &[i64]) {
        let mut values = values.iter();
        // Two loops, so that the inner one keeps the window in registers.
        while let Some(&outside) = {
            let (window, base) = (self.window.as_mut_slice(), self.base);
            let whole_steps = self.grid.whole_steps();
            values.find(|&&picos| {
                let count = window.get_mut(whole_steps(picos.wrapping_sub(base)));
                count.filter(|count| **count < u32::MAX).map(|count| *count += 1).is_none()
            })
        } {
            self.add_outside(outside);
        }
    }

    fn add_outside(&mut self, picos: i64) {
        if self.is_scattered {
            return self.add_many(picos, 1);
        }
        *self.map.entry(picos).or_default() += 1;
        self.outside += 1;
        if self.outside == SETTLING && self.window.is_empty() {
            self.open_window();
        } else if self.map.len() == RUN {
            self.is_scattered = self.map.values().sum::<u64>() < 2 * RUN as u64;
            self.list.extend(self.map.drain());
            self.spill();
        }
    }

    /// For values that have been counted already, and so do not repeat.
    #[inline]
    pub fn add_many(&mut self, picos: i64, count: u64) {
        self.list.push((picos, count));
        self.outside += count;
        if self.list.len() >= RUN {
            self.spill();
        }
    }

    #[cold]
    fn open_window(&mut self) {
        let mut passed = 0;
        let median = self.map.iter().sorted_unstable().find(|(_, count)| {
            passed += *count;
            2 * passed >= self.outside
        });
        let Some((&median, _)) = median else { return };
        let grid = Grid::of(self.map.keys().copied(), median);
        // Times have their long tail above.
        let span = WINDOW as i64 * grid.step();
        let base = median.checked_sub(span / 4).filter(|base| base.checked_add(span).is_some());
        if let Some(base) = base {
            (self.base, self.grid, self.window) = (base, grid, vec![0; WINDOW]);
        }
    }

    #[cold]
    fn spill(&mut self) {
        let earlier = self.spilled();
        let mut run = std::mem::replace(&mut self.list, Vec::with_capacity(RUN));
        self.spill = Some(thread::spawn(move || {
            let mut spill = earlier.unwrap_or_else(Spill::new)?;
            run.sort_unstable_by_key(|bin| bin.0);
            spill.write(&run).map(|()| spill)
        }));
    }

    fn spilled(&mut self) -> Option<io::Result<Spill>> {
        self.spill.take().map(|writer| writer.join().expect("sorting and writing do not panic"))
    }

    /// None without values. `visit` gets each distinct value with its count, ascending.
    pub fn finish_with(mut self, mut visit: impl FnMut(i64, u64)) -> io::Result<Option<Summary>> {
        self.list.extend(self.map.drain());
        self.list.sort_unstable_by_key(|bin| bin.0);
        let spill = self.spilled().transpose()?;
        let filled = self.window.iter().enumerate().filter(|(_, count)| **count > 0);
        let (window_bins, in_window) =
            filled.clone().fold((0, 0), |(bins, sum), (_, &n)| (bins + 1, sum + u64::from(n)));
        let step = self.grid.step();
        let window = filled.map(|(place, &n)| (self.base + place as i64 * step, u64::from(n)));
        let mut sources = vec![source(window), source(self.list.iter().copied())];
        sources.extend(spill.iter().flat_map(Spill::sources));
        let most_bins = if spill.is_some() { usize::MAX } else { window_bins + self.list.len() };
        merged(sources).process_results(|slabs| {
            let joined = slabs
                .flatten()
                .coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) });
            let visited = joined.filter(|bin| bin.1 > 0).inspect(|bin| visit(bin.0, bin.1));
            Summary::of(visited, self.outside + in_window, most_bins)
        })
    }

    pub fn finish(self) -> io::Result<Option<Summary>> {
        self.finish_with(|_, _| {})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::Distribution;

    fn of(nanos: impl IntoIterator<Item = i64>) -> Option<Distribution> {
        let mut tally = Tally::default();
        nanos.into_iter().for_each(|value| tally.extend(&[value * 1_000]));
        tally.finish().unwrap().map(|summary| summary.distribution)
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

    #[test]
    fn the_window_takes_values_on_any_grid() {
        for step in [1, 1_000, 1_000_000] {
            let values =
                Vec::from_iter((0..20_000i64).map(|n| (n * 7_919 % 20_000 - 99) * step + 7));
            let mut tally = Tally::default();
            tally.extend(&values);
            assert_eq!(tally.outside, SETTLING);
            let mut merged = Vec::new();
            tally.finish_with(|value, _| merged.push(value)).unwrap();
            assert!(merged.into_iter().eq(values.into_iter().sorted()));
        }
    }

    #[test]
    fn the_window_the_map_and_the_file_merge_to_what_sorting_gives() {
        let scattered = (0..1_500_000i64).map(|n| n * 2_654_435_761 % 1_000_003 * 4_300 - 50_000);
        let mut values: Vec<_> = [5_000; 5_000].into_iter().chain(scattered).collect();
        values.extend([i64::MIN, i64::MAX]);
        let mut tally = Tally::default();
        tally.extend(&values);
        assert!(tally.spill.is_some() && tally.outside < values.len() as u64);
        let mut merged = Vec::new();
        let summary = tally.finish_with(|value, count| merged.push((count as usize, value)));
        values.sort_unstable();
        assert!(merged.into_iter().eq(values.iter().copied().dedup_with_count()));
        let Summary { distribution, histogram, .. } = summary.unwrap().unwrap();
        assert_eq!(distribution.p99, values[(values.len() * 99).div_ceil(100) - 1] as f64 / 1e3);
        assert!(histogram.0.len() < 200_000);
        assert_eq!(histogram.0.iter().map(|bin| bin.1).sum::<u64>(), values.len() as u64);
    }
}
