//! When each frame left and arrived: time, clocks, the probe and sequence counting.

mod byte_order;
pub mod checksum;
pub mod clock;
pub mod counting;
pub mod ethernet;
pub mod filler;
mod intended;
pub mod probe;
mod source;
mod time;
pub mod tsc;

pub use byte_order::ByteOrder;
pub use intended::Intended;
pub use source::Source;
pub use time::Time;
