//! A search in a sorted list that is asked about nearly the same place again and again.

/// The search begins among so many items to either side, which are in the cache.
const NEAR: usize = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    place: usize,
}

impl Cursor {
    /// As `partition_point`: the number of items at the start that are `is_before`.
    #[inline(always)]
    pub(super) fn seek<T>(&mut self, items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let has_passed = items.get(self.place).is_some_and(&is_before);
        if has_passed || items[..self.place].last().is_some_and(|item| !is_before(item)) {
            self.move_on(items, is_before);
        }
        self.place
    }

    #[cold]
    fn move_on<T>(&mut self, items: &[T], is_before: impl Fn(&T) -> bool) {
        let (start, end) = (self.place.saturating_sub(NEAR), items.len().min(self.place + NEAR));
        self.place = start + items[start..end].partition_point(&is_before);
        if self.place == start || self.place == end {
            self.place = items.partition_point(is_before);
        }
    }
}
