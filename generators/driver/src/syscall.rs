//! The few system calls that `nix` has no typed form of.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use libc::c_int;

pub(crate) fn checked<T: Default + PartialOrd>(status: T) -> io::Result<T> {
    if status < T::default() { Err(io::Error::last_os_error()) } else { Ok(status) }
}

pub(crate) fn set_option<T>(fd: impl AsFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (pointer, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
    // SAFETY: the kernel reads at most `length` bytes of `value`.
    checked(unsafe { libc::setsockopt(fd.as_fd().as_raw_fd(), level, name, pointer, length) })?;
    Ok(())
}

/// A socket option's value.
///
/// # Safety
/// Any bytes must make a valid value.
pub(crate) unsafe trait OptionValue {}

// SAFETY: it is an integer.
unsafe impl OptionValue for u32 {}
// SAFETY: it consists of integers.
unsafe impl OptionValue for libc::tpacket_stats {}
// SAFETY: it consists of integers.
unsafe impl OptionValue for libc::xdp_mmap_offsets {}
// SAFETY: it consists of integers.
unsafe impl OptionValue for libc::xdp_options {}
// SAFETY: it consists of integers.
unsafe impl OptionValue for libc::xdp_statistics {}

/// Fields that an older kernel lacks are zero.
pub(crate) fn get_option<T: OptionValue>(
    fd: impl AsFd,
    level: c_int,
    name: c_int,
) -> io::Result<T> {
    let (fd, mut length) = (fd.as_fd().as_raw_fd(), size_of::<T>() as u32);
    // SAFETY: the kernel writes at most `length` bytes, and any bytes make a valid `T`.
    unsafe {
        let mut value: T = std::mem::zeroed();
        checked(libc::getsockopt(fd, level, name, (&raw mut value).cast(), &mut length))?;
        Ok(value)
    }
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

/// # Safety
/// `command` must touch no more than a `T`, and leave a valid one.
pub(crate) unsafe fn interface_ioctl<T: ?Sized>(
    interface: &str,
    command: libc::c_ulong,
    data: &mut T,
) -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: std::ptr::from_mut(data).cast() },
    };
    for (letter, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *letter = byte as libc::c_char;
    }
    // SAFETY: the request points to `data`, for which the caller vouches.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), command as _, &mut request) })?;
    Ok(())
}

/// Reads an interface's hardware timestamping, or sets it and returns what the driver made of that.
pub(crate) fn hardware_timestamping(
    interface: &str,
    new: Option<libc::hwtstamp_config>,
) -> io::Result<libc::hwtstamp_config> {
    let command = if new.is_some() { libc::SIOCSHWTSTAMP } else { libc::SIOCGHWTSTAMP };
    let mut setting = new.unwrap_or(libc::hwtstamp_config { flags: 0, tx_type: 0, rx_filter: 0 });
    // SAFETY: both commands take this structure, which is three integers.
    unsafe { interface_ioctl(interface, command, &mut setting) }?;
    Ok(setting)
}

/// Lets any other task displace the calling thread. The scheduler then counts its core as idle.
pub fn give_way() -> io::Result<()> {
    // SAFETY: the kernel only reads the parameters, for which all zeros are valid.
    checked(unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) })?;
    Ok(())
}
