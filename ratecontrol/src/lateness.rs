//! How far behind its schedule a sender was, as a line through few points.
//!
//! While the line falls, the sender is catching up, and offers more than it was asked to.

use gaplab_timestamping::Time;

/// A frame's number, and how late it left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatenessPoint {
    pub sequence: u64,
    pub lateness: Time,
}

/// The straight stretch since the last point that was given out.
#[derive(Clone, Copy)]
struct Stretch {
    from: LatenessPoint,
    latest: LatenessPoint,
    /// The slopes, in ns for each frame, that pass near all frames of the stretch.
    slopes: (f64, f64),
}

impl Stretch {
    fn at(point: LatenessPoint) -> Stretch {
        Stretch { from: point, latest: point, slopes: (f64::NEG_INFINITY, f64::INFINITY) }
    }

    /// None if the line to `point` would pass further than `tolerance` from an earlier frame.
    fn extended(self, point: LatenessPoint, tolerance: Time) -> Option<Stretch> {
        let frames = (point.sequence - self.from.sequence) as f64;
        let slope = (point.lateness - self.from.lateness).nanos_f64() / frames;
        let (play, (least, most)) = (tolerance.nanos_f64() / frames, self.slopes);
        let slopes = (least.max(slope - play), most.min(slope + play));
        (least..=most).contains(&slope).then_some(Stretch { latest: point, slopes, ..self })
    }
}

#[derive(Default)]
pub struct LatenessCurve {
    /// None while the sender is on time.
    stretch: Option<Stretch>,
}

impl LatenessCurve {
    /// Whether a frame that left so late needs `add`.
    #[inline]
    pub fn concerns(&self, lateness: Time, threshold: Time) -> bool {
        lateness > threshold || self.stretch.is_some()
    }

    /// An episode begins above `threshold`, and ends with a point of zero at a quarter of that,
    /// which is also how well the line fits. `before` is the lateness of the frame before.
    #[cold]
    pub fn add(
        &mut self,
        point: LatenessPoint,
        before: Time,
        threshold: Time,
        mut give: impl FnMut(LatenessPoint),
    ) {
        let tolerance = threshold / 4;
        let Some(stretch) = self.stretch else {
            if let Some(previous) = point.sequence.checked_sub(1) {
                let lateness = if before > threshold { before } else { Time::ZERO };
                give(LatenessPoint { sequence: previous, lateness });
            }
            give(point);
            self.stretch = Some(Stretch::at(point));
            return;
        };
        let has_ended = point.lateness <= tolerance;
        let point = if has_ended { LatenessPoint { lateness: Time::ZERO, ..point } } else { point };
        self.stretch = stretch.extended(point, tolerance).or_else(|| {
            give(stretch.latest);
            Stretch::at(stretch.latest).extended(point, tolerance)
        });
        if has_ended {
            self.finish(give);
        }
    }

    /// Gives the last point of an episode that is still going on.
    pub fn finish(&mut self, mut give: impl FnMut(LatenessPoint)) {
        if let Some(stretch) = self.stretch.take().filter(|last| last.latest != last.from) {
            give(stretch.latest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points_of(lateness_us: impl IntoIterator<Item = i64>) -> Vec<(u64, i64)> {
        let (mut curve, mut points) = (LatenessCurve::default(), Vec::new());
        let (threshold, mut before) = (Time::from_micros(4), Time::ZERO);
        let mut give =
            |LatenessPoint { sequence, lateness }| points.push((sequence, lateness.nanos() / 1000));
        for (sequence, lateness) in (0..).zip(lateness_us.into_iter().map(Time::from_micros)) {
            if curve.concerns(lateness, threshold) {
                curve.add(LatenessPoint { sequence, lateness }, before, threshold, &mut give);
            }
            before = lateness;
        }
        curve.finish(give);
        points
    }

    #[test]
    fn a_stall_and_its_steady_catch_up_take_three_points() {
        let lateness = [0, 3, 0].into_iter().chain((0..=100).rev().map(|n| 10 * n)).chain([0, 2]);
        assert_eq!(points_of(lateness), [(2, 0), (3, 1_000), (103, 0)]);
    }

    #[test]
    fn a_second_stall_bends_the_line_and_an_open_end_is_kept() {
        let points = points_of([90, 80, 70, 500, 490, 480]);
        assert_eq!(points, [(0, 90), (2, 70), (3, 500), (5, 480)]);
    }
}
