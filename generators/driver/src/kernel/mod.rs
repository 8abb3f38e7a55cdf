//! Ports on interfaces that stay with the kernel.

pub mod guard;
pub mod interface;
mod netlink;
pub(crate) mod packet;
mod packet_rx;
mod packet_tx;
pub(crate) mod snapshot;
pub(crate) mod syscall;
