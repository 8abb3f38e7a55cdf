//! The latest packets seen at the first tap, in their order and by their identifier.

/// At 14.88 Mpps, this is 140 ms of packets.
pub(super) const CAPACITY: u64 = 1 << 21;
/// Bounds the work that identifiers can cause which share a chain.
const LONGEST_CHAIN: usize = 64;

/// What the second tap has seen of a packet.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MatchState {
    Awaited,
    Corrupt,
    /// With its latency in picoseconds.
    Matched(i64),
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub id: u64,
    pub time_ps: i64,
    pub state: MatchState,
    pub is_numbered: bool,
    /// How far back the next entry of its chain lies; 0 at the end.
    back: u32,
}

/// Places count all entries ever pushed. Old ones drop off the end of their chain by themselves.
pub(super) struct Ring {
    entries: Vec<Entry>,
    /// One more than the latest place in each chain.
    heads: Vec<u64>,
    pub end: u64,
}

/// Keeps neighbouring numbers in neighbouring chains, which the cache likes.
#[inline]
fn chain(id: u64) -> usize {
    (id.wrapping_add((id >> 8).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) % CAPACITY) as usize
}

impl Ring {
    pub(super) fn new() -> Ring {
        let entries = Vec::with_capacity(CAPACITY as usize);
        Ring { entries, heads: vec![0; CAPACITY as usize], end: 0 }
    }

    pub(super) fn start(&self) -> u64 {
        self.end.saturating_sub(CAPACITY)
    }

    #[inline]
    pub(super) fn at(&mut self, place: u64) -> &mut Entry {
        &mut self.entries[(place % CAPACITY) as usize]
    }

    /// The places and times of the entries with this identifier, the latest first.
    #[inline]
    pub(super) fn find(&self, id: u64) -> impl Iterator<Item = (u64, i64)> {
        let entry = |place: u64| &self.entries[(place % CAPACITY) as usize];
        let is_held = |place: &u64| *place >= self.start();
        let first = self.heads[chain(id)].checked_sub(1).filter(is_held);
        let earlier = move |&place: &u64| match entry(place).back {
            0 => None,
            back => Some(place - u64::from(back)).filter(is_held),
        };
        let places = std::iter::successors(first, earlier).take(LONGEST_CHAIN);
        places
            .filter(move |&place| entry(place).id == id)
            .map(move |place| (place, entry(place).time_ps))
    }

    /// Returns the entry that had to make room.
    #[inline]
    pub(super) fn push(&mut self, id: u64, time_ps: i64, is_numbered: bool) -> Option<Entry> {
        let head = std::mem::replace(&mut self.heads[chain(id)], self.end + 1);
        let back = head.checked_sub(1).map(|place| self.end - place).filter(|&n| n < CAPACITY);
        let back = back.unwrap_or(0) as u32;
        let entry = Entry { id, time_ps, state: MatchState::Awaited, is_numbered, back };
        self.end += 1;
        if self.end <= CAPACITY {
            self.entries.push(entry);
            return None;
        }
        Some(std::mem::replace(self.at(self.end - 1), entry))
    }
}
