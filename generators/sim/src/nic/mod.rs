//! A register-level model of the 82599, with the behaviour that Emmerich's dissertation measured.

mod receive;
mod rules;
mod stamps;
mod transmit;

use std::collections::VecDeque;
use std::fs::File;
use std::mem::take;

use gaplab_driver::intel::descriptor::*;
use gaplab_driver::intel::ixgbe_registers::*;
use gaplab_timestamping::Time;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rustc_hash::FxHashMap;

use crate::PortSpec;
use crate::memory::Memory;
use receive::Arrival;
use stamps::PtpClock;

const QUEUES: usize = 16;
const RESET_TIME: Time = Time::from_millis(1);
const EEPROM_TIME: Time = Time::from_millis(10);
const LINK_TIME: Time = Time::from_millis(120);
const QUEUE_START_TIME: Time = Time::from_micros(2);
/// A DMA takes this long, and up to the jitter more.
const DMA_TIME: Time = Time::from_nanos(600);
const DMA_JITTER_PS: i64 = 200_000;
const CLEAR_ON_READ: [u32; 8] = [CRCERRS, MSPDC, RFC, ROC, MPC, QPRDC, LXOFFRXCNT, EICR];

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Rx,
    Tx,
}

/// A write to a transmit queue's tail.
struct Doorbell {
    /// When the chip has fetched its descriptors.
    fetched_at: Time,
    tail: u32,
}

#[derive(Default)]
struct Queue {
    ring: u64,
    size: u32,
    head: u32,
    /// Of a receive queue. A transmit queue's is in its doorbells.
    tail: u32,
    on_since: Option<Time>,
    doorbells: VecDeque<Doorbell>,
    limiter: transmit::Limiter,
}

impl Queue {
    fn descriptor(&self) -> u64 {
        self.ring + u64::from(self.head) * BYTES as u64
    }
}

pub(crate) struct Nic82599 {
    pub memory: Memory,
    pub vectors: Vec<File>,
    /// The first thing that a driver did wrong. After it, the chip is dead.
    pub fault: Option<String>,
    /// From when it sends no more, and stores no more.
    pub transmit_hang: Option<Time>,
    pub receive_hang: Option<Time>,
    index: usize,
    /// The speed that it reports, and the wire's true speed.
    link_bps: u64,
    wire_bps: u64,
    phy_delay: Time,
    random: Xoshiro256PlusPlus,
    registers: FxHashMap<u32, u32>,
    reset_at: Time,
    laser_on_since: Option<Time>,
    rx: [Queue; QUEUES],
    tx: [Queue; QUEUES],
    /// Queues above this have never been on.
    tx_in_use: usize,
    ptp: PtpClock,
    /// The wire has been busy without a break since this time, for this many bytes.
    burst_start: Time,
    burst_bytes: u64,
    /// The end of that burst, and what TXPBSIZE holds of the wire's time. Each takes a long division.
    wire_free_at: Time,
    tx_buffer_time: Time,
    arrivals: VecDeque<Arrival>,
    bytes_on_chip: usize,
    /// GPRC and QPRC, which change too often to be looked up.
    good_frames: u32,
    stored_frames: u32,
}

fn locate(register: u32) -> Option<(Direction, usize, u32)> {
    [(Direction::Rx, RX_QUEUES), (Direction::Tx, TX_QUEUES)].into_iter().find_map(
        |(direction, base)| {
            let offset = register.checked_sub(base)?;
            let queue = (offset / QUEUE_STRIDE) as usize;
            (queue < QUEUES).then_some((direction, queue, offset % QUEUE_STRIDE))
        },
    )
}

pub(crate) fn is_doorbell(register: u32) -> bool {
    matches!(locate(register), Some((Direction::Tx, _, TAIL)))
}

impl Nic82599 {
    pub fn new(index: usize, link_bps: u64, spec: &PortSpec, seed: u64) -> Nic82599 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed ^ (index as u64) << 56);
        let mut nic = Nic82599 {
            memory: Memory::default(),
            vectors: Vec::new(),
            fault: None,
            transmit_hang: None,
            receive_hang: None,
            index,
            link_bps,
            wire_bps: (link_bps as f64 * spec.wire_speed).round() as u64,
            phy_delay: spec.phy_delay_ns,
            ptp: PtpClock::new(link_bps, spec.drift_ppm, random.random()),
            random,
            registers: FxHashMap::default(),
            reset_at: Time::ZERO,
            // As Linux leaves it.
            laser_on_since: None,
            rx: Default::default(),
            tx: Default::default(),
            tx_in_use: 0,
            burst_start: Time::ZERO,
            burst_bytes: 0,
            wire_free_at: Time::ZERO,
            tx_buffer_time: Time::ZERO,
            arrivals: VecDeque::new(),
            bytes_on_chip: 0,
            good_frames: 0,
            stored_frames: 0,
        };
        nic.reset(-Time::from_seconds(1));
        nic.registers.insert(EIMS, 0xFFFF);
        nic
    }

    fn reset(&mut self, now: Time) {
        (self.reset_at, self.tx_buffer_time) = (now, Time::ZERO);
        (self.rx, self.tx, self.tx_in_use) = (Default::default(), Default::default(), 0);
        self.ptp.reset();
        self.registers = FxHashMap::from_iter([
            (HLREG0, HLREG0_TX_CRC | HLREG0_STRIP_CRC | HLREG0_TX_PAD),
            (MAXFRS, 1_518 << 16),
            // As the EEPROMs of some cards have it.
            (AUTOC2, AUTOC2_LINK_OFF),
            (RDRXCTL, 1 << 20),
            (RXMTRL, 0x319 << 16),
            (RAL, u32::from_le_bytes([0x02, 0x67, 0x61, 0x70])),
            (RAH, 1 << 31 | (self.index as u32) << 8 | 0x51),
        ]);
    }

    /// Ends its hangs. What it kept on the chip is gone, and what is in its ring leaves from `now`.
    pub fn recover(&mut self, now: Time) {
        if self.transmit_hang.take().is_some() && self.wire_free_at < now {
            (self.burst_start, self.burst_bytes, self.wire_free_at) = (now, 0, now);
        }
        (self.receive_hang, self.bytes_on_chip) = (None, 0);
    }

    /// How many buffers this write would give to a receive ring.
    pub fn buffers_given(&self, register: u32, value: u32) -> u32 {
        match locate(register) {
            Some((Direction::Rx, index, TAIL)) if self.rx[index].size > 0 => {
                value.wrapping_sub(self.rx[index].tail) % self.rx[index].size
            }
            _ => 0,
        }
    }

    fn get(&self, register: u32) -> u32 {
        self.registers.get(&register).copied().unwrap_or(0)
    }

    fn has(&self, register: u32, bits: u32) -> bool {
        self.get(register) & bits == bits
    }

    fn count(&mut self, counter: u32) {
        let value = self.registers.entry(counter).or_default();
        *value = value.saturating_add(1);
    }

    fn record_fault(&mut self, fault: impl Into<String>) {
        self.fault.get_or_insert(fault.into());
    }

    fn dma_time(&mut self) -> Time {
        DMA_TIME + Time::from_picos(self.random.random_range(0..DMA_JITTER_PS))
    }

    fn may_use_memory(&self) -> bool {
        self.fault.is_none() && !self.has(CTRL, CTRL_STOP_MASTERING)
    }

    fn link_is_up(&self, now: Time) -> bool {
        self.laser_on_since.is_some_and(|since| now >= since.max(self.reset_at) + LINK_TIME)
    }

    fn queue(&mut self, direction: Direction, index: usize) -> &mut Queue {
        &mut (if direction == Direction::Rx { &mut self.rx } else { &mut self.tx })[index]
    }

    pub fn read(&mut self, register: u32, now: Time) -> u32 {
        self.check_access(now);
        let bit = |bits: u32, on: bool| if on { bits } else { 0 };
        let (stored, ready) = (self.get(register), now >= self.reset_at + EEPROM_TIME);
        if let Some((direction, index, offset)) = locate(register).filter(|_| register != QPRC) {
            let queue = self.queue(direction, index);
            let is_on = queue.on_since.is_some_and(|since| now >= since);
            return match offset {
                HEAD => queue.head,
                QUEUE_CONTROL => stored & !QUEUE_ENABLE | bit(QUEUE_ENABLE, is_on),
                _ => stored,
            };
        }
        match register {
            GPRC => take(&mut self.good_frames),
            QPRC => take(&mut self.stored_frames),
            STATUS => bit(STATUS_MASTERING, !self.has(CTRL, CTRL_STOP_MASTERING)),
            ESDP => bit(ESDP_LASER_OFF, self.laser_on_since.is_none()),
            EEC => bit(EEC_AUTO_READ_DONE, ready),
            RDRXCTL => stored | bit(RDRXCTL_DMA_READY, ready),
            SECRXSTAT => bit(SECRXSTAT_DRAINED, self.has(SECRXCTRL, SECRXCTRL_HALT)),
            LINKS => {
                let speed = if self.link_bps == 1_000_000_000 { 2 } else { 3 };
                let is_allowed = self.get(AUTOC2) & AUTOC2_LINK_OFF == 0;
                bit(LINKS_UP | speed << LINKS_SPEED_SHIFT, is_allowed && self.link_is_up(now))
            }
            _ if CLEAR_ON_READ.contains(&register) => self.registers.remove(&register).unwrap_or(0),
            _ => self.ptp.read(register, stored, now),
        }
    }

    pub fn write(&mut self, register: u32, value: u32, now: Time) {
        self.check_access(now);
        if let Err(fault) = self.check_write(register, value, now) {
            return self.record_fault(fault);
        }
        match (register, locate(register)) {
            (CTRL, _) if value & CTRL_RESET != 0 => return self.reset(now),
            (ESDP, _) if value & ESDP_LASER_OFF != 0 => self.laser_on_since = None,
            (ESDP, _) => _ = self.laser_on_since.get_or_insert(now),
            (EIMC, _) => {
                self.registers.insert(EIMS, self.get(EIMS) & !value);
                return;
            }
            (EIMS, _) => {
                self.registers.insert(EIMS, self.get(EIMS) | value);
                return self.fire_interrupts();
            }
            (TXPBSIZE, _) => self.tx_buffer_time = self.bytes_time(value.into()),
            (TIMINCA, _) => self.ptp.start(value, now),
            (RTTBCNRC, _) => {
                self.tx[self.get(RTTDQSEL) as usize].limiter = transmit::Limiter::new(value)
            }
            (_, Some((direction, index, offset))) => {
                self.write_queue(direction, index, register - offset, offset, value, now);
            }
            _ => {}
        }
        self.registers.insert(register, value);
    }

    fn write_queue(
        &mut self,
        direction: Direction,
        index: usize,
        base: u32,
        offset: u32,
        value: u32,
        now: Time,
    ) {
        let ring =
            u64::from(self.get(base + RING_HIGH)) << 32 | u64::from(self.get(base + RING_LOW));
        let (size, fetched) = (self.get(base + RING_BYTES) / BYTES as u32, now + self.dma_time());
        if direction == Direction::Tx {
            self.tx_in_use = self.tx_in_use.max(index + 1);
        }
        let queue = self.queue(direction, index);
        match offset {
            HEAD => queue.head = value,
            TAIL if direction == Direction::Tx && queue.on_since.is_some() => {
                let earlier =
                    queue.doorbells.back().map_or(fetched, |doorbell| doorbell.fetched_at);
                queue
                    .doorbells
                    .push_back(Doorbell { fetched_at: fetched.max(earlier), tail: value });
            }
            TAIL => queue.tail = value,
            QUEUE_CONTROL if value & QUEUE_ENABLE != 0 => {
                (queue.ring, queue.size) = (ring, size);
                queue.on_since.get_or_insert(now + QUEUE_START_TIME);
            }
            QUEUE_CONTROL => (queue.on_since, queue.doorbells) = (None, VecDeque::new()),
            _ => {}
        }
    }

    pub fn unmap_memory(&mut self) {
        let running = self.rx.iter().chain(&self.tx).any(|queue| queue.on_since.is_some());
        if running && self.may_use_memory() {
            self.record_fault("its memory was unmapped while DMA was on");
        }
        self.memory = Memory::default();
    }
}
