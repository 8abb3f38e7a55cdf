//! A simulated NIC's view of memory: only what was mapped for it, as behind an IOMMU.
#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use gaplab_driver::{Dma, MemoryFacts};
use memmap2::{MmapMut, MmapRaw};

const PAGE: usize = 4 << 10;
/// Each region has a window of device addresses to itself, and the first window stays empty.
const WINDOW_BITS: u32 = 36;

#[derive(Default)]
pub(crate) struct Memory {
    regions: Vec<MmapRaw>,
}

impl Memory {
    pub fn allocate(&mut self, bytes: usize) -> io::Result<Dma> {
        let region = MmapRaw::from(MmapMut::map_anon(bytes.max(1).next_multiple_of(PAGE))?);
        let (start, len) = (NonNull::new(region.as_mut_ptr()).expect("it is mapped"), region.len());
        self.regions.push(region);
        let address = (self.regions.len() as u64) << WINDOW_BITS;
        let facts = MemoryFacts { page_size: PAGE, ..MemoryFacts::default() };
        // SAFETY: the pages are fresh, and stay until the NIC's `Hardware` handle goes.
        Ok(unsafe { Dma::new(start, vec![address], len, facts) })
    }

    fn find(&self, address: u64, len: usize) -> Option<*mut u8> {
        let region = self.regions.get(((address >> WINDOW_BITS) as usize).checked_sub(1)?)?;
        let offset = (address & ((1 << WINDOW_BITS) - 1)) as usize;
        (offset + len <= region.len()).then(|| region.as_mut_ptr().wrapping_add(offset))
    }

    /// None if any of it is not mapped.
    pub fn read(&self, address: u64, out: &mut [u8]) -> Option<()> {
        let from = self.find(address, out.len())?;
        // SAFETY: `find` has checked the range, and the driver has given it to the NIC.
        unsafe { from.copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        Some(())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        let to = self.find(address, bytes.len())?;
        // SAFETY: as for `read`.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Some(())
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }
}
