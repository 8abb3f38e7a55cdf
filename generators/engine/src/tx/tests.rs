//! Each sending loop on a fake queue and clock. A paced job's first frame is due at 1 ms.

use gaplab_protocol::RateRequest;
use serde_json::{Value, json};

use super::*;
use crate::testing::{
    FakeClock, FakeTx, GIGABIT, TestJob, at, cbr, flow, micros, nothing, set_now,
};

/// Of a 64-byte frame.
const WIRE_NS: i64 = 672;

fn fillers() -> Value {
    json!({ "name": "crc-gap", "kind": "bad-fcs", "shortest": 64 })
}

fn launch_time() -> Value {
    json!({ "name": "launch-time", "catch_up": 0.5 })
}

fn send(changes: Value, clock: &FakeClock) -> (FakeTx, SendReport) {
    let mut queue = FakeTx::new(64);
    let result = queue.run(&TestJob::sending(changes), clock, &mut nothing());
    (queue, result.into_report(None))
}

fn times_us(queue: &FakeTx) -> Vec<i64> {
    queue.times_ns().iter().map(|nanos| (nanos + 500) / 1_000).collect()
}

fn sequences(queue: &FakeTx) -> Vec<u32> {
    queue.departures().iter().map(|(_, probe)| probe.sequence).collect()
}

fn set_rate(job: &TestJob, rate_pps: f64, flow: Option<usize>) -> Result<()> {
    let request = RateRequest { rate_pps, flow, late_after_ns: None };
    job.state.directions[0].rate_requests.add(request, job.send(), &FakeTx::new(1).port)
}

#[test]
fn paced_frames_leave_at_their_times_and_carry_them() {
    let (queue, report) = send(json!({}), &FakeClock::default());
    assert_eq!(queue.times_ns(), [0, 100_000, 200_000, 300_000, 400_000]);
    assert_eq!(sequences(&queue), [0, 1, 2, 3, 4]);
    assert!(queue.wire.iter().all(|frame| frame.probe().unwrap().sent == Some(frame.at)));
    assert_eq!((report.elapsed_ns, report.stalls), (micros(400), 0));
    assert_eq!(report.flows, [FlowReport { sent: 5, bytes: 320 }]);
}

#[test]
fn a_stall_is_reported_and_paid_off_with_half_of_each_gap() {
    let clock = FakeClock::with_stall(micros(1_090)..micros(1_220));
    let (queue, report) = send(json!({}), &clock);
    assert_eq!(times_us(&queue), [0, 220, 270, 320, 400]);
    let pacing = report.pacing.unwrap();
    assert_eq!((report.stalls, pacing.caught_up), (1, 3));
    assert_eq!(pacing.max_lateness_ns.nanos() / 1_000, 120);
    assert_eq!(pacing.late, 2);
}

#[test]
fn warm_up_frames_are_marked_and_not_counted() {
    let changes = json!({ "warm_up_ns": 200_000, "limit": { "count": 2 }, "first_sequence": 40 });
    let (queue, report) = send(changes, &FakeClock::default());
    let departures = queue.departures();
    let seen = departures.iter().map(|(at, probe)| (at / 1_000, probe.warm_up, probe.sequence));
    assert!(seen.eq([(0, true, 40), (100, true, 41), (200, false, 40), (300, false, 41)]));
    assert_eq!(report.sent, 2);
}

#[test]
fn a_stop_ends_the_wait_for_the_next_frame() {
    let (job, mut queue) = (TestJob::sending(json!({})), FakeTx::new(64));
    let mut stop = at(micros(1_150), || job.state.stop());
    let report = queue.run(&job, &FakeClock::default(), &mut stop).report;
    assert_eq!((report.sent, report.ending), (2, Ending::Stopped));
    assert_eq!(job.state.directions[0].final_sent(), Some(2));
}

#[test]
fn a_burst_longer_than_the_ring_goes_out_whole_and_in_order() {
    let load = json!({ "pattern": { "name": "burst", "frames": 10 }, "rate_pps": 1e4, "seed": 0 });
    let job = TestJob::sending(json!({ "load": load, "limit": { "count": 10 } }));
    let mut queue = FakeTx::new(4);
    queue.run(&job, &FakeClock::default(), &mut nothing());
    assert_eq!(queue.times_ns(), Vec::from_iter((0..10).map(|number| number * WIRE_NS)));
    assert_eq!(sequences(&queue), Vec::from_iter(0..10));
}

#[test]
fn a_port_that_takes_nothing_fails_the_job() {
    let job = TestJob::sending(json!({}));
    let clock = FakeClock::with_stall(micros(2_000)..BLOCKED_LIMIT);
    let report = FakeTx::new(0).run(&job, &clock, &mut nothing()).report;
    assert!(report.sent == 0 && report.failure.is_some() && job.state.is_stopped());
}

#[test]
fn flat_out_keeps_the_wire_full() {
    let changes = json!({ "load": null, "limit": { "count": 1_000 }, "first_sequence": 7 });
    let (queue, report) = send(changes, &FakeClock::default());
    assert_eq!(queue.times_ns(), Vec::from_iter((0..1_000).map(|number| number * WIRE_NS)));
    assert_eq!(sequences(&queue), Vec::from_iter(7..1_007));
    assert_eq!((report.elapsed_ns.nanos(), report.wire_lag_ns), (1_000 * WIRE_NS, Time::ZERO));
}

#[test]
fn a_limiter_s_rate_is_measured_from_when_the_ring_makes_room() {
    let limit = json!({ "duration_ns": 10e6 });
    let changes = json!({ "method": { "name": "hardware" }, "load": cbr(1e5), "limit": limit });
    let mut queue = FakeTx::new(64);
    queue.wire_bps = 672 * 80_000;
    let report =
        queue.run(&TestJob::sending(changes), &FakeClock::default(), &mut nothing()).report;
    assert_eq!(report.sent, 1_000);
    assert!((report.elapsed_ns - micros(12_500)).abs() < micros(20), "{report:?}");
}

#[test]
fn fillers_place_each_frame_to_the_byte_through_a_short_stall() {
    let clock = FakeClock::with_stall(micros(50)..micros(250));
    let (queue, report) = send(json!({ "method": fillers(), "limit": { "count": 30 } }), &clock);
    assert_eq!(queue.times_ns(), Vec::from_iter((0..30).map(|number| number * 100_000)));
    assert_eq!(report.fillers as usize, queue.wire.len() - 30);
    assert_eq!((report.dry_spells, report.misplaced), (0, 0));
}

#[test]
fn fillers_report_a_wire_that_ran_dry_or_is_slow() {
    let changes = json!({ "method": fillers(), "limit": { "count": 300 } });
    let (_, report) = send(changes.clone(), &FakeClock::with_stall(micros(50)..micros(2_000)));
    assert_eq!(report.dry_spells, 1);

    let mut slow = FakeTx::new(64);
    slow.wire_bps = GIGABIT / 10 * 8;
    let report = slow.run(&TestJob::sending(changes), &FakeClock::default(), &mut nothing()).report;
    assert!((report.wire_lag_ns - report.elapsed_ns / 4).abs() < micros(10), "{report:?}");
}

#[test]
fn launch_times_ride_out_a_stall_that_is_shorter_than_their_lead() {
    let changes = json!({ "method": launch_time(), "load": cbr(1e3), "limit": { "count": 12 } });
    let (queue, report) = send(changes.clone(), &FakeClock::with_stall(micros(500)..micros(4_000)));
    assert_eq!(queue.times_ns(), Vec::from_iter((0..12).map(|number| number * 1_000_000)));
    assert_eq!(report.pacing.unwrap().late, 0);

    set_now(Time::ZERO);
    let (queue, report) = send(changes, &FakeClock::with_stall(micros(500)..micros(7_000)));
    assert_eq!(times_us(&queue)[..6], [0, 2_500, 3_000, 3_500, 4_000, 5_000]);
    assert_eq!(report.pacing.unwrap().late, 3);
}

#[test]
fn a_standby_sends_what_the_first_core_is_too_late_for() {
    let job = TestJob::sending(json!({ "standby_cpu": 1 }));
    let setup = |role| SenderSetup { role, ..SenderSetup::ONLY };
    let (mut first, mut standby, mut covered) = (FakeTx::new(64), FakeTx::new(64), None);
    // The first core is away while the standby runs.
    let mut away = at(micros(1_150), || {
        let clock = FakeClock::default();
        covered = Some(standby.run_as(setup(Role::Standby), &job, &clock, &mut nothing()));
    });
    let result = first.run_as(setup(Role::First), &job, &FakeClock::default(), &mut away);
    assert_eq!((sequences(&first), sequences(&standby)), (vec![0, 1], vec![2, 3, 4]));
    assert_eq!(standby.wire[0].at - first.wire[0].at, Time::from_nanos(200_700));
    let report = result.merged(covered.unwrap()).into_report(None);
    assert_eq!((report.sent, report.covered), (5, 3));
    assert_eq!(report.pacing.unwrap().intended_ns, micros(400));
    assert_eq!(job.state.directions[0].final_sent(), Some(5));
}

#[test]
fn each_timed_method_takes_a_new_rate_and_loses_no_frame_or_field_value() {
    let software = json!({ "name": "software", "catch_up": 0.5, "batches": false });
    for method in [software, fillers(), launch_time()] {
        set_now(Time::ZERO);
        let changes = json!({ "method": method, "load": cbr(100.0), "limit": { "count": 6 } });
        let (job, mut queue) = (TestJob::sending(changes), FakeTx::new(64));
        let mut change = at(micros(15_000), || set_rate(&job, 1e3, None).unwrap());
        let report = queue.run(&job, &FakeClock::default(), &mut change).report;

        let [change] = report.rate_changes[..] else { panic!("{method}: {report:?}") };
        assert_eq!(change.sent, 2, "{method}");
        assert!((micros(13_000)..micros(17_000)).contains(&change.at_ns), "{method}: {change:?}");
        let third = change.at_ns + (micros(20_000) - change.at_ns) / 10;
        let later = (0..4).map(|number| third + micros(1_000) * number);
        let expected = [Time::ZERO, micros(10_000)].into_iter().chain(later);
        for (actual, expected) in queue.times_ns().into_iter().zip(expected) {
            assert!((actual - expected.nanos()).abs() <= 8, "{method}: {actual} {expected:?}");
        }
        let frames = queue.wire.iter().filter(|frame| frame.probe().is_some());
        assert!(frames.map(|frame| frame.bytes[35]).eq(0..6), "{method}");
        assert_eq!(sequences(&queue), [0, 1, 2, 3, 4, 5]);
        let pacing = report.pacing.unwrap();
        assert_eq!(pacing.late, 0, "{method}");
        assert!((pacing.intended_ns - report.elapsed_ns).abs() < micros(1), "{method}");
    }
}

#[test]
fn a_new_rate_for_one_flow_waits_for_the_warm_up_and_leaves_the_other_flow() {
    let job = TestJob::sending(json!({
        "flows": [flow(cbr(1e3)), flow(cbr(1e3))], "load": cbr(2e3),
        "warm_up_ns": 1e6, "limit": { "duration_ns": 2e6 },
    }));
    set_rate(&job, 2e3, Some(1)).unwrap();
    let mut queue = FakeTx::new(64);
    queue.run(&job, &FakeClock::default(), &mut nothing());
    let of_flow = |flow| {
        let departures = queue.departures().into_iter().filter(|(_, probe)| probe.flow == flow);
        Vec::from_iter(departures.map(|(at, _)| at / 1_000))
    };
    assert_eq!(of_flow(0), [0, 1_000, 2_000]);
    assert_eq!(of_flow(1), [500, 1_250, 1_750, 2_250, 2_750]);
    let live = job.state.counters().directions.remove(0);
    assert_eq!((live.total.sent, live.flows[0].sent, live.flows[1].sent), (6, 2, 4));
}

#[test]
fn a_sender_with_no_schedule_of_its_own_refuses_a_new_rate() {
    let hardware = json!({ "method": { "name": "hardware" } });
    for changes in [json!({ "load": null }), json!({ "standby_cpu": 1 }), hardware] {
        assert!(set_rate(&TestJob::sending(changes), 1e3, None).is_err());
    }
}
