"""`analyze`, on captures with known answers."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import HERE, output_of, probe_frame, require, shared_data, tshark, write_pcap

import gaplab

START = 1_800_000_000_000_000_000
PLAIN = bytes(60)


def analyze(packets, **options):
    return gaplab.analyze(write_pcap(Path("c.pcap"), packets), **options)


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


@pytest.mark.parametrize(("keep", "words"), [(0, "not a pcap"), (24, "no whole"), (50, "no whole")])
def test_a_file_with_no_whole_packet_is_wrong_input(keep, words):
    file = write_pcap(Path("c.pcap"), [(0, PLAIN)])
    file.write_bytes(file.read_bytes()[:keep])
    assert words in HERE.refusal("analyze c.pcap")


def test_pcapng_files_have_the_counts_that_capinfos_finds():
    require("capinfos")
    for file in sorted(shared_data("pcapng").glob("*.pcapng")):
        count = int(re.search(r"packets:\s+(\d+)", output_of("capinfos", "-cM", file))[1])
        if count:
            assert gaplab.analyze(file).packets == count, file
        else:
            with pytest.raises(gaplab.InputError, match="no whole packet"):
                gaplab.analyze(file)


def test_a_hardware_capture_has_the_gaps_that_tshark_finds():
    file = shared_data("moonsniff/first16000-pre.pcap")
    gaps = [round(float(delta) * 1e9) for (delta,) in tshark(file, "frame.time_delta")[1:]]
    found = gaplab.analyze(file).gaps_ns
    assert (found.min, found.p50, found.max) == (min(gaps), sorted(gaps)[7999], max(gaps))


def test_the_report_treats_a_file_s_name_as_text():
    name = "<b>$x_{$.pcap"
    write_pcap(name, [(START + 1000 * n + n % 3, probe_frame(n, START)) for n in range(99)])
    HERE.gaplab("analyze --rate 1Mpps --out out", name)
    page = Path("out/report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert len(list(Path("out/figures").iterdir())) == 2 * 4
