//! Small tables in named columns, and the units of time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gaplab_capture::table::{self, Unit};
use pyo3::prelude::*;

use crate::convert::input_error;

fn refusal(path: &Path, why: &str) -> PyErr {
    input_error(format!("{} {why}.", path.display()))
}

#[pyclass(frozen)]
pub struct Column {
    path: PathBuf,
    column: table::Column,
}

#[pymethods]
impl Column {
    #[getter]
    fn name(&self) -> &str {
        &self.column.name
    }

    fn counts_rows(&self) -> bool {
        (1..).zip(&self.column.values).all(|(row, &value)| value == f64::from(row))
    }

    fn has_unit_in(&self, scales: BTreeMap<String, f64>) -> bool {
        self.column.has_unit_in(&scales)
    }

    fn scaled(&self, scales: BTreeMap<String, f64>) -> PyResult<Vec<f64>> {
        self.column.scaled(&scales).map_err(|why| refusal(&self.path, &why))
    }
}

#[pyfunction]
pub fn read_columns(
    path: PathBuf,
    text: &str,
    at_least: usize,
    wanted: Vec<String>,
) -> PyResult<Vec<Column>> {
    let columns =
        table::read_columns(text, at_least, &wanted).map_err(|why| refusal(&path, &why))?;
    Ok(columns.into_iter().map(|column| Column { path: path.clone(), column }).collect())
}

#[pyfunction]
pub fn time_units() -> BTreeMap<&'static str, f64> {
    Unit::names().map(|(name, unit)| (name, unit.picos() as f64 / 1e3)).collect()
}
