//! A search in a sorted list that is asked about nearly the same place again and again.

/// The search begins among so many items to either side, which are in the cache.
const NEAR: usize = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Cursor(usize);

impl Cursor {
    /// As `partition_point`: the number of items at the start that are `is_before`.
    #[inline(always)]
    pub(super) fn seek<T>(&mut self, items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let has_passed = items.get(self.0).is_some_and(&is_before);
        if has_passed || items[..self.0].last().is_some_and(|item| !is_before(item)) {
            self.move_on(items, is_before);
        }
        self.0
    }

    #[cold]
    fn move_on<T>(&mut self, items: &[T], is_before: impl Fn(&T) -> bool) {
        let (start, end) = (self.0.saturating_sub(NEAR), items.len().min(self.0 + NEAR));
        self.0 = start + items[start..end].partition_point(&is_before);
        if self.0 == start || self.0 == end {
            self.0 = items.partition_point(is_before);
        }
    }
}
