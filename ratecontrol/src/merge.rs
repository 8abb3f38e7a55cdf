//! Several flows' patterns as one series of departures, in order of time.

use gaplab_timestamping::Time;

use crate::pattern::Gaps;
use crate::{Load, LoadError};

const FLOW_BITS: u32 = 11;
pub const MAX_FLOWS: usize = 1 << FLOW_BITS;

/// One of several queues, which each send an equal part of every flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    pub index: usize,
    pub of: usize,
}

impl Lane {
    pub const ONLY: Lane = Lane { index: 0, of: 1 };

    /// This lane's part of so many frames.
    pub fn part_of(self, count: u64) -> u64 {
        count / self.of as u64 + u64::from((self.index as u64) < count % self.of as u64)
    }

    /// A number of this lane's own, which for the first is `number` itself.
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
    /// Each flow comes with its frames' mean wire time. The flows and lanes start in turn, spread
    /// over a mean gap, so that equal CBR flows make one CBR.
    pub fn new(loads: &[(&Load, Time)], lane: Lane) -> Result<Merge, LoadError> {
        let count = loads.len();
        if !(1..=MAX_FLOWS).contains(&count) {
            return Err(LoadError::Flows);
        }
        let flow = |(place, &(load, wire_time)): (usize, &(&Load, Time))| {
            let mean = load.mean_gap()? * lane.of as u64;
            let gaps = Gaps::new(&load.pattern, mean, wire_time, lane.vary(load.seed));
            let wanted = mean * (lane.index * count + place) as u64 / (lane.of * count) as u64;
            let mut gaps = gaps.ok_or(LoadError::Pattern)?;
            Ok(Flow { wanted: [wanted, wanted + gaps.next()], gaps })
        };
        let flows = loads.iter().enumerate().map(flow).collect::<Result<_, _>>()?;
        let mut merge =
            Merge { flows, tree: vec![0; count], later: Vec::new(), origin: Time::ZERO };
        merge.start_from_earliest();
        Ok(merge)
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

    fn merge(loads: &[Load], lane: Lane) -> Merge {
        Merge::new(&Vec::from_iter(loads.iter().map(|load| (load, Time::ZERO))), lane).unwrap()
    }

    #[test]
    fn equal_cbr_flows_on_two_lanes_make_one_cbr() {
        let loads = vec![Load { pattern: Pattern::Cbr, rate_pps: 1e6, seed: 0 }; 5];
        let mut times = Vec::new();
        for index in 0..2 {
            let mut lane = merge(&loads, Lane { index, of: 2 });
            times.extend((0..50).map(|_| lane.advance().0.nanos()));
        }
        times.sort();
        assert_eq!(times, Vec::from_iter((0..100).map(|n| 200 * n)));
    }

    #[test]
    fn the_order_holds_past_the_horizon() {
        let loads = vec![Load { pattern: Pattern::Cbr, rate_pps: 1e-3, seed: 0 }; 3];
        let mut all = merge(&loads, Lane::ONLY);
        assert!((0..90_000).all(|n| all.advance().1 == n % 3));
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
            let (mut all, mut last) = (merge(&loads, Lane::ONLY), 0);
            for _ in 0..1_000 {
                let (at, flow) = all.advance();
                let (schedule, start) = &mut alone[flow];
                prop_assert_eq!(at - *start.get_or_insert(at), schedule.advance().at);
                prop_assert!(at.nanos() >= std::mem::replace(&mut last, at.nanos()));
            }
        }
    }
}
