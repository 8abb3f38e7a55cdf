//! The sender's own stalls and late frames. The hot loop only notes them; they are written after it.

use std::fmt::Write;

use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use serde::Serialize;

pub const HEADER: &str = "kind,sequence,end_ns,length_ns\n";
/// Longer than this between two readings of the clock, the core has been doing something else.
pub const STALL: Time = Time::from_micros(1);
/// For each core. Those after it are counted.
const MAX_ENTRIES: usize = 1 << 18;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// The core did not run while it waited for this frame's time.
    Stall,
    /// Handing this frame to the port took much longer than it can.
    SlowSend,
    Late,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    kind: Kind,
    sequence: u64,
    end_ns: i64,
    length_ns: i64,
}

#[derive(Debug, Default, Serialize)]
pub struct Log {
    stalls: u64,
    longest_stall_ns: Time,
    /// Entries for which there was no room.
    unlogged: u64,
    #[serde(skip)]
    entries: Vec<Entry>,
}

impl Log {
    pub fn new(keeps_entries: bool) -> Log {
        // Filled once, so that the hot loop meets no page fault.
        let filler = Entry { kind: Kind::Late, sequence: 1, end_ns: 1, length_ns: 1 };
        let mut entries = vec![filler; if keeps_entries { MAX_ENTRIES } else { 0 }];
        entries.clear();
        Log { entries, ..Log::default() }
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
        if !matches!(kind, Kind::Late) {
            self.stalls += 1;
            self.longest_stall_ns = self.longest_stall_ns.max(length);
        }
        if self.entries.len() < self.entries.capacity() {
            let (end_ns, length_ns) = ((clock.stamp() - ago).nanos(), length.nanos());
            self.entries.push(Entry { kind, sequence, end_ns, length_ns });
        } else if self.entries.capacity() > 0 {
            self.unlogged += 1;
        }
    }

    pub fn merged(mut self, other: Log) -> Log {
        self.entries.extend(other.entries);
        self.entries.sort_by_key(|entry| entry.end_ns);
        Log {
            stalls: self.stalls + other.stalls,
            longest_stall_ns: self.longest_stall_ns.max(other.longest_stall_ns),
            unlogged: self.unlogged + other.unlogged,
            entries: self.entries,
        }
    }

    /// The rows that follow `HEADER`.
    pub fn csv(&self) -> String {
        self.entries.iter().fold(String::new(), |mut text, entry| {
            let Entry { kind, sequence, end_ns, length_ns } = *entry;
            let kind = ["stall", "slow-send", "late"][kind as usize];
            writeln!(text, "{kind},{sequence},{end_ns},{length_ns}").expect("a string grows");
            text
        })
    }
}
