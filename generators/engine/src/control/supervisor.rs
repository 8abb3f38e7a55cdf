//! The thread of one job: gets it ready, watches over its workers, and makes its report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gaplab_driver::{Counters, Result, refuse};
use gaplab_protocol::job::{CompareClocksJob, ForwardJob, Job, ResolveJob, SendJob};
use gaplab_protocol::report::{ClocksReport, ForwardReport, JobReport, Outcome, ResolveReport};
use gaplab_protocol::{Event, Forecast, RequestId};
use gaplab_sim::Simulation;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::tsc::{ClockReport, TscClock};

use super::cpu::{Core, Cpus};
use super::pipe::Client;
use super::ports::Ports;
use super::traffic;
use super::workers::{self, Priority, Worker};
use crate::forward::{Forwarder, Route};
use crate::frames::playlist;
use crate::neighbours::Neighbour;
use crate::state::JobState;
use crate::timestamps::clocks;

/// Without a line from the client for this long, whoever started the load is taken to be gone.
const SILENCE: Duration = Duration::from_secs(5);

/// What the engine has for its jobs.
#[derive(Clone)]
pub struct Resources {
    pub ports: Arc<Ports>,
    /// Set if the ports are simulated. It is then the jobs' clock.
    pub simulation: Option<Simulation>,
    pub clock: TscClock,
    pub cpus: Cpus,
}

pub struct Supervisor<'a> {
    id: RequestId,
    client: &'a Client,
    pub resources: &'a Resources,
    pub state: &'a JobState,
    /// These three are for the report.
    counters: Vec<Counters>,
    cpus: Vec<usize>,
    fell_silent: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        id: RequestId,
        resources: &'a Resources,
        state: &'a JobState,
        client: &'a Client,
    ) -> Supervisor<'a> {
        let (counters, cpus) = (Vec::new(), Vec::new());
        Supervisor { id, client, resources, state, counters, cpus, fell_silent: false }
    }

    pub fn run(mut self, job: &Job) -> Result<JobReport> {
        let (outcome, clock) = match &self.resources.simulation {
            Some(simulation) => (self.in_virtual_time(job, simulation)?, ClockReport::default()),
            None => self.in_real_time(job)?,
        };
        let Supervisor { counters, cpus, fell_silent, .. } = self;
        Ok(JobReport { outcome, counters, cpus, clock, fell_silent })
    }

    fn in_real_time(&mut self, job: &Job) -> Result<(Outcome, ClockReport)> {
        if senders(job).any(|send| send.record.is_some()) {
            return refuse!(
                "Only a sim: port can record its wire: use `gaplab capture` at the far end."
            );
        }
        let clock = &self.resources.clock;
        let watch = clock.watch();
        Ok((self.execute(job, clock)?, watch.finish()))
    }

    fn in_virtual_time(&mut self, job: &Job, simulation: &Simulation) -> Result<Outcome> {
        simulation.begin_job(senders(job).any(|send| send.log.is_some()));
        let outcome = self.execute(job, simulation);
        let recorded = senders(job)
            .filter(|send| send.record.is_some() && self.resources.ports.get(send.port).is_ok())
            .filter_map(|send| simulation.set_tap(send.port, None))
            .try_for_each(|tap| tap.finish());
        simulation.end_job().and(recorded).and(outcome)
    }

    fn execute(&mut self, job: &Job, clock: &(impl Clock + Sync)) -> Result<Outcome> {
        Ok(match job {
            Job::Traffic(job) => Outcome::Traffic(traffic::run(job, self, clock)?),
            Job::Forward(job) => Outcome::Forward(self.forward(job, clock)?),
            Job::CompareClocks(job) => Outcome::CompareClocks(self.compare_clocks(job, clock)?),
            Job::Resolve(job) => Outcome::Resolve(self.resolve(job, clock)?),
            Job::Inspect(job) => {
                let state = self.state;
                let read = || playlist::read(&job.playlist, |_| {}, || !state.is_stopped());
                Outcome::Inspect(self.run_on_any_core(read)??)
            }
        })
    }

    fn forward(&mut self, job: &ForwardJob, clock: &(impl Clock + Sync)) -> Result<ForwardReport> {
        let Resources { ports, cpus, .. } = self.resources;
        let mut loans = Vec::new();
        for (&from, &to) in job.ports.iter().zip(job.ports.iter().rev()) {
            let (from, to) = (ports.get(from)?, ports.get(to)?);
            loans.push((from.lend_rx()?, to.lend_tx(to.tx_queues())?));
        }
        let routes =
            loans.iter_mut().map(|(rx, tx)| Route { rx: &mut rx.parts, tx: &mut tx.parts });
        let forwarder = Forwarder::new(routes.collect(), job.batch, self.state)?;
        self.run_alone(cpus.take(job.cpu)?, Priority::Highest, || forwarder.run(job.limit, clock))
    }

    fn compare_clocks(
        &mut self,
        job: &CompareClocksJob,
        clock: &(impl Clock + Sync),
    ) -> Result<ClocksReport> {
        clocks::check_duration(job.duration_ns)?;
        let loans = self.resources.ports.iter().map(|port| port.lend_latch());
        let mut loans = loans.collect::<Result<Vec<_>>>()?;
        let latches = loans.iter_mut().map(|loan| loan.parts.first_mut()).collect();
        let state = self.state;
        let compare = || clocks::compare(job.duration_ns, latches, state, clock);
        Ok(ClocksReport { clocks: self.run_on_any_core(compare)? })
    }

    fn resolve(&mut self, job: &ResolveJob, clock: &(impl Clock + Sync)) -> Result<ResolveReport> {
        let port = self.resources.ports.get(job.port)?;
        let (mut tx, mut rx) = (port.lend_last_tx()?, port.lend_rx()?);
        let queue = &mut *tx.parts[0];
        let asker = Neighbour { queue, mac: port.info.mac, addresses: &job.answer };
        let (queues, state) = (&mut rx.parts, self.state);
        let macs = self.run_on_any_core(|| asker.resolve(job, queues, state, clock))??;
        Ok(ResolveReport { macs })
    }

    fn run_on_any_core<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> Result<T> {
        self.run_alone(self.resources.cpus.take(None)?, Priority::Normal, work)
    }

    fn run_alone<T: Send>(
        &mut self,
        core: Core,
        priority: Priority,
        work: impl FnOnce() -> T + Send,
    ) -> Result<T> {
        let worker = Worker { core, priority, work: Box::new(work) };
        Ok(self.run_workers(vec![worker], Forecast::default())?.remove(0))
    }

    /// Says that the job is ready, and returns when all its workers have ended.
    pub fn run_workers<T: Send>(
        &mut self,
        mut workers: Vec<Worker<T>>,
        forecast: Forecast,
    ) -> Result<Vec<T>> {
        let Resources { ports, cpus, simulation, .. } = self.resources;
        let own: Vec<_> = workers.iter().map(|worker| worker.core.cpu).collect();
        // A receiver's core is not among these: its file must get written even if none is idle.
        let sending = workers.iter().filter(|worker| worker.priority != Priority::Normal);
        let sending: Vec<_> = sending.map(|worker| worker.core.cpu).collect();
        let mut spare = cpus.spare(&sending, &own);
        Cpus::move_helpers_to(&spare);
        for worker in &mut workers {
            if simulation.is_some() {
                worker.priority = Priority::Normal;
            } else if worker.priority == Priority::Lowest && !spare.contains(&worker.core.cpu) {
                worker.priority = Priority::Highest;
            }
        }

        let before = ports.all_counters()?;
        let mut ready = Some(Event::Ready { forecast, spare_cpus: spare.clone() });
        let ready_at = Instant::now();
        let results = workers::run_all(workers, self.state, || {
            if let Some(ready) = ready.take() {
                return self.client.emit(self.id, ready);
            }
            // Another job or engine may have started.
            let now_spare = cpus.spare(&sending, &own);
            if now_spare != spare {
                spare = now_spare;
                Cpus::move_helpers_to(&spare);
            }
            self.tick(ready_at);
        })?;
        // The logs are still to be written, and beside a busy worker that would take minutes.
        Cpus::move_helpers_to(&cpus.spare(&[], &own));
        // A port that has vanished has made its worker fail, which says more.
        let after = ports.all_counters().unwrap_or_else(|_| before.clone());
        self.counters = after.into_iter().zip(before).map(|(now, then)| now.since(then)).collect();
        self.cpus = own;
        Ok(results)
    }

    fn tick(&mut self, ready_at: Instant) {
        self.fell_silent |= self.client.last_heard().max(ready_at).elapsed() > SILENCE;
        if self.fell_silent {
            return self.state.stop();
        }
        // Hardware counters are narrow, so they are read often. In virtual time a reading from
        // this thread would keep seeded runs from repeating.
        if self.resources.simulation.is_none() {
            for port in self.resources.ports.iter() {
                let _ = port.control().counters();
            }
        }
        let directions = || self.state.directions.iter();
        let sent = directions().map(|direction| direction.totals().sent).sum();
        let received = directions().map(|direction| direction.arrived()).sum();
        self.client.emit(self.id, Event::Running { sent, received });
    }
}

fn senders(job: &Job) -> impl Iterator<Item = &SendJob> {
    let directions = if let Job::Traffic(traffic) = job { &traffic.directions[..] } else { &[] };
    directions.iter().filter_map(|direction| direction.send.as_ref())
}
