//! Sending on a packet socket, one system call for each batch.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gaplab_timestamping::Time;
use gaplab_timestamping::clock::atomic_time;
use gaplab_timestamping::ethernet::{FCS_LEN, fcs};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use super::interface::Interface;
use super::packet;
use crate::batch::Slot;
use crate::{Claimed, Context, HeapBuffers, MAX_BATCH, Marks, Result, TxQueue, refuse, syscall};

/// `SO_EE_CODE_TXTIME_MISSED`, which `libc` lacks.
const MISSED_ITS_TIME: u8 = 2;

/// A control message at the socket level.
#[repr(C)]
#[derive(Clone, Copy)]
struct ControlMessage<T> {
    header: libc::cmsghdr,
    value: T,
}

impl<T> ControlMessage<T> {
    fn new(kind: libc::c_int, value: T) -> ControlMessage<T> {
        // SAFETY: a header is only integers.
        let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
        (header.cmsg_level, header.cmsg_type) = (libc::SOL_SOCKET, kind);
        header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<T>()) as _;
        ControlMessage { header, value }
    }

    fn attach_to(&mut self, message: &mut libc::mmsghdr) {
        message.msg_hdr.msg_control = std::ptr::from_mut(self).cast();
        message.msg_hdr.msg_controllen = size_of::<Self>() as _;
    }
}

pub(super) struct PacketTx {
    name: String,
    pub(super) socket: OwnedFd,
    buffers: HeapBuffers,
    iovecs: Vec<libc::iovec>,
    messages: Vec<libc::mmsghdr>,
    /// For launch times: one for each message, and the count of frames that missed theirs.
    launches: Vec<ControlMessage<u64>>,
    too_late: Option<Arc<AtomicU64>>,
    stamp: Box<ControlMessage<u32>>,
    /// Once set, it holds for the whole socket, and so every frame needs an FCS from us.
    no_fcs: bool,
}

// SAFETY: the raw pointers in `iovecs` and `messages` lead only into this queue's own vectors.
unsafe impl Send for PacketTx {}

impl PacketTx {
    /// Given `too_late`, it sends at launch times, and counts there the frames that miss theirs.
    pub(super) fn open(
        interface: &Interface,
        max_size: usize,
        too_late: Option<&Arc<AtomicU64>>,
    ) -> Result<PacketTx> {
        let socket = packet::raw_socket()?;
        let launching =
            libc::sock_txtime { clockid: libc::CLOCK_TAI, flags: libc::SOF_TXTIME_REPORT_ERRORS };
        match too_late {
            Some(_) => syscall::set_option(&socket, libc::SOL_SOCKET, libc::SO_TXTIME, &launching),
            // A queueing discipline would delay or drop frames that we believe sent.
            None => syscall::set_option(&socket, libc::SOL_PACKET, libc::PACKET_QDISC_BYPASS, &1),
        }
        .and_then(|()| packet::bind(&socket, interface, 0))
        .context(format_args!("send on {}", interface.name))?;
        // SAFETY: all zeros is a header with no address and no data.
        let empty_message: libc::mmsghdr = unsafe { std::mem::zeroed() };
        Ok(PacketTx {
            name: interface.name.clone(),
            socket,
            buffers: HeapBuffers::new(max_size),
            iovecs: vec![libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; MAX_BATCH],
            messages: vec![empty_message; MAX_BATCH],
            launches: vec![ControlMessage::new(libc::SCM_TXTIME, 0); MAX_BATCH],
            stamp: Box::new(ControlMessage::new(
                libc::SO_TIMESTAMPING,
                libc::SOF_TIMESTAMPING_TX_HARDWARE,
            )),
            too_late: too_late.cloned(),
            no_fcs: false,
        })
    }

    fn append_fcs(&mut self, count: usize) -> io::Result<()> {
        let mut batch = self.buffers.claimed();
        if !self.no_fcs {
            if !(0..count).any(|index| batch.marks(index).has(Marks::OWN_FCS)) {
                return Ok(());
            }
            syscall::set_option(&self.socket, libc::SOL_SOCKET, libc::SO_NOFCS, &1)?;
            self.no_fcs = true;
        }
        for index in 0..count {
            if !batch.marks(index).has(Marks::OWN_FCS) {
                let len = batch.frame(index).len();
                let (frame, end) = batch.resize(index, len + FCS_LEN).split_at_mut(len);
                end.copy_from_slice(&fcs(frame));
            }
        }
        Ok(())
    }

    /// ETF reports each frame that it drops on the socket's error queue. Those that it turned away
    /// at once are there too, but they are sent again.
    fn count_too_late(&self) {
        let Some(count) = &self.too_late else { return };
        let (socket, mut control) = (self.socket.as_raw_fd(), [0; 256]);
        let is_miss = |part| {
            let code = std::mem::offset_of!(libc::sock_extended_err, ee_code);
            matches!(part, ControlMessageOwned::Unknown(error)
                if error.data_bytes.get(code) == Some(&MISSED_ITS_TIME))
        };
        while let Ok(report) =
            recvmsg::<()>(socket, &mut [], Some(&mut control), MsgFlags::MSG_ERRQUEUE)
        {
            let missed = report.cmsgs().into_iter().flatten().any(is_miss);
            count.fetch_add(missed.into(), Ordering::Relaxed);
        }
    }

    /// A full queue is no error: it has taken no frame.
    fn count_sent(&self, outcome: io::Result<usize>) -> Result<usize> {
        match outcome {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EAGAIN)) => {
                Ok(0)
            }
            outcome => outcome.context(format_args!("send on {}", self.name)),
        }
    }

    fn send_one(&self) -> io::Result<usize> {
        let Slot { data, len, .. } = self.buffers.slots()[0];
        // SAFETY: the slot points to `len` bytes of `buffers`.
        let status =
            unsafe { libc::send(self.socket.as_raw_fd(), data.as_ptr().cast(), len.into(), 0) };
        syscall::checked(status).map(|_| 1)
    }

    fn send_many(&mut self, count: usize) -> io::Result<usize> {
        let parts = self.iovecs.iter_mut().zip(&mut self.messages);
        for (slot, (iovec, message)) in self.buffers.slots()[..count].iter().zip(parts) {
            *iovec = libc::iovec { iov_base: slot.data.as_ptr().cast(), iov_len: slot.len.into() };
            message.msg_hdr.msg_iov = iovec;
            message.msg_hdr.msg_iovlen = 1;
            if slot.marks.has(Marks::STAMP) {
                self.stamp.attach_to(message);
            } else if self.too_late.is_none() {
                message.msg_hdr.msg_controllen = 0;
            }
        }
        let (socket, messages) = (self.socket.as_raw_fd(), self.messages.as_mut_ptr());
        // SAFETY: each of the first `count` messages points to one iovec within `buffers`.
        let status = unsafe { libc::sendmmsg(socket, messages, count as u32, 0) };
        syscall::checked(status).map(|sent| sent as usize)
    }
}

impl TxQueue for PacketTx {
    fn prefill(&mut self, frame: &[u8]) {
        self.buffers.prefill(frame);
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        self.buffers.claim(most)
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        let is_plain = count == 1 && !self.buffers.slots()[0].marks.has(Marks::STAMP);
        let send = |this: &mut Self| if is_plain { this.send_one() } else { this.send_many(count) };
        let outcome = self.append_fcs(count).and_then(|()| send(self));
        if self.no_fcs {
            // A longer frame in the same buffer expects zeros there.
            for frame in self.buffers.claimed().frames().take(count) {
                let fcs_at = frame.len() - FCS_LEN;
                frame[fcs_at..].fill(0);
            }
        }
        self.count_sent(outcome)
    }

    fn launch_clock(&mut self) -> Result<Time> {
        self.count_too_late();
        match self.too_late {
            Some(_) => Ok(atomic_time()),
            None => refuse!("{} was not opened for launch times, or has no ETF.", self.name),
        }
    }

    fn send_at(&mut self, times: &[Time]) -> Result<usize> {
        for ((launch, message), time) in self.launches.iter_mut().zip(&mut self.messages).zip(times)
        {
            launch.value = time.nanos() as u64;
            launch.attach_to(message);
        }
        let outcome = self.send_many(times.len());
        self.count_sent(outcome)
    }

    fn is_busy(&mut self) -> bool {
        let mut unsent_bytes: libc::c_int = 0;
        // SAFETY: this request writes one integer.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &mut unsent_bytes) };
        // In this order, since the last frames may be dropped in between.
        self.count_too_late();
        unsent_bytes > 0
    }
}
