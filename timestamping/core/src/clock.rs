//! The clock that a hot loop runs on: the real one, or a simulation's.

use nix::time::{ClockId, clock_gettime};

use crate::Time;

pub trait Clock {
    /// Steady time, for deadlines.
    fn now(&self) -> Time;

    /// The time base of software timestamps, which need not be steady.
    fn stamp(&self) -> Time;

    /// Returns the first reading at or after `deadline`.
    fn spin_until(&self, deadline: Time) -> Time;

    /// The caller has only polling to do before `deadline`. May return at once.
    fn idle(&self, deadline: Time);

    /// As `idle`, where polling may wait for a fraction of a millisecond.
    fn doze(&self, deadline: Time);

    /// How much time `idle` has skipped so far. A loop that looks for its own stalls leaves it out.
    #[inline]
    fn skipped(&self) -> Time {
        Time::ZERO
    }

    /// Virtual time passes only through calls, so one thread must do all and never block.
    fn is_virtual(&self) -> bool {
        false
    }
}

fn read(clock: ClockId) -> Time {
    let reading = clock_gettime(clock).expect("Linux has this clock");
    Time::from_nanos(reading.tv_sec() * 1_000_000_000 + reading.tv_nsec())
}

/// The date. The kernel timestamps packets with this clock, so software timestamps use it too.
#[inline]
pub fn system_time() -> Time {
    read(ClockId::CLOCK_REALTIME)
}

/// The date without leap seconds, by which the kernel launches frames.
pub fn atomic_time() -> Time {
    read(ClockId::CLOCK_TAI)
}

/// Runs at the system time's rate, but is never stepped.
pub fn monotonic_time() -> Time {
    read(ClockId::CLOCK_MONOTONIC)
}

/// The oscillator as the kernel measured it, with no NTP correction.
pub fn raw_time() -> Time {
    read(ClockId::CLOCK_MONOTONIC_RAW)
}

/// Reads `inner` between two readings of `outer`, and keeps the tightest of several tries.
///
/// Returns the middle of the `outer` pair, `inner`'s reading, and the pair's width.
pub fn bracket<T>(outer: impl Fn() -> Time, mut inner: impl FnMut() -> T) -> (Time, T, Time) {
    let tries = (0..32).map(|_| {
        let (before, reading, after) = (outer(), inner(), outer());
        (before + (after - before) / 2, reading, after - before)
    });
    tries.min_by_key(|&(_, _, width)| width).expect("there are tries")
}

/// As `bracket`, where the width is of no interest.
pub fn read_together<T>(outer: impl Fn() -> Time, inner: impl Fn() -> T) -> (Time, T) {
    let (middle, reading, _) = bracket(outer, inner);
    (middle, reading)
}
