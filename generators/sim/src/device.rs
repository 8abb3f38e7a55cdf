//! A faulty device: holds each impaired frame until it is due, and sends one at a time.

use std::collections::BTreeMap;

use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, WIRE_OVERHEAD, fcs};

use crate::impair::{Impairer, Impairment, Outgoing};
use crate::stages::WireFrame;

struct HeldFrame {
    outgoing: Outgoing,
    number: Option<u64>,
    /// Its link is as fast as the one that the frame came in on.
    byte_time: Time,
}

pub(crate) struct Device {
    pub impairer: Impairer,
    /// By when they are due, and then in the order in which they came in.
    held: BTreeMap<(Time, u64), HeldFrame>,
    taken: u64,
    wire_free_at: Time,
}

impl Device {
    pub fn new(impairments: &[Impairment], seed: u64) -> Device {
        let impairer = Impairer::new(impairments, seed);
        Device { impairer, held: BTreeMap::new(), taken: 0, wire_free_at: Time::ZERO }
    }

    /// Returns whether any copy of the frame will come out.
    pub fn take(&mut self, frame: &WireFrame) -> bool {
        let (size, before) = (frame.bytes.len(), self.taken);
        let byte_time = frame.wire_time / (size + WIRE_OVERHEAD) as u64;
        for outgoing in self.impairer.apply(frame.first_bit, &frame.bytes[..size - FCS_LEN]) {
            let key = (outgoing.due, self.taken);
            self.held.insert(key, HeldFrame { outgoing, number: frame.number, byte_time });
            self.taken += 1;
        }
        self.taken > before
    }

    pub fn next_due(&self) -> Time {
        self.held.first_key_value().map_or(Time::NEVER, |(&(due, _), _)| due)
    }

    /// The next frame that is due by `now`. Damaged or not, it gets a good FCS.
    pub fn release<'a>(&mut self, now: Time, frame: &'a mut Vec<u8>) -> Option<WireFrame<'a>> {
        if self.next_due() > now {
            return None;
        }
        let (_, HeldFrame { outgoing, number, byte_time }) = self.held.pop_first()?;
        let Outgoing { due, bytes, damage } = outgoing;
        *frame = bytes;
        frame.extend(fcs(frame));
        let wire_time = byte_time * (frame.len() + WIRE_OVERHEAD) as u64;
        let first_bit = due.max(self.wire_free_at);
        self.wire_free_at = first_bit + wire_time;
        Some(WireFrame { first_bit, wire_time, bytes: frame, is_good: true, number, damage })
    }
}
