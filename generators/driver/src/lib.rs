//! The driver core: one batch interface, [`Port`], over every kind of port.
//!
//! Start reading at `port.rs`, then `intel/tx.rs`, `intel/rx.rs` and `intel/ixgbe.rs`.

#[cfg(target_endian = "big")]
compile_error!("descriptors and registers are read as little-endian words");

mod arguments;
mod batch;
mod dma;
mod dpdk;
mod error;
mod forward;
mod hardware;
pub mod intel;
mod interrupt;
pub mod kernel;
mod loose;
pub mod osnt;
pub mod pci;
mod port;
mod statistics;
pub mod vfio;
mod virtio;

pub use arguments::Arguments;
pub use batch::{Claimed, Incoming, MAX_BATCH, Marks};
pub use dma::{Dma, MemoryFacts};
pub use dpdk::{compiled_shim, dpdk_version};
pub use error::{Context, Error, Result};
pub use forward::{Forwarded, forward_batch};
use gaplab_timestamping::Source;
pub use hardware::Hardware;
pub use interrupt::sleep_until_interrupt;
pub use kernel::syscall::give_way;
pub use loose::{Loose, NoCounters};
pub use port::{
    Control, Counters, Feature, Latched, MAX_QUEUES, NicOptions, Port, PortInfo, PortOptions,
    RxQueue, StampLatch, StampOrigin, TxQueue,
};

type Open = fn(Arguments, &PortOptions) -> Result<Port>;

/// Each kind of port: its prefix, an example, and how to open one.
const KINDS: &[(&str, &str, Open)] = &[
    ("packet", "packet:eth1", kernel::packet::open),
    ("xdp", "xdp:eth1", kernel::xdp::open),
    ("dpdk", "dpdk:0000:03:00.0", dpdk::open),
    ("vfio", "vfio:0000:03:00.0", vfio::open),
    ("osnt", "osnt:nf0", osnt::open),
    ("osnt-file", "osnt-file:nf0.pcap", osnt::recorded::open),
    ("memory", "memory:a", vfio::memory::open),
];

/// Opens a port by its public name, such as `packet:eth1`. The `sim` crate opens its own.
pub fn open(name: &str, options: &PortOptions) -> Result<Port> {
    let (prefix, rest) = name.split_once(':').unwrap_or_default();
    let kind = KINDS.iter().find(|kind| kind.0.eq_ignore_ascii_case(prefix) && !rest.is_empty());
    let Some((.., open)) = kind else {
        let examples = KINDS.iter().map(|kind| kind.1).collect::<Vec<_>>().join(", ");
        return refuse!("'{name}' is no port: write its kind and name, as in {examples}, sim:10G.");
    };
    let mut arguments = Arguments::parse(rest);
    let options = options.with(&mut arguments)?;
    let mut port = open(arguments, &options)?;
    port.info.name = name.to_owned();
    port.info.adopt_stamps(&options)?;
    if pci::cpu_is_emulated() || port.info.pci.as_ref().is_some_and(|pci| pci.is_emulated) {
        // QEMU sends at once, and with an FCS of its own.
        (port.info.source, port.info.has_wire) = (Source::Emulated, false);
    }
    Ok(port)
}
