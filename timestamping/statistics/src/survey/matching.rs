//! Latency between two taps: finds each packet of the second file among those of the first.
//!
//! Both files are streamed. The first is read as far as the second's time, and further when a packet
//! is not found. Packets are counted as they leave the ring, and so in the order of sending.
//! Those that leave it with no match are kept as overdue, and counted if they still come.

use std::io;
use std::path::PathBuf;

use gaplab_capture::{Integrity, Packet, PacketKind, PacketReader, Progress, ReadError};
use gaplab_timestamping::{Source, Time};
use serde::Serialize;

use super::overdue::{MAX_OVERDUE, Overdue, OverduePacket};
use super::ring::{CAPACITY, Entry, MatchState, Ring};
use crate::latency::LatencyTracker;
use crate::{LatencyStatistics, Quantities};

/// The first file is always read this far ahead, for clocks that disagree a little.
const LEAD_PS: i64 = 1_000_000_000;
/// An identifier that comes again within this many packets is a copy, and has not wrapped.
const COPY_DISTANCE: u64 = 1 << 15;
const LONGEST_STREAK: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum MatchError {
    #[error("{} {}.", .0.display(), .1)]
    Read(PathBuf, ReadError),
    #[error(
        "Some packets reach the second tap too late to be matched. The limit is {CAPACITY} packets \
         at the first tap, and beyond that {MAX_OVERDUE} that are lost or still on their way. If the \
         clocks differ, give --offset; else cut both captures into shorter parts."
    )]
    TooLate,
    #[error(transparent)]
    Spill(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TapCounts {
    pub packets: u64,
    pub identified: u64,
    /// Fillers, the warm-up, and packets of other interfaces.
    pub set_aside: u64,
    /// So damaged that their identifier is not known.
    pub unidentified: u64,
}

/// One of the two files.
pub struct Tap {
    pub reader: PacketReader,
    interface: Option<u32>,
    next: usize,
    counts: TapCounts,
}

impl Tap {
    pub fn new(reader: PacketReader, interface: Option<u32>) -> Tap {
        Tap { reader, interface, next: 0, counts: TapCounts::default() }
    }

    /// The next packet that has an identifier, which then also tells trials apart.
    #[inline(always)]
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Packet>, MatchError> {
        loop {
            let Some(packet) = self.reader.batch().get(self.next) else {
                self.next = 0;
                match self.reader.advance(progress) {
                    Ok(true) => continue,
                    Ok(false) => return Ok(None),
                    Err(error) => return Err(MatchError::Read(self.reader.path.clone(), error)),
                }
            };
            self.next += 1;
            self.counts.packets += 1;
            if matches!(packet.kind, PacketKind::Filler | PacketKind::WarmUp)
                || self.interface.is_some_and(|chosen| chosen != packet.interface)
            {
                self.counts.set_aside += 1;
            } else if packet.integrity == Integrity::Unidentified {
                self.counts.unidentified += 1;
            } else if matches!(
                packet.kind,
                PacketKind::Probe | PacketKind::Numbered | PacketKind::Labelled
            ) {
                self.counts.identified += 1;
                let number = packet.id & u64::MAX >> (u64::BITS - self.reader.facts.id_bits);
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
    pub corrupt: u64,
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
    pub latency: Option<LatencyStatistics>,
    pub quantities: Quantities,
}

#[derive(Clone, Copy)]
enum Partner {
    InRing(u64),
    Overdue(usize),
}

struct Matcher<'a, 'b> {
    first: &'a mut Tap,
    progress: &'a mut Progress<'b>,
    ring: Ring,
    origin: Option<Time>,
    latest_ps: i64,
    /// Whether the first file is at its end.
    ended: bool,
    is_second_at_end: bool,
    /// The ring's first place that is later than the second file's time.
    due: u64,
    highest_match: u64,
    numbered: u64,
    /// How many of the packets that have left the ring count, and the latest one's time and state.
    retired: u64,
    last_retired_ps: i64,
    last_retired_state: MatchState,
    /// Of those, the first and the last that reached the second tap.
    arrived: Option<[u64; 2]>,
    overdue: Overdue,
    /// The place among the samples and the true time of each overdue packet, if samples are kept.
    late_samples: Option<Vec<(u64, i64)>>,
    first_sample_ps: Option<i64>,
    /// The times and latencies of the latest to leave, with no loss between them.
    streak_times: Vec<i64>,
    streak_latencies: Vec<i64>,
    tracker: LatencyTracker,
    found: Matches,
}

impl Matcher<'_, '_> {
    /// Takes one more packet from the first file, and returns its identifier.
    #[inline(always)]
    fn read_on(&mut self) -> Result<Option<u64>, MatchError> {
        let packet = if self.ended { None } else { self.first.next(self.progress)? };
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
        let is_numbered = packet.kind != PacketKind::Labelled;
        self.numbered += u64::from(is_numbered);
        if let Some(oldest) = self.ring.push(packet.id, self.latest_ps, is_numbered) {
            self.retire(oldest, !self.is_second_at_end);
        }
        Ok(Some(packet.id))
    }

    #[inline(always)]
    fn retire(&mut self, entry: Entry, may_still_come: bool) {
        let Entry { id, time_ps, state, .. } = entry;
        let (index, before) = (self.retired, self.last_retired_state);
        match state {
            MatchState::Matched(picos) => {
                if before == MatchState::Awaited && index > 0 {
                    self.overdue.set_next_latency(index - 1, picos);
                }
                self.streak_times.push(time_ps);
                self.streak_latencies.push(picos);
            }
            MatchState::Awaited if !entry.is_numbered && 2 * self.numbered > self.ring.end => {
                return self.found.strays += 1;
            }
            MatchState::Awaited if may_still_come => {
                self.end_streak();
                let before =
                    if let MatchState::Matched(picos) = before { Some(picos) } else { None };
                let (place, neighbours) = (self.ring.start() - 1, [before, None]);
                self.overdue.push(OverduePacket { id, time_ps, place, index, state, neighbours });
            }
            MatchState::Awaited | MatchState::Corrupt => self.end_streak(),
        }
        self.count(index, state);
        self.retired = index + 1;
        (self.last_retired_ps, self.last_retired_state) = (time_ps, state);
        if self.streak_times.len() == LONGEST_STREAK {
            self.end_streak();
        }
    }

    #[inline(always)]
    fn count(&mut self, index: u64, state: MatchState) {
        match state {
            MatchState::Awaited => return,
            MatchState::Corrupt => self.found.corrupt += 1,
            MatchState::Matched(_) => self.found.matched += 1,
        }
        let [first, last] = self.arrived.unwrap_or([index; 2]);
        self.arrived = Some([first.min(index), last.max(index)]);
    }

    fn end_streak(&mut self) {
        let (times, latencies) = (&mut self.streak_times, &mut self.streak_latencies);
        let first = self.retired - times.len() as u64;
        self.first_sample_ps = self.first_sample_ps.or(times.first().copied());
        self.tracker.extend(first, latencies, |place| Time::from_picos(times[place]));
        times.clear();
        latencies.clear();
    }

    /// The packet with this identifier that is nearest in time.
    #[inline(always)]
    fn partner(&mut self, id: u64, time_ps: i64) -> Result<Option<Partner>, MatchError> {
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
            return Ok(Some(Partner::InRing(place)));
        }
        if let Some(place) = self.overdue.find(id) {
            return Ok(Some(Partner::Overdue(place)));
        }
        while self.ring.end < room {
            match self.read_on()? {
                Some(read) if read == id => return Ok(Some(Partner::InRing(self.ring.end - 1))),
                Some(_) => {}
                None => break,
            }
        }
        Ok(None)
    }

    /// Returns by how many picoseconds of whole wraps the second file was found to be ahead.
    #[inline(always)]
    fn arrive(
        &mut self,
        packet: &Packet,
        time_ps: Option<i64>,
        wrap_ps: i64,
    ) -> Result<i64, MatchError> {
        let partner =
            time_ps.map(|time_ps| self.partner(packet.id, time_ps)).transpose()?.flatten();
        let Some((partner, time_ps)) = partner.zip(time_ps) else {
            self.found.unmatched += 1;
            self.overdue.note_unmatched(packet.id);
            return Ok(0);
        };
        let (sent_ps, state, place) = match partner {
            Partner::InRing(place) => {
                let entry = self.ring.at(place);
                (entry.time_ps, &mut entry.state, place)
            }
            Partner::Overdue(place) => {
                let waiting = self.overdue.at(place);
                (waiting.time_ps, &mut waiting.state, waiting.place)
            }
        };
        if *state != MatchState::Awaited {
            self.found.duplicates += 1;
            return Ok(0);
        }
        let span = time_ps.saturating_sub(sent_ps);
        let excess = whole_wraps(span, wrap_ps);
        if packet.is_corrupt() {
            *state = MatchState::Corrupt;
        } else {
            *state = MatchState::Matched(span - excess);
            self.found.reordered += u64::from(place < self.highest_match);
            self.highest_match = self.highest_match.max(place);
        }
        if let Partner::Overdue(place) = partner {
            self.count_overdue(place);
        }
        Ok(excess)
    }

    /// For one that has just come.
    #[cold]
    fn count_overdue(&mut self, place: usize) {
        let &mut OverduePacket { time_ps, index, state, neighbours, .. } = self.overdue.at(place);
        if let MatchState::Matched(picos) = state {
            self.end_streak();
            self.overdue.share_latency(place, picos);
            if let Some(late) = &mut self.late_samples {
                late.push((self.found.matched, time_ps));
            }
            // The time series cannot go back, so there it stands beside the latest to leave the ring.
            self.first_sample_ps.get_or_insert(self.last_retired_ps);
            self.tracker.add_late(picos, neighbours, Time::from_picos(self.last_retired_ps));
            if index + 1 == self.retired {
                self.last_retired_state = state;
                self.tracker.continue_from(self.retired, picos);
            }
        }
        self.count(index, state);
    }
}

/// Gives the overdue packets their true times, which count from the first sample's, and their places.
fn sort_samples(samples: &mut [[f64; 2]], late: &[(u64, i64)], first_ps: i64) {
    for &(place, time_ps) in late {
        samples[place as usize][0] = Time::from_picos(time_ps - first_ps).nanos_f64();
    }
    samples.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let start = samples[0][0];
    samples.iter_mut().for_each(|sample| sample[0] -= start);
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
    progress: &mut Progress,
) -> Result<Matches, MatchError> {
    let mut matcher = Matcher {
        first,
        progress,
        ring: Ring::new(),
        origin: None,
        latest_ps: 0,
        ended: false,
        is_second_at_end: false,
        due: 0,
        highest_match: 0,
        numbered: 0,
        retired: 0,
        last_retired_ps: 0,
        last_retired_state: MatchState::Awaited,
        arrived: None,
        overdue: Overdue::default(),
        late_samples: keeps_samples.then(Vec::new),
        first_sample_ps: None,
        streak_times: Vec::new(),
        streak_latencies: Vec::new(),
        tracker: LatencyTracker::new(keeps_samples),
        found: Matches::default(),
    };
    matcher.read_on()?;
    let start = matcher.origin.unwrap_or_default() + offset;
    // Files whose times wrap have each counted their own wraps, and may differ by some.
    let mut wraps_ahead_ps = None;
    while let Some(packet) = second.next(matcher.progress)? {
        let wrap = matcher.first.reader.facts.wrap.and(second.reader.facts.wrap);
        let wrap_ps = wrap.and_then(Time::picos).unwrap_or(0);
        let time_ps = (packet.time - start).picos();
        let ahead =
            wraps_ahead_ps.get_or_insert_with(|| whole_wraps(time_ps.unwrap_or(0), wrap_ps));
        *ahead += matcher.arrive(&packet, time_ps.map(|ps| ps.saturating_sub(*ahead)), wrap_ps)?;
    }
    matcher.is_second_at_end = true;
    while matcher.read_on()?.is_some() {}
    for place in matcher.ring.start()..matcher.ring.end {
        let entry = *matcher.ring.at(place);
        matcher.retire(entry, false);
    }
    matcher.end_streak();
    let Matcher { first, ring, mut found, tracker, latest_ps, retired, .. } = matcher;
    drop(ring);
    if matcher.overdue.gave_up_too_soon()? {
        return Err(MatchError::TooLate);
    }
    found.taps = [first.counts, second.counts];
    let missing = retired - found.matched - found.corrupt;
    let unidentified = second.counts.unidentified.saturating_sub(first.counts.unidentified);
    found.corrupt += unidentified.min(missing);
    found.lost = missing.saturating_sub(unidentified);
    let between_ends = matcher.arrived.map_or(0, |[first, last]| last + 1 - first);
    found.lost_at_ends = found.lost.min(retired - between_ends);
    found.rate_pps =
        (latest_ps > 0).then(|| retired.saturating_sub(1) as f64 * 1e12 / latest_ps as f64);
    let step = first.reader.facts.resolution.max(second.reader.facts.resolution);
    let latency = tracker.finish(Some(step), |_, _| {})?;
    found.latency = latency.map(|report| report.add_to(&mut found.quantities));
    let late = matcher.late_samples.filter(|late| !late.is_empty()).zip(matcher.first_sample_ps);
    if let Some(((late, first_ps), latency)) = late.zip(found.quantities.get_mut("latency")) {
        sort_samples(&mut latency.samples, &late, first_ps);
    }
    Ok(found)
}
