//! A byte for each value in a range of a grid: the fastest way to count them.

use std::slice;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::Bin;

/// Steps in a new window, and in one whose values have proved to spread further.
const NARROW: usize = 1 << 21;
const WIDE: usize = 1 << 25;
/// Counts are searched this many at a time.
const ROW: usize = 64;

/// Its step is 1,000 to this power, in picoseconds.
#[derive(Clone, Copy, Default)]
struct Grid {
    power: u32,
}

impl Grid {
    /// The coarsest that nine tenths of the distinct `values` share with `base`.
    fn of(values: impl ExactSizeIterator<Item = i64> + Clone, base: i64) -> Grid {
        let fits = |grid: &Grid| {
            let on_it = values.clone().filter(|value| value.wrapping_sub(base) % grid.step() == 0);
            10 * on_it.count() >= 9 * values.len()
        };
        // One value alone says nothing.
        let coarsest = if values.len() > 1 { 2 } else { 1 };
        (1..=coarsest).rev().map(|power| Grid { power }).find(fits).unwrap_or(Grid { power: 0 })
    }

    fn step(self) -> i64 {
        1_000i64.pow(self.power)
    }

    /// The steps from `base`, but far more than `WIDE` for a value below it or off the grid.
    /// This is Granlund and Montgomery's exact division: one multiplication for quotient and test.
    #[inline]
    fn places_from(self, base: i64) -> impl Fn(i64) -> usize {
        const INVERSE_OF_125: u64 = 0x1CAC_0831_26E9_78D5;
        const _: () = assert!(INVERSE_OF_125.wrapping_mul(125) == 1);
        let (inverse, twos) = (INVERSE_OF_125.wrapping_pow(self.power), 3 * self.power);
        move |picos| {
            (picos.wrapping_sub(base) as u64).wrapping_mul(inverse).rotate_right(twos) as usize
        }
    }

    /// `below` steps under `picos`, if so many `steps` from there are all numbers.
    fn base(self, picos: i64, below: usize, steps: usize) -> Option<i64> {
        let base = picos.checked_sub(below as i64 * self.step())?;
        base.checked_add(steps as i64 * self.step()).and(Some(base))
    }
}

#[derive(Default)]
pub(crate) struct Window {
    /// Of `base`, a step more, and so on. Pages that stay zero cost no memory.
    counts: Vec<u8>,
    base: i64,
    grid: Grid,
}

impl Window {
    #[cold]
    pub(crate) fn around(first: &FxHashMap<i64, u64>) -> Window {
        let (total, mut passed) = (first.values().sum(), 0);
        let median = first.iter().sorted_unstable().find(|(_, count)| {
            passed += *count;
            2 * passed >= total
        });
        let placed = median.and_then(|(&median, _)| {
            let grid = Grid::of(first.keys().copied(), median);
            // Times have their long tail above.
            let base = grid.base(median, NARROW / 4, NARROW)?;
            Some(Window { counts: vec![0; NARROW], base, grid })
        });
        placed.unwrap_or_default()
    }

    pub(crate) fn is_unplaced(&self) -> bool {
        self.counts.is_empty()
    }

    /// Stops at a value that lies outside or whose byte runs over, and gives its count away.
    #[inline]
    pub(crate) fn count_until_left_over(&mut self, values: &mut slice::Iter<i64>) -> Option<Bin> {
        let (counts, place) = (self.counts.as_mut_slice(), self.grid.places_from(self.base));
        values.find_map(|&picos| {
            let Some(count) = counts.get_mut(place(picos)) else {
                return Some(Bin { picos, count: 1 });
            };
            *count = count.wrapping_add(1);
            (*count == 0).then_some(Bin { picos, count: 1 << u8::BITS })
        })
    }

    pub(crate) fn holds(&self, picos: i64) -> bool {
        self.counts.get(self.grid.places_from(self.base)(picos)).is_some_and(|&count| count > 0)
    }

    /// False if the value lies outside, or its byte has no room for so many more.
    pub(crate) fn try_add(&mut self, picos: i64, more: u64) -> bool {
        let place = self.grid.places_from(self.base)(picos);
        let Some(count) = self.counts.get_mut(place) else { return false };
        let Ok(sum) = u8::try_from(u64::from(*count) + more) else { return false };
        *count = sum;
        true
    }

    /// Widens at most once, and only if it then holds most of the values that are `outside`.
    pub(crate) fn widen_for(&mut self, outside: &FxHashMap<i64, u64>) -> bool {
        let lowest = outside.keys().min().map_or(0, |&lowest| self.base.saturating_sub(lowest));
        let below = (lowest / self.grid.step()).clamp(0, (WIDE - NARROW) as i64 / 2) as usize;
        let base = self.grid.base(self.base, below, WIDE).filter(|_| self.counts.len() == NARROW);
        let Some(base) = base else { return false };
        let place = self.grid.places_from(base);
        if 2 * outside.keys().filter(|&&picos| place(picos) < WIDE).count() < outside.len() {
            return false;
        }
        let mut counts = vec![0; WIDE];
        counts[below..below + NARROW].copy_from_slice(&self.counts);
        (self.counts, self.base) = (counts, base);
        true
    }

    pub(crate) fn bins_and_total(&self) -> (usize, u64) {
        self.counts.chunks(ROW).fold((0, 0), |(bins, total), row| {
            let sum: u16 = row.iter().copied().map(u16::from).sum();
            (bins + filled(row).count_ones() as usize, total + u64::from(sum))
        })
    }

    /// Ascending.
    pub(crate) fn bins(&self) -> impl Iterator<Item = Bin> {
        let step = self.grid.step();
        (0..).step_by(ROW).zip(self.counts.chunks(ROW)).flat_map(move |(first, row)| {
            let mut left = filled(row);
            std::iter::from_fn(move || {
                let place = left.trailing_zeros() as usize;
                left &= left.checked_sub(1)?;
                Some(Bin {
                    picos: self.base + (first + place as i64) * step,
                    count: row[place].into(),
                })
            })
        })
    }
}

/// A bit for each count that is not zero. A branch for each could not be predicted.
#[inline]
fn filled(row: &[u8]) -> u64 {
    row.iter().rev().fold(0, |bits, &count| bits << 1 | u64::from(count > 0))
}
