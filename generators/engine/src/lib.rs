//! The process that sends, receives, captures and forwards. `docs/protocol.md` says how it is
//! driven.
//!
//! `control` obeys commands and gives each job its queues and cores. The hot loops are in `tx` and
//! `rx`. What is public here is so for the benchmarks.

pub mod background;
mod control;
mod forward;
mod frames;
mod neighbours;
mod rx;
mod spool;
mod stall_log;
pub mod state;
#[cfg(test)]
mod testing;
mod timestamps;
pub mod tx;

pub use control::serve;
