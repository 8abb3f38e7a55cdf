//! Virtual time, and the frames that move between the parts of the lab as it passes.

use gaplab_driver::{Result, refuse};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::FCS_LEN;
use gaplab_timestamping::probe::Probe;

use crate::device::Device;
use crate::faults::Faults;
use crate::log::Log;
use crate::nic::{Nic82599, is_doorbell};
use crate::osnt::Card;
use crate::stages::{StageOutcome, StageState, WireFrame};
use crate::{Fault, LabSpec, PortSpec, Stage};

/// Sees each frame whole, with its FCS, at the time of its first bit.
pub trait Tap: Send {
    fn see(&mut self, first_bit: Time, frame: &[u8]);

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

enum Node {
    Nic(Box<Nic82599>),
    /// One of the OSNT card's ports.
    Card(usize),
}

struct Link {
    stages: Vec<StageState>,
    to: Option<usize>,
    tap: Option<Box<dyn Tap>>,
}

pub(crate) struct World {
    pub card: Card,
    now: Time,
    skipped: Time,
    /// A NIC has written a descriptor since the CPU last idled, perhaps after its last look.
    wrote_descriptor: bool,
    seed: u64,
    specs: Vec<PortSpec>,
    nodes: Vec<Node>,
    links: Vec<Link>,
    /// The link and the stage of each faulty device.
    device_places: Vec<(usize, usize)>,
    frame: Vec<u8>,
    fault_specs: Vec<Fault>,
    faults: Faults,
    log: Log,
    /// Whether faults or the log need to know a trial's measured frames.
    is_watched: bool,
    /// How many trials have begun, and how many measured frames they have sent.
    trials: usize,
    numbered: u64,
    /// During a trial that is watched, the number of its first measured frame.
    first_of_trial: Option<u64>,
}

impl World {
    pub fn new(spec: &LabSpec, ports: usize) -> Result<World> {
        let mut specs = spec.ports.clone();
        specs.resize_with(ports.max(specs.len()), PortSpec::default);
        let stages = || specs.iter().flat_map(|port| &port.stages);
        let taps = stages()
            .filter_map(|stage| if let Stage::Tap { to } = stage { Some(*to) } else { None });
        let mut fed: Vec<_> = specs.iter().filter_map(|port| port.to).chain(taps).collect();
        fed.sort_unstable();
        if fed.last() >= Some(&specs.len()) || fed.windows(2).any(|pair| pair[0] == pair[1]) {
            return refuse!(
                "Each simulated link must end at an open port that no other link ends at."
            );
        }
        if let Some(problem) = spec.problem() {
            return refuse!("{problem}");
        }
        let links = specs.iter().enumerate().map(|(index, port)| Link {
            stages: port.stages.iter().map(|stage| StageState::new(stage, spec.seed)).collect(),
            to: port.to.or((!fed.contains(&index)).then_some(index)),
            tap: None,
        });
        let links: Vec<_> = links.collect();
        let mut device_places = Vec::new();
        for (index, link) in links.iter().enumerate() {
            let stages = link.stages.iter().enumerate();
            let devices = stages.filter(|(_, stage)| matches!(stage, StageState::Device(_)));
            device_places.extend(devices.map(|(stage, _)| (index, stage)));
        }
        Ok(World {
            card: Card::default(),
            now: Time::ZERO,
            skipped: Time::ZERO,
            wrote_descriptor: false,
            seed: spec.seed,
            specs,
            nodes: Vec::new(),
            links,
            frame: Vec::new(),
            fault_specs: spec.faults.clone(),
            faults: Faults::default(),
            log: spec.log.as_deref().map(Log::append_to).transpose()?.unwrap_or_default(),
            is_watched: spec.log.is_some() || !spec.faults.is_empty() || !device_places.is_empty(),
            device_places,
            trials: 0,
            numbered: 0,
            first_of_trial: None,
        })
    }

    pub fn add_nic(&mut self, link_bps: u64) -> usize {
        let index = self.nodes.len();
        let nic = Nic82599::new(index, link_bps, &self.specs[index], self.seed);
        self.nodes.push(Node::Nic(Box::new(nic)));
        index
    }

    pub fn add_card_port(&mut self, port: usize, host_keeps_up: bool) -> Result<()> {
        let Some(spec) = self.specs.get(self.nodes.len()) else {
            return refuse!(
                "The simulation has no port for the card's tap: add one after the card's."
            );
        };
        if spec.drift_ppm != 0.0 {
            self.card.drift = spec.drift_ppm * 1e-6;
        }
        self.card.host_keeps_up |= host_keeps_up;
        self.nodes.push(Node::Card(port));
        Ok(())
    }

    pub fn nic(&mut self, index: usize) -> &mut Nic82599 {
        match &mut self.nodes[index] {
            Node::Nic(nic) => nic,
            Node::Card(_) => unreachable!("port {index} was added as a NIC"),
        }
    }

    pub fn fault(&self) -> Option<String> {
        self.nodes
            .iter()
            .find_map(|node| if let Node::Nic(nic) = node { nic.fault.clone() } else { None })
    }

    pub fn set_tap(&mut self, port: usize, tap: Option<Box<dyn Tap>>) -> Option<Box<dyn Tap>> {
        std::mem::replace(&mut self.links[port].tap, tap)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn skipped(&self) -> Time {
        self.skipped
    }

    pub fn begin_job(&mut self, is_trial: bool) {
        if is_trial {
            self.faults = Faults::of_trial(&self.fault_specs, self.trials, self.now);
            self.trials += 1;
            self.first_of_trial = self.is_watched.then_some(self.numbered);
            self.log.trial(self.now);
            self.hang_nics();
        }
    }

    pub fn end_job(&mut self) -> Result<()> {
        (self.faults, self.first_of_trial) = (Faults::default(), None);
        let now = self.now;
        self.nics().for_each(|nic| nic.recover(now));
        self.devices().for_each(|device| device.impairer.stop());
        self.log.flush()
    }

    fn nics(&mut self) -> impl Iterator<Item = &mut Nic82599> {
        self.nodes
            .iter_mut()
            .filter_map(|node| if let Node::Nic(nic) = node { Some(&mut **nic) } else { None })
    }

    fn devices(&mut self) -> impl Iterator<Item = &mut Device> {
        self.links.iter_mut().flat_map(|link| &mut link.stages).filter_map(StageState::device)
    }

    fn hang_nics(&mut self) {
        let hangs = (self.faults.transmit_hang, self.faults.receive_hang);
        self.nics().for_each(|nic| (nic.transmit_hang, nic.receive_hang) = hangs);
    }

    /// When software can next see something change.
    pub fn next_event(&mut self) -> Time {
        if self.wrote_descriptor {
            return self.now;
        }
        let next = |node: &Node| match node {
            Node::Nic(nic) => nic.next_fetch().min(nic.next_write_back()),
            Node::Card(_) => self.card.next_event(),
        };
        let at_ports = self.nodes.iter().map(next).min().unwrap_or(Time::NEVER);
        self.devices().map(|device| device.next_due()).fold(at_ports, Time::min)
    }

    pub fn next_stall(&self) -> Time {
        self.faults.next_stall()
    }

    /// The CPU works for this long, and stalls if that is due. Returns the new present.
    pub fn spend(&mut self, time: Time) -> Time {
        self.advance(time);
        self.stall(false)
    }

    /// The CPU has nothing to do for this long.
    pub fn skip(&mut self, time: Time) {
        self.skipped += time;
        self.advance(time);
        self.wrote_descriptor = false;
    }

    #[inline]
    fn stall(&mut self, is_sending: bool) -> Time {
        let began = self.now;
        while let Some(duration) = self.faults.take_stall(began, is_sending) {
            self.log.stall(self.now, duration);
            self.advance(duration);
        }
        self.now
    }

    /// The write takes the CPU `time`, and a slow receiver more for each buffer that it returns.
    pub fn write_register(&mut self, nic: usize, register: u32, value: u32, mut time: Time) {
        if let Some(slow) = self.faults.slow_receiver.filter(|slow| slow.since <= self.now) {
            time += slow.per_frame * self.nic(nic).buffers_given(register, value).into();
        }
        self.advance(time);
        let now = self.stall(is_doorbell(register));
        self.nic(nic).write(register, value, now);
    }

    fn advance(&mut self, time: Time) {
        self.now += time;
        let (now, mut frame) = (self.now, std::mem::take(&mut self.frame));
        // Nothing that arrives makes a NIC send, so all sending can be settled first.
        for index in 0..self.nodes.len() {
            while let Some(on_wire) = match &mut self.nodes[index] {
                Node::Nic(nic) => nic.fetch(now, &mut frame),
                Node::Card(port) => self.card.fetch(*port, now, &mut frame),
            } {
                self.send(index, on_wire);
                self.wrote_descriptor = true;
            }
        }
        // No frame that is still to be sent can overtake what is due by now.
        for place in 0..self.device_places.len() {
            let (link, stage) = self.device_places[place];
            while let Some(on_wire) = self.links[link].stages[stage]
                .device()
                .and_then(|device| device.release(now, &mut frame))
            {
                self.carry(link, stage + 1, on_wire);
            }
        }
        self.frame = frame;
        for node in &mut self.nodes {
            if let Node::Nic(nic) = node {
                self.wrote_descriptor |= nic.write_back(now);
            }
        }
    }

    fn send(&mut self, from: usize, mut frame: WireFrame) {
        if let Some(tap) = &mut self.links[from].tap {
            tap.see(frame.first_bit, frame.bytes);
        }
        if let Some(first) = self.first_of_trial.filter(|_| frame.is_good) {
            self.watch(&mut frame, first);
        }
        self.carry(from, 0, frame);
    }

    /// Numbers and logs a measured frame, and begins the faults that count from it.
    fn watch(&mut self, frame: &mut WireFrame, first_of_trial: u64) {
        let probe = Probe::read(&frame.bytes[..frame.bytes.len() - FCS_LEN]);
        let Some(probe) = probe.filter(|probe| !probe.warm_up) else { return };
        frame.number = Some(self.numbered);
        self.log.sent(frame, probe.flow);
        self.faults.schedule(Some(self.numbered - first_of_trial), frame.first_bit);
        self.hang_nics();
        if self.numbered == first_of_trial {
            self.devices().for_each(|device| device.impairer.start(frame.first_bit));
        }
        self.numbered += 1;
    }

    /// Takes a frame through a link's stages, from this one on.
    fn carry(&mut self, from: usize, first_stage: usize, mut frame: WireFrame) {
        let Link { stages, to, .. } = &mut self.links[from];
        let mut deliver = |to: usize, frame: &WireFrame| match self.nodes.get_mut(to) {
            Some(Node::Nic(nic)) => nic.arrive(frame),
            Some(Node::Card(port)) => {
                let first_bit = frame.first_bit + self.specs[to].phy_delay_ns;
                self.card.arrive(*port, &WireFrame { first_bit, ..*frame });
            }
            None => {}
        };
        for stage in &mut stages[first_stage..] {
            if let StageState::Tap(to) = stage {
                deliver(*to, &frame);
            }
            match stage.pass(&frame) {
                StageOutcome::Leaves(first_bit) => frame.first_bit = first_bit,
                StageOutcome::Held => return,
                StageOutcome::Dropped => return self.log.dropped(&frame),
            }
        }
        self.log.arrived(&frame);
        if let Some(to) = *to {
            deliver(to, &frame);
        }
    }
}
