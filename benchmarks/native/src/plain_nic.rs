//! The least that the real ixgbe driver will start on: registers and rings in plain memory.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use gaplab_driver::intel::descriptor::*;
use gaplab_driver::intel::ixgbe::{self, Chip};
use gaplab_driver::intel::ixgbe_registers::*;
use gaplab_driver::{Context, Dma, Hardware, NicOptions, Port, PortOptions, Result, refuse};
use gaplab_timestamping::Time;
use memmap2::{Advice, MmapMut};

pub const RING: usize = 512;

#[derive(Clone)]
struct Registers {
    values: Arc<[AtomicU32]>,
    sending: Sending,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sending {
    OnRequest,
    /// Within each write to the tail.
    AtOnce,
}

impl Hardware for Registers {
    fn read(&self, register: u32) -> u32 {
        let stored = self.values[register as usize / 4].load(Relaxed);
        match register {
            CTRL => 0,
            EEC | SECRXSTAT | LINKS => !0,
            RDRXCTL => stored | RDRXCTL_DMA_READY,
            _ => stored,
        }
    }

    fn write(&self, register: u32, value: u32) {
        self.values[register as usize / 4].store(value, Relaxed);
        if register == TX_QUEUES + TAIL && self.sending == Sending::AtOnce {
            self.finish_sending();
        }
    }

    fn pause(&self, _time: Time) {}

    fn allocate(&self, bytes: usize) -> Result<Dma> {
        let memory = MmapMut::map_anon(2 * bytes).context("allocate memory")?;
        memory.advise(Advice::HugePage).context("ask for huge pages")?;
        let start = NonNull::from(&mut Box::leak(Box::new(memory))[..]).cast();
        // SAFETY: the pages are fresh and never freed. The "device" uses the CPU's addresses.
        Ok(unsafe { Dma::new(start, vec![start.as_ptr() as u64], bytes, Default::default()) })
    }

    fn attach_interrupts(&self, _events: &[BorrowedFd]) -> Result<()> {
        refuse!("Plain memory has no interrupts.")
    }
}

impl Registers {
    fn descriptor(&self, queue: u32, index: usize) -> *mut [u64; 2] {
        let [low, high] = [RING_LOW, RING_HIGH].map(|half| u64::from(self.read(queue + half)));
        ((high << 32 | low) as *mut [u64; 2]).wrapping_add(index)
    }

    /// Returns how many frames were waiting.
    fn finish_sending(&self) -> usize {
        let [head, tail] = [HEAD, TAIL].map(|end| self.read(TX_QUEUES + end) as usize);
        let (waiting, ring) = ((tail + RING - head) % RING, self.descriptor(TX_QUEUES, 0));
        for index in head..head + waiting {
            // SAFETY: between head and tail, the descriptor is the NIC's.
            unsafe { (*ring.add(index % RING))[1] |= TX_DONE };
        }
        self.write(TX_QUEUES + HEAD, tail as u32);
        waiting
    }
}

pub struct PlainNic {
    registers: Registers,
    rx_head: usize,
}

impl PlainNic {
    pub fn open(sending: Sending) -> (PlainNic, Port) {
        let registers =
            Registers { values: (0..0x8000).map(|_| AtomicU32::new(0)).collect(), sending };
        let port = PortOptions { ring_size: Some(RING), ..PortOptions::default() };
        let options = NicOptions { port, interrupts: None, prefetch: true };
        let hardware = Box::new(registers.clone());
        let port = ixgbe::open(hardware, Chip::Other82599, ixgbe::TOP_SPEED_BPS, &options).unwrap();
        (PlainNic { registers, rx_head: 0 }, port)
    }

    pub fn deliver(&mut self, frames: usize, len: usize) {
        for _ in 0..frames {
            assert_ne!(self.rx_head, self.registers.read(RX_QUEUES + TAIL) as usize);
            let descriptor = self.registers.descriptor(RX_QUEUES, self.rx_head);
            // SAFETY: before the tail, the descriptor and the buffer that it names are the NIC's.
            unsafe {
                ((*descriptor)[0] as *mut u8).write_bytes(0x22, len);
                *descriptor = [0, RX_DONE | RX_END_OF_PACKET | (len as u64) << RX_LENGTH_SHIFT];
            }
            self.rx_head = (self.rx_head + 1) % RING;
        }
    }

    pub fn finish_sending(&self) -> usize {
        self.registers.finish_sending()
    }
}
