//! The sender. Each way of keeping to the schedule is a loop in a file of its own.

mod filled;
mod flat_out;
mod launched;
pub mod log;
mod paced;
mod relay;

use gaplab_driver::{MAX_BATCH, PortInfo, Result, TxQueue, fail, refuse};
use gaplab_ratecontrol::{
    FillerPlanner, Lane, Pacer, Punctuality, Source, Ticket, Timetable, Turn, WireTimes,
};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::FCS_LEN;
use serde::Serialize;

use crate::background::Background;
use crate::frames::Frames;
use crate::job::{Method, SendJob};
use crate::signals::{Gauge, Signals, Way};
use log::{Kind, Log};
pub use relay::{Relay, Role};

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
    pub pacing: Option<Punctuality>,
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
            pacing,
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
        if let Err(error) = outcome.and_then(|()| self.flush(clock, background)) {
            self.report.failure = Some(error.to_string());
            self.signals.stop();
        }
        self.way.end_sending(self.report.sent);
        self.report
    }

    fn flush(&mut self, clock: &impl Clock, background: &mut impl Background) -> Result<()> {
        let since = clock.now();
        while self.queue.is_busy() {
            self.wait_for_port(since, clock, background)?;
        }
        Ok(())
    }

    fn pacer(&self, catch_up: f64) -> Pacer {
        Pacer::new(catch_up, &self.job.load.as_ref().expect("a timetable has a load").pattern)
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

    /// Counts `frames`, the first of which has `turn` and left `actual` after the start.
    #[inline]
    fn count_departure(
        &mut self,
        turn: Turn,
        frames: &[Ticket],
        last_due: Time,
        actual: Time,
        clock: &impl Clock,
    ) {
        if turn.warm_up {
            return;
        }
        let (due, pacing) = (turn.departure.at, self.report.pacing.get_or_insert_default());
        let (is_late, count) = (actual - due > self.job.late_after_ns, frames.len() as u64);
        pacing.add(due, actual, if is_late { count } else { 0 });
        if let Some((_, earlier @ [_, ..])) = frames.split_last() {
            pacing.add(last_due, earlier.iter().fold(actual, |at, &one| at + self.wire.of(one)), 0);
        }
        self.report.elapsed_ns = pacing.elapsed();
        self.report.count(frames);
        self.gauge.set(turn.sequence + count);
        for sequence in (turn.sequence..turn.sequence + count).filter(|_| is_late) {
            self.report.log.add(Kind::Late, sequence, actual - due, clock);
        }
    }

    #[cold]
    fn wait_for_port(
        &self,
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
        if clock.now() < limit {
            return Ok(());
        }
        fail!("{} has stopped taking frames: check its link and the far end.", self.port.name)
    }
}
