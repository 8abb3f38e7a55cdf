//! The PTP clock, which drifts and moves on every other tick, and its two single latches.

use gaplab_driver::intel::ixgbe_registers::*;
use gaplab_timestamping::Time;

const VALID: u32 = 1 << 0;
const ENABLE: u32 = 1 << 4;
const ALSO_UDP: u32 = 0x4;
/// The chip does not timestamp smaller frames over UDP.
const SMALLEST_UDP: usize = 80;

#[derive(Clone, Copy)]
struct Latched {
    at: Time,
    value: u64,
    sequence: u16,
}

pub(super) struct PtpClock {
    tick: Time,
    drift: f64,
    /// The counter's value at its start, which also sets the phase of its steps.
    first: u64,
    /// When it started, and what it gains in a tick.
    running: Option<(Time, u64)>,
    /// Reading the clock's low word freezes its high one.
    frozen_high: u32,
    sent: Option<Latched>,
    received: Option<Latched>,
}

impl PtpClock {
    pub fn new(link_bps: u64, drift_ppm: f64, first: u64) -> PtpClock {
        let tick = Time::from_picos(if link_bps == 1_000_000_000 { 64_000 } else { 6_400 });
        let drift = drift_ppm * 1e-6;
        PtpClock { tick, drift, first, running: None, frozen_high: 0, sent: None, received: None }
    }

    pub fn reset(&mut self) {
        (self.running, self.sent, self.received) = (None, None, None);
    }

    pub fn start(&mut self, timinca: u32, now: Time) {
        let phase = self.tick * (self.first % 2_000) / 1_000;
        let increment = u64::from(timinca & 0xFF_FFFF) / u64::from(timinca >> 24).max(1);
        self.running = Some((now - phase, increment));
    }

    fn value(&self, at: Time) -> u64 {
        let Some((since, increment)) = self.running else { return self.first };
        let own_time = at - since + Time::from_nanos_f64((at - since).nanos_f64() * self.drift);
        let steps = own_time.steps_of(self.tick * 2) as u64;
        self.first.wrapping_add(steps.wrapping_mul(2 * increment))
    }

    pub fn latch_sent(&mut self, control: u32, at: Time) {
        if control & ENABLE != 0 && self.sent.is_none() {
            self.sent = Some(Latched { at, value: self.value(at), sequence: 0 });
        }
    }

    /// Returns whether this frame, given with its FCS, took the latch.
    pub fn latch_received(
        &mut self,
        [control, by_type, by_port]: [u32; 3],
        frame: &[u8],
        at: Time,
    ) -> bool {
        let number = |at: usize| u32::from(u16::from_be_bytes([frame[at], frame[at + 1]]));
        let is_udp = number(12) == 0x0800 && frame[23] == 17 && frame.len() >= SMALLEST_UDP;
        let header = if by_type == ETQF_STAMP_PTP && number(12) == by_type & 0xFFFF {
            &frame[14..]
        } else if control & ALSO_UDP != 0 && is_udp && number(36) == by_port >> 16 {
            &frame[42..]
        } else {
            return false;
        };
        let matches = header[0] & 0xF == (by_port >> 8) as u8 && header[1] & 0xF == 2;
        let takes = control & ENABLE != 0 && matches && self.received.is_none();
        if takes {
            let sequence = u16::from_le_bytes([header[30], header[31]]);
            self.received = Some(Latched { at, value: self.value(at), sequence });
        }
        takes
    }

    /// `stored` is the answer for any register that is not the clock's.
    pub fn read(&mut self, register: u32, stored: u32, now: Time) -> u32 {
        let valid = |latch: Option<Latched>| {
            if latch.is_some_and(|latched| latched.at <= now) { VALID } else { 0 }
        };
        let value = |latch: Option<Latched>| latch.map_or(0, |latched| latched.value);
        match register {
            SYSTIML => {
                self.frozen_high = (self.value(now) >> 32) as u32;
                self.value(now) as u32
            }
            SYSTIMH => self.frozen_high,
            TSYNCTXCTL => stored | valid(self.sent),
            TSYNCRXCTL => stored | valid(self.received),
            TXSTMPL => value(self.sent) as u32,
            RXSTMPL => value(self.received) as u32,
            TXSTMPH => (value(self.sent.take()) >> 32) as u32,
            RXSTMPH => (value(self.received.take()) >> 32) as u32,
            RXSATRH => self.received.map_or(0, |latched| u32::from(latched.sequence) << 16),
            _ => stored,
        }
    }
}
