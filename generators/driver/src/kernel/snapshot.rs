//! An interface's settings, kept while its NIC is away from the kernel.

use serde::{Deserialize, Serialize};

use super::interface::Interface;
use super::netlink::{self, ADDRESS_HEADER, LINK_HEADER, ROUTE_HEADER, attribute, word};
use crate::{Context, Result};

/// Addresses and routes are the kernel's own messages, which it also takes as requests.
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
        let (mut addresses, mut routes, ours) = (Vec::new(), Vec::new(), Some(interface.index));
        netlink::dump(libc::RTM_GETADDR, |address| {
            // The kernel makes link-local addresses again by itself.
            if word(&address[4..ADDRESS_HEADER]) == ours && address[3] != libc::RT_SCOPE_LINK {
                addresses.push(address.to_vec());
            }
        })
        .context("list the addresses")?;
        netlink::dump(libc::RTM_GETROUTE, |route| {
            let out = attribute(&route[ROUTE_HEADER..], libc::RTA_OIF).and_then(word);
            if out == ours && route[5] != libc::RTPROT_KERNEL {
                routes.push(route.to_vec());
            }
        })
        .context("list the routes")?;
        // A route through a gateway needs the route to that gateway first.
        routes.sort_by_key(|route| attribute(&route[ROUTE_HEADER..], libc::RTA_GATEWAY).is_some());
        let Interface { name, mac, mtu, .. } = interface.clone();
        Ok(Snapshot { name, mac, mtu, up: interface.is_up(), addresses, routes })
    }

    /// `fresh` is the interface that the kernel has just made for the same NIC.
    pub fn restore(&self, fresh: &Interface) -> Result<()> {
        let index = fresh.index.to_ne_bytes();
        let set_link = |up: bool, attributes: &[(u16, &[u8])]| {
            let mut link = vec![0; LINK_HEADER];
            let [flags, changed] = [up, true].map(|on| u32::from(on).to_ne_bytes());
            link[4..].copy_from_slice([index, flags, changed].as_flattened());
            attributes.iter().for_each(|(kind, value)| netlink::append(&mut link, *kind, value));
            netlink::request(libc::RTM_SETLINK, &link)
        };
        let (name, mtu) = (format!("{}\0", self.name), self.mtu.to_ne_bytes());
        let mut settings = vec![(libc::IFLA_IFNAME, name.as_bytes()), (libc::IFLA_MTU, &mtu)];
        settings.extend(self.mac.as_ref().map(|mac| (libc::IFLA_ADDRESS, &mac[..])));
        let addresses = self.addresses.iter().map(|address| {
            (libc::RTM_NEWADDR, [&address[..4], &index, &address[ADDRESS_HEADER..]].concat())
        });
        let routes = self.routes.iter().map(|route| {
            // Of the flags, only "on link" may be asked for. The kernel obeys the last attribute.
            const ON_LINK: u32 = 4;
            let flags = word(&route[8..]).unwrap_or(0) & ON_LINK;
            let mut route = [&route[..8], &flags.to_ne_bytes(), &route[ROUTE_HEADER..]].concat();
            netlink::append(&mut route, libc::RTA_OIF, &index);
            (libc::RTM_NEWROUTE, route)
        });
        set_link(false, &[])
            .and_then(|()| set_link(false, &settings))
            .and_then(|()| set_link(self.up, &[]))
            .and_then(|()| {
                addresses.chain(routes).try_for_each(|(kind, body)| netlink::request(kind, &body))
            })
            .context(format_args!("restore the settings of {}", self.name))
    }
}
