//! Gaps, latency and their fit to the schedule, for one series of packets.

use serde::Serialize;

use crate::Time;
use crate::counting::{Arrival, Counts, SequenceCounter};
use crate::probe::{Probe, Source};
use crate::tally::{Distribution, Histogram, Tally};

/// What a sender meant to do.
pub trait Intended {
    /// When packet `sequence` was due. Asked with rising numbers.
    fn due(&mut self, sequence: u64) -> Time;
    /// Whether `due` is each packet's own time, and not just right on average.
    fn is_exact(&self) -> bool;
    fn mean_gap(&self) -> Time;
}

#[derive(Clone, Copy)]
struct Seen {
    sequence: u64,
    time: Time,
    due: Time,
}

pub(super) struct Series<I> {
    intended: Option<I>,
    offset: Time,
    packets: u64,
    probes: Option<(SequenceCounter, Source)>,
    first: Option<Seen>,
    /// The highest so far.
    last: Option<Seen>,
    /// Whether `last` was also the latest to arrive.
    last_is_latest: bool,
    gaps: Tally,
    latency: Tally,
    gap_errors: Tally,
    micro_bursts: u64,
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
    pub source: Option<Source>,
    pub counts: Option<Counts>,
    pub missing: u64,
    pub rate_pps: Option<f64>,
    pub rate_error: Option<f64>,
    pub mean_intended_gap_ns: Option<Time>,
    pub gaps_ns: Option<Distribution>,
    pub gaps_left_out: u64,
    pub negative_gaps: u64,
    pub latency_ns: Option<Distribution>,
    pub has_departures: bool,
    pub negative_latencies: u64,
    pub fit: Option<Fit>,
    #[serde(skip)]
    pub gaps: Histogram,
    #[serde(skip)]
    pub latency: Histogram,
    #[serde(skip)]
    pub gap_errors: Histogram,
}

impl<I: Intended> Series<I> {
    pub(super) fn new(intended: Option<I>, offset: Time) -> Self {
        Series {
            intended,
            offset,
            packets: 0,
            probes: None,
            first: None,
            last: None,
            last_is_latest: false,
            gaps: Tally::default(),
            latency: Tally::default(),
            gap_errors: Tally::default(),
            micro_bursts: 0,
            has_departures: false,
        }
    }

    pub(super) fn packets(&self) -> u64 {
        self.packets
    }

    #[inline]
    pub(super) fn add_plain(&mut self, time: Time) {
        self.advance(self.packets, time);
        self.packets += 1;
    }

    #[inline]
    pub(super) fn add_probe(&mut self, time: Time, probe: &Probe) {
        self.packets += 1;
        let (counter, _) = self.probes.get_or_insert_with(|| (Default::default(), probe.source));
        match counter.record(probe.sequence) {
            Arrival::InOrder(sequence) => self.advance(sequence, time),
            Arrival::Reordered(_) => self.last_is_latest = false,
            Arrival::Duplicate | Arrival::Stale => return,
        }
        self.has_departures |= probe.sent.is_some();
        if let Some(latency) = probe.sent.and_then(|sent| (time - sent - self.offset).picos()) {
            self.latency.add(latency);
        }
    }

    #[inline]
    fn advance(&mut self, sequence: u64, time: Time) {
        let due = self.intended.as_mut().map_or(Time::ZERO, |intended| intended.due(sequence));
        let seen = Seen { sequence, time, due };
        match self.last.replace(seen) {
            None => self.first = Some(seen),
            Some(last) if self.last_is_latest && last.sequence + 1 == sequence => {
                self.add_gap(time - last.time, due - last.due);
            }
            Some(_) => {}
        }
        self.last_is_latest = true;
    }

    #[inline]
    fn add_gap(&mut self, gap: Time, intended_gap: Time) {
        let Some(picos) = gap.picos() else { return };
        self.gaps.add(picos);
        let exact = self.intended.as_ref().is_some_and(I::is_exact);
        if let Some(error) = exact.then(|| (gap - intended_gap).picos()).flatten() {
            self.gap_errors.add(error);
            self.micro_bursts += u64::from(gap + gap < intended_gap);
        }
    }

    pub(super) fn finish(self) -> SeriesReport {
        let ends = self.first.zip(self.last).filter(|(first, last)| last.time > first.time);
        let per_nano = |amount: fn(Seen, Seen) -> f64| {
            ends.map(|(first, last)| amount(first, last) / (last.time - first.time).nanos_f64())
        };
        let pace = per_nano(|first, last| (last.due - first.due).nanos_f64());
        let counts = self.probes.as_ref().map(|(counter, _)| counter.counts());
        let missing = self.probes.as_ref().map_or(0, |(counter, _)| counter.missing());
        let span = counts.map_or(self.packets, |counts| counts.received + missing);
        let (gaps, latency) = (self.gaps.finish(), self.latency.finish());
        let gap_errors = self.gap_errors.finish();
        SeriesReport {
            packets: self.packets,
            source: self.probes.map(|(_, source)| source),
            counts,
            missing,
            rate_pps: per_nano(|first, last| (last.sequence - first.sequence) as f64 * 1e9),
            mean_intended_gap_ns: self.intended.as_ref().map(I::mean_gap),
            rate_error: self.intended.and(pace).map(|pace| pace - 1.0),
            gaps_ns: gaps.distribution(),
            gaps_left_out: span.saturating_sub(1) - gaps.count(),
            negative_gaps: gaps.count_below(0),
            latency_ns: latency.distribution(),
            has_departures: self.has_departures,
            negative_latencies: latency.count_below(0),
            fit: fit(&gap_errors, self.micro_bursts),
            gaps,
            latency,
            gap_errors,
        }
    }
}

fn fit(errors: &Histogram, micro_bursts: u64) -> Option<Fit> {
    let mut sizes: Vec<_> =
        errors.0.iter().map(|&(error, n)| (error.saturating_abs(), n)).collect();
    sizes.sort_unstable();
    let squares: f64 = sizes.iter().map(|&(size, n)| (size as f64 / 1e3).powi(2) * n as f64).sum();
    let gap_error_ns = Histogram(sizes).distribution()?;
    Some(Fit { mse_ns2: squares / gap_error_ns.count as f64, micro_bursts, gap_error_ns })
}
