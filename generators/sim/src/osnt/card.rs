//! An OSNT-SUME card at its registers: timestamps, filter, cutter, counters and the replay engine.

use std::collections::{HashMap, VecDeque};

use gaplab_driver::osnt::LINK_BPS;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE, fcs, wire_time};

use crate::stages::WireFrame;

const CYCLE: Time = Time::from_picos(6_400);
/// The counter gains this much, in 2^-32 s, on each cycle on which it does not rest.
const STEP: u64 = 28;
/// It rests for a cycle each time that a 32-bit accumulator, fed this, overflows.
const REST_RATE: u128 = 80_032_704;
/// The card moves one frame at a time to its host. No rate is published, so this one is a guess.
const HOST_TRANSFER: Time = Time::from_micros(4);
const HOST_QUEUE_BYTES: usize = 9_000;
const HASH_BYTES: usize = 16;
/// The generator has an oscillator of its own, which a real capture shows to be this much faster.
const DELAY_TICK_NS: f64 = 6.25 * (1.0 - 24.2e-6);

const STATISTICS: u32 = 0x7500_0000;
const DROP_ALL: u32 = 1 << 8;
const FILTER: u32 = 0x7500_8000;
const CUTTER: u32 = 0x77A0_0000;
const CLOCK: u32 = 0x78A0_0000;
const MAC: u32 = 0x7900_0000;
const REPLAY: u32 = 0x7600_0000;
const DELAY: u32 = 0x7660_0000;
const PORTS: usize = 4;

#[derive(Default)]
struct CardPort {
    at_mac: u32,
    good: u32,
    /// Each frame with the time at which the host has it.
    to_host: VecDeque<(Time, Vec<u8>)>,
    trace: Vec<Vec<u8>>,
    is_loaded: bool,
    replay: Option<NextFrame>,
}

/// The frame of the trace that the generator sends next.
#[derive(Clone, Copy)]
struct NextFrame {
    /// It counts on through the trace's passes.
    index: usize,
    first_bit: Time,
}

/// A frame in the card's one queue to the host.
struct Transfer {
    done_at: Time,
    len: usize,
}

/// It starts as OSNT's own command leaves it: no rule, no timestamps, and all traffic held back.
pub(crate) struct Card {
    pub drift: f64,
    pub host_keeps_up: bool,
    zeroed_at: Time,
    registers: HashMap<u32, u32>,
    rules: [[u32; 8]; 16],
    ports: [CardPort; PORTS],
    queued: VecDeque<Transfer>,
}

impl Default for Card {
    fn default() -> Card {
        Card {
            drift: 0.0,
            host_keeps_up: false,
            zeroed_at: Time::ZERO,
            registers: [(STATISTICS, DROP_ALL)].into(),
            rules: [[u32::MAX; 8]; 16],
            ports: Default::default(),
            queued: VecDeque::new(),
        }
    }
}

/// The port that `address` belongs to, if it is that port's copy of the register at `first`.
fn port_of(address: u32, first: u32, stride: u32) -> Option<usize> {
    (0..PORTS).find(|&port| address == first + stride * port as u32)
}

impl Card {
    fn get(&self, first: u32, stride: u32, port: usize) -> u32 {
        self.registers.get(&(first + stride * port as u32)).copied().unwrap_or(0)
    }

    pub fn read(&self, address: u32) -> u32 {
        let good = port_of(address, STATISTICS + 8, 4).map(|port| self.ports[port].good);
        let at_mac = port_of(address, MAC + 8, 0x2000).map(|port| self.ports[port].at_mac);
        good.or(at_mac).unwrap_or(self.get(address, 0, 0))
    }

    pub fn write(&mut self, address: u32, value: u32, now: Time) {
        let rises = self.registers.insert(address, value).unwrap_or(0) & 1 < value & 1;
        let rule = value as usize % self.rules.len();
        match address {
            STATISTICS if rises => self.ports.iter_mut().for_each(|port| port.good = 0),
            CLOCK if value & 2 != 0 => self.zeroed_at = now,
            MAC => self.ports.iter_mut().for_each(|port| port.at_mac = 0),
            REPLAY if rises => {
                for port in &mut self.ports {
                    (port.trace, port.is_loaded, port.replay) = (Vec::new(), false, None);
                }
            }
            _ if address == FILTER + 0x20 => {
                self.rules[rule] = std::array::from_fn(|word| self.get(FILTER, 4, word));
            }
            _ if address == FILTER + 0x24 => {
                self.registers.extend((FILTER..).step_by(4).zip(self.rules[rule]));
            }
            _ => {}
        }
        if let Some(port) = port_of(address, REPLAY + 0x54, 4).filter(|_| rises) {
            self.ports[port].is_loaded = true;
        }
        if let Some(port) = port_of(address, REPLAY + 4, 4).filter(|_| rises) {
            self.ports[port].replay =
                self.ports[port].is_loaded.then_some(NextFrame { index: 0, first_bit: now });
        }
    }

    fn counter(&self, at: Time) -> u64 {
        let at = (at - self.zeroed_at).max(Time::ZERO);
        let cycles =
            (at + Time::from_nanos_f64(at.nanos_f64() * self.drift)).steps_of(CYCLE) as u128;
        let rests = cycles * REST_RATE / ((1 << 32) + REST_RATE);
        STEP * (cycles - rests) as u64
    }

    fn passes(&self, frame: &[u8]) -> bool {
        let word = |at: usize| u32::from_be_bytes(std::array::from_fn(|n| frame[at + n]));
        let fields = match frame[12..14] {
            [8, 0] => [word(26), word(30), word(34).rotate_left(16), frame[23].into()],
            _ => [0; 4],
        };
        let matches = |rule: &[u32; 8]| {
            rule.chunks(2).zip(fields).all(|(pair, field)| (pair[0] ^ field) & pair[1] == 0)
        };
        self.get(STATISTICS, 0, 0) & DROP_ALL == 0 && self.rules.iter().any(matches)
    }

    fn cut(&self, frame: &mut Vec<u8>) {
        let kept = self.get(CUTTER + 12, 0, 0) as usize;
        if self.get(CUTTER, 0, 0) & 1 != 0 && frame.len() > kept + HASH_BYTES {
            let mut hash = [0; HASH_BYTES];
            frame.drain(kept..).zip(kept..).for_each(|(byte, at)| hash[at % HASH_BYTES] ^= byte);
            frame.extend(hash);
        }
    }

    /// `on_wire` has the time at the MAC.
    pub fn arrive(&mut self, port: usize, on_wire: &WireFrame) {
        let is_good = on_wire.is_good && on_wire.bytes.len() >= MIN_SIZE;
        let counters = &mut self.ports[port];
        counters.at_mac = counters.at_mac.wrapping_add(1);
        counters.good = counters.good.wrapping_add(is_good.into());
        if !is_good {
            return;
        }
        let mut frame = on_wire.bytes[..on_wire.bytes.len() - FCS_LEN].to_vec();
        if let Some(word) = (self.get(MAC + 0x1050, 0x2000, port) as usize).checked_sub(1) {
            let stamp = self.counter(on_wire.first_bit).to_le_bytes();
            frame.iter_mut().skip(8 * word).zip(stamp).for_each(|(byte, stamp)| *byte = stamp);
        }
        if !self.passes(&frame) {
            return;
        }
        self.cut(&mut frame);
        let mut at_host = on_wire.first_bit + on_wire.wire_time;
        if !self.host_keeps_up {
            self.queued.retain(|waiting| waiting.done_at > on_wire.first_bit);
            if self.queued.iter().map(|waiting| waiting.len).sum::<usize>() + frame.len()
                > HOST_QUEUE_BYTES
            {
                return;
            }
            at_host = self.queued.back().map_or(at_host, |last| last.done_at.max(at_host))
                + HOST_TRANSFER;
            self.queued.push_back(Transfer { done_at: at_host, len: frame.len() });
        }
        self.ports[port].to_host.push_back((at_host, frame));
    }

    pub fn next_event(&self) -> Time {
        let times = self.ports.iter().flat_map(|port| {
            [
                port.to_host.front().map(|&(at_host, _)| at_host),
                port.replay.map(|next| next.first_bit),
            ]
        });
        times.flatten().min().unwrap_or(Time::NEVER)
    }

    pub fn deliver(&mut self, port: usize, now: Time) -> Option<(Time, Vec<u8>)> {
        let waiting = &mut self.ports[port].to_host;
        let &(at_host, _) = waiting.front()?;
        if at_host <= now { waiting.pop_front() } else { None }
    }

    /// Keeps a frame from the host, if the port is being loaded and its memory has room.
    pub fn load(&mut self, port: usize, frame: &[u8]) {
        let words =
            self.get(REPLAY + 0x28, 8, port).saturating_sub(self.get(REPLAY + 0x24, 8, port));
        let needed = (self.ports[port].trace.len() + 1) * (frame.len().div_ceil(32) + 1);
        if self.get(REPLAY + 0x44, 4, port) == 1
            && !self.ports[port].is_loaded
            && needed <= words as usize
        {
            self.ports[port].trace.push([frame, &fcs(frame)].concat());
        }
    }

    /// The next frame that the generator has sent by `now`.
    pub fn fetch<'a>(
        &mut self,
        port: usize,
        now: Time,
        out: &'a mut Vec<u8>,
    ) -> Option<WireFrame<'a>> {
        let NextFrame { index, first_bit } =
            self.ports[port].replay.filter(|next| next.first_bit <= now)?;
        let passes = self.get(REPLAY + 0x14, 4, port) as usize;
        let ticks = self.get(DELAY + 0xC, 0x10, port) * self.get(DELAY + 4, 0x10, port).min(1);
        let CardPort { trace, replay, .. } = &mut self.ports[port];
        *replay = None;
        out.clone_from(
            trace.get(index % trace.len().max(1)).filter(|_| index < passes * trace.len())?,
        );
        let wire_time = wire_time(out.len(), LINK_BPS);
        let gap = wire_time.max(Time::from_nanos_f64(f64::from(ticks) * DELAY_TICK_NS));
        *replay = Some(NextFrame { index: index + 1, first_bit: first_bit + gap });
        Some(WireFrame::new(first_bit, wire_time, out, true))
    }
}
