//! Ports on interfaces that stay with the kernel.

pub mod guard;
pub mod interface;
pub(crate) mod max_rate;
mod netlink;
pub(crate) mod packet;
mod packet_rx;
mod packet_tx;
pub(crate) mod snapshot;
mod stamps;
pub(crate) mod syscall;
pub mod undo;
pub(crate) mod xdp;
