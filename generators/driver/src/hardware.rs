//! What a NIC driver needs of its device. VFIO provides it, and so does the simulation.

use std::os::fd::BorrowedFd;

use gaplab_timestamping::Time;

use crate::dma::Dma;
use crate::{Result, fail};

pub trait Hardware: Send + Sync {
    /// A 32-bit register of the first BAR.
    fn read(&self, register: u32) -> u32;

    /// Memory written before this call is visible to the device when it sees the value.
    fn write(&self, register: u32, value: u32);

    fn pause(&self, time: Time);

    /// Zeroed memory that the device can reach, and that lives as long as `self`.
    fn allocate(&self, bytes: usize) -> Result<Dma>;

    /// Has MSI-X vector `n` signal the `n`th of these event descriptors.
    fn attach_interrupts(&self, events: &[BorrowedFd]) -> Result<()>;
}

impl dyn Hardware + '_ {
    pub(crate) fn set(&self, register: u32, bits: u32) {
        self.write(register, self.read(register) | bits);
    }

    pub(crate) fn clear(&self, register: u32, bits: u32) {
        self.write(register, self.read(register) & !bits);
    }

    /// Polls `done` for up to `limit_ms`. The error says that the NIC does not `what`.
    pub(crate) fn wait(
        &self,
        what: &str,
        limit_ms: u32,
        mut done: impl FnMut() -> bool,
    ) -> Result<()> {
        const POLLS_PER_MS: u32 = 10;
        for _ in 0..limit_ms * POLLS_PER_MS {
            if done() {
                return Ok(());
            }
            self.pause(Time::from_millis(1) / POLLS_PER_MS.into());
        }
        fail!("The NIC does not {what} within {limit_ms} ms: unbind and bind it, or reboot.")
    }

    /// Waits until the `mask` bits of `register` equal `value`.
    pub(crate) fn wait_for(&self, what: &str, register: u32, mask: u32, value: u32) -> Result<()> {
        self.wait(what, 100, || self.read(register) & mask == value)
    }

    pub(crate) fn wait_for_link(&self, is_up: impl FnMut() -> bool) -> Result<()> {
        match self.wait("", 10_000, is_up) {
            Err(_) => fail!("The NIC has no link: check the cable, and that the far end is up."),
            up => up,
        }
    }
}
