//! The process that sends, receives, captures and forwards. `docs/architecture.md` has its protocol.
//!
//! What is public here is so for the benchmarks.

mod accounts;
pub mod background;
mod clocks;
mod cpu;
mod forward;
mod frames;
mod host;
mod inventory;
pub mod job;
mod limiters;
mod neighbours;
mod playlist;
mod protocol;
mod receive;
mod record;
mod run;
pub mod send;
mod session;
pub mod signals;
mod spool;
mod stamps;
mod workers;

pub use session::serve;
