//! The few system calls that `nix` has no typed form of.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use libc::c_int;

use super::netlink::word;

pub(crate) fn checked<T: Default + PartialOrd>(status: T) -> io::Result<T> {
    if status < T::default() { Err(io::Error::last_os_error()) } else { Ok(status) }
}

pub(crate) fn set_option<T>(fd: impl AsFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (pointer, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
    // SAFETY: the kernel reads at most `length` bytes of `value`.
    checked(unsafe { libc::setsockopt(fd.as_fd().as_raw_fd(), level, name, pointer, length) })?;
    Ok(())
}

/// Reads an option that consists of `N` 32-bit words.
pub(crate) fn get_option<const N: usize>(
    fd: impl AsFd,
    level: c_int,
    name: c_int,
) -> io::Result<[u32; N]> {
    let mut words = [0u32; N];
    let (fd, mut length) = (fd.as_fd().as_raw_fd(), size_of_val(&words) as u32);
    // SAFETY: the kernel writes at most `length` bytes, and any bytes make valid words.
    checked(unsafe { libc::getsockopt(fd, level, name, words.as_mut_ptr().cast(), &mut length) })?;
    Ok(words)
}

pub(crate) fn raw_socket(family: c_int) -> io::Result<OwnedFd> {
    let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: it returns a new descriptor, which becomes ours.
    unsafe { checked(libc::socket(family, kind, 0)).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Binds a socket to any kind of address.
pub(crate) fn bind<T>(fd: impl AsFd, address: &T) -> io::Result<()> {
    let (pointer, length) = (std::ptr::from_ref(address).cast(), size_of::<T>() as u32);
    // SAFETY: the kernel reads at most `length` bytes of `address`.
    checked(unsafe { libc::bind(fd.as_fd().as_raw_fd(), pointer, length) })?;
    Ok(())
}

/// The ethtool queries that we make. None has a reply of over 256 bytes.
#[derive(Clone, Copy)]
pub(crate) enum EthtoolQuery {
    Settings = 0x1,
    Driver = 0x3,
    Pause = 0x12,
    Channels = 0x3C,
    Stamping = 0x41,
}

/// # Safety
/// `command` must touch no more than a `T`, and leave a valid one.
unsafe fn ask_interface<T: ?Sized>(
    interface: &str,
    command: libc::c_ulong,
    data: &mut T,
) -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: std::ptr::from_mut(data).cast() },
    };
    let letters = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes());
    letters.for_each(|(letter, byte)| *letter = byte as libc::c_char);
    // SAFETY: the request points to `data`, for which the caller vouches.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), command as _, &mut request) })?;
    Ok(())
}

pub(crate) fn ethtool(interface: &str, query: EthtoolQuery) -> io::Result<[u8; 256]> {
    let mut data = [0; 256];
    data[..4].copy_from_slice(&(query as u32).to_ne_bytes());
    // SAFETY: `data` is larger than any of these queries' replies.
    unsafe { ask_interface(interface, libc::SIOCETHTOOL, &mut data) }?;
    Ok(data)
}

/// What `ethtool -S` shows.
pub(crate) fn named_counters(interface: &str) -> io::Result<HashMap<String, u64>> {
    const NAMES: u32 = 0x1B;
    const VALUES: u32 = 0x1D;
    const OF_STATISTICS: u32 = 1;
    const NAME_LEN: usize = 32;
    let count = word(&ethtool(interface, EthtoolQuery::Driver)?[180..]).unwrap_or(0);
    let ask = |header: &[u32], each: usize| {
        let mut data: Vec<_> = header.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let start = data.len();
        data.resize(start + each * (count as usize + (1 << 16)), 0);
        // SAFETY: there is room for far more counters than a change of the queues could add.
        unsafe { ask_interface(interface, libc::SIOCETHTOOL, &mut data[..]) }?;
        io::Result::Ok(data[start..][..each * count as usize].to_vec())
    };
    let (names, values) =
        (ask(&[NAMES, OF_STATISTICS, count], NAME_LEN)?, ask(&[VALUES, count], 8)?);
    let pair = |(name, value): (&[u8], &[u8])| {
        let name = String::from_utf8_lossy(name).trim_end_matches('\0').to_owned();
        Some((name, u64::from_ne_bytes(*value.first_chunk()?)))
    };
    Ok(names.chunks(NAME_LEN).zip(values.chunks(8)).filter_map(pair).collect())
}

/// Reads an interface's hardware stamping, or sets it and returns what the driver made of that.
pub(crate) fn stamping(
    interface: &str,
    new: Option<libc::hwtstamp_config>,
) -> io::Result<libc::hwtstamp_config> {
    let command = if new.is_some() { libc::SIOCSHWTSTAMP } else { libc::SIOCGHWTSTAMP };
    let mut setting = new.unwrap_or(libc::hwtstamp_config { flags: 0, tx_type: 0, rx_filter: 0 });
    // SAFETY: both commands take this structure, which is three integers.
    unsafe { ask_interface(interface, command, &mut setting) }?;
    Ok(setting)
}

/// Lets any other task displace the calling thread. The scheduler then counts its core as idle.
pub fn give_way() -> io::Result<()> {
    // SAFETY: the kernel only reads the parameters, for which all zeros are valid.
    checked(unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) })?;
    Ok(())
}
