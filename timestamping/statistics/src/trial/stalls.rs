//! How far the tester's stalls could have moved a sample's own two timestamps.

use std::ops::Range;

use serde::Deserialize;

use super::cursor::Cursor;
use super::sample_file::Row;

/// The log takes a moment to note the end, which shifts the whole entry.
const LOG_LAG: i64 = 1_000_000;

/// Which of the timestamps wait for the engine.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StallExposure {
    /// Hardware takes both.
    Neither,
    /// The arrival is stamped without the engine, so only a slow send of the frame itself counts.
    Departure,
    /// The frame may also wait out any stall in our ring.
    Both,
}

impl StallExposure {
    pub(super) fn are_moved_by(self, kind_of_entry: &str) -> bool {
        match self {
            StallExposure::Neither => false,
            StallExposure::Departure => kind_of_entry == "slow-send",
            StallExposure::Both => matches!(kind_of_entry, "slow-send" | "stall"),
        }
    }
}

pub(super) struct Stall {
    start: i64,
    end: i64,
    /// The length of all stalls before it.
    earlier: i64,
    /// When the frames that gathered in our ring during it and those before it have been taken.
    cleared: i64,
}

/// In order, and without overlap.
pub(super) fn in_order(mut spans: Vec<Range<i64>>) -> Vec<Stall> {
    spans.sort_unstable_by_key(|span| span.start);
    let (mut end, mut total, mut cleared) = (i64::MIN, 0i64, i64::MIN);
    let next = |span: Range<i64>| {
        let (start, earlier) = (span.start.max(end), total);
        end = end.max(span.end);
        total = total.saturating_add(end - start);
        // Taking the frames lasts at most as long as the stall.
        cleared = cleared.max(end.saturating_add(end - start).saturating_add(LOG_LAG));
        Stall { start, end, earlier, cleared }
    };
    spans.into_iter().map(next).collect()
}

pub(super) struct TimestampDelays<'a> {
    stalls: &'a [Stall],
    exposure: StallExposure,
    cursors: [Cursor; 3],
}

impl<'a> TimestampDelays<'a> {
    pub(super) fn new(stalls: &'a [Stall], exposure: StallExposure) -> TimestampDelays<'a> {
        TimestampDelays { stalls, exposure, cursors: Default::default() }
    }

    /// The most that stalls could have added to the row's latency.
    #[inline]
    pub(super) fn of(&mut self, row: Row) -> i64 {
        match self.exposure {
            StallExposure::Neither => 0,
            StallExposure::Departure => self.in_own_send(row),
            StallExposure::Both => self.in_our_ring(row),
        }
    }

    #[inline]
    fn in_own_send(&mut self, Row { sent, received, .. }: Row) -> i64 {
        let latest_start = sent.saturating_add(LOG_LAG);
        let begun = self.cursors[0].seek(self.stalls, |stall| stall.start < latest_start);
        let own = self.stalls[..begun].last();
        own.map_or(0, |stall| stall.end.min(received).saturating_sub(sent).max(0))
    }

    #[inline]
    fn in_our_ring(&mut self, Row { sent, received, .. }: Row) -> i64 {
        let [to_uncleared, to_first, to_last] = &mut self.cursors;
        let uncleared = to_uncleared.seek(self.stalls, |stall| stall.cleared < received);
        let Some(first) = self.stalls.get(uncleared).filter(|stall| stall.start < received) else {
            return 0;
        };
        let stalled_until = |time: i64, cursor: &mut Cursor| {
            let last = self.stalls[..cursor.seek(self.stalls, |stall| stall.start <= time)].last();
            last.map_or(0, |stall| stall.earlier.saturating_add(stall.end.min(time) - stall.start))
        };
        (stalled_until(received, to_last) - stalled_until(sent.max(first.start), to_first)).max(0)
    }
}
