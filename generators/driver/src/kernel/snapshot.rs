//! An interface's settings, kept while its NIC is away from the kernel.

use std::io;

use netlink_packet_route::address::AddressScope;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkHeader};
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteProtocol};
use serde::{Deserialize, Serialize};

use super::interface::Interface;
use super::netlink::{Address, Link, Route};
use crate::{Context, Result};

/// Addresses and routes are kept and replayed as the kernel's raw messages, so that attributes
/// which we do not know are restored too.
#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    name: String,
    mac: Option<[u8; 6]>,
    mtu: u32,
    up: bool,
    addresses: Vec<Vec<u8>>,
    routes: Vec<Vec<u8>>,
}

impl Snapshot {
    pub fn take(interface: &Interface) -> Result<Snapshot> {
        Ok(Snapshot {
            name: interface.name.clone(),
            mac: interface.mac,
            mtu: interface.mtu,
            up: interface.is_up(),
            addresses: addresses_of(interface.index).context("list the addresses")?,
            routes: routes_through(interface.index).context("list the routes")?,
        })
    }

    /// `fresh` is the interface that the kernel has just made for the same NIC.
    pub fn restore(&self, fresh: &Interface) -> Result<()> {
        self.apply_to(fresh.index).context(format_args!("restore the settings of {}", self.name))
    }

    fn apply_to(&self, index: u32) -> io::Result<()> {
        let link = |up: bool| {
            let mut header = LinkHeader::default();
            header.index = index;
            header.flags.set(LinkFlags::Up, up);
            header.change_mask = LinkFlags::Up;
            Link::new(header)
        };
        // Only an interface that is down can be renamed.
        link(false).apply()?;
        let mut settings = link(false);
        settings.push(LinkAttribute::IfName(self.name.clone()))?;
        settings.push(LinkAttribute::Mtu(self.mtu))?;
        if let Some(mac) = self.mac {
            settings.push(LinkAttribute::Address(mac.to_vec()))?;
        }
        settings.apply()?;
        link(self.up).apply()?;
        for bytes in &self.addresses {
            let mut address = Address::from_bytes(bytes)?;
            address.header.index = index;
            address.apply()?;
        }
        for bytes in &self.routes {
            let mut route = Route::from_bytes(bytes)?;
            // The other flags report a state, and the kernel refuses them in a request.
            route.header.flags &= RouteFlags::OnLink;
            route.push(RouteAttribute::Oif(index))?;
            route.apply()?;
        }
        Ok(())
    }
}

fn addresses_of(index: u32) -> io::Result<Vec<Vec<u8>>> {
    let mut addresses = Vec::new();
    Address::for_each(|address| {
        // The kernel makes link-local addresses again by itself.
        if address.header.index == index && address.header.scope != AddressScope::Link {
            addresses.push(address.to_bytes()?);
        }
        Ok(())
    })?;
    Ok(addresses)
}

/// Direct routes come first, since a route through a gateway needs the route to that gateway.
fn routes_through(index: u32) -> io::Result<Vec<Vec<u8>>> {
    let (mut direct, mut by_gateway) = (Vec::new(), Vec::new());
    Route::for_each(|route| {
        let is_ours = route.attributes(&[libc::RTA_OIF])? == [RouteAttribute::Oif(index)];
        if is_ours && route.header.protocol != RouteProtocol::Kernel {
            match route.raw_attribute(libc::RTA_GATEWAY) {
                Some(_) => by_gateway.push(route.to_bytes()?),
                None => direct.push(route.to_bytes()?),
            }
        }
        Ok(())
    })?;
    direct.append(&mut by_gateway);
    Ok(direct)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use nix::sched::{CloneFlags, unshare};

    use super::*;

    fn ip(commands: &str) -> String {
        let output = Command::new("sh").args(["-ec", commands]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn a_new_interface_gets_the_name_addresses_and_routes_of_the_old() {
        // This moves only the test's own thread, and the commands that it starts.
        if let Err(cause) = unshare(CloneFlags::CLONE_NEWNET) {
            assert!(std::env::var_os("CI").is_none(), "CI must allow network namespaces");
            return eprintln!("skipped, since it cannot make a network namespace: {cause}");
        }
        const SHOW: &str = "ip -br link show old
            ip -o link show old | grep -o 'mtu [0-9]*'
            ip -br address show old scope global; ip route; ip -6 route show 2001:db8:1::/48";
        ip("ip link add peer type veth peer name old mtu 1400 address 02:00:00:00:00:07
            ip link set old up
            ip address add 198.18.0.1/24 dev old; ip address add 2001:db8::1/64 dev old nodad
            ip route add 198.19.0.0/16 via 198.18.0.9 mtu 1300
            ip route add 192.0.2.0/24 via 203.0.113.1 dev old onlink
            ip route add 2001:db8:1::/48 via 2001:db8::9");
        let before = ip(SHOW);
        let snapshot = Snapshot::take(&Interface::named("old").unwrap()).unwrap();
        ip("ip link delete old; ip link add peer type veth peer name fresh");
        snapshot.restore(&Interface::named("fresh").unwrap()).unwrap();
        assert_eq!(ip(SHOW), before);
    }
}
