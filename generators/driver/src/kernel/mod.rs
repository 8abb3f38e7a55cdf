//! Ports on interfaces that stay with the kernel.

mod ethtool;
pub mod guard;
pub mod interface;
pub(crate) mod max_rate;
mod netlink;
pub(crate) mod packet;
mod packet_rx;
mod packet_tx;
pub(crate) mod snapshot;
pub(crate) mod timestamps;
pub(crate) mod xdp;
