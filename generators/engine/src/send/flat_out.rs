//! Sending as fast as the port takes frames: at its line rate, or at its limiter's.

use gaplab_driver::Result;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use super::Sender;
use crate::background::Background;

impl Sender<'_> {
    pub(super) fn flat_out(
        &mut self,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        let (limit, warm_up) = (self.job.limit, self.job.warm_up_ns);
        // Under a limiter, the ring holds a long time's frames, so a duration becomes a count.
        let frames_in = |time: Time| {
            self.job
                .load
                .as_ref()
                .map(|load| (time.nanos_f64() * load.rate_pps / 1e9).round() as u64)
        };
        let phases = [(true, u64::MAX, warm_up), (false, limit.count(), limit.duration())].map(
            |(warm_up, count, duration)| match frames_in(duration) {
                Some(frames) => (warm_up, count.min(frames), self.longest_run()),
                None => (warm_up, count, duration),
            },
        );
        for (warm_up, count, duration) in phases {
            self.frames.probe.warm_up = warm_up;
            self.flood(count, duration, clock, background)?;
        }
        Ok(())
    }

    fn flood(
        &mut self,
        count: u64,
        duration: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        let (start, is_limited) = (clock.now(), self.job.load.is_some());
        let (mut sent, mut now, mut progressed) = (0, start, start);
        // The first and the last time that a full port made room, with the count by then.
        let (mut was_full, mut steady) = (false, None::<[(Time, u64); 2]>);
        while sent < count
            && (is_limited || now - start < duration)
            && !self.must_end(now - start > duration)
        {
            let mut batch = self.queue.claim((count - sent).min(self.job.batch as u64) as usize);
            // On a wire the frames wait in the ring, so that the present is not their departure.
            let leaves = (!self.port.has_wire).then(|| clock.stamp());
            self.frames.fill(&mut batch, sent, leaves, &self.signals.gate);
            let claimed = batch.len();
            let taken = if claimed > 0 { self.queue.send(claimed)? } else { 0 };
            if taken == 0 {
                self.wait_for_port(progressed, clock, background)?;
                (was_full, now) = (true, clock.now());
                continue;
            }
            now = clock.now();
            if std::mem::take(&mut was_full) {
                steady.get_or_insert([(now, sent); 2])[1] = (now, sent);
            }
            (sent, progressed) = (sent + taken as u64, now);
            if !self.frames.probe.warm_up {
                // The ring takes the last frames before the wire has time for them.
                let on_the_wire =
                    if self.port.has_wire { self.wire_time * sent } else { Time::ZERO };
                (self.report.sent, self.report.elapsed_ns) = (sent, on_the_wire.max(now - start));
                self.signals.sent.set(sent);
            }
            // Whoever shares this core must keep up with what is sent.
            _ = (0..self.job.batch).all(|_| background.poll(clock));
        }
        if is_limited && !self.frames.probe.warm_up {
            self.flush(clock, background)?;
            self.report.elapsed_ns = match steady {
                Some([first, last]) if last.1 - first.1 > sent / 2 => {
                    (last.0 - first.0) * sent / (last.1 - first.1)
                }
                _ => clock.now() - start,
            };
        }
        Ok(())
    }
}
