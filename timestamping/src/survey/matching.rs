//! Latency between two taps: finds each packet of the second file among those of the first.
//!
//! Both files are streamed. The first is read as far as the second's time, and further when a packet
//! is not found. Packets are counted as they leave the ring, and so in the order of sending.

use std::io;
use std::path::PathBuf;

use serde::Serialize;

use super::Quantities;
use super::delays::Delays;
use super::ring::{CAPACITY, Entry, Ring};
use crate::Time;
use crate::formats::{Feed, Kind, Packet, ReadError, Watch};
use crate::probe::Source;

/// The first file is always read this far ahead, for clocks that disagree a little.
const LEAD_PS: i64 = 1_000_000_000;
/// An identifier that comes again within this many packets is a copy, and has not wrapped.
const COPY_DISTANCE: u64 = 1 << 15;
const LONGEST_STREAK: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum MatchError {
    #[error("{} {}.", .0.display(), .1)]
    Read(PathBuf, ReadError),
    #[error(transparent)]
    Spill(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TapCounts {
    pub packets: u64,
    pub identified: u64,
    /// Fillers, the warm-up, and packets of other interfaces.
    pub set_aside: u64,
}

/// One of the two files.
pub struct Tap {
    pub feed: Feed,
    interface: Option<u32>,
    next: usize,
    counts: TapCounts,
}

impl Tap {
    pub fn new(feed: Feed, interface: Option<u32>) -> Tap {
        Tap { feed, interface, next: 0, counts: TapCounts::default() }
    }

    /// The next packet that has an identifier, which then also tells trials apart.
    #[inline(always)]
    fn next(&mut self, watch: &mut Watch) -> Result<Option<Packet>, MatchError> {
        loop {
            let Some(packet) = self.feed.batch().get(self.next) else {
                self.next = 0;
                match self.feed.advance(watch) {
                    Ok(true) => continue,
                    Ok(false) => return Ok(None),
                    Err(error) => return Err(MatchError::Read(self.feed.path.clone(), error)),
                }
            };
            self.next += 1;
            self.counts.packets += 1;
            if matches!(packet.kind, Kind::Filler | Kind::WarmUp)
                || self.interface.is_some_and(|chosen| chosen != packet.interface)
            {
                self.counts.set_aside += 1;
            } else if matches!(packet.kind, Kind::Probe | Kind::Numbered | Kind::Labelled) {
                self.counts.identified += 1;
                let number = packet.id & u64::MAX >> (u64::BITS - self.feed.facts.id_bits);
                return Ok(Some(Packet { id: number | u64::from(packet.tag) << 32, ..*packet }));
            }
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Matches {
    pub taps: [TapCounts; 2],
    pub source: Source,
    pub matched: u64,
    pub lost: u64,
    /// Those of the lost that came before the first match or after the last.
    pub lost_at_ends: u64,
    pub duplicates: u64,
    pub reordered: u64,
    /// In the second file, with no partner in the first.
    pub unmatched: u64,
    /// In the first file, whose identifier it had just seen. Only the first of them counts.
    pub copies: u64,
    /// In the first file and not in the second, but clearly no part of its numbered traffic.
    pub strays: u64,
    /// The shortest time after which an identifier was used again.
    pub reuse_ns: Option<Time>,
    /// At the first tap.
    pub rate_pps: Option<f64>,
    pub quantities: Quantities,
}

struct Matcher<'a, 'b> {
    first: &'a mut Tap,
    watch: &'a mut Watch<'b>,
    ring: Ring,
    origin: Option<Time>,
    latest_ps: i64,
    /// Whether the first file is at its end.
    ended: bool,
    /// The ring's first place that is later than the second file's time.
    due: u64,
    highest_match: u64,
    numbered: u64,
    /// Of the packets that have left the ring: how many count, and how many since the last match.
    retired: u64,
    lost_in_a_row: u64,
    /// The times and latencies of the latest to leave, with no loss between them.
    streak: (Vec<i64>, Vec<i64>),
    delays: Delays,
    found: Matches,
}

impl Matcher<'_, '_> {
    /// Takes one more packet from the first file, and returns its identifier.
    #[inline(always)]
    fn read_on(&mut self) -> Result<Option<u64>, MatchError> {
        let packet = if self.ended { None } else { self.first.next(self.watch)? };
        let Some(packet) = packet else {
            self.ended = true;
            return Ok(None);
        };
        let since_origin = packet.time - *self.origin.get_or_insert(packet.time);
        self.latest_ps = since_origin.picos().unwrap_or(self.latest_ps);
        self.found.source = self.found.source.max(packet.source);
        if let Some((place, time_ps)) = self.ring.find(packet.id).next() {
            if self.ring.end - place < COPY_DISTANCE {
                self.found.copies += 1;
                return Ok(Some(packet.id));
            }
            let after = Time::from_picos(self.latest_ps.saturating_sub(time_ps));
            self.found.reuse_ns = Some(self.found.reuse_ns.map_or(after, |least| least.min(after)));
        }
        let is_numbered = packet.kind != Kind::Labelled;
        self.numbered += u64::from(is_numbered);
        if let Some(oldest) = self.ring.push(packet.id, self.latest_ps, is_numbered) {
            self.retire(oldest);
        }
        Ok(Some(packet.id))
    }

    #[inline(always)]
    fn retire(&mut self, entry: Entry) {
        match entry.latency_ps {
            Some(picos) => {
                if self.found.matched == 0 {
                    self.found.lost_at_ends = self.lost_in_a_row;
                }
                self.found.matched += 1;
                self.lost_in_a_row = 0;
                self.streak.0.push(entry.time_ps);
                self.streak.1.push(picos);
            }
            None if !entry.is_numbered && 2 * self.numbered > self.ring.end => {
                return self.found.strays += 1;
            }
            None => {
                self.end_streak();
                self.found.lost += 1;
                self.lost_in_a_row += 1;
            }
        }
        self.retired += 1;
        if self.streak.0.len() == LONGEST_STREAK {
            self.end_streak();
        }
    }

    fn end_streak(&mut self) {
        let (times, latencies) = &mut self.streak;
        let first = self.retired - times.len() as u64;
        self.delays.extend(first, latencies, |place| Time::from_picos(times[place]));
        times.clear();
        latencies.clear();
    }

    /// The place of the packet with this identifier that is nearest in time.
    #[inline(always)]
    fn partner(&mut self, id: u64, time_ps: i64) -> Result<Option<u64>, MatchError> {
        let horizon = time_ps.saturating_add(LEAD_PS);
        // The ring must keep room for the packets that are still on their way.
        let room = self.due.max(self.highest_match) + CAPACITY / 2;
        while self.latest_ps <= time_ps || self.latest_ps <= horizon && self.ring.end < room {
            if self.read_on()?.is_none() {
                break;
            }
        }
        self.due = self.due.max(self.ring.start());
        while self.due < self.ring.end && self.ring.at(self.due).time_ps <= time_ps {
            self.due += 1;
        }
        let nearest = self.ring.find(id).min_by_key(|(_, then)| then.abs_diff(time_ps));
        if let Some((place, _)) = nearest {
            return Ok(Some(place));
        }
        while self.ring.end < room {
            match self.read_on()? {
                Some(read) if read == id => return Ok(Some(self.ring.end - 1)),
                Some(_) => {}
                None => break,
            }
        }
        Ok(None)
    }

    /// Returns by how many picoseconds of whole wraps the second file was found to be ahead.
    #[inline(always)]
    fn arrive(&mut self, id: u64, time_ps: Option<i64>, wrap_ps: i64) -> Result<i64, MatchError> {
        let place = time_ps.map(|time_ps| self.partner(id, time_ps)).transpose()?.flatten();
        let Some((place, time_ps)) = place.zip(time_ps) else {
            self.found.unmatched += 1;
            return Ok(0);
        };
        let entry = self.ring.at(place);
        if entry.latency_ps.is_some() {
            self.found.duplicates += 1;
            return Ok(0);
        }
        let span = time_ps.saturating_sub(entry.time_ps);
        let excess = whole_wraps(span, wrap_ps);
        entry.latency_ps = Some(span - excess);
        self.found.reordered += u64::from(place < self.highest_match);
        self.highest_match = self.highest_match.max(place);
        Ok(excess)
    }
}

/// The multiple of `wrap_ps` that is nearest to `span_ps`. A wrap of 0 is none.
#[inline]
fn whole_wraps(span_ps: i64, wrap_ps: i64) -> i64 {
    if wrap_ps == 0 || span_ps.unsigned_abs() < wrap_ps as u64 / 2 {
        return 0;
    }
    span_ps.saturating_add(wrap_ps / 2).div_euclid(wrap_ps).saturating_mul(wrap_ps)
}

/// `offset` is subtracted from the second file's times.
pub fn match_taps(
    [first, second]: &mut [Tap; 2],
    offset: Time,
    keeps_samples: bool,
    watch: &mut Watch,
) -> Result<Matches, MatchError> {
    let mut matcher = Matcher {
        first,
        watch,
        ring: Ring::new(),
        origin: None,
        latest_ps: 0,
        ended: false,
        due: 0,
        highest_match: 0,
        numbered: 0,
        retired: 0,
        lost_in_a_row: 0,
        streak: Default::default(),
        delays: Delays::new(keeps_samples),
        found: Matches::default(),
    };
    matcher.read_on()?;
    let start = matcher.origin.unwrap_or_default() + offset;
    // Files whose times wrap have each counted their own wraps, and may differ by some.
    let mut wraps_ahead_ps = None;
    while let Some(packet) = second.next(matcher.watch)? {
        let wrap = matcher.first.feed.facts.wrap.and(second.feed.facts.wrap);
        let wrap_ps = wrap.and_then(Time::picos).unwrap_or(0);
        let time_ps = (packet.time - start).picos();
        let ahead =
            wraps_ahead_ps.get_or_insert_with(|| whole_wraps(time_ps.unwrap_or(0), wrap_ps));
        *ahead +=
            matcher.arrive(packet.id, time_ps.map(|ps| ps.saturating_sub(*ahead)), wrap_ps)?;
    }
    while matcher.read_on()?.is_some() {}
    for place in matcher.ring.start()..matcher.ring.end {
        let entry = *matcher.ring.at(place);
        matcher.retire(entry);
    }
    matcher.end_streak();
    let Matcher { first, ring, mut found, delays, latest_ps, retired, lost_in_a_row, .. } = matcher;
    drop(ring);
    found.taps = [first.counts, second.counts];
    found.lost_at_ends += lost_in_a_row;
    found.rate_pps =
        (latest_ps > 0).then(|| retired.saturating_sub(1) as f64 * 1e12 / latest_ps as f64);
    let step = first.feed.facts.resolution.max(second.feed.facts.resolution);
    delays.finish(Some(step), &mut found.quantities)?;
    Ok(found)
}
