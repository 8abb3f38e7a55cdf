//! Owns the latches during a trial: collects each probe's two timestamps, and readings of their
//! clocks.

use std::collections::BTreeMap;
use std::fmt::Write;

use gaplab_driver::StampLatch;
use gaplab_protocol::report::ProbesReport;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use super::clocks::ClockTracker;
use super::{LatchLock, Sampling};

pub const HEADER: &str = "sequence,outcome,sent_ps,received_ps\n";
const MOST_PROBES: usize = 1 << 20;
/// Each look at a latch takes the sender's core about a microsecond.
const CHECK_INTERVAL: Time = Time::from_micros(20);
/// Linux fetches a departure timestamp in a task of its own, perhaps after the frame has arrived.
const GRACE: Time = Time::from_millis(50);

#[derive(Clone, Copy, Default)]
struct Row {
    asked: bool,
    arrived: bool,
    sent: Option<Time>,
    received: Option<Time>,
}

/// A started latch, and its port's place among the open ones.
pub struct PortLatch<'a> {
    pub port: usize,
    pub latch: &'a mut dyn StampLatch,
}

/// One end of the path. Without a latch, its timestamps go by the system time.
struct End<'a> {
    latch: Option<&'a mut dyn StampLatch>,
    tracker: ClockTracker,
}

impl End<'_> {
    fn follow(&mut self, clock: &impl Clock) -> bool {
        let End { latch, tracker } = self;
        tracker
            .follow(clock, || latch.as_mut().map_or_else(|| clock.stamp(), |latch| latch.clock()))
    }
}

pub struct Prober<'a> {
    sampling: Sampling,
    latch_lock: &'a LatchLock,
    /// The sending end, and the receiving latched unless latched latch serves both.
    ends: Vec<End<'a>>,
    /// One for each block.
    rows: Vec<Row>,
    next_check: Time,
    last_sent: Option<Time>,
    /// The highest number that has arrived, and since when the lock's holder is known to have left.
    highest: Option<u64>,
    left_by: Option<Time>,
    /// Times that the receive ring was found empty since the arrival latch was last read.
    emptied: u8,
    /// QEMU's latch takes its id from the wrong bytes.
    pub trusts_ids: bool,
}

impl<'a> Prober<'a> {
    /// An end is None if software or the kernel timestamps there.
    pub fn new(
        sampling: Sampling,
        latch_lock: &'a LatchLock,
        ends: Vec<Option<PortLatch<'a>>>,
        epoch: Time,
        clock: &impl Clock,
    ) -> Prober<'a> {
        let start = clock.now();
        let end = |end: Option<PortLatch<'a>>| {
            let (port, mut latch) = end.map(|end| (end.port, end.latch)).unzip();
            let origin = latch.as_mut().map_or(epoch, |latch| latch.clock());
            End { latch, tracker: ClockTracker::new(port, start, origin) }
        };
        Prober {
            sampling,
            latch_lock,
            ends: ends.into_iter().map(end).collect(),
            rows: Vec::with_capacity(MOST_PROBES),
            next_check: start,
            last_sent: None,
            highest: None,
            left_by: None,
            emptied: u8::MAX,
            trusts_ids: true,
        }
    }

    fn row(&mut self, sequence: u64) -> &mut Row {
        let block = self.sampling.block_of(sequence) as usize;
        self.rows.resize(self.rows.len().max(block + 1), Row::default());
        &mut self.rows[block]
    }

    /// Reads at most latched register's worth, so that the sender gets its core back soon.
    pub fn poll(&mut self, emptied_ring: bool, clock: &impl Clock) {
        self.emptied = self.emptied.saturating_add(emptied_ring.into());
        let now = clock.now();
        match self.latch_lock.holder() {
            Some(sequence) if now >= self.next_check => {
                self.next_check = now + CHECK_INTERVAL;
                self.check_for_departure(sequence, now);
            }
            _ => {
                for end in &mut self.ends {
                    if end.follow(clock) {
                        break;
                    }
                }
            }
        }
    }

    fn check_for_departure(&mut self, sequence: u64, now: Time) {
        self.row(sequence).asked = true;
        let Some(latch) = &mut self.ends[0].latch else { return self.latch_lock.unlock() };
        // One driver hands out its last timestamp again when it has no new latched.
        let fresh = latch.take_sent().filter(|stamp| Some(stamp.time) != self.last_sent);
        let ours = fresh.filter(|stamp| stamp.sequence.is_none_or(|own| own == sequence as u32));
        if self.highest >= Some(sequence) {
            self.left_by.get_or_insert(now);
        }
        if let Some(stamp) = ours {
            (self.last_sent, self.row(sequence).sent) = (Some(stamp.time), Some(stamp.time));
        }
        if ours.is_some() || self.left_by.is_some_and(|since| now > since + GRACE) {
            self.left_by = None;
            self.latch_lock.unlock();
        }
    }

    /// Takes any frame of the trial, with the timestamps that it has without the latches.
    #[inline]
    pub fn arrived(&mut self, sequence: u64, sent: Option<Time>, stamp: Option<Time>, now: Time) {
        self.highest = self.highest.max(Some(sequence));
        let block = self.sampling.block_of(sequence);
        if self.sampling.probe_in(block) != sequence || block >= MOST_PROBES as u64 {
            return;
        }
        let mut row = *self.row(sequence);
        (row.arrived, row.asked) = (true, row.asked || self.latch_lock.holder() == Some(sequence));
        if self.ends[0].latch.is_none() {
            row.sent = sent;
        }
        row.received = match self.ends.last_mut().and_then(|end| end.latch.as_mut()) {
            None => stamp.or(Some(now)),
            Some(latch) if row.asked && stamp.is_none() => {
                // A probe that was in the ring before the last reading found the latch full, and
                // without an id it could now be given a later probe's timestamp.
                let came_later = std::mem::take(&mut self.emptied) > 1;
                let latched = latch.take_received().filter(|latched| match latched.sequence {
                    Some(id) if self.trusts_ids => id as u16 == sequence as u16,
                    _ => came_later,
                });
                latched.map(|latched| latched.time)
            }
            Some(_) => stamp,
        };
        *self.row(sequence) = row;
    }

    /// A corrupt frame or a duplicate gives no sample, but it may have filled the latch.
    #[cold]
    pub fn pass_over(&mut self, sequence: Option<u64>, looks_like_ptp: bool) {
        self.highest = self.highest.max(sequence);
        let latch = self.ends.last_mut().and_then(|end| end.latch.as_mut());
        if let Some(latch) = latch.filter(|_| looks_like_ptp) {
            latch.take_received();
            self.emptied = 0;
        }
    }

    /// When there is next something to do, if no frame arrives.
    pub fn next_work(&self) -> Time {
        let readings = self.ends.iter().map(|end| end.tracker.due());
        readings
            .chain(self.latch_lock.holder().map(|_| self.next_check))
            .min()
            .unwrap_or(Time::NEVER)
    }

    /// `sent` counts all frames of the trial. Also returns the rows that follow `HEADER`, in which
    /// each time is on its own clock.
    pub fn finish(mut self, sent: u64, clock: &impl Clock) -> (ProbesReport, String) {
        let give_up = clock.now() + GRACE;
        while self.latch_lock.holder().is_some() && clock.now() < give_up {
            self.poll(false, clock);
            clock.doze(self.next_work());
        }
        let origins = [0, self.ends.len() - 1].map(|end| self.ends[end].tracker.origin);
        let (mut csv, mut outcomes) = (String::new(), BTreeMap::new());
        for sequence in self.sampling.among(0..sent) {
            let row = *self.row(sequence);
            let outcome = match row {
                Row { arrived: false, .. } => "lost",
                Row { asked: false, .. } => "latch-busy",
                Row { sent: None, .. } => "no-departure-stamp",
                Row { received: None, .. } => "no-arrival-stamp",
                _ => "stamped",
            };
            let [sent, received] =
                [(row.sent, origins[0]), (row.received, origins[1])].map(|(stamp, origin)| {
                    stamp
                        .and_then(|at| (at - origin).picos())
                        .map_or(String::new(), |ps| ps.to_string())
                });
            *outcomes.entry(outcome).or_default() += 1;
            writeln!(csv, "{sequence},{outcome},{sent},{received}").expect("a string grows");
        }
        let clocks = self.ends.into_iter().map(|end| end.tracker.comparison).collect();
        (ProbesReport { clocks, outcomes }, csv)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use gaplab_driver::{Latched, Result};
    use serde_json::json;

    use super::*;
    use crate::testing::{FakeClock, TestJob, micros, now, set_now};

    /// Hands out these timestamps, in ns, one for each time that it is asked.
    struct FakeLatch {
        sent: VecDeque<Option<i64>>,
        received: VecDeque<Option<(i64, u32)>>,
    }

    impl StampLatch for FakeLatch {
        fn start(&mut self) -> Result<()> {
            Ok(())
        }

        fn clock(&mut self) -> Time {
            Time::ZERO
        }

        fn take_sent(&mut self) -> Option<Latched> {
            Some(Latched { time: Time::from_nanos(self.sent.pop_front()??), sequence: None })
        }

        fn take_received(&mut self) -> Option<Latched> {
            let (nanos, id) = self.received.pop_front()??;
            Some(Latched { time: Time::from_nanos(nanos), sequence: Some(id) })
        }
    }

    #[test]
    fn each_probe_has_its_own_timestamps_or_the_reason_why_not() {
        let mut latch = FakeLatch {
            sent: [Some(100), Some(200), Some(300), Some(300), None].into(),
            received: [Some((150, 0)), Some((350, 1)), Some((450, 4))].into(),
        };
        let job = TestJob::sending(json!({ "probes": { "every": 1 } }));
        let (sampling, lock) = (Sampling::of(job.send()).unwrap(), LatchLock::default());
        let (ends, clock) =
            (vec![Some(PortLatch { port: 0, latch: &mut latch })], FakeClock::default());
        let mut prober = Prober::new(sampling, &lock, ends, Time::ZERO, &clock);
        let poll_after = |prober: &mut Prober, wait: Time| {
            set_now(now() + wait);
            prober.poll(true, &clock);
        };

        // Probe 1 leaves while the latch is still probe 0's.
        assert!(lock.try_lock(0) && !lock.try_lock(1));
        poll_after(&mut prober, micros(100));
        prober.arrived(0, None, None, now());
        prober.arrived(1, None, None, now());
        // Probe 2 never arrives, and the latch holds another's arrival when probe 3 does.
        for sequence in [2, 3] {
            assert!(lock.try_lock(sequence));
            poll_after(&mut prober, micros(100));
        }
        prober.arrived(3, None, None, now());
        // For probe 4, the latch only repeats the departure before.
        assert!(lock.try_lock(4));
        prober.arrived(4, None, None, now());
        poll_after(&mut prober, micros(100));
        assert_eq!(lock.holder(), Some(4));
        poll_after(&mut prober, GRACE + micros(1));
        assert_eq!(lock.holder(), None);

        let (_, rows) = prober.finish(5, &clock);
        let expected = [
            "0,stamped,100000,150000",
            "1,latch-busy,,",
            "2,lost,200000,",
            "3,no-arrival-stamp,300000,",
            "4,no-departure-stamp,,450000",
        ];
        assert_eq!(Vec::from_iter(rows.lines()), expected);
    }
}
