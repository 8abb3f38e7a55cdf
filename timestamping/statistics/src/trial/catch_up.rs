//! The most that catching up with the schedule could have added to each packet's wait in the device.
//!
//! By Lindley's recursion, a packet's wait in a FIFO queue is the work that has come since its busy
//! period began, less the time that has passed. If that period's first packet left `head_start`
//! late and this one `lateness` late, the same work came in `head_start − lateness` less time than
//! the schedule gave it. So the wait is at most that much longer than with a punctual sender.
//!
//! Which packet began the period is not known, so `head_start` is an upper bound. It rises where
//! the device may have run empty, and falls where a packet has waited too little to bear it out.

use std::ops::Range;

use super::cursor::Cursor;

/// Between two points of a queue, its lateness is linear. Before the first and after the last it is
/// zero. Of two points at number 0, the first is the warm-up's largest lateness.
#[derive(Clone, Copy)]
pub(super) struct LatenessPoint {
    pub number: i64,
    pub lateness: i64,
}

/// A sample, as far as the device's queue is concerned.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub number: i64,
    pub sent: i64,
    pub received: i64,
    /// Its latency above that of an empty device.
    pub most_wait: i64,
    /// Its latency above the lowest, less what stalls could have added to its timestamps.
    pub least_wait: i64,
}

#[derive(Clone, Copy)]
struct PacketState {
    arrival: Arrival,
    lateness: i64,
    head_start: i64,
    /// The longest time without an arrival while it was on its way, and the end of that.
    silence: i64,
    silence_end: i64,
}

struct Lateness<'a> {
    points: &'a [LatenessPoint],
    cursors: [Cursor; 2],
    /// The latest run of packets that were all on time, as most are.
    punctual: Range<i64>,
}

impl Lateness<'_> {
    /// With the number of points up to there.
    fn at(&mut self, cursor: usize, number: i64) -> (i64, usize) {
        let passed = self.cursors[cursor].seek(self.points, |point| point.number <= number);
        let lateness = match (self.points[..passed].last(), self.points.get(passed)) {
            (Some(from), _) if from.number == number => from.lateness,
            (Some(from), Some(to)) if from.lateness != 0 || to.lateness != 0 => {
                let share = (number - from.number) as f64 / (to.number - from.number) as f64;
                from.lateness + (share * (to.lateness - from.lateness) as f64) as i64
            }
            (from, to) => {
                let start = from.map_or(0, |point| point.number + 1);
                self.punctual = start..to.map_or(i64::MAX, |point| point.number);
                0
            }
        };
        (lateness, passed)
    }

    /// Of packet `last`, and the largest of the packets from `first` to it.
    #[inline(always)]
    fn own_and_peak(&mut self, first: i64, last: i64) -> (i64, i64) {
        if self.punctual.start <= first.min(last) && last < self.punctual.end {
            return (0, 0);
        }
        let (own, end) = self.at(0, last);
        if first >= last {
            return (own, own);
        }
        let (earliest, start) = self.at(1, first);
        let between = self.points[start..end].iter().map(|point| point.lateness);
        (own, between.fold(own.max(earliest), i64::max))
    }

    /// The most that the sender was behind in the warm-up.
    fn in_warm_up(&self) -> i64 {
        match self.points {
            [peak, LatenessPoint { number: 0, .. }, ..] => peak.lateness,
            // The trial begins in an episode whose height the log does not give.
            [LatenessPoint { number: 0, lateness: 1.. }, ..] => i64::MAX,
            _ => 0,
        }
    }

    /// `before` went through the same queue of the device ahead of `arrival`.
    #[inline(always)]
    fn follow(&mut self, before: Option<&PacketState>, arrival: Arrival) -> PacketState {
        let first_unseen = before.map_or(0, |before| before.arrival.number + 1);
        let (lateness, peak) = self.own_and_peak(first_unseen, arrival.number);
        let (mut silence, mut silence_end) = (0, arrival.received);
        let head_start = if let Some(before) = before {
            silence = arrival.received.saturating_sub(before.arrival.received);
            let head_start = before.head_start_for(&arrival, peak, silence);
            // Without a branch, which could not be predicted.
            let lasts = (before.silence > silence) & (before.silence_end > arrival.sent);
            silence = if lasts { before.silence } else { silence };
            silence_end = if lasts { before.silence_end } else { silence_end };
            head_start
        } else {
            peak.max(self.in_warm_up())
        };
        // No more can have been added than the packet has waited.
        let head_start = head_start.min(lateness.saturating_add(arrival.most_wait));
        PacketState { arrival, lateness, head_start, silence, silence_end }
    }
}

impl PacketState {
    /// For `next`, which arrived `silence` later. `peak` is the largest lateness on the way to it.
    ///
    /// A stall that the device's backlog outlasts begins no busy period: the catch-up only gives
    /// back what the stall took. But noise looks like a backlog too. So the head start may stay
    /// below the peak only by as much as was seen to be queued, or as the device cannot have idled.
    #[inline(always)]
    fn head_start_for(&self, next: &Arrival, peak: i64, silence: i64) -> i64 {
        if peak <= self.head_start {
            return self.head_start;
        }
        let gap = next.sent.saturating_sub(self.arrival.sent).max(0);
        let left_over = self.arrival.least_wait - gap;
        let queued = match next.number - self.arrival.number {
            1 => next.least_wait,
            // A packet in between may have met an emptier queue.
            _ => next.least_wait.min(left_over.max(0)),
        };
        let mut idle = (-left_over).max(0);
        if peak > self.lateness {
            // A device that gave nothing out while we stalled was idle, or was stopped with us.
            idle = idle.max(silence).max(self.silence);
        }
        (peak - queued).clamp(self.head_start, self.head_start.saturating_add(idle))
    }
}

/// One of the sender's queues.
struct Queue<'a> {
    lateness: Lateness<'a>,
    /// The packet with the highest number so far.
    front: Option<PacketState>,
    /// Of the latest packet that `front` has overtaken.
    overtaken_head_start: i64,
    /// The latest packet of each flow.
    flows: Vec<Option<PacketState>>,
    added: i64,
}

impl Queue<'_> {
    #[inline(always)]
    fn add(&mut self, flow: usize, arrival: Arrival) {
        let is_overtaken = self.front.is_some_and(|front| front.arrival.number > arrival.number);
        let state = if is_overtaken {
            // The device has several queues, and only the flow's own packets say how full this is.
            let state = self.lateness.follow(self.flows[flow].as_ref(), arrival);
            self.overtaken_head_start = state.head_start;
            state
        } else {
            // A packet that overtakes none has waited behind those that the front overtook.
            let front =
                self.front.as_mut().filter(|front| front.arrival.number + 1 == arrival.number);
            if let Some(front) = front {
                front.head_start = front.head_start.max(self.overtaken_head_start);
            }
            self.overtaken_head_start = 0;
            *self.front.insert(self.lateness.follow(self.front.as_ref(), arrival))
        };
        self.flows[flow] = Some(state);
        self.added = (state.head_start - state.lateness).max(0);
    }
}

pub(super) struct CatchUp<'a> {
    queues: Vec<Queue<'a>>,
}

impl<'a> CatchUp<'a> {
    /// `points` are those of each queue. None if the sender was never behind.
    pub(super) fn new(points: &'a [Vec<LatenessPoint>], flows: usize) -> Option<CatchUp<'a>> {
        let queue = |points: &'a Vec<LatenessPoint>| Queue {
            lateness: Lateness { points, cursors: Default::default(), punctual: 0..0 },
            front: None,
            overtaken_head_start: 0,
            flows: vec![None; flows],
            added: 0,
        };
        points
            .iter()
            .any(|points| !points.is_empty())
            .then(|| CatchUp { queues: points.iter().map(queue).collect() })
    }

    /// Takes the samples in order of arrival. One queue's catch-up also delays the others' packets.
    #[inline(always)]
    pub(super) fn added_to(&mut self, queue: usize, flow: usize, arrival: Arrival) -> i64 {
        self.queues[queue].add(flow, arrival);
        self.queues.iter().map(|queue| queue.added).fold(0, i64::max)
    }
}
