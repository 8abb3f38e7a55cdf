"""In a capture, a damaged frame counts once as corrupt, and a hole or a late packet shows."""

import struct
from pathlib import Path

import numpy as np
import pytest
from probes import checked_frame, checked_probe, udp_frame
from support import HERE, output_of, probe_frame, read_pcap, require, write_pcap

import gaplab
from gaplab.schema.errors import InputError

START, GAP, LATENCY, COUNT = 1_800_000_000 * 10**9, 10_000, 700, 1000


def trial(frame=checked_frame, **options):
    sent = [START + GAP * n for n in range(COUNT)]
    return [(at + LATENCY, frame(n, at, **options)) for n, at in enumerate(sent)]


def changed(packets, place, byte, change):
    at, frame = packets[place]
    frame = frame[:byte] + bytes([frame[byte] ^ change]) + frame[byte + 1 :]
    return [*packets[:place], (at, frame), *packets[place + 1 :]]


def analyze(packets, **options):
    return gaplab.analyze(write_pcap("damaged.pcap", packets), **options)


def counts(result):
    return result.corrupt, result.lost, result.duplicates, result.reordered


def test_the_engine_writes_the_probe_that_the_docs_describe():
    HERE.gaplab("send --port sim:10G --rate 1Mpps --count 600 --size 100 --record wire.pcap")
    frames = [frame for _, frame in read_pcap("wire.pcap") if len(frame) == 100]
    probes = [frame[42:60] for frame in frames if frame[59] == 0xC5]
    assert len(probes) >= 600
    for probe in probes:
        sequence, flags, timing, _, tag, _ = struct.unpack("<IHQBHB", probe)
        assert probe == checked_probe(sequence, timing % 2**46, tag, flags, tail_len=36)


@pytest.mark.parametrize("place", [0, 300, COUNT - 1])
def test_one_flipped_bit_is_one_corrupt_packet_and_nothing_else(place):
    packets = trial(size=80)
    for byte in [*range(12, 34), *range(38, 76)]:
        result = analyze(changed(packets, place, byte, 1 << byte % 8))
        assert counts(result) == (1, 0, 0, 0), byte
        latency, gaps = result.latency_ns, result.gaps_ns
        assert (latency.count, latency.min, latency.max) == (COUNT - 1, LATENCY, LATENCY)
        assert (gaps.min, gaps.max, result.longest_silence_ns) == (GAP, GAP, GAP)
    assert "corrupt 1" in " ".join(result.table().remarks)


def test_frames_that_are_all_cut_are_corrupt_but_a_snap_length_is_no_damage():
    packets = trial(size=512)
    for cut in (lambda frame: frame[:60], lambda frame: udp_frame(frame[42:60])):
        result = analyze([(at, cut(frame)) for at, frame in packets])
        assert (*counts(result), result.latency_ns) == (COUNT, 0, 0, 0, None)
    require("editcap")
    output_of("editcap", "-s", 60, write_pcap("whole.pcap", packets), "snapped.pcapng")
    result = gaplab.analyze("snapped.pcapng")
    assert (*counts(result), result.latency_ns.count) == (0, 0, 0, 0, COUNT)


def test_a_corrupt_copy_hides_no_loss_and_a_wrecked_probe_is_not_lost():
    packets = trial()
    copy = changed(packets, 10, 45, 0x80)[10]
    assert counts(analyze([*packets[:11], copy, *packets[12:]])) == (0, 1, 1, 0)
    wrecked = changed(changed(changed(packets, 10, 45, 0x80), 10, 43, 0x11), 10, 50, 1)
    assert counts(analyze(wrecked)) == (1, 0, 0, 0)


@pytest.mark.parametrize("place", [1, 300, COUNT - 1])
@pytest.mark.parametrize("byte", [43, 44, 45, 51, 52, 54, 55])
def test_the_first_layout_is_checked_by_its_neighbours(place, byte):
    for change in (0x01, 0x80):
        result = analyze(changed(trial(probe_frame), place, byte, change))
        assert counts(result) == (1, 0, 0, 0)
        assert (result.latency_ns.min, result.latency_ns.max) == (LATENCY, LATENCY)


@pytest.mark.parametrize(("id", "byte"), [("42:u32le", 43), ("42:u32le", 45), ("42:u16le", 43)])
def test_another_generator_s_numbers_are_checked_by_their_neighbours(id, byte):
    packets = trial(lambda n, _: udp_frame(struct.pack("<I14x", n)))
    for place in (1, 300, COUNT - 1):
        assert counts(analyze(changed(packets, place, byte, 0x80), id=id)) == (1, 0, 0, 0), place


@pytest.mark.parametrize("has_departures", [True, False])
def test_an_outage_and_late_packets_are_no_damage_and_the_hole_shows(has_departures):
    sent = [n for n in range(70_000) if not 600 <= n < 600 + 2**16]
    late = dict.fromkeys((100, 356), 256 * GAP)
    packets = sorted(
        (START + GAP * n + late.get(n, 0), probe_frame(n, has_departures and START + GAP * n))
        for n in sent
    )
    result = analyze(packets)
    assert counts(result) == (0, 2**16, 0, 2)
    assert result.gaps_ns.max == GAP
    assert result.longest_silence_ns == GAP * (600 + 2**16 - 612)
    assert "longest silence 655" in result.table().remarks[0]


@pytest.mark.parametrize("frame", [checked_frame, probe_frame])
def test_between_two_taps_a_damaged_packet_is_corrupt_and_not_lost(frame):
    before = trial(frame)
    after = [(at + 5000, bytes) for at, bytes in before]
    after = changed(changed(changed(after, 100, 42, 0x10), 200, 45, 1), 300, 52, 4)
    del after[400]
    result = gaplab.latency(write_pcap("a.pcap", before), write_pcap("b.pcap", after))
    assert (*counts(result), result.matched, result.unmatched) == (3, 1, 0, 0, COUNT - 4, 0)
    assert (result.latency_ns.min, result.latency_ns.max) == (5000, 5000)


def taps(latencies_ns):
    """MoonSniff's files, which are small, of packets 100 ns apart. A negative latency is a loss."""
    rows = np.zeros(len(latencies_ns), [("time", "<u8"), ("id", "<u4")])
    rows["id"] = np.arange(len(rows))
    rows["time"] = 10**9 + 100 * rows["id"].astype("u8")
    rows.tofile("a.mscap")
    rows["time"] += latencies_ns.clip(0).astype("u8")
    rows = rows[latencies_ns >= 0]
    rows[np.argsort(rows["time"], kind="stable")].tofile("b.mscap")
    return Path("a.mscap"), Path("b.mscap")


def test_packets_later_than_the_window_are_matched_all_the_same():
    random = np.random.default_rng(1)
    latencies = random.integers(1000, 1050, 3_300_000)
    latencies[random.random(len(latencies)) < 0.01] = 300_000_000
    latencies[random.random(len(latencies)) < 0.001] = -1
    result, came = gaplab.latency(*taps(latencies)), latencies >= 0
    assert (result.lost, result.unmatched, result.corrupt) == ((~came).sum(), 0, 0)
    assert result.latency_ns.mean == pytest.approx(latencies[came].mean())
    variation = np.diff(latencies)[came[1:] & came[:-1]]
    assert result.ipdv_ns.count == len(variation)
    assert result.ipdv_ns.std == pytest.approx(variation.std(), rel=1e-5)
    times, values = result.time_series("latency")
    assert (values == latencies[came]).all()
    assert (times == 100 * (np.flatnonzero(came) - came.argmax())).all()


def test_packets_beyond_all_limits_are_refused_and_not_called_lost():
    latencies = np.full(3_400_000, 330_000_000)
    with pytest.raises(InputError, match="The limit is 2097152 packets"):
        gaplab.latency(*taps(latencies))
    latencies[1:-1], latencies[0] = -1, 1000
    assert gaplab.latency(*taps(latencies)).lost == len(latencies) - 2
