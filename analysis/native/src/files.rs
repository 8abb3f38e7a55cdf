//! One pass over a capture or a table, or over the captures of two taps.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gaplab_capture::{FileFacts, Packet, PacketReader, Progress, ReadOptions};
use gaplab_statistics::Quantities;
use gaplab_statistics::survey::matching::{MatchError, Tap, match_taps};
use gaplab_statistics::survey::{Survey, SurveyOptions};
use gaplab_timestamping::Time;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};

use crate::convert::{columns, histogram, input_error, settings, spill_error};
use crate::schedule::Expected;

#[derive(Serialize)]
struct Answer<'a, T> {
    files: &'a [FileFacts],
    interrupted: bool,
    #[serde(flatten)]
    found: &'a T,
}

/// Runs `work` without the interpreter's lock, and says whether Ctrl-C cut it short.
fn with_progress<T: Send>(
    py: Python,
    progress: &Py<PyAny>,
    work: impl FnOnce(&mut Progress) -> PyResult<T> + Send,
) -> PyResult<(T, bool)> {
    let mut raised = None;
    let outcome = py.detach(|| {
        let mut should_continue = |packets: u64| {
            raised =
                Python::attach(|py| py.check_signals().and(progress.call1(py, (packets,)))).err();
            raised.is_none()
        };
        work(&mut Progress::new(&mut should_continue))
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

/// The answer as a dict, with each quantity's histogram, course and samples under `arrays`.
fn reply<'py>(
    py: Python<'py>,
    answer: Answer<impl Serialize>,
    quantities: Option<&Quantities>,
) -> PyResult<Bound<'py, PyAny>> {
    let mut arrays = BTreeMap::new();
    for (name, quantity) in quantities.into_iter().flatten() {
        arrays.insert(format!("{name}.histogram"), histogram(py, &quantity.summary.histogram)?);
        arrays.insert(format!("{name}.course"), columns(py, &quantity.course)?);
        arrays.insert(format!("{name}.samples"), columns(py, &quantity.samples)?);
    }
    let reply = pythonize::pythonize(py, &answer)?;
    reply.set_item("arrays", arrays)?;
    Ok(reply)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SurveyQuestion {
    reading: ReadOptions,
    choice: SurveyOptions,
    expected: Option<Expected>,
}

#[pyfunction]
pub fn survey<'py>(
    py: Python<'py>,
    paths: [PathBuf; 1],
    question: &Bound<PyAny>,
    progress: Py<PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (SurveyQuestion { reading, choice, expected }, [path]) = (settings(question)?, paths);
    let ((facts, found), interrupted) = with_progress(py, &progress, |progress| {
        let mut bad_load = None;
        let schedule_of = |first: &Packet| {
            expected.as_ref()?.plan(first).map_err(|error| bad_load = Some(error)).ok()
        };
        let (mut survey, mut reader) =
            (Survey::new(choice, schedule_of), PacketReader::start(&path, &reading));
        let unreadable = |error| input_error(format!("{} {error}.", path.display()));
        while reader.advance(progress).map_err(unreadable)? {
            survey.add(reader.batch());
        }
        let found = survey.finish(reader.facts.resolution).map_err(spill_error)?;
        bad_load.map_or(Ok((reader.facts, found)), Err)
    })?;
    let quantities = found.series.as_ref().map(|series| &series.quantities);
    reply(py, Answer { files: &[facts], interrupted, found: &found }, quantities)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MatchQuestion {
    reading: ReadOptions,
    interfaces: [Option<u32>; 2],
    offset_ns: Time,
    keeps_samples: bool,
}

#[pyfunction]
pub fn match_files<'py>(
    py: Python<'py>,
    paths: [PathBuf; 2],
    question: &Bound<PyAny>,
    progress: Py<PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let MatchQuestion { reading, interfaces, offset_ns, keeps_samples } = settings(question)?;
    let ((files, found), interrupted) = with_progress(py, &progress, |progress| {
        let mut taps =
            [0, 1].map(|n| Tap::new(PacketReader::start(&paths[n], &reading), interfaces[n]));
        match match_taps(&mut taps, offset_ns, keeps_samples, progress) {
            Ok(found) => Ok((taps.map(|tap| tap.reader.facts), found)),
            Err(MatchError::Spill(error)) => Err(spill_error(error)),
            Err(error) => Err(input_error(error)),
        }
    })?;
    reply(py, Answer { files: &files, interrupted, found: &found }, Some(&found.quantities))
}
