//! What lies between two ports. Each stage keeps frames in order, and knows at once when one leaves.

use std::collections::VecDeque;

use gaplab_timestamping::Time;

use crate::Stage;

const METRES_PER_NANO: f64 = 0.299_792_458;

/// A frame on its way, with its FCS.
#[derive(Clone, Copy)]
pub(crate) struct Passing<'a> {
    pub first_bit: Time,
    pub wire_time: Time,
    pub bytes: &'a [u8],
    pub is_good: bool,
}

pub(crate) enum Running {
    Delay(Time),
    /// `leaving` has the departure of each frame that is inside.
    Queue {
        service_time: Time,
        buffer: usize,
        leaving: VecDeque<Time>,
    },
    Tap(usize),
}

impl Running {
    pub fn new(stage: &Stage) -> Running {
        match *stage {
            Stage::Cable { length_m, velocity_factor } => {
                Running::Delay(Time::from_nanos_f64(length_m / (velocity_factor * METRES_PER_NANO)))
            }
            Stage::Queue { service_time_ns: service_time, buffer } => {
                Running::Queue { service_time, buffer, leaving: VecDeque::new() }
            }
            Stage::Tap { to } => Running::Tap(to),
        }
    }

    /// When the frame's first bit comes out, unless it is dropped.
    pub fn pass(&mut self, frame: &Passing) -> Option<Time> {
        match self {
            Running::Delay(delay) => Some(frame.first_bit + *delay),
            Running::Tap(_) => Some(frame.first_bit),
            Running::Queue { service_time, buffer, leaving } => {
                while leaving.front().is_some_and(|&left| left <= frame.first_bit) {
                    leaving.pop_front();
                }
                if !frame.is_good || leaving.len() >= *buffer {
                    return None;
                }
                let start = leaving.back().copied().unwrap_or(frame.first_bit);
                leaving.push_back(start + frame.wire_time.max(*service_time));
                leaving.back().copied()
            }
        }
    }
}
