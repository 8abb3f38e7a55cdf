//! `SO_TIMESTAMPING`: the kernel's timestamps on what leaves, and a NIC's in both directions.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};

use gaplab_timestamping::Time;
use gaplab_timestamping::clock::system_time;
use gaplab_timestamping::ethernet::MAX_SIZE;
use gaplab_timestamping::probe::Probe;
use libc::{SOL_SOCKET, c_int, hwtstamp_config};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::ethtool;
use crate::syscall::{self, set_option};
use crate::undo::{Change, Undo};
use crate::{Context, Feature, Latched, PortOptions, Result, StampLatch, StampOrigin, refuse};

/// Timestamps wait in the socket's receive buffer.
const BUFFER_BYTES: c_int = 16 << 20;

/// What an interface says that it can timestamp.
pub(super) struct TimestampSupport {
    /// The NIC's clock, if we may read it.
    clock: Option<File>,
    stamps_all: bool,
}

impl TimestampSupport {
    pub fn of(interface: &str) -> TimestampSupport {
        let Ok(info) = ethtool::timestamp_info(interface) else {
            return TimestampSupport { clock: None, stamps_all: false };
        };
        let clock = File::open(format!("/dev/ptp{}", info.phc_index)).ok();
        let has_filter_for_all = info.rx_filters & 1 << libc::HWTSTAMP_FILTER_ALL != 0;
        TimestampSupport { stamps_all: clock.is_some() && has_filter_for_all, clock }
    }

    pub fn features(&self) -> [(Feature, bool); 3] {
        [
            (Feature::KernelStamps, true),
            (Feature::StampLatch, self.clock.is_some()),
            (Feature::StampsAll, self.stamps_all),
        ]
    }

    /// `senders` are the sockets on which the frames leave.
    pub fn into_latch(
        self,
        interface: &str,
        senders: Vec<OwnedFd>,
        options: &PortOptions,
    ) -> Result<Option<Box<dyn StampLatch>>> {
        let in_hardware = options.tx_stamps == StampOrigin::Latch;
        let report = match options.tx_stamps {
            StampOrigin::Software if self.clock.is_none() => return Ok(None),
            StampOrigin::Software => 0,
            _ if options.launch_time => {
                return refuse!(
                    "A socket cannot stamp frames that have launch times: use software rate control."
                );
            }
            // Each frame asks for its hardware timestamp itself.
            _ if in_hardware => libc::SOF_TIMESTAMPING_RAW_HARDWARE,
            _ => libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE,
        };
        for socket in senders.iter().filter(|_| report != 0) {
            set_option(socket, SOL_SOCKET, libc::SO_RCVBUFFORCE, &BUFFER_BYTES)
                .or_else(|_| set_option(socket, SOL_SOCKET, libc::SO_RCVBUF, &BUFFER_BYTES))
                .and_then(|()| set_option(socket, SOL_SOCKET, libc::SO_TIMESTAMPING, &report))
                .context(format_args!("have {interface} stamp what it sends"))?;
        }
        let changes =
            self.clock.is_some() && (in_hardware || options.stamps_arrivals_in_hardware());
        let setting =
            changes.then(|| TimestampingChange::change(interface, options)).transpose()?;
        Ok(Some(Box::new(SocketTimestamps {
            frame: vec![0; MAX_SIZE],
            senders,
            in_hardware,
            clock: self.clock,
            _setting: setting,
        })))
    }
}

/// A change that holds for the whole device, on which a PTP daemon may depend.
#[derive(Serialize, Deserialize)]
pub(crate) struct TimestampingChange {
    interface: String,
    before: Config,
    ours: Config,
}

/// The flags, `tx_type` and `rx_filter` of a `struct hwtstamp_config`.
type Config = [c_int; 3];

/// Reads the setting, or makes one and returns what the driver made of it.
fn configure(interface: &str, new: Option<Config>) -> io::Result<Config> {
    let new = new.map(|[flags, tx_type, rx_filter]| hwtstamp_config { flags, tx_type, rx_filter });
    syscall::hardware_timestamping(interface, new)
        .map(|now| [now.flags, now.tx_type, now.rx_filter])
}

impl TimestampingChange {
    fn change(interface: &str, options: &PortOptions) -> Result<Undo> {
        let changed = configure(interface, None).and_then(|before| {
            let [flags, mut tx_type, mut rx_filter] = before;
            if options.tx_stamps == StampOrigin::Latch {
                tx_type = libc::HWTSTAMP_TX_ON as c_int;
            }
            if options.stamps_all() {
                rx_filter = libc::HWTSTAMP_FILTER_ALL as c_int;
            } else if options.stamps_arrivals_in_hardware() {
                rx_filter = libc::HWTSTAMP_FILTER_PTP_V2_EVENT as c_int;
            }
            let ours = configure(interface, Some([flags, tx_type, rx_filter]))?;
            Ok(TimestampingChange { interface: interface.to_owned(), before, ours })
        });
        match changed {
            Ok(setting) => Ok(Undo::of(Change::Stamping(setting))),
            Err(cause) => refuse!(
                "Cannot switch on the hardware stamps of {interface} ({cause}): run with sudo, or \
                 use --stamps kernel."
            ),
        }
    }

    /// Unless the interface has gone, or another program has set it since.
    pub(crate) fn put_back(&self) {
        if configure(&self.interface, None).is_ok_and(|now| now == self.ours) {
            let _ = configure(&self.interface, Some(self.before));
        }
    }
}

struct SocketTimestamps {
    senders: Vec<OwnedFd>,
    frame: Vec<u8>,
    in_hardware: bool,
    clock: Option<File>,
    _setting: Option<Undo>,
}

fn time_of(reading: TimeSpec) -> Time {
    Time::from_seconds(reading.tv_sec()) + Time::from_nanos(reading.tv_nsec())
}

impl SocketTimestamps {
    /// The kernel hands back the frame with its timestamp.
    fn take_from(&mut self, sender: usize) -> Option<Latched> {
        let (socket, mut control) = (&self.senders[sender], [0; 256]);
        let mut pieces = [IoSliceMut::new(&mut self.frame)];
        let flags = MsgFlags::MSG_ERRQUEUE;
        let message =
            recvmsg::<()>(socket.as_raw_fd(), &mut pieces, Some(&mut control), flags).ok()?;
        let stamps = message.cmsgs().ok()?.find_map(|part| match part {
            ControlMessageOwned::ScmTimestampsns(stamps) => Some(stamps),
            _ => None,
        })?;
        let time = time_of(if self.in_hardware { stamps.hw_raw } else { stamps.system });
        let len = message.bytes;
        Some(Latched {
            time,
            sequence: Probe::read(&self.frame[..len]).map(|probe| probe.sequence),
        })
    }
}

impl StampLatch for SocketTimestamps {
    /// The kernel keeps the clock running.
    fn start(&mut self) -> Result<()> {
        while self.take_sent().is_some() {}
        Ok(())
    }

    fn clock(&mut self) -> Time {
        let Some(device) = &self.clock else { return system_time() };
        // FD_TO_CLOCKID in clock_gettime(2).
        let id = ClockId::from_raw(!device.as_raw_fd() << 3 | 3);
        // A clock that has vanished shows as a wild reading.
        clock_gettime(id).map_or(Time::ZERO, time_of)
    }

    fn take_sent(&mut self) -> Option<Latched> {
        (0..self.senders.len()).find_map(|sender| self.take_from(sender))
    }

    /// These come with their frames.
    fn take_received(&mut self) -> Option<Latched> {
        None
    }
}
