//! A clock and queues in plain memory, on which the tests run the real loops.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use gaplab_driver::{Claimed, HeapBuffers, Incoming, Marks, PortInfo, Result, RxQueue, TxQueue};
use gaplab_protocol::job::{Direction, Job, SendJob};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::{FCS_LEN, wire_time};
use gaplab_timestamping::probe::{Probe, View};
use serde_json::{Value, json};

use crate::background::Background;
use crate::state::JobState;
use crate::tx::{Sender, SenderResult, SenderSetup};

pub const GIGABIT: u64 = 1_000_000_000;
const READING: Time = Time::from_nanos(10);
const IDLE_STEP: Time = Time::from_micros(1);

thread_local! {
    /// Each test has a thread, and so a time, of its own.
    static NOW: Cell<Time> = const { Cell::new(Time::ZERO) };
}

pub fn now() -> Time {
    NOW.get()
}

pub fn set_now(time: Time) {
    NOW.set(time);
}

pub const fn micros(micros: i64) -> Time {
    Time::from_micros(micros)
}

#[derive(Default)]
pub struct FakeClock {
    /// The core does not run during this.
    stall: Range<Time>,
    skipped: Cell<Time>,
}

impl FakeClock {
    pub fn with_stall(stall: Range<Time>) -> FakeClock {
        FakeClock { stall, ..FakeClock::default() }
    }

    fn go_to(&self, time: Time) -> Time {
        set_now(if self.stall.contains(&time) { self.stall.end } else { time });
        now()
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Time {
        self.go_to(now() + READING)
    }

    fn stamp(&self) -> Time {
        now()
    }

    fn spin_until(&self, deadline: Time) -> Time {
        self.go_to(deadline.max(now()))
    }

    fn idle(&self, deadline: Time) {
        let wait = (deadline - now()).clamp(Time::ZERO, IDLE_STEP);
        self.skipped.set(self.skipped.get() + wait);
        self.go_to(now() + wait);
    }

    fn doze(&self, deadline: Time) {
        self.idle(deadline);
    }

    fn skipped(&self) -> Time {
        self.skipped.get()
    }

    fn is_virtual(&self) -> bool {
        true
    }
}

pub struct WireFrame {
    /// Its first bit.
    pub at: Time,
    end: Time,
    pub bytes: Vec<u8>,
}

impl WireFrame {
    pub fn probe(&self) -> Option<Probe> {
        View::whole(&self.bytes).find(self.at, |_| true).map(|found| found.probe)
    }
}

/// A ring of frames in front of a wire.
pub struct FakeTx {
    pub port: PortInfo,
    /// The wire's true speed.
    pub wire_bps: u64,
    pub wire: Vec<WireFrame>,
    buffers: HeapBuffers,
}

impl FakeTx {
    pub fn new(depth: usize) -> FakeTx {
        let port = PortInfo {
            name: "fake".into(),
            link_bps: Some(GIGABIT),
            has_wire: true,
            max_size: 1_518,
            tx_depth: depth,
            ..PortInfo::default()
        };
        FakeTx { port, wire_bps: GIGABIT, wire: Vec::new(), buffers: HeapBuffers::new(1_518) }
    }

    /// Runs the first sender of a job on this queue.
    pub fn run(
        &mut self,
        job: &TestJob,
        clock: &FakeClock,
        background: &mut impl Background,
    ) -> SenderResult {
        self.run_as(SenderSetup::ONLY, job, clock, background)
    }

    pub fn run_as(
        &mut self,
        setup: SenderSetup,
        job: &TestJob,
        clock: &FakeClock,
        background: &mut impl Background,
    ) -> SenderResult {
        let port = self.port.clone();
        Sender::new(job.send(), &port, self, &job.state, setup).unwrap().run(clock, background)
    }

    /// The frames that have a probe: when each left after the first, in ns, and its probe.
    pub fn departures(&self) -> Vec<(i64, Probe)> {
        let probed = self.wire.iter().filter_map(|frame| Some((frame.at, frame.probe()?)));
        let probed: Vec<_> = probed.collect();
        let (first, _) = probed[0];
        probed.iter().map(|&(at, probe)| ((at - first).nanos_f64().round() as i64, probe)).collect()
    }

    pub fn times_ns(&self) -> Vec<i64> {
        self.departures().into_iter().map(|(at, _)| at).collect()
    }

    fn waiting(&self) -> usize {
        self.wire.iter().rev().take_while(|frame| frame.end > now()).count()
    }

    fn put_on_wire(&mut self, times: &[Time]) -> Result<usize> {
        let mut batch = self.buffers.claimed();
        for (place, &ready) in times.iter().enumerate() {
            let fcs = if batch.marks(place).has(Marks::OWN_FCS) { 0 } else { FCS_LEN };
            let bytes = batch.frame(place).to_vec();
            let at = self.wire.last().map_or(ready, |last| last.end.max(ready));
            let end = at + wire_time(bytes.len() + fcs, self.wire_bps);
            self.wire.push(WireFrame { at, end, bytes });
        }
        Ok(times.len())
    }
}

impl TxQueue for FakeTx {
    fn prefill(&mut self, frame: &[u8]) {
        self.buffers.prefill(frame);
    }

    fn claim(&mut self, most: usize) -> Claimed<'_> {
        let room = self.port.tx_depth - self.waiting();
        self.buffers.claim(most.min(room))
    }

    fn send(&mut self, count: usize) -> Result<usize> {
        self.put_on_wire(&vec![now(); count])
    }

    fn launch_clock(&mut self) -> Result<Time> {
        set_now(now() + IDLE_STEP);
        Ok(now())
    }

    fn send_at(&mut self, times: &[Time]) -> Result<usize> {
        assert!(times.iter().all(|&time| time > now()), "a port drops a frame that is overdue");
        self.put_on_wire(times)
    }

    fn is_busy(&mut self) -> bool {
        self.waiting() > 0
    }
}

/// Gives out each frame once its time has come.
#[derive(Default)]
pub struct FakeRx {
    coming: VecDeque<(Time, Vec<u8>)>,
    lent: Vec<Incoming>,
    lent_bytes: Vec<Vec<u8>>,
}

impl FakeRx {
    pub fn new(arrivals: impl IntoIterator<Item = (Time, Vec<u8>)>) -> FakeRx {
        FakeRx { coming: arrivals.into_iter().collect(), ..FakeRx::default() }
    }
}

impl RxQueue for FakeRx {
    fn receive(&mut self, most: usize) -> Result<&[Incoming]> {
        let due = self.coming.iter().take(most).take_while(|(at, _)| *at <= now()).count();
        self.lent.clear();
        self.lent_bytes = self.coming.drain(..due).map(|(_, bytes)| bytes).collect();
        for bytes in &self.lent_bytes {
            let len = bytes.len() as u32;
            // SAFETY: `lent_bytes` changes only in this method, once the loan has ended.
            self.lent.push(unsafe { Incoming::new(bytes.as_ptr(), len, len, None) });
        }
        Ok(&self.lent)
    }
}

/// Does something once, when the loop that it shares a core with first polls at or after a time.
pub struct At<F> {
    time: Time,
    action: Option<F>,
}

pub fn at<F: FnOnce()>(time: Time, action: F) -> At<F> {
    At { time, action: Some(action) }
}

pub fn nothing() -> At<fn()> {
    At { time: Time::NEVER, action: None }
}

impl<F: FnOnce()> Background for At<F> {
    fn poll(&mut self, _clock: &impl Clock) -> bool {
        if let Some(action) = self.action.take_if(|_| now() >= self.time) {
            action();
        }
        false
    }
}

/// A traffic job with one direction.
pub struct TestJob {
    job: Job,
    pub state: JobState,
}

impl TestJob {
    pub fn new(direction: Value) -> TestJob {
        let job = json!({ "kind": "traffic", "directions": [direction] });
        let job = serde_json::from_value(job).unwrap();
        TestJob { state: JobState::new(&job), job }
    }

    pub fn sending(changes: Value) -> TestJob {
        TestJob::new(json!({ "send": send_job(changes) }))
    }

    pub fn direction(&self) -> &Direction {
        let Job::Traffic(traffic) = &self.job else { unreachable!("`new` has made it") };
        &traffic.directions[0]
    }

    pub fn send(&self) -> &SendJob {
        self.direction().send.as_ref().unwrap()
    }
}

pub fn cbr(rate_pps: f64) -> Value {
    json!({ "pattern": { "name": "cbr" }, "rate_pps": rate_pps, "seed": 0 })
}

/// 64-byte UDP frames, whose source port counts up.
pub fn flow(load: Value) -> Value {
    let headers = "ffffffffffff0200000000010800\
                   4500002e0000000040110000c6120001c6130001\
                   00000009001a0000";
    json!({
        "template": format!("{headers:0<120}"), "probe_at": 42, "load": load,
        "sizes": { "first": 64, "count": 1, "step": 1 }, "mean_size": 64,
        "fields": [{
            "place": { "offset": 34, "width": 2, "shift": 0, "bits": 16 },
            "values": { "first": 0, "count": 60_000, "step": 1 },
        }],
        "lengths": [], "checksums": [{ "offset": 24, "start": 14, "end": 34 }],
    })
}

/// Five frames, 100 µs apart by software pacing, but for the `changes`.
pub fn send_job(changes: Value) -> Value {
    let mut job = json!({
        "port": 0, "tag": 1, "seed": 0, "flows": [flow(Value::Null)], "mean_size": 64,
        "load": cbr(1e4), "limit": { "count": 5 }, "warm_up_ns": 0, "late_after_ns": 20_000,
        "method": { "name": "software", "catch_up": 0.5, "batches": false }, "batch": 32,
    });
    for (name, value) in changes.as_object().unwrap() {
        job[name] = value.clone();
    }
    job
}
