//! When to start CBR. Timer ticks stall a core at fixed intervals, and round rates keep step with
//! them, so the start decides whether frames meet a tick every time or never.

use std::ops::Range;

use gaplab_timestamping::Time;

const PHASES: usize = 128;
/// A stall that begins this soon after a deadline still holds its frame up.
const SENDING: Time = Time::from_micros(1);
/// The ticks' clock and ours drift apart, so the neighbours of a phase must be quiet too.
const DRIFT: Time = Time::from_micros(30);

/// The offset from time zero, below `gap`, at which such `stalls` would have delayed frames least.
pub fn quietest_phase(stalls: &[Range<Time>], gap: Time) -> Time {
    let offset = |phase: usize| gap * phase as u64 / PHASES as u64;
    let harm: [f64; PHASES] = std::array::from_fn(|phase| {
        let delay = |stall: &Range<Time>| {
            let first_hit = (stall.start - SENDING - offset(phase)).steps_of(gap) + 1;
            let delay = stall.end - offset(phase) - gap * first_hit.max(0) as u64;
            // One long stall says nothing about the next.
            delay.clamp(Time::ZERO, DRIFT).nanos_f64()
        };
        stalls.iter().map(delay).map(|delay| delay * delay).sum()
    });
    let reach = ((DRIFT * PHASES as u64).steps_of(gap) as usize).clamp(1, PHASES / 4);
    let nearby = |phase: usize| -> f64 {
        let weighted = |away: usize| {
            (harm[(phase + away) % PHASES] + harm[(phase + PHASES - away) % PHASES])
                * (reach + 1 - away) as f64
        };
        (0..=reach).map(weighted).sum()
    };
    offset((0..PHASES).min_by(|&a, &b| nearby(a).total_cmp(&nearby(b))).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_keep_clear_of_two_periodic_ticks() {
        let ticks = |every: i64, at: i64| {
            (1..10).map(move |n| {
                Time::from_micros(n * every + at)..Time::from_micros(n * every + at + 15)
            })
        };
        let stalls: Vec<_> = ticks(4_000, 95).chain(ticks(10_000, 20)).collect();
        let phase = quietest_phase(&stalls, Time::from_micros(100));
        assert!((55_000..75_000).contains(&phase.nanos()), "{phase:?}");
    }
}
