//! From the wire to descriptors: bad frames are counted and dropped before any queue sees them.

use std::io::Write;

use gaplab_driver::intel::descriptor::*;
use gaplab_driver::intel::ixgbe_registers::*;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE};

use super::{Nic82599, QUEUES};
use crate::stages::WireFrame;

const MAC_CONTROL: [u8; 2] = [0x88, 0x08];
const IPV4: [u8; 2] = [0x08, 0x00];
const VLAN: [u8; 2] = [0x81, 0x00];
const VLAN_TAG_LEN: usize = 4;

pub(super) struct Arrival {
    at_mac: Time,
    visible: Time,
    /// The frame, or the counter of what is wrong with it.
    frame: Result<Vec<u8>, u32>,
}

impl Nic82599 {
    pub fn arrive(&mut self, on_wire: &WireFrame) {
        if !self.has(RXCTRL, RXCTRL_ENABLE) || !self.link_is_up(on_wire.first_bit) {
            return;
        }
        // The largest size leaves out a VLAN tag.
        let tag = if on_wire.bytes[12..14] == VLAN { VLAN_TAG_LEN } else { 0 };
        let (size, largest) = (on_wire.bytes.len(), (self.get(MAXFRS) >> 16) as usize + tag);
        let frame = match on_wire.is_good {
            false if size < MIN_SIZE => Err(RFC),
            false => Err(CRCERRS),
            true if size < MIN_SIZE => Err(MSPDC),
            true if size > largest => Err(ROC),
            true if on_wire.bytes[12..14] == MAC_CONTROL => Err(LXOFFRXCNT),
            true => Ok(on_wire.bytes.to_vec()),
        };
        let at_mac = on_wire.first_bit + self.phy_delay;
        let earlier = self.arrivals.back().map_or(at_mac, |arrival| arrival.visible);
        let visible = earlier.max(at_mac + on_wire.wire_time + self.dma_time());
        self.arrivals.push_back(Arrival { at_mac, visible, frame });
    }

    pub fn next_write_back(&self) -> Time {
        self.arrivals.front().map_or(Time::NEVER, |arrival| arrival.visible)
    }

    /// Returns whether there was anything to write.
    pub fn write_back(&mut self, now: Time) -> bool {
        let is_due = self.next_write_back() <= now;
        while self.next_write_back() <= now {
            let Some(Arrival { at_mac, frame, .. }) = self.arrivals.pop_front() else { break };
            match frame {
                Err(counter) => self.count(counter),
                Ok(frame) if self.may_use_memory() && self.is_for_us(&frame) => {
                    self.good_frames = self.good_frames.saturating_add(1);
                    if self.receive_hang.is_some_and(|since| at_mac >= since) {
                        self.keep_on_chip(frame.len());
                    } else if self.store(&frame, at_mac).is_none() {
                        self.record_fault("it was told to write to memory that is not mapped");
                    }
                }
                Ok(_) => {}
            }
        }
        is_due
    }

    /// With its DMA hung, the chip counts a frame as missed only once its own buffer is full.
    fn keep_on_chip(&mut self, size: usize) {
        self.bytes_on_chip += size;
        if self.bytes_on_chip > self.get(RXPBSIZE) as usize {
            self.count(MPC);
        }
    }

    fn is_for_us(&self, frame: &[u8]) -> bool {
        let own = [RAL, RAH].map(|register| self.get(register).to_le_bytes());
        self.has(FCTRL, FCTRL_ALL_ADDRESSES) || frame[..6] == own.as_flattened()[..6]
    }

    /// Any hash of the addresses and ports serves a model.
    fn queue_for(&self, frame: &[u8]) -> usize {
        if !self.has(MRQC, MRQC_RSS) || frame[12..14] != IPV4 {
            return 0;
        }
        let entry = crc32fast::hash(&frame[26..38]) % 128;
        usize::from(self.get(RETA + entry / 4 * 4).to_le_bytes()[entry as usize % 4]) % QUEUES
    }

    fn store(&mut self, frame: &[u8], at_mac: Time) -> Option<()> {
        // The latch fills even if the frame then finds no room.
        let filters = [TSYNCRXCTL, ETQF_PTP, RXMTRL].map(|register| self.get(register));
        let latched = self.ptp.latch_received(filters, frame, at_mac);
        let index = self.queue_for(frame);
        let setup = self.get(RX_QUEUES + QUEUE_STRIDE * index as u32 + SRRCTL);
        let stripped = if self.has(HLREG0, HLREG0_STRIP_CRC) { FCS_LEN } else { 0 };
        let (frame, queue) = (&frame[..frame.len() - stripped], &mut self.rx[index]);
        if queue.on_since.is_none() || queue.head == queue.tail {
            self.count(if setup & SRRCTL_DROP != 0 { QPRDC } else { MPC });
            return Some(());
        }
        let at = queue.descriptor();
        queue.head = (queue.head + 1) % queue.size;
        if self.memory.word(at + 8)? != 0 || frame.len() > (setup as usize & 0x1F) << 10 {
            self.record_fault("a receive descriptor was not cleared, or its buffer is too small");
        }
        self.memory.write(self.memory.word(at)?, frame)?;
        let status = RX_DONE | RX_END_OF_PACKET | if latched { RX_STAMP_LATCHED } else { 0 };
        let word = status | (frame.len() as u64) << RX_LENGTH_SHIFT;
        self.memory.write(at, [0, word].map(u64::to_le_bytes).as_flattened())?;
        self.stored_frames = self.stored_frames.saturating_add(1);
        self.raise_interrupt(index as u32);
        Some(())
    }

    fn raise_interrupt(&mut self, queue: u32) {
        let route = self.get(IVAR + 4 * (queue / 2)) >> (16 * (queue % 2));
        if route & IVAR_VALID != 0 {
            *self.registers.entry(EICR).or_default() |= 1 << (route & 0xF);
            self.fire_interrupts();
        }
    }

    /// Throttling is not modelled.
    pub(super) fn fire_interrupts(&mut self) {
        let firing = self.get(EICR) & self.get(EIMS);
        for (vector, mut event) in self.vectors.iter().enumerate() {
            if firing & 1 << vector != 0 {
                let _ = event.write(&1u64.to_ne_bytes());
            }
        }
        for (register, automatic) in [(EICR, EIAC), (EIMS, EIAM)] {
            self.registers.insert(register, self.get(register) & !(firing & self.get(automatic)));
        }
    }
}
