//! What a job's threads share. The hot loops use only its atomics, and take no lock.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use gaplab_driver::MAX_QUEUES;
use gaplab_protocol::job::{Direction, Job, Keep};
use gaplab_protocol::{DirectionCounters, LiveCounters, PacketCounters};
use gaplab_timestamping::Time;

use crate::rx::FlowAccounts;
use crate::timestamps::LatchLock;
use crate::tx::{RateRequests, SentFlow, SharedSchedule};

const START_POLL: Duration = Duration::from_micros(200);

/// Locks even after a panic, which ends only the job that had it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that any thread may read. Only one adds to it, so that is as cheap as for a plain one.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn add(&self, more: u64) {
        self.set(self.get() + more);
    }
}

/// One TX queue's total, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct TxTotals {
    pub sent: Counter,
}

/// One receiver's totals, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub struct RxTotals {
    pub received: Counter,
    pub corrupt: Counter,
}

/// What the workers of one direction share.
#[derive(Default)]
pub struct DirectionState {
    pub tx: [TxTotals; MAX_QUEUES],
    pub rx: [RxTotals; MAX_QUEUES],
    pub(crate) schedule: SharedSchedule,
    pub(crate) latch_lock: LatchLock,
    pub(crate) rate_requests: RateRequests,
    flow_count: usize,
    /// Each worker adds its own counters of the flows.
    pub(crate) tx_flows: Mutex<Vec<Arc<[SentFlow]>>>,
    pub(crate) rx_flows: Mutex<Vec<FlowAccounts>>,
    /// Cores that are still sending. Other jobs count as one, until `drain`.
    senders: AtomicU64,
    /// By those that have ended.
    final_sent: AtomicU64,
}

impl DirectionState {
    fn new(direction: &Direction) -> DirectionState {
        let (mut senders, mut flow_count) = (0, 0);
        if let Some(receive) = &direction.receive {
            senders = usize::from(receive.awaits_drain);
            if let Keep::Trial { flows, .. } = receive.keep {
                flow_count = flows.unwrap_or(1).into();
            }
        }
        if let Some(send) = &direction.send {
            senders = send.cores();
            flow_count = flow_count.max(send.flows.len()).max(1);
        }
        DirectionState { senders: AtomicU64::new(senders as u64), flow_count, ..Default::default() }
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

    pub fn totals(&self) -> PacketCounters {
        PacketCounters {
            sent: self.tx.iter().map(|queue| queue.sent.get()).sum(),
            received: self.rx.iter().map(|receiver| receiver.received.get()).sum(),
            corrupt: self.rx.iter().map(|receiver| receiver.corrupt.get()).sum(),
        }
    }

    /// The packets that have come, whole or not.
    pub fn arrived(&self) -> u64 {
        self.rx.iter().map(|receiver| receiver.received.get() + receiver.corrupt.get()).sum()
    }

    fn counters(&self) -> DirectionCounters {
        let mut flows = vec![PacketCounters::default(); self.flow_count];
        for accounts in lock(&self.rx_flows).iter() {
            for (flow, counts) in flows.iter_mut().zip(accounts.by_flow()) {
                flow.received += counts.received;
                flow.corrupt += counts.corrupt;
            }
        }
        for sender in lock(&self.tx_flows).iter() {
            for (flow, counters) in flows.iter_mut().zip(sender.iter()) {
                flow.sent += counters.sent.get();
            }
        }
        DirectionCounters { total: self.totals(), flows }
    }
}

#[derive(Default)]
pub struct JobState {
    started_at: OnceLock<Instant>,
    stopped: AtomicBool,
    aborted: AtomicBool,
    pub directions: Vec<DirectionState>,
}

impl JobState {
    pub fn new(job: &Job) -> JobState {
        let directions = match job {
            Job::Traffic(traffic) => traffic.directions.iter().map(DirectionState::new).collect(),
            Job::Forward(_) => vec![DirectionState::default()],
            Job::CompareClocks(_) | Job::Resolve(_) | Job::Inspect(_) => Vec::new(),
        };
        JobState { directions, ..JobState::default() }
    }

    pub fn start(&self) {
        self.started_at.get_or_init(Instant::now);
    }

    /// Senders end, and their receivers still wait for what is on its way.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// A worker has gone, so nobody may wait for another.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::Relaxed);
        self.stop();
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Ordering::Relaxed)
    }

    pub fn wait_for_start(&self) {
        while self.started_at.get().is_none() && !self.is_stopped() {
            std::thread::sleep(START_POLL);
        }
    }

    pub fn counters(&self) -> LiveCounters {
        let elapsed = self.started_at.get().map_or(Duration::ZERO, Instant::elapsed);
        LiveCounters {
            elapsed_ns: Time::from_nanos(elapsed.as_nanos() as i64),
            directions: self.directions.iter().map(DirectionState::counters).collect(),
        }
    }
}
