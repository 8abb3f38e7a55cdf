//! One pass over a file: picks the series of packets that the user means, and measures it.
//!
//! A series is one trial's probes on one interface, or its other numbered packets, or all else on it.
//! `matching` follows packets from one file into another.

pub mod matching;
mod overdue;
mod ring;
mod series;

use std::io;

use gaplab_capture::{Integrity, Packet, PacketKind};
use gaplab_timestamping::counting::NEAR;
use gaplab_timestamping::{Intended, Time};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use series::Series;
pub use series::{ExpectedSchedule, Fit, SeriesReport};

/// Each costs a megabyte. Numbered packets of further series count as plain ones.
const MAX_NUMBERED_SERIES: usize = 64;
const MAX_UNCONFIRMED: usize = 1 << 16;
/// Packets of further interfaces are counted, and no more.
const MAX_INTERFACES: usize = 4_096;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SurveyOptions {
    /// Look at this interface alone.
    pub interface: Option<u32>,
    /// Take probes, and all else that is numbered, for ordinary packets.
    pub ignore_probes: bool,
    /// Subtracted from every latency.
    #[serde(rename = "offset_ns")]
    pub offset: Time,
    /// Looks for periodic disturbances, which takes some 20 ms.
    pub seeks_periods: bool,
    /// For a caller that wants only the gaps.
    pub skips_latency: bool,
    /// The quantity of which every value is wanted.
    pub samples_of: Option<String>,
}

impl SurveyOptions {
    fn keeps(&self, quantity: &str) -> bool {
        self.samples_of.as_deref() == Some(quantity)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    interface: u32,
    kind: PacketKind,
    tag: u16,
}

impl Key {
    #[inline]
    fn of(packet: &Packet) -> Key {
        Key { interface: packet.interface, kind: packet.kind, tag: packet.tag }
    }

    fn plain(self) -> Key {
        Key { kind: PacketKind::Plain, tag: 0, ..self }
    }
}

pub struct Survey<I, F> {
    options: SurveyOptions,
    /// Given a series' first packet, what its sender meant to do.
    schedule_of: F,
    series: Vec<Series<I>>,
    /// Of each series.
    keys: Vec<Key>,
    places: FxHashMap<Key, usize>,
    /// A tag names a trial only once a second probe has come near the first.
    unconfirmed: FxHashMap<Key, Packet>,
    numbered_series: usize,
    ends: Option<[Time; 2]>,
    totals: Totals,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub packets: u64,
    pub untimed: u64,
    pub fillers: u64,
    pub warm_up: u64,
    /// The packets of each.
    pub interfaces: FxHashMap<u32, u64>,
}

#[derive(Debug, Serialize)]
pub struct SurveyReport {
    #[serde(flatten)]
    pub totals: Totals,
    /// Of the file's first and last packet, in picoseconds.
    pub ends_ps: Option<[i128; 2]>,
    pub trials: usize,
    pub interface: Option<u32>,
    pub series: Option<SeriesReport>,
}

impl<I: Intended, F: FnMut(&Packet) -> Option<ExpectedSchedule<I>>> Survey<I, F> {
    pub fn new(options: SurveyOptions, schedule_of: F) -> Self {
        Survey {
            options,
            schedule_of,
            series: Vec::new(),
            keys: Vec::new(),
            places: FxHashMap::default(),
            unconfirmed: FxHashMap::default(),
            numbered_series: 0,
            ends: None,
            totals: Totals::default(),
        }
    }

    pub fn add(&mut self, packets: &[Packet]) {
        // Packets come in runs of one series, which is then looked up once.
        packets.chunk_by(|a, b| Key::of(a) == Key::of(b)).for_each(|run| self.add_run(run));
    }

    #[inline]
    fn add_run(&mut self, mut run: &[Packet]) {
        let (mut key, count) = (Key::of(&run[0]), series::count(run));
        self.totals.packets += count;
        match key.kind {
            PacketKind::Filler => return self.totals.fillers += count,
            PacketKind::Untimed => return self.totals.untimed += count,
            PacketKind::Latency | PacketKind::LatencyBin | PacketKind::GapBin => {}
            _ => self.ends.get_or_insert([run[0].time; 2])[1] = run[run.len() - 1].time,
        }
        let interfaces = &mut self.totals.interfaces;
        if interfaces.len() == MAX_INTERFACES && !interfaces.contains_key(&key.interface) {
            return;
        }
        *interfaces.entry(key.interface).or_default() += count;
        if self.options.interface.is_some_and(|chosen| chosen != key.interface) {
            return;
        }
        key = match key.kind {
            PacketKind::Labelled => key.plain(),
            PacketKind::Probe | PacketKind::Numbered | PacketKind::WarmUp
                if self.options.ignore_probes =>
            {
                key.plain()
            }
            PacketKind::WarmUp => return self.totals.warm_up += count,
            _ => key,
        };
        while let Some((first, rest)) = run.split_first() {
            if let Some(place) = self.places.get(&key).copied().or_else(|| self.begin(key, first)) {
                let series = &mut self.series[place];
                series.source = series.source.max(first.source);
                return series.add(run);
            }
            let known = self.places.get(&key.plain()).copied();
            let place = known.unwrap_or_else(|| self.insert(key.plain(), first));
            self.series[place].add(&run[..1]);
            run = rest;
        }
    }

    /// None if the packet has to count as a plain one.
    #[cold]
    fn begin(&mut self, key: Key, packet: &Packet) -> Option<usize> {
        if !matches!(key.kind, PacketKind::Probe | PacketKind::Numbered) {
            return Some(self.insert(key, packet));
        }
        if packet.integrity == Integrity::Unidentified
            || self.numbered_series >= MAX_NUMBERED_SERIES
        {
            return None;
        }
        if self.unconfirmed.len() == MAX_UNCONFIRMED {
            self.unconfirmed.clear();
        }
        let first = match key.kind {
            PacketKind::Probe => Some(
                self.unconfirmed
                    .insert(key, *packet)
                    .filter(|first| (1..=NEAR).contains(&first.id.abs_diff(packet.id)))?,
            ),
            _ => None,
        };
        self.numbered_series += 1;
        let place = self.insert(key, packet);
        self.series[place].add(first.as_slice());
        Some(place)
    }

    fn insert(&mut self, key: Key, first: &Packet) -> usize {
        let schedule = (self.schedule_of)(&Packet { kind: key.kind, ..*first });
        self.places.insert(key, self.series.len());
        self.keys.push(key);
        self.series.push(Series::new(key.kind, schedule, &self.options));
        self.series.len() - 1
    }

    /// Reports the largest trial, or else the most numbered packets, or else the busiest interface.
    /// `step` is the timestamps'.
    pub fn finish(self, step: Time) -> io::Result<SurveyReport> {
        let step = self.options.seeks_periods.then_some(step);
        let trials = self.keys.iter().filter(|key| key.kind == PacketKind::Probe).count();
        // Reversed, so that the earliest wins a tie.
        let candidates = self.keys.into_iter().zip(self.series).rev();
        let chosen = candidates.max_by_key(|(key, series)| (key.kind, series.packets));
        let picos = |time: Time| {
            let whole = Time::from_nanos(time.nanos());
            1_000 * i128::from(time.nanos()) + i128::from((time - whole).picos().unwrap_or(0))
        };
        Ok(SurveyReport {
            totals: self.totals,
            ends_ps: self.ends.map(|ends| ends.map(picos)),
            trials,
            interface: chosen.as_ref().map(|(key, _)| key.interface),
            series: chosen.map(|(_, series)| series.finish(step)).transpose()?,
        })
    }
}
