//! The driver core: one batch interface, [`Port`], over every kind of port.

mod batch;
mod dpdk;
mod error;
pub mod kernel;
pub mod pci;
mod port;

pub use batch::{Claimed, Incoming, MAX_BATCH};
pub use dpdk::{compiled_shim, dpdk_version};
pub use error::{Context, Error, Result};
pub use port::{Control, Counters, Port, PortInfo, PortOptions, RxQueue, StampOrigin, TxQueue};

type Open = fn(&str, &PortOptions) -> Result<Port>;

/// Each kind of port: its prefix, an example, and how to open one.
const KINDS: &[(&str, &str, Open)] =
    &[("packet", "packet:eth1", kernel::packet::open), ("dpdk", "dpdk:0000:03:00.0", dpdk::open)];

/// Opens a port by its public name, such as `packet:eth1`.
pub fn open(name: &str, options: &PortOptions) -> Result<Port> {
    options.check()?;
    let (prefix, rest) = name.split_once(':').unwrap_or_default();
    match KINDS.iter().find(|kind| kind.0.eq_ignore_ascii_case(prefix)) {
        Some((.., open)) if !rest.is_empty() => open(rest, options),
        _ => {
            let examples: Vec<_> = KINDS.iter().map(|kind| kind.1).collect();
            refuse!("'{name}' is no port: write its kind and name, as in {}.", examples.join(", "))
        }
    }
}
