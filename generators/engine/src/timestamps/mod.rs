//! Timestamps that do not travel in the frame: the kernel's on departure, and the NICs' on single
//! probes.

pub mod clocks;
mod departures;
mod prober;
mod sampling;

pub use departures::Departures;
pub use prober::{HEADER as PROBES_HEADER, PortLatch, Prober};
pub use sampling::{LatchLock, Sampling};
