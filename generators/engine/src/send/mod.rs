//! The sender. Each way of keeping to the schedule is a loop in a file of its own.

mod filled;
mod flat_out;
mod launched;
pub mod log;
mod paced;
mod relay;
mod wire;

use gaplab_driver::{MAX_BATCH, PortInfo, Result, TxQueue, fail, refuse};
use gaplab_ratecontrol::{
    BurstGaps, FillerPlanner, GapDistance, Lane, LatenessCurve, Pacer, Punctuality, Source, Ticket,
    Timetable, Turn, WireTimes,
};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::FCS_LEN;
use serde::Serialize;

use crate::background::Background;
use crate::frames::Frames;
use crate::job::{Method, SendJob};
use crate::signals::{Gauge, Signals, Way};
use log::{Kind, Log, STALL};
pub use relay::{Relay, Role};
use wire::WireEnd;

/// Time to settle between `start` and the first departure.
const LEAD_IN: Time = Time::from_millis(1);
const BLOCKED_LIMIT: Time = Time::from_seconds(3);
/// A sender that lags gets a tenth of its duration extra, and this.
const OVERRUN_GRACE: Time = Time::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    #[default]
    Complete,
    Stopped,
    /// The time ran out with frames still due.
    Overrun,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct FlowReport {
    pub sent: u64,
    /// With each frame's FCS.
    pub bytes: u64,
}

#[derive(Default, Serialize)]
pub struct SendReport {
    pub sent: u64,
    pub flows: Vec<FlowReport>,
    pub ending: Ending,
    /// From the first departure to the last.
    pub elapsed_ns: Time,
    /// How much later the port fell idle than its link speed allows, or earlier if negative.
    pub wire_lag_ns: Time,
    pub pacing: Option<Punctuality>,
    pub distance: Option<GapDistance>,
    pub bursts: BurstGaps,
    /// Spent in handing paced frames to the port.
    pub in_send_calls_ns: Time,
    /// Frames that the standby core sent.
    pub covered: u64,
    pub fillers: u64,
    /// Frames for whose gap no filler was short enough.
    pub misplaced: u64,
    /// Times that the wire may have been idle between fillers.
    pub dry_spells: u64,
    /// The rate to which the NIC's limiter was set, after rounding.
    pub limited_pps: Option<f64>,
    #[serde(flatten)]
    pub log: Log,
    pub failure: Option<String>,
    /// Why the script or the file gave no more frames.
    pub unmade: Option<String>,
}

impl SendReport {
    #[inline]
    fn count(&mut self, frames: &[Ticket]) {
        self.sent += frames.len() as u64;
        if let [only] = &mut self.flows[..] {
            only.sent = self.sent;
            only.bytes += frames.iter().map(|frame| u64::from(frame.size)).sum::<u64>();
            return;
        }
        for frame in frames {
            let flow = &mut self.flows[usize::from(frame.flow)];
            (flow.sent, flow.bytes) = (flow.sent + 1, flow.bytes + u64::from(frame.size));
        }
    }

    /// For the cores of one direction.
    pub fn merged(mut self, other: SendReport) -> SendReport {
        for (ours, theirs) in self.flows.iter_mut().zip(&other.flows) {
            *ours = FlowReport { sent: ours.sent + theirs.sent, bytes: ours.bytes + theirs.bytes };
        }
        let pacing = self.pacing.zip(other.pacing).map(|(ours, theirs)| ours.merged(theirs));
        SendReport {
            sent: self.sent + other.sent,
            ending: self.ending.max(other.ending),
            elapsed_ns: pacing
                .map_or(self.elapsed_ns.max(other.elapsed_ns), |pacing| pacing.elapsed()),
            wire_lag_ns: self.wire_lag_ns.max(other.wire_lag_ns),
            pacing,
            distance: self.distance.zip(other.distance).map(|(ours, theirs)| ours.merged(theirs)),
            bursts: self.bursts.merged(other.bursts),
            in_send_calls_ns: self.in_send_calls_ns + other.in_send_calls_ns,
            covered: self.covered + other.covered,
            log: self.log.merged(other.log),
            failure: self.failure.or(other.failure),
            unmade: self.unmade.or(other.unmade),
            ..self
        }
    }
}

/// Which of a job's senders one is.
#[derive(Clone, Copy)]
pub struct Seat {
    pub role: Role,
    /// 0 for there, and 1 for back.
    pub way: usize,
    pub lane: Lane,
}

impl Seat {
    pub const ONLY: Seat = Seat { role: Role::Alone, way: 0, lane: Lane::ONLY };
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
    signals: &'a Signals,
    way: &'a Way,
    gauge: &'a Gauge,
    role: Role,
    lane: Lane,
    /// Until it runs.
    frames: Option<Frames<'a>>,
    wire: WireTimes,
    lateness: Lateness,
    /// The start of a wait for the port that has reached its limit.
    overdue_since: Option<Time>,
    report: SendReport,
}

impl<'a> Sender<'a> {
    pub fn new(
        job: &'a SendJob,
        port: &'a PortInfo,
        queue: &'a mut dyn TxQueue,
        signals: &'a Signals,
        Seat { role, way, lane }: Seat,
    ) -> Result<Sender<'a>> {
        if !(1..=MAX_BATCH).contains(&job.batch) {
            return refuse!("A batch of {} is out of range: give 1 to {MAX_BATCH}.", job.batch);
        }
        let mut frames = Frames::new(job, port, lane)?;
        let log = Log::of_sender(job.log.is_some());
        let mean_gap = job.load.as_ref().map_or(0.0, |load| lane.of as f64 * 1e9 / load.rate_pps);
        let threshold = STALL.max(Time::from_nanos_f64(mean_gap / 10.0));
        let mut sender = Sender {
            job,
            port,
            queue,
            signals,
            way: &signals.ways[way],
            gauge: &signals.sent.0[way][lane.index],
            role,
            lane,
            frames: None,
            wire: WireTimes::new(port.link_bps),
            lateness: Lateness { threshold, ..Lateness::default() },
            overdue_since: None,
            report: SendReport { log, ..SendReport::default() },
        };
        if let (Method::CrcGap(fillers), Some(_)) = (&job.method, &job.load) {
            let Some(link_bps) = port.link_bps.filter(|_| (17..=64).contains(&fillers.shortest))
            else {
                return refuse!(
                    "Fillers need a link speed, and a shortest size of 17 to 64 bytes."
                );
            };
            let planner =
                FillerPlanner::new(sender.timetable(&mut frames), link_bps, fillers.shortest);
            signals.misplaced_share.get_or_init(|| planner.forecast());
            frames.restart();
        }
        if job.keeps_times() {
            frames.plain = None;
        }
        let zeros = vec![0; frames.largest - FCS_LEN];
        sender.queue.prefill(frames.plain.as_ref().map_or(&zeros, |plain| &plain.template));
        sender.way.add_sender();
        sender.frames = Some(frames);
        Ok(sender)
    }

    fn count(&self) -> u64 {
        self.job.limit.count.map_or(u64::MAX, |count| self.lane.part_of(count))
    }

    fn timetable<'t>(&self, frames: &'t mut Frames<'a>) -> Timetable<'t, Frames<'a>> {
        let (warm_up, duration) = (self.job.warm_up_ns, self.job.limit.duration());
        Timetable::new(frames, self.wire.clone(), warm_up, self.count(), duration)
    }

    pub fn run(mut self, clock: &impl Clock, background: &mut impl Background) -> SendReport {
        // The first claim does a driver's lazy set-up, which must not make the first frame late.
        self.queue.claim(1);
        // Made by this thread, so that it shares no cache line with another's.
        self.report.flows = vec![FlowReport::default(); self.job.flows.len().max(1)];
        self.report.distance = self.job.measures_distance.then(GapDistance::default);
        let mut frames = self.frames.take().expect("`new` has set them");
        let outcome = match (&self.job.load, &self.job.method) {
            (None, _) | (_, Method::Hardware) => self.flat_out(&mut frames, clock, background),
            (_, Method::Software { catch_up, batches }) => {
                self.paced(self.timetable(&mut frames), *catch_up, *batches, clock, background)
            }
            (_, Method::CrcGap(fillers)) => {
                self.filled(self.timetable(&mut frames), fillers, clock, background)
            }
            (_, Method::LaunchTime { catch_up }) => {
                self.launched(self.timetable(&mut frames), *catch_up, clock, background)
            }
        };
        if let Some(error) = frames.failure {
            self.report.unmade = Some(error.to_string());
            self.signals.stop();
        }
        let (log, lane) = (&mut self.report.log, self.lane);
        self.lateness.curve.finish(|point| log_lateness(log, lane, point, clock));
        if let Err(error) = outcome.and_then(|end| self.check_wire(end, clock, background)) {
            self.report.failure = Some(error.to_string());
            self.signals.stop();
        }
        self.way.end_sending(self.report.sent);
        self.report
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

    /// Notes why, if it must.
    #[inline]
    fn must_end(&mut self, is_over_time: bool) -> bool {
        if self.signals.is_stopped() {
            self.report.ending = Ending::Stopped;
        } else if is_over_time {
            self.report.ending = Ending::Overrun;
        }
        self.report.ending != Ending::Complete
    }

    /// Counts `frames`, the first of which has `turn` and left `actual` after the start. The frame
    /// before them left `late_before` after its time.
    #[inline]
    fn count_departure(
        &mut self,
        turn: Turn,
        frames: &[Ticket],
        last_due: Time,
        actual: Time,
        late_before: Time,
        clock: &impl Clock,
    ) {
        let lateness = actual - turn.departure.at;
        if turn.warm_up {
            self.lateness.most_in_warm_up = self.lateness.most_in_warm_up.max(lateness);
            return;
        }
        if turn.sequence == 0 {
            self.note_warm_up(lateness, clock);
        }
        if self.lateness.curve.concerns(lateness, self.lateness.threshold) {
            self.follow_lateness(turn.sequence, lateness, late_before, clock);
        }
        let (due, pacing) = (turn.departure.at, self.report.pacing.get_or_insert_default());
        let (is_late, count) = (lateness > self.job.late_after_ns, frames.len() as u64);
        pacing.add(due, actual, if is_late { count } else { 0 });
        if let Some((_, earlier @ [_, ..])) = frames.split_last() {
            pacing.add(last_due, earlier.iter().fold(actual, |at, &one| at + self.wire.of(one)), 0);
        }
        self.report.elapsed_ns = pacing.elapsed();
        self.report.count(frames);
        self.gauge.set(turn.sequence + count);
        for sequence in (turn.sequence..turn.sequence + count).filter(|_| is_late) {
            self.report.log.add(Kind::Late, sequence, lateness, clock);
        }
    }

    /// Begins the curve with a fall from the warm-up's greatest lateness to the `first` frame's.
    #[cold]
    fn note_warm_up(&mut self, first: Time, clock: &impl Clock) {
        let Lateness { most_in_warm_up, threshold, .. } = self.lateness;
        if most_in_warm_up.max(first) > threshold {
            log_lateness(&mut self.report.log, self.lane, (0, most_in_warm_up.max(first)), clock);
            if first <= threshold {
                log_lateness(&mut self.report.log, self.lane, (0, Time::ZERO), clock);
            }
        }
    }

    #[cold]
    fn follow_lateness(&mut self, sequence: u64, lateness: Time, before: Time, clock: &impl Clock) {
        let (log, lane, curve) = (&mut self.report.log, self.lane, &mut self.lateness.curve);
        let threshold = self.lateness.threshold * log.scarcity_of_points();
        if curve.concerns(lateness, threshold) {
            let give = |point| log_lateness(log, lane, point, clock);
            curve.add((sequence, lateness), before, threshold, give);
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
        if let Some(distance) = &mut self.report.distance {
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
        let limited = matches!(self.job.method, Method::Hardware);
        let slow = self
            .job
            .load
            .as_ref()
            .filter(|_| limited)
            .map_or(0.0, |load| 4_096e9 * self.lane.of as f64 / load.rate_pps);
        let limit = since + BLOCKED_LIMIT + Time::from_nanos_f64(slow);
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

/// The log calls a frame what the samples do.
fn log_lateness(log: &mut Log, lane: Lane, (number, lateness): (u64, Time), clock: &impl Clock) {
    log.add(Kind::Behind, number * lane.of as u64 + lane.index as u64, lateness, clock);
}
