"""Every right answer that is known about other people's captures, histograms and logs."""

import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from capture_files import SUME_TICK_NS, noted
from support import HERE, output_of, require, shared_data, tshark

import gaplab


def sume(name="latency_dump.pcap"):
    return shared_data(f"osnt-sume/{name}")


@pytest.mark.parametrize("stamps", [None, "osnt-sume:rx=3,tx=2", "OSNT-SUME: tx=2, rx=3", "sume"])
def test_the_sume_capture_has_the_latencies_that_osnt_found(stamps):
    result = gaplab.analyze(sume(), stamps=stamps)
    floored = np.floor(result.samples("latency"))
    assert (result.packets, result.lost, result.duplicates, result.reordered) == (100, 0, 0, 0)
    assert list(floored[:3]) == [31220, 21161, 16787]
    assert (floored.min(), floored.max(), floored.mean()) == (14772, 31220, 18267.85)
    assert (int(result.latency_ns.min), int(result.latency_ns.max)) == (14772, 31220)
    assert result.resolution_ns == pytest.approx(6.5193, abs=1e-4)


def test_the_sume_capture_s_counter_runs_from_16735_to_16834():
    whole, record = sume().read_bytes(), 16 + 1044
    ends = [whole[24 + n * record :][:record] for n in (0, 99)]
    assert [int.from_bytes(one[20:24], "little") for one in ends] == [16735, 16834]
    Path("ends.pcap").write_bytes(whole[:24] + b"".join(ends))
    assert gaplab.analyze("ends.pcap", stamps="osnt-sume:rx=3,tx=2").lost == 98


def test_the_bins_of_a_sume_capture_lie_between_the_card_s_steps():
    edges, _ = gaplab.analyze(sume()).histogram("latency").binned(14_000, 23_000)
    assert edges / float(28 * SUME_TICK_NS) % 1 == pytest.approx(0.5, abs=0.01)


def test_the_sume_generator_s_gaps():
    gaps = gaplab.analyze(sume(), stamps="osnt-sume:tx=2", rate="1kpps")
    units = Counter(round(gap / SUME_TICK_NS) for gap in gaps.samples("gaps"))
    assert units == {4294836: 18, 4294864: 65, 4294892: 16}
    assert gaps.rate_error == pytest.approx(24.2e-6, abs=0.1e-6)


def test_the_host_s_times_are_used_only_when_asked_for():
    card, host = (HERE.gaplab(f"analyze {options}", sume()) for options in ("", "--stamps file"))
    deltas = [round(float(delta) * 1e9) for (delta,) in tshark(sume(), "frame.time_delta")[1:]]
    assert (host["gaps_ns"]["min"], host["gaps_ns"]["max"]) == (min(deltas), max(deltas))
    assert card["gaps_ns"]["min"] == pytest.approx(989_916.7, abs=0.1)
    assert "--stamps osnt-sume:rx=3,tx=2" in card["notes"][0]


@pytest.mark.parametrize(("name", "count"), [("5_1024_num_1", 100), ("0_1024_num_0", 300)])
def test_an_osnt_log_gives_its_own_latencies_and_a_right_mean(name, count):
    log = sume(f"tcpdump_{name}")
    *each, average = map(float, re.findall(r"([\d.]+) nsec", log.read_text()))
    result = gaplab.analyze(log)
    assert list(np.floor(result.samples("latency"))) == each
    assert result.packets == count
    assert result.latency_ns.mean == pytest.approx(average * (count + 1) / count, abs=1)


def test_the_log_and_the_capture_of_one_run_agree():
    assert (
        gaplab.analyze(sume("tcpdump_5_1024_num_1")).latency_ns == gaplab.analyze(sume()).latency_ns
    )


def taps():
    return [shared_data(f"moonsniff/first16000-{side}.pcap") for side in ("pre", "post")]


def test_the_latency_of_a_snort_forwarder():
    result = HERE.gaplab("latency --id 42:u32le", *taps())
    right = {"count": 16000, "min": 60925, "p50": 66774, "p90": 77774, "p99": 100225}
    assert result["latency_ns"].items() >= (right | {"p99.9": 550762, "max": 1927337}).items()
    assert (result["lost"], result["duplicates"], result["reordered"]) == (0, 0, 0)
    assert result["rate_pps"] == pytest.approx(10_000, rel=0.001)
    assert "--id 42:u32le" in HERE.refusal("latency", *taps())


def test_a_hardware_capture_has_the_gaps_that_tshark_finds():
    gaps = [round(float(delta) * 1e9) for (delta,) in tshark(taps()[0], "frame.time_delta")[1:]]
    assert list(gaplab.analyze(taps()[0]).samples("gaps")) == gaps


@pytest.mark.parametrize(
    ("run", "right"),
    [
        ("00", (1152, 83033.3, 5000.3)),
        ("01", (2172, 64083.8, 3917.8)),
        ("02", (132495, 38439.5, 365.5)),
    ],
)
def test_moongen_s_histograms(run, right):
    result = gaplab.analyze(shared_data(f"moongen/histogram_run{run}.csv"))
    found = result.latency_ns
    assert (found.count, round(found.mean, 1), round(found.std, 1)) == right
    printed = shared_data(f"moongen/loadgen_run{run}.stdout").read_text()
    quartiles = re.search(r"Quartiles: ([\d./]+)", printed)[1].split("/")
    ranked = result.samples("latency")
    assert [ranked[-(-found.count * n // 4)] for n in (1, 2, 3)] == [*map(float, quartiles)]
    assert found.p50 == ranked[-(-found.count // 2) - 1]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("moongen/histogram_run05.csv", "is empty"),
        ("moongen/throughput-rx_run00.csv", "throughput log"),
        ("moongen/loadgen_run00.stdout", "is not a capture"),
        ("erf/provenance.erf", "no whole packet"),
    ],
)
def test_files_with_no_samples_are_wrong_input(name, words):
    assert words in HERE.refusal("analyze", shared_data(name))


def test_erf_has_the_times_and_interfaces_that_tshark_finds():
    file = shared_data("erf/100_packets.erf")
    result, twin = gaplab.analyze(file), gaplab.analyze(shared_data("erf/100_packets.pcap"))
    assert (result.packets, twin.packets) == (100, 100)
    assert (result.first_time[:20], result.last_time[:20]) == (
        "1095292801.000721395",
        "1095292801.028488457",
    )
    assert (twin.first_time, twin.last_time) == ("1095292801.000721000", "1095292801.028488000")
    rows = tshark(file, "erf.flags.cap", "frame.time_epoch")
    for interface in (0, 1):
        times = [int(Decimal(time) * 10**9) for port, time in rows if int(port) == interface]
        gaps = gaplab.analyze(file, interface=interface).samples("gaps")
        assert gaps == pytest.approx(np.diff(times), abs=1)


@pytest.mark.parametrize("stamps", [None, "exablaze"])
def test_the_exablaze_trailer(stamps):
    file = shared_data("exablaze/fusion_hpt_example.pcap")
    result = gaplab.analyze(file, stamps=stamps)
    assert (result.packets, result.first_time) == (24, "1527552589.170404442575")
    assert (result.interface, noted(result, "2 interfaces")) == (47, True)
    ports = tshark(file, "exablaze.port", options=["--enable-heuristic", "exablaze_eth"])
    assert result.interfaces == Counter(int(port) for (port,) in ports)


def test_pcapng_files_have_the_counts_that_capinfos_finds():
    require("capinfos")
    for file in sorted(shared_data("pcapng").glob("*.pcapng")):
        count = int(re.search(r"packets:\s+(\d+)", output_of("capinfos", "-cM", file))[1])
        if count:
            assert gaplab.analyze(file).packets == count, file
        else:
            with pytest.raises(gaplab.InputError, match="no whole packet"):
                gaplab.analyze(file)
