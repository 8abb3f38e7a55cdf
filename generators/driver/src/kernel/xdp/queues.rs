//! An AF_XDP socket's transmit queue and receive queue.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use libc::xdp_desc;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};

use super::ring::Ring;
use super::socket::Socket;
use crate::batch::Slot;
use crate::{Claimed, Context, Incoming, MAX_BATCH, Result, RxQueue, TxQueue};

impl Socket {
    #[inline]
    fn buffer(&self, address: u64) -> NonNull<u8> {
        assert!((address as usize) < self.memory.len());
        NonNull::new(self.memory.as_mut_ptr().wrapping_add(address as usize)).expect("it is mapped")
    }
}

pub(super) struct XdpTx {
    socket: Arc<Socket>,
    tx_ring: Ring<xdp_desc>,
    completion_ring: Ring<u64>,
    /// A stack, so that the buffers that are still in the cache go out again.
    free: Vec<u64>,
    prefilled_len: u16,
    slots: Vec<Slot>,
}

impl XdpTx {
    pub fn new(socket: &Arc<Socket>, tx_ring: Ring<xdp_desc>, completion_ring: Ring<u64>) -> XdpTx {
        XdpTx {
            socket: Arc::clone(socket),
            tx_ring,
            completion_ring,
            free: socket.tx_addresses().collect(),
            prefilled_len: 0,
            slots: Vec::with_capacity(MAX_BATCH),
        }
    }

    /// Without zero-copy, each call sends a few dozen frames and asks to be called again.
    fn wake_kernel(&mut self) -> Result<()> {
        let mut waiting = self.tx_ring.unconsumed();
        while waiting > 0 && self.tx_ring.needs_wakeup() {
            match send(self.socket.fd.as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT) {
                // The frame counts as done, although the device dropped it.
                Err(Errno::EBUSY) => _ = self.socket.tx_drops.fetch_add(1, Ordering::Relaxed),
                Ok(_) | Err(Errno::EAGAIN | Errno::ENOBUFS) => {}
                Err(error) => return Err(error).context("send on the XDP socket"),
            }
            let still_waiting = self.tx_ring.unconsumed();
            if still_waiting == waiting {
                break;
            }
            waiting = still_waiting;
        }
        Ok(())
    }

    fn collect_sent(&mut self) {
        // An error shows again at the next send.
        let _ = self.wake_kernel();
        self.completion_ring.consume(usize::MAX, |address| self.free.push(address));
    }
}

impl TxQueue for XdpTx {
    fn prefill(&mut self, frame: &[u8]) {
        assert!(frame.len() <= self.socket.sizes.max_frame);
        for address in self.socket.tx_addresses() {
            // SAFETY: the frame fits each buffer, and the kernel only reads them.
            unsafe { self.socket.buffer(address).as_ptr().copy_from(frame.as_ptr(), frame.len()) };
        }
        self.prefilled_len = frame.len() as u16;
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        self.collect_sent();
        let addresses = self.free.iter().rev().take(most.min(MAX_BATCH));
        self.slots.clear();
        self.slots.extend(
            addresses.map(|&address| Slot::new(self.socket.buffer(address), self.prefilled_len)),
        );
        // SAFETY: free buffers are distinct, large enough, and not the kernel's.
        unsafe { Claimed::new(&mut self.slots, self.socket.sizes.max_frame) }
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        let addresses = self.free.drain(self.free.len() - count..).rev();
        let describe =
            |(slot, addr): (&Slot, u64)| xdp_desc { addr, len: slot.len.into(), options: 0 };
        self.tx_ring.produce(self.slots[..count].iter().zip(addresses).map(describe));
        self.slots.clear();
        self.wake_kernel().map(|()| count)
    }

    fn is_busy(&mut self) -> bool {
        self.collect_sent();
        self.free.len() < self.socket.sizes.ring
    }
}

pub(super) struct XdpRx {
    socket: Arc<Socket>,
    rx_ring: Ring<xdp_desc>,
    fill_ring: Ring<u64>,
    /// Buffers that the kernel does not have.
    lent: Vec<u64>,
    frames: Vec<Incoming>,
}

impl XdpRx {
    pub fn new(socket: &Arc<Socket>, rx_ring: Ring<xdp_desc>, fill_ring: Ring<u64>) -> XdpRx {
        let (lent, frames) = (Vec::with_capacity(MAX_BATCH), Vec::with_capacity(MAX_BATCH));
        XdpRx { socket: Arc::clone(socket), rx_ring, fill_ring, lent, frames }
    }
}

impl RxQueue for XdpRx {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        self.frames.clear();
        if !self.lent.is_empty() {
            self.fill_ring.produce(self.lent.drain(..));
        }
        if self.fill_ring.needs_wakeup() {
            // It only tells the driver that there are buffers again.
            let _ = recv(self.socket.fd.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT);
        }
        self.rx_ring.consume(most.min(MAX_BATCH), |xdp_desc { addr, len, .. }| {
            self.lent.push(addr);
            // SAFETY: the kernel has written `len` bytes there, and gets the buffer back next time.
            self.frames.push(unsafe { Incoming::whole(self.socket.buffer(addr), len) });
        });
        Ok(&self.frames)
    }
}
