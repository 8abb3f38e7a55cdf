//! What a job's threads tell each other, without locks.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use gaplab_driver::MAX_QUEUES;

use crate::send::Relay;
use crate::stamps::Gate;

/// A number on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A gauge for each queue of both directions.
#[derive(Default)]
pub struct Gauges(pub [[Gauge; MAX_QUEUES]; 2]);

impl Gauges {
    /// For work that has one core.
    pub fn set(&self, value: u64) {
        self.0[0][0].set(value);
    }

    pub fn get(&self) -> u64 {
        self.of_way(0) + self.of_way(1)
    }

    pub fn of_way(&self, way: usize) -> u64 {
        self.0[way].iter().map(Gauge::get).sum()
    }
}

/// What the workers of one direction share.
#[derive(Default)]
pub struct Way {
    /// Cores that are still sending, and the frames of those that have ended.
    senders: AtomicU64,
    final_sent: AtomicU64,
    pub relay: Relay,
    pub gate: Gate,
}

#[derive(Default)]
pub struct Signals {
    started: AtomicBool,
    stopped: AtomicBool,
    /// There, and back.
    pub ways: [Way; 2],
    /// Known before the start, where there are fillers.
    pub misplaced_share: OnceLock<f64>,
    pub sent: Gauges,
    pub received: Gauges,
}

impl Signals {
    pub fn start(&self) {
        self.started.store(true, Ordering::Relaxed);
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub fn wait_for_start(&self) {
        while !self.started.load(Ordering::Relaxed) && !self.is_stopped() {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

impl Way {
    pub fn add_sender(&self) {
        self.senders.fetch_add(1, Ordering::Relaxed);
    }

    pub fn end_sending(&self, sent: u64) {
        self.final_sent.fetch_add(sent, Ordering::Relaxed);
        self.senders.fetch_sub(1, Ordering::Release);
    }

    /// How many frames were sent in all, once that is known.
    #[inline]
    pub fn final_sent(&self) -> Option<u64> {
        (self.senders.load(Ordering::Acquire) == 0).then(|| self.final_sent.load(Ordering::Relaxed))
    }
}
