//! Loads the shim and starts DPDK, once in a process's life.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::fs;
use std::sync::Mutex;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::compile::compiled_shim;
use crate::batch::Slot;
use crate::pci::PciAddress;
use crate::{Context, Incoming, Result, fail};

/// Enough for a few ports with jumbo frames. Only what is used is ever touched.
const PLAIN_MEGABYTES: usize = 512;
const MIN_HUGE_BYTES: usize = 64 << 20;

pub(super) type Handle = *mut c_void;

#[repr(C)]
pub(super) struct PortSetup {
    pub tx_queues: u16,
    pub rx_queues: u16,
    pub ring_size: u16,
    pub max_size: u16,
    pub launch_time: bool,
    pub stamps_out: bool,
    pub stamps_in: bool,
}

#[repr(C)]
pub(super) struct PortFacts {
    pub driver: [u8; 64],
    pub mac: [u8; 6],
    pub max_size: u16,
    pub tx_ring: u16,
    pub launch_time: bool,
    pub stamps_all: bool,
    pub obeys_pause: bool,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            fn find(library: &'static Library) -> Result<Functions> {
                Ok(Functions {
                    // SAFETY: `shim.c` defines each function with this signature.
                    $($name: *unsafe { library.get(concat!("gaplab_", stringify!($name)).as_bytes()) }
                        .context("use the DPDK shim")?,)*
                })
            }
        }
    };
}

functions! {
    init(c_int, *mut *mut c_char) -> c_int;
    thread_enter();
    thread_leave();
    probe(*const c_char, *const c_char) -> c_int;
    open() -> Handle;
    start(Handle, u16, &PortSetup, &mut PortFacts, &mut *const c_char) -> c_int;
    stop(Handle);
    close(Handle);
    queue(Handle, u16, bool) -> Handle;
    link(Handle) -> i64;
    counters(Handle, &mut [u64; 3]) -> c_int;
    named_counter(Handle, *const c_char, &mut u64) -> bool;
    limit_queue(Handle, u16, u32) -> c_int;
    shape(Handle, u64, bool) -> c_int;
    ticks(Handle, &mut u64) -> c_int;
    start_timesync(Handle) -> c_int;
    timesync(Handle, u8, &mut i64) -> c_int;
    ask_stamps(Handle, *const Slot, u16);
    note_stamps(Handle, *mut Incoming);
    set_launch(Handle, *const u64, u16);
    prefill(Handle, &Slot);
    claim(Handle, *mut Slot, u16) -> u16;
    send(Handle, *const Slot, u16) -> u16;
    receive(Handle, *mut Incoming, u16) -> u16;
}

pub(super) struct Shim {
    pub call: Functions,
    pub page_size: usize,
}

/// `first_device` is the PCI device, with its arguments, that decides how DPDK addresses memory.
pub(super) fn started(first_device: Option<&str>) -> Result<&'static Shim> {
    static SHIM: Mutex<Option<&'static Shim>> = Mutex::new(None);
    let mut shim = SHIM.lock().expect("no thread panics while starting DPDK");
    if let Some(shim) = *shim {
        return Ok(shim);
    }
    let compiled = compiled_shim()?;
    // SAFETY: the shim and DPDK run only their own registration code when loaded. The drivers
    // that DPDK loads later need its symbols, hence global.
    let library = unsafe { Library::open(Some(&compiled.path), RTLD_NOW | RTLD_GLOBAL) };
    let library = library.context(format_args!("load {}", compiled.path.display()))?;
    let call = Functions::find(Box::leak(Box::new(library)))?;
    let huge_page = free_huge_page_size();
    let mut argv: Vec<_> = arguments(first_device, huge_page.is_some())?
        .into_iter()
        .map(|argument| CString::new(argument).map(CString::into_raw))
        .collect::<std::result::Result<_, _>>()
        .context("pass the port's name to DPDK")?;
    let command_line = CommandLine { argv: argv.as_mut_ptr(), argc: argv.len() as c_int };
    let init = call.init;
    // DPDK pins the thread that starts it, so that must not be one of ours.
    let status = std::thread::spawn(move || {
        // The braces move it whole. Its pointer alone could not be sent.
        let CommandLine { argv, argc } = { command_line };
        // SAFETY: `argv` holds `argc` leaked strings, and outlives this thread.
        unsafe { init(argc, argv) }
    });
    match status.join().expect("C does not panic") {
        0 => {
            let page_size = huge_page.unwrap_or(4 << 10);
            Ok(shim.insert(Box::leak(Box::new(Shim { call, page_size }))))
        }
        status => fail!(
            "DPDK does not start ({}): set GAPLAB_LOG=1 to see what it says.",
            Errno::from_raw(-status).desc()
        ),
    }
}

struct CommandLine {
    argv: *mut *mut c_char,
    argc: c_int,
}

// SAFETY: the thread that makes it only waits while the other uses it.
unsafe impl Send for CommandLine {}

fn arguments(first_device: Option<&str>, huge_pages: bool) -> Result<Vec<String>> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).context("read the allowed CPUs")?;
    let cpu = (0..CpuSet::count()).rfind(|&cpu| allowed.is_set(cpu) == Ok(true)).unwrap_or(0);
    let memory = if huge_pages {
        "--in-memory".to_owned()
    } else {
        format!("--no-huge --no-shconf -m {PLAIN_MEGABYTES}")
    };
    let common = format!("gaplab-engine --lcores 0@{cpu} --no-telemetry {memory} -a");
    // Allowing one device, even one that is no NIC, keeps DPDK from taking all the others.
    let host_bridge = PciAddress::parse("0:0.0").expect("it is an address").to_string();
    let allow = first_device.map_or(host_bridge, str::to_owned);
    Ok(common.split(' ').map(str::to_owned).chain([allow]).collect())
}

/// The largest size of which enough pages are free. DPDK prefers it too.
fn free_huge_page_size() -> Option<usize> {
    [1 << 30, 2 << 20].into_iter().find(|size| {
        let path = format!("/sys/kernel/mm/hugepages/hugepages-{}kB/free_hugepages", size >> 10);
        let free = fs::read_to_string(path).ok().and_then(|free| free.trim().parse().ok());
        free.is_some_and(|free: usize| free * size >= MIN_HUGE_BYTES)
    })
}
