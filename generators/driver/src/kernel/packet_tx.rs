//! Sending on a packet socket, one system call for each batch.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;

use super::interface::Interface;
use super::{packet, syscall};
use crate::batch::Slot;
use crate::{Claimed, Context, MAX_BATCH, Result, TxQueue};

pub(super) struct PacketTx {
    name: String,
    socket: OwnedFd,
    buffers: Vec<u8>,
    stride: usize,
    prefilled_len: u16,
    slots: Vec<Slot>,
    pieces: Vec<libc::iovec>,
    messages: Vec<libc::mmsghdr>,
}

// SAFETY: the raw pointers in `pieces` and `messages` lead only into this queue's own vectors.
unsafe impl Send for PacketTx {}

impl PacketTx {
    pub(super) fn open(interface: &Interface, max_size: usize) -> Result<PacketTx> {
        let socket = packet::raw_socket()?;
        // A queueing discipline would delay or drop frames that we believe sent.
        syscall::set_option(&socket, libc::SOL_PACKET, libc::PACKET_QDISC_BYPASS, &1)
            .and_then(|()| packet::bind(&socket, interface, 0))
            .context(format_args!("send on {}", interface.name))?;
        let stride = max_size.next_multiple_of(64);
        // SAFETY: all zeros is a valid message header with no address and no data.
        let empty_message: libc::mmsghdr = unsafe { std::mem::zeroed() };
        Ok(PacketTx {
            name: interface.name.clone(),
            socket,
            buffers: vec![0; stride * MAX_BATCH],
            stride,
            prefilled_len: 0,
            slots: Vec::with_capacity(MAX_BATCH),
            pieces: vec![libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; MAX_BATCH],
            messages: vec![empty_message; MAX_BATCH],
        })
    }

    fn send_one(&self) -> io::Result<usize> {
        let Slot { data, len, .. } = self.slots[0];
        // SAFETY: the slot points to `len` bytes of `buffers`.
        let status =
            unsafe { libc::send(self.socket.as_raw_fd(), data.as_ptr().cast(), len.into(), 0) };
        syscall::checked(status).map(|_| 1)
    }

    fn send_many(&mut self, count: usize) -> io::Result<usize> {
        let parts = self.pieces.iter_mut().zip(&mut self.messages);
        for (slot, (piece, message)) in self.slots[..count].iter().zip(parts) {
            *piece = libc::iovec { iov_base: slot.data.as_ptr().cast(), iov_len: slot.len.into() };
            message.msg_hdr.msg_iov = piece;
            message.msg_hdr.msg_iovlen = 1;
        }
        let (socket, messages) = (self.socket.as_raw_fd(), self.messages.as_mut_ptr());
        // SAFETY: each of the first `count` messages points to one piece within `buffers`.
        let status = unsafe { libc::sendmmsg(socket, messages, count as u32, 0) };
        syscall::checked(status).map(|sent| sent as usize)
    }
}

impl TxQueue for PacketTx {
    fn prefill(&mut self, frame: &[u8]) {
        let buffers = self.buffers.chunks_exact_mut(self.stride);
        buffers.for_each(|buffer| buffer[..frame.len()].copy_from_slice(frame));
        self.prefilled_len = frame.len() as u16;
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        let buffers = self.buffers.chunks_exact_mut(self.stride).take(most);
        self.slots.clear();
        self.slots.extend(
            buffers.map(|buffer| Slot::new(NonNull::from(buffer).cast(), self.prefilled_len)),
        );
        // SAFETY: the slots are distinct pieces of `buffers`, which stays borrowed with them.
        unsafe { Claimed::new(&mut self.slots, self.stride) }
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        match if count == 1 { self.send_one() } else { self.send_many(count) } {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EAGAIN)) => {
                Ok(0)
            }
            result => result.context(format_args!("send on {}", self.name)),
        }
    }

    fn is_busy(&mut self) -> bool {
        let mut unsent_bytes: libc::c_int = 0;
        // SAFETY: this request writes one integer.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &mut unsent_bytes) };
        unsent_bytes > 0
    }
}
