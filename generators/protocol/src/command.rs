//! What an engine is told: one JSON object on each line of its input.

use gaplab_driver::PortOptions;
use gaplab_driver::vfio::binding::BindRequest;
use gaplab_timestamping::Time;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::job::Job;

/// The client chooses it. A job has the id of the request that submitted it.
pub type RequestId = u64;

#[derive(Debug, Deserialize)]
pub struct Request {
    pub id: RequestId,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Command {
    /// Asks for the facts about the engine's machine.
    Describe,
    /// Asks for the machine's NICs and interfaces.
    ListNics,
    /// Gives a NIC to VFIO.
    Bind { request: BindRequest },
    /// Gives a NIC back to the kernel.
    Unbind { nic: String },
    /// As `bind`, until `give-back` or the engine's end.
    Borrow { request: BindRequest },
    /// Gives back all borrowed NICs.
    GiveBack,
    /// Closes any open ports, and opens these.
    Open {
        ports: Vec<PortRequest>,
        /// What stands around them if they are simulated: the `sim` crate's `LabSpec`.
        simulation: Option<Map<String, Value>>,
    },
    /// Writes each of an OSNT card's addresses that has a value, and reads the others.
    Registers {
        card: String,
        accesses: Vec<(u32, Option<u32>)>,
        /// The writes that put the card back, if no such command follows.
        #[serde(default)]
        if_killed: Vec<(u32, u32)>,
    },
    /// Gets a job ready to start.
    Submit { job: Box<Job> },
    /// Starts a job that is ready.
    Start { job: RequestId },
    /// Asks what a job has sent and received so far.
    ReadCounters { job: RequestId },
    /// Changes the rate of a job's sender.
    SetRate { job: RequestId, direction: usize, rate: RateRequest },
    /// Tells a receiver that `awaits_drain` that its senders have ended, after so many packets.
    Drain { job: RequestId, direction: usize, sent: u64 },
    /// Ends a job early. It still reports.
    Stop { job: RequestId },
    /// Shows that the client is alive. It has no answer.
    Heartbeat,
    /// The same as the end of the input, for a channel that cannot be half closed.
    Quit,
}

/// A port to open.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PortRequest {
    pub name: String,
    #[serde(default)]
    pub options: PortOptions,
}

/// A new rate for a running sender.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateRequest {
    pub rate_pps: f64,
    /// None: the rate is of all flows together, which keep their proportions.
    pub flow: Option<usize>,
    /// Takes the place of the job's, if it is given.
    pub late_after_ns: Option<Time>,
}
