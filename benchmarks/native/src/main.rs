//! Times per-packet code against rings in plain memory, and prints one row for each case.

mod plain_nic;

use std::hint::black_box;
use std::time::Instant;

use gaplab_driver::forward_batch;
use gaplab_engine::background::Background;
use gaplab_engine::state::JobState;
use gaplab_engine::tx::{Sender, SenderSetup};
use gaplab_protocol::job::Job;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::tsc::TscClock;
use plain_nic::{PlainNic, RING, Sending};
use serde_json::{from_value, json};

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("forward") => forward(),
        Some("fillers") => fillers(),
        _ => eprintln!("usage: gaplab-benchmarks forward|fillers"),
    }
}

/// The core's own clock, which may be well above the TSC's, from a chain of dependent operations.
fn cycles_per_nano() -> f64 {
    const STEPS: u64 = 50_000_000;
    // A rotation and an addition take one cycle each on every current core.
    let chain = |_| {
        let (start, step) = (Instant::now(), black_box(3));
        black_box((0..STEPS).fold(black_box(1u64), |sum, _| sum.rotate_left(7).wrapping_add(step)));
        2.0 * STEPS as f64 / start.elapsed().as_nanos() as f64
    };
    (0..5).map(chain).fold(0.0, f64::max)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the size, the batch, nanoseconds and cycles for a packet. The NIC's work is not timed.
fn forward() {
    const ROUND: usize = RING / 2;
    let cycles_per_nano = cycles_per_nano();
    for (size, batch) in [(64, 1), (64, 8), (64, 32), (64, 128), (128, 32), (1_518, 32)] {
        let ((mut ingress, mut from), (egress, mut to)) =
            [(); 2].map(|()| PlainNic::open(Sending::OnRequest)).into();
        let round = |_| {
            ingress.deliver(ROUND, size - 4);
            let (rx, tx, start) = (&mut *from.rx[0], &mut *to.tx[0], Instant::now());
            let moved =
                (0..ROUND / batch).map(|_| forward_batch(rx, tx, batch, false).unwrap().sent);
            assert_eq!(moved.sum::<usize>(), ROUND);
            let nanos = start.elapsed().as_nanos() as f64;
            assert_eq!(egress.finish_sending(), ROUND);
            nanos / ROUND as f64
        };
        let nanos = median((0..20_000).map(round).collect());
        println!("{size} {batch} {nanos:.2} {:.1}", nanos * cycles_per_nano);
    }
}

struct Nothing;

impl Background for Nothing {
    fn poll(&mut self, _clock: &impl Clock) -> bool {
        false
    }
}

/// The engine's own loop, with probes, a varied address and its checksum, as if at 10 Gbit/s.
fn fillers() {
    let clock = TscClock::measure();
    for (pattern, mpps) in ["cbr", "poisson"]
        .into_iter()
        .flat_map(|name| [0.1, 1.0, 7.0, 14.0].map(|mpps| (name, mpps)))
    {
        let load = json!({ "pattern": { "name": pattern }, "rate_pps": mpps * 1e6, "seed": 1 });
        let send = json!({
            "port": 0, "tag": 1, "warm_up_ns": 0, "late_after_ns": 0, "batch": 128,
            "seed": 1, "mean_size": 64, "load": load,
            "flows": [{
                "template": "00".repeat(60), "probe_at": 42,
                "sizes": { "first": 64, "count": 1, "step": 1 }, "mean_size": 64,
                "fields": [{
                    "place": { "offset": 26, "width": 4, "shift": 0, "bits": 32 },
                    "values": { "first": 0, "count": 256, "step": 1 },
                }],
                "lengths": [], "checksums": [{ "offset": 24, "start": 14, "end": 34 }],
            }],
            "limit": { "count": 2_000_000 },
            "method": { "name": "crc-gap", "kind": "bad-fcs", "shortest": 64 },
        });
        let job = json!({ "kind": "traffic", "directions": [{ "send": send }] });
        let (job, send): (Job, _) = (from_value(job).unwrap(), from_value(send).unwrap());
        let round = |_| {
            let ((_nic, mut port), state) = (PlainNic::open(Sending::AtOnce), JobState::new(&job));
            let sender =
                Sender::new(&send, &port.info, &mut *port.tx[0], &state, SenderSetup::ONLY)
                    .unwrap();
            let start = Instant::now();
            let report = sender.run(&clock, &mut Nothing).report;
            assert_eq!(report.sent, 2_000_000);
            (report.sent + report.fillers) as f64 / start.elapsed().as_micros() as f64
        };
        println!("{pattern} {mpps} {:.1}", median((0..5).map(round).collect()));
    }
}
