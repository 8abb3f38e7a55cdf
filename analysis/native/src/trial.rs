//! The per-sample work on a stored trial.

use std::cell::Cell;
use std::path::PathBuf;

use gaplab_statistics::trial::{self, GoOn, LatencyOptions, SampleFile, TrialError};
use gaplab_timestamping::Time;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::{histogram_bytes, parse, spill_error, value_error, words};

/// Runs `work` without the interpreter's lock, until it ends or a signal's handler raises.
fn interruptible<T: Send>(
    py: Python,
    work: impl FnOnce(GoOn) -> Result<T, TrialError> + Send,
) -> PyResult<T> {
    py.detach(|| {
        let raised = Cell::new(None);
        let go_on = || {
            let checked = Python::attach(|py| py.check_signals());
            checked.map_err(|error| raised.set(Some(error))).is_ok()
        };
        work(&go_on).map_err(|error| match error {
            TrialError::Spill(error) => spill_error(error),
            TrialError::Write(..) => PyOSError::new_err(error.to_string()),
            _ => raised.take().unwrap_or_else(|| value_error(error)),
        })
    })
}

/// The figures as JSON, and the histogram. None if no sample has a latency.
#[pyfunction]
pub fn trial_latencies<'py>(
    py: Python<'py>,
    path: PathBuf,
    options: &str,
) -> PyResult<Option<(String, Bound<'py, PyBytes>)>> {
    let options: LatencyOptions = parse(options)?;
    let analyse =
        |go_on: GoOn| trial::analyse_latencies(&SampleFile::open(&path, go_on)?, &options);
    let Some(found) = interruptible(py, analyse)? else { return Ok(None) };
    let figures = serde_json::to_string(&found).map_err(value_error)?;
    Ok(Some((figures, histogram_bytes(py, &found.histogram)?)))
}

/// Two 64-bit integers for each latency: the picoseconds that the tester could have added, and
/// whether that makes it touched.
#[pyfunction]
pub fn attribute_each<'py>(
    py: Python<'py>,
    path: PathBuf,
    options: &str,
) -> PyResult<Bound<'py, PyBytes>> {
    let (options, mut pairs): (LatencyOptions, _) = (parse(options)?, Vec::new());
    interruptible(py, |go_on| {
        trial::attribute_each(&SampleFile::open(&path, go_on)?, &options, |sample| {
            pairs.extend([sample.added as u64, sample.is_touched.into()]);
        })
    })?;
    words(py, pairs.len(), pairs.into_iter())
}

#[pyfunction]
pub fn estimate_loopback(py: Python, path: PathBuf, step_ns: f64) -> PyResult<String> {
    let step = Time::from_nanos_f64(step_ns);
    let found = interruptible(py, |go_on| {
        trial::estimate_loopback(&SampleFile::open(&path, go_on)?, step)
    })?;
    serde_json::to_string(&found).map_err(value_error)
}

#[pyfunction]
pub fn merge_by_arrival(py: Python, parts: Vec<PathBuf>, whole: PathBuf) -> PyResult<()> {
    interruptible(py, |go_on| {
        let files = parts.iter().map(|part| SampleFile::open(part, go_on));
        trial::merge_by_arrival(&files.collect::<Result<Vec<_>, _>>()?, &whole)
    })
}

#[pyfunction]
pub fn forget_departures(py: Python, path: PathBuf) -> PyResult<()> {
    interruptible(py, |go_on| trial::forget_departures(&SampleFile::open(&path, go_on)?))
}
