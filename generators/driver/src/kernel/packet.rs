//! The `packet:` port: AF_PACKET sockets, which work on any Ethernet interface.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::guard;
use super::interface::{Interface, slow_counters};
use super::max_rate::{self, MaxRate};
use super::packet_rx::PacketRx;
use super::packet_tx::PacketTx;
use super::timestamps::TimestampSupport;
use crate::undo::Undo;
use crate::{
    Arguments, Context, Control, Counters, Feature, Port, PortInfo, PortOptions, Result,
    StampOrigin, refuse, syscall,
};

const DEFAULT_RING: usize = 16_384;
/// Others accept `SO_NOFCS` and send a good FCS all the same, so trying it proves nothing.
const OBEY_NO_FCS: [&str; 5] = ["ixgbe", "igb", "e1000e", "e1000", "e100"];
/// Well under the smallest ring, since the kernel frees sent frames late.
const TX_DEPTH: usize = 32;

pub(crate) fn open(arguments: Arguments, options: &PortOptions) -> Result<Port> {
    arguments.finish()?;
    let name = arguments.name;
    let interface = Interface::named(name)?;
    guard::check(&interface, options.force)?;
    // A missing privilege is the more basic complaint, so it comes before the link's.
    drop(raw_socket()?);
    interface.require_link()?;
    let mut info = interface.port_info()?;
    (info.rx_stamps, info.tx_depth) = (StampOrigin::Kernel, TX_DEPTH);
    let has_etf = interface.has_etf()?;
    let features = [
        (Feature::OwnFcs, OBEY_NO_FCS.contains(&info.driver.as_str())),
        (Feature::RateLimiter, max_rate::DRIVERS.contains(&info.driver.as_str())),
        (Feature::LaunchTime, has_etf),
    ];
    let timestamps = TimestampSupport::of(name);
    let all = features.into_iter().chain(timestamps.features());
    info.features.extend(all.filter_map(|(feature, has)| has.then_some(feature)));
    let launch_time = options.launch_time && has_etf;
    let too_late = Arc::default();
    let (mut tx, mut rx, mut senders, mut receivers) = (vec![], vec![], vec![], vec![]);
    for _ in 0..options.tx_queues {
        let queue = PacketTx::open(&interface, info.max_size, launch_time.then_some(&too_late))?;
        senders.push(queue.socket.try_clone().context("copy a socket")?);
        tx.push(Box::new(queue) as _);
    }
    let latch = timestamps.into_latch(name, senders, options)?;
    for _ in 0..options.rx_queues {
        let socket = raw_socket()?;
        let frames = options.ring_size.unwrap_or(DEFAULT_RING);
        let in_hardware = options.stamps_arrivals_in_hardware();
        let queue = PacketRx::open(&socket, &interface, frames, info.max_size, in_hardware);
        rx.push(Box::new(queue.context(format_args!("receive on {name}"))?) as _);
        if options.rx_queues > 1 {
            share_by_hash(&socket, receivers.first()).context("spread frames over queues")?;
        }
        receivers.push(socket);
    }
    let control = PacketControl {
        name: name.to_owned(),
        info: info.clone(),
        receivers,
        missed: 0,
        too_late,
        limit: None,
    };
    Ok(Port { info, tx, rx, control: Box::new(control), latch })
}

/// The kernel's RSS: joins the `first` socket's group, or founds one.
fn share_by_hash(socket: &OwnedFd, first: Option<&OwnedFd>) -> std::io::Result<()> {
    // A group disregards what its sockets say about outgoing frames.
    let hash = (libc::PACKET_FANOUT_HASH | libc::PACKET_FANOUT_FLAG_IGNORE_OUTGOING) << 16;
    let group = match first {
        Some(first) => {
            syscall::get_option::<u32>(first, libc::SOL_PACKET, libc::PACKET_FANOUT)? & 0xFFFF
        }
        None => libc::PACKET_FANOUT_FLAG_UNIQUEID << 16,
    };
    syscall::set_option(socket, libc::SOL_PACKET, libc::PACKET_FANOUT, &(hash | group))
}

/// A socket that receives nothing until it is bound with a protocol.
pub(super) fn raw_socket() -> Result<OwnedFd> {
    match syscall::raw_socket(libc::AF_PACKET) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => refuse!(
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
    info: PortInfo,
    missed: u64,
    /// Frames that ETF dropped.
    too_late: Arc<AtomicU64>,
    limit: Option<Undo>,
}

impl Control for PacketControl {
    fn counters(&mut self) -> Result<Counters> {
        for socket in &self.receivers {
            // Reading clears the kernel's 32-bit counts.
            let counted: libc::tpacket_stats =
                syscall::get_option(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS)
                    .context("read the socket's counters")?;
            self.missed += u64::from(counted.tp_drops);
        }
        let nic = Interface::named(&self.name)?.counters;
        let tx_errors = self.too_late.load(Ordering::Relaxed);
        Ok(nic.plus(Counters { missed: self.missed, tx_errors, ..Counters::default() }))
    }

    fn slow_counters(&mut self) -> Counters {
        slow_counters(&self.name)
    }

    fn limit_rate(&mut self, _queue: usize, bps: Option<f64>) -> Result<Option<f64>> {
        self.limit = None;
        let Some(bps) = bps else { return Ok(None) };
        let megabits = max_rate::whole_megabits(&self.info, bps)?;
        self.limit = Some(MaxRate::set(&self.name, &self.info, megabits)?);
        Ok(Some(f64::from(megabits) * 1e6))
    }
}
