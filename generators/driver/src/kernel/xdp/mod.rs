//! The `xdp:` port: AF_XDP, the fast path on a NIC that stays with the kernel.

mod program;
mod queues;
mod ring;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use libc::SOL_XDP;
use memmap2::{MmapMut, MmapRaw};
use program::{Program, Takes};
use queues::{XdpRx, XdpTx};
use ring::Ring;

use super::interface::{Interface, slow_counters};
use super::packet_rx::take_every_address;
use super::{guard, syscall};
use crate::{
    Arguments, Context, Control, Counters, Feature, MAX_BATCH, Port, PortOptions, Result, refuse,
};

const DEFAULT_RING: usize = 1_024;
/// The kernel keeps this much of each buffer for itself.
const HEADROOM: usize = 256;
/// The kernel frees a queue a moment after its last socket has closed.
const BUSY_WAIT: Duration = Duration::from_secs(1);
/// Attaching a program makes some drivers reset the link, and copper takes seconds to come back.
const RELINK_WAIT: Duration = Duration::from_secs(15);
/// These tell the NIC a buffer's size in whole kilobytes, and lose a frame that is longer.
const COUNT_KILOBYTES: [&str; 3] = ["ixgbe", "igb", "igc"];

struct Socket {
    fd: OwnedFd,
    memory: MmapRaw,
    ring_size: usize,
    chunk: usize,
    max_size: usize,
    tx_drops: AtomicU64,
}

pub(crate) fn open(arguments: Arguments, options: &PortOptions) -> Result<Port> {
    arguments.finish()?;
    let (name, interface) = (arguments.name, Interface::named(arguments.name)?);
    guard::check(&interface, options.force)?;
    interface.require_link()?;
    let (mut info, nic_queues) = (interface.port_info()?, interface.queues());
    if options.tx_queues > nic_queues {
        return refuse!(
            "{name} has {nic_queues} queues, and each core needs one: use packet:{name}."
        );
    }
    let (chunk, room) = buffer_for(&info.driver, options.max_size);
    info.max_size = info.max_size.min(room);
    let takes = frames_to_take(&interface, options)?;
    // A probe may come in on any of the NIC's queues.
    let receivers = if options.rx_queues > 0 { nic_queues } else { 0 };
    let ring_size = options.ring_size.unwrap_or(DEFAULT_RING);
    let opened = (|| {
        let open = |queue| Socket::open(&interface, queue as u32, ring_size, chunk, info.max_size);
        let halves =
            (0..receivers.max(options.tx_queues)).map(open).collect::<io::Result<Vec<_>>>()?;
        let [flags] = syscall::get_option(&halves[0].0.socket.fd, SOL_XDP, libc::XDP_OPTIONS)?;
        let zero_copy = flags & libc::XDP_OPTIONS_ZEROCOPY != 0;
        // Drivers send with zero copies only while a program is attached.
        let program = (receivers > 0 || zero_copy)
            .then(|| Program::attach(interface.index, nic_queues as u32, takes));
        let program = program.transpose()?;
        for (program, (queue, (_, rx))) in
            program.iter().cycle().zip((0..).zip(&halves[..receivers]))
        {
            program.deliver_to(queue, rx.socket.fd.as_fd())?;
        }
        // A NIC drops frames for other addresses before the program sees them.
        let promiscuous = syscall::raw_socket(libc::AF_PACKET)?;
        if receivers > 0 {
            take_every_address(&promiscuous, &interface)?;
        }
        io::Result::Ok((halves, program, promiscuous, zero_copy))
    })();
    let (halves, _program, _promiscuous, zero_copy) = opened.or_else(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => refuse!("XDP needs the CAP_NET_RAW, CAP_NET_ADMIN and CAP_BPF privileges: run this with sudo."),
        io::ErrorKind::ResourceBusy | io::ErrorKind::AlreadyExists => refuse!("Another program uses XDP on {name}: end it, or use packet:{name}."),
        _ => refuse!("{name} cannot do XDP ({error}): lower its MTU, raise `ulimit -l`, or use packet:{name}."),
    })?;
    interface.require_link_within(RELINK_WAIT)?;
    info.features.extend(zero_copy.then_some(Feature::ZeroCopy));
    info.tx_depth = ring_size / 2;
    let sockets = halves.iter().map(|(tx, _)| Arc::clone(&tx.socket)).collect();
    let (tx, rx): (Vec<_>, Vec<_>) = halves.into_iter().unzip();
    Ok(Port {
        info,
        tx: tx.into_iter().take(options.tx_queues).map(|queue| Box::new(queue) as _).collect(),
        rx: rx.into_iter().take(receivers).map(|queue| Box::new(queue) as _).collect(),
        control: Box::new(XdpControl { name: name.to_owned(), sockets, _program, _promiscuous }),
        latch: None,
    })
}

/// What XDP takes, the kernel never sees.
fn frames_to_take(interface: &Interface, options: &PortOptions) -> Result<Takes> {
    if options.all_frames && options.force || !guard::is_used_by_host(interface)? {
        return Ok(Takes::All);
    }
    if options.all_frames {
        let name = &interface.name;
        return refuse!(
            "A capture on xdp:{name} would take every frame from this host, which has an address, \
             a bridge, a bond or a VLAN on {name}: use packet:{name}, or --force if you mean it."
        );
    }
    Ok(Takes::Probes { neighbours: options.neighbours })
}

/// The size of a buffer, and of the largest frame that it takes.
fn buffer_for(driver: &str, max_size: usize) -> (usize, usize) {
    let step = if COUNT_KILOBYTES.contains(&driver) { 1_024 } else { 1 };
    let with_room = |chunk| (chunk, (chunk - HEADROOM) / step * step);
    Some(with_room(2_048)).filter(|&(_, room)| max_size <= room).unwrap_or(with_room(4_096))
}

impl Socket {
    fn open(
        interface: &Interface,
        queue: u32,
        ring_size: usize,
        chunk: usize,
        max_size: usize,
    ) -> io::Result<(XdpTx, XdpRx)> {
        let fd = syscall::raw_socket(libc::AF_XDP)?;
        let memory = MmapRaw::from(MmapMut::map_anon(2 * ring_size * chunk)?);
        // A `struct xdp_umem_reg`: the start, the length, and the size of a buffer.
        let registration = [memory.as_ptr() as u64, memory.len() as u64, chunk as u64];
        syscall::set_option(&fd, SOL_XDP, libc::XDP_UMEM_REG, &registration)?;
        for ring in [
            libc::XDP_RX_RING,
            libc::XDP_TX_RING,
            libc::XDP_UMEM_FILL_RING,
            libc::XDP_UMEM_COMPLETION_RING,
        ] {
            syscall::set_option(&fd, SOL_XDP, ring, &(ring_size as u32))?;
        }
        let offsets: [u32; 32] = syscall::get_option(&fd, SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
        let layout =
            |ring: usize| std::array::from_fn(|field| offsets[8 * ring + 2 * field] as usize);
        let incoming = Ring::map(&fd, libc::XDP_PGOFF_RX_RING as u64, layout(0), ring_size)?;
        let outgoing = Ring::map(&fd, libc::XDP_PGOFF_TX_RING as u64, layout(1), ring_size)?;
        let mut empty = Ring::map(&fd, libc::XDP_UMEM_PGOFF_FILL_RING, layout(2), ring_size)?;
        let completed = Ring::map(&fd, libc::XDP_UMEM_PGOFF_COMPLETION_RING, layout(3), ring_size)?;
        empty.produce((ring_size..2 * ring_size).map(|buffer| (buffer * chunk) as u64));
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            // The kernel takes zero-copy where the driver has it.
            sxdp_flags: libc::XDP_USE_NEED_WAKEUP,
            sxdp_ifindex: interface.index,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: 0,
        };
        let start = Instant::now();
        while let Err(error) = syscall::bind(&fd, &address) {
            if error.kind() != io::ErrorKind::ResourceBusy || start.elapsed() > BUSY_WAIT {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let socket =
            Arc::new(Socket { fd, memory, ring_size, chunk, max_size, tx_drops: 0.into() });
        let (free, slots) = (socket.tx_addresses().collect(), Vec::with_capacity(MAX_BATCH));
        let tx = XdpTx {
            socket: Arc::clone(&socket),
            outgoing,
            completed,
            free,
            prefilled_len: 0,
            slots,
        };
        let (lent, frames) = (Vec::with_capacity(MAX_BATCH), Vec::with_capacity(MAX_BATCH));
        Ok((tx, XdpRx { socket, incoming, empty, lent, frames }))
    }

    fn tx_addresses(&self) -> impl Iterator<Item = u64> + use<> {
        (0..(self.ring_size * self.chunk) as u64).step_by(self.chunk)
    }
}

struct XdpControl {
    name: String,
    sockets: Vec<Arc<Socket>>,
    _program: Option<Program>,
    _promiscuous: OwnedFd,
}

impl Control for XdpControl {
    fn slow_counters(&mut self) -> Counters {
        slow_counters(&self.name)
    }

    fn counters(&mut self) -> Result<Counters> {
        self.sockets.iter().try_fold(Interface::named(&self.name)?.counters, |total, socket| {
            let words: [u32; 12] = syscall::get_option(&socket.fd, SOL_XDP, libc::XDP_STATISTICS)
                .context("read the socket's counters")?;
            let [dropped, _, invalid, ring_full] = std::array::from_fn(|n| {
                u64::from(words[2 * n + 1]) << 32 | u64::from(words[2 * n])
            });
            let tx_errors = invalid + socket.tx_drops.load(Ordering::Relaxed);
            Ok(total.plus(Counters {
                missed: dropped + ring_full,
                tx_errors,
                ..Counters::default()
            }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_frame_fits_however_the_driver_counts() {
        assert_eq!(buffer_for("veth", 1_518), (2_048, 1_792));
        assert_eq!(buffer_for("veth", 9_000), (4_096, 3_840));
        assert_eq!(buffer_for("ixgbe", 1_518), (4_096, 3_072));
    }
}
