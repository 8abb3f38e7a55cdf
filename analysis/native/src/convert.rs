//! How values and errors cross to Python. Settings and results are plain dicts and lists.

use std::io;

use gaplab_statistics::Histogram;
use pyo3::buffer::{Element, PyBuffer};
use pyo3::import_exception;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

import_exception!(gaplab.schema.errors, GaplabError);
import_exception!(gaplab.schema.errors, InputError);

pub fn input_error(error: impl ToString) -> PyErr {
    InputError::new_err(error.to_string())
}

pub fn spill_error(error: io::Error) -> PyErr {
    GaplabError::new_err(format!(
        "A temporary file failed ({error}): point TMPDIR at a larger disk."
    ))
}

/// Settings come from the user, so one that makes no sense is an `InputError`.
pub fn settings<T: DeserializeOwned>(given: &Bound<PyAny>) -> PyResult<T> {
    pythonize::depythonize(given).map_err(input_error)
}

pub trait ArrayItem: Element {
    const TYPE_CODE: char;
}

impl ArrayItem for i64 {
    const TYPE_CODE: char = 'q';
}

impl ArrayItem for f64 {
    const TYPE_CODE: char = 'd';
}

/// An `array.array`, which numpy takes without a copy. A numpy array would have to import numpy,
/// which takes longer than analysing a small file.
pub fn array<T: ArrayItem>(
    py: Python<'_>,
    values: impl Iterator<Item = T>,
) -> PyResult<Bound<'_, PyAny>> {
    let values = Vec::from_iter(values);
    let array =
        py.import("array")?.call_method1("array", (T::TYPE_CODE, [0]))?.mul(values.len())?;
    // An empty array has no memory to lend.
    if !values.is_empty() {
        PyBuffer::get(&array)?.copy_from_slice(py, &values)?;
    }
    Ok(array)
}

/// One array for each column of a table.
pub type Arrays<'py> = Vec<Bound<'py, PyAny>>;

pub fn columns<'py, const N: usize>(py: Python<'py>, rows: &[[f64; N]]) -> PyResult<Arrays<'py>> {
    (0..N).map(|column| array(py, rows.iter().map(|row| row[column]))).collect()
}

/// The values in picoseconds, and their counts.
pub fn histogram<'py>(py: Python<'py>, histogram: &Histogram) -> PyResult<Arrays<'py>> {
    let values = array(py, histogram.bins.iter().map(|bin| bin.picos))?;
    Ok(vec![values, array(py, histogram.bins.iter().map(|bin| bin.count as i64))?])
}
