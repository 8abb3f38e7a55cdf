//! Finds damaged numbers and departures that no check covers, by the packets before and after them.
//!
//! A late packet, a duplicate and the first packet after an outage are out of line too. So a packet
//! is called corrupt only where it fits none of these.

use gaplab_timestamping::Time;
use gaplab_timestamping::counting::NEAR;
use rustc_hash::FxHashMap;

use crate::identifier::{differ_in_one_high_byte, distance};
use crate::packets::PacketSource;
use crate::{FileFacts, Integrity, Packet, PacketKind, ReadError};

/// How many packets of a file are searched for the next of one stream.
const LOOK_AHEAD: usize = 256;
/// A sender's departures may be this much out of order, as when it changes cores.
const DISORDER_PS: u64 = 1_000_000_000;
const DISORDER: Time = Time::from_picos(DISORDER_PS as i64);
/// No counter could tell a packet that is so many late from a duplicate.
const LATEST: i64 = 1 << 22;
/// A latency that falls by more than this from one packet to the next is no path's.
const LARGEST_FALL: Time = Time::from_seconds(10);
const MAX_STREAMS: usize = 1 << 12;

/// The interface, the kind and the tag.
type Key = (u32, PacketKind, u16);

#[inline(always)]
fn key(packet: &Packet) -> Key {
    (packet.interface, packet.kind, packet.tag)
}

#[inline(always)]
fn needs_check(packet: &Packet) -> bool {
    packet.integrity == Integrity::Unchecked
        && matches!(packet.kind, PacketKind::Probe | PacketKind::Numbered)
}

#[inline(always)]
fn follows_smoothly(earlier: &Packet, later: &Packet) -> bool {
    later.id == earlier.id.wrapping_add(1)
        && later.value_ps.abs_diff(earlier.value_ps) < DISORDER_PS
}

fn steps(from: u64, to: u64) -> i64 {
    distance(from, to, u32::BITS)
}

fn departure(packet: &Packet) -> Option<Time> {
    packet.latency_ps().map(|latency| packet.time - Time::from_picos(latency))
}

/// What is known of the packets that have passed.
#[derive(Clone, Copy)]
struct Stream {
    first: Packet,
    /// The one with the highest number.
    front: Packet,
    /// Whether a number has been skipped, which may yet come.
    has_holes: bool,
    /// The bits of a number that lie in the frame.
    id_mask: u64,
}

enum Judgement {
    Sound,
    /// With its true number, if that shows.
    Corrupt(Option<u64>),
}

impl Stream {
    fn judge(&self, packet: &Packet, next: Option<&Packet>) -> Judgement {
        let expected = self.front.id.wrapping_add(1);
        let leap = steps(expected, packet.id);
        let onward = next.map(|next| steps(packet.id, next.id));
        if leap >= 0 && onward.is_some_and(|onward| onward > 0) {
            let is_wrong = next.is_some_and(|next| self.has_wrong_departure(packet, next));
            return if is_wrong { Judgement::Corrupt(Some(packet.id)) } else { Judgement::Sound };
        }
        if leap == 0 {
            let is_wrong = next.is_none() && self.has_impossible_departure(packet);
            return if is_wrong { Judgement::Corrupt(Some(packet.id)) } else { Judgement::Sound };
        }
        let fills_slot = next.is_none_or(|next| steps(expected, next.id) == 1);
        if fills_slot && self.is_the_missing_packet(packet, next, leap) {
            return Judgement::Corrupt(Some(expected));
        }
        let is_followed = onward.is_some_and(|onward| onward.unsigned_abs() < NEAR / 2);
        let is_too_far =
            leap < -LATEST || leap >= NEAR as i64 && !self.is_silence_long_enough(packet, leap);
        let left_later =
            departure(packet).zip(next.and_then(departure)).map(|(own, next)| own > next);
        if is_too_far && !is_followed && (leap < 0 || left_later != Some(true)) {
            return Judgement::Corrupt(None);
        }
        Judgement::Sound
    }

    /// Whether a packet in the place of the one that is missing is that very one.
    fn is_the_missing_packet(&self, packet: &Packet, next: Option<&Packet>, leap: i64) -> bool {
        let times = (departure(&self.front), departure(packet), next.and_then(departure));
        match times {
            (Some(before), Some(own), Some(after)) if before < own && own < after => return true,
            (Some(before), Some(own), Some(after)) if own < before || after < own => return false,
            (Some(before), Some(own), None) if leap < 0 => return before < own,
            _ => {}
        }
        let may_be_late = leap < 0 && self.has_holes && steps(self.first.id, packet.id) >= 0;
        let may_end_outage =
            leap > 0 && next.is_none() && self.is_silence_long_enough(packet, leap);
        let may_be_copy = leap < 0 && next.is_none() && steps(self.first.id, packet.id) >= 0;
        let expected = self.front.id.wrapping_add(1);
        differ_in_one_high_byte(expected & self.id_mask, packet.id & self.id_mask)
            && !(may_be_late || may_end_outage || may_be_copy)
    }

    /// Whether the silence before it is at least half as long as so many `skipped` packets take.
    fn is_silence_long_enough(&self, packet: &Packet, skipped: i64) -> bool {
        let (took, packets) =
            (self.front.time - self.first.time, steps(self.first.id, self.front.id));
        let silence = (packet.time - self.front.time).nanos_f64();
        packets > 0 && 2.0 * silence * packets as f64 >= skipped as f64 * took.nanos_f64()
    }

    /// For a packet whose number lies between its neighbours'.
    fn has_wrong_departure(&self, packet: &Packet, next: &Packet) -> bool {
        let around = departure(&self.front).zip(departure(next));
        around.is_some_and(|(before, after)| {
            let is_between = |own| (before - DISORDER..=after + DISORDER).contains(&own);
            packet.has_departure() && before <= after && !departure(packet).is_some_and(is_between)
        })
    }

    /// For the last packet, which has only the one before to go by.
    fn has_impossible_departure(&self, packet: &Packet) -> bool {
        departure(&self.front).is_some_and(|before| {
            let latest = packet.time.max(before + (packet.time - self.front.time));
            let is_possible = |own| (before - DISORDER..=latest + DISORDER).contains(&own);
            packet.has_departure() && !departure(packet).is_some_and(is_possible)
        })
    }

    fn advance(&mut self, packet: &Packet) {
        let ahead = steps(self.front.id, packet.id);
        self.has_holes |= ahead > 1;
        if ahead > 0 && packet.integrity != Integrity::Unidentified {
            // A corrupt packet has no departure, so the earlier one's stays as the lower bound.
            self.front =
                if packet.is_corrupt() { Packet { id: packet.id, ..self.front } } else { *packet };
        }
    }
}

/// A stream's first packet has only the two that follow to go by.
fn judge_first(packet: &Packet, second: &Packet, third: &Packet) -> Judgement {
    let expected = second.id.wrapping_sub(1);
    if !follows_smoothly(second, third) || second.id == 0 {
        return Judgement::Sound;
    }
    let is_wrong = if packet.id == expected {
        let is_possible = |own, later| {
            own <= later + DISORDER && later - own < LARGEST_FALL + (second.time - packet.time)
        };
        departure(second).is_some_and(|later| {
            packet.has_departure() && !departure(packet).is_some_and(|own| is_possible(own, later))
        })
    } else {
        let is_in_step = second.time - packet.time <= (third.time - second.time) * 64;
        differ_in_one_high_byte(packet.id, expected) && is_in_step
    };
    if is_wrong { Judgement::Corrupt(Some(expected)) } else { Judgement::Sound }
}

/// Passes another source's packets on, and holds back those that wait for their neighbours.
pub(crate) struct NeighbourCheck<S> {
    source: S,
    held: Vec<Packet>,
    streams: FxHashMap<Key, Stream>,
    id_mask: u64,
}

impl<S: PacketSource> NeighbourCheck<S> {
    pub(crate) fn new(source: S) -> NeighbourCheck<S> {
        let id_mask = u64::MAX >> (u64::BITS - source.facts().id_bits);
        NeighbourCheck { source, held: Vec::new(), streams: FxHashMap::default(), id_mask }
    }

    /// Returns how many packets are done with. Unless these are the `last`, the rest must wait.
    fn check(&mut self, packets: &mut [Packet], are_last: bool) -> usize {
        let mut done = 0;
        while let Some(skipped) = packets[done..].iter().position(needs_check) {
            done += skipped;
            let Some(taken) = self.check_first(&mut packets[done..], are_last) else { return done };
            done += taken;
        }
        packets.len()
    }

    /// Judges the first packet, and returns how many are done with. None if it must wait.
    fn check_first(&mut self, packets: &mut [Packet], are_last: bool) -> Option<usize> {
        let own = key(&packets[0]);
        let is_same_stream = |packet: &Packet| key(packet) == own && needs_check(packet);
        let stream = self.streams.get_mut(&own);
        if stream.as_ref().is_some_and(|stream| follows_smoothly(&stream.front, &packets[0])) {
            let goes_on =
                |pair: &&[Packet]| is_same_stream(&pair[1]) && follows_smoothly(&pair[0], &pair[1]);
            let last = packets.windows(2).take_while(goes_on).count();
            stream?.front = packets[last];
            return Some(last + 1);
        }
        let may_wait = !are_last && packets.len() <= LOOK_AHEAD;
        let (packet, rest) = packets.split_first_mut()?;
        let mut later = rest.iter().take(LOOK_AHEAD).filter(|other| is_same_stream(other));
        let finding = match (&stream, later.next()) {
            (Some(_), None) if may_wait => return None,
            (Some(stream), next) => stream.judge(packet, next),
            (None, second) => match second.zip(later.next()) {
                Some((second, third)) => judge_first(packet, second, third),
                None if may_wait => return None,
                None => Judgement::Sound,
            },
        };
        if let Judgement::Corrupt(id) = finding {
            packet.set_corrupt(id);
        }
        match stream {
            Some(stream) => stream.advance(packet),
            None => self.begin(own, *packet),
        }
        Some(1)
    }

    fn begin(&mut self, key: Key, first: Packet) {
        if self.streams.len() == MAX_STREAMS {
            self.streams.clear();
        }
        self.streams
            .insert(key, Stream { first, front: first, has_holes: false, id_mask: self.id_mask });
    }
}

impl<S: PacketSource> PacketSource for NeighbourCheck<S> {
    fn read_some(&mut self, out: &mut Vec<Packet>) -> Result<bool, ReadError> {
        let start = out.len();
        out.append(&mut self.held);
        let more = self.source.read_some(out)?;
        let done = self.check(&mut out[start..], !more);
        self.held.extend(out.drain(start + done..));
        Ok(more)
    }

    fn facts(&self) -> FileFacts {
        self.source.facts()
    }
}
