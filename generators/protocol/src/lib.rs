//! The one definition of what an engine is told and what it answers. `docs/protocol.md` explains it.
//!
//! Python's models are generated from these types, and their docstrings from these comments. After
//! a change, build the engine and run `python generators/protocol/generate.py`.

mod command;
mod event;
mod host;
pub mod job;
pub mod report;
pub mod schema;

pub use command::{Command, PortRequest, RateRequest, Request, RequestId};
pub use event::{DirectionCounters, Event, Forecast, LiveCounters, Message, PacketCounters};
pub use host::{HostFacts, Nic};

pub type Mac = [u8; 6];
