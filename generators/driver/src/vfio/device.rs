//! A PCI device through VFIO: its registers, its memory and its interrupts.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gaplab_timestamping::Time;
use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::Flock;
use vfio_bindings::bindings::vfio::*;

use super::container::{Container, VfioIoctl, ioctl, sized};
use super::unguarded;
use crate::pages::{HUGE, MemoryRequest, Pages, SMALL};
use crate::pci::PciFacts;
use crate::{Context, Dma, Hardware, MemoryFacts, Result, barrier, refuse};

const COMMAND: u64 = 4;
const COMMAND_BUS_MASTER: u16 = 1 << 2;
const LARGE_PAGES_OFF: &str = "/sys/module/vfio_iommu_type1/parameters/disable_hugepages";

/// A mapped range of registers.
pub(crate) struct Bar {
    mapping: MmapRaw,
}

impl Bar {
    #[inline]
    fn register<T>(&self, offset: usize) -> *mut T {
        assert!(offset % size_of::<T>() == 0 && offset + size_of::<T>() <= self.mapping.len());
        self.mapping.as_mut_ptr().wrapping_add(offset).cast()
    }

    /// `T` is an unsigned integer of the register's width.
    #[inline]
    pub fn read<T: Copy + Into<u32>>(&self, offset: usize) -> T {
        // SAFETY: `register` has checked that it is aligned and mapped.
        unsafe { self.register::<T>(offset).read_volatile() }
    }

    #[inline]
    pub fn write<T: Copy + Into<u32>>(&self, offset: usize, value: T) {
        // The device must see the descriptors before the write that announces them.
        barrier::release();
        // SAFETY: `register` has checked that it is aligned and mapped.
        unsafe { self.register::<T>(offset).write_volatile(value) }
    }
}

enum Access {
    Vfio {
        device: File,
        container: Arc<Container>,
        config_offset: u64,
    },
    /// Closing the uio file stops DMA, so it must close before the lock on `config` goes.
    Unguarded {
        _uio: File,
        config: Flock<File>,
        folder: PathBuf,
    },
}

pub(crate) struct VfioDevice {
    first_bar: Option<Bar>,
    access: Access,
    request: MemoryRequest,
    numa_node: Option<u32>,
    /// Each with its address in the IOMMU, if it is mapped there.
    memory: Mutex<Vec<(Pages, Option<u64>)>>,
}

impl VfioDevice {
    pub(super) fn open(pci: &PciFacts, request: MemoryRequest) -> Result<VfioDevice> {
        let address = &pci.address;
        match (!pci.is_unguarded(), request.no_iommu) {
            (true, true) => return refuse!("{address} is behind an IOMMU: leave no-iommu out."),
            (false, false) => {
                return refuse!(
                    "No IOMMU guards {address}, so a fault could corrupt any memory: switch the IOMMU \
                     on, or accept that with vfio:{address},no-iommu."
                );
            }
            (false, true) if request.page_size == Some(SMALL) => {
                return refuse!(
                    "Without an IOMMU, the kernel may move 4 KiB pages while the NIC writes to them: \
                     use pages=2M."
                );
            }
            _ => {}
        }
        let access = if request.no_iommu {
            let (config, folder) = (unguarded::lock_config(pci)?, address.path());
            Access::Unguarded { _uio: unguarded::open_uio(pci)?, config, folder }
        } else {
            let container = Container::of(pci)?;
            let device = container.device(pci)?;
            let config_offset = region(&device, VFIO_PCI_CONFIG_REGION_INDEX)?.offset;
            Access::Vfio { device, container, config_offset }
        };
        let mut device = VfioDevice {
            first_bar: None,
            access,
            request,
            numa_node: pci.numa_node,
            memory: Mutex::default(),
        };
        // A virtio device has none.
        device.first_bar = device.bar(0).ok();
        device.set_bus_master(true)?;
        Ok(device)
    }

    fn container(&self) -> Option<&Container> {
        if let Access::Vfio { container, .. } = &self.access { Some(container) } else { None }
    }

    pub fn has_iommu(&self) -> bool {
        self.container().is_some()
    }

    pub fn bar(&self, index: u8) -> Result<Bar> {
        let map = match &self.access {
            Access::Vfio { device, .. } => {
                let region = region(device, index.into())?;
                MmapOptions::new().offset(region.offset).len(region.size as usize).map_raw(device)
            }
            Access::Unguarded { folder, .. } => {
                let file = File::options()
                    .read(true)
                    .write(true)
                    .open(folder.join(format!("resource{index}")));
                file.and_then(|file| MmapRaw::map_raw(&file))
            }
        };
        Ok(Bar { mapping: map.context("map the NIC's registers")? })
    }

    /// The file that holds the PCI configuration, and where in it that starts.
    fn config_space(&self) -> (&File, u64) {
        match &self.access {
            Access::Vfio { device, config_offset, .. } => (device, *config_offset),
            Access::Unguarded { config, .. } => (config, 0),
        }
    }

    pub fn config<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let ((file, start), mut bytes) = (self.config_space(), [0; N]);
        let read = file.read_exact_at(&mut bytes, start + offset);
        read.map(|()| bytes).context("read the NIC's PCI configuration")
    }

    fn set_bus_master(&self, on: bool) -> Result<()> {
        let others = u16::from_le_bytes(self.config(COMMAND)?) & !COMMAND_BUS_MASTER;
        let (command, (file, start)) =
            (others | if on { COMMAND_BUS_MASTER } else { 0 }, self.config_space());
        file.write_all_at(&command.to_le_bytes(), start + COMMAND).context("switch the NIC's DMA")
    }

    fn registers(&self) -> &Bar {
        self.first_bar.as_ref().expect("only drivers of NICs that have a first BAR use it")
    }
}

fn region(device: &File, index: u32) -> Result<vfio_region_info> {
    let mut region = sized!(vfio_region_info { index: index });
    // SAFETY: the request takes this structure.
    unsafe { ioctl(device, VfioIoctl::RegionInfo, &mut region) }
        .context("find the NIC's registers")?;
    Ok(region)
}

impl Drop for VfioDevice {
    fn drop(&mut self) {
        let memory = std::mem::take(self.memory.get_mut().expect("nothing panics with this lock"));
        if self.set_bus_master(false).is_err() {
            // The NIC may still write there. The kernel resets it when this process ends.
            return std::mem::forget(memory);
        }
        for (pages, address) in &memory {
            if let (Some(iommu), Some(address)) = (self.container(), address) {
                iommu.unmap(*address, pages.memory.len());
            }
        }
    }
}

impl Hardware for VfioDevice {
    #[inline]
    fn read(&self, register: u32) -> u32 {
        self.registers().read(register as usize)
    }

    #[inline]
    fn write(&self, register: u32, value: u32) {
        self.registers().write(register as usize, value);
    }

    fn pause(&self, time: Time) {
        std::thread::sleep(Duration::from_nanos(time.nanos() as u64));
    }

    fn allocate(&self, bytes: usize) -> Result<Dma> {
        let mut pages = Pages::allocate(bytes, self.request, self.numa_node)?;
        let (page_size, len) = (pages.confirmed_page_size()?, pages.memory.len());
        let start = NonNull::from(&mut pages.memory[..]).cast::<u8>();
        let large_pages_off = fs::read(LARGE_PAGES_OFF).is_ok_and(|value| value.starts_with(b"Y"));
        let largest = if large_pages_off { SMALL } else { page_size } as u64;
        let iommu_sizes = self.container().map(|iommu| iommu.page_sizes);
        let iommu_page_size =
            iommu_sizes.map(|sizes| 1 << (sizes & (2 * largest - 1)).max(1).ilog2());
        let facts = MemoryFacts { page_size, iommu_page_size, numa_nodes: pages.numa_nodes() };
        let address = self.container().map(|iommu| iommu.reserve(len, page_size));
        let (spans, span) = match address {
            Some(address) => (vec![address], len),
            None => (pages.physical_addresses()?, page_size),
        };
        self.memory.lock().expect("nothing panics with this lock").push((pages, address));
        if let Some((iommu, address)) = self.container().zip(address) {
            // Small pages that happen to be contiguous must not get a large IOMMU page.
            let piece = if page_size == SMALL { HUGE / 2 } else { len };
            for offset in (0..len).step_by(piece) {
                let (from, bytes) = (start.as_ptr().wrapping_add(offset), piece.min(len - offset));
                // SAFETY: the pages are the NIC's alone, and `drop` unmaps them before freeing them.
                unsafe { iommu.map(from, address + offset as u64, bytes)? };
            }
        }
        // SAFETY: the pages are fresh, and `self.memory` keeps them until `self` goes.
        Ok(unsafe { Dma::new(start, spans, span, facts) })
    }

    fn attach_interrupts(&self, events: &[BorrowedFd]) -> Result<()> {
        let Access::Vfio { device, .. } = &self.access else {
            return refuse!("Interrupts need an IOMMU: leave `interrupts` out.");
        };
        let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
        // A `vfio_irq_set`: its size, flags, the kind, the first vector, the count, the descriptors.
        let mut words = vec![0, flags, VFIO_PCI_MSIX_IRQ_INDEX, 0, events.len() as u32];
        words.extend(events.iter().map(|event| event.as_raw_fd() as u32));
        words[0] = size_of_val(&words[..]) as u32;
        // SAFETY: the request takes this structure.
        let attached = unsafe { ioctl(device, VfioIoctl::SetIrqs, words.as_mut_ptr()) };
        attached.map(drop).context(format_args!("get {} MSI-X interrupts", events.len()))
    }
}
