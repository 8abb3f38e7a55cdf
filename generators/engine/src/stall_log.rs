//! The tester's own stalls and late frames. A hot loop only notes them; they are written after it.

use std::fmt::Write;

use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

pub const HEADER: &str = "kind,sequence,end_ns,length_ns\n";
/// Longer than this between two readings of the clock, the core has been doing something else.
pub const STALL: Time = Time::from_micros(1);
/// For each core, and for each of stalls, late frames and the points of `behind`.
const MAX_ENTRIES: usize = 1 << 18;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// The core did not run while it waited for this frame's time.
    Stall,
    /// Handing this frame to the port took much longer than it can.
    SlowSend,
    Late,
    /// A point of the curve that says how far behind its schedule the sender was.
    Behind,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    kind: Kind,
    sequence: u64,
    end_ns: i64,
    length_ns: i64,
}

/// A list that never allocates, and never meets a page fault, in the hot loop.
#[derive(Debug, Default)]
struct Entries {
    entries: Vec<Entry>,
}

impl Entries {
    fn new(room: usize) -> Entries {
        let mut entries =
            vec![Entry { kind: Kind::Late, sequence: 1, end_ns: 1, length_ns: 1 }; room];
        entries.clear();
        Entries { entries }
    }

    /// 1 at first, and twice as much each time that half the room which was left has been used.
    /// With a threshold that rises so, a long trial still has room for its long stalls.
    fn scarcity(&self) -> u64 {
        let (room, left) = (self.entries.capacity(), self.entries.capacity() - self.entries.len());
        1 << (room / left.max(1)).max(1).ilog2()
    }
}

#[derive(Debug, Default)]
pub struct Log {
    pub stalls: u64,
    pub longest_stall: Time,
    /// Entries for which there was no room.
    pub unlogged: u64,
    lists: [Entries; 3],
}

const STALLS: usize = 0;
const LATE: usize = 1;
const BEHIND: usize = 2;

impl Log {
    pub fn of_sender(keeps_entries: bool) -> Log {
        let room = if keeps_entries { MAX_ENTRIES } else { 0 };
        Log { lists: [room; 3].map(Entries::new), ..Log::default() }
    }

    pub fn of_receiver(keeps_entries: bool) -> Log {
        let room = if keeps_entries { MAX_ENTRIES } else { 0 };
        Log { lists: [room, 0, 0].map(Entries::new), ..Log::default() }
    }

    /// By what factor a delay must now exceed the usual threshold to be worth points of `Behind`.
    pub fn scarcity_of_points(&self) -> u64 {
        self.lists[BEHIND].scarcity()
    }

    /// Notes something that has just ended.
    pub fn add(&mut self, kind: Kind, sequence: u64, length: Time, clock: &impl Clock) {
        self.add_earlier(kind, sequence, length, Time::ZERO, clock);
    }

    #[cold]
    pub fn add_earlier(
        &mut self,
        kind: Kind,
        sequence: u64,
        length: Time,
        ago: Time,
        clock: &impl Clock,
    ) {
        let (list, is_worth_its_room) = match kind {
            Kind::Late => (LATE, true),
            Kind::Behind => (BEHIND, true),
            Kind::Stall | Kind::SlowSend => {
                self.stalls += 1;
                self.longest_stall = self.longest_stall.max(length);
                (STALLS, length > STALL * self.lists[STALLS].scarcity())
            }
        };
        let entries = &mut self.lists[list].entries;
        if is_worth_its_room && entries.len() < entries.capacity() {
            let (end_ns, length_ns) = ((clock.stamp() - ago).nanos(), length.nanos());
            entries.push(Entry { kind, sequence, end_ns, length_ns });
        } else if entries.capacity() > 0 {
            self.unlogged += 1;
        }
    }

    pub fn merged(mut self, other: Log) -> Log {
        for (ours, theirs) in self.lists.iter_mut().zip(other.lists) {
            ours.entries.extend(theirs.entries);
        }
        Log {
            stalls: self.stalls + other.stalls,
            longest_stall: self.longest_stall.max(other.longest_stall),
            unlogged: self.unlogged + other.unlogged,
            lists: self.lists,
        }
    }

    /// The rows that follow `HEADER`, in order of time.
    pub fn csv(&self) -> String {
        let mut entries: Vec<_> = self.lists.iter().flat_map(|list| &list.entries).collect();
        entries.sort_by_key(|entry| entry.end_ns);
        let mut text = String::new();
        for &Entry { kind, sequence, end_ns, length_ns } in entries {
            let kind = ["stall", "slow-send", "late", "behind"][kind as usize];
            writeln!(text, "{kind},{sequence},{end_ns},{length_ns}").expect("a string grows");
        }
        text
    }
}

/// Finds the stalls of a loop that polls, from the time between its readings of the clock.
pub struct StallWatch {
    /// The last reading, less what a simulation had skipped by then.
    checked_at: Time,
}

impl StallWatch {
    pub fn new(clock: &impl Clock) -> StallWatch {
        StallWatch::since(clock.now(), clock)
    }

    #[inline]
    pub fn since(now: Time, clock: &impl Clock) -> StallWatch {
        StallWatch { checked_at: now - clock.skipped() }
    }

    #[inline]
    pub fn check(&mut self, now: Time, sequence: u64, log: &mut Log, clock: &impl Clock) {
        let before = std::mem::replace(self, StallWatch::since(now, clock));
        if self.checked_at - before.checked_at > STALL {
            log.add(Kind::Stall, sequence, self.checked_at - before.checked_at, clock);
        }
    }
}

#[cfg(test)]
mod tests {
    use gaplab_timestamping::tsc::TscClock;

    use super::*;

    #[test]
    fn a_flood_of_short_stalls_leaves_room_for_a_long_one() {
        let (mut log, clock) = (Log::of_receiver(true), TscClock::measure());
        for sequence in 0..2 * MAX_ENTRIES as u64 {
            log.add(Kind::Stall, sequence, Time::from_micros(3), &clock);
        }
        log.add(Kind::Stall, 0, Time::from_millis(7), &clock);
        assert!(log.unlogged > 0);
        assert!(log.csv().ends_with(",7000000\n"));
    }
}
