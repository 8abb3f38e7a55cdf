//! The arguments after a port's name, as in `vfio:0000:03:00.0,pages=2M,node=1`.

use std::ops::RangeInclusive;

use gaplab_timestamping::Time;

use crate::{Result, refuse};

pub struct Arguments<'a> {
    pub name: &'a str,
    remaining: Vec<&'a str>,
    /// For the error that names what else could have been meant.
    known: Vec<&'static str>,
}

impl<'a> Arguments<'a> {
    pub fn parse(text: &'a str) -> Arguments<'a> {
        let mut parts = text.split(',').map(str::trim);
        let name = parts.next().unwrap_or_default();
        Arguments {
            name,
            remaining: parts.filter(|part| !part.is_empty()).collect(),
            known: Vec::new(),
        }
    }

    /// Takes `key=value` or a bare `key`, and converts its value, which is given in lower case.
    pub fn take<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        convert: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.known.push(key);
        let split = |argument: &'a str| argument.split_once('=').unwrap_or((argument, ""));
        let has_key = |argument: &&'a str| {
            let (name, _) = split(argument);
            name.eq_ignore_ascii_case(key)
        };
        let Some(index) = self.remaining.iter().position(has_key) else { return Ok(None) };
        let argument = self.remaining.remove(index);
        let (_, value) = split(argument);
        match convert(&value.to_lowercase()) {
            None => refuse!("The port argument '{argument}' is impossible: give {expected}."),
            value => Ok(value),
        }
    }

    pub fn number(
        &mut self,
        key: &'static str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>> {
        let expected = format!("{key}={} to {}", range.start(), range.end());
        self.take(key, &expected, |text| text.parse().ok().filter(|value| range.contains(value)))
    }

    pub fn switch(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.take(key, "on or off", |text| match text {
            "" | "on" | "1" | "true" | "yes" => Some(true),
            "off" | "0" | "false" | "no" => Some(false),
            _ => None,
        })
    }

    /// `interrupts` alone, or with the least time between two of them.
    pub fn interrupts(&mut self) -> Result<Option<Time>> {
        self.take("interrupts", "the least time between them, 0us to 1000us", |text| {
            let micros = text.strip_suffix("us").or(text.strip_suffix("µs"));
            let micros: u16 = if matches!(text, "" | "0") { 0 } else { micros?.parse().ok()? };
            (micros <= 1_000).then(|| Time::from_micros(micros.into()))
        })
    }

    /// The arguments that have not been taken.
    pub fn rest(&self) -> &[&'a str] {
        &self.remaining
    }

    pub fn finish(&self) -> Result<()> {
        match self.remaining.first() {
            None => Ok(()),
            Some(unknown) => {
                refuse!("This port has no argument '{unknown}': it has {}.", self.known.join(", "))
            }
        }
    }
}
