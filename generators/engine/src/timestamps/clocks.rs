//! Compares the system time, and each NIC's clock, with the cycle counter.

use gaplab_driver::{Result, StampLatch, refuse};
use gaplab_protocol::report::Comparison;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::{Clock, bracket};

use crate::state::JobState;

const ROUNDS: u64 = 1024;
/// Over this, a NIC's counter could wrap between two rounds.
const LONGEST: Time = Time::from_seconds(10 * 3600);
const FIRST_INTERVAL: Time = Time::from_micros(50);
const MOST_READINGS: usize = 512;
/// Under the time after which a latch's clock must be read.
const LONGEST_UNREAD: Time = Time::from_seconds(10);

/// Compares a clock during a load of unknown length: single readings, ever further apart.
pub struct ClockTracker {
    pub comparison: Comparison,
    start: Time,
    /// The reading from which the other clock's times count.
    pub origin: Time,
    interval: Time,
    read_at: Time,
    kept_at: Time,
}

impl ClockTracker {
    pub fn new(port: Option<usize>, start: Time, origin: Time) -> ClockTracker {
        let comparison = Comparison { port, readings: Vec::with_capacity(MOST_READINGS) };
        ClockTracker {
            comparison,
            start,
            origin,
            interval: FIRST_INTERVAL,
            read_at: start,
            kept_at: start,
        }
    }

    pub fn due(&self) -> Time {
        self.read_at
            + self.interval.min(LONGEST_UNREAD)
            + dither(self.comparison.readings.len() as u64)
    }

    /// Returns whether it was time for a reading.
    pub fn follow(&mut self, clock: &impl Clock, read: impl FnOnce() -> Time) -> bool {
        let before = clock.now();
        if before < self.due() {
            return false;
        }
        let reading = read() - self.origin;
        self.read_at = clock.now();
        let (bound, readings) = ((self.read_at - before) / 2, &mut self.comparison.readings);
        if self.read_at >= self.kept_at + self.interval {
            self.kept_at = self.read_at;
            readings.push((before + bound - self.start, reading, bound));
        }
        if readings.len() == MOST_READINGS {
            let mut is_kept = false;
            readings.retain(|_| {
                is_kept = !is_kept;
                is_kept
            });
            self.interval = self.interval * 2;
        }
        true
    }
}

/// Even rounds could keep step with a clock's ticks, and hide its rounding.
fn dither(round: u64) -> Time {
    Time::from_nanos((round * round * round % 1009) as i64)
}

pub fn check_duration(duration: Time) -> Result<()> {
    if !(Time::from_millis(100)..=LONGEST).contains(&duration) {
        return refuse!("That is no duration for comparing clocks: give 100ms to 10h.");
    }
    Ok(())
}

/// `latches` has an entry for each open port.
pub fn compare(
    duration: Time,
    latches: Vec<Option<&mut Box<dyn StampLatch>>>,
    state: &JobState,
    clock: &impl Clock,
) -> Vec<Comparison> {
    let (start, epoch) = (clock.now(), clock.stamp());
    let mut others: Vec<(_, Box<dyn FnMut() -> Time>)> = Vec::new();
    let comparison = |port| Comparison { port, readings: Vec::with_capacity(ROUNDS as usize) };
    // A simulation has no system time of its own.
    if !clock.is_virtual() {
        others.push((comparison(None), Box::new(|| clock.stamp() - epoch)));
    }
    for (port, latch) in latches.into_iter().enumerate() {
        // DPDK cannot say whether a port has a clock, other than by failing to start it.
        let Some(latch) = latch else { continue };
        if latch.start().is_ok() {
            let origin = latch.clock();
            others.push((comparison(Some(port)), Box::new(move || latch.clock() - origin)));
        }
    }
    for round in 1..=ROUNDS {
        let due = start + duration / ROUNDS * round + dither(round);
        while clock.now() < due && !state.is_stopped() {
            clock.doze(due);
        }
        if state.is_stopped() {
            break;
        }
        for (comparison, read) in &mut others {
            let (middle, reading, width) = bracket(|| clock.now() - start, read);
            comparison.readings.push((middle, reading, width / 2));
        }
    }
    others.into_iter().map(|(comparison, _)| comparison).collect()
}
