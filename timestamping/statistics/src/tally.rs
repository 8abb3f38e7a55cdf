//! Counts each distinct value. Timestamps lie on a grid, so values repeat.
//!
//! Most fall in a window on that grid, and the rest in a map or a list. Once that is full, it
//! goes to a temporary file, sorted by another thread, and the end merges them all.
//!
//! An HDR histogram would round the values, and percentiles here are exact.

use std::io;
use std::thread::{self, JoinHandle};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::spill::{Spill, merged, source};
use crate::window::Window;
use crate::{Bin, Summary};

/// The window is placed around this many first values.
const SETTLING: u64 = 4_096;
/// Distinct values in a run. It is just under where the map would double.
const RUN: usize = 450_000;

#[derive(Default)]
pub struct Tally {
    window: Window,
    map: FxHashMap<i64, u64>,
    list: Vec<Bin>,
    /// Whether values repeat so rarely that the map is not worth its time.
    is_scattered: bool,
    /// Of the values that are not in the window.
    outside: u64,
    spill: Option<JoinHandle<io::Result<Spill>>>,
}

impl Tally {
    pub fn extend(&mut self, values: &[i64]) {
        let mut values = values.iter();
        while let Some(Bin { picos, count }) = self.window.count_until_left_over(&mut values) {
            self.add_outside(picos, count);
        }
    }

    fn add_outside(&mut self, picos: i64, count: u64) {
        if self.is_scattered {
            return self.add_many(picos, count);
        }
        *self.map.entry(picos).or_default() += count;
        self.outside += count;
        if self.outside == SETTLING && self.window.is_unplaced() {
            self.window = Window::around(&self.map);
        } else if self.map.len() == RUN {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(&mut self) {
        if self.window.widen_for(&self.map) {
            let before: u64 = self.map.values().sum();
            self.map.retain(|&picos, &mut count| !self.window.try_add(picos, count));
            self.outside -= before - self.map.values().sum::<u64>();
        }
        if self.map.len() > RUN / 2 {
            self.is_scattered = self.map.values().sum::<u64>() < 2 * self.map.len() as u64;
            self.move_map_to_list();
            self.spill();
        }
    }

    fn move_map_to_list(&mut self) {
        self.list.extend(self.map.drain().map(|(picos, count)| Bin { picos, count }));
    }

    /// For values that have been counted already, and so do not repeat.
    #[inline]
    pub fn add_many(&mut self, picos: i64, count: u64) {
        self.list.push(Bin { picos, count });
        self.outside += count;
        if self.list.len() >= RUN {
            self.spill();
        }
    }

    #[cold]
    fn spill(&mut self) {
        let earlier = self.spilled();
        let mut run = std::mem::replace(&mut self.list, Vec::with_capacity(RUN));
        self.spill = Some(thread::spawn(move || {
            let mut spill = earlier.unwrap_or_else(Spill::new)?;
            run.sort_unstable_by_key(|bin| bin.picos);
            spill.write(&run).map(|()| spill)
        }));
    }

    fn spilled(&mut self) -> Option<io::Result<Spill>> {
        self.spill.take().map(|writer| writer.join().expect("sorting and writing do not panic"))
    }

    /// None without values. `visit` gets each distinct value with its count, ascending.
    pub fn finish_with(mut self, mut visit: impl FnMut(i64, u64)) -> io::Result<Option<Summary>> {
        self.move_map_to_list();
        self.list.sort_unstable_by_key(|bin| bin.picos);
        let spill = self.spilled().transpose()?;
        let (window_bins, in_window) = self.window.bins_and_total();
        let mut sources = vec![source(self.window.bins()), source(self.list.iter().copied())];
        sources.extend(spill.iter().flat_map(Spill::sources));
        let others =
            self.list.iter().map(|bin| bin.picos).dedup().filter(|&v| !self.window.holds(v));
        let most_bins = if spill.is_some() { usize::MAX } else { window_bins + others.count() };
        merged(sources).process_results(|slabs| {
            let joined = slabs.flatten().coalesce(|a, b| {
                if a.picos == b.picos {
                    Ok(Bin { count: a.count + b.count, ..a })
                } else {
                    Err((a, b))
                }
            });
            let visited =
                joined.filter(|bin| bin.count > 0).inspect(|bin| visit(bin.picos, bin.count));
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
    use crate::Distribution;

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
    fn a_wide_spread_and_many_repeats_need_no_file() {
        let spread = (0..1_500_000i64).map(|n| (n * 2_654_435_761 % 9_000_011 - 3_000_000) * 1_000);
        let mut values = Vec::from_iter(spread.interleave([7_000; 70_000]));
        let mut tally = Tally::default();
        tally.extend(&values);
        assert!(tally.spill.is_none());
        let mut merged = Vec::new();
        let summary = tally.finish_with(|value, count| merged.push((count as usize, value)));
        values.sort_unstable();
        assert!(merged.into_iter().eq(values.iter().copied().dedup_with_count()));
        assert_eq!(summary.unwrap().unwrap().distribution.count, values.len() as u64);
    }

    #[test]
    fn often_repeated_values_keep_their_own_bins() {
        let (values, mut tally) = (Vec::from_iter(0..140_000), Tally::default());
        (0..258).for_each(|_| tally.extend(&values));
        let bins = tally.finish().unwrap().unwrap().histogram.bins;
        assert!(bins.into_iter().eq(values.into_iter().map(|picos| Bin { picos, count: 258 })));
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
        assert!(histogram.bins.len() < 200_000);
        assert_eq!(histogram.bins.iter().map(|bin| bin.count).sum::<u64>(), values.len() as u64);
    }
}
