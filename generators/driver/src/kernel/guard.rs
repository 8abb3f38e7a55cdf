//! Keeps gaplab off the interfaces through which its host is reached.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::net::IpAddr;

use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressScope};
use netlink_packet_route::route::{RouteAttribute, RouteType};

use super::interface::Interface;
use super::netlink::{Address, Route};
use crate::{Context, Result, refuse};

/// Refuses an interface that carries a default route or the SSH login, itself or through a
/// bridge, bond or VLAN on top of it.
pub fn check(interface: &Interface, force: bool) -> Result<()> {
    if force {
        return Ok(());
    }
    let carriers = with_all_above(interface.index, &Interface::all()?);
    let duty = if !carriers.is_disjoint(&with_default_route().context("list the routes")?) {
        "a default route"
    } else if !carriers.is_disjoint(&with_ssh_login().context("list the addresses")?) {
        "your SSH login"
    } else {
        return Ok(());
    };
    refuse!("{} carries {duty}: use another interface, or --force if you mean it.", interface.name)
}

/// As `check`, for a name that may not be an interface at all.
pub fn check_name(name: &str, force: bool) -> Result<()> {
    match Interface::all()?.iter().find(|interface| interface.name == name) {
        Some(interface) => check(interface, force),
        None => Ok(()),
    }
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
    Address::for_each(|Address { header, .. }| {
        let is_automatic =
            header.family == AddressFamily::Inet6 && header.scope == AddressScope::Link;
        is_used |= header.index == interface.index && !is_automatic;
        Ok(())
    })
    .context("list the addresses")?;
    Ok(is_used)
}

/// The interface with this index, and every bridge, bond or VLAN that is stacked on it.
fn with_all_above(index: u32, all: &[Interface]) -> BTreeSet<u32> {
    let mut found = BTreeSet::new();
    let mut pending = vec![index];
    while let Some(index) = pending.pop() {
        let Some(this) = all.iter().find(|interface| interface.index == index) else { continue };
        if !found.insert(index) {
            continue;
        }
        pending.extend(this.master);
        for other in all {
            // The two ends of a veth pair name each other, and neither is on top.
            if other.lower == Some(index) && this.lower != Some(other.index) {
                pending.push(other.index);
            }
        }
    }
    found
}

fn with_default_route() -> io::Result<BTreeSet<u32>> {
    let mut found = BTreeSet::new();
    Route::for_each(|route| {
        // VPNs cover the default route with two halves.
        if route.header.destination_prefix_length > 1 || route.header.kind != RouteType::Unicast {
            return Ok(());
        }
        for attribute in route.attributes(&[libc::RTA_OIF, libc::RTA_MULTIPATH])? {
            match attribute {
                RouteAttribute::Oif(index) => found.extend([index]),
                RouteAttribute::MultiPath(next_hops) => {
                    found.extend(next_hops.iter().map(|hop| hop.interface_index));
                }
                _ => {}
            }
        }
        Ok(())
    })?;
    Ok(found)
}

fn with_ssh_login() -> io::Result<BTreeSet<u32>> {
    let mut found = BTreeSet::new();
    // A login over loopback is a tunnel, which traffic on `lo` does not cut off.
    let Some(login) = ssh_server_address().filter(|address| !address.is_loopback()) else {
        return Ok(found);
    };
    Address::for_each(|address| {
        let held = address.attributes(&[libc::IFA_LOCAL, libc::IFA_ADDRESS])?;
        if held.contains(&AddressAttribute::Local(login))
            || held.contains(&AddressAttribute::Address(login))
        {
            found.insert(address.header.index);
        }
        Ok(())
    })?;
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
