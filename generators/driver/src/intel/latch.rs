//! The PTP clock, and the one timestamp that it keeps for each direction.

use std::sync::Arc;

use gaplab_timestamping::Time;
use gaplab_timestamping::probe::PTP_PORT;

use super::nic::Nic;
use crate::{Hardware, Latched, Result, StampLatch};

const VALID: u32 = 1 << 0;
const ENABLE: u32 = 1 << 4;
const VERSION_2_ON_LAYER_2_AND_UDP: u32 = 0x4;
/// Tagged or not, into a trailer.
const EVERY_FRAME: u32 = 0xFF80_0008;

/// Each pair is a low word and a high one.
pub(super) struct LatchRegisters {
    pub clock: [u32; 2],
    pub tx_control: u32,
    pub tx_stamp: [u32; 2],
    pub rx_control: u32,
    pub rx_stamp: [u32; 2],
    pub rx_sequence: u32,
    /// Has Sync frames on layer 2 and to this UDP port latch the clock.
    pub set_filters: fn(&dyn Hardware, u16),
}

#[derive(Clone, Copy)]
pub(super) enum ClockFormat {
    /// One 64-bit counter that gains `increment` each `tick`, once `start` is written.
    Binary { tick: Time, increment: u64, start: (u32, u32) },
    /// Seconds and nanoseconds. The register `residue` must be read first.
    Decimal { residue: u32, stop: (u32, u32) },
}

pub(super) struct Latch {
    nic: Arc<Nic>,
    registers: &'static LatchRegisters,
    clock_format: ClockFormat,
    /// The last reading of the clock, and the time that it stood for.
    last_reading: u64,
    last_time: Time,
}

impl Latch {
    pub fn new(
        nic: &Arc<Nic>,
        registers: &'static LatchRegisters,
        clock_format: ClockFormat,
    ) -> Box<Latch> {
        Box::new(Latch {
            nic: Arc::clone(nic),
            registers,
            clock_format,
            last_reading: 0,
            last_time: Time::ZERO,
        })
    }

    fn read_clock(&self) -> u64 {
        let hw = self.nic.hardware();
        if let ClockFormat::Decimal { residue, .. } = self.clock_format {
            hw.read(residue);
        }
        self.join(self.registers.clock.map(|register| hw.read(register)))
    }

    fn join(&self, [low, high]: [u32; 2]) -> u64 {
        match self.clock_format {
            ClockFormat::Binary { .. } => u64::from(high) << 32 | u64::from(low),
            ClockFormat::Decimal { .. } => u64::from(high) * 1_000_000_000 + u64::from(low),
        }
    }

    fn between(&self, earlier: u64, later: u64) -> Time {
        match self.clock_format {
            ClockFormat::Binary { tick, increment, .. } => {
                tick * later.wrapping_sub(earlier) / increment
            }
            ClockFormat::Decimal { .. } => Time::from_nanos(later.wrapping_sub(earlier) as i64),
        }
    }

    /// Counts back from the present, so that timestamps and the clock can never wrap apart.
    fn time_of(&mut self, stamp: [u32; 2]) -> Time {
        let now = self.clock();
        now - self.between(self.join(stamp), self.last_reading)
    }
}

impl StampLatch for Latch {
    fn start(&mut self) -> Result<()> {
        let (hw, registers) = (self.nic.hardware(), self.registers);
        match self.clock_format {
            ClockFormat::Binary { start: (register, value), .. } => hw.write(register, value),
            ClockFormat::Decimal { stop: (register, bit), .. } => hw.clear(register, bit),
        }
        (registers.set_filters)(hw, PTP_PORT);
        hw.write(registers.tx_control, ENABLE);
        let all = self.nic.options.port.stamps_all();
        let frames = if all { EVERY_FRAME } else { VERSION_2_ON_LAYER_2_AND_UDP };
        hw.write(registers.rx_control, ENABLE | frames);
        for freeing in [registers.tx_stamp[1], registers.rx_sequence, registers.rx_stamp[1]] {
            hw.read(freeing);
        }
        self.last_time = Time::ZERO;
        self.last_reading = match self.clock_format {
            ClockFormat::Binary { .. } => self.read_clock(),
            // From the counter's own zero, as the timestamps in trailers are.
            ClockFormat::Decimal { .. } => 0,
        };
        Ok(())
    }

    fn clock(&mut self) -> Time {
        let reading = self.read_clock();
        self.last_time += self.between(self.last_reading, reading);
        self.last_reading = reading;
        self.last_time
    }

    fn take_sent(&mut self) -> Option<Latched> {
        let (hw, registers) = (self.nic.hardware(), self.registers);
        if hw.read(registers.tx_control) & VALID == 0 {
            return None;
        }
        let stamp = registers.tx_stamp.map(|register| hw.read(register));
        Some(Latched { time: self.time_of(stamp), sequence: None })
    }

    fn take_received(&mut self) -> Option<Latched> {
        let (hw, registers) = (self.nic.hardware(), self.registers);
        if hw.read(registers.rx_control) & VALID == 0 {
            return None;
        }
        // The chip frees the latch at the high word, and QEMU at the sequence id.
        let order = [registers.rx_stamp[0], registers.rx_sequence, registers.rx_stamp[1]];
        let [low, sequence, high] = order.map(|register| hw.read(register));
        let sequence = Some(((sequence >> 16) as u16).swap_bytes().into());
        Some(Latched { time: self.time_of([low, high]), sequence })
    }
}
