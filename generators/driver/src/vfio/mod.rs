//! The `vfio:` port: our own drivers, on a NIC that VFIO has taken from the kernel.

pub mod binding;
mod container;
mod device;
mod unguarded;

pub(crate) use device::{Bar, VfioDevice};

use crate::intel::igb;
use crate::intel::ixgbe::{self, Chip};
use crate::pages::MemoryRequest;
use crate::pci::{PciAddress, PciFacts};
use crate::{Arguments, Feature, NicOptions, Port, PortOptions, Result, refuse, virtio};

const INTEL: u16 = 0x8086;
const RED_HAT: u16 = 0x1AF4;

pub struct Driver {
    pub name: &'static str,
    pub features: &'static [Feature],
    vendor: u16,
    devices: &'static [u16],
    open: fn(VfioDevice, &NicOptions) -> Result<Port>,
}

macro_rules! ixgbe {
    ($name:literal, $chip:ident, $devices:expr) => {
        Driver {
            name: $name,
            features: ixgbe::FEATURES,
            vendor: INTEL,
            devices: &$devices,
            open: |device, options| {
                ixgbe::open(Box::new(device), Chip::$chip, ixgbe::TOP_SPEED_BPS, options)
            },
        }
    };
}

/// Virtual functions, the X550EM and 82576s without copper are missing on purpose: their registers
/// or PHYs differ.
const DRIVERS: &[Driver] = &[
    ixgbe!("82599", Fibre82599, [0x10FB, 0x1507, 0x1529, 0x154A, 0x154D, 0x1557]),
    ixgbe!(
        "82599",
        Other82599,
        [0x10F7, 0x10F8, 0x10F9, 0x10FC, 0x1514, 0x1517, 0x151C, 0x152A, 0x1558]
    ),
    ixgbe!("X540", X540, [0x1528, 0x1560]),
    ixgbe!("X550", X550, [0x1563, 0x15D1]),
    Driver {
        name: "82576",
        features: igb::FEATURES,
        vendor: INTEL,
        devices: &[0x10C9, 0x10E8, 0x150A, 0x1526],
        open: |device, options| igb::open(Box::new(device), options),
    },
    Driver {
        name: "virtio-net",
        features: virtio::FEATURES,
        vendor: RED_HAT,
        devices: &[0x1000, 0x1041],
        open: virtio::open,
    },
];

pub fn driver_for(pci: &PciFacts) -> Option<&'static Driver> {
    DRIVERS
        .iter()
        .find(|driver| driver.vendor == pci.vendor && driver.devices.contains(&pci.device))
}

pub(crate) fn open(mut arguments: Arguments, options: &PortOptions) -> Result<Port> {
    let options = NicOptions::new(options, &mut arguments)?;
    let memory = MemoryRequest::new(&mut arguments)?;
    arguments.finish()?;
    let Some(address) = PciAddress::parse(arguments.name) else {
        return refuse!("'{}' is no PCI address: `gaplab ports` lists them.", arguments.name);
    };
    let pci = address.require()?;
    let Some(driver) = driver_for(&pci) else {
        let PciFacts { vendor, device, .. } = pci;
        return refuse!(
            "gaplab has no driver for {address} ({vendor:04x}:{device:04x}): use a dpdk: or packet: port."
        );
    };
    if !pci.is_taken() {
        return refuse!("{address} is not bound to VFIO: run `sudo gaplab bind {address}`.");
    }
    let mut port = (driver.open)(VfioDevice::open(&pci, memory)?, &options)?;
    port.info.pci = Some(pci);
    Ok(port)
}
