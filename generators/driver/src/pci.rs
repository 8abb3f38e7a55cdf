//! PCI devices, as sysfs shows them.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

pub(crate) const VFIO_DRIVER: &str = "vfio-pci";
pub(crate) const UNGUARDED_DRIVER: &str = "uio_pci_generic";
const ETHERNET_CLASS: u32 = 0x0200;
const QEMU_SUBSYSTEM: u32 = 0x1AF4;
const DEVICES: &str = "/sys/bus/pci/devices";

/// An address in its full form, such as `0000:03:00.0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct PciAddress(String);

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PciFacts {
    pub address: PciAddress,
    pub vendor: u16,
    pub device: u16,
    pub kernel_driver: Option<String>,
    pub numa_node: Option<u32>,
    pub iommu_group: Option<u32>,
    /// The kernel's interfaces on it.
    pub interfaces: Vec<String>,
    #[serde(skip)]
    pub is_nic: bool,
    /// QEMU's imitation of a real card.
    #[serde(skip)]
    pub is_emulated: bool,
}

impl PciFacts {
    /// Whether user-space drivers can have it.
    pub fn is_taken(&self) -> bool {
        self.kernel_driver.as_deref() == Some(VFIO_DRIVER) || self.is_unguarded()
    }

    pub fn is_unguarded(&self) -> bool {
        self.kernel_driver.as_deref() == Some(UNGUARDED_DRIVER)
    }
}

/// Whether QEMU interprets this machine's instructions, so that no time on it is real.
pub(crate) fn cpu_is_emulated() -> bool {
    fs::read_to_string("/proc/cpuinfo").is_ok_and(|about| about.contains("QEMU TCG"))
}

impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

impl PciAddress {
    /// The domain may be left out.
    pub fn parse(text: &str) -> Option<PciAddress> {
        let (rest, function) = text.split_once('.')?;
        let parts = rest.split(':').chain([function]).map(|part| u32::from_str_radix(part, 16));
        let (domain, bus, slot, function) = match parts.collect::<Result<Vec<_>, _>>().ok()?[..] {
            [bus, slot, function] => (0, bus, slot, function),
            [domain, bus, slot, function] => (domain, bus, slot, function),
            _ => return None,
        };
        Some(PciAddress(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")))
    }

    pub fn all_nics() -> impl Iterator<Item = PciFacts> {
        let mut all: Vec<_> = names_in(Path::new(DEVICES)).map(PciAddress).collect();
        all.sort();
        all.into_iter().filter_map(|address| address.facts()).filter(|pci| pci.is_nic)
    }

    pub fn path(&self) -> PathBuf {
        Path::new(DEVICES).join(&self.0)
    }

    fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.path().join(name)).ok()?.trim().to_owned())
    }

    fn hex_attribute(&self, name: &str) -> Option<u32> {
        u32::from_str_radix(self.attribute(name)?.strip_prefix("0x")?, 16).ok()
    }

    fn link_name(&self, name: &str) -> Option<String> {
        Some(fs::read_link(self.path().join(name)).ok()?.file_name()?.to_str()?.to_owned())
    }

    pub fn require(&self) -> crate::Result<PciFacts> {
        self.facts().map_or_else(
            || crate::refuse!("There is no PCI device {self}: `gaplab ports` lists the NICs."),
            Ok,
        )
    }

    /// `None` if there is no such device.
    pub fn facts(&self) -> Option<PciFacts> {
        // A virtio device keeps its interface one level down.
        let children = names_in(&self.path()).filter(|name| name.starts_with("virtio"));
        let holders = children.map(|name| self.path().join(name)).chain([self.path()]);
        let vendor = self.hex_attribute("vendor")?;
        Some(PciFacts {
            is_nic: self.hex_attribute("class")? >> 8 == ETHERNET_CLASS,
            is_emulated: vendor != QEMU_SUBSYSTEM
                && self.hex_attribute("subsystem_vendor") == Some(QEMU_SUBSYSTEM),
            address: self.clone(),
            vendor: vendor as u16,
            device: self.hex_attribute("device")? as u16,
            kernel_driver: self.link_name("driver"),
            numa_node: self.attribute("numa_node").and_then(|node| node.parse().ok()),
            iommu_group: self.link_name("iommu_group").and_then(|group| group.parse().ok()),
            interfaces: holders.flat_map(|holder| names_in(&holder.join("net"))).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_their_full_form() {
        assert_eq!(PciAddress::parse("3B:0.1").unwrap().to_string(), "0000:3b:00.1");
        assert_eq!(PciAddress::parse("net_null0"), None);
        assert_eq!(PciAddress::parse("../../x:0.0"), None);
    }
}
