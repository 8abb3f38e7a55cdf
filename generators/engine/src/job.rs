//! The job: all that the engine is to do between one `start` and its `done`.
//!
//! This is the one definition of its shape. Ports are named by their place in the `open` command.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;

use gaplab_ratecontrol::{Load, LongDelay};
use gaplab_timestamping::Time;
use gaplab_timestamping::probe::PtpForm;
use serde::{Deserialize, Serialize};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub send: Option<SendJob>,
    pub receive: Option<ReceiveJob>,
    /// The other direction, at the same time and on cores of its own.
    pub send_back: Option<SendJob>,
    pub receive_back: Option<ReceiveJob>,
    /// Beside the others, it shares their core and ends with them.
    pub forward: Option<ForwardJob>,
    /// In place of the others: for how long to compare the open ports' clocks and the system's.
    pub compare_clocks_ns: Option<Time>,
    /// In place of the others.
    pub resolve: Option<ResolveJob>,
    /// In place of the others: what a capture holds.
    pub inspect: Option<Playlist>,
}

/// Ends at whichever comes first. With neither, only `stop` ends it.
#[derive(Clone, Copy, Debug, Deserialize)]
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

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SendJob {
    pub port: usize,
    pub cpu: Option<usize>,
    /// Covers the first core's stalls, with a queue of its own.
    pub standby_cpu: Option<usize>,
    /// The core of each queue after the first. Every queue sends an equal part of each flow.
    #[serde(default)]
    pub more_cpus: Vec<Option<usize>>,
    /// The first queue's. The others count on from it.
    pub tag: u16,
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
    pub method: Method,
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
    /// For ports that were opened for hardware stamps, with a receiver in the same job.
    pub probes: Option<ProbesJob>,
}

impl SendJob {
    /// Whether each frame has a time of its own.
    pub fn keeps_times(&self) -> bool {
        self.load.is_some() && !matches!(self.method, Method::Hardware)
    }

    pub fn queues(&self) -> usize {
        1 + self.more_cpus.len()
    }
}

/// Which frames the NICs are to stamp.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProbesJob {
    /// One frame, drawn at random, of every so many.
    pub every: NonZeroU64,
    /// None where the receiving NIC stamps any frame.
    pub form: Option<PtpForm>,
    /// Where to write each one's outcome and stamps.
    pub path: Option<PathBuf>,
}

/// How to keep to the load. `catch_up` is the share of a gap that a delay may take from it.
#[derive(Debug, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Method {
    Software {
        catch_up: f64,
        /// Frames whose time has passed may go to the port together.
        batches: bool,
    },
    CrcGap(FillerJob),
    Hardware,
    LaunchTime {
        catch_up: f64,
    },
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FillerJob {
    pub kind: FillerKind,
    /// A size, with the FCS.
    pub shortest: usize,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FillerKind {
    BadFcs,
    Pause,
    ForeignMac,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowJob {
    /// The start of each frame, with zeros for the probe. All that follows is zeros.
    #[serde(with = "hex")]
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

/// So many numbers: those in the `list`, or else from `first` on, a `step` apart.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Values {
    pub first: u64,
    pub count: u64,
    pub step: u64,
    #[serde(default)]
    pub list: Vec<u64>,
    /// Names the random numbers by which they are drawn. None takes them in turn.
    pub stream: Option<u64>,
}

/// So many `bits`, above the lowest `shift` of a big-endian number of `width` bytes.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub offset: usize,
    pub width: usize,
    pub shift: u8,
    pub bits: u8,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FieldJob {
    pub place: Place,
    pub values: Values,
}

/// Two bytes at `offset` that count the frame's bytes `from` there on.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LengthJob {
    pub offset: usize,
    pub from: usize,
}

/// An Internet checksum at `offset`, from `start` up to the `end` of an IPv4 header or of the frame.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChecksumJob {
    pub offset: usize,
    pub start: usize,
    pub end: Option<usize>,
    pub pseudo: Option<PseudoHeader>,
}

/// The two IP addresses lie from `start` up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PseudoHeader {
    pub start: usize,
    pub end: usize,
    pub protocol: u8,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptJob {
    pub name: String,
    pub text: String,
    /// The fields of each distinct template.
    pub layouts: Vec<BTreeMap<String, Place>>,
    pub flows: Vec<ScriptedFlow>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedFlow {
    pub name: String,
    pub layout: usize,
    /// Where the headers end.
    pub payload: usize,
}

/// The frames of a capture that are of this interface, if one is named, and not over `largest`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Playlist {
    pub path: PathBuf,
    pub interface: Option<u32>,
    /// With the FCS.
    pub largest: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayJob {
    pub playlist: Playlist,
    /// None: until the job's limit.
    pub loops: Option<u64>,
    /// Scales the capture's own times. None: the job's load gives them.
    pub speed: Option<f64>,
    pub to_mac: Option<[u8; 6]>,
    pub from_mac: Option<[u8; 6]>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

/// Finds MAC addresses by ARP or neighbour discovery.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResolveJob {
    pub port: usize,
    pub questions: Vec<Question>,
    pub answer: Vec<AddressRange>,
    pub patience_ns: Time,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub from: IpAddr,
    pub to: IpAddr,
    /// VLAN tags, as they lie in a frame.
    #[serde(with = "hex")]
    pub tags: Vec<u8>,
}

#[derive(Debug, Deserialize)]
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
    /// Another engine sends, and the `drain` command will say when it has ended.
    #[serde(default)]
    pub awaits_drain: bool,
    /// Where to write its stalls, if this job has no sender with a log.
    pub log: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Keep {
    /// Accounts for the probes with this tag, and stores their times if there is a path.
    Trial { tag: u16, queues: Option<u8>, flows: Option<u16>, samples: Option<PathBuf> },
    /// Stores the arrival of each UDP packet to this port, from a generator that has no probe.
    Arrivals { udp_port: u16, samples: Option<PathBuf> },
    /// Stores every frame, cut to `snap` bytes.
    Frames { path: PathBuf, snap: usize },
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForwardJob {
    /// Two forward to each other, and one reflects.
    pub ports: Vec<usize>,
    pub cpu: Option<usize>,
    pub batch: usize,
    pub limit: Limit,
}
