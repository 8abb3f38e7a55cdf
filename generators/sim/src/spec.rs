//! The description of a simulated lab. What it leaves out is an 82599 with a short fibre to itself.

use std::path::PathBuf;

use gaplab_timestamping::Time;
use serde::Deserialize;

use crate::impair::Impairment;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LabSpec {
    pub seed: u64,
    /// In the order in which the ports are opened.
    pub ports: Vec<PortSpec>,
    /// The tester's. The device's are a stage.
    pub faults: Vec<Fault>,
    /// The file to which the lab appends what really happened in each trial.
    pub log: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PortSpec {
    /// What its frames pass through.
    pub stages: Vec<Stage>,
    /// The port at the end of the stages. None: itself, unless another port leads to it.
    pub to: Option<usize>,
    /// How fast its timestamping clock runs.
    pub drift_ppm: f64,
    /// Between the timestamp and the wire. Both directions together make the offset k.
    pub phy_delay_ns: Time,
    /// The true speed of its wire, as a multiple of what the NIC says.
    pub wire_speed: f64,
}

impl Default for PortSpec {
    fn default() -> PortSpec {
        let fibre = Stage::Cable { length_m: 2.0, velocity_factor: 0.72 };
        // Half of the 310.7 ns that Emmerich measured for an 82599 on fibre.
        PortSpec {
            stages: vec![fibre],
            to: None,
            drift_ppm: 0.0,
            phy_delay_ns: Time::from_picos(155_350),
            wire_speed: 1.0,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Stage {
    Cable {
        length_m: f64,
        velocity_factor: f64,
    },
    /// Serves one frame at a time, and holds `buffer` frames with the one in service.
    Queue {
        service_time_ns: Time,
        buffer: usize,
    },
    /// Also gives a copy of each frame to this port.
    Tap {
        to: usize,
    },
    /// A device that takes no time, but for what these do.
    Impair {
        impairments: Vec<Impairment>,
    },
}

/// A fault of the tester. It spares the jobs that only try the ports, and ends with its trial.
#[derive(Clone, Debug, Deserialize)]
pub struct Fault {
    /// It begins `after_ns` after this measured frame, counted from 0, has left.
    /// With no frame, it counts from the job's start, which is before the warm-up.
    pub frame: Option<u64>,
    #[serde(default)]
    pub after_ns: Time,
    /// Counted from 0 since the ports were opened. None: in every trial.
    pub trials: Option<Vec<usize>>,
    #[serde(flatten)]
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum FaultKind {
    /// The CPU stands still, while NICs and devices go on.
    Stall {
        duration_ns: Time,
        /// From one start to the next.
        every_ns: Option<Time>,
        /// It waits for the next send, and comes between the frames' timestamp and the doorbell.
        #[serde(default)]
        in_send: bool,
    },
    /// The NIC takes no more frames from its ring.
    TransmitHang {},
    /// The NIC's receive DMA hangs: frames fill its on-chip buffer, and are then missed.
    ReceiveHang {},
    SlowReceiver {
        per_frame_ns: Time,
    },
}

impl LabSpec {
    /// What is wrong with its numbers, if anything.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        let is_impossible = |stage: &Stage| {
            matches!(*stage, Stage::Cable { length_m, velocity_factor }
                if !(0.0..=1e8).contains(&length_m) || !(0.01..=1.0).contains(&velocity_factor))
        };
        let is_endless = |fault: &Fault| match fault.kind {
            FaultKind::Stall { duration_ns, every_ns, .. } => {
                duration_ns < Time::ZERO || every_ns.is_some_and(|every| every <= duration_ns)
            }
            _ => false,
        };
        if self.ports.iter().flat_map(|port| &port.stages).any(is_impossible) {
            Some("A simulated cable needs a length from 0 m, and a velocity factor up to 1.")
        } else if self.ports.iter().any(|port| !(0.001..=1_000.0).contains(&port.wire_speed)) {
            Some("A simulated wire's speed must be 0.001 to 1,000 times what its NIC says.")
        } else if self.faults.iter().any(is_endless) {
            Some("A simulated stall needs a duration from 0, and must end before it repeats.")
        } else {
            None
        }
    }
}
