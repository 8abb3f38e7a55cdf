//! The CPU's cycle counter as a clock. Its frequency is measured, never taken on trust.
#![allow(unsafe_code)]

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::Time;
use crate::clock::{Clock, monotonic_time, raw_time, read_together, system_time};

/// Long enough for about one part per million, given readings good to tens of nanoseconds.
const MEASURING_TIME: Duration = Duration::from_millis(30);
const DOZE: Duration = Duration::from_micros(200);

#[inline]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: RDTSC only reads a counter, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_rdtsc()
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets user space read the virtual counter, and reading it has no effect.
    unsafe {
        let ticks: u64;
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
        ticks
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TscClock {
    origin_ticks: u64,
    origin_raw: Time,
    period: Time,
}

impl TscClock {
    pub fn measure() -> TscClock {
        let (origin_raw, origin_ticks) = read_together(raw_time, ticks);
        std::thread::sleep(MEASURING_TIME);
        TscClock::measured_since(origin_raw, origin_ticks)
    }

    /// The same clock with its frequency measured over all the time since `measure`.
    pub fn refined(&self) -> TscClock {
        TscClock::measured_since(self.origin_raw, self.origin_ticks)
    }

    fn measured_since(origin_raw: Time, origin_ticks: u64) -> TscClock {
        let (raw, ticks) = read_together(raw_time, ticks);
        let period = (raw - origin_raw) / ticks.wrapping_sub(origin_ticks).max(1);
        TscClock { origin_ticks, origin_raw, period }
    }

    pub fn hertz(&self) -> f64 {
        1e9 / self.period.nanos_f64()
    }

    /// Starts to watch this clock and the system time for a fault.
    pub fn watch(&self) -> ClockWatch {
        let (raw, tsc) = read_together(raw_time, || self.now());
        ClockWatch { clock: *self, raw, tsc, system_lead: system_lead() }
    }
}

impl Clock for TscClock {
    #[inline]
    fn now(&self) -> Time {
        self.period * ticks().wrapping_sub(self.origin_ticks)
    }

    #[inline]
    fn stamp(&self) -> Time {
        system_time()
    }

    #[inline]
    fn spin_until(&self, deadline: Time) -> Time {
        // No PAUSE here: it takes longer than a reading, and may exit to a hypervisor.
        loop {
            let now = self.now();
            if now >= deadline {
                return now;
            }
        }
    }

    #[inline]
    fn idle(&self, _deadline: Time) {}

    fn doze(&self, _deadline: Time) {
        std::thread::sleep(DOZE);
    }
}

fn system_lead() -> Time {
    let (monotonic, system) = read_together(monotonic_time, system_time);
    system - monotonic
}

pub struct ClockWatch {
    clock: TscClock,
    raw: Time,
    tsc: Time,
    system_lead: Time,
}

/// How the clocks behaved while they were watched.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct ClockReport {
    pub tsc_hz: f64,
    pub watched_ns: Time,
    /// How far the counter ran ahead of the raw monotonic clock.
    pub tsc_error_ns: Time,
    /// How far somebody moved the system time.
    pub step_ns: Time,
}

impl ClockWatch {
    pub fn finish(self) -> ClockReport {
        let (raw, tsc) = read_together(raw_time, || self.clock.now());
        ClockReport {
            tsc_hz: self.clock.hertz(),
            watched_ns: raw - self.raw,
            tsc_error_ns: (tsc - self.tsc) - (raw - self.raw),
            step_ns: system_lead() - self.system_lead,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_frequency_shows_at_the_end() {
        let right = TscClock::measure();
        let wrong = TscClock { period: right.period * 2, ..right };
        let watches = [right.watch(), wrong.watch()];
        std::thread::sleep(Duration::from_millis(20));
        let [right, wrong] = watches.map(|watch| {
            let report = watch.finish();
            report.tsc_error_ns.nanos_f64() / report.watched_ns.nanos_f64()
        });
        assert!(right.abs() < 0.01, "{right}");
        assert!((wrong - 1.0).abs() < 0.02, "{wrong}");
    }
}
