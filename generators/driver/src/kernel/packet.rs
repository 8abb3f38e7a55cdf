//! The `packet:` port: AF_PACKET sockets, which work on any Ethernet interface.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use super::interface::Interface;
use super::packet_rx::PacketRx;
use super::packet_tx::PacketTx;
use super::{guard, syscall};
use crate::{
    Arguments, Context, Control, Counters, Port, PortOptions, Result, StampOrigin, refuse,
};

const DEFAULT_RING: usize = 16_384;

pub(crate) fn open(arguments: Arguments, options: &PortOptions) -> Result<Port> {
    arguments.finish()?;
    let name = arguments.name;
    let interface = Interface::named(name)?;
    guard::check(&interface, options.force)?;
    // A missing privilege is the more basic complaint, so it comes before the link's.
    drop(raw_socket()?);
    interface.require_link()?;
    let mut info = interface.port_info()?;
    info.rx_stamps = StampOrigin::Kernel;
    if options.rx_queues > 1 {
        return refuse!("A packet: port has one receive queue: ask for one, or use dpdk:.");
    }
    let (mut tx, mut rx, mut receivers) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.tx_queues {
        tx.push(Box::new(PacketTx::open(&interface, info.max_size)?) as _);
    }
    for _ in 0..options.rx_queues {
        let socket = raw_socket()?;
        let frames = options.ring_size.unwrap_or(DEFAULT_RING);
        let queue = PacketRx::open(&socket, &interface, frames, info.max_size);
        rx.push(Box::new(queue.context(format_args!("receive on {name}"))?) as _);
        receivers.push(socket);
    }
    let control = PacketControl { name: name.to_owned(), receivers, missed: 0 };
    Ok(Port { info, tx, rx, control: Box::new(control), latch: None })
}

/// A socket that receives nothing until it is bound with a protocol.
pub(super) fn raw_socket() -> Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    match socket(AddressFamily::Packet, SockType::Raw, flags, None) {
        Err(Errno::EPERM | Errno::EACCES) => refuse!(
            "Raw packets need the CAP_NET_RAW privilege: run this with sudo, or try `gaplab demo`, \
             which needs none."
        ),
        result => result.context("open a packet socket"),
    }
}

pub(super) fn bind(socket: &OwnedFd, interface: &Interface, protocol: u16) -> std::io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: protocol.to_be(),
        sll_ifindex: interface.index as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    syscall::bind(socket, &address)
}

struct PacketControl {
    name: String,
    receivers: Vec<OwnedFd>,
    missed: u64,
}

impl Control for PacketControl {
    fn counters(&mut self) -> Result<Counters> {
        for socket in &self.receivers {
            // Reading clears the kernel's 32-bit counts.
            let [_packets, drops] =
                syscall::get_option(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS)
                    .context("read the socket's counters")?;
            self.missed += u64::from(drops);
        }
        let nic = Interface::named(&self.name)?.counters;
        Ok(Counters { missed: self.missed + nic.missed, ..nic })
    }
}
