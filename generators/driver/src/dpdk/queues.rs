//! A DPDK port's queues.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::{raw_time, read_together};
use gaplab_timestamping::ethernet::wire_time;

use super::Device;
use super::shim::{Functions, Handle};
use crate::batch::Slot;
use crate::{Claimed, Incoming, MAX_BATCH, PortInfo, Result, RxQueue, TxQueue, refuse};

/// DPDK cannot say, on every driver, when its ring is empty. So the last frames get this long,
/// and on a wire also the time that a full ring takes.
const LINGER: Duration = Duration::from_millis(20);
const CLOCK_MEASURING_TIME: Duration = Duration::from_millis(200);

/// Keeps the current thread known to DPDK.
struct Registration(&'static Functions);

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: DPDK is started, and this thread was registered.
        unsafe { (self.0.thread_leave)() }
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
                Registration(call)
            });
        });
        call
    }
}

pub(super) struct DpdkTx {
    queue: Queue,
    capacity: usize,
    wire_bps: Option<u64>,
    slots: [Slot; MAX_BATCH],
    claimed: usize,
    /// Set by the first `is_busy` after a send.
    empty_at: Option<Instant>,
    /// A reading of the port's clock, and the length of its tick.
    launch_epoch: Option<(u64, Time)>,
}

impl DpdkTx {
    pub(super) fn new(device: &Arc<Device>, index: usize, info: &PortInfo) -> DpdkTx {
        DpdkTx {
            queue: Queue::new(device, index, true),
            capacity: info.max_size,
            wire_bps: info.link_bps.filter(|_| info.has_wire),
            slots: [Slot::EMPTY; MAX_BATCH],
            claimed: 0,
            empty_at: Some(Instant::now()),
            launch_epoch: None,
        }
    }

    fn ticks(&self) -> Option<u64> {
        let mut ticks = 0;
        // SAFETY: the queue is open.
        (unsafe { (self.queue.call().clock)(self.queue.handle, &mut ticks) } == 0).then_some(ticks)
    }

    /// DPDK says neither the clock's unit nor its start, so the unit is measured.
    fn launch_epoch(&mut self) -> Result<(u64, Time)> {
        let measure = || {
            let (then, first) = read_together(raw_time, || self.ticks());
            std::thread::sleep(CLOCK_MEASURING_TIME);
            let (now, last) = read_together(raw_time, || self.ticks());
            Some((first?, (now - then) / last?.checked_sub(first?).filter(|&ticks| ticks > 0)?))
        };
        self.launch_epoch = self.launch_epoch.or_else(measure);
        self.launch_epoch.map_or_else(
            || refuse!("This DPDK port has no clock to launch by: use software rate control."),
            Ok,
        )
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
        let send = self.queue.call().send;
        // SAFETY: the shim holds an mbuf for each of the claimed slots.
        Ok(unsafe { send(self.queue.handle, self.slots.as_ptr(), count as u16) }.into())
    }

    fn launch_clock(&mut self) -> Result<Time> {
        let (first, tick) = self.launch_epoch()?;
        Ok(tick * self.ticks().unwrap_or(first).wrapping_sub(first))
    }

    fn send_at(&mut self, times: &[Time]) -> Result<usize> {
        assert!(times.len() <= self.claimed);
        let (first, tick) = self.launch_epoch()?;
        let ticks = times.iter().map(|time| first.wrapping_add_signed(time.steps_of(tick)));
        let ticks: ArrayVec<u64, MAX_BATCH> = ticks.collect();
        // SAFETY: the shim holds an mbuf for each of the claimed slots.
        unsafe {
            (self.queue.call().set_launch)(self.queue.handle, ticks.as_ptr(), ticks.len() as u16)
        };
        self.send(ticks.len())
    }

    fn is_busy(&mut self) -> bool {
        let frame = self.wire_bps.map_or(0, |bps| wire_time(self.capacity, bps).nanos() as u64);
        let wait = LINGER + Duration::from_nanos(frame * self.queue.device.ring_size as u64);
        Instant::now() < *self.empty_at.get_or_insert_with(|| Instant::now() + wait)
    }
}

pub(super) struct DpdkRx {
    queue: Queue,
    frames: [Incoming; MAX_BATCH],
}

impl DpdkRx {
    pub(super) fn new(device: &Arc<Device>, index: usize) -> DpdkRx {
        DpdkRx { queue: Queue::new(device, index, false), frames: [Incoming::EMPTY; MAX_BATCH] }
    }
}

impl RxQueue for DpdkRx {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        let (receive, most) = (self.queue.call().receive, most.min(MAX_BATCH) as u16);
        // SAFETY: the shim fills at most `most` entries, and frees their mbufs on the next call.
        let count = unsafe { receive(self.queue.handle, self.frames.as_mut_ptr(), most) };
        Ok(&self.frames[..count.into()])
    }
}
