//! The job: all that the engine is to do between one `start` and its `done`.
//!
//! This is the one definition of its shape. Ports are named by their place in the `open` command.

use std::num::NonZeroU64;
use std::path::PathBuf;

use gaplab_ratecontrol::Load;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::FCS_LEN;
use gaplab_timestamping::probe::PtpForm;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub send: Option<SendJob>,
    pub receive: Option<ReceiveJob>,
    /// Beside the others, it shares their core and ends with them.
    pub forward: Option<ForwardJob>,
    /// In place of the others: for how long to compare the open ports' clocks and the system's.
    pub compare_clocks_ns: Option<Time>,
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
    pub tag: u16,
    pub frame: FrameJob,
    /// None: as fast as the port takes frames.
    pub load: Option<Load>,
    pub limit: Limit,
    pub warm_up_ns: Time,
    pub method: Method,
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
pub struct FrameJob {
    /// Without the FCS. The probe, the fields and the checksums are filled in.
    #[serde(with = "hex")]
    pub template: Vec<u8>,
    pub fields: Vec<FieldJob>,
    pub checksums: Vec<ChecksumJob>,
    pub seed: u64,
}

impl FrameJob {
    pub fn size(&self) -> usize {
        self.template.len() + FCS_LEN
    }
}

/// A big-endian field that takes the values `first` to `first + count − 1`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FieldJob {
    pub offset: usize,
    pub width: usize,
    pub first: u64,
    pub count: u64,
    pub random: bool,
}

/// An Internet checksum at `offset`, over the bytes from `start` up to `end`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChecksumJob {
    pub offset: usize,
    pub start: usize,
    pub end: usize,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiveJob {
    pub port: usize,
    /// None: the sender's core if there is a sender, else any.
    pub cpu: Option<usize>,
    pub keep: Keep,
    pub limit: Limit,
    /// Ends after this long without a wanted packet. With a sender, counts from its end.
    pub quiet_ns: Option<Time>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Keep {
    /// Accounts for the probes with this tag, and stores their times if there is a path.
    Trial { tag: u16, samples: Option<PathBuf> },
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
