//! Virtual time, and the frames that move between the parts of the lab as it passes.

use gaplab_driver::{Result, refuse};
use gaplab_timestamping::Time;

use crate::nic::Nic82599;
use crate::osnt::Card;
use crate::stages::{Passing, Running};
use crate::{LabSpec, PortSpec, Stage};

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
    stages: Vec<Running>,
    to: Option<usize>,
    tap: Option<Box<dyn Tap>>,
}

pub(crate) struct World {
    pub card: Card,
    now: Time,
    seed: u64,
    specs: Vec<PortSpec>,
    nodes: Vec<Node>,
    links: Vec<Link>,
    frame: Vec<u8>,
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
        let impossible = |stage: &Stage| {
            matches!(*stage, Stage::Cable { length_m, velocity_factor }
                if !(0.0..=1e8).contains(&length_m) || !(0.01..=1.0).contains(&velocity_factor))
        };
        if stages().any(impossible) {
            return refuse!(
                "A simulated cable needs a length from 0 m, and a velocity factor up to 1."
            );
        }
        let links = specs.iter().enumerate().map(|(index, port)| Link {
            stages: port.stages.iter().map(Running::new).collect(),
            to: port.to.or((!fed.contains(&index)).then_some(index)),
            tap: None,
        });
        let links = links.collect();
        Ok(World {
            card: Card::default(),
            now: Time::ZERO,
            seed: spec.seed,
            specs,
            nodes: Vec::new(),
            links,
            frame: Vec::new(),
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

    /// When software can next see something change.
    pub fn next_event(&self) -> Time {
        let next = |node: &Node| match node {
            Node::Nic(nic) => nic.next_fetch().min(nic.next_write_back()),
            Node::Card(_) => self.card.next_event(),
        };
        self.nodes.iter().map(next).min().unwrap_or(Time::NEVER)
    }

    /// Lets time pass, and returns the new present.
    pub fn spend(&mut self, time: Time) -> Time {
        self.now += time;
        let mut frame = std::mem::take(&mut self.frame);
        // Nothing that arrives makes a NIC send, so all sending can be settled first.
        for index in 0..self.nodes.len() {
            while let Some(passing) = match &mut self.nodes[index] {
                Node::Nic(nic) => nic.fetch(self.now, &mut frame),
                Node::Card(port) => self.card.fetch(*port, self.now, &mut frame),
            } {
                self.carry(index, passing);
            }
        }
        self.frame = frame;
        for node in &mut self.nodes {
            if let Node::Nic(nic) = node {
                nic.write_back(self.now);
            }
        }
        self.now
    }

    fn carry(&mut self, from: usize, mut frame: Passing) {
        let Link { stages, to, tap } = &mut self.links[from];
        if let Some(tap) = tap {
            tap.see(frame.first_bit, frame.bytes);
        }
        let mut deliver = |to: usize, frame: &Passing| match self.nodes.get_mut(to) {
            Some(Node::Nic(nic)) => nic.arrive(frame),
            Some(Node::Card(port)) => {
                let first_bit = frame.first_bit + self.specs[to].phy_delay_ns;
                self.card.arrive(*port, &Passing { first_bit, ..*frame });
            }
            None => {}
        };
        for stage in stages {
            if let Running::Tap(to) = stage {
                deliver(*to, &frame);
            }
            let Some(first_bit) = stage.pass(&frame) else { return };
            frame.first_bit = first_bit;
        }
        to.inspect(|&to| deliver(to, &frame));
    }
}
