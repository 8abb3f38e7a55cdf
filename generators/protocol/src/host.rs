//! What an engine knows about its machine.

use std::collections::BTreeMap;

use gaplab_driver::Feature;
use gaplab_driver::pci::PciFacts;
use schemars::JsonSchema;
use serde::Serialize;

/// The facts about a machine that a stored run keeps, and that `doctor` judges.
#[derive(Debug, Serialize, JsonSchema)]
pub struct HostFacts {
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub cpus: Vec<usize>,
    pub virtual_machine: bool,
    pub governor: Option<String>,
    pub clock_source: Option<String>,
    pub tsc_hz: f64,
    pub invariant_tsc: bool,
    pub numa_nodes: usize,
    pub iommu: bool,
    /// By page size in bytes.
    pub free_huge_pages: BTreeMap<u64, u64>,
    pub dpdk: Option<String>,
    pub raw_sockets: bool,
    /// Hosts that have the same one have one kernel, and one clock.
    pub boot_id: Option<String>,
    pub node_cpus: BTreeMap<usize, Vec<usize>>,
    pub isolated_cpus: Vec<usize>,
    /// How many interrupts each CPU may be given.
    pub irq_cpus: BTreeMap<usize, usize>,
}

/// A NIC, or an Ethernet interface that is on none.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Nic {
    /// The port names under which it can be used as it is now.
    pub ports: Vec<String>,
    pub pci: Option<PciFacts>,
    pub driver: Option<String>,
    pub up: Option<bool>,
    pub link_bps: Option<u64>,
    /// Set if one of gaplab's own drivers knows it.
    pub chip: Option<&'static str>,
    /// Of that driver.
    pub features: &'static [Feature],
    /// It carries a default route or the SSH login.
    pub protected: bool,
}
