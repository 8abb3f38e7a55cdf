//! The units of time. Python's quantities take their names from here too.

use serde::Deserialize;

/// A unit of time, as the power of ten that turns it into picoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Unit {
    pub(super) power: i32,
}

/// Each unit's names in lower case, with the one for messages first.
#[rustfmt::skip]
const NAMES: [(Unit, &[&str]); 5] = [
    (Unit::SECONDS, &["seconds", "s", "sec", "secs", "second"]),
    (Unit::MILLISECONDS, &[
        "milliseconds", "ms", "msec", "msecs", "millis", "millisec", "millisecs", "millisecond",
    ]),
    (Unit::MICROSECONDS, &[
        "microseconds", "us", "usec", "usecs", "micros", "microsec", "microsecs", "microsecond",
        // With the micro sign, and with the Greek letter.
        "µs", "µsec", "µsecs", "μs", "μsec", "μsecs",
    ]),
    (Unit::NANOSECONDS, &[
        "nanoseconds", "ns", "nsec", "nsecs", "nanos", "nanosec", "nanosecs", "nanosecond",
    ]),
    (Unit::PICOSECONDS, &["picoseconds", "ps", "psec", "psecs", "picosec", "picosecs", "picosecond"]),
];

impl Unit {
    pub(super) const SECONDS: Unit = Unit { power: 12 };
    const MILLISECONDS: Unit = Unit { power: 9 };
    const MICROSECONDS: Unit = Unit { power: 6 };
    pub(super) const NANOSECONDS: Unit = Unit { power: 3 };
    const PICOSECONDS: Unit = Unit { power: 0 };

    /// Every name of every unit.
    pub fn names() -> impl Iterator<Item = (&'static str, Unit)> {
        NAMES.iter().flat_map(|&(unit, names)| names.iter().map(move |&name| (name, unit)))
    }

    pub fn picos(self) -> i64 {
        10i64.pow(self.power as u32)
    }

    pub(super) fn named(word: &[u8]) -> Option<Unit> {
        let matches = |name: &&str| name.as_bytes().eq_ignore_ascii_case(word);
        NAMES.iter().find(|(_, names)| names.iter().any(matches)).map(|&(unit, _)| unit)
    }

    pub(super) fn name(self) -> &'static str {
        Unit::names().find(|&(_, unit)| unit == self).map_or("", |(name, _)| name)
    }
}

impl TryFrom<String> for Unit {
    type Error = String;

    fn try_from(text: String) -> Result<Unit, String> {
        Unit::named(text.trim().as_bytes())
            .ok_or(format!("There is no unit '{text}': choose from s, ms, us, ns and ps."))
    }
}
