//! Decimal numbers, read without floats: a date in nanoseconds has 19 digits.

use super::units::Unit;

const MOST_DIGITS: usize = 36;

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

/// Spreadsheets put a no-break space before it.
fn word_after(text: &[u8]) -> Option<&str> {
    Some(std::str::from_utf8(text).ok()?.trim())
}

impl Number {
    /// Takes the number at the start of `text`. A comma is a decimal mark here, since the cells have
    /// been split already.
    #[inline(always)]
    fn take(text: &mut &[u8]) -> Option<Number> {
        let (sign, mut digits, mut decimals, mut exponent) = (take_sign(text), 0, 0, 0);
        let whole = take_digits(text, &mut digits);
        if let [b'.' | b',', rest @ ..] = *text {
            *text = rest;
            decimals = take_digits(text, &mut digits);
        }
        if let [b'e' | b'E', rest @ ..] = *text {
            *text = rest;
            let sign = take_sign(text);
            if !(1..=3).contains(&take_digits(text, &mut exponent)) {
                return None;
            }
            exponent *= sign;
        }
        if !(1..=MOST_DIGITS).contains(&(whole + decimals)) {
            return None;
        }
        Some(Number { digits: sign * digits, power: exponent as i32 - decimals as i32, unit: None })
    }

    /// A cell with a number, which a unit of time may follow.
    #[inline]
    pub(super) fn parse(mut cell: &[u8]) -> Option<Number> {
        let number = Number::take(&mut cell)?;
        if cell.is_empty() {
            return Some(number);
        }
        match word_after(cell)? {
            "" => Some(number),
            word => Some(Number { unit: Some(Unit::named(word.as_bytes())?), ..number }),
        }
    }

    /// A cell with a number, and the word that follows it or else "".
    pub(super) fn before_word(mut cell: &[u8]) -> Option<(Number, &str)> {
        let (number, word) = (Number::take(&mut cell)?, word_after(cell)?);
        word.chars().all(char::is_alphabetic).then_some((number, word))
    }

    /// The nearest float. None if it is too large for one.
    pub(super) fn to_f64(self) -> Option<f64> {
        let float: f64 = format!("{}e{}", self.digits, self.power).parse().ok()?;
        float.is_finite().then_some(float)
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

/// What follows a number such as `1,500` or `12,000,000`, which has `mark` between its thousands.
fn after_groups(mut cell: &[u8], mark: u8) -> Option<&[u8]> {
    take_sign(&mut cell);
    if cell.starts_with(b"0") || !(1..=3).contains(&take_digits(&mut cell, &mut 0)) {
        return None;
    }
    let mut rest = None;
    while let Some(group) = cell.strip_prefix(&[mark]) {
        cell = group;
        if take_digits(&mut cell, &mut 0) != 3 {
            return None;
        }
        rest = Some(cell);
    }
    rest
}

/// Whether `mark` may stand between thousands, as in `1,500` or `1,500 us`.
pub(super) fn may_be_grouped(cell: &[u8], mark: u8) -> bool {
    after_groups(cell, mark).is_some_and(|rest| !matches!(rest, [b'.' | b',' | b'e' | b'E', ..]))
}

/// `1500.25` for `1,500.25`, where the decimal mark shows what the other one is.
pub(super) fn without_grouping(cell: &[u8]) -> Option<Vec<u8>> {
    let has_decimals = |&(mark, decimal_mark): &(u8, u8)| match after_groups(cell, mark) {
        Some(&[next, b'0'..=b'9', ..]) => next == decimal_mark,
        _ => false,
    };
    let (mark, _) = [(b',', b'.'), (b'.', b',')].into_iter().find(has_decimals)?;
    Some(cell.iter().copied().filter(|&byte| byte != mark).collect())
}

/// The message for a cell that is not `what` it should be.
pub(super) fn no_number(cell: &[u8], what: &str) -> String {
    let shown = String::from_utf8_lossy(&cell[..cell.len().min(60)]);
    let shown = shown.replace(char::is_control, " ");
    let groups: Vec<_> = shown.split(|c: char| ",.'".contains(c) || c.is_whitespace()).collect();
    let is_grouped = groups.get(1).is_some_and(|group| group.len() == 3)
        && groups.iter().all(|group| group.parse::<i64>().is_ok())
        && Number::parse(cell).is_none();
    let advice = if is_grouped {
        "leave out the marks between thousands"
    } else {
        "correct or remove the row"
    };
    format!("'{shown}' is no {what}; {advice}")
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
