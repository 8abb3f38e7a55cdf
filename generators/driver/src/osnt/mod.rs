//! The `osnt:` port: an OSNT-SUME interface, whose frames carry the card's timestamps in their
//! bytes.
#![allow(unsafe_code)]

pub(crate) mod recorded;
mod registers;

use gaplab_timestamping::Time;
use gaplab_timestamping::clock::system_time;
use gaplab_timestamping::probe::{self, Probe, View};
pub use registers::Registers;

use crate::kernel::packet;
use crate::{Arguments, Incoming, MAX_BATCH, Port, PortOptions, Result, RxQueue, StampOrigin};

pub const DRIVER: &str = "osnt-sume";
pub const LINK_BPS: u64 = 10_000_000_000;
/// The most frames that can have passed the tap and not yet have arrived.
const SLOTS: usize = 1 << 20;

pub(crate) fn open(mut arguments: Arguments, options: &PortOptions) -> Result<Port> {
    let word = stamp_word(&mut arguments)?;
    let before = arguments.take("before", "an interface", |name| Some(name.to_owned()))?;
    let mut port = packet::open(arguments, options)?;
    let listening = PortOptions { tx_queues: 0, ..options.clone() };
    let tap = before.map(|name| packet::open(Arguments::parse(&name), &listening)).transpose()?;
    // The card counts from its reset, and a trial's samples from a date.
    read_stamps(&mut port, word, tap.and_then(|mut tap| tap.rx.pop()), system_time());
    Ok(port)
}

pub fn stamp_word(arguments: &mut Arguments) -> Result<usize> {
    Ok(arguments.number("word", 1..=128)?.unwrap_or(7))
}

/// Has the port take each arrival from the frame's eight bytes at `word`, counted from 1.
///
/// With the queue of a `tap` before the device, each probe gets its timestamp there as its
/// departure.
pub fn read_stamps(port: &mut Port, word: usize, tap: Option<Box<dyn RxQueue>>, epoch: Time) {
    let info = &mut port.info;
    (info.driver, info.link_bps, info.has_wire) = (DRIVER.into(), Some(LINK_BPS), true);
    // With a tap both timestamps come with the frame and are on one clock, as the kernel's are.
    info.rx_stamps = if tap.is_some() { StampOrigin::Kernel } else { StampOrigin::Card };
    (info.features, port.latch) = (Vec::new(), None);
    let tap = tap.map(|queue| Tap { queue, slots: vec![TapRecord::default(); SLOTS].into() });
    if let Some(queue) = port.rx.pop() {
        let (field, heads) =
            (StampField { offset: 8 * (word - 1), epoch }, Vec::with_capacity(MAX_BATCH));
        port.rx.push(Box::new(StampedRx { queue, field, tap, heads, lent: Vec::new() }));
    }
}

/// Where in a frame the card writes its timestamp, and the time that its zero stands for.
#[derive(Clone, Copy)]
struct StampField {
    offset: usize,
    epoch: Time,
}

impl StampField {
    /// None for a word that is no timestamp: the counter gains 28 at a time.
    fn stamp(self, frame: &[u8]) -> Option<i64> {
        let count = u64::from_le_bytes(*frame.get(self.offset..)?.first_chunk()?);
        let time = self.epoch + Time::from_ticks(count, 1 << 32) + Time::from_picos(500);
        (count > 0 && count % 28 == 0).then_some(time.nanos())
    }
}

fn probe_in(frame: &[u8]) -> Option<Probe> {
    let found = View { is_overwritten: true, ..View::whole(frame) }.find(Time::ZERO, |_| false)?;
    (!found.condition.is_corrupt()).then_some(found.probe)
}

/// A probe that has passed the tap.
#[derive(Clone, Copy, Default)]
struct TapRecord {
    tag: u16,
    sequence: u32,
    stamp_ns: Option<i64>,
}

struct Tap {
    queue: Box<dyn RxQueue>,
    /// Each probe is in the slot that its number gives.
    slots: Box<[TapRecord]>,
}

impl Tap {
    fn catch_up(&mut self, field: StampField) -> Result<()> {
        while let frames @ [_, ..] = self.queue.receive(MAX_BATCH)? {
            for frame in frames.iter().map(Incoming::data) {
                if let Some(Probe { tag, sequence, warm_up: false, .. }) = probe_in(frame) {
                    let record = TapRecord { tag, sequence, stamp_ns: field.stamp(frame) };
                    self.slots[sequence as usize % SLOTS] = record;
                }
            }
        }
        Ok(())
    }

    fn departure(&self, frame: &[u8]) -> Option<i64> {
        let Probe { tag, sequence, .. } = probe_in(frame)?;
        let record = self.slots[sequence as usize % SLOTS];
        if record.tag == tag && record.sequence == sequence { record.stamp_ns } else { None }
    }
}

struct StampedRx {
    queue: Box<dyn RxQueue>,
    field: StampField,
    tap: Option<Tap>,
    heads: Vec<[u8; probe::END]>,
    lent: Vec<Incoming>,
}

impl RxQueue for StampedRx {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        self.lent.clear();
        self.heads.clear();
        let frames = self.queue.receive(most.min(MAX_BATCH))?;
        // After these, since a frame passes the tap first.
        if let Some(tap) = &mut self.tap {
            tap.catch_up(self.field)?;
        }
        for frame in frames {
            let (mut data, stamp) = (frame.data(), self.field.stamp(frame.data()));
            if let Some((tap, &(mut head))) = self.tap.as_ref().zip(data.first_chunk()) {
                let timing =
                    probe::with_departure([0; 8], tap.departure(data).map(Time::from_nanos));
                head[probe::START + probe::TIMING_AT..][..timing.len()].copy_from_slice(&timing);
                self.heads.push(head);
                data = self.heads.last().expect("it has just been added");
            }
            // SAFETY: the inner queue keeps its frames until the next call. So does `heads`, which
            // has room for a whole batch and never moves.
            let lent =
                unsafe { Incoming::new(data.as_ptr(), data.len() as u32, frame.wire_len(), stamp) };
            self.lent.push(lent);
        }
        Ok(&self.lent)
    }
}
