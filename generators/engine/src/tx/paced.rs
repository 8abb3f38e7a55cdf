//! Software pacing: spin until each frame's deadline, and then hand it to the port.

use std::ops::Range;

use arrayvec::ArrayVec;
use gaplab_driver::{MAX_BATCH, Result};
use gaplab_ratecontrol::{
    Departure, FrameRef, Load, Pattern, ScheduledFrame, Timetable, quietest_phase,
};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use super::{LEAD_IN, Role, Sender, WireEnd};
use crate::background::Background;
use crate::frames::Frames;
use crate::stall_log::{Kind, STALL, StallWatch};

/// Other work is done after this many frames, however close the deadlines are.
const MAX_FRAMES_UNPOLLED: u32 = 32;
/// The standby's send is slow, since its caches are cold. So it leaves small delays alone.
const STANDBY_DELAY: Time = Time::from_nanos(700);
/// Several of the slowest timer ticks.
const LISTENING: Time = Time::from_millis(60);

/// Frames that go to the port in one call.
#[derive(Default)]
struct Group {
    frames: ArrayVec<FrameRef, MAX_BATCH>,
    /// The intended gap before each but the first.
    inner_gaps: ArrayVec<Time, MAX_BATCH>,
}

impl Group {
    /// Its frames as the timetable gave them, of which `head` is the first.
    #[cold]
    fn scheduled(&self, head: ScheduledFrame) -> Vec<ScheduledFrame> {
        let (mut all, mut last) = (vec![head], head);
        for (&frame, &gap) in self.frames[1..].iter().zip(&self.inner_gaps) {
            let departure = Departure { at: last.departure.at + gap, gap };
            last = ScheduledFrame { departure, sequence: last.sequence + 1, frame, ..head };
            all.push(last);
        }
        all
    }
}

/// The last frame that this core has sent.
#[derive(Clone, Copy)]
struct Previous {
    /// The number of the group after it.
    next_group: u32,
    left: Time,
    /// When a wire has room for the next.
    wire_free: Time,
}

impl Sender<'_> {
    pub(super) fn paced(
        &mut self,
        mut timetable: Timetable<Frames>,
        catch_up: f64,
        batches: bool,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Option<WireEnd>> {
        let shared = (self.role != Role::Alone).then_some(&self.direction.schedule);
        let start = self.agree_on_start(clock);
        let own_start = start + if self.role == Role::Standby { STANDBY_DELAY } else { Time::ZERO };
        let (mut pacer, give_up) = (self.pacer(catch_up), start + self.longest_run());
        let (mut now, mut quickest_send, mut unpolled) = (clock.now(), Time::NEVER, 0);
        self.report.pacing.get_or_insert_default();
        let mut next = Group::default();
        let mut previous = Previous { next_group: 0, left: start, wire_free: start };
        for number in (0..=u32::MAX).cycle() {
            // Two cores must agree on the groups, so theirs cannot depend on the time.
            let overdue = if batches && shared.is_none() { now - start } else { -Time::NEVER };
            let Some((head, last)) = self.next_group(&mut timetable, overdue, &mut next) else {
                break;
            };
            let (group, frames) = (&next.frames, next.frames.len());
            let position = shared.map(|shared| shared.position(self.role));
            if let Some(position) = position {
                if position.group() != number {
                    continue;
                }
                pacer.debt = position.debt();
            }
            let (deadline, late_before) = (pacer.deadline(head.departure), pacer.debt);

            unpolled += 1;
            let quiet_from = own_start + deadline - background.margin();
            let mut stalls = StallWatch::since(now, clock);
            while (now < quiet_from || unpolled > MAX_FRAMES_UNPOLLED)
                && !self.state.is_stopped()
                && !self.has_new_rate(head.warm_up)
            {
                if !background.poll(clock) {
                    clock.idle(quiet_from.min(background.next_work()));
                }
                now = clock.now();
                stalls.check(now, head.sequence, &mut self.log, clock);
                unpolled = 0;
            }
            if self.must_end(now > give_up) {
                break;
            }

            if self.has_new_rate(head.warm_up) {
                let (unsent, on_schedule) = (next.scheduled(head), now - start - pacer.debt);
                self.apply_new_rate(|rates| timetable.change_rates(&unsent, on_schedule, rates));
                previous.next_group = number.wrapping_add(1);
                continue;
            }

            let source = &mut *timetable.source;
            source.probe.warm_up = head.warm_up;
            let mut batch = self.queue.claim(frames);
            source.fill(&mut batch, group, head.sequence, None, &self.direction.latch_lock);
            let free_from = now.max(own_start + deadline);
            now = clock.spin_until(own_start + deadline);
            let caught_up = pacer.departed(
                if batches { last } else { head.departure },
                deadline,
                now - own_start,
            );
            let stalled = now - free_from;
            if shared.zip(position).is_none_or(|(shared, seen)| shared.claim(seen, pacer.debt)) {
                source.stamp(&mut batch, group, clock.stamp(), &self.wire);
                let (claimed, mut handed_over) = (batch.len(), now);
                let sent = if claimed > 0 { self.queue.send(claimed)? } else { 0 };
                if sent < frames {
                    let sequence = head.sequence + sent as u64;
                    now =
                        self.send_rest(source, &group[sent..], sequence, now, clock, background)?;
                    handed_over = if sent == 0 { now } else { handed_over };
                }
                self.count_departure(head, group, last.at, now - start, late_before, clock);
                self.count_pacing(head, frames, caught_up);
                let took = clock.now() - now;
                now += took;
                if previous.next_group != number {
                    // The other core has sent since. Its debt says when.
                    let its_start =
                        if self.role == Role::First { start + STANDBY_DELAY } else { start };
                    let left = its_start + head.departure.at - head.departure.gap + late_before;
                    previous = Previous { left, wire_free: left, ..previous };
                }
                previous.next_group = number.wrapping_add(1);
                self.follow_group(head, &next, handed_over..now, &mut previous);
                quickest_send = quickest_send.min(took);
                if took > quickest_send * (2 * frames as u64) + STALL {
                    self.log.add(Kind::SlowSend, head.sequence, took, clock);
                }
            }
            if stalled > STALL {
                self.log.add_earlier(
                    Kind::Stall,
                    head.sequence,
                    stalled,
                    now - free_from - stalled,
                    clock,
                );
            }
        }
        Ok(Some(WireEnd::due_at(previous.wire_free)))
    }

    /// Works out when each frame of a group left during its send `call`, and counts their gaps.
    #[inline]
    fn follow_group(
        &mut self,
        head: ScheduledFrame,
        group: &Group,
        call: Range<Time>,
        previous: &mut Previous,
    ) {
        let took = call.end - call.start;
        if !head.warm_up {
            self.report.in_send_calls_ns += took;
        }
        let counts = self.measures_gaps() && !head.warm_up;
        let mut leave =
            |sender: &mut Self, frame: FrameRef, intended: Option<Time>, ready: Time| {
                let left = ready.max(previous.wire_free);
                if let Some(intended) = intended.filter(|_| counts) {
                    sender.count_gap(intended, left - previous.left);
                }
                let on_the_wire =
                    if sender.port.has_wire { sender.wire.of(frame) } else { Time::ZERO };
                (previous.left, previous.wire_free) = (left, left + on_the_wire);
            };
        leave(self, group.frames[0], (head.sequence > 0).then_some(head.departure.gap), call.start);
        if !group.inner_gaps.is_empty() {
            let (step, mut ready) = (took / group.frames.len() as u64, call.start);
            for (&frame, &gap) in group.frames[1..].iter().zip(&group.inner_gaps) {
                ready += step;
                leave(self, frame, Some(gap), ready);
            }
        }
    }

    fn agree_on_start(&self, clock: &impl Clock) -> Time {
        let start = &self.direction.schedule.start;
        while self.role == Role::Standby && start.get().is_none() && !self.state.is_stopped() {
            std::hint::spin_loop();
        }
        let is_even = |load: &&Load| load.pattern == Pattern::Cbr && !clock.is_virtual();
        let gap = self
            .job
            .load
            .as_ref()
            .filter(is_even)
            .map(|load| Time::from_nanos_f64(1e9 / load.rate_pps));
        // Other queues would sleep through the listening, and wake too late.
        let gap = gap.filter(|_| self.share.count == 1);
        *start.get_or_init(|| match gap.filter(|gap| (STALL..=LEAD_IN).contains(gap)) {
            Some(gap) => quiet_start(gap, clock),
            None => clock.now() + LEAD_IN,
        })
    }

    /// The next frame, and with it those that are `overdue` or follow it back to back, which only
    /// a wire can space. Returns the first, and the last one's departure.
    #[inline]
    fn next_group(
        &self,
        timetable: &mut Timetable<Frames>,
        overdue: Time,
        group: &mut Group,
    ) -> Option<(ScheduledFrame, Departure)> {
        let first = timetable.next()?;
        let mut last = first;
        group.frames.clear();
        group.inner_gaps.clear();
        group.frames.push(first.frame);
        while let Some(next @ ScheduledFrame { departure, warm_up, .. }) = timetable.upcoming() {
            let follows = self.port.has_wire && departure.gap <= self.wire.of(last.frame);
            if group.frames.len() == self.job.batch
                || warm_up != first.warm_up
                || !(follows || departure.at <= overdue)
            {
                break;
            }
            timetable.next();
            group.frames.push(next.frame);
            group.inner_gaps.push(departure.gap);
            last = next;
        }
        Some((first, last.departure))
    }

    #[inline]
    fn count_pacing(&mut self, head: ScheduledFrame, frames: usize, caught_up: bool) {
        if let Some(pacing) = self.report.pacing.as_mut().filter(|_| !head.warm_up) {
            pacing.caught_up += u64::from(caught_up);
            self.report.covered += if self.role == Role::Standby { frames as u64 } else { 0 };
        }
    }

    /// Sends the frames of a group for which the port had no room. Returns when the last left.
    #[cold]
    fn send_rest(
        &mut self,
        source: &Frames,
        mut rest: &[FrameRef],
        mut sequence: u64,
        since: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Time> {
        while !rest.is_empty() {
            self.wait_for_port(since, clock, background)?;
            let mut batch = self.queue.claim(rest.len());
            source.fill(&mut batch, rest, sequence, None, &self.direction.latch_lock);
            source.stamp(&mut batch, rest, clock.stamp(), &self.wire);
            let claimed = batch.len();
            let sent = if claimed > 0 { self.queue.send(claimed)? } else { 0 };
            (rest, sequence) = (&rest[sent..], sequence + sent as u64);
        }
        Ok(clock.now())
    }
}

/// Listens to this core's stalls for a moment, and picks a start that keeps frames clear of them.
fn quiet_start(gap: Time, clock: &impl Clock) -> Time {
    let (origin, mut stalls) = (clock.now(), ArrayVec::<_, 256>::new());
    let mut before = Time::ZERO;
    while before < LISTENING && !stalls.is_full() {
        let now = clock.now() - origin;
        if now - before > STALL {
            stalls.push(before..now);
        }
        before = now;
    }
    let first = origin + quietest_phase(&stalls, gap);
    first + gap * ((clock.now() + LEAD_IN - first).steps_of(gap) + 1) as u64
}
