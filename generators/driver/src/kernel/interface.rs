//! The kernel's network interfaces.

use std::io;
use std::time::{Duration, Instant};

use gaplab_timestamping::ethernet::{HEADER_AND_FCS, MAX_SIZE};
use netlink_packet_route::link::{LinkAttribute, LinkFlags};

use super::ethtool;
use super::netlink::{Link, Qdisc};
use crate::pci::PciAddress;
use crate::{Context, Counters, Feature, PortInfo, Result, named_counters, refuse};

/// The kernel lets a second pass between two changes of a link's state.
const LINK_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub(super) mac: Option<[u8; 6]>,
    pub(super) mtu: u32,
    flags: LinkFlags,
    /// The driver's totals, as of this reading.
    pub(super) counters: Counters,
    /// The bridge or bond that it belongs to.
    pub(super) master: Option<u32>,
    /// The interface that it is stacked on, as a VLAN is.
    pub(super) lower: Option<u32>,
}

/// A name from the kernel, which ends at its first zero byte.
pub(super) fn text(bytes: &[u8]) -> String {
    let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}

pub(super) fn slow_counters(interface: &str) -> Counters {
    let named = ethtool::named_counters(interface).unwrap_or_default();
    named_counters::collect(|name| named.get(name).copied())
}

impl Interface {
    fn from_link(link: &Link) -> io::Result<Interface> {
        let mut interface = Interface {
            index: link.header.index,
            name: text(link.raw_attribute(libc::IFLA_IFNAME).unwrap_or_default()),
            flags: link.header.flags,
            ..Interface::default()
        };
        // With this attribute, the lower interface's index is that of another namespace.
        let lower_is_here = link.raw_attribute(libc::IFLA_LINK_NETNSID).is_none();
        let counters = &mut interface.counters;
        for attribute in link.attributes(&[
            libc::IFLA_ADDRESS,
            libc::IFLA_MTU,
            libc::IFLA_MASTER,
            libc::IFLA_LINK,
            libc::IFLA_CARRIER_DOWN_COUNT,
            libc::IFLA_STATS64,
        ])? {
            match attribute {
                LinkAttribute::Address(address) => interface.mac = address.try_into().ok(),
                LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
                LinkAttribute::Controller(index) => interface.master = Some(index),
                LinkAttribute::Link(index) if lower_is_here => interface.lower = Some(index),
                LinkAttribute::CarrierDownCount(count) => counters.link_losses = count.into(),
                LinkAttribute::Stats64(totals) => {
                    // igb and igc count what a full ring drops only among the FIFO errors, which
                    // include the missed.
                    counters.missed = totals.rx_fifo_errors.max(totals.rx_missed_errors);
                    counters.crc_errors = totals.rx_crc_errors;
                    counters.tx_errors = totals.tx_errors;
                }
                _ => {}
            }
        }
        Ok(interface)
    }

    pub fn all() -> Result<Vec<Interface>> {
        let mut all = Vec::new();
        Link::for_each(|link| Interface::from_link(&link).map(|interface| all.push(interface)))
            .context("list the network interfaces")?;
        Ok(all)
    }

    pub fn named(name: &str) -> Result<Interface> {
        let all = Interface::all()?;
        if let Some(found) = all.iter().find(|interface| interface.name == name) {
            return Ok(found.clone());
        }
        let names: Vec<_> = all.iter().take(20).map(|interface| interface.name.as_str()).collect();
        refuse!("There is no interface '{name}': choose one of {}.", names.join(", "))
    }

    pub fn is_up(&self) -> bool {
        self.flags.contains(LinkFlags::Up)
    }

    /// Waits a moment for a link that has only just come up.
    pub(crate) fn require_link(&self) -> Result<()> {
        self.require_link_within(LINK_WAIT)
    }

    pub(crate) fn require_link_within(&self, limit: Duration) -> Result<()> {
        // `Running` alone can outlast the carrier by a second.
        let linked = LinkFlags::Running | LinkFlags::LowerUp;
        let name = &self.name;
        if !self.is_up() {
            return refuse!("{name} is down: bring it up with `ip link set {name} up`.");
        }
        let start = Instant::now();
        while !Interface::named(name)?.flags.contains(linked) {
            if start.elapsed() > limit {
                return refuse!("{name} has no link: check the cable, and that the far end is up.");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// How many receive queues are in use.
    pub(super) fn queues(&self) -> usize {
        let channels = ethtool::channels(&self.name);
        channels.map_or(1, |channels| (channels.rx_count + channels.combined_count).max(1) as usize)
    }

    /// Whether every frame that is sent the ordinary way meets an ETF queueing discipline.
    pub(super) fn has_etf(&self) -> Result<bool> {
        let mut kinds = Vec::new();
        Qdisc::for_each(|qdisc| {
            if qdisc.header.index as u32 == self.index {
                kinds.extend(qdisc.raw_attribute(libc::TCA_KIND).map(text));
            }
            Ok(())
        })
        .context("list the queueing disciplines")?;
        kinds.retain(|kind| !["mq", "mqprio", "ingress", "clsact"].contains(&kind.as_str()));
        Ok(!kinds.is_empty() && kinds.iter().all(|kind| kind == "etf"))
    }

    /// What any port on the interface has in common.
    pub fn port_info(&self) -> Result<PortInfo> {
        let Some(mac) = self.mac else {
            return refuse!(
                "{} does not carry Ethernet: choose an interface that does.",
                self.name
            );
        };
        let about = ethtool::driver_info(&self.name).ok();
        let driver = about.as_ref().map(|about| text(&about.driver));
        let pci = about.and_then(|about| PciAddress::parse(&text(&about.bus_info))?.facts());
        let link_bps = ethtool::link_bps(&self.name);
        // A driver with no flow control refuses the question.
        let obeys_pause =
            ethtool::pause_settings(&self.name).is_ok_and(|pause| pause.rx_pause != 0);
        Ok(PortInfo {
            features: if obeys_pause { vec![Feature::ObeysPause] } else { Vec::new() },
            driver: driver.unwrap_or_else(|| "kernel".into()),
            mac,
            link_bps,
            has_wire: pci.is_some() && link_bps.is_some(),
            max_size: (self.mtu as usize + HEADER_AND_FCS).min(MAX_SIZE),
            pci,
            ..PortInfo::default()
        })
    }
}
