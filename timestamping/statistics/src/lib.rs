//! Exact statistics of spans in picoseconds, in memory that does not grow with their number.

mod intervals;
mod latency;
mod periodic;
mod selection;
mod spill;
mod summary;
pub mod survey;
mod tally;
mod track;
pub mod trial;
mod window;

pub use intervals::{BATCHES, BatchMeans, Estimate, Interval, Intervals, uncertainty_of_mean};
pub use latency::LatencyStatistics;
pub use periodic::Periodic;
pub use selection::{Extent, Selection};
pub use summary::{Bin, Distribution, Histogram, Summary};
pub use tally::Tally;
pub use track::{Quantities, Quantity, Track};

const PICOS_PER_NANO: f64 = 1e3;

fn nanos(picos: i64) -> f64 {
    picos as f64 / PICOS_PER_NANO
}
