//! The `dpdk:` port: any PCI device or virtual device that the system's DPDK drives.
#![allow(unsafe_code)]

mod clock;
mod compile;
mod control;
mod layout;
mod queues;
mod shim;

use std::ffi::{CStr, CString};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::kernel::guard;
use crate::pci::PciAddress;
use crate::{
    Arguments, Context, Feature, MemoryFacts, Port, PortInfo, PortOptions, Result, StampOrigin,
    fail, refuse,
};
use clock::{TickCounter, Timesync};
pub use compile::{compiled_shim, dpdk_version};
use control::{DpdkControl, Limiter};
use queues::{DpdkRx, DpdkTx};
use shim::{Handle, PortFacts, PortSetup, Shim};

const DEFAULT_RING: usize = 2_048;
/// Copper at 10 Gbit/s takes several seconds, and memif waits for its peer.
const LINK_WAIT: Duration = Duration::from_secs(15);
/// The far end has only just seen the link too, and may not be receiving yet.
const FAR_END_WAIT: Duration = Duration::from_millis(300);

/// A started port. The queues share it, so it closes after the last of them.
struct Device {
    shim: &'static Shim,
    handle: Handle,
    name: String,
    devargs: String,
    is_pci: bool,
    setup: PortSetup,
    counter: OnceLock<Option<TickCounter>>,
}

// SAFETY: DPDK lets any thread use a port. Each queue has one user, and so has the control.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and no queue is left to use it.
        unsafe { (self.shim.call.close)(self.handle) }
    }
}

pub(crate) fn open(arguments: Arguments, options: &PortOptions) -> Result<Port> {
    // The arguments that are left are the DPDK driver's.
    let (name, arguments) = (arguments.name, arguments.rest());
    let pci = PciAddress::parse(name).map(|address| address.require()).transpose()?;
    let name = pci.as_ref().map_or(name.to_owned(), |pci| pci.address.to_string());
    let devargs = [&[name.as_str()], arguments].concat().join(",");
    // Some drivers share a device with the kernel, and some are told an interface to use.
    let named = arguments.iter().filter_map(|argument| Some(argument.split_once('=')?.1));
    let shared = pci.iter().flat_map(|pci| &pci.interfaces).map(String::as_str);
    named.chain(shared).try_for_each(|name| guard::check_name(name, options.force))?;

    let shim = shim::started(pci.is_some().then_some(&devargs))?;
    let device = Device::new(shim, name, devargs, pci.is_some(), options)?;
    let facts = device.start()?;
    let link_bps = device.wait_for_link()?;
    let driver = CStr::from_bytes_until_nul(&facts.driver).context("read the driver's name")?;
    let driver = driver.to_string_lossy().into_owned();
    let limiter = Limiter::of(&driver);
    let features = [
        limiter.map(|_| Feature::RateLimiter),
        facts.launch_time.then_some(Feature::LaunchTime),
        facts.obeys_pause.then_some(Feature::ObeysPause),
        pci.is_some().then_some(Feature::StampLatch),
        (pci.is_some() && facts.stamps_all).then_some(Feature::StampsAll),
    ];
    let info = PortInfo {
        driver,
        features: features.into_iter().flatten().collect(),
        // Drivers free sent buffers in groups.
        tx_depth: usize::from(facts.tx_ring) / 2,
        mac: facts.mac,
        link_bps,
        has_wire: pci.is_some() && link_bps.is_some(),
        max_size: facts.max_size.into(),
        pci,
        memory: Some(MemoryFacts { page_size: shim.page_size, ..MemoryFacts::default() }),
        ..PortInfo::default()
    };
    let device = Arc::new(device);
    let tx = (0..options.tx_queues)
        .map(|index| Box::new(DpdkTx::new(&device, index, &info, options)) as _);
    let rx =
        (0..options.rx_queues).map(|index| Box::new(DpdkRx::new(&device, index, options)) as _);
    let (tx, rx) = (tx.collect(), rx.collect());
    let timesync = Timesync { device: Arc::clone(&device), stamps_all: options.stamps_all() };
    let latch = info.pci.is_some().then(|| Box::new(timesync) as _);
    let control = Box::new(DpdkControl {
        device,
        info: info.clone(),
        limiter,
        is_shaped: false,
        link_losses: 0,
    });
    Ok(Port { tx, rx, info, control, latch })
}

impl Device {
    fn new(
        shim: &'static Shim,
        name: String,
        devargs: String,
        is_pci: bool,
        options: &PortOptions,
    ) -> Result<Device> {
        let setup = PortSetup {
            tx_queues: options.tx_queues as u16,
            rx_queues: options.rx_queues as u16,
            ring_size: options.ring_size.unwrap_or(DEFAULT_RING) as u16,
            max_size: options.max_size as u16,
            launch_time: options.launch_time,
            stamps_out: options.tx_stamps == StampOrigin::Latch,
            stamps_in: options.stamps_arrivals_in_hardware(),
        };
        // SAFETY: DPDK is started.
        let handle = unsafe { (shim.call.open)() };
        if handle.is_null() {
            return fail!("There is no memory for {name}.");
        }
        Ok(Device { shim, handle, name, devargs, is_pci, setup, counter: OnceLock::new() })
    }

    fn probe(&self) -> Result<u16> {
        let Device { shim, name, devargs, .. } = self;
        let [c_name, c_devargs] = [name, devargs]
            .map(|text| CString::new(text.as_str()).context("pass the port's name to DPDK"));
        let (c_name, c_devargs) = (c_name?, c_devargs?);
        // SAFETY: both are C strings that outlive the call.
        match u16::try_from(unsafe { (shim.call.probe)(c_name.as_ptr(), c_devargs.as_ptr()) }) {
            Ok(id) => Ok(id),
            _ if self.is_pci => refuse!(
                "DPDK cannot take {name}: run `sudo gaplab bind {name}`, and check that \
                 its librte-net driver is installed."
            ),
            _ => refuse!(
                "DPDK cannot make the device '{devargs}': give a PCI address, or a virtual device \
                 such as net_null0 with arguments that it knows."
            ),
        }
    }

    fn start(&self) -> Result<PortFacts> {
        let mut facts = PortFacts {
            driver: [0; 64],
            mac: [0; 6],
            max_size: 0,
            tx_ring: 0,
            launch_time: false,
            stamps_all: false,
            obeys_pause: false,
        };
        let (id, mut step) = (self.probe()?, c"open".as_ptr());
        // SAFETY: `id` names a port, and `PortOptions::with` has limited the queues.
        let status =
            unsafe { (self.shim.call.start)(self.handle, id, &self.setup, &mut facts, &mut step) };
        if status < 0 {
            // SAFETY: the shim sets `step` only to string constants.
            let step = unsafe { CStr::from_ptr(step) }.to_string_lossy();
            let cause = Errno::from_raw(-status).desc();
            return refuse!(
                "DPDK cannot {step} the port ({cause}): ask for smaller frames, rings or fewer \
                 queues, or set GAPLAB_LOG=1 to see what it says."
            );
        }
        Ok(facts)
    }

    /// Has the driver reset the NIC. Only between jobs, when no queue is in use.
    fn restart(&self) -> Result<()> {
        // SAFETY: the handle is open.
        unsafe { (self.shim.call.stop)(self.handle) };
        self.start().and_then(|_| self.wait_for_link()).map(drop)
    }

    fn wait_for_link(&self) -> Result<Option<u64>> {
        let (name, start) = (&self.name, Instant::now());
        let mut was_down = false;
        while start.elapsed() < LINK_WAIT {
            // SAFETY: the handle is open.
            let status = unsafe { (self.shim.call.link)(self.handle) };
            if let Ok(megabits) = u64::try_from(status) {
                if was_down && self.setup.tx_queues > 0 {
                    std::thread::sleep(FAR_END_WAIT);
                }
                return Ok((megabits > 0).then_some(megabits * 1_000_000));
            }
            was_down = true;
            std::thread::sleep(Duration::from_millis(5));
        }
        fail!("{name} has no link: check the cable, and that the far end is up.")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use super::*;
    use crate::{MAX_BATCH, RxQueue};

    /// DPDK opens and closes one port at a time.
    static ALONE: Mutex<()> = Mutex::new(());

    #[test]
    fn a_queue_outlives_a_restart() {
        if dpdk_version().is_none() {
            return;
        }
        let _alone = ALONE.lock();
        let (name, options) = ("net_null1".to_owned(), PortOptions::default());
        let device = Device::new(shim::started(None).unwrap(), name.clone(), name, false, &options);
        let device = Arc::new(device.unwrap());
        device.start().unwrap();
        let mut queue = DpdkRx::new(&device, 0, &options);
        for _ in 0..3 {
            assert_eq!(queue.receive(5).unwrap().len(), 5);
            assert_eq!(queue.receive(5).unwrap().len(), 3);
            device.restart().unwrap();
        }
    }

    #[test]
    fn a_queue_keeps_its_buffers_when_its_thread_changes() {
        const THREADS: usize = 8;
        if dpdk_version().is_none() {
            return;
        }
        let _alone = ALONE.lock();
        let port = crate::open("dpdk:net_null0,ring=64", &PortOptions::default()).unwrap();
        let (queues, all_done) = (Mutex::new(port.tx), Barrier::new(THREADS));
        let claim = || {
            let claimed = queues.lock().map(|mut queues| {
                let claimed = queues[0].claim(MAX_BATCH).len();
                queues[0].send(claimed).unwrap()
            });
            // Threads that are alive together have a cache each.
            all_done.wait();
            claimed.unwrap()
        };
        let sent = std::thread::scope(|scope| {
            [(); THREADS].map(|()| scope.spawn(claim)).map(|thread| thread.join().unwrap())
        });
        assert_eq!(sent, [MAX_BATCH; THREADS]);
    }
}
