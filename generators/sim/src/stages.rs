//! What lies between two ports. Frames enter and leave each stage in the order of their times.

use std::collections::VecDeque;

use gaplab_timestamping::Time;

use crate::Stage;
use crate::device::Device;
use crate::impair::Damage;

const METRES_PER_NANO: f64 = 0.299_792_458;

/// A frame on its way, with its FCS.
#[derive(Clone, Copy)]
pub(crate) struct WireFrame<'a> {
    pub first_bit: Time,
    pub wire_time: Time,
    pub bytes: &'a [u8],
    pub is_good: bool,
    /// What the log calls it. Only a trial's measured frames have one.
    pub number: Option<u64>,
    pub damage: Option<Damage>,
}

impl<'a> WireFrame<'a> {
    pub fn new(first_bit: Time, wire_time: Time, bytes: &'a [u8], is_good: bool) -> WireFrame<'a> {
        WireFrame { first_bit, wire_time, bytes, is_good, number: None, damage: None }
    }
}

pub(crate) enum StageOutcome {
    /// With the time of its first bit.
    Leaves(Time),
    /// A later frame may overtake it, so it comes out only when its time has come.
    Held,
    Dropped,
}

pub(crate) enum StageState {
    Delay(Time),
    /// `leaving` has the departure of each frame that is inside.
    Queue {
        service_time: Time,
        buffer: usize,
        leaving: VecDeque<Time>,
    },
    Tap(usize),
    Device(Box<Device>),
}

impl StageState {
    pub fn new(stage: &Stage, seed: u64) -> StageState {
        match *stage {
            Stage::Cable { length_m, velocity_factor } => StageState::Delay(Time::from_nanos_f64(
                length_m / (velocity_factor * METRES_PER_NANO),
            )),
            Stage::Queue { service_time_ns: service_time, buffer } => {
                StageState::Queue { service_time, buffer, leaving: VecDeque::new() }
            }
            Stage::Tap { to } => StageState::Tap(to),
            Stage::Impair { ref impairments } => {
                StageState::Device(Box::new(Device::new(impairments, seed)))
            }
        }
    }

    pub fn device(&mut self) -> Option<&mut Device> {
        if let StageState::Device(device) = self { Some(device) } else { None }
    }

    pub fn pass(&mut self, frame: &WireFrame) -> StageOutcome {
        match self {
            StageState::Delay(delay) => StageOutcome::Leaves(frame.first_bit + *delay),
            StageState::Tap(_) => StageOutcome::Leaves(frame.first_bit),
            StageState::Device(device) => {
                if frame.is_good && device.take(frame) {
                    StageOutcome::Held
                } else {
                    StageOutcome::Dropped
                }
            }
            StageState::Queue { service_time, buffer, leaving } => {
                while leaving.front().is_some_and(|&left| left <= frame.first_bit) {
                    leaving.pop_front();
                }
                if !frame.is_good || leaving.len() >= *buffer {
                    return StageOutcome::Dropped;
                }
                let start = leaving.back().copied().unwrap_or(frame.first_bit);
                let end = start + frame.wire_time.max(*service_time);
                leaving.push_back(end);
                StageOutcome::Leaves(end)
            }
        }
    }
}
