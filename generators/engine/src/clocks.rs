//! Compares the system time, and each NIC's clock, with the cycle counter.

use gaplab_driver::{Result, StampLatch, refuse};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::{Clock, bracket};
use serde::Serialize;

use crate::cpu::Cpus;
use crate::job::Job;
use crate::signals::Signals;
use crate::workers::{Report, Worker};

const ROUNDS: u64 = 1024;
/// Over this, a NIC's counter could wrap between two rounds.
const LONGEST: Time = Time::from_seconds(10 * 3600);
const PTP_EVENT_PORT: u16 = 319;

pub type Latch = Option<Box<dyn StampLatch>>;

#[derive(Serialize)]
pub struct Comparison {
    /// None for the system time.
    port: Option<usize>,
    /// The cycle counter's time, the other clock's, and how far apart the two moments can be.
    readings: Vec<[Time; 3]>,
}

pub fn worker<'a>(
    job: &Job,
    duration: Time,
    latches: Vec<&'a mut Latch>,
    signals: &'a Signals,
    clock: &'a (impl Clock + Sync),
    cpus: &Cpus,
) -> Result<Worker<'a>> {
    if job.send.is_some() || job.receive.is_some() || job.forward.is_some() {
        return refuse!("Clocks are compared with no load: make that a job of its own.");
    }
    if !(Time::from_millis(100)..=LONGEST).contains(&duration) {
        return refuse!("That is no duration for comparing clocks: give 100ms to 10h.");
    }
    let work = move || vec![Report::Clocks(compare(duration, latches, signals, clock))];
    Ok(Worker { core: cpus.take(None)?, is_urgent: false, work: Box::new(work) })
}

fn compare(
    duration: Time,
    latches: Vec<&mut Latch>,
    signals: &Signals,
    clock: &impl Clock,
) -> Vec<Comparison> {
    let (start, epoch) = (clock.now(), clock.stamp());
    let mut others: Vec<(_, Box<dyn FnMut() -> Time>)> = Vec::new();
    let comparison = |port| Comparison { port, readings: Vec::with_capacity(ROUNDS as usize) };
    // A simulation has no system time of its own.
    if !clock.is_virtual() {
        others.push((comparison(None), Box::new(|| clock.stamp() - epoch)));
    }
    for (port, latch) in latches.into_iter().enumerate() {
        if let Some(latch) = latch {
            latch.start(PTP_EVENT_PORT);
            others.push((comparison(Some(port)), Box::new(|| latch.clock())));
        }
    }
    for round in 1..=ROUNDS {
        // Even rounds could keep step with a clock's ticks, and hide its rounding.
        let dither = Time::from_nanos((round * round * round % 1009) as i64);
        let due = start + duration / ROUNDS * round + dither;
        while clock.now() < due && !signals.is_stopped() {
            clock.doze(due);
        }
        if signals.is_stopped() {
            break;
        }
        for (comparison, read) in &mut others {
            let (middle, reading, width) = bracket(|| clock.now() - start, read);
            comparison.readings.push([middle, reading, width / 2]);
        }
    }
    others.into_iter().map(|(comparison, _)| comparison).collect()
}
