//! The NICs and interfaces of this machine, and the ports that each can be.

use gaplab_driver::kernel::guard;
use gaplab_driver::kernel::interface::Interface;
use gaplab_driver::pci::{PciAddress, PciFacts};
use gaplab_driver::{Feature, Result, vfio};
use serde::Serialize;

#[derive(Serialize)]
pub struct Entry {
    /// The port names under which it can be used as it is now.
    ports: Vec<String>,
    pci: Option<PciFacts>,
    driver: Option<String>,
    up: Option<bool>,
    link_bps: Option<u64>,
    /// The chip, if one of our own drivers knows it, and what that driver can do.
    chip: Option<&'static str>,
    features: &'static [Feature],
    /// The host is reached through it.
    protected: bool,
}

fn entry(pci: Option<PciFacts>, interface: Option<&Interface>) -> Entry {
    let own = pci.as_ref().and_then(vfio::driver_for);
    let info = interface.and_then(|interface| interface.port_info().ok());
    let mut ports = Vec::new();
    if let Some(Interface { name, .. }) = interface {
        ports.extend([format!("packet:{name}"), format!("xdp:{name}")]);
    }
    if let Some(pci) = pci.as_ref().filter(|pci| pci.is_taken()) {
        ports.extend(own.map(|_| format!("vfio:{}", pci.address)));
        ports.push(format!("dpdk:{}", pci.address));
    }
    let kernel_driver = pci.as_ref().and_then(|pci| pci.kernel_driver.clone());
    Entry {
        ports,
        pci,
        up: interface.map(Interface::is_up),
        link_bps: info.as_ref().and_then(|info| info.link_bps),
        driver: info.map(|info| info.driver).or(kernel_driver),
        chip: own.map(|own| own.name),
        features: own.map_or(&[], |own| own.features),
        protected: interface.is_some_and(|interface| guard::check(interface, false).is_err()),
    }
}

/// PCI cards first, then the Ethernet interfaces that are on none.
pub fn list() -> Result<Vec<Entry>> {
    let mut interfaces = Interface::all()?;
    interfaces.retain(|interface| interface.port_info().is_ok());
    let mut entries = Vec::new();
    for pci in PciAddress::all_nics() {
        let place =
            interfaces.iter().position(|interface| pci.interfaces.contains(&interface.name));
        entries.push(entry(Some(pci), place.map(|place| interfaces.remove(place)).as_ref()));
    }
    entries.extend(interfaces.iter().map(|interface| entry(None, Some(interface))));
    Ok(entries)
}
