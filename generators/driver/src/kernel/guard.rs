//! Keeps gaplab off the interfaces through which its host is reached.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use super::interface::Interface;
use super::netlink::{self, ADDRESS_HEADER, ROUTE_HEADER, attribute, records, word};
use crate::{Context, Result, refuse};

/// Refuses an interface that carries a default route or the SSH login, itself or through a
/// bridge, bond or VLAN on top of it.
pub fn check(interface: &Interface, force: bool) -> Result<()> {
    if force {
        return Ok(());
    }
    let carriers = with_all_above(interface.index, &Interface::all()?);
    let duty = if !carriers.is_disjoint(&with_default_route()?) {
        "a default route"
    } else if !carriers.is_disjoint(&with_ssh_login()?) {
        "your SSH login"
    } else {
        return Ok(());
    };
    refuse!("{} carries {duty}: use another interface, or --force if you mean it.", interface.name)
}

/// As `check`, for a name that may not be an interface at all.
pub fn check_name(name: &str, force: bool) -> Result<()> {
    let all = Interface::all()?;
    all.iter().filter(|one| one.name == name).try_for_each(|one| check(one, force))
}

/// Taking such an interface from the kernel would break what cannot be put back.
pub(crate) fn check_nothing_is_stacked(interface: &Interface) -> Result<()> {
    if with_all_above(interface.index, &Interface::all()?).len() == 1 {
        return Ok(());
    }
    refuse!("A bridge, bond or VLAN uses {}: remove that first, or use --force.", interface.name)
}

/// Whether the host may have traffic of its own on it: it has an address that somebody gave it, or
/// something is stacked on it.
pub(super) fn is_used_by_host(interface: &Interface) -> Result<bool> {
    let mut is_used = with_all_above(interface.index, &Interface::all()?).len() > 1;
    netlink::dump(libc::RTM_GETADDR, |message| {
        let Some(header) = message.get(..ADDRESS_HEADER) else { return };
        let is_automatic = (header[0], header[3]) == (libc::AF_INET6 as u8, libc::RT_SCOPE_LINK);
        is_used |= word(&header[4..]) == Some(interface.index) && !is_automatic;
    })
    .context("list the addresses")?;
    Ok(is_used)
}

fn with_all_above(index: u32, all: &[Interface]) -> BTreeSet<u32> {
    let mut found = BTreeSet::new();
    let mut pending = vec![index];
    while let Some(index) = pending.pop() {
        let this = all.iter().find(|one| one.index == index);
        if let Some(this) = this.filter(|_| found.insert(index)) {
            pending.extend(this.master);
            // The two ends of a veth pair name each other, and neither is on top.
            let stacked =
                |one: &&Interface| one.lower == Some(index) && this.lower != Some(one.index);
            pending.extend(all.iter().filter(stacked).map(|one| one.index));
        }
    }
    found
}

fn with_default_route() -> Result<BTreeSet<u32>> {
    let mut found = BTreeSet::new();
    netlink::dump(libc::RTM_GETROUTE, |route| {
        let Some((header, attributes)) = route.split_at_checked(ROUTE_HEADER) else { return };
        let (prefix_length, kind) = (header[1], header[7]);
        // VPNs cover the default route with two halves.
        if prefix_length <= 1 && kind == libc::RTN_UNICAST {
            found.extend(attribute(attributes, libc::RTA_OIF).and_then(word));
            let next_hops = records(attribute(attributes, libc::RTA_MULTIPATH).unwrap_or_default());
            found.extend(next_hops.filter_map(|hop| word(&hop[4..])));
        }
    })
    .context("list the routes")?;
    Ok(found)
}

fn with_ssh_login() -> Result<BTreeSet<u32>> {
    let mut found = BTreeSet::new();
    let login = match ssh_server_address() {
        // A login over loopback is a tunnel, which traffic on `lo` does not cut off.
        Some(address) if address.is_loopback() => return Ok(found),
        Some(IpAddr::V4(address)) => address.octets().to_vec(),
        Some(IpAddr::V6(address)) => address.octets().to_vec(),
        None => return Ok(found),
    };
    netlink::dump(libc::RTM_GETADDR, |message| {
        let Some((header, attributes)) = message.split_at_checked(ADDRESS_HEADER) else { return };
        let kinds = [libc::IFA_LOCAL, libc::IFA_ADDRESS];
        if kinds.iter().any(|&kind| attribute(attributes, kind) == Some(&login)) {
            found.extend(word(&header[4..]));
        }
    })
    .context("list the addresses")?;
    Ok(found)
}

/// Looks at our ancestors too, because sudo clears the environment.
fn ssh_server_address() -> Option<IpAddr> {
    let parent = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    std::iter::successors(Some(std::process::id()), parent).find_map(|process| {
        let environment = fs::read(format!("/proc/{process}/environ")).ok()?;
        let mut variables = environment.split(|&byte| byte == 0);
        let connection =
            variables.find_map(|variable| variable.strip_prefix(b"SSH_CONNECTION="))?;
        let server = std::str::from_utf8(connection).ok()?.split(' ').nth(2)?;
        server.split('%').next()?.parse().ok().map(|address: IpAddr| address.to_canonical())
    })
}
