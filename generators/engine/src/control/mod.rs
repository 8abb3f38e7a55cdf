//! All that is not per packet: commands, and the queues, cores and threads of each job.
//!
//! Read `session`, which obeys commands; then `supervisor`, of which each job has one; then
//! `traffic`.

mod cpu;
mod host;
mod inventory;
mod jobs;
mod limiters;
mod pipe;
mod ports;
mod session;
mod supervisor;
mod traffic;
mod traffic_queues;
mod workers;

pub use session::serve;
