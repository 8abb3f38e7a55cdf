//! CRC-gap: keeps the port's queue full of frames and fillers, and lets the wire do the timing.

use gaplab_driver::{MAX_BATCH, Marks, Result};
use gaplab_protocol::job::FillerKind;
use gaplab_ratecontrol::{FillerPlanner, FrameRef, Piece, Timetable, WireBacklog};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::{FCS_LEN, WIRE_OVERHEAD};
use gaplab_timestamping::filler;

use super::{Sender, WireEnd};
use crate::background::Background;
use crate::frames::Frames;

/// A number of pieces, and how many of them are frames.
#[derive(Clone, Copy, Default, PartialEq)]
struct PieceCount {
    pieces: usize,
    frames: usize,
}

/// One batch of pieces. Frames and fillers are listed apart, so that writing them needs no branch
/// that a random pattern would make unpredictable.
struct PlannedBatch {
    frames: [FrameRef; MAX_BATCH],
    /// Each frame's place among the pieces, and when it is due.
    places: [usize; MAX_BATCH],
    due: [Time; MAX_BATCH],
    /// Each filler's place and size.
    fillers: [(usize, usize); MAX_BATCH],
    /// The wire position after each piece.
    ends: [u64; MAX_BATCH],
    planned: PieceCount,
    /// By the port.
    taken: PieceCount,
    first_sequence: u64,
    /// When the last frame that the port has taken was due, and where on the wire it began.
    previous: Option<(Time, u64)>,
}

impl PlannedBatch {
    /// Returns whether there is more. A batch holds frames of one phase only.
    #[inline]
    fn plan(&mut self, planner: &mut FillerPlanner<Frames>, most: usize) -> bool {
        let Some(first) = planner.upcoming_frame() else { return false };
        let (mut len, mut frames) = (0, 0);
        while len < most
            && planner.upcoming_frame().is_some_and(|next| next.warm_up == first.warm_up)
        {
            match planner.next().expect("a frame is upcoming") {
                Piece::Filler(size) => self.fillers[len - frames] = (len, size),
                Piece::Frame(next) => {
                    (self.frames[frames], self.places[frames]) = (next.frame, len);
                    self.due[frames] = next.departure.at;
                    frames += 1;
                }
            }
            self.ends[len] = planner.wire_position();
            len += 1;
        }
        self.planned = PieceCount { pieces: len, frames };
        self.taken = PieceCount::default();
        self.first_sequence = first.sequence;
        planner.timetable.source.probe.warm_up = first.warm_up;
        true
    }

    /// The frames and the fillers among the next so many pieces.
    #[inline]
    fn among(&self, pieces: usize) -> [std::ops::Range<usize>; 2] {
        let PieceCount { pieces: first, frames } = self.taken;
        let end = first + pieces;
        let last = self.places[..self.planned.frames].partition_point(|&place| place < end);
        [frames..last, first - frames..end - last]
    }
}

impl Sender<'_> {
    pub(super) fn filled(
        &mut self,
        timetable: Timetable<Frames>,
        kind: FillerKind,
        shortest: usize,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Option<WireEnd>> {
        let link_bps = self.port.link_bps.expect("`new` has checked it");
        let mut planner = FillerPlanner::new(timetable, link_bps, shortest);
        let mut backlog = WireBacklog::new(link_bps, self.port.tx_depth);
        let (head, marks, appended) = match kind {
            FillerKind::BadFcs => (filler::foreign(self.port.mac), Marks::OWN_FCS, 0),
            FillerKind::ForeignMac => (filler::foreign(self.port.mac), Marks::NONE, FCS_LEN),
            FillerKind::Pause => (filler::pause(self.port.mac), Marks::NONE, FCS_LEN),
        };
        let mut plan = PlannedBatch {
            frames: [FrameRef::default(); MAX_BATCH],
            places: [0; MAX_BATCH],
            due: [Time::ZERO; MAX_BATCH],
            fillers: [(0, 0); MAX_BATCH],
            ends: [0; MAX_BATCH],
            planned: PieceCount::default(),
            taken: PieceCount::default(),
            first_sequence: 0,
            previous: None,
        };
        let start = clock.now();
        let (mut now, mut progressed, give_up) = (start, start, start + self.longest_run());
        let (mut first_handed_over, mut handed_over) = (None, 0);
        self.report.pacing.get_or_insert_default();
        while !self.must_end(now > give_up) {
            if plan.taken == plan.planned {
                if self.has_new_rate(planner.timetable.source.probe.warm_up) {
                    self.apply_new_rate(|rates| planner.change_rates(rates));
                }
                if !plan.plan(&mut planner, self.job.batch) {
                    break;
                }
            }
            let (source, first) = (&*planner.timetable.source, plan.taken.pieces);
            let mut batch = self.queue.claim(plan.planned.pieces - first);
            let claimed = batch.len();
            let [frames, fillers] = plan.among(claimed);
            for &(place, size) in &plan.fillers[fillers] {
                source.put_filler(&mut batch, place - first, &head, size - appended);
                batch.mark(place - first, marks);
            }
            let sequence = plan.first_sequence + frames.start as u64;
            let (places, frames) = (&plan.places[frames.clone()], &plan.frames[frames]);
            for ((place, &frame), sequence) in places.iter().zip(frames).zip(sequence..) {
                source.put(&mut batch, place - first, frame, sequence, None);
            }
            source.ask_for_stamps(
                &mut batch,
                frames,
                sequence,
                |nth| places[nth] - first,
                &self.direction.latch_lock,
            );
            let taken = if claimed > 0 { self.queue.send(claimed)? } else { 0 };
            if taken == 0 {
                backlog.found_full(now);
                self.wait_for_port(progressed, clock, background)?;
                now = clock.now();
                continue;
            }
            now = clock.now();
            (progressed, handed_over) = (now, plan.ends[first + taken - 1]);
            first_handed_over.get_or_insert(now);
            backlog.handed_over(&plan.ends[first..][..taken], now);
            self.count_pieces(&mut plan, taken, source.probe.warm_up);
            (self.report.dry_spells, self.report.misplaced) =
                (backlog.dry_spells, planner.misplaced);
            background.poll(clock);
        }
        // A wire that never ran dry has kept the schedule to the byte, if it is as fast as it says.
        self.report.elapsed_ns = self.report.pacing.map_or(Time::ZERO, |pacing| pacing.intended_ns);
        let on_the_wire = Time::from_ticks(8 * handed_over, link_bps);
        Ok(Some(WireEnd {
            not_before: backlog.busy_until().unwrap_or(start),
            trial_share: self.report.elapsed_ns.nanos_f64() / on_the_wire.nanos_f64().max(1.0),
            ..WireEnd::due_at(first_handed_over.unwrap_or(start) + on_the_wire)
        }))
    }

    #[inline]
    fn count_pieces(&mut self, plan: &mut PlannedBatch, taken: usize, warm_up: bool) {
        let [frames, fillers] = plan.among(taken);
        plan.taken = PieceCount { pieces: plan.taken.pieces + taken, frames: frames.end };
        self.report.fillers += fillers.len() as u64;
        if !warm_up {
            let (pacing, due) =
                (self.report.pacing.get_or_insert_default(), &plan.due[frames.clone()]);
            if let (Some(&first), Some(&last)) = (due.first(), due.last()) {
                pacing.add(first, first, 0);
                pacing.add(last, last, 0);
            }
            self.count_sent(&plan.frames[frames.clone()]);
            self.live_sent.set(self.report.sent);
            if self.measures_gaps() {
                self.count_gaps_on_the_wire(plan, frames);
            }
        }
    }

    fn count_gaps_on_the_wire(&mut self, plan: &mut PlannedBatch, frames: std::ops::Range<usize>) {
        let byte_time = Time::from_ticks(8, self.port.link_bps.expect("`new` has checked it"));
        for frame in frames {
            let wire_size = u64::from(plan.frames[frame].size) + WIRE_OVERHEAD as u64;
            let (due, start) = (plan.due[frame], plan.ends[plan.places[frame]] - wire_size);
            if let Some((due_before, start_before)) = plan.previous.replace((due, start)) {
                self.count_gap(due - due_before, byte_time * (start - start_before));
            }
        }
    }
}
