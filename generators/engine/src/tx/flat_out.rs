//! Sending as fast as the port takes frames: at its line rate, or at its limiter's.

use std::collections::VecDeque;

use gaplab_driver::{MAX_BATCH, Result};
use gaplab_ratecontrol::FrameSource;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::{FCS_LEN, WIRE_OVERHEAD};
use gaplab_timestamping::probe::Probe;

use super::{Sender, WireEnd};
use crate::background::Background;
use crate::frames::Frames;

/// A port that takes nothing in so much of a run's end, or in its second half, is not just slow.
const BLOCKED_AT_THE_END: Time = Time::from_millis(100);

/// The bytes that have left a full ring. A limiter keeps bytes, and the sizes may differ.
struct RingContents {
    sizes: VecDeque<u16>,
    depth: usize,
    bytes_gone: u64,
}

impl RingContents {
    fn add(&mut self, sizes: impl Iterator<Item = u16>) {
        self.sizes.extend(sizes);
        let gone = self.sizes.drain(..self.sizes.len().saturating_sub(self.depth));
        self.bytes_gone += gone.map(u64::from).sum::<u64>();
    }
}

/// A moment at which a full port made room.
#[derive(Clone, Copy)]
struct RoomMade {
    at: Time,
    bytes_gone: u64,
}

impl Sender<'_> {
    pub(super) fn flat_out(
        &mut self,
        frames: &mut Frames,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Option<WireEnd>> {
        let (limit, warm_up) = (self.job.limit, self.job.warm_up_ns);
        // Under a limiter, the ring holds a long time's frames, so a duration becomes a count.
        let frames_in = |time: Time| {
            self.job.load.as_ref().map(|load| {
                self.share.part_of((time.nanos_f64() * load.rate_pps / 1e9).round() as u64)
            })
        };
        let phases = [(true, u64::MAX, warm_up), (false, self.count(), limit.duration())].map(
            |(warm_up, count, duration)| match frames_in(duration) {
                Some(frames) => (warm_up, count.min(frames), self.longest_run()),
                None => (warm_up, count, duration),
            },
        );
        let (mut start, depth) = (Time::ZERO, self.port.tx_depth);
        let mut ring = RingContents {
            sizes: VecDeque::with_capacity(depth + MAX_BATCH),
            depth,
            bytes_gone: 0,
        };
        for (warm_up, count, duration) in phases {
            frames.probe.warm_up = warm_up;
            start = self.flood(frames, count, duration, &mut ring, clock, background)?;
            if warm_up && self.job.warm_up_ns > Time::ZERO {
                frames.restart();
            }
        }
        let end = WireEnd::due_at(start + self.report.elapsed_ns);
        // A limiter's rate is measured as it goes.
        Ok(self.job.load.is_none().then_some(WireEnd { began_full: warm_up > Time::ZERO, ..end }))
    }

    /// Returns when it began.
    fn flood(
        &mut self,
        frames: &mut Frames,
        count: u64,
        duration: Time,
        ring: &mut RingContents,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Time> {
        let (start, is_limited) = (clock.now(), self.job.load.is_some());
        let (mut sent, mut now, mut progressed) = (0, start, start);
        // The first and the last time that a full port made room.
        let (mut was_full, mut steady) = (false, None::<[RoomMade; 2]>);
        let (mut waiting, mut blocked) = (Vec::with_capacity(MAX_BATCH), Time::ZERO);
        while sent < count
            && (is_limited || now - start < duration)
            && !self.must_end(now - start > duration)
        {
            let mut wanted = (count - sent).min(self.job.batch as u64) as usize;
            if frames.plain.is_none() {
                frames.take_up_to(wanted, &mut waiting);
                wanted = waiting.len();
            }
            if wanted == 0 {
                break;
            }
            let mut batch = self.queue.claim(wanted);
            // On a wire the frames wait in the ring, so that the present is not their departure.
            let leaves = (!self.port.has_wire).then(|| clock.stamp());
            match &mut frames.plain {
                Some(plain) => plain.fill(&mut batch, Probe { sent: leaves, ..frames.probe }, sent),
                None => frames.fill(&mut batch, &waiting, sent, leaves, &self.direction.latch_lock),
            }
            let claimed = batch.len();
            let taken = if claimed > 0 { self.queue.send(claimed)? } else { 0 };
            if taken == 0 {
                blocked = now - progressed;
                self.wait_for_port(progressed, clock, background)?;
                (was_full, now) = (true, clock.now());
                continue;
            }
            now = clock.now();
            if std::mem::take(&mut was_full) {
                let mark = RoomMade { at: now, bytes_gone: ring.bytes_gone };
                steady.get_or_insert([mark; 2])[1] = mark;
            }
            (sent, progressed) = (sent + taken as u64, now);
            match &frames.plain {
                _ if frames.probe.warm_up => {}
                Some(plain) => {
                    self.report.sent = sent;
                    self.flows[0].sent.set(sent);
                    self.flows[0].bytes.set(sent * (plain.template.len() + FCS_LEN) as u64);
                }
                None => self.count_sent(&waiting[..taken]),
            }
            if is_limited {
                match &frames.plain {
                    Some(plain) => {
                        ring.bytes_gone += (taken * (plain.template.len() + FCS_LEN)) as u64
                    }
                    None => ring.add(waiting[..taken].iter().map(|frame| frame.size)),
                }
            }
            waiting.drain(..taken.min(waiting.len()));
            self.live_sent.set(self.report.sent);
            // Whoever shares this core must keep up with what is sent.
            for _ in 0..self.job.batch {
                if !background.poll(clock) {
                    break;
                }
            }
        }
        if was_full && (blocked > BLOCKED_AT_THE_END || blocked > duration / 2) && !is_limited {
            self.report.elapsed_ns = now - start;
            return self.blocked();
        }
        // The ring takes the last frames before the wire has time for them.
        let bytes =
            self.flows.iter().map(|flow| flow.bytes.get() + flow.sent.get() * WIRE_OVERHEAD as u64);
        let link_bps = self.port.link_bps.filter(|_| self.port.has_wire);
        let on_the_wire =
            link_bps.map_or(Time::ZERO, |bps| Time::from_ticks(8 * bytes.sum::<u64>(), bps));
        self.report.elapsed_ns =
            if frames.probe.warm_up { Time::ZERO } else { on_the_wire.max(progressed - start) };
        if is_limited && !frames.probe.warm_up {
            self.flush(clock, background)?;
            let bytes: u64 = self.flows.iter().map(|flow| flow.bytes.get()).sum();
            self.report.elapsed_ns = match steady {
                Some([first, last]) if last.bytes_gone - first.bytes_gone > bytes / 2 => {
                    let scale = bytes as f64 / (last.bytes_gone - first.bytes_gone) as f64;
                    Time::from_nanos_f64((last.at - first.at).nanos_f64() * scale)
                }
                _ => clock.now() - start,
            };
        }
        Ok(start)
    }
}
