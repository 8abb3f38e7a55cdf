//! The kernel's network interfaces.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use gaplab_timestamping::ethernet::{HEADER_AND_FCS, MAX_SIZE};

use super::netlink::{self, LINK_HEADER, QDISC_HEADER, attribute, word};
use super::syscall::{EthtoolQuery, ethtool, named_counters};
use crate::pci::PciAddress;
use crate::{Context, Counters, Feature, PortInfo, Result, refuse, statistics};

/// The kernel lets a second pass between two changes of a link's state.
const LINK_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub(super) mac: Option<[u8; 6]>,
    pub(super) mtu: u32,
    flags: u32,
    /// The driver's totals, as of this reading.
    pub(super) counters: Counters,
    /// The bridge or bond that it belongs to.
    pub(super) master: Option<u32>,
    /// The interface that it is stacked on, as a VLAN is.
    pub(super) lower: Option<u32>,
}

fn text(bytes: &[u8]) -> Option<String> {
    Some(CStr::from_bytes_until_nul(bytes).ok()?.to_string_lossy().into_owned())
}

/// Picks from `struct rtnl_link_stats64`.
fn counters(statistics: &[u8]) -> Option<Counters> {
    let field =
        |index: usize| statistics.get(8 * index..)?.first_chunk().copied().map(u64::from_ne_bytes);
    let (tx_errors, crc_errors) = (field(5)?, field(12)?);
    // igb and igc count what a full ring drops only among the FIFO errors, which include the missed.
    let missed = field(14)?.max(field(15)?);
    Some(Counters { missed, crc_errors, tx_errors, ..Counters::default() })
}

pub(super) fn slow_counters(interface: &str) -> Counters {
    let named = named_counters(interface).unwrap_or_default();
    statistics::from_named(|name| named.get(name).copied())
}

impl Interface {
    fn parse(message: &[u8]) -> Option<Interface> {
        let (header, attributes) = message.split_at_checked(LINK_HEADER)?;
        let get = |kind| attribute(attributes, kind);
        let lower_is_here = get(libc::IFLA_LINK_NETNSID).is_none();
        let link_losses = get(libc::IFLA_CARRIER_DOWN_COUNT).and_then(word).unwrap_or(0).into();
        let counters = get(libc::IFLA_STATS64).and_then(counters).unwrap_or_default();
        Some(Interface {
            index: word(&header[4..])?,
            name: text(get(libc::IFLA_IFNAME)?)?,
            mac: get(libc::IFLA_ADDRESS).and_then(|address| address.try_into().ok()),
            mtu: word(get(libc::IFLA_MTU)?)?,
            flags: word(&header[8..])?,
            counters: Counters { link_losses, ..counters },
            master: get(libc::IFLA_MASTER).and_then(word),
            lower: get(libc::IFLA_LINK).and_then(word).filter(|_| lower_is_here),
        })
    }

    pub fn all() -> Result<Vec<Interface>> {
        let mut all = Vec::new();
        netlink::dump(libc::RTM_GETLINK, |message| all.extend(Interface::parse(message)))
            .context("list the network interfaces")?;
        Ok(all)
    }

    pub fn named(name: &str) -> Result<Interface> {
        let all = Interface::all()?;
        all.iter().find(|interface| interface.name == name).cloned().map_or_else(
            || {
                let names: Vec<_> = all.iter().take(20).map(|one| one.name.as_str()).collect();
                refuse!("There is no interface '{name}': choose one of {}.", names.join(", "))
            },
            Ok,
        )
    }

    pub fn is_up(&self) -> bool {
        self.flags & libc::IFF_UP as u32 != 0
    }

    /// Waits a moment for a link that has only just come up.
    pub(crate) fn require_link(&self) -> Result<()> {
        self.require_link_within(LINK_WAIT)
    }

    pub(crate) fn require_link_within(&self, limit: Duration) -> Result<()> {
        // The first can outlast the carrier by a second.
        const LINKED: u32 = (libc::IFF_RUNNING | libc::IFF_LOWER_UP) as u32;
        let name = &self.name;
        if !self.is_up() {
            return refuse!("{name} is down: bring it up with `ip link set {name} up`.");
        }
        let start = Instant::now();
        while Interface::named(name)?.flags & LINKED != LINKED {
            if start.elapsed() > limit {
                return refuse!("{name} has no link: check the cable, and that the far end is up.");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// How many receive queues are in use.
    pub(super) fn queues(&self) -> usize {
        let channels = ethtool(&self.name, EthtoolQuery::Channels).ok();
        let count = |at: usize| channels.and_then(|channels| word(&channels[at..])).unwrap_or(0);
        (count(20) + count(32)).max(1) as usize
    }

    /// Whether every frame that is sent the ordinary way meets an ETF queueing discipline.
    pub(super) fn has_etf(&self) -> Result<bool> {
        let mut kinds = Vec::new();
        netlink::dump(libc::RTM_GETQDISC, |qdisc| {
            if word(&qdisc[4..]) == Some(self.index) {
                kinds.extend(attribute(&qdisc[QDISC_HEADER..], libc::TCA_KIND).and_then(text));
            }
        })
        .context("list the queueing disciplines")?;
        kinds.retain(|kind| !["mq", "mqprio", "ingress", "clsact"].contains(&kind.as_str()));
        Ok(!kinds.is_empty() && kinds.iter().all(|kind| kind == "etf"))
    }

    fn link_bps(&self) -> Option<u64> {
        let settings = ethtool(&self.name, EthtoolQuery::Settings).ok()?;
        let half = |at: usize| u32::from(u16::from_ne_bytes([settings[at], settings[at + 1]]));
        let megabits = half(28) << 16 | half(12);
        (!matches!(megabits, 0 | 0xFFFF | u32::MAX)).then(|| u64::from(megabits) * 1_000_000)
    }

    /// What any port on the interface has in common.
    pub fn port_info(&self) -> Result<PortInfo> {
        let Some(mac) = self.mac else {
            return refuse!(
                "{} does not carry Ethernet: choose an interface that does.",
                self.name
            );
        };
        let about = ethtool(&self.name, EthtoolQuery::Driver).ok();
        let driver = about.and_then(|about| text(&about[4..36]));
        let bus = about.and_then(|about| text(&about[100..132]));
        let pci = bus.and_then(|bus| PciAddress::parse(&bus)?.facts());
        let link_bps = self.link_bps();
        // A driver with no flow control refuses the question.
        let pause = ethtool(&self.name, EthtoolQuery::Pause);
        let obeys_pause = pause.is_ok_and(|pause| word(&pause[8..]) != Some(0));
        Ok(PortInfo {
            features: obeys_pause.then_some(Feature::ObeysPause).into_iter().collect(),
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
