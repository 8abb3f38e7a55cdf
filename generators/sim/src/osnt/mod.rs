//! `sim:osnt`: the host's side of one port of the simulated OSNT card.
#![allow(unsafe_code)]

mod card;

pub(crate) use card::Card;
use gaplab_driver::osnt::{read_stamps, stamp_word};
use gaplab_driver::{Arguments, Claimed, Incoming, Port, PortInfo, Result};
use gaplab_driver::{HeapBuffers, NoCounters, RxQueue, TxQueue};
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::MAX_SIZE;

use crate::Simulation;

struct HostQueue {
    lab: Simulation,
    port: usize,
    held: Vec<Vec<u8>>,
    lent: Vec<Incoming>,
    outgoing: HeapBuffers,
}

/// Takes the arguments of an `osnt:` port, and `ideal` for a host that drops nothing.
/// A tap is the simulation's next port.
pub(crate) fn open(lab: &Simulation, mut arguments: Arguments) -> Result<Port> {
    let interface = |name: &str| name.strip_prefix("nf")?.parse().ok().filter(|&port| port < 4);
    let port = arguments.take("on", "nf0 to nf3", interface)?.unwrap_or(0);
    let before = arguments.take("before", "nf0 to nf3", interface)?;
    let (word, ideal) = (stamp_word(&mut arguments)?, arguments.switch("ideal")?);
    arguments.finish()?;
    let host = |port| {
        let (lab, outgoing) = (lab.clone(), HeapBuffers::new(MAX_SIZE));
        Box::new(HostQueue { lab, port, held: Vec::new(), lent: Vec::new(), outgoing })
    };
    for port in [port].into_iter().chain(before) {
        lab.world().add_card_port(port, ideal.unwrap_or(false))?;
    }
    let info = PortInfo { max_size: MAX_SIZE, ..PortInfo::default() };
    let mut opened = Port {
        info,
        tx: vec![host(port)],
        rx: vec![host(port)],
        control: Box::new(NoCounters),
        latch: None,
    };
    read_stamps(&mut opened, word, before.map(|port| host(port) as _), Time::ZERO);
    Ok(opened)
}

impl RxQueue for HostQueue {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        self.lent.clear();
        self.held.clear();
        let mut world = self.lab.world();
        let now = world.now();
        while self.lent.len() < most {
            let Some((at_host, frame)) = world.card.deliver(self.port, now) else { break };
            let len = frame.len() as u32;
            // SAFETY: `held` keeps the frame's bytes in place until `lent` has been cleared.
            let lent = unsafe { Incoming::new(frame.as_ptr(), len, len, Some(at_host.nanos())) };
            self.lent.push(lent);
            self.held.push(frame);
        }
        Ok(&self.lent)
    }
}

impl TxQueue for HostQueue {
    fn prefill(&mut self, frame: &[u8]) {
        self.outgoing.prefill(frame);
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        self.outgoing.claim(most)
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        let mut world = self.lab.world();
        self.outgoing
            .claimed()
            .frames()
            .take(count)
            .for_each(|frame| world.card.load(self.port, frame));
        Ok(count)
    }

    fn is_busy(&mut self) -> bool {
        false
    }
}
