//! Turns a capture's frames into packets: finds each one's time, departure and number.

use gaplab_timestamping::Time;
use gaplab_timestamping::filler::is_filler;
use gaplab_timestamping::probe::Condition;

use crate::fcs_batch::FcsBatch;
use crate::identifier::{IdField, Numbering};
use crate::packets::PacketSource;
use crate::probes::ProbeReader;
use crate::timestamps::{self, FrameTimes, TimestampReader};
use crate::{FileFacts, Frame, FrameReader, Integrity, Packet, PacketKind, ReadError, ReadOptions};

/// The field that `--id` names.
struct Identifier {
    field: IdField,
    /// None if the field does not count up.
    numbering: Option<Numbering>,
}

#[inline(always)]
fn inspect(
    frame: &Frame,
    times: Option<FrameTimes>,
    is_bad: bool,
    probes: Option<&mut ProbeReader>,
    id: Option<&mut Identifier>,
) -> Packet {
    if is_bad || is_filler(frame.bytes) {
        return Packet::new(PacketKind::Filler, Time::ZERO);
    }
    let Some(times) = times else { return Packet::new(PacketKind::Untimed, Time::ZERO) };
    let mut packet = Packet::new(PacketKind::Plain, times.time);
    packet.interface = times.port.unwrap_or(frame.interface);
    packet.size = times.size.unwrap_or(frame.size());
    let mut sent = times.sent;
    if let Some(found) = probes.and_then(|probes| probes.read(frame, &times)) {
        let probe = found.probe;
        packet.kind = if probe.warm_up { PacketKind::WarmUp } else { PacketKind::Probe };
        (packet.id, packet.tag, packet.source) = (probe.sequence.into(), probe.tag, probe.source);
        packet.integrity = match found.condition {
            Condition::Intact => Integrity::Intact,
            Condition::PartlyChecked | Condition::Unchecked => Integrity::Unchecked,
            Condition::Corrupt => Integrity::Corrupt,
            Condition::Unidentified => Integrity::Unidentified,
        };
        sent = sent.or(probe.sent.filter(|_| !times.has_own_epoch));
    } else if let Some(counter) = times.counter {
        (packet.kind, packet.id) = (PacketKind::Numbered, counter.into());
        packet.integrity = Integrity::Unchecked;
    }
    if let Some(Identifier { field, numbering }) = id.filter(|_| packet.kind != PacketKind::WarmUp)
    {
        (packet.kind, packet.tag) = (PacketKind::Plain, 0);
        if let Some(id) = field.read(frame.bytes) {
            packet.identify(id, numbering.as_mut());
            if packet.is_corrupt() {
                // The damage may lie in this very field.
                packet.set_corrupt(None);
            }
        }
    }
    if let Some(sent) = sent.filter(|_| !packet.is_corrupt()) {
        packet.set_latency((times.time - sent).picos());
    }
    packet
}

pub(crate) struct Capture {
    frames: FrameReader,
    stamps: Option<Box<dyn TimestampReader>>,
    id: Option<Identifier>,
    probes: ProbeReader,
    unchecked: FcsBatch,
    found: timestamps::Chosen,
    likely_id: Option<String>,
}

#[inline]
fn times_of(stamps: &Option<Box<dyn TimestampReader>>, frame: &Frame) -> Option<FrameTimes> {
    stamps.as_ref().map_or(frame.time.map(FrameTimes::at), |stamps| stamps.read(frame))
}

impl Capture {
    pub(crate) fn new(frames: FrameReader, options: &ReadOptions) -> Result<Capture, ReadError> {
        let head = frames.peek()?;
        let (stamps, found) =
            timestamps::choose(options.stamps.as_deref(), &head).map_err(ReadError::Refused)?;
        let id = options.id.map(|field| Identifier { field, numbering: field.numbering(&head) });
        let likely_id = IdField::find(&head).map(|field| field.to_string());
        let mut probes = ProbeReader::default();
        // So that the first frames are not the only ones whose tag is not known yet.
        for frame in &head {
            if let Some(times) = times_of(&stamps, frame) {
                probes.read(frame, &times);
            }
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
                        frame.time.map(FrameTimes::at),
                        is_bad,
                        Some(&mut *probes),
                        None,
                    ));
                },
            );
            unchecked.check(|place| out[place].kind = PacketKind::Filler);
            return more;
        }
        let reads_probes = !stamps.as_ref().is_some_and(|stamps| stamps.overwrites_probes());
        frames.read_some(|frame| {
            let times = times_of(stamps, frame);
            let is_bad = times.is_some_and(|times| !times.is_altered) && frame.is_bad();
            out.push(inspect(
                frame,
                times,
                is_bad,
                reads_probes.then_some(&mut *probes),
                id.as_mut(),
            ));
        })
    }

    fn facts(&self) -> FileFacts {
        let (file, Capture { stamps, id, .. }) = (self.frames.facts(), self);
        FileFacts {
            resolution: stamps
                .as_ref()
                .and_then(|stamps| stamps.resolution())
                .unwrap_or(file.resolution),
            stamps: self.found.name.clone(),
            remarks: self.found.remarks.clone(),
            id_bits: id.as_ref().map_or(file.id_bits, |id| id.field.bits()),
            likely_id: self.likely_id.clone(),
            ..file
        }
    }
}
