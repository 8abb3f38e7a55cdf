//! Exact statistics of spans in picoseconds, in memory that does not grow with their number.
//!
//! `survey` makes one pass over a capture, and `trial` two over a trial's samples. Both report
//! latency through `latency.rs`.

mod intervals;
mod latency;
mod periodic;
mod selection;
mod spill;
mod summary;
pub mod survey;
mod tally;
mod time_series;
pub mod trial;
mod window;

pub use intervals::{BATCHES, BatchMeans, Estimate, Interval, Intervals, uncertainty_of_mean};
pub use latency::LatencyStatistics;
pub use periodic::Periodic;
pub use selection::{Extent, Selection};
pub use summary::{Bin, Distribution, Histogram, Summary};
pub use tally::Tally;
pub use time_series::{Quantities, Quantity, TimeSeries};

const PICOS_PER_NANO: f64 = 1e3;

fn nanos(picos: i64) -> f64 {
    picos as f64 / PICOS_PER_NANO
}
