//! Jobs: all that an engine is to do between a `start` and its `done`.
//!
//! Ports are named by their place in the `open` command.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use gaplab_ratecontrol::{Load, LongDelay};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::MIN_SIZE;
use gaplab_timestamping::probe::PtpForm;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Mac;

/// What the shortest filler may be, with the FCS. Intel's NICs send nothing below 17 bytes.
pub const FILLER_SIZES: RangeInclusive<usize> = 17..=MIN_SIZE;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Job {
    #[schemars(title = "TrafficJob")]
    Traffic(TrafficJob),
    #[schemars(title = "ForwardJob")]
    Forward(ForwardJob),
    #[schemars(title = "CompareClocksJob")]
    CompareClocks(CompareClocksJob),
    #[schemars(title = "ResolveJob")]
    Resolve(ResolveJob),
    #[schemars(title = "InspectJob")]
    Inspect(InspectJob),
}

/// Sends, receives, or both.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrafficJob {
    /// All run at the same time, each on cores of its own.
    pub directions: Vec<Direction>,
    /// A port that sends back all that it receives, on the first direction's core.
    pub reflect_port: Option<usize>,
}

/// Traffic from one port to another. Either end may be another job's, or nobody's.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Direction {
    pub send: Option<SendJob>,
    pub receive: Option<ReceiveJob>,
}

/// Compares the open ports' clocks, and the system's, with the cycle counter.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareClocksJob {
    pub duration_ns: Time,
}

/// Finds out what a capture holds.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InspectJob {
    pub playlist: Playlist,
}

/// Ends at whichever comes first. With neither, only `stop` ends it.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    pub count: Option<u64>,
    pub duration_ns: Option<Time>,
}

impl Limit {
    pub fn count(&self) -> u64 {
        self.count.unwrap_or(u64::MAX)
    }

    pub fn duration(&self) -> Time {
        self.duration_ns.unwrap_or(Time::NEVER)
    }
}

/// What one port sends.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendJob {
    pub port: usize,
    pub cpu: Option<usize>,
    /// Covers the first core's stalls, with a queue of its own.
    pub standby_cpu: Option<usize>,
    /// The core of each queue after the first. Every queue sends an equal part of each flow.
    #[serde(default)]
    pub more_cpus: Vec<Option<usize>>,
    /// Marks the first queue's packets. Each further queue has the next number.
    pub tag: u16,
    /// The number of each queue's first packet. A sender whose receiver has outlived an earlier
    /// one with this tag goes on from that one's last number.
    #[serde(default)]
    pub first_sequence: u64,
    pub seed: u64,
    pub flows: Vec<FlowJob>,
    pub script: Option<ScriptJob>,
    /// In place of the flows.
    pub replay: Option<ReplayJob>,
    /// With the FCS.
    pub mean_size: f64,
    /// Of all flows together. None: in the flows' order, but as fast as the port takes frames.
    pub load: Option<Load>,
    pub limit: Limit,
    pub warm_up_ns: Time,
    pub method: RateMethod,
    pub long_delay: Option<LongDelay>,
    /// Measures how far the actual gaps are from a random pattern's.
    #[serde(default)]
    pub measures_distance: bool,
    /// Measures the rate across gaps that are meant to be at most so long.
    pub burst_gap_ns: Option<Time>,
    /// A frame that leaves later than this is counted late.
    pub late_after_ns: Time,
    /// The most frames in one call to the port.
    pub batch: usize,
    /// Where to write a simulated wire.
    pub record: Option<PathBuf>,
    /// Where to write the stalls and late frames.
    pub log: Option<PathBuf>,
    /// For ports that were opened for hardware timestamps, with a receiver in the same job.
    pub probes: Option<ProbesJob>,
}

impl SendJob {
    /// Whether each frame has a time of its own.
    pub fn keeps_times(&self) -> bool {
        self.load.is_some() && !matches!(self.method, RateMethod::Hardware)
    }

    pub fn queues(&self) -> usize {
        1 + self.more_cpus.len()
    }

    /// With the standby.
    pub fn cores(&self) -> usize {
        self.queues() + usize::from(self.standby_cpu.is_some())
    }
}

/// Which frames the NICs are to timestamp.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProbesJob {
    /// One frame, drawn at random, of every so many.
    pub every: NonZeroU64,
    /// None where the receiving NIC timestamps any frame.
    pub form: Option<PtpForm>,
    /// Where to write each one's outcome and timestamps.
    pub path: Option<PathBuf>,
}

/// How to keep to the load. `catch_up` is the share of a gap that a delay may take from it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "name", rename_all = "kebab-case", deny_unknown_fields)]
pub enum RateMethod {
    /// The sender waits for each frame's time.
    Software {
        catch_up: f64,
        /// Frames whose time has passed may go to the port together.
        batches: bool,
    },
    /// Fillers keep the wire full, so that its bytes time the frames.
    CrcGap {
        kind: FillerKind,
        /// The shortest filler's size, with the FCS.
        shortest: usize,
    },
    /// The NIC's rate limiter spaces the frames.
    Hardware,
    /// The port gets each frame early, with the time at which to send it.
    LaunchTime { catch_up: f64 },
}

/// Why the far end drops a filler.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FillerKind {
    BadFcs,
    Pause,
    ForeignMac,
}

/// The frames of one flow.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FlowJob {
    /// The start of each frame in hex, with zeros for the probe. All that follows is zeros.
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub template: Vec<u8>,
    pub probe_at: Option<usize>,
    /// With the FCS.
    pub sizes: Values,
    pub mean_size: f64,
    pub fields: Vec<FieldJob>,
    pub lengths: Vec<LengthJob>,
    /// The innermost first.
    pub checksums: Vec<ChecksumJob>,
    /// None: it is the only flow, and has the job's.
    pub load: Option<Load>,
}

/// A set of `count` numbers: the `listed` ones, or else `first`, `first + step` and so on.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Values {
    pub first: u64,
    pub count: u64,
    pub step: u64,
    #[serde(default)]
    pub listed: Vec<u64>,
    /// Selects the random sequence by which they are drawn. None takes them in turn.
    pub stream: Option<u64>,
}

/// A field of `bits` bits, above the lowest `shift` bits of a big-endian number of `width` bytes.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub offset: usize,
    pub width: usize,
    pub shift: u8,
    pub bits: u8,
}

/// A header field whose value varies.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldJob {
    pub place: Place,
    pub values: Values,
}

/// Two bytes at `offset` that hold the number of bytes from `start` to the frame's end.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LengthJob {
    pub offset: usize,
    pub start: usize,
}

/// An Internet checksum at `offset`, from `start` to the `end` of an IPv4 header or the frame.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChecksumJob {
    pub offset: usize,
    pub start: usize,
    pub end: Option<usize>,
    pub pseudo: Option<PseudoHeader>,
}

/// The two IP addresses lie from `start` up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PseudoHeader {
    pub start: usize,
    pub end: usize,
    pub protocol: u8,
}

/// A Lua script that changes each frame.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptJob {
    pub name: String,
    pub text: String,
    /// The fields of each distinct template.
    pub layouts: Vec<BTreeMap<String, Place>>,
    pub flows: Vec<ScriptedFlow>,
}

/// What a script knows about a flow.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptedFlow {
    pub name: String,
    pub layout: usize,
    /// Where the headers end.
    pub payload: usize,
}

/// The frames of a capture that are of this interface, if one is named, and not over `largest`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Playlist {
    pub path: PathBuf,
    pub interface: Option<u32>,
    /// With the FCS.
    pub largest: usize,
}

/// Sends the frames of a capture.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayJob {
    pub playlist: Playlist,
    /// None: until the job's limit.
    pub loops: Option<u64>,
    /// Scales the capture's own times. None: the job's load gives them.
    pub speed: Option<f64>,
    pub to_mac: Option<Mac>,
    pub from_mac: Option<Mac>,
}

/// IP addresses, with both ends included.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

/// Finds MAC addresses by ARP or neighbour discovery.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResolveJob {
    pub port: usize,
    pub questions: Vec<Question>,
    /// Our own addresses, for which it answers meanwhile.
    pub answer: Vec<AddressRange>,
    pub timeout_ns: Time,
}

/// Asks for the MAC of `target`, in the name of `source`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub source: IpAddr,
    pub target: IpAddr,
    /// VLAN tags, in hex as they lie in a frame.
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub tags: Vec<u8>,
}

/// What one port receives.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiveJob {
    pub port: usize,
    /// None: the sender's core if there is a sender, else any.
    pub cpu: Option<usize>,
    pub keep: Keep,
    /// Where the receivers after the first store their samples. Each shares a sender's core, and
    /// takes some of the port's queues.
    #[serde(default)]
    pub more_samples: Vec<Option<PathBuf>>,
    /// Answers ARP and neighbour discovery for these, through the port's last transmit queue.
    #[serde(default)]
    pub answer: Vec<AddressRange>,
    pub limit: Limit,
    /// Ends after this long without a wanted packet. With a sender, it counts from that one's end,
    /// and grows with the latency that the path has shown.
    pub quiet_ns: Option<Time>,
    /// In its place, while none of the sender's packets has come.
    pub first_quiet_ns: Option<Time>,
    /// Other jobs send, here or on another engine. `drain` will say when they have ended.
    #[serde(default)]
    pub awaits_drain: bool,
    /// Where to write its stalls, if this job has no sender with a log.
    pub log: Option<PathBuf>,
}

/// What a receiver does with frames.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "what", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Keep {
    /// Accounts for the probes with this tag, and stores their times if there is a path.
    #[schemars(title = "KeepTrial")]
    Trial { tag: u16, queues: Option<u8>, flows: Option<u16>, samples: Option<PathBuf> },
    /// Stores the arrival of each UDP packet to this port, from a generator that has no probe.
    #[schemars(title = "KeepArrivals")]
    Arrivals { udp_port: u16, samples: Option<PathBuf> },
    /// Stores every frame, cut to `snap` bytes.
    #[schemars(title = "KeepFrames")]
    Frames { path: PathBuf, snap: usize },
}

/// Forwards frames unchanged, as a reference device.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForwardJob {
    /// Two forward to each other, and one reflects.
    pub ports: Vec<usize>,
    pub cpu: Option<usize>,
    pub batch: usize,
    pub limit: Limit,
}
