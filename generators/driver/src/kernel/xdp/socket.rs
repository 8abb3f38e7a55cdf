//! Sets up one AF_XDP socket: its memory, its four rings, and its binding to a queue of the NIC.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use libc::SOL_XDP;
use memmap2::{MmapMut, MmapRaw};

use super::queues::{XdpRx, XdpTx};
use super::ring::Ring;
use crate::{Counters, syscall};

/// The kernel frees a queue a moment after its last socket has closed.
const BUSY_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    /// Entries in each ring, and buffers for each direction.
    pub ring: usize,
    pub buffer: usize,
    pub max_frame: usize,
}

/// The first half of its memory sends, and the second receives.
pub(super) struct Socket {
    pub fd: OwnedFd,
    pub memory: MmapRaw,
    pub sizes: Sizes,
    pub tx_drops: AtomicU64,
}

/// A socket, and the two queues that share it.
pub(super) struct QueuePair {
    pub socket: Arc<Socket>,
    pub tx: XdpTx,
    pub rx: XdpRx,
}

impl QueuePair {
    pub fn open(interface: u32, queue: u32, sizes: Sizes) -> io::Result<QueuePair> {
        let fd = syscall::raw_socket(libc::AF_XDP)?;
        let memory = MmapRaw::from(MmapMut::map_anon(2 * sizes.ring * sizes.buffer)?);
        let umem = libc::xdp_umem_reg_v1 {
            addr: memory.as_ptr() as u64,
            len: memory.len() as u64,
            chunk_size: sizes.buffer as u32,
            headroom: 0,
        };
        syscall::set_option(&fd, SOL_XDP, libc::XDP_UMEM_REG, &umem)?;
        for ring in [
            libc::XDP_RX_RING,
            libc::XDP_TX_RING,
            libc::XDP_UMEM_FILL_RING,
            libc::XDP_UMEM_COMPLETION_RING,
        ] {
            syscall::set_option(&fd, SOL_XDP, ring, &(sizes.ring as u32))?;
        }
        let layouts: libc::xdp_mmap_offsets =
            syscall::get_option(&fd, SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
        let rx = Ring::map(&fd, libc::XDP_PGOFF_RX_RING as u64, layouts.rx, sizes.ring)?;
        let tx = Ring::map(&fd, libc::XDP_PGOFF_TX_RING as u64, layouts.tx, sizes.ring)?;
        let mut fill = Ring::map(&fd, libc::XDP_UMEM_PGOFF_FILL_RING, layouts.fr, sizes.ring)?;
        let completion =
            Ring::map(&fd, libc::XDP_UMEM_PGOFF_COMPLETION_RING, layouts.cr, sizes.ring)?;
        fill.produce((sizes.ring..2 * sizes.ring).map(|index| (index * sizes.buffer) as u64));
        bind(&fd, interface, queue)?;
        let socket = Arc::new(Socket { fd, memory, sizes, tx_drops: 0.into() });
        Ok(QueuePair {
            tx: XdpTx::new(&socket, tx, completion),
            rx: XdpRx::new(&socket, rx, fill),
            socket,
        })
    }
}

fn bind(socket: &OwnedFd, interface: u32, queue: u32) -> io::Result<()> {
    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        // The kernel takes zero-copy where the driver has it.
        sxdp_flags: libc::XDP_USE_NEED_WAKEUP,
        sxdp_ifindex: interface,
        sxdp_queue_id: queue,
        sxdp_shared_umem_fd: 0,
    };
    let start = Instant::now();
    while let Err(error) = syscall::bind(socket, &address) {
        if error.kind() != io::ErrorKind::ResourceBusy || start.elapsed() > BUSY_WAIT {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

impl Socket {
    /// Of each transmit buffer, from the start of the memory.
    pub fn tx_addresses(&self) -> impl Iterator<Item = u64> + use<> {
        (0..(self.sizes.ring * self.sizes.buffer) as u64).step_by(self.sizes.buffer)
    }

    pub fn is_zero_copy(&self) -> io::Result<bool> {
        let options: libc::xdp_options = syscall::get_option(&self.fd, SOL_XDP, libc::XDP_OPTIONS)?;
        Ok(options.flags & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    pub fn counters(&self) -> io::Result<Counters> {
        let counted: libc::xdp_statistics =
            syscall::get_option(&self.fd, SOL_XDP, libc::XDP_STATISTICS)?;
        Ok(Counters {
            missed: counted.rx_dropped + counted.rx_ring_full,
            tx_errors: counted.tx_invalid_descs + self.tx_drops.load(Ordering::Relaxed),
            ..Counters::default()
        })
    }
}
