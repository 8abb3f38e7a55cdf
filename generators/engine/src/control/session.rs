//! The main thread: answers each command, also while jobs run.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread;

use gaplab_driver::osnt::Registers;
use gaplab_driver::vfio::binding::{bind, unbind};
use gaplab_driver::{Error, Result, Undo, refuse};
use gaplab_protocol::job::Job;
use gaplab_protocol::{Command, Event, PortRequest, Request, RequestId, schema};
use gaplab_sim::{LabSpec, Simulation};
use gaplab_timestamping::tsc::TscClock;

use super::cpu::Cpus;
use super::jobs::Jobs;
use super::pipe::{self, Client, Input};
use super::ports::Ports;
use super::supervisor::Resources;
use super::{host, inventory};

/// Speaks the protocol on standard input and output, until the input ends.
pub fn serve() -> Result<()> {
    let (client, writer) = pipe::start_writer()?;
    client.emit(None, Event::Hello { version: schema::VERSION.into(), digest: schema::digest() });
    let (wake, inputs) = channel();
    let (reader, requests) = (client.clone(), wake.clone());
    thread::spawn(move || reader.read_requests(&requests));
    Undo::leftovers();
    let mut session = Session::new(client, Jobs::new(wake))?;
    let mut is_closed = false;
    while !is_closed || !session.jobs.is_empty() {
        match inputs.recv().expect("the jobs hold a sender") {
            Input::Request(request) => session.answer(request),
            Input::JobEnded(id) => session.client.emit(id, session.jobs.finish(id)),
            Input::Closed => {
                is_closed = true;
                session.jobs.stop_all();
            }
        }
    }
    drop(session);
    writer.join().expect("the writer does not panic");
    Ok(())
}

struct Session {
    client: Client,
    jobs: Jobs,
    resources: Resources,
    borrowed_nics: Vec<Undo>,
    card_settings: Option<Undo>,
}

impl Session {
    fn new(client: Client, jobs: Jobs) -> Result<Session> {
        let resources = Resources {
            ports: Arc::default(),
            simulation: None,
            clock: TscClock::measure(),
            cpus: Cpus::allowed()?,
        };
        Ok(Session { client, jobs, resources, borrowed_nics: Vec::new(), card_settings: None })
    }

    fn answer(&mut self, Request { id, command }: Request) {
        match self.obey(id, command) {
            Ok(Some(event)) => self.client.emit(id, event),
            Ok(None) => {}
            Err(error) => self.client.emit(id, error.into()),
        }
    }

    /// Returns the answer, unless there is none or a job will give it.
    fn obey(&mut self, id: RequestId, command: Command) -> Result<Option<Event>> {
        let accepted = |()| Event::Accepted;
        Ok(Some(match command {
            Command::Describe => {
                let host = host::describe(&self.resources.clock, &self.resources.cpus);
                Event::Described { host: Box::new(host) }
            }
            Command::ListNics => Event::Listed { nics: inventory::list()? },
            Command::Bind { request } => Event::Moved { pci: bind(&request)? },
            Command::Unbind { nic } => Event::Moved { pci: unbind(&nic)? },
            Command::Borrow { request } => {
                self.borrowed_nics.extend(Undo::of_binding(&request.nic));
                Event::Moved { pci: bind(&request)? }
            }
            Command::GiveBack => {
                self.borrowed_nics.drain(..).try_for_each(|mut undo| undo.carry_out())?;
                Event::Accepted
            }
            Command::Open { ports, simulation } => {
                let simulation = serde_json::from_value(simulation.unwrap_or_default().into())
                    .map_err(|error| {
                        Error::Refused(format!("The simulation is described wrongly: {error}."))
                    })?;
                self.open(&ports, &simulation)?;
                let ports = self.resources.ports.iter().map(|port| port.info.clone());
                Event::Opened { ports: ports.collect() }
            }
            Command::Registers { card, accesses, if_killed } => {
                Event::Read { values: self.access_card(&card, &accesses, if_killed)? }
            }
            Command::Submit { job } => {
                self.submit(id, *job)?;
                return Ok(None);
            }
            Command::Start { job } => {
                self.jobs.start(job);
                Event::Accepted
            }
            Command::ReadCounters { job } => Event::Counted { counters: self.jobs.counters(job)? },
            Command::SetRate { job, direction, rate } => {
                self.jobs.set_rate(job, direction, rate, &self.resources.ports).map(accepted)?
            }
            Command::Drain { job, direction, sent } => {
                self.jobs.drain(job, direction, sent).map(accepted)?
            }
            Command::Stop { job } => {
                self.jobs.stop(job);
                Event::Accepted
            }
            Command::Heartbeat | Command::Quit => return Ok(None),
        }))
    }

    fn submit(&mut self, id: RequestId, job: Job) -> Result<()> {
        self.check_simulation_is_idle("a second job")?;
        self.resources.clock = self.resources.clock.refined();
        self.jobs.submit(id, job, self.resources.clone(), self.client.clone())
    }

    /// Virtual time passes with each call, so a second thread would keep seeded runs from
    /// repeating.
    fn check_simulation_is_idle(&self, request: &str) -> Result<()> {
        if self.resources.simulation.is_some() && !self.jobs.is_empty() {
            return refuse!(
                "A simulation has one thread and one clock, and cannot take {request}: wait for \
                 the running job, or use real ports."
            );
        }
        Ok(())
    }

    fn access_card(
        &mut self,
        card: &str,
        accesses: &[(u32, Option<u32>)],
        if_killed: Vec<(u32, u32)>,
    ) -> Result<Vec<u32>> {
        self.check_simulation_is_idle("an access to its card")?;
        let is_changed = self.resources.simulation.is_none() && !if_killed.is_empty();
        let undo = is_changed.then(|| Undo::of_registers(card, if_killed));
        let values = match &self.resources.simulation {
            Some(lab) => access_each(accesses, |address, value| lab.access_card(address, value))?,
            None => {
                let registers = Registers::open(card)?;
                access_each(accesses, |address, value| registers.access(address, value))?
            }
        };
        if let Some(mut earlier) = std::mem::replace(&mut self.card_settings, undo) {
            earlier.dismiss();
        }
        Ok(values)
    }

    fn open(&mut self, requests: &[PortRequest], simulation: &LabSpec) -> Result<()> {
        if !self.jobs.is_empty() {
            return refuse!("Ports cannot be opened while a job has the old ones: stop it first.");
        }
        self.resources.ports = Arc::default();
        self.resources.simulation = None;
        let simulated = requests.iter().filter(|port| gaplab_sim::is_simulated(&port.name)).count();
        let ports = if simulated == 0 {
            outrank_other_sessions();
            let ports = requests.iter().map(|port| gaplab_driver::open(&port.name, &port.options));
            ports.collect::<Result<_>>()?
        } else if simulated == requests.len() {
            let requests = requests.iter().map(|port| (port.name.as_str(), &port.options));
            let (lab, ports) = Simulation::open(simulation, &Vec::from_iter(requests))?;
            self.resources.simulation = Some(lab);
            ports
        } else {
            return refuse!("Simulated and real ports run on different time: use only one kind.");
        };
        self.resources.ports = Arc::new(Ports::new(ports));
        Ok(())
    }
}

/// Returns the values of the registers that are read, which are those with no value to write.
fn access_each(
    accesses: &[(u32, Option<u32>)],
    access: impl Fn(u32, Option<u32>) -> Result<u32>,
) -> Result<Vec<u32>> {
    let mut values = Vec::new();
    for &(address, written) in accesses {
        let value = access(address, written)?;
        if written.is_none() {
            values.push(value);
        }
    }
    Ok(values)
}

/// With autogroups, as on most desktops, a thread's priority counts only within its own session.
fn outrank_other_sessions() {
    if rustix::process::getsid(None) == Ok(rustix::process::getpid()) {
        // Without the privilege, the verdict shows what sharing a core has cost.
        let _ = std::fs::write("/proc/self/autogroup", "-20");
    }
}
