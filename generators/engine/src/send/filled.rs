//! CRC-gap: keeps the port's queue full of frames and fillers, and lets the wire do the timing.

use gaplab_driver::{MAX_BATCH, Marks, Result};
use gaplab_ratecontrol::{FillerPlanner, Piece, Timetable, WireBacklog};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::FCS_LEN;
use gaplab_timestamping::filler;

use super::Sender;
use crate::background::Background;
use crate::frames::{HEAD, Head};
use crate::job::{FillerJob, FillerKind};

const FILLER_HEAD: usize = MAX_BATCH;

#[derive(Clone, Copy)]
struct Slot {
    head: u16,
    len: u16,
    marks: Marks,
}

/// One batch of pieces. Frames and fillers are both zeros past their heads, so a head and a length
/// make either, and the copying needs no branch that a random pattern would make unpredictable.
struct Planned {
    /// The frames' in order, and the filler's last.
    heads: [Head; MAX_BATCH + 1],
    /// When each frame is due.
    due: [Time; MAX_BATCH],
    slots: [Slot; MAX_BATCH],
    /// The wire position after each piece.
    ends: [u64; MAX_BATCH],
    len: usize,
    /// How many the port has taken, and how many frames were among them.
    taken: usize,
    frames_taken: usize,
    filler_marks: Marks,
}

impl Sender<'_> {
    pub(super) fn filled(
        &mut self,
        timetable: Timetable,
        fillers: &FillerJob,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        let link_bps = self.port.link_bps.expect("`new` has checked it");
        let mut planner =
            FillerPlanner::new(timetable, link_bps, self.job.frame.size(), fillers.shortest);
        let mut backlog = WireBacklog::new(link_bps, self.port.tx_depth);
        let (mut planned, start) = (self.nothing_planned(fillers.kind), clock.now());
        let (mut now, mut progressed, give_up) = (start, start, start + self.longest_run());
        self.report.pacing.get_or_insert_default();
        while !self.must_end(now > give_up) {
            if planned.taken == planned.len && !self.plan_more(&mut planned, &mut planner) {
                break;
            }
            let slots = &planned.slots[planned.taken..planned.len];
            let mut batch = self.queue.claim(slots.len());
            for (buffer, slot) in batch.heads::<HEAD>().zip(slots) {
                *buffer = planned.heads[usize::from(slot.head)].0;
            }
            let claimed = batch.len();
            for (index, slot) in slots[..claimed].iter().enumerate() {
                batch.resize(index, slot.len.into());
                batch.mark(index, slot.marks);
            }
            let places = || (0..claimed).filter(|&at| usize::from(slots[at].head) != FILLER_HEAD);
            let at_most = self.report.sent..self.report.sent + claimed as u64;
            self.frames.ask_for_stamps(
                &mut batch,
                at_most,
                |n| places().nth(n),
                &self.signals.gate,
            );
            let taken = if claimed > 0 { self.queue.send(claimed)? } else { 0 };
            if taken == 0 {
                backlog.found_full(now);
                self.wait_for_port(progressed, clock, background)?;
                now = clock.now();
                continue;
            }
            now = clock.now();
            progressed = now;
            backlog.handed_over(&planned.ends[planned.taken..][..taken], now);
            self.count_pieces(&mut planned, taken);
            (self.report.dry_spells, self.report.misplaced) =
                (backlog.dry_spells, planner.misplaced);
            background.poll(clock);
        }
        // A wire that never ran dry has kept the schedule to the byte.
        let behind = now - start - Time::from_ticks(8 * planner.wire_position(), link_bps);
        let lost = if backlog.dry_spells > 0 { behind.max(Time::ZERO) } else { Time::ZERO };
        self.report.elapsed_ns =
            self.report.pacing.map_or(lost, |pacing| pacing.intended_ns + lost);
        Ok(())
    }

    fn nothing_planned(&self, kind: FillerKind) -> Planned {
        let mut heads = [Head::of(self.frames.template()); MAX_BATCH + 1];
        heads[FILLER_HEAD] = Head::of(&match kind {
            FillerKind::BadFcs | FillerKind::ForeignMac => filler::foreign(self.port.mac),
            FillerKind::Pause => filler::pause(self.port.mac),
        });
        Planned {
            heads,
            due: [Time::ZERO; MAX_BATCH],
            slots: [Slot { head: 0, len: 0, marks: Marks::NONE }; MAX_BATCH],
            ends: [0; MAX_BATCH],
            len: 0,
            taken: 0,
            frames_taken: 0,
            filler_marks: if matches!(kind, FillerKind::BadFcs) {
                Marks::OWN_FCS
            } else {
                Marks::NONE
            },
        }
    }

    /// Returns whether there is more. A batch holds frames of one phase only.
    #[inline]
    fn plan_more(&mut self, planned: &mut Planned, planner: &mut FillerPlanner) -> bool {
        let Some(first) = planner.upcoming_frame() else { return false };
        let (marks, frame_len) = (planned.filler_marks, self.frames.template().len() as u16);
        let appended = if marks.has(Marks::OWN_FCS) { 0 } else { FCS_LEN };
        let (mut len, mut frames) = (0, 0);
        while len < self.job.batch
            && planner.upcoming_frame().is_some_and(|next| next.warm_up == first.warm_up)
        {
            planned.slots[len] = match planner.next().expect("a frame is upcoming") {
                Piece::Filler(size) => {
                    Slot { head: FILLER_HEAD as u16, len: (size - appended) as u16, marks }
                }
                Piece::Frame(due) => {
                    planned.due[frames] = due;
                    frames += 1;
                    Slot { head: frames as u16 - 1, len: frame_len, marks: Marks::NONE }
                }
            };
            planned.ends[len] = planner.wire_position();
            len += 1;
        }
        (planned.len, planned.taken, planned.frames_taken) = (len, 0, 0);
        self.frames.probe.warm_up = first.warm_up;
        self.frames.write(&mut planned.heads[..frames], first.sequence, None);
        true
    }

    #[inline]
    fn count_pieces(&mut self, planned: &mut Planned, taken: usize) {
        let slots = &planned.slots[planned.taken..][..taken];
        let frames = slots.iter().filter(|slot| usize::from(slot.head) != FILLER_HEAD).count();
        let due = &planned.due[planned.frames_taken..][..frames];
        (planned.taken, planned.frames_taken) =
            (planned.taken + taken, planned.frames_taken + frames);
        self.report.fillers += (taken - frames) as u64;
        if !self.frames.probe.warm_up {
            let pacing = self.report.pacing.get_or_insert_default();
            due.first().into_iter().chain(due.last()).for_each(|&due| pacing.add(due, due, 0));
            self.report.sent += frames as u64;
            self.signals.sent.set(self.report.sent);
        }
    }
}
