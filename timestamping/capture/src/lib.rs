//! Reads captures and tables, and the timestamps inside frames.
//!
//! `FrameReader` gives each frame's time and bytes. `PacketReader` gives what the analysis needs of
//! any file.

mod compression;
mod fcs_batch;
mod formats;
mod frames;
mod identifier;
mod input;
mod inspect;
mod neighbours;
mod open;
mod packets;
mod probes;
mod reader;
pub mod table;
mod timestamps;

use std::io;

use gaplab_timestamping::Time;

pub use formats::samples;
use formats::{pcap, pcapng};
pub use frames::{Frame, FrameReader};
pub use packets::{FileFacts, Integrity, Packet, PacketKind, ReadOptions};
pub use reader::{PacketReader, Progress};

/// No record may be larger. It is Wireshark's limit for a pcapng block.
const MAX_RECORD: usize = 16 << 20;
const LINK_ETHERNET: u16 = 1;
/// The unit of ERF's and OSNT's times.
pub(crate) const BINARY_TICK: Time = Time::from_ticks(1, 1 << 32);

/// Each message goes on from the file's name.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is empty: check that the capture or the measurement saw traffic")]
    Empty,
    #[error("is not a pcap, pcapng or ERF capture")]
    NoFrames,
    #[error("is not a pcap, pcapng, ERF or mscap capture, nor a table of times or a histogram")]
    UnknownFormat,
    #[error("is damaged at byte {offset}: {what}")]
    Damaged { offset: u64, what: &'static str },
    #[error("{0}")]
    Refused(String),
}

/// The formats in which frames can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureFormat {
    Pcap,
    Pcapng,
}

impl CaptureFormat {
    /// The most that a record adds to its frame.
    pub const MAX_OVERHEAD: usize = 36;

    pub fn for_path(path: &std::path::Path) -> CaptureFormat {
        match path.extension() {
            Some(ending) if ending.eq_ignore_ascii_case("pcapng") => CaptureFormat::Pcapng,
            _ => CaptureFormat::Pcap,
        }
    }

    pub fn header(self, has_fcs: bool) -> Vec<u8> {
        match self {
            CaptureFormat::Pcap => pcap::header(has_fcs),
            CaptureFormat::Pcapng => pcapng::header(has_fcs),
        }
    }

    #[inline]
    pub fn append(self, out: &mut Vec<u8>, time: Time, captured: &[u8], wire_len: u32) {
        match self {
            CaptureFormat::Pcap => pcap::append(out, time, captured, wire_len),
            CaptureFormat::Pcapng => pcapng::append(out, time, captured, wire_len),
        }
    }
}

#[inline]
fn append_words<const N: usize>(out: &mut Vec<u8>, words: [u32; N]) {
    out.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
}
