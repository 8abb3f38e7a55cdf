//! A lab in virtual time. Its NICs are register-level models that the real ixgbe driver runs.

mod device;
mod faults;
pub mod impair;
mod log;
mod memory;
mod nic;
mod osnt;
mod spec;
mod stages;
mod world;

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use gaplab_driver::intel::ixgbe::{self, Chip};
use gaplab_driver::{Arguments, Context, Dma, Hardware, NicOptions, Port, PortOptions, Result};
use gaplab_driver::{fail, refuse};
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::{Source, Time};
pub use spec::{Fault, FaultKind, LabSpec, PortSpec, Stage};
pub use world::Tap;
use world::World;

const PREFIX: &str = "sim:";
const SPEEDS: [(&str, u64); 3] =
    [("1G", 1_000_000_000), ("10G", 10_000_000_000), ("100G", 100_000_000_000)];

// What the simulated CPU spends. All else that it does takes no time.
const CLOCK_READING: Time = Time::from_nanos(10);
const REGISTER_READ: Time = Time::from_nanos(500);
const REGISTER_WRITE: Time = Time::from_nanos(20);

pub fn is_simulated(port_name: &str) -> bool {
    port_name.get(..PREFIX.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(PREFIX))
}

/// A handle on one simulated lab, and its clock. One thread at a time must drive it.
#[derive(Clone)]
pub struct Simulation {
    world: Arc<Mutex<World>>,
}

impl Simulation {
    /// Builds a lab around ports with names such as `sim:10G`, and opens them.
    pub fn open(
        spec: &LabSpec,
        requests: &[(&str, &PortOptions)],
    ) -> Result<(Simulation, Vec<Port>)> {
        let lab = Simulation { world: Arc::new(Mutex::new(World::new(spec, requests.len())?)) };
        let ports: Result<_> =
            requests.iter().map(|(name, options)| lab.open_port(name, options)).collect();
        lab.check()?;
        Ok((lab, ports?))
    }

    fn open_port(&self, name: &str, options: &PortOptions) -> Result<Port> {
        let mut arguments = Arguments::parse(&name[PREFIX.len()..]);
        let options = NicOptions::new(&options.with(&mut arguments)?, &mut arguments)?;
        let speed = SPEEDS.iter().find(|(speed, _)| speed.eq_ignore_ascii_case(arguments.name));
        let mut port = match speed {
            Some(&(_, link_bps)) => {
                arguments.finish()?;
                let top_speed_bps = link_bps.max(ixgbe::TOP_SPEED_BPS);
                ixgbe::open(self.add_nic(link_bps), Chip::Fibre82599, top_speed_bps, &options)?
            }
            None if arguments.name.eq_ignore_ascii_case("osnt") => osnt::open(self, arguments)?,
            None => return refuse!("There is no port '{name}': use sim:1G, sim:10G or sim:100G."),
        };
        (port.info.name, port.info.source) = (name.to_owned(), Source::Simulated);
        port.info.adopt_stamps(&options.port)?;
        Ok(port)
    }

    /// The next port's NIC, as it is after power-on.
    pub fn add_nic(&self, link_bps: u64) -> Box<dyn Hardware> {
        Box::new(SimulatedNic { lab: self.clone(), index: self.world().add_nic(link_bps) })
    }

    /// Writes a register of the OSNT card, or reads it if there is no value.
    pub fn access_card(&self, address: u32, value: Option<u32>) -> Result<u32> {
        let mut world = self.world();
        let now = world.spend(REGISTER_READ);
        if let Some(value) = value {
            world.card.write(address, value, now);
        }
        Ok(world.card.read(address))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Fails if a driver has done what the hardware does not allow.
    pub fn check(&self) -> Result<()> {
        match self.world().fault() {
            Some(fault) => fail!("The simulated NIC was driven wrongly: {fault}."),
            None => Ok(()),
        }
    }

    /// The tester's faults and the log are for trials, and not for jobs that only try the ports.
    pub fn begin_job(&self, is_trial: bool) {
        self.world().begin_job(is_trial);
    }

    /// Ends the tester's faults, completes the log, and fails as `check` does.
    pub fn end_job(&self) -> Result<()> {
        let logged = self.world().end_job();
        self.check().and(logged)
    }

    /// Shows `tap` every frame that a port puts on the wire. Returns the previous one.
    pub fn set_tap(&self, port: usize, tap: Option<Box<dyn Tap>>) -> Option<Box<dyn Tap>> {
        self.world().set_tap(port, tap)
    }
}

impl Clock for Simulation {
    fn now(&self) -> Time {
        self.world().spend(CLOCK_READING)
    }

    fn stamp(&self) -> Time {
        self.now()
    }

    fn spin_until(&self, deadline: Time) -> Time {
        let mut world = self.world();
        loop {
            let wait = deadline.min(world.next_stall()) - world.now();
            let readings = wait.max(Time::ZERO).steps_of(CLOCK_READING) + 1;
            let now = world.spend(CLOCK_READING * readings as u64);
            if now >= deadline {
                return now;
            }
        }
    }

    fn idle(&self, deadline: Time) {
        let mut world = self.world();
        let wait = deadline.min(world.next_event()).min(world.next_stall()) - world.now();
        if wait > Time::NEVER / 2 {
            // Nothing will ever happen, and only a stop can end this.
            drop(world);
            return std::thread::sleep(std::time::Duration::from_millis(1));
        }
        world.skip(wait.max(Time::ZERO));
    }

    fn doze(&self, deadline: Time) {
        self.idle(deadline);
    }

    fn skipped(&self) -> Time {
        self.world().skipped()
    }

    fn is_virtual(&self) -> bool {
        true
    }
}

struct SimulatedNic {
    lab: Simulation,
    index: usize,
}

impl Hardware for SimulatedNic {
    fn read(&self, register: u32) -> u32 {
        let mut world = self.lab.world();
        // The request travels to the chip, and the answer back.
        let now = world.spend(REGISTER_READ / 2);
        let value = world.nic(self.index).read(register, now);
        world.spend(REGISTER_READ / 2);
        value
    }

    fn write(&self, register: u32, value: u32) {
        self.lab.world().write_register(self.index, register, value, REGISTER_WRITE);
    }

    fn pause(&self, time: Time) {
        self.lab.world().spend(time);
    }

    fn allocate(&self, bytes: usize) -> Result<Dma> {
        self.lab.world().nic(self.index).memory.allocate(bytes).context("allocate memory")
    }

    fn attach_interrupts(&self, events: &[BorrowedFd]) -> Result<()> {
        let copies = events.iter().map(|event| event.try_clone_to_owned().map(Into::into));
        let copies = copies.collect::<std::io::Result<_>>().context("copy an event descriptor")?;
        self.lab.world().nic(self.index).vectors = copies;
        Ok(())
    }
}

impl Drop for SimulatedNic {
    fn drop(&mut self) {
        self.lab.world().nic(self.index).unmap_memory();
    }
}
