//! A DPDK port's queues.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::wire_time;

use super::Device;
use super::clock::TickCounter;
use super::shim::{Functions, Handle};
use crate::batch::Slot;
use crate::{
    Claimed, Incoming, MAX_BATCH, PortInfo, PortOptions, Result, RxQueue, StampOrigin, TxQueue,
    refuse,
};

/// DPDK cannot say, on every driver, when its ring is empty. So the last frames get this long,
/// and on a wire also the time that a full ring takes.
const LINGER: Duration = Duration::from_millis(20);

/// Keeps the current thread known to DPDK.
struct Registration {
    call: &'static Functions,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: DPDK is started, and this thread was registered.
        unsafe { (self.call.thread_leave)() }
    }
}

struct Queue {
    device: Arc<Device>,
    handle: Handle,
}

// SAFETY: DPDK lets any one thread use a queue, and using it takes `&mut`.
unsafe impl Send for Queue {}

impl Queue {
    fn new(device: &Arc<Device>, index: usize, transmit: bool) -> Queue {
        // SAFETY: the port was started with this queue.
        let handle = unsafe { (device.shim.call.queue)(device.handle, index as u16, transmit) };
        Queue { device: Arc::clone(device), handle }
    }

    #[inline]
    fn call(&self) -> &'static Functions {
        thread_local!(static REGISTRATION: OnceCell<Registration> = const { OnceCell::new() });
        let call = &self.device.shim.call;
        REGISTRATION.with(|registration| {
            registration.get_or_init(|| {
                // SAFETY: DPDK is started.
                unsafe { (call.thread_enter)() };
                Registration { call }
            });
        });
        call
    }
}

/// On cache lines of its own, since the next queue is another core's.
#[repr(align(128))]
pub(super) struct DpdkTx {
    queue: Queue,
    capacity: usize,
    wire_bps: Option<u64>,
    slots: [Slot; MAX_BATCH],
    claimed: usize,
    /// Set by the first `is_busy` after a send.
    empty_at: Option<Instant>,
    launches: bool,
    stamps: bool,
}

impl DpdkTx {
    pub(super) fn new(
        device: &Arc<Device>,
        index: usize,
        info: &PortInfo,
        options: &PortOptions,
    ) -> DpdkTx {
        DpdkTx {
            queue: Queue::new(device, index, true),
            capacity: info.max_size,
            wire_bps: info.link_bps.filter(|_| info.has_wire),
            slots: [Slot::EMPTY; MAX_BATCH],
            claimed: 0,
            empty_at: Some(Instant::now()),
            launches: options.launch_time && info.features.contains(&crate::Feature::LaunchTime),
            stamps: options.tx_stamps == StampOrigin::Latch,
        }
    }

    fn launch_counter(&self) -> Result<TickCounter> {
        match self.queue.device.counter().filter(|_| self.launches) {
            Some(counter) => Ok(counter),
            None => refuse!("This DPDK port has no clock to launch by: use software rate control."),
        }
    }
}

impl TxQueue for DpdkTx {
    fn prefill(&mut self, frame: &[u8]) {
        assert!(frame.len() <= self.capacity);
        let frame = Slot::new(NonNull::from(frame).cast(), frame.len() as u16);
        // SAFETY: the shim only reads the frame, and every buffer has room for it.
        unsafe { (self.queue.call().prefill)(self.queue.handle, &frame) }
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        let (claim, most) = (self.queue.call().claim, most.min(MAX_BATCH) as u16);
        // SAFETY: the shim fills at most `most` slots, with mbufs that it keeps from the pool.
        unsafe {
            self.claimed = claim(self.queue.handle, self.slots.as_mut_ptr(), most).into();
            Claimed::new(&mut self.slots[..self.claimed], self.capacity)
        }
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        assert!(count <= std::mem::take(&mut self.claimed));
        self.empty_at = None;
        let (call, handle, slots) = (self.queue.call(), self.queue.handle, self.slots.as_ptr());
        // SAFETY: the shim holds an mbuf for each of the claimed slots.
        unsafe {
            if self.stamps {
                (call.ask_stamps)(handle, slots, count as u16);
            }
            Ok((call.send)(handle, slots, count as u16).into())
        }
    }

    fn launch_clock(&mut self) -> Result<Time> {
        self.launch_counter().map(|_| self.queue.device.counter_time().unwrap_or_default())
    }

    fn send_at(&mut self, times: &[Time]) -> Result<usize> {
        assert!(times.len() <= self.claimed);
        let counter = self.launch_counter()?;
        let ticks: ArrayVec<u64, MAX_BATCH> =
            times.iter().map(|&at| counter.ticks_at(at)).collect();
        // SAFETY: the shim holds an mbuf for each of the claimed slots.
        unsafe {
            (self.queue.call().set_launch)(self.queue.handle, ticks.as_ptr(), ticks.len() as u16)
        };
        self.send(ticks.len())
    }

    fn guesses_when_idle(&self) -> bool {
        true
    }

    fn is_busy(&mut self) -> bool {
        let frame = self.wire_bps.map_or(0, |bps| wire_time(self.capacity, bps).nanos() as u64);
        let wait = LINGER + Duration::from_nanos(frame * self.queue.device.setup.ring_size as u64);
        Instant::now() < *self.empty_at.get_or_insert_with(|| Instant::now() + wait)
    }
}

#[repr(align(128))]
pub(super) struct DpdkRx {
    queue: Queue,
    frames: [Incoming; MAX_BATCH],
    stamps: bool,
    /// None where the timestamps are nanoseconds already.
    counter: Option<TickCounter>,
}

impl DpdkRx {
    pub(super) fn new(device: &Arc<Device>, index: usize, options: &PortOptions) -> DpdkRx {
        DpdkRx {
            queue: Queue::new(device, index, false),
            frames: [Incoming::EMPTY; MAX_BATCH],
            stamps: options.stamps_arrivals_in_hardware(),
            counter: options.stamps_all().then(|| device.counter()).flatten(),
        }
    }
}

impl RxQueue for DpdkRx {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        let (call, most) = (self.queue.call(), most.min(MAX_BATCH) as u16);
        // SAFETY: the shim fills at most `most` entries, and frees their mbufs on the next call.
        let count = unsafe { (call.receive)(self.queue.handle, self.frames.as_mut_ptr(), most) };
        let frames = &mut self.frames[..count.into()];
        if self.stamps {
            // SAFETY: the shim holds an mbuf for each of these frames.
            unsafe { (call.note_stamps)(self.queue.handle, frames.as_mut_ptr()) };
        }
        if let Some(counter) = self.counter {
            for frame in frames.iter_mut() {
                frame.set_stamp(frame.stamp().map(|ticks| counter.time_of(ticks.nanos() as u64)));
            }
        }
        Ok(frames)
    }
}
