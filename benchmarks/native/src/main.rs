//! Times per-packet code against rings in plain memory, and prints one row for each case.

mod plain_nic;

use std::hint::black_box;
use std::time::Instant;

use gaplab_driver::forward_batch;
use plain_nic::{PlainNic, RING};

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("forward") => forward(),
        _ => eprintln!("usage: gaplab-benchmarks forward"),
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
        let ((mut ingress, mut from), (mut egress, mut to)) = (PlainNic::open(), PlainNic::open());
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
