//! The receiving loop: accounts for a trial's packets, or captures all frames.

mod accounts;
mod classifier;
mod drain;
mod missing;
mod pace;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{Arc, Mutex};

use gaplab_capture::{CaptureFormat, samples};
use gaplab_driver::{Incoming, PortInfo, Result, RxQueue, StampOrigin, osnt};
use gaplab_protocol::job::{Keep, ReceiveJob};
use gaplab_protocol::report::ReceiveReport;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::MAX_SIZE;

use crate::background::{Background, SHORTEST_MARGIN};
use crate::neighbours::Neighbour;
use crate::spool::Spool;
use crate::stall_log::Log;
use crate::state::{DirectionState, JobState, RxTotals, lock};
use crate::timestamps::{Departures, Prober};
pub use accounts::FlowAccounts;
use accounts::{Accounts, plus};
use classifier::Classifier;
pub use drain::SenderPlace;
use missing::MissingRuns;
use pace::PaceMeter;

const BATCH: usize = 128;

/// What one receiving core has done.
pub struct ReceiverResult {
    pub report: ReceiveReport,
    /// Stalls while no sender had this core.
    pub log: Log,
    /// Of the probes' file.
    pub probe_rows: String,
}

impl ReceiverResult {
    /// For the cores of one direction.
    pub fn merged(self, other: ReceiverResult) -> ReceiverResult {
        let (ours, theirs) = (self.report, other.report);
        let report = ReceiveReport {
            counts: plus(ours.counts, theirs.counts),
            flows: ours.flows.into_iter().zip(theirs.flows).map(|(a, b)| plus(a, b)).collect(),
            foreign: ours.foreign + theirs.foreign,
            answered: ours.answered + theirs.answered,
            fillers: ours.fillers + theirs.fillers,
            warm_up: ours.warm_up + theirs.warm_up,
            unrecorded: ours.unrecorded + theirs.unrecorded,
            batched: ours.batched + theirs.batched,
            unstamped: ours.unstamped + theirs.unstamped,
            undated: ours.undated + theirs.undated,
            failure: ours.failure.or(theirs.failure),
            ..ours
        };
        ReceiverResult { report, log: self.log.merged(other.log), probe_rows: self.probe_rows }
    }
}

/// Which of a job's receivers this is, and what it has beside its queues.
pub struct ReceiverSetup<'a> {
    pub direction: usize,
    pub index: usize,
    pub sender: SenderPlace,
    pub timestampers: Timestampers<'a>,
    /// A request may come in on any core's queue.
    pub neighbour: Option<Arc<Mutex<Neighbour<'a>>>>,
    pub epoch: Time,
}

enum Purpose {
    Trial(Accounts),
    Arrivals { udp_port: u16 },
    Capture { format: CaptureFormat, snap: usize },
}

/// What a receiver needs for timestamps other than the sender's own and the frames'.
#[derive(Default)]
pub struct Timestampers<'a> {
    pub departures: Option<Departures<'a>>,
    pub prober: Option<Prober<'a>>,
    /// The present on the clock that timestamps every frame, if that is a NIC's.
    pub nic_epoch: Option<Time>,
}

pub struct Receiver<'a> {
    job: &'a ReceiveJob,
    classifier: Classifier<'a>,
    queues: &'a mut [Box<dyn RxQueue>],
    state: &'a JobState,
    direction: &'a DirectionState,
    live: &'a RxTotals,
    sender: SenderPlace,
    neighbour: Option<Arc<Mutex<Neighbour<'a>>>>,
    purpose: Purpose,
    /// When it first found a frame.
    began: Option<Time>,
    spool: Option<Spool>,
    pace: PaceMeter,
    log: Log,
}

impl<'a> Receiver<'a> {
    pub fn new(
        job: &'a ReceiveJob,
        port: &PortInfo,
        queues: &'a mut [Box<dyn RxQueue>],
        state: &'a JobState,
        ReceiverSetup { direction, index, sender, timestampers, neighbour, epoch }: ReceiverSetup<
            'a,
        >,
    ) -> Result<Receiver<'a>> {
        let direction = &state.directions[direction];
        let recount = |bytes| samples::header(bytes / samples::ROW_LEN as u64);
        let samples_file = |path: &Path| Spool::create(path, &recount(0), Some(recount));
        let (purpose, spool) = match &job.keep {
            Keep::Trial { tag, queues, flows, samples: path } => {
                let path = index.checked_sub(1).map_or(path, |later| &job.more_samples[later]);
                let (queues, flows) =
                    (queues.unwrap_or(1).max(1).into(), flows.unwrap_or(1).into());
                let spool = path.as_deref().map(samples_file).transpose()?;
                let accounts = Accounts::new(*tag, queues, flows);
                lock(&direction.rx_flows).push(accounts.flows.clone());
                (Purpose::Trial(accounts), spool)
            }
            Keep::Arrivals { udp_port, samples: path } => (
                Purpose::Arrivals { udp_port: *udp_port },
                path.as_deref().map(samples_file).transpose()?,
            ),
            Keep::Frames { path, snap } => {
                let format = CaptureFormat::for_path(path);
                let spool = Spool::create(path, &format.header(false), None)?;
                (Purpose::Capture { format, snap: *snap }, Some(spool))
            }
        };
        let records = Vec::with_capacity(BATCH * (2 * MAX_SIZE + CaptureFormat::MAX_OVERHEAD));
        let is_trial = matches!(purpose, Purpose::Trial(_));
        let log = Log::of_receiver(is_trial && port.rx_stamps == StampOrigin::Software);
        let has_one_queue = matches!(job.keep, Keep::Trial { queues: None | Some(..=1), .. });
        let report = ReceiveReport { epoch_ns: epoch.nanos(), ..ReceiveReport::default() };
        let classifier = Classifier {
            stamps: port.rx_stamps,
            is_overwritten: port.driver == osnt::DRIVER,
            epoch: timestampers.nic_epoch.unwrap_or(epoch),
            timestampers,
            missing: has_one_queue.then(MissingRuns::default),
            records,
            report,
        };
        Ok(Receiver {
            job,
            classifier,
            queues,
            state,
            direction,
            live: &direction.rx[index],
            sender,
            neighbour,
            purpose,
            began: None,
            spool,
            pace: PaceMeter::default(),
            log,
        })
    }

    /// How many of the sender's packets no longer need waiting for.
    #[inline]
    fn accounted(&self) -> u64 {
        let counts = &self.classifier.report.counts;
        counts.received + counts.corrupt
    }

    /// Takes one batch, and returns how many frames it had.
    #[inline]
    fn take_batch(&mut self, queue: usize, clock: &impl Clock) -> usize {
        let classifier = &mut self.classifier;
        let (before, foreign_before) =
            (classifier.report.counts.received, classifier.report.foreign);
        let room = (self.job.limit.count() - before).min(BATCH as u64) as usize;
        let frames = match self.queues[queue].receive(room) {
            Ok([]) => return 0,
            Ok(frames) => frames,
            Err(error) => {
                classifier.report.failure = Some(error.to_string());
                self.state.stop();
                return 0;
            }
        };
        let now = clock.stamp();
        self.began.get_or_insert_with(|| clock.now());
        classifier.records.clear();
        match &mut self.purpose {
            Purpose::Capture { format, snap } => classifier.capture(frames, now, *format, *snap),
            Purpose::Arrivals { udp_port } => classifier.count_udp(frames, now, *udp_port),
            Purpose::Trial(accounts) => classifier.account(frames, now, accounts),
        }
        if let Some(neighbour) = &self.neighbour {
            let is_capture = matches!(self.purpose, Purpose::Capture { .. });
            if is_capture || classifier.report.foreign > foreign_before {
                answer_requests(&mut lock(neighbour), frames, &mut classifier.report);
            }
        }

        let fresh = classifier.report.counts.received - before;
        let first = classifier.timestamp(&frames[0], now);
        let last = classifier.timestamp(&frames[frames.len() - 1], now);
        if let (1.., Some(first), Some(last)) = (fresh, first, last) {
            self.pace.add(before + fresh, first - classifier.epoch, last - classifier.epoch);
        }
        if classifier.stamps_by_polling() {
            classifier.report.batched += fresh.saturating_sub(1);
        }
        if let Some(spool) = &mut self.spool {
            if !spool.offer(&classifier.records) {
                classifier.report.unrecorded += fresh;
            }
            if spool.is_broken() {
                self.state.stop();
            }
        }
        self.live.received.set(classifier.report.counts.received);
        self.live.corrupt.set(classifier.report.counts.corrupt);
        frames.len()
    }
}

#[cold]
fn answer_requests(neighbour: &mut Neighbour, frames: &[Incoming], report: &mut ReceiveReport) {
    for frame in frames {
        match neighbour.answer(frame.data()) {
            Ok(answered) => report.answered += u64::from(answered),
            Err(error) => report.failure = Some(error.to_string()),
        }
    }
}

impl Background for Receiver<'_> {
    #[inline]
    fn poll(&mut self, clock: &impl Clock) -> bool {
        let taken: usize = (0..self.queues.len()).map(|queue| self.take_batch(queue, clock)).sum();
        if let Some(departures) = &mut self.classifier.timestampers.departures {
            departures.keep_up(self.direction.tx[0].sent.get());
        }
        if let Some(prober) = &mut self.classifier.timestampers.prober {
            prober.poll(taken < BATCH, clock);
        }
        taken > 0
    }

    fn next_work(&self) -> Time {
        self.classifier.timestampers.prober.as_ref().map_or(Time::NEVER, Prober::next_work)
    }

    /// A software timestamp is only as good as the polling; any other can wait.
    fn margin(&self) -> Time {
        if self.classifier.stamps == StampOrigin::Software {
            SHORTEST_MARGIN
        } else {
            Time::from_micros(2)
        }
    }
}
