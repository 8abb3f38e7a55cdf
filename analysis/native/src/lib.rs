//! Lets Python use the engine's own code for captures, tables, schedules and stored trials.
//!
//! `_native.pyi`, at the top of the package, has each function's Python signature.

mod convert;
mod files;
mod schedule;
mod table;
mod trial;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::files::{match_files, survey};
    #[pymodule_export]
    use crate::schedule::intended_gaps;
    #[pymodule_export]
    use crate::table::{Column, read_columns, time_units};
    #[pymodule_export]
    use crate::trial::{
        attribute_each, estimate_loopback, forget_departures, merge_by_arrival, trial_latencies,
    };

    #[pymodule_export]
    const BATCHES: usize = gaplab_statistics::BATCHES;

    #[pyfunction]
    fn uncertainty_of_mean(batch_means: [f64; BATCHES]) -> f64 {
        gaplab_statistics::uncertainty_of_mean(batch_means)
    }
}
