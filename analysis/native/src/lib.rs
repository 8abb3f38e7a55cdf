//! Lets Python analyse captures with the engine's own code. Settings and results cross as JSON.

mod schedule;
mod trial;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use gaplab_capture::{Feed, FileFacts, Packet, Reading, Watch};
use gaplab_statistics::survey::matching::{MatchError, Tap, match_taps};
use gaplab_statistics::survey::{Choice, Quantities, Survey};
use gaplab_statistics::{BATCHES, Histogram};
use gaplab_timestamping::Time;
use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use schedule::{Expected, intended_gaps};

/// The answer as JSON, and the arrays that go with it.
type Reply<'py> = (String, BTreeMap<String, Bound<'py, PyBytes>>);

#[derive(Serialize)]
struct Answer<'a, T> {
    files: &'a [FileFacts],
    interrupted: bool,
    #[serde(flatten)]
    found: &'a T,
}

fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn spill_error(error: io::Error) -> PyErr {
    PyOSError::new_err(format!("A temporary file failed ({error}): point TMPDIR at a larger disk"))
}

/// A setting's own message is the user's; the place in the JSON is not.
fn parse<T: DeserializeOwned>(question: &str) -> PyResult<T> {
    let value: serde_json::Value = serde_json::from_str(question).map_err(value_error)?;
    T::deserialize(value).map_err(value_error)
}

/// Runs `work` without the interpreter's lock, and says whether Ctrl-C cut it short.
fn watched<T: Send>(
    py: Python,
    progress: &Py<PyAny>,
    work: impl FnOnce(&mut Watch) -> PyResult<T> + Send,
) -> PyResult<(T, bool)> {
    let mut raised = None;
    let outcome = py.detach(|| {
        let mut go_on = |packets: u64| {
            raised =
                Python::attach(|py| py.check_signals().and(progress.call1(py, (packets,)))).err();
            raised.is_none()
        };
        work(&mut Watch::new(&mut go_on))
    });
    // Ctrl-C may have ended the program that fills our pipe, and so the work, before we looked.
    match (raised.or_else(|| py.check_signals().err()), outcome) {
        (None, outcome) => Ok((outcome?, false)),
        (Some(error), Ok(found)) if error.is_instance_of::<PyKeyboardInterrupt>(py) => {
            Ok((found, true))
        }
        (Some(error), _) => Err(error),
    }
}

fn words(
    py: Python<'_>,
    count: usize,
    words: impl Iterator<Item = u64>,
) -> PyResult<Bound<'_, PyBytes>> {
    PyBytes::new_with(py, 8 * count, |bytes| {
        let places = bytes.chunks_exact_mut(8);
        places.zip(words).for_each(|(out, word)| out.copy_from_slice(&word.to_ne_bytes()));
        Ok(())
    })
}

fn histogram_bytes<'py>(py: Python<'py>, histogram: &Histogram) -> PyResult<Bound<'py, PyBytes>> {
    let pairs = histogram.0.iter().flat_map(|&(value, count)| [value as u64, count]);
    words(py, 2 * histogram.0.len(), pairs)
}

/// Each quantity's histogram is in 64-bit integers, and its course and samples are in floats.
fn reply<'py>(
    py: Python<'py>,
    answer: Answer<impl Serialize>,
    quantities: Option<&Quantities>,
) -> PyResult<Reply<'py>> {
    let mut arrays = BTreeMap::new();
    for (name, quantity) in quantities.into_iter().flatten() {
        arrays
            .insert(format!("{name}.histogram"), histogram_bytes(py, &quantity.summary.histogram)?);
        let (course, samples) = (quantity.course.as_flattened(), quantity.samples.as_flattened());
        for (part, floats) in [("course", course), ("samples", samples)] {
            let bits = floats.iter().map(|float| float.to_bits());
            arrays.insert(format!("{name}.{part}"), words(py, floats.len(), bits)?);
        }
    }
    Ok((serde_json::to_string(&answer).map_err(value_error)?, arrays))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SurveyQuestion {
    reading: Reading,
    choice: Choice,
    expected: Option<Expected>,
}

#[pyfunction]
fn survey<'py>(
    py: Python<'py>,
    paths: [PathBuf; 1],
    question: &str,
    progress: Py<PyAny>,
) -> PyResult<Reply<'py>> {
    let (SurveyQuestion { reading, choice, expected }, [path]) = (parse(question)?, paths);
    let ((facts, found), interrupted) = watched(py, &progress, |watch| {
        let mut bad_load = None;
        let intend = |first: &Packet| {
            expected.as_ref()?.plan(first).map_err(|error| bad_load = Some(error)).ok()
        };
        let (mut survey, mut feed) = (Survey::new(choice, intend), Feed::start(&path, &reading));
        let unreadable = |error| value_error(format!("{} {error}.", path.display()));
        while feed.advance(watch).map_err(unreadable)? {
            survey.add(feed.batch());
        }
        let found = survey.finish(feed.facts.resolution).map_err(spill_error)?;
        bad_load.map_or(Ok((feed.facts, found)), Err)
    })?;
    let quantities = found.series.as_ref().map(|series| &series.quantities);
    reply(py, Answer { files: &[facts], interrupted, found: &found }, quantities)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MatchQuestion {
    reading: Reading,
    interfaces: [Option<u32>; 2],
    offset_ns: Time,
    keeps_samples: bool,
}

#[pyfunction]
fn match_files<'py>(
    py: Python<'py>,
    paths: [PathBuf; 2],
    question: &str,
    progress: Py<PyAny>,
) -> PyResult<Reply<'py>> {
    let MatchQuestion { reading, interfaces, offset_ns, keeps_samples } = parse(question)?;
    let ((files, found), interrupted) = watched(py, &progress, |watch| {
        let mut taps = [0, 1].map(|n| Tap::new(Feed::start(&paths[n], &reading), interfaces[n]));
        match match_taps(&mut taps, offset_ns, keeps_samples, watch) {
            Ok(found) => Ok((taps.map(|tap| tap.feed.facts), found)),
            Err(MatchError::Spill(error)) => Err(spill_error(error)),
            Err(error) => Err(value_error(error)),
        }
    })?;
    reply(py, Answer { files: &files, interrupted, found: &found }, Some(&found.quantities))
}

#[pyfunction]
fn uncertainty_of_mean(batch_means: [f64; BATCHES]) -> f64 {
    gaplab_statistics::uncertainty_of_mean(batch_means)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("BATCHES", BATCHES)?;
    module.add_function(wrap_pyfunction!(intended_gaps, module)?)?;
    module.add_function(wrap_pyfunction!(match_files, module)?)?;
    module.add_function(wrap_pyfunction!(survey, module)?)?;
    module.add_function(wrap_pyfunction!(trial::attribute_each, module)?)?;
    module.add_function(wrap_pyfunction!(trial::estimate_loopback, module)?)?;
    module.add_function(wrap_pyfunction!(trial::forget_departures, module)?)?;
    module.add_function(wrap_pyfunction!(trial::merge_by_arrival, module)?)?;
    module.add_function(wrap_pyfunction!(trial::trial_latencies, module)?)?;
    module.add_function(wrap_pyfunction!(uncertainty_of_mean, module)?)
}
