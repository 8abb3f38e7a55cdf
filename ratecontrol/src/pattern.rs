//! Patterns: the times between intended departures.

use gaplab_timestamping::Time;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Pattern {
    Cbr,
    /// Exponential times between departures.
    Poisson,
}

impl Pattern {
    pub fn is_random(&self) -> bool {
        !matches!(self, Pattern::Cbr)
    }
}

/// An endless, repeatable series of gaps with a given mean.
#[derive(Clone)]
pub(crate) struct Gaps {
    pattern: Pattern,
    mean: Time,
    random: Xoshiro256PlusPlus,
}

impl Gaps {
    pub(crate) fn new(pattern: Pattern, mean: Time, seed: u64) -> Gaps {
        Gaps { pattern, mean, random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Time {
        match self.pattern {
            Pattern::Cbr => self.mean,
            Pattern::Poisson => {
                Time::from_nanos_f64(self.mean.nanos_f64() * self.random.sample::<f64, _>(Exp1))
            }
        }
    }
}
