"""`latency`, on two taps with known answers."""

import json
from pathlib import Path

import numpy as np
import pytest
from capture_files import PLAIN, START, metamako, noted, numbered, overwritten, write_mscap
from support import HERE, probe_frame, write_pcap

import gaplab

RECORD = np.dtype([("time", "<u8"), ("number", "<u4")])


def latency(before, after, **options):
    return gaplab.latency(write_pcap("a.pcap", before), write_pcap("b.pcap", after), **options)


def taps(frame=probe_frame, delay=lambda n: 700, count=100):
    before = [(START + 1000 * n, frame(n)) for n in range(count)]
    return before, sorted((time + delay(n), one) for n, (time, one) in enumerate(before))


def write_records(file, times, numbers):
    np.rec.fromarrays([times, numbers], dtype=RECORD).tofile(file)


def test_every_packet_is_accounted_for():
    before, after = taps(delay=lambda n: 2500 if n == 50 else 700 + n % 2)
    arp = overwritten(PLAIN, 12, b"\x08\x06")
    after = [
        *after[1:20],
        *after[22:],
        (after[70][0] + 5, after[70][1]),
        (START, probe_frame(9, tag=8)),
    ]
    write_pcap("a.pcap", sorted([*before, (START + 10, arp)]))
    write_pcap("b.pcap", sorted(after))
    result = HERE.gaplab("latency a.pcap b.pcap --offset 710ns")
    counts = {"matched": 97, "lost": 3, "lost_at_ends": 1, "duplicates": 1, "reordered": 1}
    assert result.items() >= (counts | {"unmatched": 1, "negative_latencies": 96}).items()
    assert (result["latency_ns"]["min"], result["latency_ns"]["max"]) == (-10, 1790)
    variation = result["ipdv_ns"]
    assert (variation["count"], variation["min"], variation["max"]) == (95, -1799, 1799)


def test_statistics_match_numpy_s_for_more_packets_than_are_held_at_once():
    random, count = np.random.default_rng(1), 5_000_000
    sent = 2**33 + 100 * np.arange(count)
    delays = 5000 + random.exponential(300, count).astype(int)
    kept = random.random(count) > 0.01
    # An outage that is longer than the matcher's memory.
    kept[1_000_000:3_300_000] = False
    order = np.argsort((sent + delays)[kept], kind="stable")
    write_records("pre.mscap", sent, np.arange(count))
    write_records("post.mscap", (sent + delays)[kept][order], np.flatnonzero(kept)[order])
    result = gaplab.latency("pre.mscap", "post.mscap", quiet=True)
    assert (result.lost, result.unmatched) == ((~kept).sum(), 0)
    assert result.reordered == (order < np.maximum.accumulate(order)).sum()
    assert np.array_equal(result.samples("latency"), delays[kept])
    assert result.latency_ns.p99_99 == np.quantile(delays[kept], 0.9999, method="inverted_cdf")
    assert np.array_equal(result.samples("ipdv"), np.sort(np.diff(delays)[kept[1:] & kept[:-1]]))


@pytest.mark.parametrize("first_ns", [100, 2**32 - 300])
def test_moonsniff_s_times_wrap(first_ns):
    sent = first_ns + 10**8 * np.arange(200)
    write_records("pre.mscap", sent % 2**32, np.arange(200))
    write_records("post.mscap", (sent + 900) % 2**32, np.arange(200))
    found = gaplab.latency("pre.mscap", "post.mscap").latency_ns
    assert (found.count, found.min, found.max) == (200, 900, 900)
    gaps = gaplab.analyze("pre.mscap").gaps_ns
    assert (gaps.count, gaps.min, gaps.max) == (199, 1e8, 1e8)


def test_foreign_packets_in_an_mscap_file_are_neither_lost_nor_gaps():
    records = [(1000 * n, n) for n in range(1, 50)]
    write_mscap("post.mscap", [(time + 5, number) for time, number in records])
    records.insert(20, (20_500, 0x7ACE_0001))
    write_mscap("pre.mscap", records)
    result, alone = gaplab.latency("pre.mscap", "post.mscap"), gaplab.analyze("pre.mscap")
    assert (result.lost, alone.lost, alone.gaps_ns.min) == (0, 0, 1000)
    assert noted(result, "1 packets at the first tap are no part")


@pytest.mark.parametrize(("id", "layout"), [("42:u32be", ">I"), ("42:U64LE", "<Q")])
def test_identifiers_need_not_count_up(id, layout):
    result = latency(*taps(lambda n: numbered(n * 2_654_435_761 % 2**32, layout)), id=id)
    assert (result.matched, result.latency_ns.max, result.reordered) == (100, 700, 0)


def test_a_short_identifier_that_wraps_is_matched_with_the_nearest():
    before, after = taps(lambda n: numbered(n % 2**16, ">H"), lambda n: -40, count=140_000)
    del after[70_000]
    result = latency(before, after, id="42:u16be")
    assert (result.lost, result.duplicates, result.latency_ns.min, result.latency_ns.max) == (
        1,
        0,
        -40,
        -40,
    )
    assert noted(result, "come round again after 65.54 ms")
    assert gaplab.analyze("b.pcap", id="42:u16be").lost == 1


def test_both_taps_may_be_ports_of_one_capture():
    frames = [
        metamako(numbered(n), START + 1000 * n + 450 * port, port)
        for n in range(30)
        for port in (0, 1)
    ]
    write_pcap("c.pcap", [(START, frame) for frame in frames])
    line = "latency c.pcap c.pcap --id 42:u32le"
    assert "--before-interface" in HERE.refusal(line)
    found = HERE.gaplab(f"{line} --before-interface 66048 --after-interface 66049")["latency_ns"]
    assert (found["count"], found["max"]) == (30, 450)


def test_the_cable_calibration_is_taken_off_with_its_uncertainty():
    Path("cables.csv").write_text("length_m,latency_ns\n1,305\n10,350\n20,400\n")
    fit = HERE.gaplab("calibrate cables cables.csv")
    Path("cables.json").write_text(json.dumps(fit))
    raw = latency(*taps())
    result = HERE.gaplab("latency a.pcap b.pcap --calibration cables.json --cable 2m --cable 4")
    assert result["latency_ns"]["p50"] == pytest.approx(700 - 300 - 6 * 5)
    low, high = result["latency_intervals_ns"]["p50"]
    assert high - low == pytest.approx(2 * result["offset_uncertainty_ns"])
    assert result["offset_uncertainty_ns"] > fit["offset_ns"]["uncertainty"]
    assert (raw.latency_intervals_ns["p50"], noted(raw, "not calibrated")) == ((700, 700), True)
    direct = latency(*taps(), calibration=gaplab.calibrate_cables("cables.csv"), cable=6)
    assert direct.offset_ns == result["offset_ns"]
    assert latency(*taps(), offset="0.3 ± 0.004 us").latency_intervals_ns["mean"] == (396, 404)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "try --id 42:u32le"),
        ({"id": "20:u32le"}, "the same identifier: try --id 42:u32le"),
        ({"id": "99:u32le"}, "reaches to the field"),
        ({"id": "42"}, "is no identifier"),
        ({"id": "42:u32le", "cable": "2m"}, "add --calibration"),
        ({"id": "42:u32le", "calibration": "a.pcap"}, "is no calibration"),
        ({"id": "42:u32le", "after_interface": 3}, "other interfaces"),
    ],
)
def test_what_cannot_be_matched_is_refused(options, words):
    with pytest.raises(gaplab.InputError, match=words):
        latency(*taps(numbered), **options)


def test_taps_with_nothing_in_common_give_no_number():
    before, after = taps()
    with pytest.raises(gaplab.InputError, match=r"No packet of b\.pcap is in a\.pcap"):
        latency(before[:50], after[50:])
    assert noted(latency(after, before), "check the files' order")
