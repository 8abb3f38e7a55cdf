use std::ops::Range;

use super::*;
use crate::checksum::pseudo_header;

const NOW: Time = Time::from_nanos(1_800_000_000_200_000_000);
const PROBE: Probe = Probe {
    tag: 0x9A34,
    source: Source::Simulated,
    warm_up: false,
    flow: 1_234,
    sequence: 0xFEDC_BA98,
    sent: Some(Time::from_nanos(1_800_000_000_123_456_789)),
};
const TEMPLATES: [&str; 13] = [
    "eth",
    "eth/ipv4",
    "eth/ipv4/udp",
    "eth/ipv4/udp+sum",
    "eth/ipv4/icmp",
    "eth/ipv4/tcp",
    "eth/vlan/ipv4/udp",
    "eth/mpls/ipv4/udp",
    "eth/ipv6/udp+sum",
    "eth/ipv6/icmpv6",
    "eth/mpls/ipv6/udp+sum",
    "eth/vlan/ipv6/tcp",
    "eth/ipv4/vxlan/eth/ipv4/udp",
];

/// A frame that is put together here, header by header.
struct TestFrame {
    bytes: Vec<u8>,
    layers: Vec<(&'static str, usize)>,
    at: usize,
}

impl TestFrame {
    fn new(template: &'static str, tail_len: usize, payload: &[u8]) -> TestFrame {
        let kinds: Vec<_> = template.split('/').collect();
        let (mut bytes, mut layers) = (Vec::new(), Vec::new());
        for (place, &kind) in kinds.iter().enumerate() {
            let [high, low] = match kinds.get(place + 1).copied().unwrap_or_default() {
                "vlan" => 0x8100u16,
                "mpls" => 0x8847,
                "ipv4" => 0x0800,
                "ipv6" => 0x86DD,
                "udp" | "udp+sum" | "vxlan" => 17,
                "tcp" => 6,
                "icmp" => 1,
                "icmpv6" => 58,
                _ => 0x88FD,
            }
            .to_be_bytes();
            layers.push((kind, bytes.len()));
            bytes.extend(match kind {
                "eth" => [&[2; 12][..], &[high, low]].concat(),
                "vlan" => vec![0, 5, high, low],
                "mpls" => vec![0, 1, 1, 64],
                "ipv4" => vec![69, 0, 0, 0, 0, 0, 64, 0, 64, low, 0, 0, 9, 8, 7, 6, 5, 4, 3, 2],
                "ipv6" => [&[0x60, 0, 0, 0, 0, 0, low, 64][..], &[0x21; 32]].concat(),
                "tcp" => vec![192, 32, 0, 9, 0, 0, 0, 1, 0, 0, 0, 1, 80, 16, 255, 255, 0, 0, 0, 0],
                "icmpv6" => vec![128, 0, 0, 0, 0, 1, 0, 1],
                "icmp" => vec![8, 0, 0, 0, 0, 1, 0, 1],
                "vxlan" => vec![192, 32, 0x12, 0xB5, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 1, 0],
                _ => vec![192, 32, 0, 9, 0, 0, 0, 0],
            });
        }
        let at = if bytes.len() <= START { START } else { bytes.len().max(56) };
        bytes.resize(at + LEN, 0);
        bytes.extend(MOVED_MARK.iter().filter(|_| at != START));
        bytes.extend(payload);
        bytes.resize(bytes.len() + tail_len, 0);
        let mut built = TestFrame { bytes, layers, at };
        PROBE.write(&mut built.bytes, at, Contents::default());
        built.set_lengths_and_checksums();
        built
    }

    /// Sets the lengths and checksums, as a device would that has changed the frame on purpose.
    fn set_lengths_and_checksums(&mut self) {
        let bytes = &mut self.bytes;
        for (place, &(kind, start)) in self.layers.iter().enumerate().rev() {
            let len = bytes.len() - start;
            let mut put_len = |at: usize, len: usize| {
                bytes[at..at + 2].copy_from_slice(&(len as u16).to_be_bytes())
            };
            match kind {
                "ipv4" => put_len(start + 2, len),
                "ipv6" => put_len(start + 4, len - 40),
                "udp" | "udp+sum" | "vxlan" => put_len(start + 4, len),
                _ => {}
            }
            let pseudo = |protocol| {
                let is_ipv6 = self.layers[place - 1].0 == "ipv6";
                let addresses = &bytes[start - if is_ipv6 { 32 } else { 8 }..start];
                sum_of(addresses) + pseudo_header(protocol, len)
            };
            let (at, covered, pseudo) = match kind {
                "ipv4" => (start + 10, 20, 0),
                "udp+sum" => (start + 6, len, pseudo(17)),
                "tcp" => (start + 16, len, pseudo(6)),
                "icmpv6" => (start + 2, len, pseudo(58)),
                "icmp" => (start + 2, len, 0),
                _ => continue,
            };
            bytes[at..at + 2].fill(0);
            let checksum = fold(pseudo + sum_of(&bytes[start..][..covered]));
            bytes[at..at + 2].copy_from_slice(&checksum);
        }
    }

    /// The bytes that a device may rewrite, and that no checksum covers.
    fn is_free(&self, byte: usize) -> bool {
        let free = |(place, &(kind, _)): (usize, &(&str, usize))| -> Vec<Range<usize>> {
            let next = self.layers.get(place + 1).map(|layer| layer.0);
            let is_before_ip = matches!(next, Some("ipv4" | "ipv6"));
            match kind {
                "eth" => vec![0..12, 12..if is_before_ip { 12 } else { 14 }],
                "vlan" => vec![0..1, 1..2],
                "mpls" => vec![0..3, 3..4],
                "ipv6" => vec![0..4, 7..8],
                "udp" => vec![0..2, 2..4],
                "vxlan" => vec![0..4, 8..16],
                _ => vec![],
            }
        };
        self.layers.iter().enumerate().any(|layer| {
            let offset = byte.wrapping_sub(layer.1.1);
            free(layer).iter().any(|range| range.contains(&offset))
        })
    }
}

fn find(view: View) -> Option<(Condition, Probe)> {
    view.find(NOW, |tag| tag == PROBE.tag).map(|found| (found.condition, found.probe))
}

fn found(bytes: &[u8]) -> Option<(Condition, Probe)> {
    find(View::whole(bytes))
}

const INTACT: Option<(Condition, Probe)> = Some((Condition::Intact, PROBE));
const CORRUPT: Option<(Condition, Probe)> =
    Some((Condition::Corrupt, Probe { sent: None, ..PROBE }));

fn all_frames() -> impl Iterator<Item = TestFrame> {
    let tails = [(0, &[][..]), (1, &[]), (70, &[]), (7, b"a script wrote this")];
    TEMPLATES
        .into_iter()
        .flat_map(move |name| tails.map(|(len, text)| TestFrame::new(name, len, text)))
}

#[test]
fn mixing_shows_every_change_of_one_byte() {
    for (byte, change) in itertools::iproduct!(0..8, 1..=255u64) {
        let step = (change << (8 * byte)).wrapping_mul(MIXING_FACTOR) >> 48;
        // A carry from the lower bits may add one.
        assert!(step != 0 && step != 0xFFFF, "byte {byte} by {change}");
    }
}

#[test]
fn every_changed_byte_is_found_and_the_packet_is_still_known() {
    for mut frame in all_frames() {
        assert_eq!(found(&frame.bytes), INTACT, "{:?}", frame.layers);
        for byte in 0..frame.bytes.len() {
            let is_in_probe = (frame.at..frame.at + LEN).contains(&byte);
            // Beside a payload, the zeros before the probe cannot be told from more of it.
            let has_payload = !is_blank(&frame.bytes[frame.at + LEN..]);
            let padding = headers::end(&frame.bytes, frame.bytes.len())..frame.at;
            let is_free = frame.is_free(byte) || has_payload && padding.contains(&byte);
            for change in (1..=255u8).filter(|change| is_in_probe || change.is_power_of_two()) {
                frame.bytes[byte] ^= change;
                let result = found(&frame.bytes);
                let is_right = result == CORRUPT || is_free && result == INTACT;
                assert!(is_right, "{:?}, byte {byte} ^ {change}: {result:?}", frame.layers);
                frame.bytes[byte] ^= change;
            }
        }
    }
}

#[test]
fn an_unknown_protocol_is_no_damage() {
    let mut frame = TestFrame::new("eth/ipv6", 0, &[]);
    // These numbers put the packet's length where UDP has it, and every checksum comes up.
    let first = (frame.bytes.len() as u32 - 54) << 24;
    for sequence in first..first + 200_000 {
        let probe = Probe { sequence, ..PROBE };
        probe.write(&mut frame.bytes, frame.at, Contents::default());
        assert_eq!(found(&frame.bytes), Some((Condition::Intact, probe)));
    }
}

#[test]
fn every_other_length_is_corrupt_with_mended_headers_or_without() {
    for mut frame in all_frames() {
        let whole = frame.bytes.clone();
        for len in (0..whole.len() + 40).filter(|&len| len != whole.len()) {
            frame.bytes = whole.iter().copied().chain([0; 40]).take(len).collect();
            if len < frame.at + LEN {
                assert_eq!(found(&frame.bytes), None);
                continue;
            }
            if len < whole.len() || len > whole.len() + 8 {
                assert_eq!(found(&frame.bytes), CORRUPT, "{:?} as {len}", frame.layers);
            }
            frame.set_lengths_and_checksums();
            assert_eq!(found(&frame.bytes), CORRUPT, "{:?} repaired as {len}", frame.layers);
        }
    }
}

#[test]
fn a_snap_length_and_a_trailer_are_no_damage() {
    for frame in all_frames() {
        let len = frame.bytes.len();
        for snap in frame.at + LEN + 2..len {
            let view = View { bytes: &frame.bytes[..snap], len, is_overwritten: false };
            let (condition, probe) = find(view).unwrap();
            assert!(!condition.is_corrupt() && probe == PROBE, "{:?} at {snap}", frame.layers);
        }
        let with_fcs = [&frame.bytes[..], &crate::ethernet::fcs(&frame.bytes)].concat();
        assert_eq!(found(&with_fcs), INTACT, "{:?}", frame.layers);
    }
}

#[test]
fn rewriting_tags_and_tunnels_are_no_damage() {
    for mut frame in all_frames() {
        for &(_, ip) in frame.layers.iter().filter(|layer| layer.0.starts_with("ip")) {
            [1, 8, 13, 19].into_iter().for_each(|offset| frame.bytes[ip + offset] ^= 0x14);
        }
        frame.set_lengths_and_checksums();
        let (addresses, rest) = frame.bytes.split_at(12);
        let tagged = [addresses, &[0x88, 0xA8, 0, 7, 0x81, 0, 0, 8], rest].concat();
        let mut tunnel = TestFrame::new("eth/ipv4/vxlan", 0, &[]);
        tunnel.bytes.splice(50.., frame.bytes.iter().copied());
        tunnel.set_lengths_and_checksums();
        let mut unknown_tunnel = tunnel.bytes.clone();
        unknown_tunnel[36] = 8;
        for bytes in [&frame.bytes, &tagged, &tunnel.bytes, &unknown_tunnel] {
            assert_eq!(found(bytes), INTACT, "{:?} in {bytes:?}", frame.layers);
        }
    }
    for template in ["eth/vlan/ipv4/udp", "eth/vlan/ipv4", "eth/vlan"] {
        let mut untagged = TestFrame::new(template, 0, &[]).bytes;
        untagged.drain(12..16);
        untagged.resize(untagged.len().max(END), 0);
        assert_eq!(found(&untagged), INTACT, "{template}");
    }
}

#[test]
fn behind_a_tag_no_check_passes_for_the_first_layouts_constant() {
    let mut bytes = TestFrame::new("eth/ipv4/udp", 0, &[]).bytes;
    for sequence in 0..400_000 {
        let probe = Probe { sequence, ..PROBE };
        probe.write(&mut bytes, START, Contents::default());
        let tagged = [&bytes[..12], &[0x81, 0, 0, 8], &bytes[12..]].concat();
        assert_eq!(found(&tagged), Some((Condition::Intact, probe)));
    }
}

#[test]
fn a_damaged_constant_is_found_behind_a_tag_and_no_further_header() {
    let bytes = TestFrame::new("eth", 0, &[]).bytes;
    let mut tagged = [&bytes[..12], &[0x81, 0, 0, 8], &bytes[12..]].concat();
    tagged[START + 4 + CONSTANT_AT] ^= 1;
    assert_eq!(found(&tagged), Some((Condition::Corrupt, Probe { sent: None, ..PROBE })));
}

#[test]
fn a_checksum_that_linux_left_to_the_nic_is_no_damage() {
    let mut bytes = TestFrame::new("eth/ipv4/udp+sum", 0, &[]).bytes;
    let partial = fold(sum_of(&bytes[26..34]) + pseudo_header(17, 26)).map(|byte| !byte);
    bytes[40..42].copy_from_slice(&partial);
    assert_eq!(found(&bytes), INTACT);
}

#[test]
fn under_a_cards_stamp_the_parity_still_finds_damage() {
    let mut bytes = TestFrame::new("eth/ipv4/udp", 0, &[]).bytes;
    bytes[48..56].fill(0);
    let stamped = |bytes: &[u8]| find(View { is_overwritten: true, ..View::whole(bytes) });
    assert_eq!(stamped(&bytes), Some((Condition::PartlyChecked, Probe { sent: None, ..PROBE })));
    for (byte, change) in itertools::iproduct!((START..48).chain(56..END), 1..=255) {
        bytes[byte] ^= change;
        let (condition, probe) = stamped(&bytes).unwrap();
        assert_eq!((condition, probe.tag), (Condition::Unidentified, PROBE.tag));
        bytes[byte] ^= change;
    }
}

#[test]
fn it_is_still_itself_and_checked_in_either_ptp_form() {
    for (form, tail_len) in [(PtpForm::Layer2, 0), (PtpForm::Udp, PTP_UDP_LEN - END)] {
        let mut bytes = TestFrame::new("eth/ipv4/udp", tail_len, &[]).bytes;
        form.disguise(&mut bytes, PROBE.sequence);
        assert!(PtpForm::is_shown_by(&bytes));
        assert_eq!(found(&bytes), INTACT);
        for bit in 8 * START..8 * bytes.len() {
            bytes[bit / 8] ^= 1 << (bit % 8);
            let result = found(&bytes);
            assert!(result == CORRUPT || result.unwrap().0 == Condition::Unidentified, "{bit}");
            bytes[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn a_run_and_a_late_departure_give_the_same_bytes() {
    let (mut run, room) = Run::from(Probe { sent: None, ..PROBE }, Contents::default());
    for step in 0..room as u32 {
        let (flow, tail_len) = (step as u16 * 19, step as usize * 90);
        let mut bytes = run.next(flow, tail_len);
        let timing = bytes[TIMING_AT..].first_chunk_mut().unwrap();
        *timing = with_departure(with_departure(*timing, Some(NOW)), PROBE.sent);
        let probe = Probe { sequence: PROBE.sequence + step, flow, ..PROBE };
        assert_eq!(bytes, probe.changing(Contents::default(), &[], tail_len));
    }
}

#[test]
fn headers_that_were_sent_wrong_are_not_held_against_the_device() {
    let mut bytes = TestFrame::new("eth/ipv4/udp", 9, &[]).bytes;
    bytes[17] += 1;
    bytes[START..].fill(0);
    let contents = Contents::of(&bytes, START);
    PROBE.write(&mut bytes, START, contents);
    assert_eq!(found(&bytes), INTACT);
    assert_eq!(found(&bytes[..END]), CORRUPT);
}

#[test]
fn the_first_layout_is_found_in_place_behind_a_tag_and_moved() {
    let start = [0x98, 0xBA, 0xDC, 0xFE, 0xD2, 0x84];
    let departure = PROBE.sent.unwrap().nanos().to_le_bytes();
    let probe = [&start[..], &departure, &[0x34, 0x9A], &unchecked::CONSTANT].concat();
    let plain = TestFrame::new("eth/ipv4/udp", 0, &[]).bytes;
    let tagged = TestFrame::new("eth/vlan/ipv4/udp", 0, &[]).bytes;
    let expected = Some((Condition::Unchecked, PROBE));
    assert_eq!(found(&[&plain[..START], &probe].concat()), expected);
    assert_eq!(found(&[&tagged[..START + 4], &probe].concat()), expected);
    assert_eq!(found(&[&[0; START + 4][..], &probe].concat()), None);
    for (at, rest) in itertools::iproduct!((52..400).step_by(2), [0, 1, 4, 99]) {
        let headers = unchecked::CONSTANT.repeat(at / 2);
        let frame = [&headers[..], &probe, &MOVED_MARK, &vec![0; rest]].concat();
        assert_eq!(found(&frame), expected, "{at}");
    }
}

#[test]
fn headers_that_pass_for_a_probe_do_not_hide_the_real_one() {
    let mut bytes = TestFrame::new("eth/ipv6", 0, &[]).bytes;
    bytes.splice(54..54, [0; 8]);
    let irregular = Contents { has_payload: true, is_irregular: true };
    PROBE.write(&mut bytes, 64, irregular);
    Probe { tag: 1, ..PROBE }.write(&mut bytes, START, irregular);
    assert_eq!(found(&bytes), INTACT);
}

#[test]
fn foreign_frames_are_not_taken_for_ours() {
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    let plain = TestFrame::new("eth/ipv4/udp", 0, &[]).bytes;
    for count in 0..100_000 {
        let noise = (0..LEN + count % 200).map(|_| random());
        let headers = &plain[..[12, 14, 15, START][count % 4]];
        let frame: Vec<_> = headers.iter().copied().chain(noise).collect();
        assert!(found(&frame).is_none_or(|(_, probe)| probe.tag != PROBE.tag));
    }
    for byte in [0, 0xFF, CONSTANT] {
        assert_eq!(found(&[byte; 200]), None);
    }
}
