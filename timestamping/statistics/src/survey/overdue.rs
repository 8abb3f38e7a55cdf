//! The packets that have left the ring with no match. They are lost, or later than the ring is long.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use super::ring::MatchState;

pub(super) const MAX_OVERDUE: usize = 1 << 20;

pub(super) struct OverduePacket {
    pub id: u64,
    pub time_ps: i64,
    /// Where it was in the ring, and its place among the packets that count.
    pub place: u64,
    pub index: u64,
    pub state: MatchState,
    /// The latencies of the packets sent before and after it, where they are known.
    pub neighbours: [Option<i64>; 2],
}

#[derive(Default)]
pub(super) struct Overdue {
    /// In the order of sending.
    queue: VecDeque<OverduePacket>,
    /// For each identifier, how many were pushed before it.
    places: FxHashMap<u64, u64>,
    dropped: u64,
    /// The identifiers of those that had to make room while they were still awaited.
    given_up: Option<BufWriter<File>>,
    /// Those that have come since then and found no partner.
    unmatched: FxHashSet<u64>,
    failure: Option<io::Error>,
}

impl Overdue {
    pub(super) fn push(&mut self, waiting: OverduePacket) {
        if self.queue.len() == MAX_OVERDUE {
            self.failure = self.failure.take().or(self.drop_oldest().err());
        }
        self.places.insert(waiting.id, self.dropped + self.queue.len() as u64);
        self.queue.push_back(waiting);
    }

    fn drop_oldest(&mut self) -> io::Result<()> {
        let Some(oldest) = self.queue.pop_front() else { return Ok(()) };
        if self.places.get(&oldest.id) == Some(&self.dropped) {
            self.places.remove(&oldest.id);
        }
        self.dropped += 1;
        let file = match &mut self.given_up {
            _ if oldest.state != MatchState::Awaited => return Ok(()),
            Some(file) => file,
            None => self.given_up.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        file.write_all(&oldest.id.to_le_bytes())
    }

    /// Tells the packet at `index` the latency of the next one, if it is the latest here.
    pub(super) fn set_next_latency(&mut self, index: u64, latency_ps: i64) {
        if let Some(latest) = self.queue.back_mut().filter(|latest| latest.index == index) {
            latest.neighbours[1] = Some(latency_ps);
        }
    }

    pub(super) fn find(&self, id: u64) -> Option<usize> {
        self.places.get(&id).map(|place| (place - self.dropped) as usize)
    }

    pub(super) fn at(&mut self, place: usize) -> &mut OverduePacket {
        &mut self.queue[place]
    }

    /// Tells the overdue neighbours of a packet its latency.
    pub(super) fn share_latency(&mut self, place: usize, latency_ps: i64) {
        let index = self.queue[place].index;
        for (other, side) in [(place.wrapping_sub(1), 1), (place + 1, 0)] {
            let other = self.queue.get_mut(other).filter(|other| other.index.abs_diff(index) == 1);
            if let Some(other) = other {
                other.neighbours[side] = Some(latency_ps);
            }
        }
    }

    pub(super) fn note_unmatched(&mut self, id: u64) {
        if self.given_up.is_some() && self.unmatched.len() < MAX_OVERDUE {
            self.unmatched.insert(id);
        }
    }

    /// Whether a packet may have come after it had been given up for lost.
    pub(super) fn gave_up_too_soon(self) -> io::Result<bool> {
        self.failure.map_or(Ok(()), Err)?;
        let Some(file) = self.given_up.filter(|_| !self.unmatched.is_empty()) else {
            return Ok(false);
        };
        let mut file = file.into_inner()?;
        let count = file.stream_position()? / size_of::<u64>() as u64;
        file.rewind()?;
        let (mut file, mut id) = (BufReader::new(file), [0; size_of::<u64>()]);
        for _ in 0..count {
            file.read_exact(&mut id)?;
            if self.unmatched.contains(&u64::from_le_bytes(id)) {
                return Ok(true);
            }
        }
        Ok(self.unmatched.len() == MAX_OVERDUE)
    }
}
