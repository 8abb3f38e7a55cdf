//! Several flows' patterns as one series of departures, in order of time.

use std::sync::Arc;

use gaplab_timestamping::Time;

use crate::pattern::Gaps;
use crate::schedule::mean_gap;
use crate::{Load, LoadError, Pattern};

const FLOW_BITS: u32 = 11;
pub const MAX_FLOWS: usize = 1 << FLOW_BITS;

/// One of several queues, which each send an equal part of every flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueShare {
    pub index: usize,
    /// How many queues there are.
    pub count: usize,
}

impl QueueShare {
    pub const ONLY: QueueShare = QueueShare { index: 0, count: 1 };

    /// This queue's part of so many frames.
    pub fn part_of(self, frames: u64) -> u64 {
        let queues = self.count as u64;
        frames / queues + u64::from((self.index as u64) < frames % queues)
    }

    /// A different number for each queue. The first keeps `number` itself.
    pub fn vary(self, number: u64) -> u64 {
        number.wrapping_add(self.index as u64 * 0x9E_3779_B97F)
    }
}

#[derive(Clone)]
struct Flow {
    gaps: Gaps,
    /// Its next two departures.
    wanted: [Time; 2],
}

/// A tournament among the flows' next departures. It has no branch for a pattern to upset.
#[derive(Clone)]
pub struct Merge {
    flows: Vec<Flow>,
    /// The winner's key, and then that of each match's loser.
    tree: Vec<u64>,
    /// The key of each flow's departure after next, so that no match waits for a gap to be drawn.
    later: Vec<u64>,
    origin: Time,
    /// Each flow's pattern and mean wire time, for when its rate changes.
    patterns: Arc<[(Pattern, Time)]>,
    share: QueueShare,
}

/// Keys count nanoseconds from the origin, up to here, which is 52 days.
const HORIZON: i64 = 1 << (63 - FLOW_BITS);

#[inline]
fn key(ahead: Time, flow: usize) -> u64 {
    (ahead.nanos().min(HORIZON) as u64) << FLOW_BITS | flow as u64
}

#[inline]
fn in_order(a: u64, b: u64) -> (u64, u64) {
    let least = a.min(b);
    (least, a ^ b ^ least)
}

impl Merge {
    /// Each flow comes with its frames' mean wire time. The flows and queues start in turn, spread
    /// over a mean gap, so that equal CBR flows make one CBR.
    pub fn new(loads: &[(&Load, Time)], share: QueueShare) -> Result<Merge, LoadError> {
        let count = loads.len();
        if !(1..=MAX_FLOWS).contains(&count) {
            return Err(LoadError::Flows);
        }
        let flow = |(place, &(load, wire_time)): (usize, &(&Load, Time))| {
            let mean = mean_gap(load.rate_pps)? * share.count as u64;
            let gaps = Gaps::new(&load.pattern, mean, wire_time, share.vary(load.seed));
            let wanted = mean * (share.index * count + place) as u64 / (share.count * count) as u64;
            let mut gaps = gaps.ok_or(LoadError::Pattern)?;
            Ok(Flow { wanted: [wanted, wanted + gaps.next()], gaps })
        };
        let flows = loads.iter().enumerate().map(flow).collect::<Result<_, _>>()?;
        let patterns = loads.iter().map(|&(load, wire_time)| (load.pattern.clone(), wire_time));
        let mut merge = Merge {
            flows,
            tree: vec![0; count],
            later: Vec::new(),
            origin: Time::ZERO,
            patterns: patterns.collect(),
            share,
        };
        merge.start_from_earliest();
        Ok(merge)
    }

    /// Takes back the `unsent` departures, each with its flow, and gives each flow its new rate
    /// `from` a time on. A flow whose rate stays keeps all its times.
    pub fn change_rates(
        &mut self,
        unsent: &[(Time, usize)],
        from: Time,
        rates_pps: &[f64],
    ) -> Result<(), LoadError> {
        let mut times_of = vec![Vec::new(); self.flows.len()];
        for &(at, flow) in unsent {
            times_of[flow].push(at);
        }
        for (place, mut times) in times_of.into_iter().enumerate() {
            let flow = &mut self.flows[place];
            times.extend(flow.wanted);
            // A frame that queued for the wire may have been put behind the time of its successor.
            for later in (1..times.len()).rev() {
                times[later - 1] = times[later - 1].min(times[later]);
            }
            let mean = mean_gap(rates_pps[place])? * self.share.count as u64;
            if mean == flow.gaps.mean() {
                flow.wanted = [times[0], times[1]];
                flow.gaps.put_back(times[1..].windows(2).map(|pair| pair[1] - pair[0]));
                continue;
            }
            // What is left of the present gap stretches with the rate.
            let stretch = mean.nanos_f64() / flow.gaps.mean().nanos_f64();
            let left = (times[0] - from).max(Time::ZERO);
            let next = from + Time::from_nanos_f64(left.nanos_f64() * stretch);
            let (pattern, wire_time) = &self.patterns[place];
            flow.gaps = flow.gaps.with_mean(pattern, mean, *wire_time).ok_or(LoadError::Pattern)?;
            flow.wanted = [next, next + flow.gaps.next()];
        }
        self.start_from_earliest();
        Ok(())
    }

    #[cold]
    fn start_from_earliest(&mut self) {
        let origin = self.flows.iter().map(|flow| flow.wanted[0]).min().unwrap_or_default();
        self.origin = Time::from_nanos(origin.nanos());
        let keys = |nth: usize| {
            let flows = self.flows.iter().enumerate();
            Vec::from_iter(flows.map(|(place, flow)| key(flow.wanted[nth] - self.origin, place)))
        };
        let mut winners = [keys(0), keys(0)].concat();
        self.later = keys(1);
        for node in (1..self.flows.len()).rev() {
            (winners[node], self.tree[node]) = in_order(winners[2 * node], winners[2 * node + 1]);
        }
        self.tree[0] = winners[1];
    }

    /// The next departure, and its flow.
    #[inline(always)]
    pub fn advance(&mut self) -> (Time, usize) {
        if let [only] = &mut self.flows[..] {
            return (only.advance(), 0);
        }
        if self.tree[0] >> FLOW_BITS == HORIZON as u64 {
            self.start_from_earliest();
        }
        let place = self.tree[0] as usize % MAX_FLOWS;
        let (mut node, mut winner) = ((self.tree.len() + place) / 2, self.later[place]);
        while node > 0 {
            (winner, self.tree[node]) = in_order(winner, self.tree[node]);
            node /= 2;
        }
        self.tree[0] = winner;
        let flow = &mut self.flows[place];
        let wanted = flow.advance();
        self.later[place] = key(flow.wanted[1] - self.origin, place);
        (wanted, place)
    }
}

impl Flow {
    #[inline(always)]
    fn advance(&mut self) -> Time {
        let [now, next] = self.wanted;
        self.wanted = [next, next + self.gaps.next()];
        now
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Pattern, Schedule};

    fn merge(loads: &[Load], share: QueueShare) -> Merge {
        Merge::new(&Vec::from_iter(loads.iter().map(|load| (load, Time::ZERO))), share).unwrap()
    }

    #[test]
    fn equal_cbr_flows_on_two_queues_make_one_cbr() {
        let loads = vec![Load { pattern: Pattern::Cbr, rate_pps: 1e6, seed: 0 }; 5];
        let mut times = Vec::new();
        for index in 0..2 {
            let mut queue = merge(&loads, QueueShare { index, count: 2 });
            times.extend((0..50).map(|_| queue.advance().0.nanos()));
        }
        times.sort();
        assert_eq!(times, Vec::from_iter((0..100).map(|n| 200 * n)));
    }

    #[test]
    fn the_order_holds_past_the_horizon() {
        let loads = vec![Load { pattern: Pattern::Cbr, rate_pps: 1e-3, seed: 0 }; 3];
        let mut all = merge(&loads, QueueShare::ONLY);
        for number in 0..90_000 {
            let (_, flow) = all.advance();
            assert_eq!(flow, number % 3);
        }
    }

    #[test]
    fn a_new_rate_for_one_flow_leaves_the_times_of_another() {
        let loads = [Pattern::Burst { frames: 3 }, Pattern::Poisson].map(|pattern| Load {
            pattern,
            rate_pps: 1e6,
            seed: 1,
        });
        let times_of_first = |merge: &mut Merge| {
            let departures = std::iter::repeat_with(|| merge.advance());
            Vec::from_iter(departures.filter(|&(_, flow)| flow == 0).take(50))
        };
        let mut changed = merge(&loads, QueueShare::ONLY);
        for rate_pps in [3e6, 2e5, 4e6] {
            let unsent: Vec<_> = (0..11).map(|_| changed.advance()).collect();
            changed.change_rates(&unsent, Time::ZERO, &[1e6, rate_pps]).unwrap();
        }
        let mut unchanged = merge(&loads, QueueShare::ONLY);
        assert_eq!(times_of_first(&mut changed), times_of_first(&mut unchanged));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_flow_keeps_its_own_gaps_and_all_are_in_order(
            rates in prop::collection::vec(1e3f64..1e6, 1..40),
        ) {
            let load = |(seed, &rate_pps)| Load { pattern: Pattern::Poisson, rate_pps, seed };
            let loads: Vec<_> = (0..).zip(&rates).map(load).collect();
            let mut alone: Vec<_> =
                loads.iter().map(|load| (Schedule::new(load, Time::ZERO).unwrap(), None)).collect();
            let (mut all, mut last) = (merge(&loads, QueueShare::ONLY), 0);
            for _ in 0..1_000 {
                let (at, flow) = all.advance();
                let (schedule, start) = &mut alone[flow];
                prop_assert_eq!(at - *start.get_or_insert(at), schedule.advance().at);
                prop_assert!(at.nanos() >= std::mem::replace(&mut last, at.nanos()));
            }
        }
    }
}
