//! Finds a disturbance that comes back at a fixed period, such as a timer's tick.
//!
//! The highest values mark moments in time, and a period shows as a line in their spectrum. How
//! many values the disturbance makes is not known, so several numbers of them are tried.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::f64::consts::TAU;

use gaplab_timestamping::Time;
use itertools::Itertools;
use rustfft::FftPlanner;
use rustfft::num_complex::Complex;
use serde::Serialize;

use crate::time_series::Sample;
use crate::{Summary, nanos};

const NUMBERS_TRIED: [usize; 9] = [16, 32, 64, 128, 256, 512, 2_048, 8_192, 32_768];
/// A long capture has more periods than the spectrum has lines, so its first events are tried alone.
const OPENING: usize = 1_024;
const FEWEST_CYCLES: usize = 8;
/// Events fall on packets, whose own rhythm is no disturbance.
const FEWEST_PACKETS_IN_PERIOD: f64 = 4.0;
/// Rounding to a grid beats with the rate. NICs hide grids of up to 12.8 ns in nanosecond files.
const SMALLEST_NS: f64 = 16.0;
/// Over its surroundings. Noise gets a line this high once in e^30 frequencies.
const SIGNIFICANCE: f32 = 30.0;
const SURROUNDINGS: usize = 128;
/// With zeros after the events, a line between two frequencies keeps most of its height.
const PADDING: usize = 2;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Periodic {
    pub period_ns: f64,
    /// The median excess over the median of all values.
    pub size_ns: f64,
    /// How many of the highest values were seen to keep to the period.
    pub events: usize,
}

thread_local! {
    /// Planning a transform takes as long as making it.
    static PLANNER: RefCell<FftPlanner<f32>> = RefCell::new(FftPlanner::new());
}

fn median(mut values: Vec<f32>) -> f32 {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
}

/// The power at each number of cycles in `PADDING` spans.
fn spectrum(events: &[Sample], span_ns: f64) -> Vec<f32> {
    let for_each = if events.len() == OPENING { 128 } else { 32 };
    let bins = (for_each * events.len()).next_power_of_two().clamp(1 << 12, 1 << 17);
    let mut signal = vec![Complex::<f32>::ZERO; PADDING * bins];
    for event in events {
        let bin = (event.time_ns - events[0].time_ns) / span_ns * bins as f64;
        signal[bin as usize].re += 1.0;
    }
    PLANNER.with_borrow_mut(|planner| planner.plan_fft_forward(signal.len())).process(&mut signal);
    // Higher up, the bins blur a line and fold others onto it.
    signal[..signal.len() / 4].iter().map(Complex::norm_sqr).collect()
}

fn stands_out(power: &[f32], line: usize) -> bool {
    let below = &power[line.saturating_sub(SURROUNDINGS).max(line / 2)..line];
    let above = &power[line..power.len().min(line + SURROUNDINGS)];
    // The mean of exponential noise is its median over ln 2.
    let noise = median(below.to_vec()).max(median(above.to_vec())) / std::f32::consts::LN_2;
    power[line] > SIGNIFICANCE * noise
}

/// The fundamental's cycles in `PADDING` spans, with the power of the strongest line.
fn fundamental(power: &[f32], events: usize, highest: usize) -> Option<(f64, f32)> {
    // Few events must agree almost wholly, and many must beat what chance gives.
    let least = 0.7 * events as f32 * (events as f32).min(SIGNIFICANCE);
    let is_top = |&line: &usize| power[line] >= least.max(power[line - 1]).max(power[line + 1]);
    let tops = (PADDING * FEWEST_CYCLES..highest.min(power.len() - 1)).filter(is_top);
    let by_height = tops.sorted_by(|a, b| power[*b].total_cmp(&power[*a]));
    let line = by_height.take(SURROUNDINGS).find(|&line| stands_out(power, line))?;
    let [before, top, after] = [line - 1, line, line + 1].map(|at| f64::from(power[at].sqrt()));
    let exact = line as f64 + 0.5 * (before - after) / (before - 2.0 * top + after);
    // Short pulses have harmonics as strong as their fundamental.
    let is_strong = |cycles: &f64| power[cycles.round() as usize] >= 0.6 * power[line];
    let lowest = (1..=line / (2 * PADDING)).rev().map(|n| exact / n as f64).find(is_strong)?;
    (lowest >= (PADDING * FEWEST_CYCLES) as f64).then_some((lowest, power[line]))
}

/// The period of `events`, which are in order, with its strength.
fn period_of(events: &[Sample], median_ns: f64, spacing_ns: f64) -> Option<(Periodic, f64)> {
    let span_ns = events.last()?.time_ns - events[0].time_ns;
    if events.len() < FEWEST_CYCLES || span_ns <= 0.0 {
        return None;
    }
    let highest = PADDING as f64 * span_ns / (FEWEST_PACKETS_IN_PERIOD * spacing_ns);
    let (cycles, power) = fundamental(&spectrum(events, span_ns), events.len(), highest as usize)?;
    let period_ns = PADDING as f64 * span_ns / cycles;
    let phase = |event: &Sample| Complex::cis(TAU * event.time_ns / period_ns);
    let together: Complex<f64> = events.iter().map(phase).sum();
    // A line that the bins have folded down is gone at the true times.
    if together.norm_sqr() < 0.5 * f64::from(power) {
        return None;
    }
    let in_phase = events.iter().filter(|event| (phase(event) / together).arg().abs() < TAU / 8.0);
    let sizes: Vec<_> = in_phase.map(|event| (nanos(event.picos) - median_ns) as f32).collect();
    let count = Some(sizes.len()).filter(|&count| count > 0)?;
    let found = Periodic { period_ns, size_ns: median(sizes).into(), events: count };
    Some((found, together.norm_sqr() / events.len() as f64))
}

/// `spacing_ns` is the mean time between values, and `step` the timestamps'.
pub(crate) fn find(
    mut peaks: Vec<Sample>,
    summary: &Summary,
    spacing_ns: f64,
    step: Time,
) -> Option<Periodic> {
    let (median_ns, count) = (summary.distribution.p50, summary.distribution.count);
    let smallest_ns = SMALLEST_NS.max(2.0 * step.nanos_f64());
    peaks.retain(|peak| nanos(peak.picos) - median_ns > smallest_ns);
    peaks.sort_unstable_by_key(|peak| Reverse(peak.picos));
    let lowest = |&number: &usize| Some(peaks.get(number - 1).or(peaks.last())?.picos);
    let numbers = NUMBERS_TRIED.iter().filter(|&&number| 4 * number as u64 <= count);
    let found = numbers.filter_map(lowest).dedup().flat_map(|lowest| {
        let high = peaks.iter().take_while(|peak| peak.picos >= lowest).copied();
        // Neighbours are one event, which starts with the first and is as high as the highest.
        let joined = high.sorted_unstable_by_key(|peak| peak.index).coalesce(|a, b| {
            let both = Sample { index: b.index, picos: a.picos.max(b.picos), ..a };
            if b.index == a.index + 1 { Ok(both) } else { Err((a, b)) }
        });
        let events = joined.sorted_by(|a, b| a.time_ns.total_cmp(&b.time_ns)).collect_vec();
        let start = events.get(..OPENING).filter(|_| events.len() > 16 * OPENING);
        let tried = [Some(&events[..]), start].into_iter().flatten();
        tried.filter_map(|events| period_of(events, median_ns, spacing_ns)).collect_vec()
    });
    found.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(periodic, _)| periodic)
}
