//! Each impairment by itself, with no lab around it.

use gaplab_sim::impair::{Damage, Impairer, Impairment, Outgoing};
use gaplab_timestamping::Time;
use serde_json::{Value, json};

/// The copies that come out for each of 10,000 frames, which are a microsecond apart.
fn impair(impairments: Value, frame: &[u8]) -> Vec<Vec<Outgoing>> {
    let impairments: Vec<Impairment> = serde_json::from_value(impairments).unwrap();
    let mut impairer = Impairer::new(&impairments, 1);
    impairer.start(Time::ZERO);
    (0..10_000).map(|number| impairer.apply(Time::from_micros(number), frame)).collect()
}

fn dropped(impairment: Value) -> Vec<usize> {
    let fates = impair(json!([impairment]), &[0; 60]);
    (0..fates.len()).filter(|&number| fates[number].is_empty()).collect()
}

fn rewritten(changes: &[&str], frame: &[u8]) -> Vec<u8> {
    let changes = changes.iter().map(|change| json!({ "effect": "rewrite", "change": change }));
    impair(changes.collect(), frame).remove(0).remove(0).bytes
}

/// The ones' complement sum, which is all ones over bytes with a right checksum.
fn sum(bytes: &[u8]) -> u32 {
    let words = bytes.chunks(2).map(|word| u32::from(u16::from_be_bytes([word[0], word[1]])));
    (words.sum::<u32>() - 1) % 0xFFFF + 1
}

fn udp_sum(frame: &[u8]) -> u32 {
    sum(&[&frame[26..34], &[0, 17], &frame[38..40], &frame[34..]].concat())
}

fn udp_frame() -> Vec<u8> {
    let ip = [0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 198, 18, 0, 1, 198, 19, 0, 1];
    let udp = [0xC0, 0x20, 0, 9, 0, 26, 0, 0];
    let mut frame = [&[1; 12][..], &[8, 0], &ip, &udp, &[7; 18]].concat();
    for (at, sum) in [(24, sum(&frame[14..34])), (40, udp_sum(&frame))] {
        frame[at..at + 2].copy_from_slice(&(!sum as u16).to_be_bytes());
    }
    frame
}

#[test]
fn loss_strikes_its_share_its_bursts_and_its_windows() {
    assert!((900..1_100).contains(&dropped(json!({ "effect": "drop", "share": 0.1 })).len()));
    let in_bursts = dropped(json!({ "effect": "drop", "share": 0.002, "burst": 20 }));
    assert!(in_bursts.len() > 100);
    assert!(in_bursts.chunks_exact(20).all(|burst| burst[19] == burst[0] + 19));
    assert_eq!(dropped(json!({ "effect": "drop", "frames": [5, 7] })), [5, 6]);
    assert_eq!(dropped(json!({ "effect": "drop", "during_ns": [1_500, 4_000] })), [2, 3]);
}

#[test]
fn a_delay_keeps_the_order_unless_it_may_reorder() {
    for reorders in [false, true] {
        let delay =
            json!({ "effect": "delay", "delay_ns": 1e6, "jitter_ns": 5e3, "reorders": reorders });
        let due = Vec::from_iter(impair(json!([delay]), &[0; 60]).iter().map(|all| all[0].due));
        assert_eq!(due.is_sorted(), !reorders);
        let mut delays = due.iter().zip(0..).map(|(due, micros)| due.nanos() / 1_000 - micros);
        assert!(delays.all(|micros| (1_000..1_005).contains(&micros)));
    }
}

#[test]
fn a_duplicate_follows_its_original() {
    let copies = impair(json!([{ "effect": "duplicate", "after_ns": 300 }]), &[0; 60]).remove(1);
    assert_eq!(Vec::from_iter(copies.iter().map(|copy| copy.due.nanos())), [1_000, 1_300]);
}

#[test]
fn damage_is_what_it_says_and_reaches_every_bit() {
    let mut is_reached = [false; 8 * 60];
    for mut copy in impair(json!([{ "effect": "flip-bit" }]), &[0; 60]).concat() {
        let Some(Damage::Flipped { bit }) = copy.damage else { panic!("no bit was flipped") };
        copy.bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(copy.bytes, [0; 60]);
        is_reached[bit] = true;
    }
    assert!(!is_reached.contains(&false));
    for copy in impair(json!([{ "effect": "truncate" }]), &[0; 100]).concat() {
        assert!((60..100).contains(&copy.bytes.len()));
        assert_eq!(copy.damage, Some(Damage::Truncated { bytes: 100 - copy.bytes.len() }));
    }
}

#[test]
fn a_router_with_nat_leaves_the_checksums_right() {
    let frame = rewritten(&["push-vlan", "ttl", "nat", "macs", "pop-vlan"], &udp_frame());
    assert_eq!((frame[0], frame[22], &frame[26..30]), (2, 63, &[203, 0, 113, 7][..]));
    assert_ne!(frame[34..36], udp_frame()[34..36]);
    assert_eq!((sum(&frame[14..34]), udp_sum(&frame)), (0xFFFF, 0xFFFF));
    assert_eq!(rewritten(&["push-vlan"], &udp_frame())[12..18], [0x81, 0, 0, 42, 8, 0]);
}
