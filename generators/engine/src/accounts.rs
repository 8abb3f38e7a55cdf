//! Accounts for a trial's probes: by each queue's sequence numbers, and for each flow.

use gaplab_timestamping::counting::{Arrival, CorruptArrival, Counts, SequenceCounter};
use gaplab_timestamping::probe::Probe;

/// In the samples, the flow lies above this many bits of the sequence number.
const FLOW_SHIFT: u32 = 48;

#[derive(Clone, Copy, Default)]
struct Flow {
    counts: Counts,
    /// Only a later packet of the same flow and queue makes one reordered.
    highest: u64,
}

pub struct Accounts {
    tag: u16,
    /// One for each sending queue.
    counters: Vec<SequenceCounter>,
    /// For each flow, one for each queue.
    flows: Vec<Flow>,
    pub total: Counts,
}

impl Accounts {
    pub fn new(tag: u16, queues: usize, flows: usize) -> Accounts {
        let counters = (0..queues).map(|_| SequenceCounter::default()).collect();
        Accounts {
            tag,
            counters,
            flows: vec![Flow::default(); queues * flows],
            total: Counts::default(),
        }
    }

    #[inline]
    pub fn has_tag(&self, tag: u16) -> bool {
        usize::from(tag.wrapping_sub(self.tag)) < self.counters.len()
    }

    /// The queue that sent it, unless it is of another trial.
    #[inline]
    pub fn queue_of(&mut self, probe: &Probe) -> Option<usize> {
        let (queue, queues) = (usize::from(probe.tag.wrapping_sub(self.tag)), self.counters.len());
        let is_ours = queue < queues && usize::from(probe.flow) * queues < self.flows.len();
        self.total.stale += u64::from(!is_ours);
        is_ours.then_some(queue)
    }

    /// For a new packet: its number in its queue, and what the samples call it.
    #[inline(always)]
    pub fn record(&mut self, queue: usize, probe: &Probe) -> Option<(u64, u64)> {
        let queues = self.counters.len();
        let flow = &mut self.flows[usize::from(probe.flow) * queues + queue];
        let sequence = match self.counters[queue].record(probe.sequence) {
            Arrival::InOrder(sequence) | Arrival::Reordered(sequence) => sequence,
            old => {
                [&mut flow.counts, &mut self.total].into_iter().for_each(|to| count_old(to, old));
                return None;
            }
        };
        if sequence < flow.highest {
            flow.counts.reordered += 1;
            self.total.reordered += 1;
        } else {
            flow.highest = sequence;
        }
        flow.counts.received += 1;
        self.total.received += 1;
        Some((
            sequence,
            (sequence * queues as u64 + queue as u64) | u64::from(probe.flow) << FLOW_SHIFT,
        ))
    }

    /// For a damaged frame. Returns its number in its queue, if that is known and new.
    #[cold]
    pub fn record_corrupt(&mut self, queue: usize, probe: Option<&Probe>) -> Option<u64> {
        let queues = self.counters.len();
        let arrival = self.counters[queue].record_corrupt(probe.map(|probe| probe.sequence));
        let only_flow = (self.flows.len() == queues).then_some(0);
        let flow = probe.map(|probe| usize::from(probe.flow)).or(only_flow);
        let flow = flow.map(|flow| &mut self.flows[flow * queues + queue].counts);
        for counts in flow.into_iter().chain([&mut self.total]) {
            match arrival {
                CorruptArrival::Old(old) => count_old(counts, old),
                _ => counts.corrupt += 1,
            }
        }
        if let CorruptArrival::New(sequence) = arrival { Some(sequence) } else { None }
    }

    pub fn by_flow(&self) -> Vec<Counts> {
        let sum =
            |queues: &[Flow]| queues.iter().map(|one| one.counts).fold(Counts::default(), plus);
        self.flows.chunks(self.counters.len()).map(sum).collect()
    }
}

fn count_old(counts: &mut Counts, arrival: Arrival) {
    match arrival {
        Arrival::Stale => counts.stale += 1,
        _ => counts.duplicates += 1,
    }
}

pub fn plus(a: Counts, b: Counts) -> Counts {
    Counts {
        received: a.received + b.received,
        corrupt: a.corrupt + b.corrupt,
        duplicates: a.duplicates + b.duplicates,
        reordered: a.reordered + b.reordered,
        stale: a.stale + b.stale,
    }
}

#[cfg(test)]
mod tests {
    use gaplab_timestamping::Source;

    use super::*;

    #[test]
    fn overtaking_another_flow_or_queue_is_no_reordering() {
        let mut accounts = Accounts::new(u16::MAX, 2, 2);
        let arrivals =
            [(!0, 1, 3), (!0, 0, 2), (0, 0, 1), (!0, 0, 0), (!0, 1, 3), (1, 0, 9), (0, 2, 9)];
        for (tag, flow, sequence) in arrivals {
            let probe =
                Probe { tag, flow, sequence, source: Source::Measured, warm_up: false, sent: None };
            accounts.queue_of(&probe).map(|queue| accounts.record(queue, &probe));
        }
        let counts = |received, duplicates, reordered, stale| Counts {
            received,
            corrupt: 0,
            duplicates,
            reordered,
            stale,
        };
        assert_eq!(accounts.by_flow(), [counts(3, 0, 1, 0), counts(1, 1, 0, 0)]);
        assert_eq!(accounts.total, counts(4, 1, 1, 2));
    }

    #[test]
    fn a_corrupt_frame_counts_once_and_hides_no_loss() {
        let mut accounts = Accounts::new(0, 1, 2);
        let probe = |sequence| Probe { sequence, flow: 1, ..Probe::default() };
        accounts.record(0, &probe(0));
        assert_eq!(accounts.record_corrupt(0, Some(&probe(0))), None);
        assert_eq!(accounts.record_corrupt(0, Some(&probe(2))), Some(2));
        assert_eq!(accounts.record_corrupt(0, Some(&probe(1 << 30))), None);
        assert_eq!(accounts.record_corrupt(0, None), None);
        assert!(accounts.record(0, &probe(1)).is_some() && accounts.record(0, &probe(2)).is_none());
        let total = Counts { received: 2, corrupt: 3, duplicates: 2, reordered: 0, stale: 0 };
        assert_eq!(accounts.total, total);
        assert_eq!(accounts.by_flow(), [Counts::default(), Counts { corrupt: 2, ..total }]);
    }
}
