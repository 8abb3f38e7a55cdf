//! The analysis of a stored trial, in memory that does not grow with its samples.
//!
//! All times are picoseconds from the trial's epoch. The files are read and never mapped, since
//! mapped pages count as the process's memory.

mod attribution;
mod catch_up;
mod cursor;
mod flows;
mod latencies;
mod loopback;
mod overview;
mod rewrite;
mod sample_file;
mod stall_log;
mod stalls;

use std::io;
use std::path::{Path, PathBuf};

pub use attribution::{Attributed, Tester};
pub use latencies::{Latencies, LatencyOptions, analyse_latencies, attribute_each};
pub use loopback::{Loopback, estimate_loopback};
pub use rewrite::{forget_departures, merge_by_arrival};
pub use sample_file::{SampleFile, ShouldContinue};

#[derive(Debug, thiserror::Error)]
pub enum TrialError {
    #[error("Cannot read {}: {}.", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("Cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("{} is damaged, or holds no {}: restore it.", .0.display(), .1)]
    Damaged(PathBuf, &'static str),
    #[error("A temporary file failed: {0}")]
    Spill(io::Error),
    #[error("The analysis was interrupted.")]
    Interrupted,
}

impl TrialError {
    fn reading(path: &Path) -> impl Fn(io::Error) -> TrialError {
        move |error| TrialError::Read(path.to_owned(), error)
    }

    fn writing(path: &Path) -> impl Fn(io::Error) -> TrialError {
        move |error| TrialError::Write(path.to_owned(), error)
    }
}

type Result<T> = std::result::Result<T, TrialError>;
