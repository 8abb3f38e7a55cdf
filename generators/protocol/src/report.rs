//! What a job reports at its end.

use std::collections::BTreeMap;

use gaplab_driver::Counters;
use gaplab_ratecontrol::{BurstGaps, Punctuality};
use gaplab_timestamping::Time;
use gaplab_timestamping::counting::Counts;
use gaplab_timestamping::tsc::ClockReport;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Mac;

/// What every job reports.
#[derive(Debug, Serialize, JsonSchema)]
pub struct JobReport {
    pub outcome: Outcome,
    /// Of each open port while this job ran, whichever job used the port.
    pub counters: Vec<Counters>,
    /// Those of its workers.
    pub cpus: Vec<usize>,
    pub clock: ClockReport,
    /// The job was cut off because the client's heartbeats stopped.
    pub fell_silent: bool,
}

/// One for each kind of `Job`.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Outcome {
    Traffic(TrafficReport),
    Forward(ForwardReport),
    CompareClocks(ClocksReport),
    Resolve(ResolveReport),
    Inspect(InspectReport),
}

/// Of a `TrafficJob`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct TrafficReport {
    /// In the job's order.
    pub directions: Vec<DirectionReport>,
}

/// Has the parts that its `Direction` had.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct DirectionReport {
    pub send: Option<SendReport>,
    pub receive: Option<ReceiveReport>,
}

/// Of all the cores that sent in one direction.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct SendReport {
    pub sent: u64,
    pub flows: Vec<FlowReport>,
    pub ending: Ending,
    /// From the first departure to the last.
    pub elapsed_ns: Time,
    /// How much later the port fell idle than its link speed allows, or earlier if negative.
    pub wire_lag_ns: Time,
    /// None if frames had no times of their own.
    pub pacing: Option<Punctuality>,
    /// The Kolmogorov–Smirnov distance between the intended gaps and the actual ones.
    pub distance: Option<f64>,
    pub bursts: BurstGaps,
    /// Spent in handing paced frames to the port.
    pub in_send_calls_ns: Time,
    /// Frames that the standby core sent.
    pub covered: u64,
    pub fillers: u64,
    /// Frames for whose gap no filler was short enough.
    pub misplaced: u64,
    /// Times that the wire may have been idle between fillers.
    pub dry_spells: u64,
    /// The rate to which the NIC's limiter was set, after rounding.
    pub limited_pps: Option<f64>,
    /// Those that took effect, in order. `pacing` is measured against the changed schedule.
    pub rate_changes: Vec<RateChange>,
    pub stalls: u64,
    pub longest_stall_ns: Time,
    /// Entries for which the log had no room.
    pub unlogged: u64,
    /// Why the port took no more frames.
    pub failure: Option<String>,
    /// Why the script or the file gave no more frames.
    pub frame_error: Option<String>,
}

/// What was sent of one flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct FlowReport {
    pub sent: u64,
    /// With each frame's FCS.
    pub bytes: u64,
}

/// Why a sender ended. With `overrun`, its time ran out while frames were still due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    #[default]
    Complete,
    Stopped,
    Overrun,
}

/// A `set-rate` command, and when it took effect.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RateChange {
    pub rate_pps: f64,
    /// None for all flows together.
    pub flow: Option<usize>,
    /// On the schedule, from the end of the warm-up.
    pub at_ns: Time,
    /// The frames of all flows that were sent before.
    pub sent: u64,
}

/// Of all the cores that received in one direction.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ReceiveReport {
    /// For a capture, `received` is all frames, and the others stay zero.
    #[serde(flatten)]
    pub counts: Counts,
    pub flows: Vec<Counts>,
    pub foreign: u64,
    /// Requests for our addresses.
    pub answered: u64,
    /// Ours, which should never get this far.
    pub fillers: u64,
    pub warm_up: u64,
    /// Received, but the file could not keep up.
    pub unrecorded: u64,
    /// Frames that got the same software timestamp as the one before.
    pub batched: u64,
    /// Frames that lacked the hardware timestamp that all should have, and so are not stored.
    pub unstamped: u64,
    /// Frames with no software or kernel timestamp of their departure.
    pub undated: u64,
    pub probes: Option<ProbesReport>,
    /// None where several queues share the packets, or nobody has said how many were sent.
    pub missing: Option<Vec<MissingRun>>,
    /// Of the first receiver.
    pub pace: ArrivalPace,
    /// The date from which the samples' times count.
    pub epoch_ns: i64,
    pub failure: Option<String>,
}

/// Of the frames that the NICs were to timestamp.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ProbesReport {
    /// The clock of the departures, and that of the arrivals if it is another.
    pub clocks: Vec<Comparison>,
    /// How many had each outcome, by its name in the probes' file.
    pub outcomes: BTreeMap<&'static str, u64>,
}

/// Of the packets from `first` to `last`, so many have not come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct MissingRun {
    pub first: u64,
    pub last: u64,
    pub missing: u64,
}

/// How fast a trial's packets came, which is known even where no samples are kept.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ArrivalPace {
    /// The first batch, the last, and evenly many packets apart in between.
    pub marks: Vec<Mark>,
    pub longest_silence_ns: Time,
}

/// So many packets had come by this time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Mark {
    pub received: u64,
    pub at_ns: Time,
}

/// Of a `ForwardJob`.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ForwardReport {
    pub received: u64,
    pub sent: u64,
    pub elapsed_ns: Time,
    pub failure: Option<String>,
}

/// Of a `CompareClocksJob`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ClocksReport {
    pub clocks: Vec<Comparison>,
}

/// Readings of one clock beside the cycle counter.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Comparison {
    /// None for the system time.
    pub port: Option<usize>,
    /// The cycle counter's time, the other clock's, and how far apart the two moments can be.
    pub readings: Vec<(Time, Time, Time)>,
}

/// Of a `ResolveJob`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ResolveReport {
    /// For each question, or None where nobody has answered in time.
    pub macs: Vec<Option<Mac>>,
}

/// Of an `InspectJob`: what one pass over a capture has found.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct InspectReport {
    pub frames: u64,
    /// Of the frames as they will be sent, with the FCS.
    pub bytes: u64,
    /// With the FCS.
    pub largest: usize,
    /// From the first frame to the last.
    pub span_ns: Time,
    /// Sent with zeros for what was not captured.
    pub snapped: u64,
    /// Sent right after the frame before them.
    pub out_of_order: u64,
    pub untimed: u64,
    /// Left out, as are the `oversize` and those that are `not_ethernet`.
    pub bad: u64,
    pub oversize: u64,
    pub not_ethernet: u64,
    pub cut_short: bool,
}
