//! The tester's faults, and a faulty device between two ports.

use gaplab_driver::{Marks, Port};
use gaplab_sim::Simulation;
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use serde_json::{Value, json};

use crate::{drain, gaps_ps, open, send, wait, watch};

fn in_trial(faults: Value) -> (Simulation, Port) {
    let (lab, mut ports) = open(json!({ "faults": faults }), &["sim:10G"]);
    lab.begin_job(true);
    (lab, ports.remove(0))
}

#[test]
fn a_stall_is_the_time_that_idling_has_not_skipped() {
    let stall = json!({ "kind": "stall", "after_ns": 1e6, "duration_ns": 5e4, "every_ns": 1e6 });
    let (lab, _port) = in_trial(json!([stall]));
    let (start, skipped) = (lab.now(), lab.skipped());
    let end = start + Time::from_micros(3_500);
    while lab.now() < end {
        lab.idle(end);
    }
    let unexplained = lab.now() - start - (lab.skipped() - skipped);
    assert_eq!(unexplained.nanos() / 1_000, 150);
}

#[test]
fn a_fault_strikes_only_the_trials_that_it_names() {
    let faults = json!([{ "kind": "stall", "duration_ns": 1e6, "trials": [1] }]);
    let (lab, _ports) = open(json!({ "faults": faults }), &["sim:10G"]);
    let is_stalled = [false, true, false, true, true].map(|is_trial| {
        let before = lab.now();
        lab.begin_job(is_trial);
        let took = lab.now() - before;
        lab.end_job().unwrap();
        took > Time::from_millis(1)
    });
    assert_eq!(is_stalled, [false, false, false, true, false]);
}

#[test]
fn a_stall_in_a_send_waits_for_the_doorbell() {
    let (lab, mut port) =
        in_trial(json!([{ "kind": "stall", "duration_ns": 1e6, "in_send": true }]));
    let (seen, start) = (watch(&lab), lab.now());
    wait(&lab, 10);
    assert!(lab.now() - start < Time::from_micros(11));
    send(&lab, &mut port, &[0; 60], Marks::NONE);
    wait(&lab, 10);
    assert_eq!((seen.recv().unwrap().0 - start).nanos() / 100_000, 10);
}

#[test]
fn a_hung_sender_keeps_its_frames_until_the_trial_ends() {
    let (lab, mut port) = in_trial(json!([{ "kind": "transmit-hang" }]));
    send(&lab, &mut port, &[0; 60], Marks::NONE);
    wait(&lab, 1_000);
    assert!(port.tx[0].is_busy());
    lab.end_job().unwrap();
    wait(&lab, 10);
    assert_eq!(drain(&mut port, 0).len(), 1);
}

#[test]
fn the_driver_counts_frames_that_are_stuck_on_the_chip_as_missed() {
    // The chip's buffer holds 345 of them, and only later ones move its own counter.
    for frames in [1, 400] {
        let (lab, mut port) = in_trial(json!([{ "kind": "receive-hang" }]));
        (0..frames).for_each(|_| send(&lab, &mut port, &[0; 1_514], Marks::NONE));
        wait(&lab, 1_000);
        assert_eq!(drain(&mut port, 0).len(), 0);
        assert_eq!(port.control.counters().unwrap().missed, frames);
    }
}

#[test]
fn the_driver_takes_no_frame_on_its_way_to_the_ring_for_missed() {
    let (lab, mut port) = in_trial(json!([]));
    (0..400).for_each(|_| send(&lab, &mut port, &[0; 1_514], Marks::NONE));
    (0..100).for_each(|_| assert_eq!(port.control.counters().unwrap().missed, 0));
}

#[test]
fn a_wrong_wire_has_its_own_speed_whatever_the_port_says() {
    let (lab, mut ports) = open(json!({ "ports": [{ "wire_speed": 0.5 }] }), &["sim:10G"]);
    let seen = watch(&lab);
    (0..3).for_each(|_| send(&lab, &mut ports[0], &[0; 1_226], Marks::NONE));
    wait(&lab, 100);
    assert_eq!(ports[0].info.link_bps, Some(10_000_000_000));
    assert_eq!(gaps_ps(&seen), [2_000_000; 2]);
}

#[test]
fn a_frame_that_is_held_back_is_overtaken_and_still_comes() {
    let hold = json!({ "effect": "delay", "delay_ns": 1e9, "share": 0.5, "reorders": true });
    let stages = json!([{ "kind": "impair", "impairments": [hold] }]);
    let (lab, mut ports) = open(json!({ "ports": [{ "stages": stages }] }), &["sim:10G"]);
    (0..100).for_each(|number| send(&lab, &mut ports[0], &[number; 60], Marks::NONE));
    let [early, late] = [100, 1_000_000].map(|micros| {
        wait(&lab, micros);
        Vec::from_iter(drain(&mut ports[0], 0).iter().map(|frame| frame[0]))
    });
    assert!((30..70).contains(&early.len()) && early.is_sorted() && late.is_sorted());
    assert_eq!(early.len() + late.len(), 100);
}

#[test]
fn idling_does_not_sleep_through_a_frame_that_came_after_the_last_poll() {
    let (lab, mut port) = in_trial(json!([]));
    send(&lab, &mut port, &[0; 60], Marks::NONE);
    wait(&lab, 10);
    let before = lab.now();
    lab.idle(before + Time::from_seconds(1));
    assert!(lab.now() - before < Time::from_micros(1));
}
