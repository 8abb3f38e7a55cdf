//! The main thread: obeys commands, and watches over a job's workers.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use gaplab_driver::kernel::undo::Undo;
use gaplab_driver::osnt::Registers;
use gaplab_driver::vfio::binding::{bind, unbind};
use gaplab_driver::{Port, Result, refuse};
use gaplab_sim::{Lab, LabSpec};
use gaplab_timestamping::tsc::TscClock;

use crate::cpu::Cpus;
use crate::host::HostFacts;
use crate::inventory;
use crate::protocol::{Command, Event, Events, Input, PortRequest, read_commands};
use crate::run::Run;
use crate::signals::Signals;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Without a command for this long, whoever started the load is taken to be gone.
const SILENCE: Duration = Duration::from_secs(5);

pub fn serve() -> Result<()> {
    let (wake, inputs) = channel();
    let mut controller = Controller { events: Events::take_stdout()?, inputs, wake, gone: false };
    let wake = controller.wake.clone();
    std::thread::spawn(move || read_commands(&wake));
    controller.events.emit(&Event::Hello { version: env!("CARGO_PKG_VERSION") });
    Undo::leftovers();
    let (clock, cpus) = (TscClock::measure(), Cpus::allowed()?);
    let mut session =
        Session { clock, cpus, ports: vec![], lab: None, borrowed: vec![], card: None };
    while !controller.gone {
        match controller.inputs.recv() {
            Ok(Input::Command(command)) => {
                if let Err(error) = session.obey(command, &mut controller) {
                    controller.events.emit(&error.into());
                }
            }
            Ok(Input::WorkerDone) => {}
            Ok(Input::Ended) | Err(_) => break,
        }
    }
    Ok(())
}

/// With autogroups, as on most desktops, a thread's priority counts only within its own session.
fn outrank_other_sessions() {
    if rustix::process::getsid(None) == Ok(rustix::process::getpid()) {
        // Without the privilege, the verdict shows what sharing a core has cost.
        let _ = std::fs::write("/proc/self/autogroup", "-20");
    }
}

struct Session {
    clock: TscClock,
    cpus: Cpus,
    ports: Vec<Port>,
    /// Set if the ports are simulated.
    lab: Option<Lab>,
    borrowed: Vec<Undo>,
    card: Option<Undo>,
}

impl Session {
    fn obey(
        &mut self,
        command: serde_json::Result<Command>,
        controller: &mut Controller,
    ) -> Result<()> {
        match command {
            Ok(Command::Describe) => {
                controller.events.emit(&Event::Host(HostFacts::gather(&self.clock, &self.cpus)));
            }
            Ok(Command::List) => {
                controller.events.emit(&Event::Listed { nics: inventory::list()? })
            }
            Ok(Command::Bind { request }) => controller.events.emit(&Event::Moved(bind(&request)?)),
            Ok(Command::Unbind { nic }) => controller.events.emit(&Event::Moved(unbind(&nic)?)),
            Ok(Command::Borrow { request }) => {
                self.borrowed.extend(Undo::of_binding(&request.nic));
                controller.events.emit(&Event::Moved(bind(&request)?));
            }
            Ok(Command::Return) => {
                self.borrowed.drain(..).try_for_each(|mut undo| undo.carry_out())?;
                controller.events.emit(&Event::Returned);
            }
            Ok(Command::Open { ports, simulation }) => {
                self.open(&ports, &simulation.unwrap_or_default())?;
                let ports = self.ports.iter().map(|port| &port.info).collect();
                controller.events.emit(&Event::Opened { ports });
            }
            Ok(Command::Registers { card, accesses, if_killed }) => {
                let is_changed = self.lab.is_none() && !if_killed.is_empty();
                let undo = is_changed.then(|| Undo::of_registers(&card, if_killed));
                let values = self.access_registers(&card, &accesses)?;
                if let Some(mut earlier) = std::mem::replace(&mut self.card, undo) {
                    earlier.dismiss();
                }
                controller.events.emit(&Event::Read { values });
            }
            Ok(Command::Job { job }) => {
                self.clock = self.clock.refined();
                let run = Run { job: &job, ports: &mut self.ports, cpus: &self.cpus, controller };
                let report = match &self.lab {
                    Some(lab) => run.in_virtual_time(lab)?,
                    None => run.in_real_time(&self.clock)?,
                };
                controller.events.emit(&Event::Done(&report));
            }
            // These may cross with the end of their job.
            Ok(
                Command::Start
                | Command::Drain { .. }
                | Command::Stop
                | Command::Heartbeat
                | Command::Quit,
            ) => {}
            Err(error) => return refuse!("The engine does not understand its command: {error}."),
        }
        Ok(())
    }

    fn access_registers(&self, card: &str, accesses: &[(u32, Option<u32>)]) -> Result<Vec<u32>> {
        let access: Box<dyn Fn(u32, Option<u32>) -> Result<u32>> = match &self.lab {
            Some(lab) => Box::new(|address, value| lab.access_card(address, value)),
            None => {
                let registers = Registers::open(card)?;
                Box::new(move |address, value| registers.access(address, value))
            }
        };
        let mut values = Vec::new();
        for &(address, value) in accesses {
            let read = access(address, value)?;
            values.extend(value.is_none().then_some(read));
        }
        Ok(values)
    }

    fn open(&mut self, requests: &[PortRequest], simulation: &LabSpec) -> Result<()> {
        (self.ports, self.lab) = (Vec::new(), None);
        let requests: Vec<_> =
            requests.iter().map(|port| (port.name.as_str(), &port.options)).collect();
        match requests.iter().filter(|port| gaplab_sim::is_simulated(port.0)).count() {
            0 => {
                outrank_other_sessions();
                let ports =
                    requests.iter().map(|(name, options)| gaplab_driver::open(name, options));
                self.ports = ports.collect::<Result<_>>()?;
            }
            simulated if simulated == requests.len() => {
                let (lab, ports) = Lab::open(simulation, &requests)?;
                (self.ports, self.lab) = (ports, Some(lab));
            }
            _ => {
                return refuse!(
                    "Simulated and real ports run on different time: use only one kind."
                );
            }
        }
        Ok(())
    }
}

/// The line to whoever started the engine.
pub struct Controller {
    events: Events,
    inputs: Receiver<Input>,
    wake: Sender<Input>,
    gone: bool,
}

/// Tells the main thread when a worker has ended, even by a panic.
pub struct DoneNotice(Sender<Input>);

impl Drop for DoneNotice {
    fn drop(&mut self) {
        let _ = self.0.send(Input::WorkerDone);
    }
}

impl Controller {
    pub fn done_notice(&self) -> DoneNotice {
        DoneNotice(self.wake.clone())
    }

    /// Says that the job is ready, and returns when all its `workers` have ended.
    /// Calls `tick` a few times a second. Returns whether the controller fell silent.
    pub fn supervise(
        &mut self,
        ready: &Event,
        mut workers: usize,
        signals: &Signals,
        mut tick: impl FnMut(),
    ) -> bool {
        self.events.emit(ready);
        let (mut heard, mut reported) = (Instant::now(), Instant::now());
        let mut fell_silent = false;
        while workers > 0 {
            match self.inputs.recv_timeout(PROGRESS_INTERVAL) {
                Ok(Input::WorkerDone) => workers -= 1,
                Ok(Input::Command(command)) => {
                    heard = Instant::now();
                    match command {
                        Ok(Command::Heartbeat) => {}
                        Ok(Command::Start) => signals.start(),
                        Ok(Command::Drain { sent }) => signals.ways[0].end_sending(sent),
                        _ => signals.stop(),
                    }
                }
                Ok(Input::Ended) | Err(RecvTimeoutError::Disconnected) => {
                    self.gone = true;
                    signals.stop();
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if heard.elapsed() > SILENCE {
                fell_silent = true;
                signals.stop();
            }
            if reported.elapsed() >= PROGRESS_INTERVAL && !fell_silent {
                reported = Instant::now();
                tick();
                let (sent, received) = (signals.sent.get(), signals.received.get());
                self.events.emit(&Event::Progress { sent, received });
            }
        }
        fell_silent
    }
}
