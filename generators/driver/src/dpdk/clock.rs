//! A DPDK port's two kinds of clock: PTP's with its latches, and a counter of unknown unit.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use gaplab_timestamping::Time;
use gaplab_timestamping::clock::{raw_time, read_together};
use nix::errno::Errno;

use super::Device;
use crate::{Latched, Result, StampLatch, refuse};

const MEASURING_TIME: Duration = Duration::from_millis(200);

/// A reading of the counter, and the length of its tick.
#[derive(Clone, Copy)]
pub(super) struct TickCounter {
    first: u64,
    tick: Time,
}

impl TickCounter {
    pub fn time_of(self, ticks: u64) -> Time {
        self.tick * ticks.wrapping_sub(self.first)
    }

    pub fn ticks_at(self, time: Time) -> u64 {
        self.first.wrapping_add_signed(time.steps_of(self.tick))
    }
}

impl Device {
    fn ticks(&self) -> Option<u64> {
        let mut ticks = 0;
        // SAFETY: the handle is open.
        (unsafe { (self.shim.call.ticks)(self.handle, &mut ticks) } == 0).then_some(ticks)
    }

    /// DPDK says neither the counter's unit nor its start, so the unit is measured.
    pub(super) fn counter(&self) -> Option<TickCounter> {
        *self.counter.get_or_init(|| {
            let (then, first) = read_together(raw_time, || self.ticks());
            let first = first?;
            std::thread::sleep(MEASURING_TIME);
            let (now, last) = read_together(raw_time, || self.ticks());
            let ticks = last?.checked_sub(first).filter(|&ticks| ticks > 0)?;
            Some(TickCounter { first, tick: (now - then) / ticks })
        })
    }

    pub(super) fn counter_time(&self) -> Option<Time> {
        Some(self.counter()?.time_of(self.ticks()?))
    }
}

#[derive(Clone, Copy)]
enum ClockReading {
    Now,
    Departure,
    Arrival,
}

pub(super) struct Timesync {
    pub device: Arc<Device>,
    /// The timestamps come with the frames, and go by the counter if there is one.
    pub stamps_all: bool,
}

impl Timesync {
    fn read(&self, moment: ClockReading) -> Option<Time> {
        let (device, mut nanos) = (&self.device, 0);
        // SAFETY: the handle is open.
        let status =
            unsafe { (device.shim.call.timesync)(device.handle, moment as u8, &mut nanos) };
        (status == 0).then_some(Time::from_nanos(nanos))
    }

    fn counts_ticks(&self) -> bool {
        self.stamps_all && self.device.counter().is_some()
    }
}

impl StampLatch for Timesync {
    fn start(&mut self) -> Result<()> {
        // SAFETY: the handle is open.
        match unsafe { (self.device.shim.call.start_timesync)(self.device.handle) } {
            status if status == 0 || self.counts_ticks() => Ok(()),
            status => refuse!(
                "DPDK cannot start this port's clock ({}): use --stamps software.",
                Errno::from_raw(-status).desc()
            ),
        }
    }

    fn clock(&mut self) -> Time {
        let now = if self.counts_ticks() {
            self.device.counter_time()
        } else {
            self.read(ClockReading::Now)
        };
        now.unwrap_or_default()
    }

    /// A departure is on the PTP clock, which must not be mixed with the counter.
    fn take_sent(&mut self) -> Option<Latched> {
        let time = self.read(ClockReading::Departure).filter(|_| !self.counts_ticks())?;
        Some(Latched { time, sequence: None })
    }

    fn take_received(&mut self) -> Option<Latched> {
        Some(Latched { time: self.read(ClockReading::Arrival)?, sequence: None })
    }
}
