//! Runs a traffic job: divides its senders and receivers among cores, and merges their results.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gaplab_driver::{Context, Result, StampOrigin, refuse};
use gaplab_protocol::Forecast;
use gaplab_protocol::job::{Direction, ReceiveJob, SendJob, TrafficJob};
use gaplab_protocol::report::{DirectionReport, TrafficReport};
use gaplab_ratecontrol::QueueShare;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::{Source, Time};

use super::cpu::{Core, Cpus};
use super::limiters::Limiter;
use super::supervisor::{Resources, Supervisor};
use super::traffic_queues::{self, DirectionQueues, ReceiveQueues, SendQueues};
use super::workers::{Priority, Worker};
use crate::forward::{Forwarder, Route};
use crate::neighbours::Neighbour;
use crate::rx::{Receiver, ReceiverResult, ReceiverSetup, SenderPlace, Timestampers};
use crate::spool::create_fresh;
use crate::stall_log;
use crate::state::JobState;
use crate::timestamps::{Departures, PROBES_HEADER, PortLatch, Prober, Sampling};
use crate::tx::{Recording, Role, Sender, SenderResult, SenderSetup};

const REFLECTOR_BATCH: usize = 32;

pub fn run(
    job: &TrafficJob,
    supervisor: &mut Supervisor,
    clock: &(impl Clock + Sync),
) -> Result<TrafficReport> {
    let (Resources { ports, cpus, simulation, .. }, state) =
        (supervisor.resources, supervisor.state);
    let senders = || job.directions.iter().filter_map(|direction| direction.send.as_ref());
    if clock.is_virtual() && senders().map(SendJob::queues).sum::<usize>() > 1 {
        return refuse!(
            "A simulation runs on one core: use one queue and one direction, or real ports."
        );
    }
    let queues = job.directions.iter().map(|direction| traffic_queues::borrow(direction, ports));
    let mut queues = queues.collect::<Result<Vec<_>>>()?;
    let mut reflected = match job.reflect_port {
        Some(port) => Some((ports.get(port)?.lend_rx()?, ports.get(port)?.lend_tx(1)?)),
        None => None,
    };
    let limiters = job.directions.iter().zip(&queues).map(|(job, queues)| Limiter::of(job, queues));
    let mut limiters = limiters.collect::<Result<Vec<_>>>()?;

    let mut planner = Planner { job, state, cpus, clock, taken_cpus: Vec::new() };
    let mut tasks = planner.divide(&mut queues)?;
    if let (Some((rx, tx)), Some(first)) = (&mut reflected, tasks.first_mut()) {
        let route = Route { rx: &mut rx.parts, tx: &mut tx.parts };
        first.reflector = Some(Forwarder::new(vec![route], REFLECTOR_BATCH, state)?);
    }
    for send in senders() {
        if let (Some(lab), Some(path)) = (simulation, &send.record) {
            Recording::start(lab, send.port, path)?;
        }
    }
    let files = job.directions.iter().map(RecordFiles::create).collect::<Result<Vec<_>>>()?;
    let misplaced_share = tasks.iter().find_map(|core| core.sender.as_ref()?.misplaced_share);

    let workers = tasks.into_iter().map(|core| core.into_worker(clock)).collect();
    let mut results = supervisor.run_workers(workers, Forecast { misplaced_share })?;
    for limiter in limiters.iter_mut().flatten() {
        limiter.switch_off()?;
    }
    let mut directions = Vec::new();
    for (index, (files, limiter)) in files.into_iter().zip(limiters).enumerate() {
        let own = results.iter_mut().filter(|result| result.direction == index);
        let (sent, received): (Vec<_>, Vec<_>) =
            own.map(|result| (result.sent.take(), result.received.take())).unzip();
        let sent = sent.into_iter().flatten().reduce(SenderResult::merged);
        let received = received.into_iter().flatten().reduce(ReceiverResult::merged);
        files.write(sent.as_ref(), received.as_ref())?;
        directions.push(DirectionReport {
            send: sent.map(|sent| sent.into_report(limiter.and_then(|limiter| limiter.rate_pps))),
            receive: received.map(|received| received.report),
        });
    }
    Ok(TrafficReport { directions })
}

/// What one core does. The receiver and the reflector work while the sender waits.
struct CoreTasks<'a> {
    core: Core,
    direction: usize,
    sender: Option<Sender<'a>>,
    receiver: Option<Receiver<'a>>,
    reflector: Option<Forwarder<'a>>,
}

struct CoreResult {
    direction: usize,
    sent: Option<SenderResult>,
    received: Option<ReceiverResult>,
}

impl<'a> CoreTasks<'a> {
    fn none(core: Core, direction: usize) -> CoreTasks<'a> {
        CoreTasks { core, direction, sender: None, receiver: None, reflector: None }
    }

    fn into_worker(self, clock: &'a (impl Clock + Sync)) -> Worker<'a, CoreResult> {
        let CoreTasks { core, direction, sender, receiver, reflector } = self;
        let priority = match sender.as_ref().map(Sender::role) {
            Some(Role::Standby) => Priority::Lowest,
            Some(Role::Alone | Role::First) => Priority::Highest,
            None => Priority::Normal,
        };
        let work = move || {
            let mut background = (receiver, reflector);
            let sent = sender.map(|sender| sender.run(clock, &mut background));
            let (receiver, mut reflector) = background;
            let received = receiver.map(|receiver| receiver.run(clock, &mut reflector));
            CoreResult { direction, sent, received }
        };
        Worker { core, priority, work: Box::new(work) }
    }
}

struct Planner<'a, C> {
    job: &'a TrafficJob,
    state: &'a JobState,
    cpus: &'a Cpus,
    clock: &'a C,
    taken_cpus: Vec<usize>,
}

impl<'a, C: Clock> Planner<'a, C> {
    fn divide(&mut self, queues: &'a mut [DirectionQueues]) -> Result<Vec<CoreTasks<'a>>> {
        let mut directions = Vec::new();
        for (index, (job, queues)) in self.job.directions.iter().zip(queues).enumerate() {
            let cores = match (job.send.as_ref().zip(queues.send.as_mut()), &job.receive) {
                (Some((send, queues)), _) => self.senders(send, index, queues)?,
                (None, Some(receive)) => vec![CoreTasks::none(self.take_core(receive.cpu)?, index)],
                (None, None) => Vec::new(),
            };
            directions.push((cores, job.receive.as_ref().zip(queues.receive.as_mut())));
        }
        // Receivers come last, because they make files, which a refusal would leave behind.
        let epoch = Time::from_nanos(self.clock.stamp().nanos());
        let mut all = Vec::new();
        for (index, (mut cores, receive)) in directions.into_iter().enumerate() {
            if let Some((receive, queues)) = receive {
                self.add_receivers(&mut cores, receive, index, queues, epoch)?;
            }
            all.extend(cores);
        }
        Ok(all)
    }

    fn take_core(&mut self, cpu: Option<usize>) -> Result<Core> {
        self.cpus.take_another(cpu, &mut self.taken_cpus)
    }

    /// A core for each queue, or for the one queue and its standby.
    fn senders(
        &mut self,
        job: &'a SendJob,
        direction: usize,
        queues: &'a mut SendQueues,
    ) -> Result<Vec<CoreTasks<'a>>> {
        let role = if job.standby_cpu.is_some() { Role::First } else { Role::Alone };
        let mut places = Vec::new();
        for (index, &cpu) in [&job.cpu].into_iter().chain(&job.more_cpus).enumerate() {
            let share = QueueShare { index, count: job.queues() };
            places.push((cpu, SenderSetup { role, direction, share }));
        }
        if let Some(cpu) = job.standby_cpu {
            let standby = SenderSetup { role: Role::Standby, direction, share: QueueShare::ONLY };
            places.push((Some(cpu), standby));
        }
        let mut cores = Vec::new();
        for ((cpu, setup), queue) in places.into_iter().zip(&mut queues.tx.parts) {
            let mut tasks = CoreTasks::none(self.take_core(cpu)?, direction);
            tasks.sender =
                Some(Sender::new(job, &queues.port.info, &mut **queue, self.state, setup)?);
            cores.push(tasks);
        }
        Ok(cores)
    }

    /// Receivers share the senders' cores, but the first may have one of its own.
    fn add_receivers(
        &self,
        cores: &mut Vec<CoreTasks<'a>>,
        job: &'a ReceiveJob,
        direction: usize,
        queues: &'a mut ReceiveQueues,
        epoch: Time,
    ) -> Result<()> {
        let may_be_apart = !self.clock.is_virtual() && self.job.reflect_port.is_none();
        let own_core = match job.cpu {
            Some(cpu) if may_be_apart && cpu != cores[0].core.cpu => {
                Some(self.cpus.take(Some(cpu))?)
            }
            _ => None,
        };
        let count = (1 + job.more_samples.len()).min(cores.len());
        let receivers = self.receivers(job, count, direction, queues, epoch)?;
        for (tasks, receiver) in cores.iter_mut().zip(receivers) {
            tasks.receiver = Some(receiver);
        }
        if let Some(core) = own_core {
            let receiver = cores[0].receiver.take();
            cores.push(CoreTasks { receiver, ..CoreTasks::none(core, direction) });
        }
        Ok(())
    }

    /// Divides a port's RX queues among `count` receivers. The first collects the timestamps.
    fn receivers(
        &self,
        job: &'a ReceiveJob,
        count: usize,
        direction: usize,
        queues: &'a mut ReceiveQueues,
        epoch: Time,
    ) -> Result<Vec<Receiver<'a>>> {
        let port = &queues.port.info;
        let send = self.job.directions[direction].send.as_ref();
        let mut tx_latch = queues
            .tx_latch
            .as_mut()
            .zip(send)
            .map(|(loan, send)| PortLatch { port: send.port, latch: &mut *loan.parts[0] });
        let mut rx_latch = queues
            .rx_latch
            .as_mut()
            .map(|loan| PortLatch { port: job.port, latch: &mut *loan.parts[0] });
        let mut timestampers = Timestampers::default();
        if let Some(kernel) = tx_latch.take_if(|_| queues.tx_stamps == StampOrigin::Kernel) {
            timestampers.departures = Some(Departures::new(kernel.latch));
        }
        if port.rx_stamps == StampOrigin::Hardware {
            let receiving = rx_latch.as_mut().or(tx_latch.as_mut());
            timestampers.nic_epoch = receiving.map(|end| end.latch.clock());
        }
        if let Some(sampling) = send.and_then(Sampling::of) {
            let in_hardware = matches!(port.rx_stamps, StampOrigin::Latch | StampOrigin::Hardware);
            let is_shared = in_hardware && rx_latch.is_none();
            let ends = if is_shared { vec![tx_latch] } else { vec![tx_latch, rx_latch] };
            let latch_lock = &self.state.directions[direction].latch_lock;
            let mut prober = Prober::new(sampling, latch_lock, ends, epoch, self.clock);
            prober.trusts_ids = port.source != Source::Emulated;
            timestampers.prober = Some(prober);
        }

        let neighbour = queues.answer_tx.as_mut().map(|loan| {
            let queue = &mut *loan.parts[0];
            Arc::new(Mutex::new(Neighbour { queue, mac: port.mac, addresses: &job.answer }))
        });
        let sender = match send {
            Some(_) => SenderPlace::ThisJob,
            None if job.awaits_drain => SenderPlace::OtherJobs,
            None => SenderPlace::Unknown,
        };
        let queues_each = queues.rx.parts.len().div_ceil(count);
        let mut receivers = Vec::new();
        for (index, rx) in queues.rx.parts.chunks_mut(queues_each).enumerate() {
            let (timestampers, neighbour) = (std::mem::take(&mut timestampers), neighbour.clone());
            let setup = ReceiverSetup { direction, index, sender, timestampers, neighbour, epoch };
            receivers.push(Receiver::new(job, port, rx, self.state, setup)?);
        }
        Ok(receivers)
    }
}

/// The files of one direction that are made before the job, and written after it.
struct RecordFiles {
    log: Option<File>,
    probes: Option<File>,
}

impl RecordFiles {
    fn create(direction: &Direction) -> Result<RecordFiles> {
        let (send, receive) = (direction.send.as_ref(), direction.receive.as_ref());
        let log =
            send.and_then(|send| send.log.as_ref()).or(receive.and_then(|job| job.log.as_ref()));
        let probes = send.and_then(|send| send.probes.as_ref()?.path.as_ref());
        let create = |path: Option<&PathBuf>, header: &str| {
            path.map(|path| create_fresh(path, header.as_bytes())).transpose()
        };
        Ok(RecordFiles {
            log: create(log, stall_log::HEADER)?,
            probes: create(probes, PROBES_HEADER)?,
        })
    }

    fn write(self, sent: Option<&SenderResult>, received: Option<&ReceiverResult>) -> Result<()> {
        const ACTION: &str = "write the trial's records";
        if let Some(mut file) = self.log {
            let logs = [sent.map(|sent| &sent.log), received.map(|received| &received.log)];
            for log in logs.into_iter().flatten() {
                file.write_all(log.csv().as_bytes()).context(ACTION)?;
            }
        }
        if let (Some(mut file), Some(received)) = (self.probes, received) {
            file.write_all(received.probe_rows.as_bytes()).context(ACTION)?;
        }
        Ok(())
    }
}
