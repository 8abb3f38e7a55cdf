"""Stamps that cards and switches put into frames."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest
from capture_files import (
    PLAIN,
    SIGNATURE,
    START,
    SUME_TICK_NS,
    analyze,
    in_word,
    metamako,
    noted,
    numbered,
    overwritten,
    with_fcs,
)
from support import CHECKOUT, HERE, probe_frame, tshark, write_pcap

import gaplab
from gaplab.analysis.statistics.survey import survey
from gaplab.analysis.store.expected import Expected
from gaplab.schema.patterns import Pattern

GAP, DELAY = 28 * 153, 28 * 300
GAP_NS, DELAY_NS = (round(float(units * SUME_TICK_NS), 3) for units in (GAP, DELAY))
ARRIVALS = [n for n in range(60) if n not in (10, 11, 30)]


def departure(number):
    return 28 * 10**10 + GAP * number


def at_host(frames):
    """The host takes a frame every 4 µs, whenever it came."""
    return [(START + 4000 * place, frame) for place, frame in enumerate(frames)]


def generated(number, tx, rx, signature):
    frame = in_word(bytes(120), tx, departure(number))
    if signature:
        frame = in_word(frame, signature, SIGNATURE + struct.pack("<I", 500 + number))
    return in_word(frame, rx, departure(number) + DELAY)


@pytest.mark.parametrize("told", [True, False])
@pytest.mark.parametrize(("tx", "rx", "signature"), [(6, 7, 5), (10, 7, 11), (6, 7, 7), (9, 3, 0)])
def test_sume_with_the_signature_before_after_overwritten_or_absent(tx, rx, signature, told):
    option = f"osnt-sume:rx={rx},tx={tx}"
    frames = [generated(number, tx, rx, signature) for number in ARRIVALS]
    result = analyze(at_host(frames), stamps=option if told else None)
    assert (result.stamps, result.latency_ns.min, result.latency_ns.max) == (
        option,
        DELAY_NS,
        DELAY_NS,
    )
    assert result.gaps_ns.p50 == GAP_NS
    if signature in (0, rx):
        assert result.lost is None
        assert noted(result, "passes for a long gap")
    else:
        assert (result.lost, result.gaps_left_out, result.gaps_ns.max) == (3, 5, GAP_NS)


def test_probes_with_the_card_s_stamp_give_gaps_between_consecutive_numbers_and_no_latency():
    frames = [in_word(probe_frame(n, START), 7, departure(n)) for n in ARRIVALS]
    # The host's own frames never pass the card's stamper.
    frames[20:20] = [PLAIN, bytes(range(60))]
    result = analyze(at_host(frames), rate="1Mpps")
    assert (result.stamps, result.lost, result.latency_ns) == ("osnt-sume:rx=7", 3, None)
    assert (result.gaps_ns.count, result.gaps_ns.max, result.packets) == (54, GAP_NS, 59)
    assert result.mse_ns2 == pytest.approx((GAP_NS - 1000) ** 2)
    assert result.mse_floor_ns2 == pytest.approx(6.5193**2 / 6, rel=1e-4)
    assert noted(result, "2 packets lack the timestamp")
    series = survey(
        Path("c.pcap"), Expected(Pattern.parse("cbr"), 1e6), stamps="osnt-sume:rx=7"
    ).series
    assert (series.gaps_ns, series.has_departures) == (result.gaps_ns, False)


def test_another_generator_s_numbers_tell_drops_from_gaps():
    packets = at_host(in_word(numbered(n), 7, departure(n)) for n in ARRIVALS)
    assert noted(analyze(packets), "--id 42:u32le")
    result = analyze(packets, id="42:u32le")
    assert (result.lost, result.gaps_ns.max) == (3, GAP_NS)


def test_the_floor_is_what_rounding_gives_a_perfect_sender():
    errors = []
    for gap_ns in 1000 + np.random.default_rng(1).uniform(0, 6.52, 60):
        steps = (10**6 + n * gap_ns / (28 * SUME_TICK_NS) for n in range(200))
        result = analyze(at_host(in_word(PLAIN, 7, 28 * int(n)) for n in steps), rate=1e9 / gap_ns)
        errors.append(result.mse_ns2)
    assert np.mean(errors) == pytest.approx(result.mse_floor_ns2, rel=0.15)


def test_the_simulated_card_s_capture_opens_in_tshark_and_is_labelled():
    file = CHECKOUT / "analysis/notebooks/osnt-simulated.pcap.gz"
    result = gaplab.analyze(file)
    assert (result.source, result.stamps) == ("simulated", "osnt-sume:rx=7")
    assert result.packets == len(tshark(file, "udp.port"))
    assert result.packets + result.lost in range(2495, 2501)
    assert gaplab.analyze(file, all_packets=True).source == "simulated"
    assert gaplab.analyze(file, stamps="file").latency_ns is None


@pytest.mark.parametrize(
    ("stamps", "words"),
    [
        ("osnt-sume:rx=6", "try --stamps osnt-sume:rx=7"),
        ("osnt-sume:rx=7,tx=4", "no rising OSNT timestamp in word 4"),
        ("osnt-sume:rx=7,tx=7", "one word"),
        ("osnt-sume:rx=7.5", "whole number"),
        ("osnt-sume:position=7", "write --stamps osnt-sume:rx=N,tx=N"),
        ("osnt-plus", "bytes 0 to 7"),
        ("osnt-10g:tx=3", "no signature"),
        ("metamako", "no metamako trailer"),
        ("dag", "choose --stamps from"),
    ],
)
def test_stamps_that_are_not_there_are_refused(stamps, words):
    with pytest.raises(gaplab.InputError, match=words):
        analyze(at_host(in_word(PLAIN, 7, departure(n)) for n in range(20)), stamps=stamps)


def test_a_stamp_of_departure_alone_is_not_taken_for_the_arrival():
    frames = (in_word(generated(n, 6, 7, 5), 7, 0) for n in range(20))
    write_pcap("c.pcap", at_host(frames))
    assert "--stamps osnt-sume:tx=6" in HERE.refusal("analyze c.pcap")


def test_ordinary_traffic_is_not_taken_for_stamps():
    random = np.random.default_rng(1)
    for count in [2, 4, 5, 9, 300] * 40:
        assert analyze(at_host(random.bytes(200) for _ in range(count))).stamps is None
    for start, queueing in [(28, 0), (START // 28 * 28, 900)]:
        sent = [start + 2800 * n for n in range(50)]
        lookalikes = [(at + 500 + queueing * n, probe_frame(n, at)) for n, at in enumerate(sent)]
        assert analyze(lookalikes).latency_ns.min == 500


def test_plus_counts_cycles_in_the_first_eight_bytes():
    frames = [in_word(PLAIN, 1, 10**9 + 250 * n + n % 2) for n in range(50)]
    assert noted(analyze(at_host(frames)), "try --stamps osnt-plus")
    for stamps, gaps in [("osnt-plus", (996, 1004)), ("osnt-plus:mhz=200", (1245, 1255))]:
        result = analyze(at_host(frames), stamps=stamps)
        assert (result.gaps_ns.min, result.gaps_ns.max) == gaps
    with_own = analyze(at_host([bytes(range(60)), *frames]), stamps="osnt-plus")
    assert with_own.rate_pps == pytest.approx(1e6, rel=1e-4)
    in_step = analyze([(START + 1000 * n, frame) for n, frame in enumerate(frames)])
    assert (in_step.stamps, in_step.gaps_ns.max, in_step.resolution_ns) == ("osnt-plus", 1004, 4)


def test_netfpga_10g_has_its_stamps_in_the_headers_on_a_coarser_grid():
    ticks = [32 * (10**9 + 134 * n) for n in range(40)]
    sent = [SIGNATURE + struct.pack(">IQ", n, tick - 2**14) for n, tick in enumerate(ticks)]
    packets = [
        (int(t * SUME_TICK_NS), overwritten(bytes(80), 56, s))
        for t, s in zip(ticks, sent, strict=True)
    ]
    found = analyze(packets)
    assert (found.stamps, round(found.resolution_ns, 4)) == ("osnt-10g", 7.4506)
    del packets[5]
    later = analyze(packets, stamps="osnt-10g:tx=7")
    assert (later.lost, later.gaps_ns.max) == (1, 999)
    assert later.latency_ns.mean == pytest.approx(float(2**14 * SUME_TICK_NS), abs=0.2)


@pytest.mark.parametrize("new_fcs", [with_fcs, bytes])
@pytest.mark.parametrize("extensions", ["", "8000002100123400"])
def test_metamako_trailers_have_the_times_that_tshark_finds(extensions, new_fcs):
    udp = overwritten(PLAIN, 12, bytes.fromhex("08004500002e000000004011"))
    times = [START + 17 + 672 * n + n % 3 for n in range(20)]
    frames = [metamako(udp, time, 7, bytes.fromhex(extensions)) for time in times]
    frames.insert(3, metamako(udp, START + 1500, port=8))
    result = analyze(at_host(map(new_fcs, frames)), rate="1Gbps")
    assert (result.stamps, result.interfaces) == ("metamako", {66055: 20, 66056: 1})
    assert (list(result.samples("gaps")), result.intended_gap_ns) == (list(np.diff(times)), 672)
    heuristic = ["--enable-heuristic", "metamako_eth"]
    (stamp,), *_ = tshark("c.pcap", "metamako.time", options=heuristic)
    assert re.search(r"2027.*:00\.000000017", stamp)
    assert result.first_time == "1800000000.000000017" + "500" * bool(extensions)


def test_the_x552_s_trailer_and_expcap_s_footer():
    x552 = [PLAIN + struct.pack("<II", 999_999_000 + 100 * n, 5) for n in range(9)]
    assert analyze(at_host(x552), stamps="moonsniff").gaps_ns.max == 100
    picos = [(67_200 * n).to_bytes(5, "little") for n in range(9)]
    footers = [struct.pack("<I5s3B4x", START // 10**9, one, 0, 0, 1) for one in picos]
    result = analyze(at_host(with_fcs(PLAIN) + footer for footer in footers))
    assert (result.stamps, result.gaps_ns.max) == ("expcap", 67.2)
