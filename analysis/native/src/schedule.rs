//! What a sender meant to do.

use gaplab_capture::{Packet, PacketKind};
use gaplab_ratecontrol::{Intention, Load, Pattern, Schedule};
use gaplab_statistics::survey::ExpectedSchedule;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{WIRE_OVERHEAD, wire_time};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::convert::{array, input_error, settings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    load: Load,
    /// Of the load's rate. Only the capture knows the frame size that turns bits into packets.
    rate_unit: RateUnit,
    seed_known: bool,
    link_bps: Option<u64>,
    /// For formats that do not say.
    size: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RateUnit {
    Pps,
    Bps,
    BpsL2,
}

impl Expected {
    pub fn plan(&self, first: &Packet) -> PyResult<ExpectedSchedule<Intention>> {
        let size = self.size.unwrap_or(first.size as usize);
        if size == 0 && !matches!(self.rate_unit, RateUnit::Pps) {
            return Err(input_error("This file has no frame sizes: give --rate in pps."));
        }
        let bits = match self.rate_unit {
            RateUnit::Pps => 1,
            RateUnit::Bps => 8 * (size + WIRE_OVERHEAD),
            RateUnit::BpsL2 => 8 * size,
        };
        let load = Load { rate_pps: self.load.rate_pps / bits as f64, ..self.load.clone() };
        let wire = self.link_bps.map_or(Time::ZERO, |bps| wire_time(size, bps));
        let intended =
            Intention::new(&load, wire, self.seed_known, first.kind == PacketKind::Probe);
        Ok(ExpectedSchedule {
            intended: intended.map_err(input_error)?,
            is_even: load.pattern == Pattern::Cbr,
        })
    }
}

/// The first `count` intended gaps of a load, in ns.
#[pyfunction]
pub fn intended_gaps<'py>(
    load: &Bound<'py, PyAny>,
    wire_ns: f64,
    count: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let schedule = Schedule::new(&settings(load)?, Time::from_nanos_f64(wire_ns));
    let mut schedule = schedule.map_err(input_error)?;
    let gaps = (0..count).map(|_| {
        schedule.advance();
        schedule.upcoming().gap.nanos_f64()
    });
    array(load.py(), gaps)
}
