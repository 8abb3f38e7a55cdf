//! What the ixgbe and igb drivers have in common: memory, queues, RSS and counters.

use std::sync::Arc;

use gaplab_timestamping::Time;

use super::descriptor::{self as desc, QUEUE_CONTROL, QUEUE_ENABLE, QUEUE_STRIDE};
use super::rx::RxRing;
use super::tx::TxRing;
use crate::dma::{Dma, DmaBlock};
use crate::interrupt::Interrupt;
use crate::{
    Control, Counters, Feature, Hardware, NicOptions, Port, PortInfo, Result, StampLatch, refuse,
};

const DEFAULT_RING: usize = 512;
const DEEP_RING: usize = 2_048;
const MAX_RING: usize = 4_096;
const RING_ALIGNMENT: usize = 128;
/// A device may put tags, labels or a tunnel's headers onto the largest frame that is sent.
const ENCAPSULATION: usize = 128;

// These lie at the same offsets in both families.
const CTRL: u32 = 0x0000;
const CTRL_STOP_MASTERING: u32 = 1 << 2;
const STATUS: u32 = 0x0008;
const STATUS_MASTERING: u32 = 1 << 19;
const RXCSUM: u32 = 0x5000;
/// The hash takes the checksum's place in the descriptor, and RSS needs that.
const RXCSUM_HASH_INSTEAD: u32 = 1 << 13;
const RAL: u32 = 0x5400;
const RAH: u32 = 0x5404;
const MRQC: u32 = 0x5818;
const RETA: u32 = 0x5C00;
const RSSRK: u32 = 0x5C80;
/// Addresses, and the ports of TCP and UDP, over IPv4 and IPv6.
const MRQC_ALL_FIELDS: u32 = 0x00F3_0000;

/// Where a family differs.
pub(super) struct Family {
    pub rx_base: u32,
    pub tx_base: u32,
    pub unmask_interrupts: u32,
    pub features: &'static [Feature],
    /// Stops interrupts and the receiver.
    pub silence: fn(&dyn Hardware),
    /// Reading clears them.
    pub take_counters: fn(&dyn Hardware, usize) -> Counters,
    pub frame_counters: Option<FrameCounters>,
}

/// Two registers that clear on reading. A frame that has `arrived` is `stored` or missed, unless
/// the receive DMA hangs: then it stays on the chip, and no error counter moves until that is full.
pub(super) struct FrameCounters {
    pub arrived: u32,
    pub stored: u32,
}

/// The queues share it, so that DMA stops when the last of them goes, and before their memory does.
pub(super) struct Nic {
    hardware: Box<dyn Hardware>,
    pub family: &'static Family,
    pub options: NicOptions,
}

impl Drop for Nic {
    fn drop(&mut self) {
        // A descriptor is done once its frame is in the chip, whose buffer is 1.3 ms at 1 Gbit/s.
        self.hardware.pause(Time::from_millis(15));
        self.stop_dma();
    }
}

/// One direction of one queue, before it is handed to its user.
pub(super) struct Ring {
    pub registers: u32,
    pub descriptors: DmaBlock,
    pub buffers: Box<[DmaBlock]>,
}

pub(super) struct Queues {
    pub rx: Vec<RxRing>,
    pub tx: Vec<TxRing>,
    interrupts: Vec<Interrupt>,
    memory: Dma,
}

impl Nic {
    pub fn new(
        hardware: Box<dyn Hardware>,
        family: &'static Family,
        options: &NicOptions,
    ) -> Result<Arc<Nic>> {
        if options.port.ring_size > Some(MAX_RING) {
            return refuse!(
                "This NIC's rings hold at most {MAX_RING} buffers: give a smaller ring."
            );
        }
        Ok(Arc::new(Nic { hardware, family, options: options.clone() }))
    }

    #[inline]
    pub fn hardware(&self) -> &dyn Hardware {
        &*self.hardware
    }

    fn ring_size(&self) -> usize {
        let port = &self.options.port;
        port.ring_size.unwrap_or(if port.deep_ring { DEEP_RING } else { DEFAULT_RING })
    }

    pub fn largest_arrival(&self) -> usize {
        self.options.port.max_size + ENCAPSULATION
    }

    /// The NIC counts receive buffers in whole kilobytes.
    pub fn buffer_size(&self) -> usize {
        let trailer = if self.options.port.stamps_all() { super::rx::TRAILER } else { 0 };
        (self.largest_arrival() + trailer).next_multiple_of(1_024)
    }

    pub fn mac(&self) -> [u8; 6] {
        let words = [RAL, RAH].map(|register| self.hardware.read(register).to_le_bytes());
        *words.as_flattened().first_chunk().expect("two words hold six bytes")
    }

    /// Returns whether the NIC has finished its last access to memory.
    pub fn stop_dma(&self) -> bool {
        let hw = self.hardware();
        (self.family.silence)(hw);
        let ports = &self.options.port;
        let bases =
            [(self.family.rx_base, ports.rx_queues), (self.family.tx_base, ports.tx_queues)];
        for (base, queues) in bases {
            // The 82576 has its first queues on after a reset.
            for queue in 0..queues.max(1) as u32 {
                // Mastering stops below, even if a queue is stuck.
                let _ = switch_queue(hw, base + QUEUE_STRIDE * queue, false);
            }
        }
        hw.pause(Time::from_micros(100));
        hw.set(CTRL, CTRL_STOP_MASTERING);
        hw.wait_for("stop its DMA", STATUS, STATUS_MASTERING, 0).is_ok()
    }

    /// Gives every queue its memory, and tells the NIC where that is. The queues stay off.
    pub fn lay_out_queues(self: &Arc<Self>) -> Result<Queues> {
        let (hw, port) = (self.hardware(), &self.options.port);
        let (size, capacity) = (self.ring_size(), self.buffer_size());
        let per_ring = Dma::room_for_ring(size, capacity);
        let mut memory = hw.allocate((port.rx_queues + port.tx_queues) * per_ring)?;
        let mut ring = |base: u32, queue: usize| {
            let registers = base + QUEUE_STRIDE * queue as u32;
            let descriptors = memory.take(size * desc::BYTES, RING_ALIGNMENT)?;
            hw.write(registers + desc::RING_LOW, descriptors.address as u32);
            hw.write(registers + desc::RING_HIGH, (descriptors.address >> 32) as u32);
            hw.write(registers + desc::RING_BYTES, (size * desc::BYTES) as u32);
            hw.write(registers + desc::HEAD, 0);
            hw.write(registers + desc::TAIL, 0);
            Ok(Ring { registers, descriptors, buffers: memory.take_buffers(size, capacity)? })
        };
        let interrupts = Interrupt::attach(hw, self.options.vectors())?;
        let rx = (0..port.rx_queues).map(|queue| {
            let interrupt = interrupts.get(queue).map(|vector| (vector.clone(), 1 << queue));
            Ok(RxRing::new(self, ring(self.family.rx_base, queue)?, interrupt))
        });
        let rx = rx.collect::<Result<_>>()?;
        let tx = (0..port.tx_queues)
            .map(|queue| Ok(TxRing::new(self, ring(self.family.tx_base, queue)?)));
        Ok(Queues { rx, tx: tx.collect::<Result<_>>()?, interrupts, memory })
    }

    /// Spreads flows over the receive queues. Returns the table's words, which repeat.
    pub fn set_up_rss(&self, enable: u32) -> impl Fn(u32) -> u32 + use<> {
        let (hw, queues) = (self.hardware(), self.options.port.rx_queues.max(1) as u32);
        let entries =
            move |word| u32::from_le_bytes([0, 1, 2, 3].map(|n| ((4 * word + n) % queues) as u8));
        if queues > 1 {
            // Any key with no pattern will do; a fixed one keeps runs repeatable.
            (0..10)
                .for_each(|word: u32| hw.write(RSSRK + 4 * word, crc32fast::hash(&[word as u8])));
            (0..32).for_each(|word| hw.write(RETA + 4 * word, entries(word)));
            hw.set(RXCSUM, RXCSUM_HASH_INSTEAD);
            hw.write(MRQC, enable | MRQC_ALL_FIELDS);
        }
        entries
    }
}

pub(super) fn switch_queue(hw: &dyn Hardware, registers: u32, on: bool) -> Result<()> {
    let (control, wanted) = (registers + QUEUE_CONTROL, if on { QUEUE_ENABLE } else { 0 });
    hw.write(control, hw.read(control) & !QUEUE_ENABLE | wanted);
    hw.wait_for("switch a queue", control, QUEUE_ENABLE, wanted)
}

pub(super) type LimitRate = fn(&dyn Hardware, u64, usize, Option<f64>) -> Result<Option<f64>>;

impl Queues {
    pub fn into_port(
        self,
        nic: Arc<Nic>,
        driver: &str,
        link_bps: u64,
        latch: Box<dyn StampLatch>,
        limit_rate: Option<LimitRate>,
    ) -> Port {
        (nic.family.take_counters)(nic.hardware(), self.rx.len());
        if let Some(FrameCounters { arrived, stored }) = nic.family.frame_counters {
            // In this order, a frame that comes meanwhile does not look stuck.
            nic.hardware().read(stored);
            nic.hardware().read(arrived);
        }
        let info = PortInfo {
            driver: driver.to_owned(),
            mac: nic.mac(),
            link_bps: Some(link_bps),
            has_wire: true,
            max_size: nic.options.port.max_size,
            tx_depth: nic.ring_size() - 1 - super::tx::GROUP,
            features: nic.family.features.to_vec(),
            memory: Some(self.memory.facts),
            ..PortInfo::default()
        };
        let (totals, interrupts) = (Counters::default(), self.interrupts);
        Port {
            info,
            tx: self.tx.into_iter().map(|ring| Box::new(ring) as _).collect(),
            rx: self.rx.into_iter().map(|ring| Box::new(ring) as _).collect(),
            control: Box::new(NicControl {
                nic,
                link_bps,
                totals,
                unstored: 0,
                interrupts,
                limit_rate,
            }),
            latch: Some(latch),
        }
    }
}

struct NicControl {
    nic: Arc<Nic>,
    link_bps: u64,
    totals: Counters,
    /// Frames that have arrived, less those that have reached a ring.
    unstored: i64,
    interrupts: Vec<Interrupt>,
    limit_rate: Option<LimitRate>,
}

impl NicControl {
    fn take_counters(&mut self) {
        let Nic { family, options, .. } = &*self.nic;
        let fresh = (family.take_counters)(self.nic.hardware(), options.port.rx_queues);
        self.totals = self.totals.plus(fresh);
    }

    /// Takes the counters. Returns how many frames have reached no ring, whether the NIC has
    /// missed them or they are stuck in it.
    fn count_missed(&mut self) -> u64 {
        /// A working chip empties its buffer in far less.
        const SETTLING: Time = Time::from_millis(2);
        let nic = Arc::clone(&self.nic);
        let registers = nic.family.frame_counters.as_ref();
        let Some(registers) = registers.filter(|_| nic.options.port.rx_queues > 0) else {
            self.take_counters();
            return self.totals.missed;
        };
        let hw = nic.hardware();
        self.unstored += i64::from(hw.read(registers.arrived));
        for is_second_look in [false, true] {
            if is_second_look {
                hw.pause(SETTLING);
            }
            self.unstored -= i64::from(hw.read(registers.stored));
            self.take_counters();
            if self.unstored <= self.totals.missed as i64 {
                return self.totals.missed;
            }
        }
        self.unstored as u64
    }
}

impl Control for NicControl {
    fn counters(&mut self) -> Result<Counters> {
        let missed = self.count_missed();
        Ok(Counters { missed, interrupts: Interrupt::total(&self.interrupts), ..self.totals })
    }

    fn limit_rate(&mut self, queue: usize, bps: Option<f64>) -> Result<Option<f64>> {
        match self.limit_rate {
            Some(limit) => limit(self.nic.hardware(), self.link_bps, queue, bps),
            None => refuse!("This NIC has no usable rate limiter: use software rate control."),
        }
    }
}
