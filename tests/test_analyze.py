"""`analyze`, on captures with known answers."""

import gzip
import json
import os
import pickle
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from capture_files import (
    PLAIN,
    START,
    analyze,
    in_word,
    metamako,
    noted,
    write_erf,
    write_mscap,
    write_pcapng,
)
from support import (
    GAPLAB,
    HERE,
    finished,
    output_of,
    probe_frame,
    require,
    tshark,
    wait_for_line,
    write_pcap,
)

import gaplab


def zstd(data):
    require("zstd")
    return subprocess.run("zstd", input=data, capture_output=True, check=True).stdout


def test_statistics_match_numpy_s():
    gaps = np.random.default_rng(1).integers(100, 50_000, 100_001)
    times = START + np.concatenate([[0], gaps.cumsum()])
    write_pcap("c.pcap", [(int(time), PLAIN) for time in times])
    result = HERE.gaplab("analyze c.pcap --rate 40kpps")
    ranked = np.sort(gaps)
    ranks = {"p50": 50_001, "p90": 90_001, "p99": 99_001, "p99.9": 99_901, "p99.99": 99_991}
    expected = {name: ranked[rank - 1] for name, rank in (ranks | {"p99.999": 100_000}).items()}
    expected |= {"count": len(gaps), "min": gaps.min(), "max": gaps.max()}
    expected |= {"mean": gaps.mean(), "std": gaps.std(ddof=1)}
    assert result["gaps_ns"] == pytest.approx(expected, rel=1e-12)
    assert result["mse_ns2"] == pytest.approx(((gaps - 25_000.0) ** 2).mean())
    assert result["rate_error"] == pytest.approx(25_000 / gaps.mean() - 1)
    assert (result["packets"], result["micro_bursts"]) == (100_002, (gaps < 12_500).sum())
    assert "latency_ns" not in result


def test_every_packet_is_accounted_for_and_broken_gaps_are_left_out():
    arrivals = [0, 1, 2, 4, 5, 5, 7, 6, 8, 9]
    packets = [(START + 1000 * n + 300, probe_frame(n, START + 1000 * n)) for n in arrivals]
    packets.insert(2, (START + 1500, PLAIN))
    packets.insert(3, (START + 1600, probe_frame(2, tag=99)))
    result = analyze(packets, rate="1Mpps", offset="310ns")
    assert (result.packets, result.lost, result.duplicates, result.reordered) == (12, 1, 1, 1)
    assert (result.gaps_ns.count, result.gaps_left_out, result.mse_ns2) == (4, 5, 0)
    assert (result.latency_ns.count, result.latency_ns.max) == (9, -10)
    assert result.negative_latencies == 9
    assert (result.ipdv_ns.count, result.ipdv_ns.max) == (4, 0)


def test_stamps_of_two_clocks_give_no_latency():
    result = analyze([(START + n, probe_frame(n, sent_ns=n)) for n in range(5)])
    assert result.latency_ns is None
    assert any("another clock" in note for note in result.notes)


def test_a_random_pattern_without_its_seed_gets_only_a_distance():
    times = START + np.random.default_rng(2).exponential(1e4, 20_000).cumsum().astype(int)
    poisson = analyze([(int(t), PLAIN) for t in times], rate="100kpps", pattern="poisson", seed=1)
    even = analyze([(10_000 * n, PLAIN) for n in range(99)], rate="100kpps", pattern="poisson")
    assert poisson.mse_ns2 is None
    assert poisson.distance < 0.015
    assert even.distance == pytest.approx(1 - 1 / np.e, abs=0.005)


def test_a_bit_rate_takes_the_capture_s_frame_size():
    packets = [(672 * n, PLAIN) for n in range(9)]
    assert analyze(packets, rate="1Gbps").mse_ns2 == 0
    assert analyze(packets, rate="10%", link_speed="10Gbps").mse_ns2 == 0


def test_all_spellings_of_a_capture_agree():
    require("editcap")
    packets = [(START + n * n * 1000, PLAIN) for n in range(50)]
    expected = analyze(packets).gaps_ns
    output_of("editcap", "-F", "pcapng", "c.pcap", "c.pcapng")
    big, coarse = write_pcap("b.pcap", packets, ">"), write_pcap("u.pcap", packets, tick_ns=1000)
    for file in ("c.pcapng", big, coarse):
        assert gaplab.analyze(file).gaps_ns == expected


def test_erf_gives_the_probes_that_tshark_finds_and_leaves_out_what_the_card_flags():
    packets = [(START + 1000 * n + 300, probe_frame(n, START + 1000 * n)) for n in range(9)]
    packets[4] += (0x10,)
    result = gaplab.analyze(write_erf("c.erf", packets))
    rows = tshark("c.erf", "frame.time_epoch", "erf.flags.rxe")
    good = [int(time.replace(".", "")) for time, error in rows if error == "0"]
    assert (result.analyzed, result.lost) == (len(good), 1)
    assert result.time_series("latency")[0] == pytest.approx(np.subtract(good, good[0]), abs=0.5)
    assert result.latency_ns.mean == pytest.approx(300, abs=0.2)


def test_a_frame_with_a_bad_fcs_is_left_out():
    gaplab.send("sim:10G", rate="1Mpps", count=9000, record="wire.pcap", quiet=True)
    data = np.fromfile("wire.pcap", np.uint8)
    data[24 + 80 * np.array([5, 6, 8000]) + 16 + 30] ^= 1
    data.tofile("wire.pcap")
    checked = tshark("wire.pcap", "eth.fcs.status", options=["-o", "eth.check_fcs:TRUE"])
    for options in ({}, {"id": "42:u32le"}):
        result = gaplab.analyze("wire.pcap", **options)
        assert result.lost == 9000 - result.analyzed == checked.count(["0"]) == 3


def test_a_result_can_travel_and_notices_when_its_file_has_changed():
    result = pickle.loads(pickle.dumps(analyze([(n * n, PLAIN) for n in range(4)], rate=5e8)))
    assert list(result.samples("gaps")) == [1, 3, 5]
    assert list(result.samples("gap_errors")) == [-1, 1, 3]
    write_pcap("c.pcap", [(n, PLAIN) for n in range(9)])
    with pytest.raises(gaplab.InputError, match="no longer holds"):
        result.samples("gaps")


def test_a_clock_that_is_set_midway_spoils_no_gap():
    result = analyze([(start + 100 * n, PLAIN) for start in (0, START) for n in range(20)])
    assert (result.gaps_ns.max, result.gaps_left_out, noted(result, "leaps")) == (100, 1, True)


def test_two_interfaces_are_not_mixed():
    require("mergecap")
    write_pcap("a.pcap", [(START + 1000 * n, PLAIN) for n in range(50)])
    write_pcap("b.pcap", [(START + 1700 * n + 1, PLAIN) for n in range(20)])
    output_of("mergecap", "-I", "none", "-w", "both.pcapng", "a.pcap", "b.pcap")
    for interface, gap in [(None, 1000), (1, 1700)]:
        gaps = gaplab.analyze("both.pcapng", interface=interface).gaps_ns
        assert (gaps.min, gaps.max) == (gap, gap)


def test_a_cut_capture_gives_what_it_holds_and_says_so():
    file = write_pcap(Path("c.pcap"), [(n, PLAIN) for n in range(4)])
    file.write_bytes(file.read_bytes()[:-1])
    result = gaplab.analyze(file)
    assert result.packets == 3
    assert "middle of a packet" in result.notes[0]


@pytest.mark.parametrize(("keep", "words"), [(0, "is empty"), (24, "no whole"), (50, "no whole")])
def test_a_file_with_no_whole_packet_is_wrong_input(keep, words):
    file = write_pcap(Path("c.pcap"), [(0, PLAIN)])
    file.write_bytes(file.read_bytes()[:keep])
    assert words in HERE.refusal("analyze c.pcap")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("code", "tick_ns"), [(3, 1e6), (12, 0.001), (0x80 | 20, 1e9 / 2**20)])
def test_pcapng_in_any_order_and_resolution(order, code, tick_ns):
    result = gaplab.analyze(
        write_pcapng("c.pcapng", [10**12, 10**12 + 4096], code, order, dropped=7)
    )
    assert (result.gaps_ns.max, result.resolution_ns) == pytest.approx((4096 * tick_ns, tick_ns))
    assert noted(result, "dropped 7 packets")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd])
def test_a_packed_file_and_a_pipe_give_the_same(pack):
    expected = analyze([(START + n * n, PLAIN) for n in range(9000)]).to_dict()["gaps_ns"]
    whole = Path("c.pcap").read_bytes()
    # Two streams, one after the other, are one file.
    packed = pack(whole[:5000]) + pack(whole[5000:])
    Path("packed").write_bytes(packed)
    piped = subprocess.run([GAPLAB, "analyze", "-", "--json"], input=packed, capture_output=True)
    assert (
        json.loads(piped.stdout)["gaps_ns"] == HERE.gaplab("analyze packed")["gaps_ns"] == expected
    )
    Path("cut").write_bytes(packed[: len(packed) * 3 // 4])
    cut = gaplab.analyze("cut")
    assert 3000 < cut.packets < 9000
    assert noted(cut, "middle of a packet")


def test_ctrl_c_on_a_pipe_that_stays_open_gives_what_came():
    whole = write_pcap(Path("c.pcap"), [(START + n, PLAIN) for n in range(40_000)]).read_bytes()
    os.mkfifo("pipe")
    process = HERE.start("analyze pipe")
    with Path("pipe").open("wb", buffering=0) as pipe:
        pipe.write(whole)
        wait_for_line(process.stderr, "Reading pipe")
        process.send_signal(signal.SIGINT)
        result = finished(process)
    assert result["packets"] == 40_000
    assert "interrupted" in result["notes"][-1]


def test_times_that_are_too_coarse_are_pointed_out():
    require("editcap")
    write_pcap("u.pcap", [(START + 672 * n + n % 5 * 300, PLAIN) for n in range(99)], tick_ns=1000)
    output_of("editcap", "-F", "nsecpcap", "u.pcap", "converted.pcap")
    for file in ("u.pcap", "converted.pcap"):
        result = gaplab.analyze(file, rate="1Gbps")
        assert noted(result, "too coarse")
        assert result.mse_floor_ns2 == pytest.approx(1e6 / 6)
    fine = [(START + 100 * n, PLAIN) for n in range(9)]
    assert not noted(analyze(fine), "coarse")
    assert noted(analyze(fine, resolution="6.4ns"), "coarse")


def test_a_damaged_file_of_any_format_gives_a_result_or_a_message():
    frames = [metamako(in_word(probe_frame(n), 7, 2800 * (n + 1)), START + n) for n in range(12)]
    write_pcap("c.pcap", [(START + n, frame) for n, frame in enumerate(frames)])
    write_erf("c.erf", list(enumerate(frames)))
    write_mscap("c.mscap", [(1000 * n, n) for n in range(40)])
    Path("c.csv").write_text("latency_us,count\n" + "".join(f"{n}.5,{n}\n" for n in range(30)))
    Path("c.log").write_text("INFO: Packet no: 0 delta: 0x1c (28) 6.0 nsec\n" * 20)
    random, results = np.random.default_rng(1), 0
    for name in ["c.pcap", "c.erf", "c.mscap", "c.csv", "c.log"] * 120:
        data = np.fromfile(name, np.uint8)
        data[random.integers(0, len(data), 4)] = random.choice([*b"\0\xff\x80 \n,-e9"], 4)
        data.tofile(file := f"damaged-{name}")
        stamps = random.choice([None, "metamako", "file"]) if name == "c.pcap" else None
        try:
            json.dumps(gaplab.analyze(file, rate="1Mpps", stamps=stamps).to_dict(), allow_nan=False)
            results += 1
        except gaplab.InputError as error:
            assert "reader failed" not in str(error)
    assert 300 < results < 600
