//! A VFIO group with its container: one address space, which both ports of a card may share.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use vfio_bindings::bindings::vfio::*;

use crate::pci::PciFacts;
use crate::syscall::checked;
use crate::{Context, Result, refuse};

/// Above the 32-bit window, where addresses are reserved, and far below a 39-bit IOMMU's limit.
const FIRST_ADDRESS: u64 = 1 << 32;
/// An engine that has just been killed holds its group until the kernel has reset the NIC.
const BUSY_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) enum VfioIoctl {
    SetIommu = 0x3B66,
    GroupStatus = 0x3B67,
    SetContainer = 0x3B68,
    DeviceFd = 0x3B6A,
    RegionInfo = 0x3B6C,
    SetIrqs = 0x3B6E,
    IommuInfo = 0x3B70,
    MapDma = 0x3B71,
    UnmapDma = 0x3B72,
}

/// # Safety
/// `argument` must be what the kernel expects for `request`.
pub(super) unsafe fn ioctl<T>(
    file: &File,
    request: VfioIoctl,
    argument: *mut T,
) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    checked(unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument) })
}

/// VFIO's structures begin with their own size.
macro_rules! sized {
    ($name:ident { $($field:ident: $value:expr),* }) => {{
        #[allow(clippy::needless_update)]
        $name { argsz: size_of::<$name>() as u32, $($field: $value,)* ..Default::default() }
    }};
}
pub(super) use sized;

pub(super) struct Container {
    group: File,
    container: File,
    /// A bit for each page size that the IOMMU has.
    pub page_sizes: u64,
    next_address: Mutex<u64>,
}

pub(super) fn group_file(pci: &PciFacts) -> Option<PathBuf> {
    Some(PathBuf::from(format!("/dev/vfio/{}", pci.iommu_group?)))
}

pub(super) fn open_group(pci: &PciFacts) -> Result<File> {
    let address = &pci.address;
    let Some(path) = group_file(pci).filter(|path| path.exists()) else {
        return refuse!("No IOMMU guards {address}: unbind it, and bind it with --no-iommu.");
    };
    let start = Instant::now();
    loop {
        let error = match File::options().read(true).write(true).open(&path) {
            Ok(group) => return Ok(group),
            Err(error) => error,
        };
        match error.kind() {
            io::ErrorKind::ResourceBusy if start.elapsed() < BUSY_WAIT => {
                std::thread::sleep(Duration::from_millis(20));
            }
            io::ErrorKind::ResourceBusy => {
                return refuse!("{address} or its IOMMU group is in use: end that program first.");
            }
            io::ErrorKind::PermissionDenied => {
                let path = path.display();
                return refuse!(
                    "You may not use {path}: run `sudo gaplab bind {address}` to get it."
                );
            }
            _ => return Err(error).context(format_args!("open {}", path.display())),
        }
    }
}

impl Container {
    /// A group can be open only once, so its ports share it.
    pub fn of(pci: &PciFacts) -> Result<Arc<Container>> {
        static OPEN: Mutex<BTreeMap<Option<u32>, Weak<Container>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock().expect("nothing panics with this lock");
        if let Some(container) = open.get(&pci.iommu_group).and_then(Weak::upgrade) {
            return Ok(container);
        }
        let container = Arc::new(Container::open(pci)?);
        open.insert(pci.iommu_group, Arc::downgrade(&container));
        Ok(container)
    }

    fn open(pci: &PciFacts) -> Result<Container> {
        let group = open_group(pci)?;
        let container = File::options().read(true).write(true).open("/dev/vfio/vfio");
        let container = container.context("open /dev/vfio/vfio")?;
        let mut status = sized!(vfio_group_status {});
        // SAFETY: the request takes this structure.
        unsafe { ioctl(&group, VfioIoctl::GroupStatus, &mut status) }
            .context("ask the VFIO group")?;
        if status.flags & VFIO_GROUP_FLAGS_VIABLE == 0 {
            return refuse!(
                "{} shares its IOMMU group with a device that the kernel still drives: bind that too \
                 (`gaplab ports` shows the groups).",
                pci.address
            );
        }
        let kind = VFIO_TYPE1v2_IOMMU;
        let mut info = sized!(vfio_iommu_type1_info {});
        // SAFETY: the requests take a pointer to a descriptor, a plain number, and this structure.
        unsafe {
            ioctl(&group, VfioIoctl::SetContainer, &mut container.as_raw_fd())
                .and_then(|_| ioctl::<u8>(&container, VfioIoctl::SetIommu, kind as usize as _))
                .context("set up the IOMMU, which needs interrupt remapping")?;
            ioctl(&container, VfioIoctl::IommuInfo, &mut info).context("ask the IOMMU")?;
        }
        let page_sizes = info.iova_pgsizes;
        Ok(Container { group, container, page_sizes, next_address: FIRST_ADDRESS.into() })
    }

    pub fn device(&self, pci: &PciFacts) -> Result<File> {
        let name = CString::new(pci.address.to_string()).expect("an address has no zero byte");
        // SAFETY: the request reads a C string, and returns a new descriptor, which becomes ours.
        let device = unsafe {
            ioctl(&self.group, VfioIoctl::DeviceFd, name.as_ptr().cast_mut())
                .map(|fd| File::from_raw_fd(fd))
        };
        device.context(format_args!("open {} through VFIO", pci.address))
    }

    /// Device addresses for `bytes`. Only if they are aligned as the pages are can the IOMMU use
    /// its large ones.
    pub fn reserve(&self, bytes: usize, page_size: usize) -> u64 {
        let mut next = self.next_address.lock().expect("nothing panics with this lock");
        let address = next.next_multiple_of(page_size as u64);
        *next = address + bytes as u64;
        address
    }

    /// # Safety
    /// The device may write to these `bytes` until they are unmapped.
    pub unsafe fn map(&self, start: *mut u8, address: u64, bytes: usize) -> Result<()> {
        let flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE;
        let (vaddr, size) = (start as u64, bytes as u64);
        let mut map = sized!(vfio_iommu_type1_dma_map {
            flags: flags,
            vaddr: vaddr,
            iova: address,
            size: size
        });
        // SAFETY: the request takes this structure.
        match unsafe { ioctl(&self.container, VfioIoctl::MapDma, &mut map) } {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => refuse!(
                "The port's memory is over your limit for locked memory: raise `ulimit -l`, or add \
                 pages=4K,ring=256 to the port's name."
            ),
            result => result.map(drop).context("map memory for the NIC"),
        }
    }

    pub fn unmap(&self, address: u64, bytes: usize) {
        let mut unmap = sized!(vfio_iommu_type1_dma_unmap { iova: address, size: bytes as u64 });
        // SAFETY: the request takes this structure. If it fails, the kernel keeps the pages pinned.
        let _ = unsafe { ioctl(&self.container, VfioIoctl::UnmapDma, &mut unmap) };
    }
}
