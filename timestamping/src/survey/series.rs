//! Gaps, latency and their fit to the schedule, for one series of packets.

use std::io;

use serde::Serialize;

use super::delays::Delays;
use super::{Choice, Quantities};
use crate::Time;
use crate::counting::{Arrival, Counts, SequenceCounter};
use crate::formats::{Kind, Packet};
use crate::probe::Source;
use crate::statistics::{Distribution, Tally, Track};

/// What a sender meant to do.
pub trait Intended {
    /// When packet `sequence` was due. Asked with rising numbers.
    fn due(&mut self, sequence: u64) -> Time;
    /// Whether `due` is each packet's own time, and not just right on average.
    fn is_exact(&self) -> bool;
    fn mean_gap(&self) -> Time;
}

#[derive(Clone, Copy, Default)]
struct Seen {
    sequence: u64,
    time: Time,
    due: Time,
}

pub(super) struct Series<I> {
    intended: Option<I>,
    offset_ps: i64,
    pub packets: u64,
    pub source: Source,
    counter: Option<SequenceCounter>,
    first: Option<Seen>,
    /// The highest so far.
    last: Seen,
    /// Whether `last` was also the latest to arrive.
    last_is_latest: bool,
    gaps: Track,
    gap_errors: Track,
    micro_bursts: u64,
    delays: Delays,
    has_departures: bool,
}

/// How the gaps compare with the schedule's.
#[derive(Debug, Serialize)]
pub struct Fit {
    pub mse_ns2: f64,
    pub micro_bursts: u64,
    /// Of the absolute differences.
    pub gap_error_ns: Distribution,
}

#[derive(Debug, Serialize)]
pub struct SeriesReport {
    pub packets: u64,
    pub source: Source,
    pub counts: Option<Counts>,
    pub missing: u64,
    pub rate_pps: Option<f64>,
    pub rate_error: Option<f64>,
    pub mean_intended_gap_ns: Option<Time>,
    pub gaps_left_out: u64,
    pub has_departures: bool,
    pub fit: Option<Fit>,
    pub quantities: Quantities,
}

impl<I: Intended> Series<I> {
    pub(super) fn new(intended: Option<I>, choice: &Choice) -> Self {
        Series {
            intended,
            offset_ps: choice.offset.picos().unwrap_or(0),
            packets: 0,
            source: Source::Measured,
            counter: None,
            first: None,
            last: Seen::default(),
            last_is_latest: false,
            gaps: Track::new(choice.keeps("gaps")),
            gap_errors: Track::new(choice.keeps("gap_errors")),
            micro_bursts: 0,
            delays: Delays::new(choice.keeps("latency")),
            has_departures: false,
        }
    }

    /// Takes the packets as `kind`, whatever they say themselves.
    pub(super) fn add(&mut self, kind: Kind, packets: &[Packet]) {
        match kind {
            Kind::Probe | Kind::Numbered => self.add_numbered(packets),
            Kind::Latency | Kind::LatencyBin | Kind::GapBin => {
                packets.iter().for_each(|packet| self.add_value(packet));
            }
            _ => self.add_plain(packets),
        }
    }

    fn add_plain(&mut self, packets: &[Packet]) {
        for (place, packet) in (self.packets..).zip(packets) {
            self.advance(place, packet.time);
            // A probe's departure counts only within its own trial.
            if packet.has_departure() && packet.kind != Kind::Probe && packet.kind != Kind::WarmUp {
                self.add_latency(place, packet);
            }
        }
        self.packets += packets.len() as u64;
    }

    fn add_numbered(&mut self, packets: &[Packet]) {
        let mut counter = self.counter.take().unwrap_or_default();
        for packet in packets {
            let sequence = match counter.record(packet.id as u32) {
                Arrival::InOrder(sequence) => {
                    self.advance(sequence, packet.time);
                    sequence
                }
                Arrival::Reordered(sequence) => {
                    self.last_is_latest = false;
                    sequence
                }
                Arrival::Duplicate | Arrival::Stale => continue,
            };
            if packet.has_departure() {
                self.add_latency(sequence, packet);
            }
        }
        self.packets += packets.len() as u64;
        self.counter = Some(counter);
    }

    fn add_value(&mut self, row: &Packet) {
        let count = if row.kind == Kind::Latency { 1 } else { row.id };
        match row.kind {
            Kind::Latency => self.add_latency(self.packets, row),
            Kind::LatencyBin => {
                self.has_departures = true;
                self.delays.latency.add_many(row.value_ps.saturating_sub(self.offset_ps), count);
            }
            _ => {
                self.gaps.add_many(row.value_ps, count);
                let intended_gap = self.intended.as_ref().map_or(Time::ZERO, I::mean_gap);
                if let Some(error) = self.judge(Time::from_picos(row.value_ps), intended_gap, count)
                {
                    self.gap_errors.add_many(error, count);
                }
            }
        }
        self.packets += count;
    }

    #[inline(always)]
    fn add_latency(&mut self, place: u64, packet: &Packet) {
        self.has_departures = true;
        if let Some(picos) = packet.latency_ps() {
            self.delays.add(place, packet.time, picos.saturating_sub(self.offset_ps));
        }
    }

    #[inline(always)]
    fn advance(&mut self, sequence: u64, time: Time) {
        let due = self.intended.as_mut().map_or(Time::ZERO, |intended| intended.due(sequence));
        let last = std::mem::replace(&mut self.last, Seen { sequence, time, due });
        if !self.last_is_latest || last.sequence + 1 != sequence {
            self.first.get_or_insert(self.last);
            self.last_is_latest = true;
            return;
        }
        let gap = time - last.time;
        let Some(picos) = gap.picos() else { return };
        self.gaps.add(time, picos);
        if let Some(error) = self.judge(gap, due - last.due, 1) {
            self.gap_errors.add(time, error);
        }
    }

    /// The error of `count` such gaps in picoseconds, if the schedule is known that well.
    #[inline(always)]
    fn judge(&mut self, gap: Time, intended_gap: Time, count: u64) -> Option<i64> {
        self.intended.as_ref().filter(|intended| intended.is_exact())?;
        self.micro_bursts += count * u64::from(gap + gap < intended_gap);
        (gap - intended_gap).picos()
    }

    /// `step` is the stamps'.
    pub(super) fn finish(self, step: Time) -> io::Result<SeriesReport> {
        let mut quantities = Quantities::new();
        let mut sizes = Tally::default();
        let errors =
            self.gap_errors.finish_with(step, |e, n| sizes.add_many(e.saturating_abs(), n))?;
        quantities.extend(errors.map(|found| ("gap_errors", found)));
        quantities.extend(self.gaps.finish(step)?.map(|found| ("gaps", found)));
        self.delays.finish(step, &mut quantities)?;
        let fit = sizes.finish()?.map(|sizes| Fit {
            mse_ns2: sizes.distribution.mean_square(),
            micro_bursts: self.micro_bursts,
            gap_error_ns: sizes.distribution,
        });

        let gaps = quantities.get("gaps").map(|gaps| gaps.summary.distribution);
        let mean_intended_gap_ns = self.intended.as_ref().map(I::mean_gap);
        // In how long how many packets came, and in how long they should have. A histogram has a mean.
        let pace = match (self.first, gaps) {
            (Some(first), _) => {
                let (took, due) = (self.last.time - first.time, self.last.due - first.due);
                Some((took.nanos_f64(), (self.last.sequence - first.sequence) as f64, due))
            }
            (_, gaps) => {
                gaps.map(|gaps| (gaps.mean, 1.0, mean_intended_gap_ns.unwrap_or_default()))
            }
        };
        let pace = pace.filter(|&(took_ns, ..)| took_ns > 0.0);
        let counts = self.counter.as_ref().map(SequenceCounter::counts);
        let missing = self.counter.as_ref().map_or(0, SequenceCounter::missing);
        let span = counts.map_or(self.packets, |counts| counts.received + missing);
        Ok(SeriesReport {
            packets: self.packets,
            source: self.source,
            counts,
            missing,
            rate_pps: pace.map(|(took_ns, packets, _)| packets * 1e9 / took_ns),
            rate_error: self
                .intended
                .and(pace)
                .map(|(took_ns, _, due)| due.nanos_f64() / took_ns - 1.0),
            mean_intended_gap_ns,
            gaps_left_out: span.saturating_sub(1 + gaps.map_or(0, |gaps| gaps.count)),
            has_departures: self.has_departures,
            fit,
            quantities,
        })
    }
}
