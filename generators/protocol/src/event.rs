//! What an engine answers: one JSON object on each line of its output.

use gaplab_driver::pci::PciFacts;
use gaplab_driver::{Error, PortInfo};
use gaplab_timestamping::Time;
use schemars::JsonSchema;
use serde::Serialize;

use crate::report::JobReport;
use crate::{HostFacts, Nic, RequestId};

#[derive(Serialize)]
pub struct Message {
    /// Of the request or the job that it is about. None for `hello`, and for a line without an id.
    pub id: Option<RequestId>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// The engine's first line. Its shape never changes, so that any client can read it.
    Hello {
        version: String,
        /// Of the protocol's schema and constants.
        digest: String,
    },
    /// Answers a command that has no other result.
    Accepted,
    /// Answers `describe`.
    Described { host: Box<HostFacts> },
    /// Answers `list-nics`: PCI cards first, then the Ethernet interfaces that are on none.
    Listed { nics: Vec<Nic> },
    /// Answers `bind`, `unbind` and `borrow`.
    Moved { pci: PciFacts },
    /// Answers `open`.
    Opened { ports: Vec<PortInfo> },
    /// Answers `registers`, with the values of those that were read.
    Read { values: Vec<u32> },
    /// Answers `submit`.
    Ready {
        forecast: Forecast,
        /// Where other work disturbs the job least.
        spare_cpus: Vec<usize>,
    },
    /// Answers `read-counters`.
    Counted { counters: LiveCounters },
    /// Comes five times a second from a job's `ready` to its end, with its totals.
    Running { sent: u64, received: u64 },
    /// Ends a job, unless `refused` or `failed` does.
    Done { report: Box<JobReport>, counters: LiveCounters },
    /// The request cannot be met as it stands.
    Refused {
        /// The problem and its remedy, for the user.
        message: String,
    },
    /// Something broke on the way.
    Failed { message: String },
}

impl From<Error> for Event {
    fn from(error: Error) -> Event {
        match error {
            Error::Refused(message) => Event::Refused { message },
            Error::Failed(message) => Event::Failed { message },
        }
    }
}

/// What is known about a job's outcome before it starts.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Forecast {
    /// With fillers: the share of frames for whose gap none is short enough.
    pub misplaced_share: Option<f64>,
}

/// What a job has done so far. Warm-up frames do not count.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct LiveCounters {
    /// Real time since the job's start, even in a simulation.
    pub elapsed_ns: Time,
    /// A job that forwards has one, for all its ports.
    pub directions: Vec<DirectionCounters>,
}

/// The live counters of one direction.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct DirectionCounters {
    #[serde(flatten)]
    pub total: PacketCounters,
    /// They leave out a corrupt frame whose flow cannot be told.
    pub flows: Vec<PacketCounters>,
}

/// The live counters of one flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct PacketCounters {
    pub sent: u64,
    pub received: u64,
    pub corrupt: u64,
}
