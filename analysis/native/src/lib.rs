//! Lets Python analyse captures with the engine's own code. Settings and results cross as JSON.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use gaplab_ratecontrol::{Intention, Load, Schedule};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{WIRE_OVERHEAD, wire_time};
use gaplab_timestamping::formats::{self, Packet};
use gaplab_timestamping::survey::{Choice, Survey, SurveyReport};
use gaplab_timestamping::tally::Histogram;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::{Deserialize, Serialize};

const BYTES_BETWEEN_PROGRESS: u64 = 32 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    interface: Option<u32>,
    ignore_probes: bool,
    offset_ns: Time,
    expected: Option<Expected>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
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
    fn intention(&self, first: &Packet) -> PyResult<Intention> {
        let size = self.size.unwrap_or(first.size as usize);
        let bits = match self.rate_unit {
            RateUnit::Pps => 1,
            RateUnit::Bps => 8 * (size + WIRE_OVERHEAD),
            RateUnit::BpsL2 => 8 * size,
        };
        let load = Load { rate_pps: self.load.rate_pps / bits as f64, ..self.load.clone() };
        let wire = self.link_bps.map_or(Time::ZERO, |bps| wire_time(size, bps));
        Intention::new(&load, wire, self.seed_known, first.probe.is_some()).map_err(value_error)
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    format: &'a str,
    resolution_ns: Time,
    cut_short: bool,
    #[serde(flatten)]
    report: &'a SurveyReport,
}

fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// Reports progress to Python now and then, which also lets Ctrl-C through.
struct Watched<'a> {
    file: File,
    position: u64,
    progress: &'a Py<PyAny>,
    interruption: &'a mut Option<PyErr>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer);
        let before = self.position / BYTES_BETWEEN_PROGRESS;
        self.position += *read.as_ref().unwrap_or(&0) as u64;
        if read.is_err() || self.position / BYTES_BETWEEN_PROGRESS > before {
            let tell =
                |py: Python| py.check_signals().and(self.progress.call1(py, (self.position,)));
            if let Err(interruption) = Python::attach(tell) {
                *self.interruption = Some(interruption);
                return Err(io::Error::other("interrupted"));
            }
        }
        read
    }
}

/// Pairs of a value in picoseconds and its count, as native 64-bit integers.
fn pairs<'py>(py: Python<'py>, histogram: &Histogram) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, 16 * histogram.0.len(), |bytes| {
        let words = histogram.0.iter().flat_map(|&(value, count)| [value, count as i64]);
        bytes
            .chunks_exact_mut(8)
            .zip(words)
            .for_each(|(out, word)| out.copy_from_slice(&word.to_ne_bytes()));
        Ok(())
    })
}

/// Returns the answer as JSON, and the histograms of gaps, latency and gap errors.
#[pyfunction]
fn survey<'py>(
    py: Python<'py>,
    path: PathBuf,
    question: &str,
    progress: Py<PyAny>,
) -> PyResult<(String, Vec<Bound<'py, PyBytes>>)> {
    let question: Question = serde_json::from_str(question).map_err(value_error)?;
    let Question { interface, ignore_probes, offset_ns: offset, expected } = question;
    let (facts, report) = py.detach(|| {
        let (mut interruption, mut bad_load) = (None, None);
        let intend = |first: &Packet| {
            expected.as_ref()?.intention(first).map_err(|e| bad_load = Some(e)).ok()
        };
        let mut survey = Survey::new(Choice { interface, ignore_probes, offset }, intend);
        let (file, progress) = (File::open(&path)?, &progress);
        let input = Watched { file, position: 0, progress, interruption: &mut interruption };
        let facts = formats::read(input, |packet| survey.add(packet));
        let report = survey.finish();
        interruption.or(bad_load).map_or(Ok(()), Err)?;
        let facts = facts.map_err(|error| value_error(format!("{} {error}.", path.display())))?;
        PyResult::Ok((facts, report))
    })?;
    let formats::FileFacts { format, resolution: resolution_ns, cut_short } = facts;
    let answer = Answer { format, resolution_ns, cut_short, report: &report };
    let histograms =
        report.series.iter().flat_map(|one| [&one.gaps, &one.latency, &one.gap_errors]);
    let histograms = histograms.map(|histogram| pairs(py, histogram)).collect::<PyResult<_>>()?;
    Ok((serde_json::to_string(&answer).map_err(value_error)?, histograms))
}

/// The first `count` intended gaps of a load, in ns, as native floats.
#[pyfunction]
fn intended_gaps<'py>(
    py: Python<'py>,
    load: &str,
    wire_ns: f64,
    count: usize,
) -> PyResult<Bound<'py, PyBytes>> {
    let load = serde_json::from_str(load).map_err(value_error)?;
    let mut schedule = Schedule::new(&load, Time::from_nanos_f64(wire_ns)).map_err(value_error)?;
    PyBytes::new_with(py, 8 * count, |bytes| {
        for out in bytes.chunks_exact_mut(8) {
            schedule.advance();
            out.copy_from_slice(&schedule.upcoming().gap.nanos_f64().to_ne_bytes());
        }
        Ok(())
    })
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(intended_gaps, module)?)?;
    module.add_function(wrap_pyfunction!(survey, module)?)
}
