//! The NICs and interfaces of this machine, and the ports that each can be.

use gaplab_driver::kernel::guard;
use gaplab_driver::kernel::interface::Interface;
use gaplab_driver::pci::{PciAddress, PciFacts};
use gaplab_driver::{Result, vfio};
use gaplab_protocol::Nic;

fn describe(pci: Option<PciFacts>, interface: Option<&Interface>) -> Nic {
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
    Nic {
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
pub fn list() -> Result<Vec<Nic>> {
    let mut interfaces = Interface::all()?;
    interfaces.retain(|interface| interface.port_info().is_ok());
    let mut nics = Vec::new();
    for pci in PciAddress::all_nics() {
        let place =
            interfaces.iter().position(|interface| pci.interfaces.contains(&interface.name));
        nics.push(describe(Some(pci), place.map(|place| interfaces.remove(place)).as_ref()));
    }
    nics.extend(interfaces.iter().map(|interface| describe(None, Some(interface))));
    Ok(nics)
}
