//! Decimal numbers, read without floats: a date in nanoseconds has 19 digits.

use serde::Deserialize;

const MOST_DIGITS: usize = 36;

/// A unit of time, as the power of ten that turns it into picoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Unit(pub(super) i32);

const UNITS: [(i32, &[&str]); 5] = [
    (12, &["seconds", "s", "sec", "secs", "second"]),
    (9, &["milliseconds", "ms", "msec", "msecs", "millis", "millisecond"]),
    (
        6,
        &[
            "microseconds",
            "us",
            "µs",
            "μs",
            "usec",
            "µsec",
            "μsec",
            "usecs",
            "micros",
            "microsecond",
        ],
    ),
    (3, &["nanoseconds", "ns", "nsec", "nsecs", "nanos", "nanosecond"]),
    (0, &["picoseconds", "ps", "psec", "psecs", "picosecond"]),
];

impl Unit {
    pub(super) const SECONDS: Unit = Unit(12);
    pub(super) const NANOSECONDS: Unit = Unit(3);

    pub(super) fn named(word: &[u8]) -> Option<Unit> {
        let matches = |name: &&str| name.as_bytes().eq_ignore_ascii_case(word);
        UNITS.iter().find(|(_, names)| names.iter().any(matches)).map(|&(power, _)| Unit(power))
    }

    pub(super) fn name(self) -> &'static str {
        UNITS.iter().find(|(power, _)| *power == self.0).map_or("", |(_, names)| names[0])
    }
}

impl TryFrom<String> for Unit {
    type Error = String;

    fn try_from(text: String) -> Result<Unit, String> {
        Unit::named(text.trim().as_bytes())
            .ok_or(format!("There is no unit '{text}': choose from s, ms, us, ns and ps."))
    }
}

/// `digits` × 10^`power`, and the unit that followed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Number {
    digits: i128,
    pub power: i32,
    pub unit: Option<Unit>,
}

/// Appends the digits at the start of `text` to `value`, and returns how many there were.
#[inline]
fn take_digits(text: &mut &[u8], value: &mut i128) -> usize {
    let count = text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len());
    for group in text[..count].chunks(18) {
        let small = group.iter().fold(0, |sum, digit| 10 * sum + u64::from(digit - b'0'));
        *value =
            value.wrapping_mul(10u64.pow(group.len() as u32).into()).wrapping_add(small.into());
    }
    *text = &text[count..];
    count
}

#[inline]
fn take_sign(text: &mut &[u8]) -> i128 {
    let (sign, rest) = match *text {
        // The second is the typographic minus.
        [b'-', rest @ ..] | [0xE2, 0x88, 0x92, rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    };
    *text = rest;
    sign
}

/// Spreadsheets put a no-break space before it. The outer None is for a word that is no unit.
fn unit_after(text: &[u8]) -> Option<Option<Unit>> {
    let word = match text.trim_ascii() {
        word if word.is_ascii() => word,
        word => std::str::from_utf8(word).ok()?.trim().as_bytes(),
    };
    if word.is_empty() { Some(None) } else { Unit::named(word).map(Some) }
}

impl Number {
    /// A comma is a decimal mark here, since the cells have been split already.
    #[inline]
    pub(super) fn parse(mut text: &[u8]) -> Option<Number> {
        let (sign, mut digits, mut decimals, mut exponent) = (take_sign(&mut text), 0, 0, 0);
        let whole = take_digits(&mut text, &mut digits);
        if let [b'.' | b',', rest @ ..] = text {
            text = rest;
            decimals = take_digits(&mut text, &mut digits);
        }
        if let [b'e' | b'E', rest @ ..] = text {
            text = rest;
            let sign = take_sign(&mut text);
            (1..=3).contains(&take_digits(&mut text, &mut exponent)).then_some(())?;
            exponent *= sign;
        }
        (1..=MOST_DIGITS).contains(&(whole + decimals)).then_some(())?;
        let unit = if text.is_empty() { None } else { unit_after(text)? };
        Some(Number { digits: sign * digits, power: exponent as i32 - decimals as i32, unit })
    }

    /// The nearest integer to it times 10^`power`.
    #[inline]
    pub(super) fn scaled(self, power: i32) -> Option<i128> {
        let power = self.power + power;
        match 10i128.checked_pow(power.unsigned_abs()) {
            factor if power >= 0 => self.digits.checked_mul(factor?),
            Some(divisor) => Some((self.digits + divisor / 2).div_euclid(divisor)),
            None => Some(0),
        }
    }

    pub(super) fn whole(self) -> Option<i128> {
        let divisor = 10i128.checked_pow(self.power.min(0).unsigned_abs())?;
        self.scaled(0).filter(|_| self.digits % divisor == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_digit_of_a_date_is_kept() {
        for text in ["1527552589.170404442575", "1,527552589170404442575E+09"] {
            let picos = Number::parse(text.as_bytes()).unwrap().scaled(12);
            assert_eq!(picos, Some(1_527_552_589_170_404_442_575));
        }
    }

    #[test]
    fn what_is_no_number_is_refused() {
        for text in ["", "-", "1.2.3", "1e", "NaN", "12 apples", "1e1000", &"9".repeat(40)] {
            assert_eq!(Number::parse(text.as_bytes()), None, "{text}");
        }
    }
}
