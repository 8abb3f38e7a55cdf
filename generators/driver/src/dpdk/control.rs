//! A DPDK port's counters and rate limiters.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;

use nix::errno::Errno;

use super::Device;
use crate::kernel::max_rate::whole_megabits;
use crate::{Context, Control, Counters, PortInfo, Result, named_counters, refuse};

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
            // It drops what is under 1,000 bytes a second.
            "net_ice" => Some(Limiter::ShapedQueue(8e3)),
            "net_i40e" => Some(Limiter::ShapedPort(50e6)),
            _ => None,
        }
    }
}

pub(super) struct DpdkControl {
    pub device: Arc<Device>,
    pub info: PortInfo,
    pub limiter: Option<Limiter>,
    pub is_shaped: bool,
    pub link_losses: u64,
}

impl DpdkControl {
    fn shape(&mut self, queue: usize, bps: f64, at_root: bool) -> Result<()> {
        self.unshape()?;
        if queue > 0 {
            return refuse!("This NIC limits only one queue: use one, or software rate control.");
        }
        self.is_shaped = true;
        let (call, handle) = (&self.device.shim.call, self.device.handle);
        // SAFETY: the handle is open.
        let status = unsafe { (call.shape)(handle, bps as u64 / 8, at_root) };
        // Newer releases of ice restart the port for this.
        check_limit_status(status).and_then(|()| self.device.wait_for_link().map(drop))
    }

    /// A traffic manager cannot be changed once it is committed, and the port serves more jobs.
    fn unshape(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_shaped) { self.device.restart() } else { Ok(()) }
    }
}

fn check_limit_status(status: i32) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => refuse!(
            "DPDK cannot limit this rate ({}): use software rate control.",
            Errno::from_raw(-status).desc()
        ),
    }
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
        // SAFETY: the handle is open.
        let is_down = unsafe { (self.device.shim.call.link)(self.device.handle) } < 0;
        // A virtual link ends with its peer, which is no fault.
        self.link_losses += u64::from(is_down && self.device.is_pci);
        let link_losses = self.link_losses;
        Ok(Counters { missed, crc_errors, tx_errors, link_losses, ..Counters::default() })
    }

    fn slow_counters(&mut self) -> Counters {
        named_counters::collect(|name| {
            let (name, mut value) = (CString::new(name).ok()?, 0);
            let (call, handle) = (&self.device.shim.call, self.device.handle);
            // SAFETY: the handle is open, and the name outlives the call.
            unsafe { (call.named_counter)(handle, name.as_ptr(), &mut value) }.then_some(value)
        })
    }

    fn limit_rate(&mut self, queue: usize, bps: Option<f64>) -> Result<Option<f64>> {
        match (self.limiter, bps) {
            (Some(Limiter::Queue), _) => {
                let megabits = bps.map(|bps| whole_megabits(&self.info, bps)).transpose()?;
                let (call, handle) = (&self.device.shim.call, self.device.handle);
                // SAFETY: the handle is open.
                check_limit_status(unsafe {
                    (call.limit_queue)(handle, queue as u16, megabits.unwrap_or(0))
                })?;
                Ok(megabits.map(|megabits| f64::from(megabits) * 1e6))
            }
            (
                Some(limiter @ (Limiter::ShapedQueue(step) | Limiter::ShapedPort(step))),
                Some(bps),
            ) => {
                // Rounded down to zero, it would mean no limit.
                let rounded = (bps / step).round().max(1.0) * step;
                self.shape(queue, rounded, matches!(limiter, Limiter::ShapedPort(_)))?;
                Ok(Some(rounded))
            }
            (_, None) => self.unshape().map(|()| None),
            (None, Some(_)) => check_limit_status(-libc::ENOTSUP).map(|()| None),
        }
    }
}
