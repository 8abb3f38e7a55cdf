//! The description of a simulated lab. What it leaves out is an 82599 with a short fibre to itself.

use gaplab_timestamping::Time;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LabSpec {
    pub seed: u64,
    /// In the order in which the ports are opened.
    pub ports: Vec<PortSpec>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PortSpec {
    /// What its frames pass through.
    pub stages: Vec<Stage>,
    /// The port at the end of the stages. None: itself, unless another port leads to it.
    pub to: Option<usize>,
    /// How fast its stamping clock runs.
    pub drift_ppm: f64,
    /// Between the stamp and the wire. Both directions together make the offset k.
    pub phy_delay_ns: Time,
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
}
