use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const FRACTION_BITS: u32 = 32;
const UNITS_PER_NANO: f64 = (1u64 << FRACTION_BITS) as f64;
const UNITS_PER_SECOND: i128 = 1_000_000_000 << FRACTION_BITS;

/// An instant or a span, in units of 2^-32 ns.
///
/// Nanoseconds, OSNT's 2^-32 s and Exablaze's 2^-40 s are all exact in it, and so are dates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "f64", inline, description = "")]
pub struct Time(i128);

impl Time {
    pub const ZERO: Time = Time(0);
    /// Later than any run, with room left to add spans to it.
    pub const NEVER: Time = Time(i128::MAX >> 16);

    pub const fn from_nanos(nanos: i64) -> Time {
        Time((nanos as i128) << FRACTION_BITS)
    }

    pub const fn from_micros(micros: i64) -> Time {
        Time((micros as i128 * 1_000) << FRACTION_BITS)
    }

    pub const fn from_millis(millis: i64) -> Time {
        Time((millis as i128 * 1_000_000) << FRACTION_BITS)
    }

    pub const fn from_seconds(seconds: i64) -> Time {
        Time(seconds as i128 * UNITS_PER_SECOND)
    }

    #[inline]
    pub const fn from_picos(picos: i64) -> Time {
        // In two parts, because dividing 128 bits is a library call.
        let fraction = ((picos % 1_000) << FRACTION_BITS) / 1_000;
        Time(Time::from_nanos(picos / 1_000).0 + fraction as i128)
    }

    /// The time that `ticks` take on a counter that gains `per_second` each second.
    #[inline]
    pub const fn from_ticks(ticks: u64, per_second: u64) -> Time {
        Time(ticks as i128 * UNITS_PER_SECOND / per_second as i128)
    }

    /// For spans only: a float cannot hold a date to the nanosecond.
    #[inline]
    pub fn from_nanos_f64(nanos: f64) -> Time {
        let units = nanos * UNITS_PER_NANO;
        // The 64-bit conversion is one instruction, the 128-bit one a library call.
        if units.abs() < i64::MAX as f64 {
            Time((units as i64).into())
        } else {
            Time::from_long_f64(units)
        }
    }

    #[cold]
    #[inline(never)]
    fn from_long_f64(units: f64) -> Time {
        Time(units as i128).clamp(-Time::NEVER, Time::NEVER)
    }

    /// Whole nanoseconds, rounded down.
    #[inline]
    pub const fn nanos(self) -> i64 {
        (self.0 >> FRACTION_BITS) as i64
    }

    /// None beyond ±292 years.
    #[inline]
    pub fn checked_nanos(self) -> Option<i64> {
        i64::try_from(self.0 >> FRACTION_BITS).ok()
    }

    #[inline]
    pub fn nanos_f64(self) -> f64 {
        // In two parts, because converting 128 bits is a library call.
        self.checked_nanos().unwrap_or(if self.0 < 0 { i64::MIN } else { i64::MAX }) as f64
            + f64::from(self.0 as u32) / UNITS_PER_NANO
    }

    /// The nearest picosecond; `None` beyond ±106 days.
    #[inline]
    pub fn picos(self) -> Option<i64> {
        let nanos = self.checked_nanos()?;
        let fraction = (i64::from(self.0 as u32) * 1_000 + (1 << 31)) >> FRACTION_BITS;
        nanos.checked_mul(1_000)?.checked_add(fraction)
    }

    pub const fn abs(self) -> Time {
        Time(self.0.abs())
    }

    /// How many whole `step`s fit, rounding down.
    pub const fn steps_of(self, step: Time) -> i64 {
        self.0.div_euclid(step.0) as i64
    }
}

impl Add for Time {
    type Output = Time;
    #[inline]
    fn add(self, other: Time) -> Time {
        Time(self.0 + other.0)
    }
}

impl AddAssign for Time {
    #[inline]
    fn add_assign(&mut self, other: Time) {
        self.0 += other.0;
    }
}

impl Sub for Time {
    type Output = Time;
    #[inline]
    fn sub(self, other: Time) -> Time {
        Time(self.0 - other.0)
    }
}

impl Neg for Time {
    type Output = Time;
    fn neg(self) -> Time {
        Time(-self.0)
    }
}

impl Mul<u64> for Time {
    type Output = Time;
    #[inline]
    fn mul(self, factor: u64) -> Time {
        Time(self.0 * i128::from(factor))
    }
}

impl Div<u64> for Time {
    type Output = Time;
    #[inline]
    fn div(self, divisor: u64) -> Time {
        Time(self.0 / i128::from(divisor))
    }
}

/// Spans cross JSON as nanoseconds. Dates must cross as integers instead.
impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.nanos_f64())
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        f64::deserialize(deserializer).map(Time::from_nanos_f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_keeps_its_picoseconds() {
        let date = Time::from_seconds(1_800_000_000);
        assert_eq!((date + Time::from_picos(1) - date).picos(), Some(1));
        assert_eq!(date.picos(), None);
    }

    #[test]
    fn negative_spans_round_to_the_nearest_picosecond() {
        assert_eq!(Time::from_picos(-1_500).picos(), Some(-1_500));
        assert_eq!(Time::from_picos(-1_500).nanos(), -2);
    }

    #[test]
    fn binary_fractions_of_a_second_are_exact() {
        assert_eq!(Time::from_ticks(1, 1 << 40) * (1 << 40), Time::from_seconds(1));
    }

    #[test]
    fn long_spans_convert_from_floats() {
        assert_eq!(Time::from_nanos_f64(3.6e12), Time::from_seconds(3_600));
    }
}
