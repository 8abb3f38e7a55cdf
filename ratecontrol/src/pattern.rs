//! Patterns: the times between intended departures. Each has the asked mean, whatever its shape.

use std::collections::VecDeque;
use std::sync::Arc;

use gaplab_timestamping::Time;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Exp1, Gamma, Pareto, StandardNormal, Weibull};
use rand_xoshiro::Xoshiro256PlusPlus;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::self_similar::Sources;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(tag = "name", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Pattern {
    Cbr,
    /// Exponential times between departures.
    Poisson,
    /// An exponential idle time after each frame, as in MoonGen.
    PoissonIdle,
    /// So many frames back to back.
    Burst {
        frames: u64,
    },
    /// Evenly spaced while on, at a rate that makes up for the time off.
    OnOff {
        on_ns: Time,
        off_ns: Time,
    },
    /// Within this share of the mean on either side.
    Uniform {
        spread: f64,
    },
    /// With this share of the mean as its deviation, and cut off at zero and at twice the mean.
    Normal {
        deviation: f64,
    },
    Gamma {
        shape: f64,
    },
    Weibull {
        shape: f64,
    },
    Pareto {
        shape: f64,
    },
    SelfSimilar {
        hurst: f64,
        sources: usize,
    },
    /// These in turn, again and again, scaled to the mean.
    Gaps {
        gaps: Arc<[f64]>,
    },
}

impl Pattern {
    pub fn is_random(&self) -> bool {
        !matches!(self, Self::Cbr | Self::Burst { .. } | Self::OnOff { .. } | Self::Gaps { .. })
    }
}

/// Where a pattern has got to. Draws are in nanoseconds.
#[derive(Clone)]
enum State {
    Even,
    Exponential {
        least: f64,
    },
    Burst {
        frames: u64,
        sent: u64,
    },
    OnOff {
        on: Time,
        off: Time,
        spacing: Time,
        phase: Time,
    },
    Uniform(f64),
    Normal(f64),
    Gamma(Gamma<f64>),
    Weibull(Weibull<f64>),
    Pareto(Pareto<f64>),
    SelfSimilar(Sources),
    Listed {
        gaps: Arc<[f64]>,
        scale: f64,
        next: usize,
    },
    /// Gaps that were drawn but not used. They come again, before the pattern goes on.
    PutBack {
        gaps: VecDeque<Time>,
        then: Box<State>,
    },
}

/// An endless, repeatable series of gaps.
#[derive(Clone)]
pub(crate) struct Gaps {
    state: State,
    mean: Time,
    mean_ns: f64,
    random: Xoshiro256PlusPlus,
}

impl Gaps {
    /// None if the pattern's parameters allow no such mean.
    pub(crate) fn new(pattern: &Pattern, mean: Time, wire_time: Time, seed: u64) -> Option<Gaps> {
        let (nanos, mut random) = (mean.nanos_f64(), Xoshiro256PlusPlus::seed_from_u64(seed));
        let share = |value: f64| (0.0..=1.0).contains(&value).then_some(value);
        let state = match *pattern {
            Pattern::Cbr => State::Even,
            Pattern::Poisson => State::Exponential { least: 0.0 },
            Pattern::PoissonIdle => State::Exponential { least: wire_time.min(mean).nanos_f64() },
            Pattern::Burst { frames } => State::Burst { frames: frames.max(1), sent: 0 },
            Pattern::OnOff { on_ns: on, off_ns: off } => {
                let duty =
                    share(on.nanos_f64() / (on + off).nanos_f64()).filter(|_| on > Time::ZERO)?;
                State::OnOff {
                    on,
                    off,
                    spacing: Time::from_nanos_f64(nanos * duty),
                    phase: Time::ZERO,
                }
            }
            Pattern::Uniform { spread } => State::Uniform(share(spread)?),
            Pattern::Normal { deviation } => State::Normal(share(deviation)?),
            Pattern::Gamma { shape } => State::Gamma(Gamma::new(shape, nanos / shape).ok()?),
            Pattern::Weibull { shape } => {
                State::Weibull(Weibull::new(nanos / libm::tgamma(1.0 + 1.0 / shape), shape).ok()?)
            }
            Pattern::Pareto { shape } => State::Pareto(pareto_with_mean(nanos, shape)?),
            Pattern::SelfSimilar { hurst, sources } => {
                State::SelfSimilar(Sources::new(hurst, sources, mean, &mut random)?)
            }
            Pattern::Gaps { ref gaps } => {
                let scale = nanos * gaps.len() as f64 / gaps.iter().sum::<f64>();
                if !scale.is_finite() || gaps.iter().any(|&gap| gap < 0.0) {
                    return None;
                }
                State::Listed { gaps: Arc::clone(gaps), scale, next: 0 }
            }
        };
        Some(Gaps { state, mean, mean_ns: nanos, random })
    }

    pub(crate) fn mean(&self) -> Time {
        self.mean
    }

    /// The same pattern with another mean, and random numbers that follow from these.
    pub(crate) fn with_mean(
        &mut self,
        pattern: &Pattern,
        mean: Time,
        wire_time: Time,
    ) -> Option<Gaps> {
        Gaps::new(pattern, mean, wire_time, self.random.random())
    }

    /// Makes these the next gaps.
    pub(crate) fn put_back(&mut self, unused: impl Iterator<Item = Time>) {
        let mut gaps = VecDeque::from_iter(unused);
        self.state = match std::mem::replace(&mut self.state, State::Even) {
            State::PutBack { gaps: later, then } => {
                gaps.extend(later);
                State::PutBack { gaps, then }
            }
            state => State::PutBack { gaps, then: Box::new(state) },
        };
    }

    /// The two usual patterns cost no call.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Time {
        match self.state {
            State::Even => self.mean,
            State::Exponential { least } => {
                let share: f64 = Exp1.sample(&mut self.random);
                Time::from_nanos_f64(least + (self.mean_ns - least) * share)
            }
            _ => self.draw(),
        }
    }

    #[inline(never)]
    fn draw(&mut self) -> Time {
        let (mean, random) = (self.mean_ns, &mut self.random);
        Time::from_nanos_f64(match &mut self.state {
            State::Even | State::Exponential { .. } => unreachable!("`next` has these"),
            State::Burst { frames, sent } => {
                *sent = if *sent + 1 == *frames { 0 } else { *sent + 1 };
                return if *sent == 0 { self.mean * *frames } else { Time::ZERO };
            }
            State::OnOff { on, off, spacing, phase } => {
                // A frame due within rounding of a period's end begins the next period.
                let ended = (*phase + *spacing + Time::from_picos(1)).steps_of(*on) as u64;
                *phase = *phase + *spacing - *on * ended;
                return *spacing + *off * ended;
            }
            State::PutBack { gaps, then } => {
                return match gaps.pop_front() {
                    Some(gap) => gap,
                    None => {
                        self.state = std::mem::replace(then, State::Even);
                        self.next()
                    }
                };
            }
            State::SelfSimilar(sources) => return sources.next_gap(random),
            State::Uniform(spread) => mean * (1.0 + *spread * random.random_range(-1.0..1.0)),
            State::Normal(deviation) => loop {
                let offset = *deviation * random.sample::<f64, _>(StandardNormal);
                if offset.abs() <= 1.0 {
                    break mean * (1.0 + offset);
                }
            },
            State::Gamma(gamma) => random.sample(*gamma),
            State::Weibull(weibull) => random.sample(*weibull),
            State::Pareto(pareto) => random.sample(*pareto),
            State::Listed { gaps, scale, next } => {
                let gap = gaps[*next] * *scale;
                *next = if *next + 1 == gaps.len() { 0 } else { *next + 1 };
                gap
            }
        })
    }
}

/// With a shape of 1 or less there is no mean.
pub(crate) fn pareto_with_mean(mean: f64, shape: f64) -> Option<Pareto<f64>> {
    Pareto::new(mean * (shape - 1.0) / shape, shape).ok()
}
