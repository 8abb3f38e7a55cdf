//! CRC-gap: fillers keep the wire full, so that counting its bytes gives each frame its time.

use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::WIRE_OVERHEAD;

use crate::{FrameSource, ScheduledFrame, Timetable};

const OVERHEAD: i64 = WIRE_OVERHEAD as i64;
/// A standard frame, which every receiver takes.
const LONGEST_FILLER: i64 = 1_518 + OVERHEAD;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece {
    /// Of this size, with its FCS.
    Filler(usize),
    Frame(ScheduledFrame),
}

/// Every gap comes from a frame's absolute target, so no rounding can accumulate.
pub struct FillerPlanner<'a, S> {
    pub timetable: Timetable<'a, S>,
    link_bps: u64,
    /// All of these are in wire bytes.
    shortest_filler: i64,
    position: i64,
    upcoming_start: i64,
    /// Frames that are over a byte off their target, since no filler fits their gap.
    pub misplaced: u64,
}

impl<'a, S: FrameSource> FillerPlanner<'a, S> {
    /// The shortest filler is at most 64 bytes, with its FCS.
    pub fn new(timetable: Timetable<'a, S>, link_bps: u64, shortest_filler: usize) -> Self {
        let mut planner = FillerPlanner {
            timetable,
            link_bps,
            shortest_filler: shortest_filler as i64 + OVERHEAD,
            position: 0,
            upcoming_start: 0,
            misplaced: 0,
        };
        planner.aim_at_upcoming();
        planner
    }

    #[inline]
    pub fn upcoming_frame(&self) -> Option<ScheduledFrame> {
        self.timetable.upcoming()
    }

    /// The share of the trial's first frames that will be misplaced.
    pub fn forecast(mut self) -> f64 {
        const ENOUGH: u32 = 200_000;
        let mut frames = 0;
        while let Some(next) = self.upcoming_frame().filter(|_| frames < ENOUGH) {
            self.position = self.position.max(self.upcoming_start);
            self.next();
            frames += u32::from(!next.warm_up);
        }
        self.misplaced as f64 / f64::from(frames.max(1))
    }

    /// As `Timetable::change_rates`, from the end of the pieces so far.
    pub fn change_rates(&mut self, rates_pps: &[f64]) -> Option<(Time, u64)> {
        let now = Time::from_ticks(8 * self.wire_position(), self.link_bps);
        let changed = self.timetable.change_rates(&[], now, rates_pps)?;
        self.aim_at_upcoming();
        Some(changed)
    }

    /// The wire bytes of all pieces so far.
    #[inline]
    pub fn wire_position(&self) -> u64 {
        self.position as u64
    }

    #[inline]
    fn aim_at_upcoming(&mut self) {
        self.upcoming_start = self.timetable.upcoming().map_or(0, |next| self.start_for(next));
    }

    #[inline]
    fn start_for(&mut self, next: ScheduledFrame) -> i64 {
        // The idle time in half bytes, which is enough to round both ways exactly.
        const HALF_BYTE: i64 = 4_000_000_000;
        let so_far = Time::from_nanos(2 * HALF_BYTE) * self.position as u64;
        let ahead = next.departure.at * self.link_bps - so_far;
        let halves = match ahead.checked_nanos() {
            Some(nanos) => nanos.div_euclid(HALF_BYTE),
            None => ahead.steps_of(Time::from_nanos(HALF_BYTE)),
        };
        let nearest = (halves + 1) >> 1;
        let idle =
            if halves >= self.shortest_filler { nearest.max(self.shortest_filler) } else { 0 };
        self.misplaced += u64::from(((idle - nearest).abs() > 1) & !next.warm_up);
        self.position + idle
    }
}

impl<S: FrameSource> Iterator for FillerPlanner<'_, S> {
    type Item = Piece;

    #[inline]
    fn next(&mut self) -> Option<Piece> {
        let idle = self.upcoming_start - self.position;
        if idle > 0 {
            // What is left must hold a filler too.
            let bytes = if idle <= LONGEST_FILLER {
                idle
            } else {
                LONGEST_FILLER.min(idle - self.shortest_filler)
            };
            self.position += bytes;
            return Some(Piece::Filler((bytes - OVERHEAD) as usize));
        }
        let next = self.timetable.next()?;
        self.position += i64::from(next.frame.size) + OVERHEAD;
        self.aim_at_upcoming();
        Some(Piece::Frame(next))
    }
}

/// Tells whether the wire may have run dry, from a lower bound on what is still waiting for it.
pub struct WireBacklog {
    /// A byte's time, if the NIC's oscillator is as fast as Ethernet allows and ours as slow.
    shortest_byte: Time,
    busy_until: Option<Time>,
    /// The wire position after each of the latest frames.
    positions: Box<[u64]>,
    oldest: usize,
    handed_over: u64,
    pub dry_spells: u64,
}

impl WireBacklog {
    /// A port that takes no more has at least `depth` frames waiting.
    pub fn new(link_bps: u64, depth: usize) -> WireBacklog {
        let shortest_byte = Time::from_ticks(8, link_bps + link_bps / 5_000);
        let positions = vec![0; depth.max(1)].into();
        WireBacklog {
            shortest_byte,
            busy_until: None,
            positions,
            oldest: 0,
            handed_over: 0,
            dry_spells: 0,
        }
    }

    /// The port has taken frames that end at these wire positions, and it is `now`.
    #[inline]
    pub fn handed_over(&mut self, positions: &[u64], now: Time) {
        let Some(&end) = positions.last() else { return };
        for &position in positions {
            self.positions[self.oldest] = position;
            self.oldest = if self.oldest + 1 == self.positions.len() { 0 } else { self.oldest + 1 };
        }
        let busy_until = self.busy_until.unwrap_or(now);
        self.dry_spells += u64::from(now > busy_until);
        let bytes = end - std::mem::replace(&mut self.handed_over, end);
        self.busy_until = Some(busy_until.max(now) + self.shortest_byte * bytes);
    }

    /// Before this, the wire cannot have sent all that it was given.
    pub fn busy_until(&self) -> Option<Time> {
        self.busy_until
    }

    /// The port was full at some time after `since`. That keeps the bound from drifting away.
    pub fn found_full(&mut self, since: Time) {
        let waiting = self.shortest_byte * (self.handed_over - self.positions[self.oldest]);
        self.busy_until = self.busy_until.map(|until| until.max(since + waiting));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::timetable::tests::OneFlow;
    use crate::{Load, Pattern, WireTimes};

    fn any_pattern() -> impl Strategy<Value = Pattern> {
        let (on_ns, off_ns) = (Time::from_micros(30), Time::from_micros(7));
        prop::sample::select(vec![
            Pattern::Cbr,
            Pattern::Poisson,
            Pattern::PoissonIdle,
            Pattern::Burst { frames: 7 },
            Pattern::OnOff { on_ns, off_ns },
            Pattern::Uniform { spread: 1.0 },
            Pattern::Normal { deviation: 0.3 },
            Pattern::Gamma { shape: 0.4 },
            Pattern::Weibull { shape: 3.0 },
            Pattern::Pareto { shape: 1.6 },
            Pattern::SelfSimilar { hurst: 0.7, sources: 5 },
            Pattern::Gaps { gaps: [1.0, 0.0, 7.3].into() },
        ])
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_frame_starts_as_near_its_target_as_fillers_allow(
            pattern in any_pattern(),
            link_gbps in prop::sample::select(vec![1u64, 10, 25, 40, 100]),
            sizes in prop::collection::vec(prop_oneof![64u16..130, 64u16..9_600], 1..4),
            shortest in prop_oneof![Just(64usize), 17usize..64],
            load in 0.005f64..=1.0,
            seed: u64,
        ) {
            let (link_bps, byte_ns) = (link_gbps * 1_000_000_000, 8.0 / link_gbps as f64);
            let size = sizes.iter().map(|&size| usize::from(size)).sum::<usize>() / sizes.len();
            let rate_pps = load * 1e9 / (byte_ns * (size + 20) as f64);
            let wire_time = gaplab_timestamping::ethernet::wire_time(size, link_bps);
            let mut source = OneFlow::new(&Load { pattern, rate_pps, seed }, wire_time, &sizes);
            let wire = WireTimes::new(Some(link_bps));
            let timetable = Timetable::new(&mut source, wire, Time::ZERO, 2_000, Time::NEVER);
            let (mut position, mut last_end, filler) = (0.0, 0.0, (shortest + 20) as f64);
            for piece in FillerPlanner::new(timetable, link_bps, shortest) {
                match piece {
                    Piece::Filler(bytes) => {
                        prop_assert!((shortest..=1_518).contains(&bytes));
                        position += (bytes + 20) as f64;
                    }
                    Piece::Frame(next) => {
                        let target = next.departure.at.nanos_f64() / byte_ns;
                        let allowed = if target - last_end >= filler { 0.5 } else { filler / 2.0 };
                        prop_assert!((position - target).abs() <= allowed + 1e-4, "{position} {target}");
                        position += f64::from(next.frame.size + 20);
                        last_end = position;
                    }
                }
            }
        }
    }

    #[test]
    fn a_stall_is_a_dry_spell_only_if_it_outlasts_the_backlog() {
        // A hundred frames of 1 µs each, and the port full.
        let mut backlog = WireBacklog::new(10_000_000_000, 100);
        let mut hand_over = |frames: std::ops::Range<u64>, micros: i64, full: bool| {
            let positions: Vec<_> = frames.map(|frame| 1_250 * (frame + 1)).collect();
            backlog.handed_over(&positions, Time::from_micros(micros));
            if full {
                backlog.found_full(Time::from_micros(micros));
            }
            backlog.dry_spells
        };
        assert_eq!(hand_over(0..100, 0, true), 0);
        // The NIC's clock is slow, so that it is still full long after the plain sum says
        // otherwise.
        for n in 0..10_000 {
            assert_eq!(hand_over(100 + 10 * n..110 + 10 * n, 11 * n as i64, true), 0);
        }
        assert_eq!(hand_over(100_100..100_101, 110_080, false), 0);
        assert_eq!(hand_over(100_101..100_102, 110_100, false), 1);
    }
}
