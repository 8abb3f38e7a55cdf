//! An OSNT card's registers, through its Linux driver.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use crate::kernel::interface::Interface;
use crate::syscall::{checked, interface_ioctl};
use crate::{Context, Result, refuse};

const WRITE: libc::c_ulong = 0x89F1;
const READ: libc::c_ulong = 0x89F2;
const NF10_DEVICE: &str = "/dev/nf10";
const SUME_MODULE: &str = "/sys/module/sume_riffa";

pub enum Registers {
    Sume { interface: String },
    Nf10(File),
}

impl Registers {
    /// `card` is a SUME's first interface, or a NetFPGA-10G's device.
    pub fn open(card: &str) -> Result<Registers> {
        if card == NF10_DEVICE {
            return match File::options().read(true).write(true).open(card) {
                Ok(file) => Ok(Registers::Nf10(file)),
                Err(cause) => {
                    refuse!("Cannot open {card} ({cause}): load OSNT's driver, and use sudo.")
                }
            };
        }
        // To another driver, these requests would mean something else.
        if !std::path::Path::new(SUME_MODULE).exists() {
            return refuse!("There is no OSNT-SUME card here: load its driver, sume_riffa.");
        }
        Ok(Registers::Sume { interface: Interface::named(card)?.name })
    }

    /// Writes `value`, or reads if there is none.
    pub fn access(&self, address: u32, value: Option<u32>) -> Result<u32> {
        let outcome = match self {
            Registers::Sume { interface } => {
                let mut words = [address, value.unwrap_or(0)];
                let command = if value.is_some() { WRITE } else { READ };
                // SAFETY: the driver reads and writes the two words that the request points to.
                unsafe { interface_ioctl(interface, command, &mut words) }.map(|()| words[1])
            }
            Registers::Nf10(device) => {
                let (device, mut word) = (device.as_raw_fd(), u64::from(address));
                // SAFETY: a write takes its argument by value, and a read fills in one word.
                checked(unsafe {
                    match value {
                        Some(value) => {
                            libc::ioctl(device, WRITE as _, word << 32 | u64::from(value))
                        }
                        None => libc::ioctl(device, READ as _, &mut word),
                    }
                })
                .map(|_| word as u32)
            }
        };
        outcome.context(format_args!("reach the card's register {address:#x}"))
    }
}
