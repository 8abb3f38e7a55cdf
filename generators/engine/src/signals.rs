//! What a job's threads tell each other, without locks.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

/// A number with one writer, on cache lines of its own.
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

#[derive(Default)]
pub struct Signals {
    started: AtomicBool,
    stopped: AtomicBool,
    sender_ended: AtomicBool,
    pub sent: Gauge,
    pub received: Gauge,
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

    pub fn end_sending(&self) {
        self.sender_ended.store(true, Ordering::Release);
    }

    /// How many frames were sent in all, once that is known.
    #[inline]
    pub fn final_sent(&self) -> Option<u64> {
        self.sender_ended.load(Ordering::Acquire).then(|| self.sent.get())
    }
}
