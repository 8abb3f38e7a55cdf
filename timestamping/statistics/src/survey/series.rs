//! Gaps, latency and their fit to the schedule, for one series of packets.

use std::{io, mem};

use gaplab_capture::{Integrity, Packet, PacketKind};
use gaplab_timestamping::counting::{Arrival, CorruptArrival, Counts, SequenceCounter};
use gaplab_timestamping::{Intended, Source, Time};
use serde::Serialize;

use super::SurveyOptions;
use crate::latency::LatencyTracker;
use crate::{Distribution, LatencyStatistics, Quantities, Tally, TimeSeries};

/// So many packets stay in the first-level cache from one loop over them to the next.
const BLOCK: usize = 256;
/// A schedule is drawn for the missing packets too, and a damaged number leaps by billions.
const MOST_MISSING: u64 = 1 << 28;
const MOST_MISSING_FOR_EACH: u64 = 1_000;

pub struct ExpectedSchedule<I> {
    pub intended: I,
    /// Whether every gap is meant to be the mean, so that the errors follow from the gaps' tally.
    pub is_even: bool,
}

#[derive(Clone, Copy, Default)]
struct TimedPacket {
    sequence: u64,
    time: Time,
    due: Time,
}

pub(super) struct Series<I> {
    kind: PacketKind,
    intended: Option<I>,
    even_gap_ps: Option<i64>,
    /// Whether the schedule is drawn packet by packet.
    is_drawn: bool,
    offset_ps: i64,
    skips_latency: bool,
    pub packets: u64,
    pub source: Source,
    waiting: Vec<Packet>,
    added: u64,
    values: Vec<i64>,
    drawn: Vec<Time>,
    counter: Option<SequenceCounter>,
    /// Corrupt packets whose number is not known: all, and those that an intact one has followed.
    unnumbered: u64,
    unnumbered_inside: u64,
    latest_arrival: Option<Time>,
    longest_silence: Option<Time>,
    first: Option<TimedPacket>,
    /// The highest so far.
    last: TimedPacket,
    /// Whether `last` was also the latest to arrive.
    last_is_latest: bool,
    gaps: TimeSeries,
    gap_errors: TimeSeries,
    micro_bursts: u64,
    latencies: LatencyTracker,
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
    /// The longest time between two arrivals, whether packets are missing there or not.
    pub longest_silence_ns: Option<Time>,
    pub has_departures: bool,
    pub fit: Option<Fit>,
    pub latency: Option<LatencyStatistics>,
    pub quantities: Quantities,
}

/// Of packets of one kind. A histogram's row stands for many.
#[inline]
pub(super) fn count(packets: &[Packet]) -> u64 {
    match packets.first().map(|first| first.kind) {
        Some(PacketKind::LatencyBin | PacketKind::GapBin) => packets.iter().map(|row| row.id).sum(),
        _ => packets.len() as u64,
    }
}

/// Writes in place, where `collect` would check the room at each value.
#[inline(always)]
fn fill(room: &mut Vec<i64>, values: impl Iterator<Item = i64>) -> &[i64] {
    room.resize(2 * BLOCK, 0);
    let count = room.iter_mut().zip(values).map(|(place, value)| *place = value).count();
    &room[..count]
}

impl<I: Intended> Series<I> {
    pub(super) fn new(
        kind: PacketKind,
        schedule: Option<ExpectedSchedule<I>>,
        options: &SurveyOptions,
    ) -> Self {
        let even = schedule.as_ref().filter(|schedule| schedule.is_even);
        let is_in_order = kind != PacketKind::GapBin && options.keeps("gap_errors");
        let even_gap_ps =
            even.filter(|_| !is_in_order).and_then(|schedule| schedule.intended.mean_gap().picos());
        Series {
            kind,
            is_drawn: schedule
                .as_ref()
                .is_some_and(|schedule| !schedule.is_even && schedule.intended.is_exact()),
            intended: schedule.map(|schedule| schedule.intended),
            even_gap_ps,
            offset_ps: options.offset.picos().unwrap_or(0),
            skips_latency: options.skips_latency,
            packets: 0,
            source: Source::Measured,
            waiting: Vec::new(),
            added: 0,
            values: Vec::new(),
            drawn: Vec::new(),
            counter: None,
            unnumbered: 0,
            unnumbered_inside: 0,
            latest_arrival: None,
            longest_silence: None,
            first: None,
            last: TimedPacket::default(),
            last_is_latest: false,
            gaps: TimeSeries::new(options.keeps("gaps")),
            gap_errors: TimeSeries::new(options.keeps("gap_errors")),
            micro_bursts: 0,
            latencies: LatencyTracker::new(options.keeps("latency")),
            has_departures: false,
        }
    }

    /// Takes the packets as the series' kind, whatever they say themselves.
    #[inline]
    pub(super) fn add(&mut self, packets: &[Packet]) {
        self.packets += count(packets);
        // Where series take turns, their packets wait until a block is worth the work.
        if packets.len() < BLOCK / 4 {
            self.waiting.extend_from_slice(packets);
            if self.waiting.len() >= BLOCK {
                self.add_waiting();
            }
        } else {
            self.add_waiting();
            packets.chunks(BLOCK).for_each(|block| self.add_block(block));
        }
    }

    fn add_waiting(&mut self) {
        let mut waiting = mem::take(&mut self.waiting);
        self.add_block(&waiting);
        waiting.clear();
        self.waiting = waiting;
    }

    fn add_block(&mut self, packets: &[Packet]) {
        if !matches!(self.kind, PacketKind::Latency | PacketKind::LatencyBin | PacketKind::GapBin) {
            self.add_silences(packets);
        }
        match self.kind {
            PacketKind::Probe | PacketKind::Numbered => self.add_numbered(packets),
            PacketKind::LatencyBin | PacketKind::GapBin => {
                packets.iter().for_each(|row| self.add_bin(row))
            }
            PacketKind::Latency => self.add_latencies(self.added, packets),
            _ => self.add_consecutive(self.added, packets),
        }
        self.added += packets.len() as u64;
    }

    fn add_silences(&mut self, packets: &[Packet]) {
        let Some(first) = packets.first() else { return };
        let mut longest = self.longest_silence.unwrap_or(Time::ZERO);
        let mut latest = self.latest_arrival.unwrap_or(first.time);
        for packet in packets {
            longest = longest.max(packet.time - mem::replace(&mut latest, packet.time));
        }
        self.longest_silence = (self.added + packets.len() as u64 > 1).then_some(longest);
        self.latest_arrival = Some(latest);
    }

    fn add_numbered(&mut self, mut packets: &[Packet]) {
        while let Some((first, rest)) = packets.split_first() {
            let counter = self.counter.get_or_insert_default();
            let mut taken = 1;
            if first.is_corrupt() {
                let number = (first.integrity == Integrity::Corrupt).then_some(first.id as u32);
                let is_unnumbered = counter.record_corrupt(number) == CorruptArrival::Unnumbered;
                self.unnumbered += u64::from(is_unnumbered && self.first.is_some());
                (self.last_is_latest, packets) = (false, rest);
                continue;
            }
            match counter.record(first.id as u32) {
                Arrival::InOrder(sequence) => {
                    let follows = |(next, step): &(&Packet, u64)| {
                        next.id == first.id.wrapping_add(*step) && !next.is_corrupt()
                    };
                    if counter.is_at_front() {
                        taken += rest.iter().zip(1..).take_while(follows).count();
                        counter.record_following(taken as u64 - 1);
                    }
                    self.unnumbered_inside = self.unnumbered;
                    self.add_consecutive(sequence, &packets[..taken]);
                }
                Arrival::Reordered(sequence) => {
                    self.last_is_latest = false;
                    self.add_latencies(sequence, &packets[..1]);
                }
                Arrival::Duplicate | Arrival::Stale => {}
            }
            packets = &packets[taken..];
        }
    }

    fn add_bin(&mut self, row: &Packet) {
        if row.kind == PacketKind::GapBin {
            return self.gaps.add_many(row.value_ps, row.id);
        }
        self.has_departures = true;
        self.latencies.add_many(row.value_ps.saturating_sub(self.offset_ps), row.id);
    }

    /// Packets with the sequence numbers from `first` on, which are higher than all before.
    fn add_consecutive(&mut self, first: u64, packets: &[Packet]) {
        self.add_latencies(first, packets);
        let mut done = 0;
        while let Some(packet) = packets.get(done) {
            let sequence = first + done as u64;
            let follows = self.last_is_latest && self.last.sequence + 1 == sequence;
            match if follows { self.add_gaps(&packets[done..]) } else { 0 } {
                0 => {
                    if self.is_drawn {
                        self.bound_drawing(sequence);
                    }
                    let due = self
                        .intended
                        .as_mut()
                        .map_or(Time::ZERO, |intended| intended.due(sequence));
                    self.last = TimedPacket { sequence, time: packet.time, due };
                    self.first.get_or_insert(self.last);
                    self.last_is_latest = true;
                    done += 1;
                }
                added => done += added,
            }
        }
    }

    /// Gives up the comparison with the schedule if it would take endlessly to get to `sequence`.
    fn bound_drawing(&mut self, sequence: u64) {
        let span = self.first.map_or(0, |first| sequence - first.sequence);
        if span > MOST_MISSING + MOST_MISSING_FOR_EACH * self.packets {
            (self.intended, self.is_drawn, self.gap_errors) = (None, false, TimeSeries::new(false));
        }
    }

    /// Packets that follow `last`. Stops where the clock leaps by months, and says how far it got.
    /// Each quantity has a short loop of its own, which is much faster than one for all.
    fn add_gaps(&mut self, packets: &[Packet]) -> usize {
        let mut time = self.last.time;
        let gaps = packets
            .iter()
            .map_while(|packet| (packet.time - mem::replace(&mut time, packet.time)).picos());
        let values = fill(&mut self.values, gaps);
        let packets = &packets[..values.len()];
        let Some(latest) = packets.last() else { return 0 };
        self.gaps.extend(values, |place| packets[place].time);
        let (before, sequence) = (self.last, self.last.sequence + packets.len() as u64);
        self.last = TimedPacket { sequence, time: latest.time, ..before };
        let Some(intended) = &mut self.intended else { return packets.len() };
        if intended.is_exact() && self.even_gap_ps.is_none() {
            self.drawn.resize(packets.len(), Time::ZERO);
            intended.draw_gaps(&mut self.drawn);
            let (mut time, mut bursts) = (before.time, 0);
            let errors = packets.iter().zip(&self.drawn).map(|(packet, &meant)| {
                let gap = packet.time - mem::replace(&mut time, packet.time);
                bursts += u64::from(gap + gap < meant);
                (gap - meant).picos().unwrap_or(i64::MIN)
            });
            self.gap_errors.extend(fill(&mut self.values, errors), |place| packets[place].time);
            self.micro_bursts += bursts;
        }
        self.last.due = intended.due(sequence);
        packets.len()
    }

    /// Packets that were sent one after the other, from place `first` on.
    fn add_latencies(&mut self, first: u64, packets: &[Packet]) {
        if self.skips_latency {
            return;
        }
        // A probe's departure counts only within its own trial.
        let (kind, offset_ps) = (self.kind, self.offset_ps);
        let counts = |packet: &Packet| {
            packet.has_departure()
                && (packet.kind == kind
                    || !matches!(packet.kind, PacketKind::Probe | PacketKind::WarmUp))
        };
        let mut done = 0;
        while let Some(skipped) = packets[done..].iter().position(counts) {
            self.has_departures = true;
            let (start, rest) = (first + (done + skipped) as u64, &packets[done + skipped..]);
            let latencies =
                rest.iter().map_while(|packet| packet.latency_ps().filter(|_| counts(packet)));
            let values =
                fill(&mut self.values, latencies.map(|picos| picos.wrapping_sub(offset_ps)));
            self.latencies.extend(start, values, |place| rest[place].time);
            done += skipped + values.len().max(1);
        }
    }

    /// `step` is as for a `TimeSeries`.
    pub(super) fn finish(mut self, step: Option<Time>) -> io::Result<SeriesReport> {
        self.add_waiting();
        let mut quantities = Quantities::new();
        let gaps = self.gaps.finish_with(step, |gap, count| {
            if let Some(intended) = self.even_gap_ps {
                self.gap_errors.add_many(gap.saturating_sub(intended), count);
                self.micro_bursts += count * u64::from(gap.saturating_mul(2) < intended);
            }
        })?;
        let mut sizes = Tally::default();
        let errors =
            self.gap_errors.finish_with(step, |e, n| sizes.add_many(e.saturating_abs(), n))?;
        quantities.extend(errors.map(|found| ("gap_errors", found)));
        quantities.extend(gaps.map(|found| ("gaps", found)));
        let latency = self.latencies.finish(step, |_, _| {})?;
        let latency = latency.map(|report| report.add_to(&mut quantities));
        let fit = sizes.finish()?.map(|sizes| Fit {
            mse_ns2: sizes.distribution.mean_square(),
            micro_bursts: self.micro_bursts,
            gap_error_ns: sizes.distribution,
        });

        let gaps = quantities.get("gaps").map(|gaps| gaps.summary.distribution);
        let mean_intended_gap_ns = self.intended.as_ref().map(I::mean_gap);
        // The time that so many packets took, and the time that the schedule gave them.
        // A histogram has no first packet, so its mean gap stands in.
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
        let missing = missing.saturating_sub(self.unnumbered_inside);
        let span = counts.map_or(self.packets, |counts| counts.received + counts.corrupt + missing);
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
            longest_silence_ns: self.longest_silence,
            has_departures: self.has_departures,
            fit,
            latency,
            quantities,
        })
    }
}
