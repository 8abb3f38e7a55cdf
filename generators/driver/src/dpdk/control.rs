//! A DPDK port's counters and rate limiters.
#![allow(unsafe_code)]

use std::sync::Arc;

use nix::errno::Errno;

use super::Device;
use crate::kernel::max_rate::whole_megabits;
use crate::{Context, Control, Counters, PortInfo, Result, refuse};

#[derive(Clone, Copy)]
pub(super) enum Limiter {
    Queue,
    /// The traffic manager, with its step in bit/s.
    ShapedQueue(f64),
    ShapedPort(f64),
}

impl Limiter {
    pub fn of(driver: &str) -> Option<Limiter> {
        match driver {
            "net_ixgbe" | "net_txgbe" | "net_cn9k" | "net_cn10k" => Some(Limiter::Queue),
            "net_ice" => Some(Limiter::ShapedQueue(1e3)),
            "net_i40e" => Some(Limiter::ShapedPort(50e6)),
            _ => None,
        }
    }
}

pub(super) struct DpdkControl {
    pub device: Arc<Device>,
    pub info: PortInfo,
    pub limiter: Option<Limiter>,
}

impl Control for DpdkControl {
    fn counters(&mut self) -> Result<Counters> {
        let mut counters = [0; 3];
        // SAFETY: the handle is open.
        let status = unsafe { (self.device.shim.call.counters)(self.device.handle, &mut counters) };
        if status < 0 {
            return Err(Errno::from_raw(-status)).context("read DPDK's counters");
        }
        let [missed, crc_errors, tx_errors] = counters;
        Ok(Counters { missed, crc_errors, tx_errors, ..Counters::default() })
    }

    fn limit_rate(&mut self, queue: usize, bps: Option<f64>) -> Result<Option<f64>> {
        let (call, handle) = (&self.device.shim.call, self.device.handle);
        let (status, rounded) = match (self.limiter, bps) {
            (Some(Limiter::Queue), _) => {
                let megabits = bps.map(|bps| whole_megabits(&self.info, bps)).transpose()?;
                // SAFETY: the handle is open.
                let status =
                    unsafe { (call.limit_queue)(handle, queue as u16, megabits.unwrap_or(0)) };
                (status, megabits.map(|megabits| f64::from(megabits) * 1e6))
            }
            (
                Some(limiter @ (Limiter::ShapedQueue(step) | Limiter::ShapedPort(step))),
                Some(bps),
            ) => {
                // Rounded down to zero, it would mean no limit.
                let rounded = (bps / step).round().max(1.0) * step;
                let at_root = matches!(limiter, Limiter::ShapedPort(_));
                // SAFETY: the handle is open.
                (unsafe { (call.shape)(handle, rounded as u64 / 8, at_root) }, Some(rounded))
            }
            // A shaper ends when its port closes.
            (_, None) => (0, None),
            (None, Some(_)) => (-libc::ENOTSUP, None),
        };
        match status {
            0 => Ok(rounded),
            _ => refuse!(
                "DPDK cannot limit this rate ({}): use software rate control.",
                Errno::from_raw(-status).desc()
            ),
        }
    }
}
