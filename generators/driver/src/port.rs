//! What every port offers: queues that take and give batches, and capabilities as plain data.

use std::os::fd::BorrowedFd;

use gaplab_timestamping::ethernet::MAX_SIZE;
use gaplab_timestamping::{Source, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Arguments, Claimed, Incoming, MemoryFacts, Result, refuse};

pub const MAX_QUEUES: usize = 16;
const STANDARD_MAX_SIZE: usize = 1_518;

/// An open port. Its parts may be borrowed apart, so that each queue can have a thread.
pub struct Port {
    pub info: PortInfo,
    pub tx: Vec<Box<dyn TxQueue>>,
    pub rx: Vec<Box<dyn RxQueue>>,
    pub control: Box<dyn Control>,
    pub latch: Option<Box<dyn StampLatch>>,
}

/// The port owns its buffers, and lends them out between `claim` and `send`.
pub trait TxQueue: Send {
    /// Puts `frame` into every buffer, so that a sender need write only what changes.
    fn prefill(&mut self, frame: &[u8]);

    /// Lends up to `most` buffers, each of the prefilled length. None if the queue is full.
    fn claim(&mut self, most: usize) -> Claimed<'_>;

    /// Sends the first `count` buffers of the last claim, and returns how many the port took.
    /// The others must be claimed and written again.
    fn send(&mut self, count: usize) -> Result<usize>;

    /// The present on the clock that `send_at` goes by.
    fn launch_clock(&mut self) -> Result<Time> {
        refuse!("This port cannot send at a given time: use software rate control.")
    }

    /// As `send`, with the time at which each frame is to leave.
    fn send_at(&mut self, _times: &[Time]) -> Result<usize> {
        self.launch_clock().map(|_| 0)
    }

    /// Whether the port still holds frames that it has not sent.
    fn is_busy(&mut self) -> bool;

    /// Whether `is_busy` only waits long enough, because the port does not say.
    fn guesses_when_idle(&self) -> bool {
        false
    }
}

pub trait RxQueue: Send {
    /// Lends up to `most` frames, and takes back those of the last call. Never waits.
    fn receive(&mut self, most: usize) -> Result<&[Incoming]>;

    /// Asks for an interrupt at the next frame, and returns what it makes readable.
    /// None if the queue is polled.
    fn arm_interrupt(&mut self) -> Option<BorrowedFd<'_>> {
        None
    }
}

pub trait Control: Send {
    /// Totals since the port was opened.
    fn counters(&mut self) -> Result<Counters>;

    /// Further totals, which are too slow to read during a job.
    fn slow_counters(&mut self) -> Counters {
        Counters::default()
    }

    /// Limits a queue to a layer 2 bit rate, or frees it. Returns the rate after rounding.
    fn limit_rate(&mut self, _queue: usize, _bps: Option<f64>) -> Result<Option<f64>> {
        refuse!("This port has no rate limiter: use software rate control.")
    }
}

/// The control of a port that counts nothing.
pub struct NoCounters;

impl Control for NoCounters {
    fn counters(&mut self) -> Result<Counters> {
        Ok(Counters::default())
    }
}

/// The stamps that do not come with their frames, and the clock that they go by.
pub trait StampLatch: Send {
    /// Starts the clock, and has PTPv2 Sync frames latch it: on layer 2, or to `PTP_PORT`.
    fn start(&mut self) -> Result<()>;

    /// Must be read at least once a minute, or it may wrap unseen.
    fn clock(&mut self) -> Time;

    /// When the frame marked `STAMP` left, or with kernel stamps the next of all frames.
    /// Taking it frees the latch.
    fn take_sent(&mut self) -> Option<Latched>;

    /// When a Sync frame arrived. Taking it frees the latch.
    fn take_received(&mut self) -> Option<Latched>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Latched {
    pub time: Time,
    /// Where the port says whose stamp it is. On receiving, only the low half.
    pub sequence: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Counters {
    /// Frames that arrived but found no room.
    pub missed: u64,
    /// Frames that arrived damaged, or with a bad FCS.
    pub crc_errors: u64,
    /// Frames that the port took and then could not send.
    pub tx_errors: u64,
    /// None if the driver has no counter that we know.
    pub pauses_received: Option<u64>,
    /// It rises if the link has been down since the last reading.
    pub link_losses: u64,
    pub interrupts: u64,
}

impl Counters {
    fn combine(self, other: Counters, each: fn(u64, u64) -> u64) -> Counters {
        Counters {
            missed: each(self.missed, other.missed),
            crc_errors: each(self.crc_errors, other.crc_errors),
            tx_errors: each(self.tx_errors, other.tx_errors),
            pauses_received: self
                .pauses_received
                .zip(other.pauses_received)
                .map(|(a, b)| each(a, b)),
            link_losses: each(self.link_losses, other.link_losses),
            interrupts: each(self.interrupts, other.interrupts),
        }
    }

    pub fn plus(self, more: Counters) -> Counters {
        let sum = self.combine(more, u64::saturating_add);
        let pauses_received = sum.pauses_received.or(self.pauses_received).or(more.pauses_received);
        Counters { pauses_received, ..sum }
    }

    pub fn since(self, earlier: Counters) -> Counters {
        self.combine(earlier, u64::saturating_sub)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StampOrigin {
    /// The engine reads the clock as it hands a batch to the port, or takes one.
    #[default]
    Software,
    /// The kernel stamps each frame at its driver.
    Kernel,
    /// The NIC stamps single frames by its own clock, and the engine all frames.
    Latch,
    /// The NIC stamps each frame that comes in.
    Hardware,
    /// A capture card does, by a clock of its own.
    Card,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    /// Obeys `Marks::OWN_FCS`.
    OwnFcs,
    RateLimiter,
    KernelStamps,
    /// Says that it has one. Only a real probe can tell.
    StampLatch,
    StampsAll,
    Interrupts,
    LaunchTime,
    ZeroCopy,
    /// Flow control is on, so that the far end can slow it.
    ObeysPause,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct PortInfo {
    pub name: String,
    pub driver: String,
    pub source: Source,
    pub mac: [u8; 6],
    /// As the port reports it; a virtual port makes one up.
    pub link_bps: Option<u64>,
    /// Whether frames really take their time on a wire.
    pub has_wire: bool,
    /// The largest frame that it sends, with the FCS.
    pub max_size: usize,
    /// When a queue takes no more, at least so many frames are waiting for the wire.
    pub tx_depth: usize,
    pub tx_stamps: StampOrigin,
    pub rx_stamps: StampOrigin,
    pub features: Vec<Feature>,
    pub pci: Option<crate::pci::PciFacts>,
    /// Of its buffers, where they are ours.
    pub memory: Option<MemoryFacts>,
}

impl PortInfo {
    /// Takes on the stamps that `options` ask for, if the port has them.
    pub fn adopt_stamps(&mut self, options: &PortOptions) -> Result<()> {
        (self.tx_stamps, self.rx_stamps) =
            (options.tx_stamps, options.rx_stamps.unwrap_or(self.rx_stamps));
        let needs = |origin| match origin {
            StampOrigin::Kernel => Some((Feature::KernelStamps, "kernel stamps")),
            StampOrigin::Latch => Some((Feature::StampLatch, "hardware stamps")),
            StampOrigin::Hardware => Some((Feature::StampsAll, "hardware stamps on every frame")),
            StampOrigin::Software | StampOrigin::Card => None,
        };
        let asked = [Some(options.tx_stamps), options.rx_stamps].into_iter().flatten();
        match asked.filter_map(needs).find(|(feature, _)| !self.features.contains(feature)) {
            Some((_, what)) => refuse!("{} has no {what}: use --stamps software.", self.name),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PortOptions {
    pub tx_queues: usize,
    pub rx_queues: usize,
    /// The largest frame to make room for, with the FCS.
    pub max_size: usize,
    /// Open it even if the host is reached through it.
    pub force: bool,
    /// Buffers in each queue. Each kind of port has its default.
    #[serde(skip)]
    pub ring_size: Option<usize>,
    /// Make the default a larger one, to ride out stalls.
    pub deep_ring: bool,
    /// Get ready for `send_at`, which may slow plain sending.
    pub launch_time: bool,
    /// Take ARP and neighbour discovery too, on a port that leaves most frames to the kernel.
    pub neighbours: bool,
    /// Take every frame on such a port, or else refuse.
    pub all_frames: bool,
    pub tx_stamps: StampOrigin,
    /// None: the best that the port gives each frame with no change to its settings.
    pub rx_stamps: Option<StampOrigin>,
}

impl Default for PortOptions {
    fn default() -> PortOptions {
        let max_size = STANDARD_MAX_SIZE;
        PortOptions {
            tx_queues: 1,
            rx_queues: 1,
            max_size,
            force: false,
            ring_size: None,
            deep_ring: false,
            launch_time: false,
            neighbours: false,
            all_frames: false,
            tx_stamps: StampOrigin::Software,
            rx_stamps: None,
        }
    }
}

impl PortOptions {
    pub(crate) fn stamps_all(&self) -> bool {
        self.rx_stamps == Some(StampOrigin::Hardware)
    }

    pub(crate) fn stamps_arrivals_in_hardware(&self) -> bool {
        self.stamps_all() || self.rx_stamps == Some(StampOrigin::Latch)
    }

    /// Checks these options, and adds the arguments that every kind of port has.
    pub fn with(&self, arguments: &mut Arguments) -> Result<PortOptions> {
        if self.tx_queues.max(self.rx_queues) > MAX_QUEUES {
            return refuse!("A port has at most {MAX_QUEUES} queues each way: ask for fewer.");
        }
        let queues = arguments.number("queues", 1..=MAX_QUEUES)?.unwrap_or(1);
        let at_least = |wanted: usize| if wanted == 0 { 0 } else { wanted.max(queues) };
        let ring_size = arguments.take("ring", "a power of two from 64 to 32768", |text| {
            text.parse()
                .ok()
                .filter(|size: &usize| size.is_power_of_two() && (64..=32_768).contains(size))
        })?;
        Ok(PortOptions {
            tx_queues: at_least(self.tx_queues),
            rx_queues: at_least(self.rx_queues),
            max_size: self.max_size.clamp(STANDARD_MAX_SIZE, MAX_SIZE),
            ring_size,
            ..*self
        })
    }
}

/// The options of our own NIC drivers.
#[derive(Clone, Debug)]
pub struct NicOptions {
    pub port: PortOptions,
    /// The least time between two receive interrupts; None polls.
    pub interrupts: Option<Time>,
    /// Start loading each received frame into the cache before it is needed.
    pub prefetch: bool,
}

impl NicOptions {
    pub fn new(port: &PortOptions, arguments: &mut Arguments) -> Result<NicOptions> {
        let interrupts = arguments.interrupts()?;
        let prefetch = arguments.switch("prefetch")?.unwrap_or(true);
        Ok(NicOptions { port: port.clone(), interrupts, prefetch })
    }

    pub(crate) fn vectors(&self) -> usize {
        if self.interrupts.is_some() { self.port.rx_queues } else { 0 }
    }
}
