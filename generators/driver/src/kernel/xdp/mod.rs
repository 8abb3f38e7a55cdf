//! The `xdp:` port: AF_XDP, the fast path on a NIC that stays with the kernel.

mod assembler;
mod filter;
mod program;
mod queues;
mod ring;
mod socket;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use filter::Filter;
use program::Program;
use socket::{QueuePair, Sizes, Socket};

use super::guard;
use super::interface::{Interface, slow_counters};
use super::packet_rx::make_promiscuous;
use crate::{Arguments, Context, Control, Counters, Error, Feature, Port, PortOptions, Result};
use crate::{refuse, syscall};

const DEFAULT_RING: usize = 1_024;
/// The kernel keeps this much of each buffer for itself.
const HEADROOM: usize = 256;
/// Attaching a program makes some drivers reset the link, and copper takes seconds to come back.
const RELINK_WAIT: Duration = Duration::from_secs(15);
/// These tell the NIC a buffer's size in whole kilobytes, and lose a frame that is longer.
const COUNT_KILOBYTES: [&str; 3] = ["ixgbe", "igb", "igc"];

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
    let (buffer, room) = buffer_for(&info.driver, options.max_size);
    info.max_size = info.max_size.min(room);
    let filter = choose_filter(&interface, options)?;
    // A probe may come in on any of the NIC's queues.
    let receivers = if options.rx_queues > 0 { nic_queues } else { 0 };
    let ring = options.ring_size.unwrap_or(DEFAULT_RING);
    let sizes = Sizes { ring, buffer, max_frame: info.max_size };
    let pairs = (0..receivers.max(options.tx_queues) as u32)
        .map(|queue| QueuePair::open(interface.index, queue, sizes))
        .collect::<io::Result<Vec<_>>>()
        .map_err(|error| refusal(name, error))?;
    let sockets = pairs.iter().map(|pair| Arc::clone(&pair.socket)).collect();
    let control = XdpControl::attach(&interface, sockets, receivers, filter)
        .map_err(|error| refusal(name, error))?;
    interface.require_link_within(RELINK_WAIT)?;
    if control.is_zero_copy {
        info.features.push(Feature::ZeroCopy);
    }
    info.tx_depth = ring / 2;
    let (tx, rx): (Vec<_>, Vec<_>) = pairs.into_iter().map(|pair| (pair.tx, pair.rx)).unzip();
    Ok(Port {
        info,
        tx: tx.into_iter().take(options.tx_queues).map(|queue| Box::new(queue) as _).collect(),
        rx: rx.into_iter().take(receivers).map(|queue| Box::new(queue) as _).collect(),
        control: Box::new(control),
        latch: None,
    })
}

fn refusal(name: &str, error: io::Error) -> Error {
    Error::Refused(match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "XDP needs the CAP_NET_RAW, CAP_NET_ADMIN and CAP_BPF privileges: run this with sudo."
                .into()
        }
        io::ErrorKind::ResourceBusy | io::ErrorKind::AlreadyExists => {
            format!("Another program uses XDP on {name}: end it, or use packet:{name}.")
        }
        _ => format!(
            "{name} cannot do XDP ({error}): lower its MTU, raise `ulimit -l`, or use packet:{name}."
        ),
    })
}

/// What XDP takes, the kernel never sees.
fn choose_filter(interface: &Interface, options: &PortOptions) -> Result<Filter> {
    if options.all_frames && options.force || !guard::is_used_by_host(interface)? {
        return Ok(Filter::All);
    }
    if options.all_frames {
        let name = &interface.name;
        return refuse!(
            "A capture on xdp:{name} would take every frame from this host, which has an address, \
             a bridge, a bond or a VLAN on {name}: use packet:{name}, or --force if you mean it."
        );
    }
    Ok(Filter::Probes { neighbours: options.neighbours })
}

/// The size of a buffer, and of the largest frame that it takes.
fn buffer_for(driver: &str, max_size: usize) -> (usize, usize) {
    let step = if COUNT_KILOBYTES.contains(&driver) { 1_024 } else { 1 };
    let room_in = |buffer: usize| (buffer - HEADROOM) / step * step;
    let buffer = if max_size <= room_in(2_048) { 2_048 } else { 4_096 };
    (buffer, room_in(buffer))
}

struct XdpControl {
    name: String,
    sockets: Vec<Arc<Socket>>,
    is_zero_copy: bool,
    _program: Option<Program>,
    _promiscuous: OwnedFd,
}

impl XdpControl {
    /// Has the NIC deliver the frames that `filter` takes to the first `receivers` sockets.
    fn attach(
        interface: &Interface,
        sockets: Vec<Arc<Socket>>,
        receivers: usize,
        filter: Filter,
    ) -> io::Result<XdpControl> {
        let is_zero_copy = sockets[0].is_zero_copy()?;
        let mut _program = None;
        // Drivers send with zero copies only while a program is attached.
        if receivers > 0 || is_zero_copy {
            let program = Program::attach(interface.index, interface.queues() as u32, filter)?;
            for (queue, socket) in (0..).zip(&sockets[..receivers]) {
                program.deliver_to(queue, socket.fd.as_fd())?;
            }
            _program = Some(program);
        }
        // A NIC drops frames for other addresses before the program sees them.
        let _promiscuous = syscall::raw_socket(libc::AF_PACKET)?;
        if receivers > 0 {
            make_promiscuous(&_promiscuous, interface)?;
        }
        let name = interface.name.clone();
        Ok(XdpControl { name, sockets, is_zero_copy, _program, _promiscuous })
    }
}

impl Control for XdpControl {
    fn slow_counters(&mut self) -> Counters {
        slow_counters(&self.name)
    }

    fn counters(&mut self) -> Result<Counters> {
        let mut total = Interface::named(&self.name)?.counters;
        for socket in &self.sockets {
            total = total.plus(socket.counters().context("read the socket's counters")?);
        }
        Ok(total)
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
