//! One pass over a capture: picks the series of packets that the user means, and measures it.
//!
//! A series is one trial's probes on one interface, or all else on one interface.

mod series;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::Time;
use crate::formats::Packet;
use crate::probe::Probe;
use series::Series;
pub use series::{Fit, Intended, SeriesReport};

/// Each costs a megabyte. Probes of further trials count as other packets.
const MAX_TRIALS: usize = 64;
/// A tag names a trial once two of its probes are this close, which chance all but rules out.
const CONFIRMING_DISTANCE: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Choice {
    /// Look at this interface alone.
    pub interface: Option<u32>,
    /// Take probes for ordinary packets.
    pub ignore_probes: bool,
    /// Subtracted from every latency.
    pub offset: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    interface: u32,
    tag: Option<u16>,
}

pub struct Survey<I, F> {
    choice: Choice,
    /// Given a series' first packet, what its sender meant to do.
    intend: F,
    series: Vec<(Key, Series<I>)>,
    /// Packets come in runs of one series, so the last one is tried first.
    latest: usize,
    places: FxHashMap<Key, usize>,
    unconfirmed: FxHashMap<u16, (Packet, Probe)>,
    trials: usize,
    totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub packets: u64,
    pub untimed: u64,
    pub fillers: u64,
    pub warm_up: u64,
}

#[derive(Debug, Serialize)]
pub struct SurveyReport {
    #[serde(flatten)]
    pub totals: Totals,
    pub interfaces: usize,
    pub trials: usize,
    pub interface: Option<u32>,
    pub series: Option<SeriesReport>,
}

impl<I: Intended, F: FnMut(&Packet) -> Option<I>> Survey<I, F> {
    pub fn new(choice: Choice, intend: F) -> Self {
        Survey {
            choice,
            intend,
            series: Vec::new(),
            latest: 0,
            places: FxHashMap::default(),
            unconfirmed: FxHashMap::default(),
            trials: 0,
            totals: Totals::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, packet: &Packet) {
        self.totals.packets += 1;
        if packet.is_filler {
            self.totals.fillers += 1;
            return;
        }
        let Some(time) = packet.time else {
            self.totals.untimed += 1;
            return;
        };
        if self.choice.interface.is_some_and(|chosen| chosen != packet.interface) {
            return;
        }
        if let Some(probe) = packet.probe.filter(|_| !self.choice.ignore_probes) {
            if probe.warm_up {
                self.totals.warm_up += 1;
                return;
            }
            let key = Key { interface: packet.interface, tag: Some(probe.tag) };
            if let Some(place) = self.find(key).or_else(|| self.confirm(key, packet, probe)) {
                return self.series[place].1.add_probe(time, &probe);
            }
        }
        let key = Key { interface: packet.interface, tag: None };
        let place =
            self.find(key).unwrap_or_else(|| self.begin(key, &Packet { probe: None, ..*packet }));
        self.series[place].1.add_plain(time);
    }

    #[inline]
    fn find(&mut self, key: Key) -> Option<usize> {
        if self.series.get(self.latest).is_none_or(|latest| latest.0 != key) {
            self.latest = *self.places.get(&key)?;
        }
        Some(self.latest)
    }

    #[cold]
    fn begin(&mut self, key: Key, first: &Packet) -> usize {
        self.places.insert(key, self.series.len());
        self.series.push((key, Series::new((self.intend)(first), self.choice.offset)));
        self.series.len() - 1
    }

    #[cold]
    fn confirm(&mut self, key: Key, packet: &Packet, probe: Probe) -> Option<usize> {
        let (first, first_probe) = self.unconfirmed.insert(probe.tag, (*packet, probe))?;
        let distance = probe.sequence.abs_diff(first_probe.sequence);
        let confirmed = (1..=CONFIRMING_DISTANCE).contains(&distance);
        if !confirmed || first.interface != key.interface || self.trials == MAX_TRIALS {
            return None;
        }
        self.trials += 1;
        let place = self.begin(key, &first);
        self.series[place].1.add_probe(first.time?, &first_probe);
        Some(place)
    }

    /// Reports the largest trial, or without one the busiest interface.
    pub fn finish(self) -> SurveyReport {
        let mut interfaces: Vec<_> = self.series.iter().map(|(key, _)| key.interface).collect();
        interfaces.sort_unstable();
        interfaces.dedup();
        // Reversed, so that the earliest wins a tie.
        let candidates = self.series.into_iter().rev();
        let chosen = candidates.max_by_key(|(key, series)| (key.tag.is_some(), series.packets()));
        SurveyReport {
            totals: self.totals,
            interfaces: interfaces.len(),
            trials: self.trials,
            interface: chosen.as_ref().map(|(key, _)| key.interface),
            series: chosen.map(|(_, series)| series.finish()),
        }
    }
}
