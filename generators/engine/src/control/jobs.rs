//! The jobs that are ready or running, by their ids, and the commands that reach them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{Builder, JoinHandle};

use gaplab_driver::{Context, Result, refuse};
use gaplab_protocol::job::{Direction, Job};
use gaplab_protocol::report::JobReport;
use gaplab_protocol::{Event, LiveCounters, RateRequest, RequestId};

use super::pipe::{Client, Input};
use super::ports::Ports;
use super::supervisor::{Resources, Supervisor};
use super::workers::engine_fault;
use crate::state::JobState;

struct ActiveJob {
    job: Arc<Job>,
    state: Arc<JobState>,
    supervisor: JoinHandle<Result<JobReport>>,
}

impl ActiveJob {
    fn direction(&self, index: usize) -> Result<&Direction> {
        match &*self.job {
            Job::Traffic(traffic) if index < traffic.directions.len() => {
                Ok(&traffic.directions[index])
            }
            _ => refuse!("The job has no direction {index}: name one that it has."),
        }
    }
}

pub struct Jobs {
    active: BTreeMap<RequestId, ActiveJob>,
    main_thread: Sender<Input>,
}

impl Jobs {
    pub fn new(main_thread: Sender<Input>) -> Jobs {
        Jobs { active: BTreeMap::new(), main_thread }
    }

    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    /// The job's own thread gets it ready, which may take a while.
    pub fn submit(
        &mut self,
        id: RequestId,
        job: Job,
        resources: Resources,
        client: Client,
    ) -> Result<()> {
        if self.active.contains_key(&id) {
            return refuse!("A job with the id {id} is running: give each request its own.");
        }
        let (state, job) = (Arc::new(JobState::new(&job)), Arc::new(job));
        let supervise = {
            let (job, state, main_thread) = (job.clone(), state.clone(), self.main_thread.clone());
            move || {
                let run = || Supervisor::new(id, &resources, &state, &client).run(&job);
                let report = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| engine_fault());
                let _ = main_thread.send(Input::JobEnded(id));
                report
            }
        };
        let supervisor = Builder::new().spawn(supervise).context("start a thread")?;
        self.active.insert(id, ActiveJob { job, state, supervisor });
        Ok(())
    }

    /// The last event of a job that has ended. Its queues and cores are free again by now.
    pub fn finish(&mut self, id: RequestId) -> Event {
        let ended = self.active.remove(&id).expect("only this removes a job");
        match ended.supervisor.join().unwrap_or_else(|_| engine_fault()) {
            Ok(report) => Event::Done { report: report.into(), counters: ended.state.counters() },
            Err(error) => error.into(),
        }
    }

    fn get(&self, id: RequestId) -> Result<&ActiveJob> {
        match self.active.get(&id) {
            Some(active) => Ok(active),
            None => refuse!("The job has ended, or never began: submit another."),
        }
    }

    /// Like `stop` and `drain`, it may cross with the job's end, and then does nothing.
    pub fn start(&self, id: RequestId) {
        if let Some(active) = self.active.get(&id) {
            active.state.start();
        }
    }

    pub fn stop(&self, id: RequestId) {
        if let Some(active) = self.active.get(&id) {
            active.state.stop();
        }
    }

    pub fn stop_all(&self) {
        for active in self.active.values() {
            active.state.stop();
        }
    }

    pub fn drain(&self, id: RequestId, direction: usize, sent: u64) -> Result<()> {
        let Some(active) = self.active.get(&id) else { return Ok(()) };
        let has_sender = active.direction(direction)?.send.is_some();
        let state = &active.state.directions[direction];
        if has_sender || state.final_sent().is_some() {
            return refuse!("The job's receiver awaits no drain: stop it instead.");
        }
        state.end_sending(sent);
        Ok(())
    }

    pub fn counters(&self, id: RequestId) -> Result<LiveCounters> {
        Ok(self.get(id)?.state.counters())
    }

    pub fn set_rate(
        &self,
        id: RequestId,
        direction: usize,
        request: RateRequest,
        ports: &Ports,
    ) -> Result<()> {
        let active = self.get(id)?;
        let Some(send) = &active.direction(direction)?.send else {
            return refuse!("Direction {direction} of the job only receives: name one that sends.");
        };
        let port = &ports.get(send.port)?.info;
        active.state.directions[direction].rate_requests.add(request, send, port)
    }
}
