//! From descriptors to the wire: at line rate, through the on-chip buffer and the rate limiter.

use gaplab_driver::intel::descriptor::*;
use gaplab_driver::intel::ixgbe_registers::*;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE, WIRE_OVERHEAD, fcs, has_good_fcs};

use super::Nic82599;
use crate::stages::WireFrame;

/// The chip lets two frames go back to back, and then waits for both.
#[derive(Default)]
pub(super) struct Limiter {
    /// The link's speed divided by the rate, in 1/16384; 0 is off.
    factor: u64,
    open_at: Time,
    /// The time that the first frame of this pair has used up.
    first_of_pair: Option<Time>,
}

impl Limiter {
    pub fn new(register: u32) -> Limiter {
        let factor = if register & RTTBCNRC_ENABLE == 0 { 0 } else { register & !RTTBCNRC_ENABLE };
        Limiter { factor: factor.into(), ..Limiter::default() }
    }

    /// `bytes_time` is what the frame's layer 2 bytes take on the wire.
    fn charge(&mut self, start: Time, bytes_time: Time) {
        let cost = bytes_time * self.factor / (1 << 14);
        match self.first_of_pair.take() {
            None => (self.first_of_pair, self.open_at) = (Some(cost), start),
            Some(first) => self.open_at += first + cost,
        }
    }
}

impl Nic82599 {
    pub(super) fn bytes_time(&self, bytes: u64) -> Time {
        Time::from_ticks(8 * bytes, self.wire_bps)
    }

    /// The queue whose frame may go first, and from when.
    fn next_ready(&self) -> Option<(Time, usize)> {
        let ready = self.tx[..self.tx_in_use].iter().enumerate().filter_map(|(index, queue)| {
            let doorbell = queue.doorbells.iter().find(|doorbell| doorbell.tail != queue.head)?;
            Some((doorbell.fetched_at.max(queue.limiter.open_at), index))
        });
        ready.min().filter(|_| self.may_use_memory())
    }

    /// A frame is fetched once the on-chip buffer has room for it.
    pub fn next_fetch(&self) -> Time {
        let Some((ready, _)) = self.next_ready() else { return Time::NEVER };
        if self.transmit_hang.is_some_and(|since| ready.max(self.wire_free_at) >= since) {
            return Time::NEVER;
        }
        ready.max(self.wire_free_at - self.tx_buffer_time)
    }

    /// Takes the next frame that is due by `now`, and settles its place on the wire.
    pub fn fetch<'a>(&mut self, now: Time, frame: &'a mut Vec<u8>) -> Option<WireFrame<'a>> {
        if self.next_fetch() > now {
            return None;
        }
        let (ready, index) = self.next_ready()?;
        let word = self.read_frame(index, frame).map_err(|fault| self.record_fault(fault)).ok()?;
        let appends_fcs = word & TX_INSERT_FCS != 0 && self.has(HLREG0, HLREG0_TX_CRC);
        if appends_fcs {
            if self.has(HLREG0, HLREG0_TX_PAD) {
                frame.resize(frame.len().max(MIN_SIZE - FCS_LEN), 0);
            }
            frame.extend(fcs(frame));
        }
        // With nothing ready in time, the wire has run dry.
        if ready > self.wire_free_at {
            (self.burst_start, self.burst_bytes) = (ready, 0);
        }
        let start = self.wire_free_at.max(ready);
        self.burst_bytes += (frame.len() + WIRE_OVERHEAD) as u64;
        self.wire_free_at = self.burst_start + self.bytes_time(self.burst_bytes);
        if self.tx[index].limiter.factor > 0 {
            let bytes_time = self.bytes_time(frame.len() as u64);
            self.tx[index].limiter.charge(start, bytes_time);
        }
        if word & TX_TIMESTAMP != 0 {
            self.ptp.latch_sent(self.get(TSYNCTXCTL), start);
        }
        let is_good = appends_fcs || has_good_fcs(frame);
        Some(WireFrame::new(start + self.phy_delay, self.wire_free_at - start, frame, is_good))
    }

    /// Returns the descriptor's second word.
    fn read_frame(&mut self, index: usize, frame: &mut Vec<u8>) -> Result<u64, &'static str> {
        const UNMAPPED: &str = "it was told to read memory that is not mapped";
        let at = self.tx[index].descriptor();
        let (address, word) = self.memory.word(at).zip(self.memory.word(at + 8)).ok_or(UNMAPPED)?;
        self.check_descriptor(word)?;
        frame.resize((word & TX_LENGTH) as usize, 0);
        self.memory.read(address, frame).ok_or(UNMAPPED)?;
        if word & TX_REPORT_STATUS != 0 {
            self.memory.write(at + 8, &(word | TX_DONE).to_le_bytes());
        }
        let queue = &mut self.tx[index];
        let drop_served_doorbells = |queue: &mut super::Queue| {
            while queue.doorbells.front().is_some_and(|doorbell| doorbell.tail == queue.head) {
                queue.doorbells.pop_front();
            }
        };
        drop_served_doorbells(queue);
        queue.head = (queue.head + 1) % queue.size;
        drop_served_doorbells(queue);
        Ok(word)
    }
}
