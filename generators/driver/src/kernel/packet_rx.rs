//! Receiving from a packet socket's ring, with the kernel's timestamps and no system calls.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{SOL_PACKET, tpacket2_hdr};
use memmap2::{MmapOptions, MmapRaw};

use super::interface::Interface;
use super::packet;
use crate::syscall::set_option;
use crate::{Incoming, MAX_BATCH, Result, RxQueue};

const VLAN_TAG: usize = 4;
const ADDRESSES: usize = 12;
/// The kernel's header, a link address and padding come before each frame.
const HEADROOM: usize = 128;
const BLOCK: usize = 128 << 10;
const MAX_RING_BYTES: usize = 64 << 20;

pub(super) struct PacketRx {
    ring: MmapRaw,
    stride: usize,
    frames: usize,
    /// The first of the frames that are lent out, or else the next to come.
    head: usize,
    lent: Vec<Incoming>,
    /// The status bits that a timestamp must have. The kernel falls back on its own clock unasked.
    stamped: u32,
}

/// This lasts only as long as the packet socket, so the kernel undoes it even if we are killed.
pub(super) fn make_promiscuous(socket: &OwnedFd, interface: &Interface) -> io::Result<()> {
    let promiscuous = libc::packet_mreq {
        mr_ifindex: interface.index as i32,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set_option(socket, SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &promiscuous)
}

impl PacketRx {
    pub(super) fn open(
        socket: &OwnedFd,
        interface: &Interface,
        frames: usize,
        max_size: usize,
        stamps_in_hardware: bool,
    ) -> io::Result<PacketRx> {
        let stride = (HEADROOM + max_size).next_power_of_two();
        let frames = frames.clamp(BLOCK / stride, MAX_RING_BYTES / stride);
        let request = libc::tpacket_req {
            tp_block_size: BLOCK as u32,
            tp_block_nr: (frames * stride / BLOCK) as u32,
            tp_frame_size: stride as u32,
            tp_frame_nr: frames as u32,
        };
        // Version 3 hands over only full or timed-out blocks.
        let version = libc::tpacket_versions::TPACKET_V2 as libc::c_int;
        set_option(socket, SOL_PACKET, libc::PACKET_VERSION, &version)?;
        set_option(socket, SOL_PACKET, libc::PACKET_RESERVE, &(VLAN_TAG as u32))?;
        set_option(socket, SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)?;
        // Makes the kernel timestamp a frame as it enters, and not as it reaches this socket.
        set_option(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, &1)?;
        let mut stamped = 0;
        if stamps_in_hardware {
            let raw = libc::SOF_TIMESTAMPING_RAW_HARDWARE;
            set_option(socket, SOL_PACKET, libc::PACKET_TIMESTAMP, &raw)?;
            stamped = libc::TP_STATUS_TS_RAW_HARDWARE;
        }
        set_option(socket, SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        make_promiscuous(socket, interface)?;
        let ring = MmapOptions::new().len(frames * stride).map_raw(socket)?;
        packet::bind(socket, interface, libc::ETH_P_ALL as u16)?;
        Ok(PacketRx { ring, stride, frames, head: 0, lent: Vec::with_capacity(MAX_BATCH), stamped })
    }

    fn slot(&self, ahead: usize) -> *mut u8 {
        self.ring.as_mut_ptr().wrapping_add(((self.head + ahead) & (self.frames - 1)) * self.stride)
    }

    fn status(&self, ahead: usize) -> &AtomicU32 {
        // SAFETY: each slot starts with an aligned status word, which the kernel also treats as
        // atomic, and the ring lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.slot(ahead).cast()) }
    }
}

/// # Safety
/// The kernel must have handed `slot` to us, and it must stay ours while the frame is lent.
unsafe fn take(slot: *mut u8, stamped: u32) -> Incoming {
    // SAFETY: the slot is ours, and its header says where in it the frame lies. `PACKET_RESERVE`
    // left room for a tag before the frame, which holds an Ethernet header if it had a tag.
    unsafe {
        let header = slot.cast::<tpacket2_hdr>().read();
        let stamp = i64::from(header.tp_sec) * 1_000_000_000 + i64::from(header.tp_nsec);
        let stamp = (header.tp_status & stamped == stamped).then_some(stamp);
        let (mut frame, mut restored) = (slot.add(header.tp_mac.into()), 0);
        if header.tp_status & libc::TP_STATUS_VLAN_VALID != 0 {
            // The kernel took the tag out of the frame.
            frame.copy_to(frame.sub(VLAN_TAG), ADDRESSES);
            (frame, restored) = (frame.sub(VLAN_TAG), VLAN_TAG as u32);
            let tag = [header.tp_vlan_tpid, header.tp_vlan_tci].map(u16::to_be_bytes);
            frame.add(ADDRESSES).cast::<[[u8; 2]; 2]>().write(tag);
        }
        Incoming::new(frame, header.tp_snaplen + restored, header.tp_len + restored, stamp)
    }
}

impl RxQueue for PacketRx {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        for ahead in 0..self.lent.len() {
            self.status(ahead).store(libc::TP_STATUS_KERNEL, Ordering::Release);
        }
        self.head = self.head.wrapping_add(self.lent.len());
        self.lent.clear();
        for ahead in 0..most.min(MAX_BATCH).min(self.frames) {
            if self.status(ahead).load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
                break;
            }
            // SAFETY: the status says that the slot is ours, and only the next call returns it.
            self.lent.push(unsafe { take(self.slot(ahead), self.stamped) });
        }
        Ok(&self.lent)
    }
}
