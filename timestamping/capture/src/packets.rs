//! What analysis needs of each packet, whatever the file.

use gaplab_timestamping::{Source, Time};
use serde::{Deserialize, Serialize};

use crate::ReadError;
use crate::identifier::{IdField, Numbering};
use crate::table::{Unit, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PacketKind {
    /// It has a bad FCS, or is one of our valid fillers.
    Filler,
    /// It has no time, or lacks the timestamp that the others have.
    Untimed,
    WarmUp,
    /// `value_ps` is a latency, and the time is not known.
    Latency,
    /// A histogram's row: `id` latencies of `value_ps`.
    LatencyBin,
    /// A histogram's row: `id` gaps of `value_ps`.
    GapBin,
    Plain,
    /// `id` tells it from others, but is no sequence number.
    Labelled,
    /// `id` is a sequence number.
    Numbered,
    /// One of ours: `id` is its sequence number, and `tag` names its trial.
    Probe,
}

/// How far a numbered packet can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integrity {
    Intact,
    /// Nothing in it could show damage, so its neighbours have to.
    Unchecked,
    /// It has no departure, and `id` is right.
    Corrupt,
    /// It is corrupt, and `id` is not known.
    Unidentified,
}

/// Kept flat and small, since every packet crosses from one core to another in this form.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub time: Time,
    /// The latency, if the packet carries its departure.
    pub value_ps: i64,
    pub id: u64,
    pub interface: u32,
    /// On the wire, with the FCS; 0 where the format does not say.
    pub size: u32,
    pub tag: u16,
    pub kind: PacketKind,
    pub source: Source,
    pub integrity: Integrity,
}

impl Packet {
    const NO_DEPARTURE: i64 = i64::MIN;
    const ANOTHER_CLOCK: i64 = i64::MIN + 1;

    #[inline]
    pub fn new(kind: PacketKind, time: Time) -> Packet {
        let (value_ps, source) = (Packet::NO_DEPARTURE, Source::Measured);
        let integrity = Integrity::Intact;
        Packet { time, value_ps, id: 0, interface: 0, size: 0, tag: 0, kind, source, integrity }
    }

    #[inline]
    pub fn is_corrupt(&self) -> bool {
        matches!(self.integrity, Integrity::Corrupt | Integrity::Unidentified)
    }

    /// With its true number, if that is known.
    pub(crate) fn set_corrupt(&mut self, id: Option<u64>) {
        self.integrity = if id.is_some() { Integrity::Corrupt } else { Integrity::Unidentified };
        (self.id, self.value_ps) = (id.unwrap_or(0), Packet::NO_DEPARTURE);
    }

    #[inline]
    pub fn has_departure(&self) -> bool {
        self.value_ps != Packet::NO_DEPARTURE
    }

    #[inline]
    pub fn latency_ps(&self) -> Option<i64> {
        (self.value_ps > Packet::ANOTHER_CLOCK).then_some(self.value_ps)
    }

    /// None is a departure that lies months from the arrival.
    #[inline]
    pub(crate) fn set_latency(&mut self, picos: Option<i64>) {
        self.value_ps = picos.unwrap_or(Packet::ANOTHER_CLOCK);
    }

    #[inline]
    pub(crate) fn identify(&mut self, id: u64, numbering: Option<&mut Numbering>) {
        (self.kind, self.id) = match numbering.and_then(|numbering| numbering.admit(id)) {
            Some(number) => (PacketKind::Numbered, number),
            None => (PacketKind::Labelled, id),
        };
        if self.integrity == Integrity::Intact {
            self.integrity = Integrity::Unchecked;
        }
    }
}

/// What the user has said about a file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadOptions {
    pub stamps: Option<String>,
    pub id: Option<IdField>,
    pub values: Option<Values>,
    pub unit: Option<Unit>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct FileFacts {
    pub format: &'static str,
    /// The coarsest step of the times.
    #[serde(rename = "resolution_ns")]
    pub resolution: Time,
    /// The file ends inside a record.
    pub cut_short: bool,
    /// By the capturing card or host, as far as the file says.
    pub dropped: u64,
    /// Where the times come from, if not from the file's headers, as the option would say it.
    pub stamps: Option<String>,
    /// How the file was understood, where that was not the only way.
    pub remarks: Vec<String>,
    /// The file's times start again after this long.
    #[serde(rename = "wrap_ns")]
    pub wrap: Option<Time>,
    /// Of the sequence numbers.
    pub id_bits: u32,
    /// A field that counts up in the first frames.
    pub likely_id: Option<String>,
}

impl FileFacts {
    pub(crate) fn of(format: &'static str, resolution: Time) -> FileFacts {
        FileFacts { format, resolution, id_bits: u32::BITS, ..FileFacts::default() }
    }
}

pub(crate) trait PacketSource {
    /// Appends the packets of one chunk, and says whether there is more.
    fn read_some(&mut self, out: &mut Vec<Packet>) -> Result<bool, ReadError>;
    fn facts(&self) -> FileFacts;
}
