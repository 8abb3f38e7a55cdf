//! One monitoring port of an OSNT-SUME card, and the host that captures from it: `sim:osnt`.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use gaplab_driver::{Control, Counters, Incoming, Port, PortInfo, Result, RxQueue, StampOrigin};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{FCS_LEN, MAX_SIZE, MIN_SIZE};

use crate::stages::Passing;
use crate::{Lab, PortSpec};

const CYCLE: Time = Time::from_picos(6_400);
/// The counter gains this much, in 2^-32 s, on each cycle on which it does not rest.
const STEP: u64 = 28;
/// It rests for a cycle each time that a 32-bit accumulator, fed this, overflows.
const REST_RATE: u128 = 80_032_704;
/// The first word that lies wholly in a UDP payload, counted from 1.
const RX_STAMP_WORD: usize = 7;
/// The card moves one frame at a time to its host. No rate is published, so this one is a guess.
const HOST_TRANSFER: Time = Time::from_micros(4);
const HOST_QUEUE_BYTES: usize = 9_000;

pub(crate) struct Monitor {
    phy_delay: Time,
    drift: f64,
    transfer: Time,
    bad_frames: u64,
    missed: u64,
    /// Each with the time at which the host has it.
    to_host: VecDeque<(Time, Vec<u8>)>,
}

impl Monitor {
    pub fn new(spec: &PortSpec, host_keeps_up: bool) -> Monitor {
        let (phy_delay, drift) = (spec.phy_delay_ns, spec.drift_ppm * 1e-6);
        Monitor {
            phy_delay,
            drift,
            transfer: if host_keeps_up { Time::ZERO } else { HOST_TRANSFER },
            bad_frames: 0,
            missed: 0,
            to_host: VecDeque::new(),
        }
    }

    fn counter(&self, at: Time) -> u64 {
        let cycles =
            (at + Time::from_nanos_f64(at.nanos_f64() * self.drift)).steps_of(CYCLE) as u128;
        let rests = cycles * REST_RATE / ((1 << 32) + REST_RATE);
        STEP * (cycles - rests) as u64
    }

    pub fn arrive(&mut self, passing: &Passing) {
        if !passing.is_good || passing.bytes.len() < MIN_SIZE {
            self.bad_frames += 1;
            return;
        }
        let at_mac = passing.first_bit + self.phy_delay;
        let mut frame = passing.bytes[..passing.bytes.len() - FCS_LEN].to_vec();
        let place = frame.iter_mut().skip(8 * (RX_STAMP_WORD - 1));
        place.zip(self.counter(at_mac).to_le_bytes()).for_each(|(byte, stamp)| *byte = stamp);
        let waiting = self.to_host.iter().rev().take_while(|(at_host, _)| *at_host > at_mac);
        if waiting.map(|(_, frame)| frame.len()).sum::<usize>() + frame.len() > HOST_QUEUE_BYTES
            && self.transfer > Time::ZERO
        {
            self.missed += 1;
            return;
        }
        let whole = at_mac + passing.wire_time;
        let start = self.to_host.back().map_or(whole, |earlier| earlier.0.max(whole));
        self.to_host.push_back((start + self.transfer, frame));
    }

    pub fn next_delivery(&self) -> Time {
        self.to_host.front().map_or(Time::NEVER, |next| next.0)
    }
}

struct Host {
    lab: Lab,
    index: usize,
    ideal: bool,
    held: Vec<Vec<u8>>,
    lent: Vec<Incoming>,
}

/// An `ideal` one has a host that drops nothing, and that reads the card's stamp from each frame.
pub(crate) fn open(lab: &Lab, index: usize, ideal: bool) -> Port {
    lab.world().add_monitor(ideal);
    let host =
        || Box::new(Host { lab: lab.clone(), index, ideal, held: Vec::new(), lent: Vec::new() });
    let info = PortInfo {
        driver: "osnt-sume".into(),
        link_bps: Some(10_000_000_000),
        has_wire: true,
        max_size: MAX_SIZE,
        rx_stamps: if ideal { StampOrigin::Card } else { StampOrigin::Kernel },
        ..PortInfo::default()
    };
    Port { info, tx: Vec::new(), rx: vec![host()], control: host(), latch: None }
}

impl RxQueue for Host {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        self.lent.clear();
        self.held.clear();
        let mut world = self.lab.world();
        let (now, monitor) = (world.now(), world.monitor(self.index));
        while self.lent.len() < most && monitor.next_delivery() <= now {
            let Some((at_host, frame)) = monitor.to_host.pop_front() else { break };
            let word = frame[8 * (RX_STAMP_WORD - 1)..].first_chunk().filter(|_| self.ideal);
            let at_host =
                word.map_or(at_host, |word| Time::from_ticks(u64::from_le_bytes(*word), 1 << 32));
            let len = frame.len() as u32;
            // SAFETY: `held` keeps the frame's bytes in place until `lent` has been cleared.
            self.lent
                .push(unsafe { Incoming::new(frame.as_ptr(), len, len, Some(at_host.nanos())) });
            self.held.push(frame);
        }
        Ok(&self.lent)
    }
}

impl Control for Host {
    fn counters(&mut self) -> Result<Counters> {
        let mut world = self.lab.world();
        let monitor = world.monitor(self.index);
        Ok(Counters {
            missed: monitor.missed,
            crc_errors: monitor.bad_frames,
            ..Counters::default()
        })
    }
}
