//! A device with no IOMMU, through sysfs. Debian's kernels lack VFIO's own mode for this.

use std::fs::{self, File};
use std::path::Path;

use nix::fcntl::{Flock, FlockArg};

use crate::pci::PciFacts;
use crate::{Context, Result, refuse};

/// Its PCI configuration, which only one program may hold.
pub(super) fn lock_config(pci: &PciFacts) -> Result<Flock<File>> {
    let Ok(config) = File::options().read(true).write(true).open(pci.address.path().join("config"))
    else {
        return refuse!("Without an IOMMU, only root may use {}: use sudo.", pci.address);
    };
    match Flock::lock(config, FlockArg::LockExclusiveNonblock) {
        Ok(config) => Ok(config),
        Err(_) => refuse!("{} is in use: end that program first.", pci.address),
    }
}

/// When this file closes, uio_pci_generic stops the device's DMA, even if we are killed.
pub(super) fn open_uio(pci: &PciFacts) -> Result<File> {
    let node = fs::read_dir(pci.address.path().join("uio")).and_then(|mut nodes| {
        let name = nodes.next().ok_or(std::io::ErrorKind::NotFound)??.file_name();
        File::open(Path::new("/dev").join(name))
    });
    node.context(format_args!("open the uio device of {}", pci.address))
}
