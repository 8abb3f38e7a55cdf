use std::fs::File;
use std::io::Read;

use gaplab_driver::Marks;
use gaplab_timestamping::ethernet::{fcs, has_good_fcs};
use serde_json::json;

use crate::*;

const FRAME: [u8; 60] = [0x22; 60];

#[test]
fn a_full_ring_keeps_the_wire_at_line_rate() {
    for (name, size, gap_ps) in
        [("sim:1G", 64, 672_000), ("sim:10G", 64, 67_200), ("sim:100G", 1_518, 123_040)]
    {
        let (lab, mut ports) = open(json!({}), &[name]);
        let seen = watch(&lab);
        (0..5_000).for_each(|_| send(&lab, &mut ports[0], &vec![0; size - 4], Marks::NONE));
        wait(&lab, 5_000);
        // The first descriptors are fetched one by one.
        assert_eq!(gaps_ps(&seen)[10..], [gap_ps; 4_989], "{name}");
    }
}

#[test]
fn a_starved_wire_runs_dry_and_seeded_runs_repeat() {
    let gaps = |seed: u64| {
        let (lab, mut ports) = open(json!({ "seed": seed }), &["sim:10G"]);
        let seen = watch(&lab);
        for _ in 0..50 {
            send(&lab, &mut ports[0], &FRAME, Marks::NONE);
            wait(&lab, 2);
        }
        gaps_ps(&seen)
    };
    assert!(gaps(1).iter().all(|gap| (1_800_000..2_300_000).contains(gap)));
    assert_eq!(gaps(1), gaps(1));
    assert_ne!(gaps(1), gaps(2));
}

#[test]
fn the_descriptor_decides_on_the_fcs_and_bad_frames_are_counted() {
    let (lab, mut ports) = open(json!({}), &["sim:10G"]);
    let (seen, port) = (watch(&lab), &mut ports[0]);
    send(&lab, port, &FRAME[..20], Marks::NONE);
    send(&lab, port, &[&FRAME[..], &fcs(&FRAME)].concat(), Marks::OWN_FCS);
    send(&lab, port, &[0x33; 100], Marks::OWN_FCS);
    send(&lab, port, &[0x33; 30], Marks::OWN_FCS);
    wait(&lab, 10);
    let wire: Vec<_> =
        seen.try_iter().map(|(_, frame)| (frame.len(), has_good_fcs(&frame))).collect();
    assert_eq!(wire, [(64, true), (64, true), (100, false), (30, false)]);
    assert_eq!(drain(port, 0), [[&FRAME[..20], &[0; 40]].concat(), FRAME.to_vec()]);
    // The chip's counters clear on reading, and the driver's do not.
    assert_eq!([0, 1].map(|_| port.control.counters().unwrap().crc_errors), [2, 2]);
}

#[test]
fn a_full_receive_ring_counts_what_it_misses() {
    let (lab, mut ports) = open(json!({}), &["sim:10G,ring=64"]);
    (0..100).for_each(|_| send(&lab, &mut ports[0], &FRAME, Marks::NONE));
    wait(&lab, 100);
    assert_eq!(drain(&mut ports[0], 0).len(), 63);
    assert_eq!(ports[0].control.counters().unwrap().missed, 37);
}

#[test]
fn the_limiter_sends_pairs_at_the_asked_layer_2_rate() {
    let (lab, mut ports) = open(json!({}), &["sim:10G"]);
    assert_eq!(ports[0].control.limit_rate(0, Some(512e6)).unwrap(), Some(512e6));
    assert!(ports[0].control.limit_rate(0, Some(9e6)).is_err());
    let seen = watch(&lab);
    (0..200).for_each(|_| send(&lab, &mut ports[0], &FRAME, Marks::NONE));
    wait(&lab, 1_000);
    assert_eq!(gaps_ps(&seen)[2..198], [[67_200, 1_932_800]; 98].concat());
}

#[test]
fn flows_spread_over_the_receive_queues() {
    let (lab, mut ports) = open(json!({}), &["sim:10G,queues=4"]);
    let mut frame = FRAME;
    frame[12..14].copy_from_slice(&[8, 0]);
    for flow in 0..200 {
        frame[29] = flow;
        send(&lab, &mut ports[0], &frame, Marks::NONE);
    }
    wait(&lab, 100);
    let counts = [0, 1, 2, 3].map(|queue| drain(&mut ports[0], queue).len());
    assert!(counts.iter().all(|&count| count > 25) && counts.iter().sum::<usize>() == 200);
}

#[test]
fn a_frame_that_came_while_the_interrupt_was_masked_is_not_missed() {
    let (lab, mut ports) = open(json!({}), &["sim:10G,interrupts=10us"]);
    let arm = |port: &mut Port| {
        File::from(port.rx[0].arm_interrupt().unwrap().try_clone_to_owned().unwrap())
    };
    let fired = |mut event: &File| event.read(&mut [0; 8]).is_ok();
    let event = arm(&mut ports[0]);
    assert!(!fired(&event));
    for expected in [true, false] {
        send(&lab, &mut ports[0], &FRAME, Marks::NONE);
        wait(&lab, 10);
        assert_eq!(fired(&event), expected);
    }
    assert!(fired(&arm(&mut ports[0])));
}

#[test]
fn the_device_serves_at_its_rate_and_drops_beyond_its_buffer() {
    let queue = json!({ "kind": "queue", "service_time_ns": 10_000, "buffer": 20 });
    let spec = json!({ "ports": [{ "to": 1, "stages": [queue] }] });
    let (lab, mut ports) = open(spec, &["sim:10G", "sim:10G"]);
    (0..50).for_each(|_| send(&lab, &mut ports[0], &FRAME, Marks::NONE));
    wait(&lab, 105);
    assert_eq!(drain(&mut ports[1], 0).len(), 10);
    wait(&lab, 1_000);
    assert_eq!(drain(&mut ports[1], 0).len(), 10);
}

#[test]
fn closing_a_port_stops_dma_before_its_memory_goes() {
    let (lab, mut ports) = open(json!({}), &["sim:10G"]);
    send(&lab, &mut ports[0], &FRAME, Marks::NONE);
    drop(ports);
    lab.check().unwrap();
}
