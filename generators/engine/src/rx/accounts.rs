//! Accounts for a trial's probes: by each queue's sequence numbers, and for each flow.

use std::sync::Arc;

use gaplab_timestamping::counting::{Arrival, CorruptArrival, Counts, SequenceCounter};
use gaplab_timestamping::probe::{Probe, SAMPLE_FLOW_SHIFT};

use crate::state::Counter;

/// The `Counts` of one flow from one TX queue.
#[derive(Default)]
struct FlowAccount {
    received: Counter,
    corrupt: Counter,
    duplicates: Counter,
    reordered: Counter,
    stale: Counter,
    /// Only a later packet of the same flow and queue makes one reordered.
    highest: Counter,
}

impl FlowAccount {
    fn counts(&self) -> Counts {
        Counts {
            received: self.received.get(),
            corrupt: self.corrupt.get(),
            duplicates: self.duplicates.get(),
            reordered: self.reordered.get(),
            stale: self.stale.get(),
        }
    }
}

/// One receiver's counts by flow. Another thread may read a clone while the receiver counts.
#[derive(Clone)]
pub struct FlowAccounts {
    /// For each flow, one for each queue.
    accounts: Arc<[FlowAccount]>,
    queues: usize,
}

impl FlowAccounts {
    #[inline(always)]
    fn of(&self, flow: u16, queue: usize) -> &FlowAccount {
        &self.accounts[usize::from(flow) * self.queues + queue]
    }

    pub fn by_flow(&self) -> Vec<Counts> {
        let sum = |queues: &[FlowAccount]| {
            queues.iter().map(FlowAccount::counts).fold(Counts::default(), plus)
        };
        self.accounts.chunks(self.queues).map(sum).collect()
    }
}

pub struct Accounts {
    tag: u16,
    /// One for each sending queue.
    counters: Vec<SequenceCounter>,
    flow_count: usize,
    pub flows: FlowAccounts,
    pub total: Counts,
}

impl Accounts {
    pub fn new(tag: u16, queues: usize, flows: usize) -> Accounts {
        let counters = (0..queues).map(|_| SequenceCounter::default()).collect();
        let accounts = (0..queues * flows).map(|_| FlowAccount::default()).collect();
        Accounts {
            tag,
            counters,
            flow_count: flows,
            flows: FlowAccounts { accounts, queues },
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
        let is_ours = queue < queues && usize::from(probe.flow) < self.flow_count;
        self.total.stale += u64::from(!is_ours);
        is_ours.then_some(queue)
    }

    /// For a new packet: its number in its queue, and what the samples call it.
    #[inline(always)]
    pub fn record(&mut self, queue: usize, probe: &Probe) -> Option<(u64, u64)> {
        let queues = self.counters.len();
        let flow = self.flows.of(probe.flow, queue);
        let sequence = match self.counters[queue].record(probe.sequence) {
            Arrival::InOrder(sequence) | Arrival::Reordered(sequence) => sequence,
            old => {
                count_old(old, Some(flow), &mut self.total);
                return None;
            }
        };
        if sequence < flow.highest.get() {
            flow.reordered.add(1);
            self.total.reordered += 1;
        } else {
            flow.highest.set(sequence);
        }
        flow.received.add(1);
        self.total.received += 1;
        Some((
            sequence,
            (sequence * queues as u64 + queue as u64) | u64::from(probe.flow) << SAMPLE_FLOW_SHIFT,
        ))
    }

    /// For a damaged frame. Returns its number in its queue, if that is known and new.
    #[cold]
    pub fn record_corrupt(&mut self, queue: usize, probe: Option<&Probe>) -> Option<u64> {
        let arrival = self.counters[queue].record_corrupt(probe.map(|probe| probe.sequence));
        let only_flow = (self.flow_count == 1).then_some(0);
        let flow =
            probe.map(|probe| probe.flow).or(only_flow).map(|flow| self.flows.of(flow, queue));
        if let CorruptArrival::Old(old) = arrival {
            count_old(old, flow, &mut self.total);
            return None;
        }
        self.total.corrupt += 1;
        if let Some(flow) = flow {
            flow.corrupt.add(1);
        }
        if let CorruptArrival::New(sequence) = arrival { Some(sequence) } else { None }
    }
}

/// For a packet that is stale, or a duplicate.
#[cold]
fn count_old(arrival: Arrival, flow: Option<&FlowAccount>, total: &mut Counts) {
    let (of_flow, in_all) = match arrival {
        Arrival::Stale => (flow.map(|flow| &flow.stale), &mut total.stale),
        _ => (flow.map(|flow| &flow.duplicates), &mut total.duplicates),
    };
    *in_all += 1;
    if let Some(of_flow) = of_flow {
        of_flow.add(1);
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
            if let Some(queue) = accounts.queue_of(&probe) {
                accounts.record(queue, &probe);
            }
        }
        let counts = |received, duplicates, reordered, stale| Counts {
            received,
            corrupt: 0,
            duplicates,
            reordered,
            stale,
        };
        assert_eq!(accounts.flows.by_flow(), [counts(3, 0, 1, 0), counts(1, 1, 0, 0)]);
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
        assert_eq!(accounts.flows.by_flow(), [Counts::default(), Counts { corrupt: 2, ..total }]);
    }
}
