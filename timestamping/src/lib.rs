//! When each frame left and arrived: time, clocks, the probe, capture formats and counting.

pub mod checksum;
pub mod clock;
pub mod counting;
pub mod ethernet;
pub mod filler;
pub mod formats;
pub mod identifier;
pub mod probe;
mod stamps;
pub mod statistics;
pub mod survey;
mod time;
pub mod trial;
pub mod tsc;

pub use time::Time;
