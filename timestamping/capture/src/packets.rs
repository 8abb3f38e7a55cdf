//! What analysis needs of each packet, whatever the file.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use gaplab_timestamping::filler::is_filler;
use gaplab_timestamping::probe::Condition;
use gaplab_timestamping::{Source, Time};
use nix::fcntl::{FcntlArg, fcntl};
use serde::{Deserialize, Serialize};

use crate::ReadError;
use crate::fcs_batch::FcsBatch;
use crate::formats::mscap::Mscap;
use crate::formats::osnt_log::OsntLog;
use crate::formats::samples::Samples;
use crate::frames::{Container, Frame, FrameReader};
use crate::identifier::{IdField, Numbering};
use crate::input::{Decoder, Input};
use crate::probes::ProbeReader;
use crate::screen::Screen;
use crate::table::{self, Table, Unit, Values};
use crate::timestamps::{self, Stamped, Stamps};

const PIPE_BYTES: i32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// It has a bad FCS, or is one of our valid fillers.
    Filler,
    /// It has no time, or lacks the stamp that the others have.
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
    pub kind: Kind,
    pub source: Source,
    pub integrity: Integrity,
}

impl Packet {
    const NO_DEPARTURE: i64 = i64::MIN;
    const ANOTHER_CLOCK: i64 = i64::MIN + 1;

    #[inline]
    pub fn new(kind: Kind, time: Time) -> Packet {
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
            Some(number) => (Kind::Numbered, number),
            None => (Kind::Labelled, id),
        };
        if self.integrity == Integrity::Intact {
            self.integrity = Integrity::Unchecked;
        }
    }
}

/// What the user has said about a file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reading {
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

/// A file whose records hold no frames.
struct Records<D>(Input, D);

impl<D: for<'a> Decoder<Item<'a> = Packet>> PacketSource for Records<D> {
    fn read_some(&mut self, out: &mut Vec<Packet>) -> Result<bool, ReadError> {
        self.0.decode_some(&mut self.1, |packet| out.push(packet))
    }

    fn facts(&self) -> FileFacts {
        self.0.facts(&self.1)
    }
}

type Id = (IdField, Option<Numbering>);

/// Finds a frame's time, departure and number.
#[inline(always)]
fn inspect(
    frame: &Frame,
    stamped: Option<Stamped>,
    is_bad: bool,
    probes: Option<&mut ProbeReader>,
    id: Option<&mut Id>,
) -> Packet {
    if is_bad || is_filler(frame.bytes) {
        return Packet::new(Kind::Filler, Time::ZERO);
    }
    let Some(stamped) = stamped else { return Packet::new(Kind::Untimed, Time::ZERO) };
    let mut packet = Packet::new(Kind::Plain, stamped.time);
    packet.interface = stamped.port.unwrap_or(frame.interface);
    packet.size = stamped.size.unwrap_or(frame.size());
    let mut sent = stamped.sent;
    if let Some(found) = probes.and_then(|probes| probes.read(frame, &stamped)) {
        let probe = found.probe;
        packet.kind = if probe.warm_up { Kind::WarmUp } else { Kind::Probe };
        (packet.id, packet.tag, packet.source) = (probe.sequence.into(), probe.tag, probe.source);
        packet.integrity = match found.condition {
            Condition::Intact => Integrity::Intact,
            Condition::PartlyChecked | Condition::Unchecked => Integrity::Unchecked,
            Condition::Corrupt => Integrity::Corrupt,
            Condition::Unidentified => Integrity::Unidentified,
        };
        sent = sent.or(probe.sent.filter(|_| !stamped.has_own_epoch));
    } else if let Some(counter) = stamped.counter {
        (packet.kind, packet.id) = (Kind::Numbered, counter.into());
        packet.integrity = Integrity::Unchecked;
    }
    if let Some((field, numbering)) = id.filter(|_| packet.kind != Kind::WarmUp) {
        (packet.kind, packet.tag) = (Kind::Plain, 0);
        if let Some(id) = field.read(frame.bytes) {
            packet.identify(id, numbering.as_mut());
            if packet.is_corrupt() {
                // The damage may lie in this very field.
                packet.set_corrupt(None);
            }
        }
    }
    if let Some(sent) = sent.filter(|_| !packet.is_corrupt()) {
        packet.set_latency((stamped.time - sent).picos());
    }
    packet
}

struct Capture {
    frames: FrameReader,
    stamps: Option<Box<dyn Stamps>>,
    id: Option<Id>,
    probes: ProbeReader,
    unchecked: FcsBatch,
    found: timestamps::Found,
    likely_id: Option<String>,
}

#[inline]
fn stamped_by(stamps: &Option<Box<dyn Stamps>>, frame: &Frame) -> Option<Stamped> {
    stamps.as_ref().map_or(frame.time.map(Stamped::at), |stamps| stamps.read(frame))
}

impl Capture {
    fn new(frames: FrameReader, reading: &Reading) -> Result<Capture, ReadError> {
        let head = frames.peek()?;
        let (stamps, found) =
            timestamps::choose(reading.stamps.as_deref(), &head).map_err(ReadError::Refused)?;
        let id = reading.id.map(|field| (field, field.numbering(&head)));
        let likely_id = IdField::find(&head).map(|field| field.to_string());
        let mut probes = ProbeReader::default();
        // So that the first frames are not the only ones whose tag is not known yet.
        for frame in &head {
            stamped_by(&stamps, frame).map(|stamped| probes.read(frame, &stamped));
        }
        Ok(Capture { frames, stamps, id, probes, unchecked: FcsBatch::default(), found, likely_id })
    }
}

impl PacketSource for Capture {
    fn read_some(&mut self, out: &mut Vec<Packet>) -> Result<bool, ReadError> {
        let Capture { frames, stamps, id, probes, unchecked, .. } = self;
        // Two loops, so that the common one carries nothing of the other.
        if stamps.is_none() && id.is_none() {
            let more = frames.read_some(
                #[inline(always)]
                |frame| {
                    let needs_check = frame.needs_check() && !is_filler(frame.bytes);
                    let is_bad = frame.flagged_bad == Some(true)
                        || needs_check && !unchecked.push(out.len(), frame.bytes);
                    out.push(inspect(
                        frame,
                        frame.time.map(Stamped::at),
                        is_bad,
                        Some(&mut *probes),
                        None,
                    ));
                },
            );
            unchecked.check(|place| out[place].kind = Kind::Filler);
            return more;
        }
        let reads_probes = !stamps.as_ref().is_some_and(|stamps| stamps.spoils_probes());
        frames.read_some(|frame| {
            let stamped = stamped_by(stamps, frame);
            let is_bad = stamped.is_some_and(|stamped| !stamped.is_altered) && frame.is_bad();
            out.push(inspect(
                frame,
                stamped,
                is_bad,
                reads_probes.then_some(&mut *probes),
                id.as_mut(),
            ));
        })
    }

    fn facts(&self) -> FileFacts {
        let (file, Capture { stamps, id, .. }) = (self.frames.facts(), self);
        FileFacts {
            resolution: stamps.as_ref().and_then(|one| one.resolution()).unwrap_or(file.resolution),
            stamps: self.found.name.clone(),
            remarks: self.found.remarks.clone(),
            id_bits: id.as_ref().map_or(file.id_bits, |(field, _)| field.bits()),
            likely_id: self.likely_id.clone(),
            ..file
        }
    }
}

/// The path `-` is the standard input.
pub(crate) fn open(path: &Path, reading: &Reading) -> Result<Box<dyn PacketSource>, ReadError> {
    let file = match path == Path::new("-") {
        true => io::stdin().as_fd().try_clone_to_owned()?.into(),
        false => File::open(path)?,
    };
    // A pipe's usual 64 KiB would have both ends wake each other all the time. Files refuse this.
    _ = fcntl(&file, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    let input = Input::new(file)?;
    let head = input.head();
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_mscap = [".mscap", ".mscap.gz", ".mscap.zst"].iter().any(|end| name.ends_with(end));
    let container = Container::recognise(head).filter(|_| !is_mscap);
    let is_table = container.is_none() && !is_mscap && table::is_text(head)?;
    if !is_table && (reading.values.is_some() || reading.unit.is_some()) {
        return Err(ReadError::Refused("is no table: leave out --values and --unit".into()));
    }
    if let Some(container) = container {
        let capture = Capture::new(FrameReader { input, container }, reading)?;
        return Ok(Box::new(Screen::new(capture)));
    }
    let source: Box<dyn PacketSource> = if let Some(samples) = Samples::recognise(head) {
        Box::new(Records(input, samples))
    } else if let Some(log) = OsntLog::recognise(head).filter(|_| is_table) {
        Box::new(Records(input, log))
    } else if is_table {
        let table = Table::new(head, reading.values, reading.unit).map_err(ReadError::Refused)?;
        Box::new(Records(input, table))
    } else {
        let mscap = Mscap::recognise(head, is_mscap).ok_or(ReadError::UnknownFormat)?;
        Box::new(Screen::new(Records(input, mscap)))
    };
    // An mscap file has been through that option already, in MoonSniff.
    let has_needless_id = reading.id.is_some() && source.facts().format != "mscap";
    if reading.stamps.is_some() || has_needless_id {
        return Err(ReadError::Refused("holds no frames: leave out --stamps and --id".into()));
    }
    Ok(source)
}
