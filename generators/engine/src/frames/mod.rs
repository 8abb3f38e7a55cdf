//! Where frames come from. A `Generator` prepares a few at a time in the rows of a stage, each with
//! the time at which it is due. When that comes, a frame is copied to the port and gets its probe.
//!
//! So every way of sending serves every kind of traffic. Rows and the port's buffers hold zeros
//! past the stage's `reach`, and only what lies before that is ever copied or summed.

mod checksum;
mod flows;
pub mod playlist;
mod replay;
mod script;
mod values;

use gaplab_driver::{Claimed, Error, Marks, PortInfo, Result, refuse};
use gaplab_protocol::job::{ChecksumJob, FlowJob, RateMethod, SendJob};
use gaplab_ratecontrol::{FrameRef, FrameSource, QueueShare, WireTimes};
use gaplab_timestamping::Time;
use gaplab_timestamping::checksum::settle_ipv4;
use gaplab_timestamping::ethernet::{FCS_LEN, MIN_SIZE, wire_time};
use gaplab_timestamping::probe::{self, Contents, PTP_UDP_LEN, Probe, PtpForm, Run};

use crate::timestamps::{LatchLock, Sampling};
use flows::Flows;
pub use flows::PlainFlow;
use replay::Replay;
pub use values::random_below;

/// A frame's length, without the FCS.
pub const SHORTEST: usize = MIN_SIZE - FCS_LEN;
const CACHE_LINE: usize = 64;
/// Frames made at a time. A core that also keeps their time must not be away for long.
const AT_A_TIME: usize = 128;
const AT_A_TIME_WHEN_PACING: usize = 8;
const REHEARSED_FRAMES: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
pub struct StagedFrame {
    at: Time,
    frame: FrameRef,
}

/// Room for some frames.
pub struct Rows<'a> {
    bytes: &'a mut [u8],
    stride: usize,
    /// A generator may raise it.
    reach: usize,
    /// Set by a generator that may have written anything into the headers.
    are_irregular: bool,
}

impl Rows<'_> {
    #[inline(always)]
    fn each(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let reach = self.reach;
        self.apart().map(move |row| &mut row.bytes[..reach])
    }

    #[inline(always)]
    fn apart(&mut self) -> impl Iterator<Item = Rows<'_>> {
        let (stride, reach) = (self.stride, self.reach);
        // `chunks_exact_mut` would begin with a division.
        let mut rest = &mut *self.bytes;
        std::iter::from_fn(move || {
            let bytes;
            (bytes, rest) = std::mem::take(&mut rest).split_at_mut_checked(stride)?;
            Some(Rows { bytes, stride, reach, are_irregular: false })
        })
    }
}

trait Generator: Send {
    /// Makes the next frames, one in each row, and returns how many. None is the end.
    fn make(&mut self, rows: &mut Rows, staged: &mut [StagedFrame]) -> Result<usize>;

    fn restart(&mut self) -> Result<()>;

    /// Takes back the `unsent` frames, which are given by their times and flows.
    fn change_rates(
        &mut self,
        _unsent: &[(Time, usize)],
        _from: Time,
        _rates_pps: &[f64],
    ) -> Result<()> {
        refuse!("These frames cannot be made again at another rate: start a new job.")
    }

    /// Whether it is slow at first.
    fn needs_rehearsal(&self) -> bool {
        false
    }
}

/// Where a flow's frames hold their probe.
#[derive(Clone, Copy)]
struct ProbeSlot {
    at: usize,
    guard: Option<ChecksumJob>,
    contents: Contents,
}

impl ProbeSlot {
    /// In its usual place, and under no checksum.
    const PLAIN: ProbeSlot = ProbeSlot {
        at: probe::START,
        guard: None,
        contents: Contents { has_payload: false, is_irregular: false },
    };

    /// Puts a probe's changing bytes in the place of zeros. The frame is zeros from `reach` on.
    #[inline(always)]
    fn write(&self, frame: &mut [u8], reach: usize, probe: Probe) {
        let end = self.at + probe::LEN;
        let tail = &frame[end..reach.min(frame.len())];
        let bytes = probe.changing(self.contents, tail, frame.len() - end);
        frame[self.at..][..bytes.len()].copy_from_slice(&bytes);
        if let Some(guard) = &self.guard {
            checksum::add(guard, frame, &bytes);
        }
    }

    #[inline(always)]
    fn set_departure(&self, frame: &mut [u8], sent: Time) {
        let timing = frame[self.at + probe::TIMING_AT..].first_chunk_mut().expect("it has a probe");
        let (old, new) = (*timing, probe::with_departure(*timing, Some(sent)));
        *timing = new;
        if let Some(guard) = &self.guard {
            // Adding a number's complement takes it out of the sum.
            checksum::add(guard, frame, [old.map(|byte| !byte), new].as_flattened());
        }
    }
}

pub struct Frames<'a> {
    generator: Box<dyn Generator + 'a>,
    /// Set if the sender may bypass the stage.
    pub plain: Option<PlainFlow<'a>>,
    /// A ring of rows, long enough for all that a sender holds back.
    stage: Vec<u8>,
    rows: std::ops::Range<usize>,
    stride: usize,
    reach: usize,
    next_row: usize,
    staged: Vec<StagedFrame>,
    untaken: std::ops::Range<usize>,
    slots: Vec<Option<ProbeSlot>>,
    /// What all probes say of their frames, if each is in its usual place and under no checksum.
    plain_contents: Option<Contents>,
    are_irregular: bool,
    sampling: Option<Sampling>,
    /// That of the job's first frame.
    pub probe: Probe,
    /// The largest size that may come.
    pub largest: usize,
    /// Why the frames ended early.
    pub failure: Option<Error>,
}

impl<'a> Frames<'a> {
    pub fn new(job: &'a SendJob, port: &PortInfo, share: QueueShare) -> Result<Frames<'a>> {
        let sampling = Sampling::of(job);
        let sizes = job.flows.iter().map(|flow| {
            let (_, largest) = values::bounds(&flow.sizes);
            largest as usize
        });
        let replayed = job.replay.as_ref().map(|replay| replay.playlist.largest);
        let largest = sizes.chain(replayed).fold(MIN_SIZE, usize::max);
        if largest > port.max_size {
            let PortInfo { name, max_size, .. } = port;
            return refuse!(
                "{name} sends frames of at most {max_size} bytes, not {largest}: lower --size or \
                 raise the MTU."
            );
        }
        let tag = job.tag.wrapping_add(share.index as u16);
        let (plain, generator): (_, Box<dyn Generator>) = match &job.replay {
            Some(replay) => (None, Box::new(Replay::new(replay, job, port)?)),
            None => {
                let flows = Flows::new(job, port, share, tag)?;
                (flows.plain().filter(|_| sampling.is_none()), Box::new(flows))
            }
        };
        let templates = job.flows.iter().map(|flow| flow.template.len());
        let templates = templates.chain(replayed.map(|_| largest - FCS_LEN));
        let reach = templates.chain(sampling.map(|_| PTP_UDP_LEN)).fold(SHORTEST, usize::max);
        let largest = if job.script.is_some() { port.max_size } else { largest };
        let widest = if job.script.is_some() { largest } else { reach };
        // An odd number of lines spreads the rows over the cache.
        let stride = (widest.max(reach).div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
        let paces =
            job.load.is_some() && matches!(job.method, RateMethod::Software { batches: false, .. });
        let at_a_time = if paces { AT_A_TIME_WHEN_PACING } else { AT_A_TIME };
        let len = (job.batch + 4 * at_a_time) * stride;
        let stage = vec![0; len + CACHE_LINE];
        let start = stage.as_ptr().align_offset(CACHE_LINE);
        let slot = |flow: &FlowJob| {
            let (at, guard) = (flow.probe_at?, flows::probe_guard(flow));
            Some(ProbeSlot { at, guard, contents: flows::contents(flow) })
        };
        let slots: Vec<_> = job.flows.iter().map(slot).collect();
        let contents = slots.first().copied().flatten().map(|first| first.contents);
        let is_plain = |slot: ProbeSlot| {
            slot.at == probe::START && slot.guard.is_none() && Some(slot.contents) == contents
        };
        let mut frames = Frames {
            generator,
            plain,
            stage,
            rows: start..start + len,
            stride,
            reach,
            next_row: start,
            staged: vec![StagedFrame::default(); at_a_time],
            untaken: 0..0,
            plain_contents: contents
                .filter(|_| slots.iter().all(|slot| slot.is_some_and(is_plain))),
            slots,
            are_irregular: false,
            sampling,
            probe: Probe {
                tag,
                sequence: job.first_sequence as u32,
                source: port.source,
                ..Probe::default()
            },
            largest,
            failure: None,
        };
        if frames.generator.needs_rehearsal() {
            for _ in 0..REHEARSED_FRAMES / at_a_time {
                frames.make_more();
            }
            frames.restart();
        }
        frames.failure.take().map_or(Ok(frames), Err)
    }

    #[inline(never)]
    fn make_more(&mut self) {
        let len = self.staged.len() * self.stride;
        if self.next_row + len > self.rows.end {
            self.next_row = self.rows.start;
        }
        let bytes = &mut self.stage[self.next_row..][..len];
        let mut rows = Rows { bytes, stride: self.stride, reach: self.reach, are_irregular: false };
        let made = match self
            .failure
            .take()
            .map_or_else(|| self.generator.make(&mut rows, &mut self.staged), Err)
        {
            Ok(made) => made,
            Err(error) => return self.failure = Some(error),
        };
        (self.reach, self.untaken) = (rows.reach, 0..made);
        if rows.are_irregular && !self.are_irregular {
            self.are_irregular = true;
            let all = self.slots.iter_mut().flatten().map(|slot| &mut slot.contents);
            all.chain(&mut self.plain_contents).for_each(|contents| contents.is_irregular = true);
        }
        for entry in &mut self.staged[..made] {
            entry.frame.row = self.next_row as u32;
            self.next_row += self.stride;
        }
    }

    /// As `take` until there are so many `frames`, for a sender that needs no times.
    #[inline]
    pub fn take_up_to(&mut self, count: usize, frames: &mut Vec<FrameRef>) {
        while frames.len() < count {
            if self.untaken.is_empty() {
                self.make_more();
            }
            let taken = &self.staged[self.untaken.clone()];
            let taken = &taken[..taken.len().min(count - frames.len())];
            if taken.is_empty() {
                return;
            }
            frames.extend(taken.iter().map(|entry| entry.frame));
            self.untaken.start += taken.len();
        }
    }

    #[inline(always)]
    fn number_in_probe(&self, sequence: u64) -> u32 {
        self.probe.sequence.wrapping_add(sequence as u32)
    }

    /// Makes `batch` these frames, numbered from `sequence` on.
    #[inline]
    pub fn fill(
        &self,
        batch: &mut Claimed,
        frames: &[FrameRef],
        sequence: u64,
        sent: Option<Time>,
        latch_lock: &LatchLock,
    ) {
        let frames = &frames[..batch.len()];
        if let (SHORTEST, Some(contents)) = (self.reach, self.plain_contents) {
            // What `put` does then, with all its choices made once.
            let len_of = |frame: &FrameRef| usize::from(frame.size) - FCS_LEN;
            let mut heads = batch.resized_heads::<SHORTEST>(frames.iter().map(len_of));
            let mut done = 0;
            while done < frames.len() {
                let sequence = self.number_in_probe(sequence + done as u64);
                let (mut run, room) = Run::from(Probe { sequence, sent, ..self.probe }, contents);
                for (frame, head) in
                    frames[done..frames.len().min(done + room)].iter().zip(&mut heads)
                {
                    head.copy_from_slice(&self.stage[frame.row as usize..][..SHORTEST]);
                    let changing = run.next(frame.flow, len_of(frame) - probe::END);
                    head[probe::START..][..changing.len()].copy_from_slice(&changing);
                }
                done += room;
            }
        } else {
            for (place, &frame) in frames.iter().enumerate() {
                self.put(batch, place, frame, sequence + place as u64, sent);
            }
        }
        self.ask_for_stamps(batch, frames, sequence, |nth| nth, latch_lock);
    }

    #[inline(always)]
    pub fn put(
        &self,
        batch: &mut Claimed,
        place: usize,
        frame: FrameRef,
        sequence: u64,
        sent: Option<Time>,
    ) {
        let len = usize::from(frame.size) - FCS_LEN;
        let (buffer, row) = (batch.resize(place, len), &self.stage[frame.row as usize..]);
        buffer[..SHORTEST].copy_from_slice(&row[..SHORTEST]);
        if self.reach > SHORTEST {
            let rest = SHORTEST..len.min(self.reach);
            buffer[rest.clone()].copy_from_slice(&row[rest]);
        }
        if let Some(Some(slot)) = self.slots.get(usize::from(frame.flow)) {
            let sequence = self.number_in_probe(sequence);
            let probe = Probe { flow: frame.flow, sequence, sent, ..self.probe };
            slot.write(buffer, self.reach, probe);
        }
    }

    /// Makes a buffer a filler of `len` bytes, with nothing of an earlier frame's headers or probe.
    #[inline(always)]
    pub fn put_filler(&self, batch: &mut Claimed, place: usize, head: &[u8; SHORTEST], len: usize) {
        let buffer = batch.resize(place, len.min(self.reach).max(SHORTEST));
        buffer[..SHORTEST].copy_from_slice(head);
        if buffer.len() > SHORTEST {
            buffer[SHORTEST..].fill(0);
        }
        batch.resize(place, len);
    }

    /// Gives frames that were filled with no departure theirs: the first leaves now.
    #[inline]
    pub fn stamp(
        &self,
        batch: &mut Claimed,
        frames: &[FrameRef],
        mut leaves: Time,
        wire: &WireTimes,
    ) {
        let disguises = self.sampling.is_some_and(|sampling| sampling.form.is_some());
        for (place, &frame) in frames[..batch.len()].iter().enumerate() {
            let slot = match disguises && batch.marks(place).has(Marks::STAMP) {
                true => Some(&ProbeSlot::PLAIN),
                false => self.slots.get(usize::from(frame.flow)).and_then(Option::as_ref),
            };
            if let Some(slot) = slot {
                slot.set_departure(batch.frame(place), leaves);
            }
            leaves += wire.of(frame);
        }
    }

    /// Makes probes for the NICs of some of `frames`, which are in `batch`. `place_of` finds the
    /// nth.
    #[inline]
    pub fn ask_for_stamps(
        &self,
        batch: &mut Claimed,
        frames: &[FrameRef],
        first: u64,
        place_of: impl Fn(usize) -> usize,
        latch_lock: &LatchLock,
    ) {
        let Some(sampling) = self.sampling.filter(|_| !self.probe.warm_up) else { return };
        for sequence in sampling
            .among(first..first + frames.len() as u64)
            .filter(|&probe| latch_lock.try_lock(probe))
        {
            let nth = (sequence - first) as usize;
            let (place, slot) = (place_of(nth), self.slots.get(usize::from(frames[nth].flow)));
            batch.mark(place, Marks::STAMP);
            if let (Some(form), Some(Some(slot))) = (sampling.form, slot) {
                self.disguise(batch, place, form, slot.at, sequence as u32);
            }
        }
    }

    fn disguise(&self, batch: &mut Claimed, place: usize, form: PtpForm, at: usize, sequence: u32) {
        let len = batch.frame(place).len();
        let frame =
            batch.resize(place, len.max(if form == PtpForm::Udp { PTP_UDP_LEN } else { 0 }));
        if form == PtpForm::Layer2 {
            // A moved probe comes back to the usual place, since its headers are gone.
            frame.copy_within(at..at + probe::LEN, probe::START);
            frame[SHORTEST..len.min(self.reach)].fill(0);
        } else if frame.len() > len {
            frame[len..].fill(0);
            lengthen_udp(frame);
        }
        form.disguise(frame, sequence);
    }
}

impl FrameSource for Frames<'_> {
    #[inline(always)]
    fn take(&mut self) -> Option<(Time, FrameRef)> {
        if self.untaken.is_empty() {
            self.make_more();
        }
        self.untaken.next().map(|next| (self.staged[next].at, self.staged[next].frame))
    }

    fn restart(&mut self) {
        self.untaken = 0..0;
        self.failure = self.failure.take().or(self.generator.restart().err());
    }

    fn change_rates(&mut self, unsent: &[(Time, FrameRef)], from: Time, rates_pps: &[f64]) {
        let untaken = &self.staged[std::mem::take(&mut self.untaken)];
        let all = unsent.iter().copied().chain(untaken.iter().map(|entry| (entry.at, entry.frame)));
        let all = Vec::from_iter(all.map(|(at, frame)| (at, usize::from(frame.flow))));
        if let Err(error) = self.generator.change_rates(&all, from, rates_pps) {
            self.failure = Some(error);
        }
    }
}

fn mean_wire_time(mean_size: f64, port: &PortInfo) -> Time {
    port.link_bps.map_or(Time::ZERO, |bps| wire_time(mean_size.round() as usize, bps))
}

/// Has the IPv4 and UDP headers of a frame that has grown say so.
fn lengthen_udp(frame: &mut [u8]) {
    const IP: std::ops::Range<usize> = 14..34;
    for (at, header) in [(IP.start + 2, IP.start), (IP.end + 4, IP.end)] {
        let length = (frame.len() - header) as u16;
        frame[at..][..2].copy_from_slice(&length.to_be_bytes());
    }
    settle_ipv4(&mut frame[IP]);
}
