//! The real ixgbe driver on the model: send, and expect at time t.

mod driving;
mod faults;
mod impairments;
mod rules;
mod stamps;

use std::sync::mpsc;

use gaplab_driver::{Marks, Port, PortOptions};
use gaplab_sim::{Simulation, Tap};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use serde_json::Value;

fn open(spec: Value, names: &[&str]) -> (Simulation, Vec<Port>) {
    let options = PortOptions::default();
    let requests: Vec<_> = names.iter().map(|&name| (name, &options)).collect();
    Simulation::open(&serde_json::from_value(spec).unwrap(), &requests).unwrap()
}

fn send(lab: &Simulation, port: &mut Port, frame: &[u8], marks: Marks) {
    loop {
        let mut batch = port.tx[0].claim(1);
        if !batch.is_empty() {
            batch.resize(0, frame.len()).copy_from_slice(frame);
            batch.mark(0, marks);
            return assert_eq!(port.tx[0].send(1).unwrap(), 1);
        }
        lab.check().unwrap();
        lab.idle(Time::NEVER);
    }
}

fn wait(lab: &Simulation, micros: i64) {
    lab.spin_until(lab.now() + Time::from_micros(micros));
    lab.check().unwrap();
}

fn drain(port: &mut Port, queue: usize) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    while let frames @ [_, ..] = port.rx[queue].receive(32).unwrap() {
        all.extend(frames.iter().map(|frame| frame.data().to_vec()));
    }
    all
}

struct Wire(mpsc::Sender<(Time, Vec<u8>)>);

impl Tap for Wire {
    fn see(&mut self, first_bit: Time, frame: &[u8]) {
        self.0.send((first_bit, frame.to_vec())).unwrap();
    }
}

fn watch(lab: &Simulation) -> mpsc::Receiver<(Time, Vec<u8>)> {
    let (sender, seen) = mpsc::channel();
    lab.set_tap(0, Some(Box::new(Wire(sender))));
    seen
}

fn gaps_ps(seen: &mpsc::Receiver<(Time, Vec<u8>)>) -> Vec<i64> {
    let times: Vec<_> = seen.try_iter().map(|(time, _)| time).collect();
    times.windows(2).map(|pair| (pair[1] - pair[0]).picos().unwrap()).collect()
}
