//! Memory of a chosen page size and NUMA node, and the proof of what it turned out to be.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::{Advice, MmapMut, MmapOptions};

use crate::syscall::checked;
use crate::{Arguments, Context, Result, fail, refuse};

pub(crate) const SMALL: usize = 4 << 10;
pub(crate) const HUGE: usize = 2 << 20;
const GIGANTIC: usize = 1 << 30;
const MAX_NODES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryRequest {
    /// None: 2 MiB if there are some.
    pub page_size: Option<usize>,
    /// None: the NIC's own, if it has memory to spare.
    pub node: Option<usize>,
    /// The user accepts DMA that no IOMMU guards.
    pub no_iommu: bool,
}

impl MemoryRequest {
    pub fn new(arguments: &mut Arguments) -> Result<MemoryRequest> {
        let page_size = arguments.take("pages", "pages=4K, 2M or 1G", |text| {
            let sizes = [("4k", SMALL), ("2m", HUGE), ("1g", GIGANTIC)];
            let text = text.trim_end_matches('b').trim_end_matches('i');
            sizes.into_iter().find_map(|(name, size)| (name == text).then_some(size))
        })?;
        let node = arguments.number("node", 0..=MAX_NODES - 1)?;
        let no_iommu = arguments.switch("no-iommu")?.unwrap_or(false);
        Ok(MemoryRequest { page_size, node, no_iommu })
    }
}

pub(crate) struct Pages {
    pub memory: MmapMut,
    pub page_size: usize,
}

impl Pages {
    pub fn allocate(bytes: usize, request: MemoryRequest, nic_node: Option<u32>) -> Result<Pages> {
        let policy = match request.node {
            Some(node) => Some((libc::MPOL_BIND, node)),
            None => nic_node.map(|node| (libc::MPOL_PREFERRED, node as usize % MAX_NODES)),
        };
        let wanted = request.page_size.unwrap_or(HUGE);
        let may_be_small = request.page_size.is_none() && !request.no_iommu;
        let pages = match Pages::map(bytes, wanted, policy) {
            Err(_) if may_be_small => Pages::map(bytes, SMALL, policy),
            pages => pages,
        };
        pages.or_else(|cause| {
            let place = request.node.map_or(String::new(), |node| format!(" on node {node}"));
            if wanted == SMALL || may_be_small {
                return refuse!("There is no memory{place} ({cause}): choose another node.");
            }
            refuse!(
                "There are too few free {} MiB pages{place}: reserve {} more in \
                 /sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages.",
                wanted >> 20,
                bytes.div_ceil(wanted),
                wanted >> 10
            )
        })
    }

    /// With no device to address them, transparent huge pages will do where none are reserved.
    pub fn allocate_for_cpu(bytes: usize, request: MemoryRequest) -> Result<Pages> {
        Pages::allocate(bytes, request, None).or_else(|refusal| {
            let policy = request.node.map(|node| (libc::MPOL_BIND, node));
            let merged = (request.page_size == Some(HUGE))
                .then(|| Pages::map_as(bytes, HUGE, false, policy));
            merged
                .and_then(io::Result::ok)
                .filter(|pages| pages.confirmed_page_size().is_ok())
                .ok_or(refusal)
        })
    }

    fn map(bytes: usize, page_size: usize, policy: Option<(i32, usize)>) -> io::Result<Pages> {
        Pages::map_as(bytes, page_size, page_size > SMALL, policy)
    }

    fn map_as(
        bytes: usize,
        page_size: usize,
        reserved: bool,
        policy: Option<(i32, usize)>,
    ) -> io::Result<Pages> {
        let mut options = MmapOptions::new();
        options.len(bytes.max(1).next_multiple_of(page_size));
        if reserved {
            options.huge(Some(page_size.ilog2() as u8));
        }
        let memory = options.map_anon()?;
        if page_size == SMALL {
            // Else the kernel may merge them. Without transparent huge pages there is no such advice.
            let _ = memory.advise(Advice::NoHugePage);
        } else if !reserved {
            memory.advise(Advice::HugePage)?;
        }
        // After a fork, a write would move a page away from the address that the NIC has.
        memory.advise(Advice::DontFork)?;
        if let Some((mode, node)) = policy {
            let (start, nodes) = (memory.as_ptr(), 1u64 << node);
            // SAFETY: it only sets the policy of our own mapping, from a mask of `MAX_NODES` bits.
            let bound = unsafe {
                libc::syscall(libc::SYS_mbind, start, memory.len(), mode, &nodes, MAX_NODES + 1, 0)
            };
            if mode == libc::MPOL_BIND {
                checked(bound)?;
            }
        }
        // Unlike a first touch, this reports a lack of pages without a signal.
        memory.advise(Advice::PopulateWrite)?;
        Ok(Pages { memory, page_size })
    }

    fn page_starts(&self) -> impl Iterator<Item = usize> + use<> {
        let start = self.memory.as_ptr() as usize;
        (start..start + self.memory.len()).step_by(self.page_size)
    }

    /// As the kernel's own map of this process has it.
    pub fn confirmed_page_size(&self) -> Result<usize> {
        let map =
            fs::read_to_string("/proc/self/smaps").context("read this process's memory map")?;
        let holds_us = |line: &&str| {
            let (from, to) = line.split(' ').next().and_then(|range| range.split_once('-')).unzip();
            let [from, to] = [from, to].map(|end| usize::from_str_radix(end.unwrap_or(""), 16));
            from.and_then(|from| Ok(from..to?))
                .is_ok_and(|range| range.contains(&(self.memory.as_ptr() as usize)))
        };
        let bytes = |name: &str| {
            let mut ours = map.lines().skip_while(|line| !holds_us(line));
            let kilobytes = ours.find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB");
            Some(kilobytes.trim().parse::<usize>().ok()? << 10)
        };
        match (bytes("KernelPageSize:"), bytes("AnonHugePages:")) {
            (Some(size), None | Some(0)) if size == self.page_size => Ok(size),
            // The two ends of a mapping need not be aligned.
            (_, Some(merged))
                if self.page_size == HUGE && merged > 0 && merged + HUGE >= self.memory.len() =>
            {
                Ok(HUGE)
            }
            _ => fail!(
                "The kernel does not confirm the page size: switch transparent huge pages off."
            ),
        }
    }

    /// Empty where the kernel has no NUMA support.
    pub fn numa_nodes(&self) -> Vec<u32> {
        // Docker's default filter lets this call through, and not `move_pages`.
        const NODE_OF_ADDRESS: libc::c_ulong = 3;
        let node_of = |start: usize| {
            let mut node = 0u32;
            // SAFETY: with no mask, it writes only the node's number.
            let status = unsafe {
                libc::syscall(
                    libc::SYS_get_mempolicy,
                    &mut node,
                    0usize,
                    0usize,
                    start,
                    NODE_OF_ADDRESS,
                )
            };
            (status == 0).then_some(node)
        };
        let distinct: BTreeSet<_> = self.page_starts().filter_map(node_of).collect();
        distinct.into_iter().collect()
    }

    /// Of each page. Only huge pages stay where they are.
    pub fn physical_addresses(&self) -> Result<Vec<u64>> {
        const FRAME_BITS: u64 = (1 << 55) - 1;
        let map = File::open("/proc/self/pagemap").context("open the page map")?;
        let look_up = |start: usize| {
            let mut entry = [0; 8];
            map.read_exact_at(&mut entry, (start / SMALL * 8) as u64)
                .context("read the page map")?;
            match u64::from_ne_bytes(entry) & FRAME_BITS {
                0 => refuse!("Without an IOMMU, only root may learn physical addresses: use sudo."),
                frame => Ok(frame * SMALL as u64),
            }
        };
        self.page_starts().map(look_up).collect()
    }
}
