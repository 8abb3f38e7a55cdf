//! The receiving loop: accounts for a trial's packets, or captures all frames.

mod accounts;
mod drain;
mod missing;
mod pace;

use std::path::Path;
use std::sync::{Arc, Mutex};

use gaplab_capture::{CaptureFormat, samples};
use gaplab_driver::{Incoming, PortInfo, Result, RxQueue, StampOrigin, osnt};
use gaplab_protocol::job::{Keep, ReceiveJob};
use gaplab_protocol::report::ReceiveReport;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::MAX_SIZE;
use gaplab_timestamping::filler::is_filler;
use gaplab_timestamping::probe::{Condition, PtpForm, Sighting, View, is_udp_over_ipv4};

use crate::background::{Background, SHORTEST_MARGIN};
use crate::neighbours::Neighbour;
use crate::spool::Spool;
use crate::stall_log::Log;
use crate::state::{DirectionState, JobState, RxTotals, lock};
use crate::timestamps::{Departures, Prober};
pub use accounts::FlowAccounts;
use accounts::{Accounts, plus};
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

/// What a receiver needs for stamps other than the sender's own and the frames'.
#[derive(Default)]
pub struct Timestampers<'a> {
    pub departures: Option<Departures<'a>>,
    pub prober: Option<Prober<'a>>,
    /// The present on the clock that stamps every frame, if that is a NIC's.
    pub nic_epoch: Option<Time>,
}

pub struct Receiver<'a> {
    job: &'a ReceiveJob,
    stamps: StampOrigin,
    /// A card writes its stamps into the frames.
    is_overwritten: bool,
    timestampers: Timestampers<'a>,
    queues: &'a mut [Box<dyn RxQueue>],
    state: &'a JobState,
    direction: &'a DirectionState,
    live: &'a RxTotals,
    sender: SenderPlace,
    neighbour: Option<Arc<Mutex<Neighbour<'a>>>>,
    purpose: Purpose,
    missing: Option<MissingRuns>,
    /// When it first found a frame.
    began: Option<Time>,
    spool: Option<Spool>,
    records: Vec<u8>,
    epoch: Time,
    pace: PaceMeter,
    log: Log,
    report: ReceiveReport,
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
        let epoch = timestampers.nic_epoch.unwrap_or(epoch);
        let stamps = port.rx_stamps;
        Ok(Receiver {
            job,
            stamps,
            is_overwritten: port.driver == osnt::DRIVER,
            timestampers,
            queues,
            state,
            direction,
            live: &direction.rx[index],
            sender,
            neighbour,
            purpose,
            missing: has_one_queue.then(MissingRuns::default),
            began: None,
            spool,
            records,
            epoch,
            pace: PaceMeter::default(),
            log,
            report,
        })
    }

    /// Whether a frame's stamp is the moment at which we take it.
    fn stamps_by_polling(&self) -> bool {
        matches!(self.stamps, StampOrigin::Software | StampOrigin::Latch)
    }

    /// How many of the sender's packets no longer need waiting for.
    #[inline]
    fn accounted(&self) -> u64 {
        self.report.counts.received + self.report.counts.corrupt
    }

    /// Takes one batch, and returns how many frames it had.
    #[inline]
    fn take_batch(&mut self, queue: usize, clock: &impl Clock) -> usize {
        let (before, by_polling) = (self.report.counts.received, self.stamps_by_polling());
        let room = (self.job.limit.count() - before).min(BATCH as u64) as usize;
        let frames = match self.queues[queue].receive(room) {
            Ok([]) => return 0,
            Ok(frames) => frames,
            Err(error) => {
                self.report.failure = Some(error.to_string());
                self.state.stop();
                return 0;
            }
        };
        let (now, taken, mut unstamped) = (clock.stamp(), frames.len(), 0);
        self.began.get_or_insert_with(|| clock.now());
        let stamp_of = |frame: &Incoming| if by_polling { Some(now) } else { frame.stamp() };
        let mut arrival = |frame: &Incoming| {
            let stamp = stamp_of(frame);
            unstamped += u64::from(stamp.is_none());
            stamp
        };
        self.records.clear();
        let mut may_hold_requests = true;
        match &mut self.purpose {
            Purpose::Capture { format, snap } => {
                for frame in frames {
                    let kept = &frame.data()[..frame.data().len().min(*snap)];
                    if let Some(at) = arrival(frame) {
                        format.append(&mut self.records, at, kept, frame.wire_len());
                    }
                }
                self.report.counts.received += frames.len() as u64;
            }
            Purpose::Arrivals { udp_port } => {
                for frame in frames {
                    if udp_destination(frame.data()) == Some(*udp_port) {
                        let received = &mut self.report.counts.received;
                        if let Some(at) = arrival(frame) {
                            samples::append(&mut self.records, *received, None, at - self.epoch);
                        }
                        *received += 1;
                    } else {
                        self.report.foreign += 1;
                    }
                }
            }
            Purpose::Trial(accounts) => {
                let Timestampers { departures, prober, .. } = &mut self.timestampers;
                // Departures go into the samples only if they are the trial's, and on the same clock.
                let keeps_sent = prober.is_none()
                    && !matches!(self.stamps, StampOrigin::Card | StampOrigin::Hardware);
                let foreign_before = self.report.foreign;
                for frame in frames {
                    let (bytes, len) = (frame.data(), frame.wire_len() as usize);
                    let view = View { bytes, len, is_overwritten: self.is_overwritten };
                    let found = view.find(now, |tag| accounts.has_tag(tag));
                    let Some(Sighting { probe, condition, .. }) = found else {
                        if is_filler(frame.data()) {
                            self.report.fillers += 1;
                        } else {
                            self.report.foreign += 1;
                        }
                        continue;
                    };
                    if condition == Condition::Unchecked {
                        // No engine of this version has sent it.
                        accounts.total.stale += 1;
                        continue;
                    }
                    let Some(queue) = accounts.queue_of(&probe) else { continue };
                    if probe.warm_up {
                        self.report.warm_up += 1;
                        if let Some(departures) = departures {
                            // This takes its timestamp out of the socket.
                            departures.of(probe.sequence, probe.sent);
                        }
                        continue;
                    }
                    if condition.is_corrupt() {
                        let identified = (condition == Condition::Corrupt).then_some(&probe);
                        let sequence = accounts.record_corrupt(queue, identified);
                        if let (Some(missing), Some(sequence)) = (&mut self.missing, sequence) {
                            missing.arrived(sequence);
                        }
                        if let Some(prober) = prober {
                            prober.pass_over(sequence, PtpForm::is_shown_by(bytes));
                        }
                        continue;
                    }
                    let Some((sequence, name)) = accounts.record(queue, &probe) else {
                        if let Some(prober) = prober {
                            prober.pass_over(None, PtpForm::is_shown_by(bytes));
                        }
                        continue;
                    };
                    if let Some(missing) = &mut self.missing {
                        missing.arrived(sequence);
                    }
                    let kernel = departures.as_mut();
                    let sent =
                        kernel.map_or(probe.sent, |kernel| kernel.of(probe.sequence, probe.sent));
                    self.report.undated += u64::from(sent.is_none());
                    if let Some(prober) = prober {
                        let stamp = frame.stamp().filter(|_| self.stamps != StampOrigin::Software);
                        prober.arrived(sequence, sent, stamp, now);
                    }
                    if let Some(at) = arrival(frame) {
                        let sent = sent.filter(|_| keeps_sent).map(|sent| sent - self.epoch);
                        samples::append(&mut self.records, name, sent, at - self.epoch);
                    }
                }
                self.report.counts = accounts.total;
                may_hold_requests = self.report.foreign > foreign_before;
            }
        }
        if let Some(neighbour) = self.neighbour.as_ref().filter(|_| may_hold_requests) {
            let mut neighbour = lock(neighbour);
            for frame in frames {
                match neighbour.answer(frame.data()) {
                    Ok(answered) => self.report.answered += u64::from(answered),
                    Err(error) => self.report.failure = Some(error.to_string()),
                }
            }
        }
        let fresh = self.report.counts.received - before;
        if let (1.., Some(first), Some(last)) =
            (fresh, stamp_of(&frames[0]), stamp_of(&frames[taken - 1]))
        {
            self.pace.add(before + fresh, first - self.epoch, last - self.epoch);
        }
        self.report.unstamped += unstamped;
        if by_polling {
            self.report.batched += fresh.saturating_sub(1);
        }
        if let Some(spool) = &mut self.spool {
            self.report.unrecorded += if spool.offer(&self.records) { 0 } else { fresh };
            if spool.is_broken() {
                self.state.stop();
            }
        }
        self.live.received.set(self.report.counts.received);
        self.live.corrupt.set(self.report.counts.corrupt);
        taken
    }
}

impl Background for Receiver<'_> {
    #[inline]
    fn poll(&mut self, clock: &impl Clock) -> bool {
        let taken: usize = (0..self.queues.len()).map(|queue| self.take_batch(queue, clock)).sum();
        if let Some(departures) = &mut self.timestampers.departures {
            departures.keep_up(self.direction.tx[0].sent.get());
        }
        if let Some(prober) = &mut self.timestampers.prober {
            prober.poll(taken < BATCH, clock);
        }
        taken > 0
    }

    fn next_work(&self) -> Time {
        self.timestampers.prober.as_ref().map_or(Time::NEVER, Prober::next_work)
    }

    /// A software stamp is only as good as the polling; any other can wait.
    fn margin(&self) -> Time {
        if self.stamps == StampOrigin::Software { SHORTEST_MARGIN } else { Time::from_micros(2) }
    }
}

fn udp_destination(frame: &[u8]) -> Option<u16> {
    is_udp_over_ipv4(frame).then(|| u16::from_be_bytes([frame[36], frame[37]]))
}
