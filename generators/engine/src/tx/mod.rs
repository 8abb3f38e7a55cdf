//! The sender. Each way of keeping to the schedule is a loop in a file of its own.

mod filled;
mod flat_out;
mod launched;
mod paced;
mod rate;
mod record;
mod result;
mod standby;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

use gaplab_driver::{MAX_BATCH, PortInfo, Result, TxQueue, fail, refuse};
use gaplab_protocol::job::{FILLER_SIZES, RateMethod, SendJob};
use gaplab_protocol::report::{Ending, FlowReport, SendReport};
use gaplab_ratecontrol::{
    FillerPlanner, FrameRef, FrameSource, GapDistance, LatenessCurve, LatenessPoint, Pacer,
    QueueShare, ScheduledFrame, Timetable, WireTimes,
};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::FCS_LEN;

use crate::background::Background;
use crate::frames::Frames;
use crate::stall_log::{Kind, Log, STALL};
use crate::state::{Counter, DirectionState, JobState, lock};
pub(crate) use rate::RateRequests;
pub(crate) use record::Recording;
pub use result::SenderResult;
pub use standby::Role;
pub(crate) use standby::SharedSchedule;
use wire::WireEnd;

/// Time to settle between `start` and the first departure.
const LEAD_IN: Time = Time::from_millis(1);
const BLOCKED_LIMIT: Time = Time::from_seconds(3);
/// A sender that lags gets a tenth of its duration extra, and this.
const OVERRUN_GRACE: Time = Time::from_millis(100);

/// What one core has sent of one flow.
#[derive(Default)]
pub(crate) struct SentFlow {
    pub sent: Counter,
    /// With each frame's FCS.
    bytes: Counter,
}

/// Which of a job's senders this is.
#[derive(Clone, Copy)]
pub struct SenderSetup {
    pub role: Role,
    pub direction: usize,
    pub share: QueueShare,
}

impl SenderSetup {
    pub const ONLY: SenderSetup =
        SenderSetup { role: Role::Alone, direction: 0, share: QueueShare::ONLY };
}

/// What the log's curve of lateness is made from.
#[derive(Default)]
struct Lateness {
    curve: LatenessCurve,
    /// A smaller delay is no episode.
    threshold: Time,
    /// Its catch-up may have left a queue in the device, which the first frames then meet.
    most_in_warm_up: Time,
}

pub struct Sender<'a> {
    job: &'a SendJob,
    port: &'a PortInfo,
    queue: &'a mut dyn TxQueue,
    state: &'a JobState,
    direction: &'a DirectionState,
    /// The queue's, which a standby shares.
    live_sent: &'a Counter,
    role: Role,
    share: QueueShare,
    /// Until it runs.
    frames: Option<Frames<'a>>,
    wire: WireTimes,
    late_after: Time,
    lateness: Lateness,
    /// The start of a wait for the port that has reached its limit.
    overdue_since: Option<Time>,
    flows: Arc<[SentFlow]>,
    distance: Option<GapDistance>,
    log: Log,
    report: SendReport,
    /// Known before the start, where there are fillers.
    pub misplaced_share: Option<f64>,
}

impl<'a> Sender<'a> {
    pub fn new(
        job: &'a SendJob,
        port: &'a PortInfo,
        queue: &'a mut dyn TxQueue,
        state: &'a JobState,
        SenderSetup { role, direction, share }: SenderSetup,
    ) -> Result<Sender<'a>> {
        if !(1..=MAX_BATCH).contains(&job.batch) {
            return refuse!("A batch of {} is out of range: give 1 to {MAX_BATCH}.", job.batch);
        }
        let mut frames = Frames::new(job, port, share)?;
        let threshold = lateness_threshold(job.load.as_ref().map(|load| load.rate_pps), share);
        let direction = &state.directions[direction];
        let mut sender = Sender {
            job,
            port,
            queue,
            state,
            direction,
            live_sent: &direction.tx[share.index].sent,
            role,
            share,
            frames: None,
            wire: WireTimes::new(port.link_bps),
            late_after: job.late_after_ns,
            lateness: Lateness { threshold, ..Lateness::default() },
            overdue_since: None,
            flows: Arc::default(),
            distance: None,
            log: Log::of_sender(job.log.is_some()),
            report: SendReport::default(),
            misplaced_share: None,
        };
        if let (&RateMethod::CrcGap { shortest, .. }, Some(_)) = (&job.method, &job.load) {
            let Some(link_bps) = port.link_bps.filter(|_| FILLER_SIZES.contains(&shortest)) else {
                return refuse!(
                    "Fillers need a link speed, and a shortest size of {} to {} bytes.",
                    FILLER_SIZES.start(),
                    FILLER_SIZES.end()
                );
            };
            let planner = FillerPlanner::new(sender.timetable(&mut frames), link_bps, shortest);
            sender.misplaced_share = Some(planner.forecast());
            frames.restart();
        }
        if job.keeps_times() {
            frames.plain = None;
        }
        let zeros = vec![0; frames.largest - FCS_LEN];
        sender.queue.prefill(frames.plain.as_ref().map_or(&zeros, |plain| &plain.template));
        sender.frames = Some(frames);
        Ok(sender)
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// This queue's part of the job's limit.
    fn count(&self) -> u64 {
        self.job.limit.count.map_or(u64::MAX, |count| self.share.part_of(count))
    }

    fn timetable<'t>(&self, frames: &'t mut Frames<'a>) -> Timetable<'t, Frames<'a>> {
        let (warm_up, duration) = (self.job.warm_up_ns, self.job.limit.duration());
        Timetable::new(frames, self.wire.clone(), warm_up, self.count(), duration)
    }

    pub fn run(mut self, clock: &impl Clock, background: &mut impl Background) -> SenderResult {
        // The first claim does a driver's lazy set-up, which must not make the first frame late.
        self.queue.claim(1);
        // Made by this thread, so that it shares no cache line with another's.
        self.flows = (0..self.job.flows.len().max(1)).map(|_| SentFlow::default()).collect();
        lock(&self.direction.tx_flows).push(self.flows.clone());
        self.distance = self.job.measures_distance.then(GapDistance::default);
        let mut frames = self.frames.take().expect("`new` has set them");
        let outcome = match (&self.job.load, &self.job.method) {
            (None, _) | (_, RateMethod::Hardware) => self.flat_out(&mut frames, clock, background),
            (_, RateMethod::Software { catch_up, batches }) => {
                self.paced(self.timetable(&mut frames), *catch_up, *batches, clock, background)
            }
            (_, RateMethod::CrcGap { kind, shortest }) => {
                self.filled(self.timetable(&mut frames), *kind, *shortest, clock, background)
            }
            (_, RateMethod::LaunchTime { catch_up }) => {
                self.launched(self.timetable(&mut frames), *catch_up, clock, background)
            }
        };
        if let Some(error) = frames.failure {
            self.report.frame_error = Some(error.to_string());
            self.state.stop();
        }
        let (log, share) = (&mut self.log, self.share);
        self.lateness.curve.finish(|point| log_lateness(log, share, point, clock));
        if let Err(error) = outcome.and_then(|end| self.check_wire(end, clock, background)) {
            self.report.failure = Some(error.to_string());
            self.state.stop();
        }
        self.direction.end_sending(self.report.sent);
        let flow_report =
            |flow: &SentFlow| FlowReport { sent: flow.sent.get(), bytes: flow.bytes.get() };
        self.report.flows = self.flows.iter().map(flow_report).collect();
        SenderResult { report: self.report, distance: self.distance, log: self.log }
    }

    fn pacer(&self, catch_up: f64) -> Pacer {
        let load = self.job.load.as_ref().expect("a timetable has a load");
        Pacer::new(catch_up, self.job.long_delay, &load.pattern)
    }

    /// How long after its start a run that is behind gives up.
    fn longest_run(&self) -> Time {
        let duration = self.job.limit.duration();
        self.job.warm_up_ns + duration + duration / 10 + OVERRUN_GRACE
    }

    /// If so, the report says why.
    #[inline]
    fn must_end(&mut self, is_over_time: bool) -> bool {
        if self.state.is_stopped() {
            self.report.ending = Ending::Stopped;
        } else if is_over_time {
            self.report.ending = Ending::Overrun;
        }
        self.report.ending != Ending::Complete
    }

    #[inline]
    fn count_sent(&mut self, frames: &[FrameRef]) {
        self.report.sent += frames.len() as u64;
        if let [only] = &self.flows[..] {
            only.sent.set(self.report.sent);
            only.bytes.add(frames.iter().map(|frame| u64::from(frame.size)).sum());
            return;
        }
        for frame in frames {
            let flow = &self.flows[usize::from(frame.flow)];
            flow.sent.add(1);
            flow.bytes.add(frame.size.into());
        }
    }

    /// Counts `frames`, which begin with `head` and left `actual` after the start. The frame
    /// before them left `late_before` after its time.
    #[inline]
    fn count_departure(
        &mut self,
        head: ScheduledFrame,
        frames: &[FrameRef],
        last_due: Time,
        actual: Time,
        late_before: Time,
        clock: &impl Clock,
    ) {
        let lateness = actual - head.departure.at;
        if head.warm_up {
            self.lateness.most_in_warm_up = self.lateness.most_in_warm_up.max(lateness);
            return;
        }
        if head.sequence == 0 {
            self.note_warm_up(lateness, clock);
        }
        if self.lateness.curve.concerns(lateness, self.lateness.threshold) {
            self.follow_lateness(head.sequence, lateness, late_before, clock);
        }
        let (due, pacing) = (head.departure.at, self.report.pacing.get_or_insert_default());
        let (is_late, count) = (lateness > self.late_after, frames.len() as u64);
        pacing.add(due, actual, if is_late { count } else { 0 });
        if let Some((_, earlier @ [_, ..])) = frames.split_last() {
            pacing.add(
                last_due,
                earlier.iter().fold(actual, |at, &frame| at + self.wire.of(frame)),
                0,
            );
        }
        self.report.elapsed_ns = pacing.elapsed();
        self.count_sent(frames);
        self.live_sent.set(head.sequence + count);
        if is_late {
            for sequence in head.sequence..head.sequence + count {
                self.log.add(Kind::Late, sequence, lateness, clock);
            }
        }
    }

    /// Begins the curve with a fall from the warm-up's greatest lateness to the `first` frame's.
    #[cold]
    fn note_warm_up(&mut self, first: Time, clock: &impl Clock) {
        let Lateness { most_in_warm_up, threshold, .. } = self.lateness;
        if most_in_warm_up.max(first) > threshold {
            let peak = LatenessPoint { sequence: 0, lateness: most_in_warm_up.max(first) };
            log_lateness(&mut self.log, self.share, peak, clock);
            if first <= threshold {
                let on_time = LatenessPoint { lateness: Time::ZERO, ..peak };
                log_lateness(&mut self.log, self.share, on_time, clock);
            }
        }
    }

    #[cold]
    fn follow_lateness(&mut self, sequence: u64, lateness: Time, before: Time, clock: &impl Clock) {
        let (log, share, curve) = (&mut self.log, self.share, &mut self.lateness.curve);
        let threshold = self.lateness.threshold * log.scarcity_of_points();
        if curve.concerns(lateness, threshold) {
            let give = |point| log_lateness(log, share, point, clock);
            curve.add(LatenessPoint { sequence, lateness }, before, threshold, give);
        }
    }

    /// Whether `count_gap` has anything to do.
    #[inline]
    fn measures_gaps(&self) -> bool {
        self.job.measures_distance || self.job.burst_gap_ns.is_some()
    }

    /// Compares the gap before a frame of the trial with the schedule's.
    #[inline]
    fn count_gap(&mut self, intended: Time, actual: Time) {
        if let Some(distance) = &mut self.distance {
            distance.add(intended, actual);
        }
        if self.job.burst_gap_ns.is_some_and(|longest| intended <= longest) {
            self.report.bursts.add(intended, actual);
        }
    }

    #[cold]
    fn wait_for_port(
        &mut self,
        since: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        // A limited queue may hold a few thousand slow frames.
        let queue_time = match (&self.job.method, &self.job.load) {
            (RateMethod::Hardware, Some(load)) => {
                Time::from_nanos_f64(4_096e9 * self.share.count as f64 / load.rate_pps)
            }
            _ => Time::ZERO,
        };
        let limit = since + BLOCKED_LIMIT + queue_time;
        if !background.poll(clock) {
            clock.idle(limit);
        }
        // The time may have gone by in a stall of ours, so the port gets one more look.
        if clock.now() < limit || self.overdue_since.replace(since) != Some(since) {
            return Ok(());
        }
        self.blocked()
    }

    fn blocked<T>(&self) -> Result<T> {
        fail!("{} has stopped taking frames: check its link and the far end.", self.port.name)
    }
}

/// A tenth of a queue's mean gap, but no less than a stall.
fn lateness_threshold(rate_pps: Option<f64>, share: QueueShare) -> Time {
    let mean_gap_ns = rate_pps.map_or(0.0, |rate_pps| share.count as f64 * 1e9 / rate_pps);
    STALL.max(Time::from_nanos_f64(mean_gap_ns / 10.0))
}

/// The log numbers frames across all queues, as the samples do.
fn log_lateness(log: &mut Log, share: QueueShare, point: LatenessPoint, clock: &impl Clock) {
    let number = point.sequence * share.count as u64 + share.index as u64;
    log.add(Kind::Behind, number, point.lateness, clock);
}
