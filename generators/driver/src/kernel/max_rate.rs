//! The rate limit that some kernel drivers offer for each queue, in whole Mbit/s.

use std::fs;
use std::path::PathBuf;

use gaplab_ratecontrol::RateFactor;
use serde::{Deserialize, Serialize};

use crate::undo::{Change, Undo};
use crate::{Error, PortInfo, Result, refuse};

pub(super) const DRIVERS: [&str; 5] = ["ixgbe", "ice", "mlx4_en", "mlx5_core", "cxgb4"];

#[derive(Serialize, Deserialize)]
pub(crate) struct MaxRate {
    before: Vec<(PathBuf, String)>,
    link_megabits: u64,
}

/// The nearest whole Mbit/s, unless the NIC's register would wrap.
pub(crate) fn whole_megabits(port: &PortInfo, bps: f64) -> Result<u32> {
    let megabits = (bps / 1e6).round();
    if megabits < 1.0 {
        return refuse!("The NIC's limiter cannot go below 1 Mbit/s: use software rate control.");
    }
    if let Some(link_bps) = port.link_bps.filter(|_| port.driver.ends_with("ixgbe")) {
        RateFactor::new(link_bps, megabits * 1e6)
            .map_err(|error| Error::Refused(error.to_string()))?;
    }
    Ok(megabits as u32)
}

impl MaxRate {
    /// Sets it on every queue, since the kernel chooses among them.
    pub(super) fn set(interface: &str, port: &PortInfo, megabits: u32) -> Result<Undo> {
        let queues = fs::read_dir(format!("/sys/class/net/{interface}/queues"));
        let queues = queues.into_iter().flatten().flatten();
        let files: Vec<_> = queues.map(|queue| queue.path().join("tx_maxrate")).collect();
        let before: Vec<_> = files
            .into_iter()
            .filter_map(|file| Some((file.clone(), fs::read_to_string(file).ok()?)))
            .collect();
        let link_megabits = port.link_bps.unwrap_or(0) / 1_000_000;
        let undo = Undo::of(Change::MaxRate(MaxRate { before: before.clone(), link_megabits }));
        match before.iter().try_for_each(|(file, _)| fs::write(file, megabits.to_string())) {
            Ok(()) if !before.is_empty() => Ok(undo),
            _ => refuse!(
                "{interface} does not take a tx_maxrate: use sudo, or software rate control."
            ),
        }
    }

    pub(crate) fn put_back(&self) {
        for (file, before) in &self.before {
            // On ixgbe, writing 0 reports success and leaves the limit in force.
            let _ = fs::write(file, self.link_megabits.to_string());
            let _ = fs::write(file, before);
        }
    }
}
