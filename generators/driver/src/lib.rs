//! The driver core: one batch interface, [`Port`], over every kind of port.
//!
//! Start reading at `port.rs`, then `intel/tx.rs`, `intel/rx.rs` and `intel/ixgbe.rs`.

#[cfg(target_endian = "big")]
compile_error!("descriptors and registers are read as little-endian words");

mod arguments;
mod barrier;
mod batch;
mod dma;
mod dpdk;
mod error;
mod forward;
mod hardware;
mod heap_buffers;
pub mod intel;
mod interrupt;
pub mod kernel;
mod memory_port;
mod named_counters;
pub mod osnt;
mod pages;
pub mod pci;
mod port;
mod syscall;
mod undo;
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
pub use heap_buffers::HeapBuffers;
pub use interrupt::sleep_until_interrupt;
pub use port::{
    Control, Counters, Feature, Latched, MAX_QUEUES, NicOptions, NoCounters, Port, PortInfo,
    PortOptions, RxQueue, StampLatch, StampOrigin, TxQueue,
};
pub use syscall::give_way;
pub use undo::Undo;

/// A kind of port.
struct Kind {
    prefix: &'static str,
    /// What may follow the prefix.
    example: &'static str,
    open: fn(Arguments, &PortOptions) -> Result<Port>,
}

const KINDS: &[Kind] = &[
    Kind { prefix: "packet", example: "eth1", open: kernel::packet::open },
    Kind { prefix: "xdp", example: "eth1", open: kernel::xdp::open },
    Kind { prefix: "dpdk", example: "0000:03:00.0", open: dpdk::open },
    Kind { prefix: "vfio", example: "0000:03:00.0", open: vfio::open },
    Kind { prefix: "osnt", example: "nf0", open: osnt::open },
    Kind { prefix: "osnt-file", example: "nf0.pcap", open: osnt::recorded::open },
    Kind { prefix: "memory", example: "a", open: memory_port::open },
];

/// Opens a port by its public name, such as `packet:eth1`. The `sim` crate opens its own.
pub fn open(name: &str, options: &PortOptions) -> Result<Port> {
    let (prefix, rest) = name.split_once(':').unwrap_or_default();
    let kind =
        KINDS.iter().find(|kind| kind.prefix.eq_ignore_ascii_case(prefix) && !rest.is_empty());
    let Some(kind) = kind else {
        let examples = KINDS.iter().map(|kind| format!("{}:{}", kind.prefix, kind.example));
        let examples = examples.collect::<Vec<_>>().join(", ");
        return refuse!("'{name}' is no port: write its kind and name, as in {examples}, sim:10G.");
    };
    let mut arguments = Arguments::parse(rest);
    let options = options.with(&mut arguments)?;
    let mut port = (kind.open)(arguments, &options)?;
    port.info.name = name.to_owned();
    port.info.adopt_stamps(&options)?;
    if pci::cpu_is_emulated() || port.info.pci.as_ref().is_some_and(|pci| pci.is_emulated) {
        // QEMU sends at once, and with an FCS of its own.
        (port.info.source, port.info.has_wire) = (Source::Emulated, false);
    }
    Ok(port)
}
