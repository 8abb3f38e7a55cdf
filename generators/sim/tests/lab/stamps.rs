use std::collections::BTreeSet;

use gaplab_driver::Marks;
use serde_json::json;

use crate::*;

fn sync_frame(sequence: u16) -> [u8; 60] {
    let mut frame = [0; 60];
    frame[12..16].copy_from_slice(&[0x88, 0xF7, 0, 2]);
    frame[44..46].copy_from_slice(&sequence.to_be_bytes());
    frame
}

#[test]
fn a_fibre_of_eight_and_a_half_metres_reads_as_it_did_on_the_real_chip() {
    let fibre = json!({ "kind": "cable", "length_m": 8.5, "velocity_factor": 0.72 });
    let (lab, mut ports) = open(json!({ "ports": [{ "stages": [fibre] }] }), &["sim:10G"]);
    let mut latch = ports[0].latch.take().unwrap();
    latch.start().unwrap();
    let latencies: BTreeSet<_> = (0..100)
        .map(|sequence| {
            send(&lab, &mut ports[0], &sync_frame(sequence), Marks::STAMP);
            wait(&lab, 5);
            let (sent, received) = (latch.take_sent().unwrap(), latch.take_received().unwrap());
            assert_eq!(received.sequence, Some(sequence.into()));
            (received.time - sent.time).picos().unwrap()
        })
        .collect();
    // Table 5.3 of Emmerich's dissertation has these two values.
    assert_eq!(Vec::from_iter(latencies), [345_600, 358_400]);
}

#[test]
fn a_full_latch_keeps_its_first_stamp() {
    let (lab, mut ports) = open(json!({}), &["sim:10G"]);
    let mut latch = ports[0].latch.take().unwrap();
    latch.start().unwrap();
    assert_eq!(latch.take_sent(), None);
    [7, 8].iter().for_each(|&id| send(&lab, &mut ports[0], &sync_frame(id), Marks::STAMP));
    wait(&lab, 5);
    assert_eq!(latch.take_received().unwrap().sequence, Some(7));
    assert_eq!(latch.take_received(), None);
}

#[test]
fn the_clock_drifts_and_runs_on_through_its_wrap() {
    for name in ["sim:10G", "sim:1G"] {
        let (lab, mut ports) = open(json!({ "ports": [{ "drift_ppm": 35 }] }), &[name]);
        let mut latch = ports[0].latch.take().unwrap();
        latch.start().unwrap();
        // Three hours: at 10 Gbit/s the counter wraps after 2.4.
        let readings = (0..180).map(|_| (wait(&lab, 60_000_000), latch.clock()).1);
        let ppm = (readings.last().unwrap().nanos_f64() / 10_800e9 - 1.0) * 1e6;
        assert!((ppm - 35.0).abs() < 0.1, "{name}: {ppm}");
    }
}

#[test]
fn the_monitor_stamps_word_seven_in_steps_of_28_and_drops_on_the_way_to_its_host() {
    let (lab, mut ports) = open(json!({ "ports": [{ "to": 1 }] }), &["sim:10G", "sim:osnt"]);
    // An all-zero rule, stamps in word seven, and traffic let through.
    for (address, value) in [(0x7500_8020, 0), (0x7900_1050, 7), (0x7500_0000, 0)] {
        lab.access_card(address, Some(value)).unwrap();
    }
    let seen = watch(&lab);
    send(&lab, &mut ports[0], &[0x33; 64], Marks::OWN_FCS);
    for _ in 0..300 {
        send(&lab, &mut ports[0], &[0x22; 60], Marks::NONE);
        wait(&lab, 1_000);
    }
    let stamp = |frame: Vec<u8>| {
        assert_eq!([&frame[..48], &frame[56..]].concat(), [0x22; 52]);
        u64::from_le_bytes(frame[48..56].try_into().unwrap())
    };
    let stamps: Vec<_> = drain(&mut ports[1], 0).into_iter().map(stamp).collect();
    let times: Vec<_> = seen.try_iter().skip(1).map(|(time, _)| time).collect();
    for (&stamp, &time) in stamps.iter().zip(&times) {
        assert_eq!(stamp % 28, 0);
        let error = Time::from_ticks(stamp - stamps[0], 1 << 32) - (time - times[0]);
        assert!(error.abs() < Time::from_nanos(14));
    }
    (0..1_000).for_each(|_| send(&lab, &mut ports[0], &[0x22; 60], Marks::NONE));
    wait(&lab, 2_000);
    let [good, at_mac] = [0x7500_0008, 0x7900_0008].map(|at| lab.access_card(at, None).unwrap());
    assert_eq!((stamps.len(), good, at_mac), (300, 1_300, 1_301));
    assert!(drain(&mut ports[1], 0).len() < 500);
}
