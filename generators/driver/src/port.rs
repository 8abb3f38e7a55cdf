//! What every port offers: queues that take and give batches, and capabilities as plain data.

use gaplab_timestamping::probe::Source;
use serde::{Deserialize, Serialize};

use crate::{Claimed, Incoming, Result, refuse};

/// An open port. Its parts may be borrowed apart, so that each queue can have a thread.
pub struct Port {
    pub info: PortInfo,
    pub tx: Vec<Box<dyn TxQueue>>,
    pub rx: Vec<Box<dyn RxQueue>>,
    pub control: Box<dyn Control>,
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

    /// Whether the port still holds frames that it has not sent.
    fn is_busy(&mut self) -> bool {
        false
    }
}

pub trait RxQueue: Send {
    /// Lends up to `most` frames, and takes back those of the last call. Never waits.
    fn receive(&mut self, most: usize) -> Result<&[Incoming]>;
}

pub trait Control: Send {
    /// Totals since the port was opened.
    fn counters(&mut self) -> Result<Counters>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counters {
    /// Frames that arrived but found no room.
    pub missed: u64,
    /// Frames that arrived damaged, or with a bad FCS.
    pub crc_errors: u64,
    /// Frames that the port took and then could not send.
    pub tx_errors: u64,
    pub pauses_received: u64,
}

impl Counters {
    pub fn since(self, earlier: Counters) -> Counters {
        Counters {
            missed: self.missed.saturating_sub(earlier.missed),
            crc_errors: self.crc_errors.saturating_sub(earlier.crc_errors),
            tx_errors: self.tx_errors.saturating_sub(earlier.tx_errors),
            pauses_received: self.pauses_received.saturating_sub(earlier.pauses_received),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StampOrigin {
    /// The engine reads the clock when it takes a batch from the port.
    #[default]
    Software,
    /// The kernel stamps each frame as it comes in.
    Kernel,
}

#[derive(Clone, Debug, Default, Serialize)]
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
    pub rx_stamps: StampOrigin,
    pub pci: Option<crate::pci::PciFacts>,
    /// The size of the pages that hold its buffers, where they are ours.
    pub page_size: Option<usize>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PortOptions {
    pub tx_queues: usize,
    pub rx_queues: usize,
    /// Buffers in each queue. Each kind of port has its default.
    pub ring_size: Option<usize>,
    /// The largest frame to make room for, with the FCS.
    pub max_size: usize,
    /// Open it even if the host is reached through it.
    pub force: bool,
}

impl Default for PortOptions {
    fn default() -> PortOptions {
        PortOptions { tx_queues: 1, rx_queues: 1, ring_size: None, max_size: 1_518, force: false }
    }
}

impl PortOptions {
    pub(crate) fn check(&self) -> Result<()> {
        const MAX_QUEUES: usize = 16;
        if self.tx_queues.max(self.rx_queues) > MAX_QUEUES {
            return refuse!("A port has at most {MAX_QUEUES} queues each way: ask for fewer.");
        }
        match self.ring_size {
            Some(size) if !size.is_power_of_two() || !(64..=32_768).contains(&size) => {
                refuse!("A ring of {size} buffers is impossible: give a power of two, 64 to 32768.")
            }
            _ => Ok(()),
        }
    }
}
