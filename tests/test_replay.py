"""`replay`: on the simulated wire, where times are exact, and on veth under tcpdump."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from support import HERE, RAN, output_of, read_pcap, require, write_pcap
from wires import recorded

import gaplab
from gaplab import InputError

START = 1_800_000_000 * 10**9


@pytest.fixture
def trace():
    """Times from the first frame, and the frames, of `trace.pcap`."""
    random = np.random.default_rng(1)
    times = np.r_[0, np.cumsum(3000 + random.exponential(20_000, 199).astype(int))]
    frames = [b"\2" + random.bytes(length) for length in random.integers(59, 1514, 200)]
    write_pcap("trace.pcap", zip((START + times).tolist(), frames, strict=True))
    return times, frames


def replayed(file="trace.pcap", **options):
    result, wire = recorded(gaplab.replay, file=file, **options)
    times, frames = zip(*read_pcap(wire), strict=True)
    return result, np.array(times) - times[0], [frame[:-4] for frame in frames]


@pytest.mark.parametrize(
    ("method", "speed", "within_ns"),
    [("crc-gap", None, 2), ("software", 0.7, 300), ("crc-gap", 2, 2)],
)
def test_a_hundred_loops_keep_every_byte_and_do_not_drift(trace, method, speed, within_ns):
    times, frames = trace
    result, seen, sent = replayed(loop=100, speed=speed, rate_control=method)
    assert (result.valid, result.sent, sent == frames * 100) == (True, 20_000, True)
    period = times[-1] * 200 / 199
    wanted = (times + period * np.arange(100)[:, None]).ravel() / (speed or 1)
    assert np.abs(seen - wanted).max() <= within_ns


@pytest.mark.parametrize("method", ["software", "crc-gap", "hardware"])
def test_a_set_rate_takes_the_place_of_the_capture_s_times(trace, method):
    result, seen, sent = replayed(rate="1Gbps", loop="forever", count=10_000, rate_control=method)
    assert sent == trace[1] * 50
    assert 8 * sum(len(frame) + 24 for frame in sent) / seen[-1] == pytest.approx(1, rel=2e-3)
    assert result.rate_control == method


def test_packed_and_other_formats_give_the_same_frames(trace):
    require("editcap")
    output_of("editcap", "-F", "pcapng", "trace.pcap", "trace.pcapng")
    Path("trace.gz").write_bytes(gzip.compress(Path("trace.pcapng").read_bytes()))
    assert replayed("trace.gz", rate="max")[2] == trace[1]


def test_a_recorded_wire_comes_back_without_its_fillers_and_fcs():
    gaplab.send("sim:10G", rate=1e6, count=99, rate_control="crc-gap", record="w.pcap", quiet=True)
    result, seen, sent = replayed(
        "w.pcap", rate_control="crc-gap", vary=["eth.dst=02:00:00:00:00:09"]
    )
    assert (seen.tolist(), {len(frame) for frame in sent}) == (list(range(0, 99_000, 1000)), {60})
    assert {frame[:6].hex() for frame in sent} == {"020000000009"}
    assert "fillers" in result.notes[0]


def test_odd_frames_are_mended_or_left_out_and_named():
    long, short = b"\2" * 100, b"\4" * 42
    packets = [(START + 9000, long), (START, short), (START + 20_000, b"\2" * 20_000)]
    data = bytearray(Path(write_pcap("trace.pcap", packets)).read_bytes())
    struct.pack_into("<I", data, 36, 500)
    Path("trace.pcap").write_bytes(data + data[24:50])
    with pytest.raises(InputError, match="--max-size"):
        replayed()
    with pytest.raises(InputError, match="give --rate"):
        replayed(max_size=1518)
    result, _, sent = replayed(max_size=1518, rate="1Mpps")
    assert sent == [long.ljust(500, b"\0"), short.ljust(60, b"\0")]
    assert len(result.notes) == 3


def test_a_file_larger_than_the_read_ahead_goes_out_whole_and_in_order():
    frames = [b"\2" + n.to_bytes(4) * 2000 for n in range(3000)]
    write_pcap("trace.pcap", enumerate(frames))
    same = replayed(rate="max")[2] == frames
    assert same


@pytest.mark.parametrize("more", ["", "--cpu 1,0"])
def test_tcpdump_sees_the_capture_s_frames(wire, trace, more):
    with wire.tcpdump("far", "far.pcap", 400):
        line = f"replay trace.pcap --port packet:near --loop 2 --speed 0.1 {more}"
        assert wire.gaplab(line, status=RAN)["sent"] == 400
    assert sorted(frame for _, frame in read_pcap("far.pcap")) == sorted(trace[1] * 2)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("missing.pcap", "No such file"),
        ("text.pcap", "is not a pcap"),
        ("empty.pcap", "no frame to send"),
        ("trace.pcap --speed 0", "--speed"),
        ("trace.pcap --speed 1000", "above the line rate"),
        ("trace.pcap --loop forever", "when the loops stop"),
        ("trace.pcap --rate-control hardware", "needs --rate"),
        ("trace.pcap --set ip.src=198.18.0.1", "only eth.dst"),
    ],
)
def test_bad_input_is_named(trace, more, words):
    Path("text.pcap").write_text("no capture at all, but only some words")
    write_pcap("empty.pcap", [])
    assert words in HERE.refusal(f"replay --port sim:10G {more}")
