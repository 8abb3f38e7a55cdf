//! The ethtool queries that we make. The structures and commands are those of `linux/ethtool.h`.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;

use zerocopy::{FromBytes, FromZeros, KnownLayout};

use super::interface::text;
use crate::syscall::interface_ioctl;

const ETHTOOL_GSET: u32 = 0x01;
const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GPAUSEPARAM: u32 = 0x12;
const ETHTOOL_GSTRINGS: u32 = 0x1B;
const ETHTOOL_GSTATS: u32 = 0x1D;
const ETHTOOL_GCHANNELS: u32 = 0x3C;
const ETHTOOL_GET_TS_INFO: u32 = 0x41;
const ETH_SS_STATS: u32 = 1;

type Name = [u8; 32];

/// `struct ethtool_cmd`
#[repr(C)]
#[derive(FromBytes)]
struct LinkSettings {
    cmd: u32,
    supported: u32,
    advertising: u32,
    speed: u16,
    duplex: u8,
    port: u8,
    phy_address: u8,
    transceiver: u8,
    autoneg: u8,
    mdio_support: u8,
    maxtxpkt: u32,
    maxrxpkt: u32,
    speed_hi: u16,
    eth_tp_mdix: u8,
    eth_tp_mdix_ctrl: u8,
    lp_advertising: u32,
    reserved: [u32; 2],
}

/// `struct ethtool_drvinfo`
#[repr(C)]
#[derive(FromBytes)]
pub(super) struct DriverInfo {
    cmd: u32,
    pub driver: Name,
    version: Name,
    fw_version: Name,
    pub bus_info: Name,
    erom_version: Name,
    reserved2: [u8; 12],
    n_priv_flags: u32,
    n_stats: u32,
    testinfo_len: u32,
    eedump_len: u32,
    regdump_len: u32,
}

/// `struct ethtool_pauseparam`
#[repr(C)]
#[derive(FromBytes)]
pub(super) struct PauseSettings {
    cmd: u32,
    autoneg: u32,
    pub rx_pause: u32,
    tx_pause: u32,
}

/// `struct ethtool_channels`
#[repr(C)]
#[derive(FromBytes)]
pub(super) struct Channels {
    cmd: u32,
    max_rx: u32,
    max_tx: u32,
    max_other: u32,
    max_combined: u32,
    pub rx_count: u32,
    tx_count: u32,
    other_count: u32,
    pub combined_count: u32,
}

/// `struct ethtool_ts_info`
#[repr(C)]
#[derive(FromBytes)]
pub(super) struct TimestampInfo {
    cmd: u32,
    so_timestamping: u32,
    /// The number of the NIC's `/dev/ptp` device, or -1.
    pub phc_index: i32,
    tx_types: u32,
    tx_reserved: [u32; 3],
    /// A bit for each `HWTSTAMP_FILTER` that the NIC has.
    pub rx_filters: u32,
    rx_reserved: [u32; 3],
}

/// `struct ethtool_gstrings`
#[repr(C)]
#[derive(FromBytes, KnownLayout)]
struct CounterNames {
    cmd: u32,
    string_set: u32,
    len: u32,
    data: [Name],
}

/// `struct ethtool_stats`
#[repr(C)]
#[derive(FromBytes, KnownLayout)]
struct CounterValues {
    cmd: u32,
    n_stats: u32,
    data: [u64],
}

// The sizes that the kernel copies.
const _: () = {
    assert!(size_of::<LinkSettings>() == 44);
    assert!(size_of::<DriverInfo>() == 196);
    assert!(size_of::<PauseSettings>() == 16);
    assert!(size_of::<Channels>() == 36);
    assert!(size_of::<TimestampInfo>() == 44);
};

/// # Safety
/// `request` must be the structure that its `cmd` stands for.
unsafe fn query<T: FromBytes>(interface: &str, mut request: T) -> io::Result<T> {
    // SAFETY: the caller's promise, and any bytes make a valid `T`.
    unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, &mut request) }?;
    Ok(request)
}

/// None if the driver does not know it.
pub(super) fn link_bps(interface: &str) -> Option<u64> {
    let request = LinkSettings { cmd: ETHTOOL_GSET, ..FromZeros::new_zeroed() };
    // SAFETY: the command takes this structure.
    let settings = unsafe { query(interface, request) }.ok()?;
    match u32::from(settings.speed_hi) << 16 | u32::from(settings.speed) {
        // Drivers write SPEED_UNKNOWN, which is -1, in 16 or in 32 bits.
        0 | 0xFFFF | u32::MAX => None,
        megabits => Some(u64::from(megabits) * 1_000_000),
    }
}

pub(super) fn driver_info(interface: &str) -> io::Result<DriverInfo> {
    // SAFETY: the command takes this structure.
    unsafe { query(interface, DriverInfo { cmd: ETHTOOL_GDRVINFO, ..FromZeros::new_zeroed() }) }
}

pub(super) fn pause_settings(interface: &str) -> io::Result<PauseSettings> {
    let request = PauseSettings { cmd: ETHTOOL_GPAUSEPARAM, ..FromZeros::new_zeroed() };
    // SAFETY: the command takes this structure.
    unsafe { query(interface, request) }
}

pub(super) fn channels(interface: &str) -> io::Result<Channels> {
    // SAFETY: the command takes this structure.
    unsafe { query(interface, Channels { cmd: ETHTOOL_GCHANNELS, ..FromZeros::new_zeroed() }) }
}

pub(super) fn timestamp_info(interface: &str) -> io::Result<TimestampInfo> {
    let request = TimestampInfo { cmd: ETHTOOL_GET_TS_INFO, ..FromZeros::new_zeroed() };
    // SAFETY: the command takes this structure.
    unsafe { query(interface, request) }
}

/// What `ethtool -S` shows.
pub(super) fn named_counters(interface: &str) -> io::Result<HashMap<String, u64>> {
    /// The kernel writes as many counters as there are by then, and new queues would add some.
    const SPARE_ROOM: usize = 1 << 16;
    let count = driver_info(interface)?.n_stats;
    let room = count as usize + SPARE_ROOM;
    let no_memory = |_| io::Error::from(io::ErrorKind::OutOfMemory);
    let mut names = CounterNames::new_box_zeroed_with_elems(room).map_err(no_memory)?;
    (names.cmd, names.string_set, names.len) = (ETHTOOL_GSTRINGS, ETH_SS_STATS, count);
    let mut values = CounterValues::new_box_zeroed_with_elems(room).map_err(no_memory)?;
    (values.cmd, values.n_stats) = (ETHTOOL_GSTATS, count);
    // SAFETY: the commands take these structures, which have room for every counter.
    unsafe {
        interface_ioctl(interface, libc::SIOCETHTOOL, &mut *names)?;
        interface_ioctl(interface, libc::SIOCETHTOOL, &mut *values)?;
    }
    let pairs = names.data.iter().zip(&values.data).take(count as usize);
    Ok(pairs.map(|(name, &value)| (text(name), value)).collect())
}
