//! The per-sample work on a stored trial.

use std::cell::Cell;
use std::path::PathBuf;

use gaplab_statistics::trial::{self, LatencyOptions, SampleFile, ShouldContinue, TrialError};
use gaplab_timestamping::Time;
use pyo3::prelude::*;
use pythonize::pythonize;

use crate::convert::{Arrays, GaplabError, array, histogram, input_error, settings, spill_error};

/// Runs `work` without the interpreter's lock, until it ends or a signal's handler raises.
fn interruptible<T: Send>(
    py: Python,
    work: impl FnOnce(ShouldContinue) -> Result<T, TrialError> + Send,
) -> PyResult<T> {
    py.detach(|| {
        let raised = Cell::new(None);
        let should_continue = || {
            let checked = Python::attach(|py| py.check_signals());
            checked.map_err(|error| raised.set(Some(error))).is_ok()
        };
        work(&should_continue).map_err(|error| match error {
            TrialError::Spill(error) => spill_error(error),
            TrialError::Write(..) => GaplabError::new_err(format!("{error}.")),
            _ => raised.take().unwrap_or_else(|| input_error(error)),
        })
    })
}

/// The figures, and the histogram. None if no sample has a latency.
#[pyfunction]
pub fn trial_latencies<'py>(
    path: PathBuf,
    options: &Bound<'py, PyAny>,
) -> PyResult<Option<(Bound<'py, PyAny>, Arrays<'py>)>> {
    let (py, options): (_, LatencyOptions) = (options.py(), settings(options)?);
    let analyse = |should_continue: ShouldContinue| {
        trial::analyse_latencies(&SampleFile::open(&path, should_continue)?, &options)
    };
    let Some(found) = interruptible(py, analyse)? else { return Ok(None) };
    Ok(Some((pythonize(py, &found)?, histogram(py, &found.histogram)?)))
}

/// For each latency, the picoseconds that the tester could have added, and 1 if that is enough to
/// count the sample as touched.
#[pyfunction]
pub fn attribute_each<'py>(
    path: PathBuf,
    options: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    let (py, options): (_, LatencyOptions) = (options.py(), settings(options)?);
    let (mut added, mut touched) = (Vec::new(), Vec::new());
    interruptible(py, |should_continue| {
        trial::attribute_each(&SampleFile::open(&path, should_continue)?, &options, |sample| {
            added.push(sample.added);
            touched.push(sample.is_touched);
        })
    })?;
    Ok((array(py, added.into_iter())?, array(py, touched.into_iter().map(i64::from))?))
}

#[pyfunction]
pub fn estimate_loopback(
    py: Python<'_>,
    path: PathBuf,
    step_ns: f64,
) -> PyResult<Bound<'_, PyAny>> {
    let step = Time::from_nanos_f64(step_ns);
    let found = interruptible(py, |should_continue| {
        trial::estimate_loopback(&SampleFile::open(&path, should_continue)?, step)
    })?;
    Ok(pythonize(py, &found)?)
}

#[pyfunction]
pub fn merge_by_arrival(py: Python, parts: Vec<PathBuf>, whole: PathBuf) -> PyResult<()> {
    interruptible(py, |should_continue| {
        let files = parts.iter().map(|part| SampleFile::open(part, should_continue));
        trial::merge_by_arrival(&files.collect::<Result<Vec<_>, _>>()?, &whole)
    })
}

#[pyfunction]
pub fn forget_departures(py: Python, path: PathBuf) -> PyResult<()> {
    interruptible(py, |should_continue| {
        trial::forget_departures(&SampleFile::open(&path, should_continue)?)
    })
}
