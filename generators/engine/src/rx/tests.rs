//! The receiver on a fake queue and clock: what it counts, and when it ends.

use gaplab_protocol::report::MissingRun;
use serde_json::{Value, json};

use super::*;
use crate::testing::{
    FakeClock, FakeRx, FakeTx, TestJob, at, micros, nothing, now, send_job, set_now,
};

/// Frames of the tag 1, with the numbers 0 to 4.
fn frames() -> Vec<Vec<u8>> {
    let mut queue = FakeTx::new(64);
    queue.run(&TestJob::sending(json!({})), &FakeClock::default(), &mut nothing());
    set_now(Time::ZERO);
    queue.wire.into_iter().map(|frame| frame.bytes).collect()
}

/// Each arrival is a time in µs and a frame's number.
fn queue_of(arrivals: &[(i64, usize)]) -> FakeRx {
    let frames = frames();
    FakeRx::new(arrivals.iter().map(|&(at, number)| (micros(at), frames[number].clone())))
}

fn job(sender: SenderPlace) -> TestJob {
    let receive = json!({
        "port": 0, "keep": { "what": "trial", "tag": 1 }, "limit": {}, "quiet_ns": 10e6,
        "first_quiet_ns": 30e6, "awaits_drain": sender == SenderPlace::OtherJobs,
    });
    let send = if sender == SenderPlace::ThisJob { send_job(json!({})) } else { Value::Null };
    TestJob::new(json!({ "send": send, "receive": receive }))
}

/// Returns the report, and when the receiver ended, in ms.
fn receive(
    job: &TestJob,
    sender: SenderPlace,
    queue: FakeRx,
    background: &mut impl Background,
) -> (ReceiveReport, i64) {
    let timestampers = Timestampers::default();
    let setup = ReceiverSetup {
        direction: 0,
        index: 0,
        sender,
        timestampers,
        neighbour: None,
        epoch: Time::ZERO,
    };
    let mut queues = [Box::new(queue) as Box<dyn RxQueue>];
    let receive = job.direction().receive.as_ref().unwrap();
    let receiver = Receiver::new(receive, &PortInfo::default(), &mut queues, &job.state, setup);
    let result = receiver.unwrap().run(&FakeClock::default(), background);
    (result.report, (now().nanos() + 500_000) / 1_000_000)
}

/// With other jobs that end at 1 ms, having sent so many.
fn drained(arrivals: &[(i64, usize)], sent: u64) -> (ReceiveReport, i64) {
    let job = job(SenderPlace::OtherJobs);
    let mut drain = at(micros(1_000), || job.state.directions[0].end_sending(sent));
    receive(&job, SenderPlace::OtherJobs, queue_of(arrivals), &mut drain)
}

#[test]
fn every_frame_is_counted_as_one_kind() {
    let frames = frames();
    let mut damaged = frames[3].clone();
    damaged[27] ^= 1;
    let arrivals = [&frames[1], &frames[0], &frames[1], &damaged, &vec![0; 60]];
    let queue = FakeRx::new(arrivals.map(|bytes| (Time::ZERO, bytes.clone())));
    let job = job(SenderPlace::Unknown);
    let (report, ended_ms) = receive(&job, SenderPlace::Unknown, queue, &mut nothing());
    let counts = report.counts;
    assert_eq!((counts.received, counts.reordered, counts.duplicates), (2, 1, 1));
    assert_eq!((counts.corrupt, report.foreign, ended_ms), (1, 1, 10));
    let live = job.state.counters().directions.remove(0);
    assert_eq!((live.total.received, live.total.corrupt), (2, 1));
    assert_eq!(live.flows, [live.total]);
}

#[test]
fn with_all_packets_in_the_drain_waits_only_for_duplicates() {
    let (report, ended_ms) = drained(&[(100, 0), (2_000, 1)], 2);
    assert_eq!((report.counts.received, ended_ms), (2, 2 + 5));
    assert_eq!(report.missing, Some(Vec::new()));
}

#[test]
fn with_one_missing_the_drain_waits_for_silence() {
    let (report, ended_ms) = drained(&[(100, 0), (2_000, 2)], 3);
    assert_eq!(ended_ms, 2 + 10);
    assert_eq!(report.missing, Some(vec![MissingRun { first: 1, last: 1, missing: 1 }]));
}

#[test]
fn the_drain_grows_with_the_latency_that_the_path_has_shown() {
    let (report, ended_ms) = drained(&[(26_000, 0), (46_000, 1)], 3);
    assert_eq!((report.counts.received, ended_ms), (2, 46 + 45));
}

#[test]
fn no_silence_ends_a_receiver_that_awaits_its_drain_but_a_stop_does() {
    let job = job(SenderPlace::OtherJobs);
    let mut stop = at(micros(80_000), || job.state.stop());
    let (report, ended_ms) =
        receive(&job, SenderPlace::OtherJobs, queue_of(&[(70_000, 0)]), &mut stop);
    assert_eq!((report.counts.received, ended_ms), (1, 80));
}

#[test]
fn after_a_stop_our_own_packets_still_come_in() {
    let job = job(SenderPlace::ThisJob);
    job.state.stop();
    job.state.directions[0].end_sending(1);
    let (report, _) = receive(&job, SenderPlace::ThisJob, queue_of(&[(3_000, 0)]), &mut nothing());
    assert_eq!(report.counts.received, 1);
}

#[test]
fn a_receiver_does_not_wait_for_a_sender_that_has_failed() {
    let job = job(SenderPlace::ThisJob);
    let mut abort = at(micros(2_000), || job.state.abort());
    let (_, ended_ms) = receive(&job, SenderPlace::ThisJob, FakeRx::default(), &mut abort);
    assert_eq!(ended_ms, 2);
}
