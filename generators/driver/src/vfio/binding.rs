//! Moves a NIC from its kernel driver to VFIO, and back as it was.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::container::{group_file, open_group};
use super::unguarded;
use crate::kernel::guard;
use crate::kernel::interface::Interface;
use crate::kernel::snapshot::Snapshot;
use crate::pci::{PciAddress, PciFacts, UNGUARDED_DRIVER, VFIO_DRIVER};
use crate::{Context, Result, fail, refuse};

/// Emptied at boot, which also undoes a binding.
const STATE_FOLDER: &str = "/run/gaplab";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BindRequest {
    /// A PCI address, or the name of the NIC's interface.
    pub nic: String,
    /// Who may use it afterwards.
    pub owner: Option<u32>,
    pub force: bool,
    pub no_iommu: bool,
}

/// The NIC as it was before it was bound.
#[derive(Serialize, Deserialize)]
struct KernelState {
    driver: Option<String>,
    interfaces: Vec<Snapshot>,
}

fn state_file(address: &PciAddress) -> PathBuf {
    Path::new(STATE_FOLDER).join(format!("{address}.json"))
}

fn find(nic: &str) -> Result<PciFacts> {
    let nic =
        ["vfio:", "dpdk:", "packet:"].iter().fold(nic, |nic, kind| nic.trim_start_matches(kind));
    let pci = match PciAddress::parse(nic) {
        Some(address) => Some(address.require()?),
        None => PciAddress::all_nics().find(|pci| pci.interfaces.iter().any(|name| name == nic)),
    };
    match pci.filter(|pci| pci.is_nic) {
        None => refuse!("'{nic}' is no PCI network card: `gaplab ports` lists them."),
        Some(_) if !nix::unistd::geteuid().is_root() => refuse!("This needs root: use sudo."),
        Some(pci) => Ok(pci),
    }
}

fn write(path: impl AsRef<Path>, text: &str) -> Result<()> {
    fs::write(&path, text).context(format_args!("write to {}", path.as_ref().display()))
}

/// Gives the device to `driver`, or leaves it without one.
fn hand_over(address: &PciAddress, driver: Option<&str>) -> Result<()> {
    let (name, release) = (address.to_string(), address.path().join("driver/unbind"));
    write(address.path().join("driver_override"), driver.unwrap_or("\n"))?;
    if release.exists() {
        write(release, &name)?;
    }
    // Whether a driver took it shows in its facts.
    if driver.is_some() {
        let _ = write("/sys/bus/pci/drivers_probe", &name);
    }
    if !matches!(driver, Some(VFIO_DRIVER | UNGUARDED_DRIVER)) {
        write(address.path().join("driver_override"), "\n")?;
    }
    Ok(())
}

pub fn bind(request: &BindRequest) -> Result<PciFacts> {
    let pci = find(&request.nic)?;
    let address = &pci.address;
    if !pci.is_taken() {
        take_from_kernel(&pci, request)?;
    }
    let pci = address.require()?;
    if let Some((file, owner)) = group_file(&pci).zip(request.owner) {
        std::os::unix::fs::chown(&file, Some(owner), None)
            .context(format_args!("hand over {}", file.display()))?;
    }
    Ok(pci)
}

fn take_from_kernel(pci: &PciFacts, request: &BindRequest) -> Result<()> {
    let address = &pci.address;
    let interfaces: Vec<_> =
        pci.interfaces.iter().flat_map(|name| Interface::named(name)).collect();
    interfaces.iter().try_for_each(|interface| guard::check(interface, request.force))?;
    if !request.force {
        if pci.kernel_driver.is_some() && interfaces.is_empty() {
            return refuse!(
                "{address} may be in use in another namespace: --force takes it anyway."
            );
        }
        interfaces.iter().try_for_each(guard::check_nothing_is_stacked)?;
    }
    if pci.iommu_group.is_none() && !request.no_iommu {
        return refuse!(
            "No IOMMU guards {address}: boot with intel_iommu=on or amd_iommu=on, or accept the risk \
             with --no-iommu."
        );
    }
    let driver = if pci.iommu_group.is_some() { VFIO_DRIVER } else { UNGUARDED_DRIVER };
    let driver_is_loaded = || Path::new("/sys/bus/pci/drivers").join(driver).exists();
    if !driver_is_loaded() {
        let _ = Command::new("modprobe").arg(driver).output();
    }
    if !driver_is_loaded() {
        return refuse!("This kernel has no {driver}: use another kernel, or a packet: port.");
    }
    let snapshots = interfaces.iter().map(Snapshot::take).collect::<Result<_>>()?;
    let before = KernelState { driver: pci.kernel_driver.clone(), interfaces: snapshots };
    fs::create_dir_all(STATE_FOLDER).context(format_args!("make {STATE_FOLDER}"))?;
    write(state_file(address), &serde_json::to_string(&before).context("note the NIC's state")?)?;
    if hand_over(address, Some(driver)).is_err() || !address.require()?.is_taken() {
        give_back(address)?;
        return fail!("{driver} does not take {address}, so it is as it was: see `dmesg` for why.");
    }
    Ok(())
}

pub fn unbind(nic: &str) -> Result<PciFacts> {
    let pci = find(nic)?;
    if pci.is_unguarded() {
        drop(unguarded::lock_config(&pci)?);
    } else if pci.is_taken() {
        // The kernel would wait for ever for a program that has it open.
        drop(open_group(&pci)?);
    } else if !state_file(&pci.address).exists() {
        return Ok(pci);
    }
    give_back(&pci.address)
}

fn give_back(address: &PciAddress) -> Result<PciFacts> {
    let before: KernelState = match fs::read(state_file(address)) {
        Ok(text) => serde_json::from_slice(&text).context("read the NIC's earlier state")?,
        // Somebody else bound it, so the kernel chooses.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            hand_over(address, None)?;
            write("/sys/bus/pci/drivers_probe", &address.to_string())?;
            return address.require();
        }
        Err(error) => return Err(error).context("read the NIC's earlier state"),
    };
    hand_over(address, before.driver.as_deref())?;
    // udev may be renaming the new interfaces.
    let _ = Command::new("udevadm").args(["settle", "--timeout=5"]).output();
    for (snapshot, name) in before.interfaces.iter().zip(&address.require()?.interfaces) {
        snapshot.restore(&Interface::named(name)?)?;
    }
    fs::remove_file(state_file(address)).context("forget the NIC's earlier state")?;
    address.require()
}
