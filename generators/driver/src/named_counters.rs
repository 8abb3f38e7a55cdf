//! Counters that Linux's and DPDK's drivers give only by name, as `ethtool -S` shows them.

use crate::Counters;

/// Of Linux's Intel drivers, its i40e, ice and mlx5, and DPDK's Intel drivers.
const PAUSES: [&str; 5] = [
    "rx_flow_control_xoff",
    "port.link_xoff_rx",
    "link_xoff_rx.nic",
    "rx_pause_ctrl_phy",
    "rx_xoff_packets",
];
/// Linux's ixgbe counts nowhere else what a full ring drops.
const RING_FULL: &str = "rx_no_dma_resources";

/// `read` gives the counter of a name, if the driver has it.
pub(crate) fn collect(read: impl Fn(&str) -> Option<u64>) -> Counters {
    Counters {
        missed: read(RING_FULL).unwrap_or(0),
        pauses_received: PAUSES.into_iter().find_map(&read),
        ..Counters::default()
    }
}
