//! The facts about this machine that a stored run keeps, and that `doctor` judges.

use std::collections::BTreeMap;
use std::fs;

use gaplab_protocol::HostFacts;
use gaplab_timestamping::tsc::TscClock;

use super::cpu::Cpus;

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn entries(folder: &str) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

/// The value of the first `name: value` line in a file.
fn entry(path: &str, name: &str) -> Option<String> {
    let text = read(path)?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

fn free_huge_pages() -> BTreeMap<u64, u64> {
    const FOLDER: &str = "/sys/kernel/mm/hugepages";
    let pool = |name: String| {
        let kilobytes: u64 = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        Some((kilobytes << 10, read(&format!("{FOLDER}/{name}/free_hugepages"))?.parse().ok()?))
    };
    entries(FOLDER).filter_map(pool).collect()
}

/// From a file with a list such as `0-3,8`.
fn cpu_list(path: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    read(path).unwrap_or_default().split(',').filter_map(range).flatten().collect()
}

fn node_cpus() -> BTreeMap<usize, Vec<usize>> {
    const FOLDER: &str = "/sys/devices/system/node";
    let node = |name: String| {
        Some((
            name.strip_prefix("node")?.parse().ok()?,
            cpu_list(&format!("{FOLDER}/{name}/cpulist")),
        ))
    };
    entries(FOLDER).filter_map(node).collect()
}

fn irq_cpus() -> BTreeMap<usize, usize> {
    let mut counts = BTreeMap::new();
    for irq in entries("/proc/irq") {
        for cpu in cpu_list(&format!("/proc/irq/{irq}/effective_affinity_list")) {
            *counts.entry(cpu).or_default() += 1;
        }
    }
    counts
}

pub fn describe(clock: &TscClock, cpus: &Cpus) -> HostFacts {
    const CAP_NET_RAW: u64 = 1 << 13;
    let flags = entry("/proc/cpuinfo", "flags").unwrap_or_default();
    let has = |flag| flags.split(' ').any(|present| present == flag);
    let capabilities = entry("/proc/self/status", "CapEff");
    let capabilities = capabilities.and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    let node_cpus = node_cpus();
    HostFacts {
        kernel: read("/proc/sys/kernel/osrelease"),
        cpu: entry("/proc/cpuinfo", "model name"),
        cpus: cpus.allowed.clone(),
        virtual_machine: has("hypervisor"),
        governor: read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        clock_source: read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
        tsc_hz: clock.refined().hertz(),
        invariant_tsc: cfg!(target_arch = "aarch64") || has("constant_tsc") && has("nonstop_tsc"),
        numa_nodes: node_cpus.len().max(1),
        iommu: entries("/sys/kernel/iommu_groups").next().is_some(),
        free_huge_pages: free_huge_pages(),
        dpdk: gaplab_driver::dpdk_version(),
        raw_sockets: capabilities.is_some_and(|bits| bits & CAP_NET_RAW != 0),
        boot_id: read("/proc/sys/kernel/random/boot_id"),
        node_cpus,
        isolated_cpus: cpu_list("/sys/devices/system/cpu/isolated"),
        irq_cpus: irq_cpus(),
    }
}
