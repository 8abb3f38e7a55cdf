"""The controller against the simulated card, and the `osnt:` port on veth."""

import os
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import (
    HERE,
    finished,
    lab_on,
    probe_frame,
    read_pcap,
    require,
    require_that,
    write_pcap,
)

import gaplab
from gaplab import Traffic
from gaplab.experiments.osnt.controller import Controller
from gaplab.experiments.osnt.settings import Card, Rule
from gaplab.experiments.testbeds import open_testbed
from gaplab.experiments.testbeds.testbed import Path as LabPath
from gaplab.experiments.testbeds.testbed import Testbed as Bed
from gaplab.generators.hosts import Host
from gaplab.generators.process import Engine
from gaplab.schema.errors import GaplabError
from gaplab.schema.rate_control import RateControl

STEP_NS = 28e9 / 2**32
LAB = """
[ports]
nic.name = "sim:10G"
nf0.name = "sim:osnt,on=nf0"
nf2.name = "sim:osnt,on=nf2"
[paths]
monitor = { sender = "nic", receiver = "nf2", cables = "2m" }
device = { sender = "nic", tap = "nf0", receiver = "nf2", cables = ["10m", "10m"] }
[devices.queue]
service_time = "20us"
"""
FILLED = RateControl(method="crc-gap")


@pytest.fixture
def lab():
    Path("lab.toml").write_text(LAB)
    with open_testbed("lab.toml") as testbed, lab_on(testbed) as opened:
        yield opened


def with_card(lab, **settings):
    path = replace(lab.testbed.path("monitor"), card=Card(**settings))
    lab.testbed = replace(lab.testbed, paths={"monitor": path})


def test_the_writes_are_those_of_the_register_map():
    writes = []

    def registers(accesses, if_killed):
        writes.extend(access for access in accesses if access[1] is not None)
        return [0 for _, value in accesses if value is None]

    rule = Rule(destination="198.19.0.0/16", destination_port=9, protocol=17)
    with Controller(registers, Card(cut=70, filter=[rule])).capturing([2]):
        during = list(writes)
    assert (0x7900_5050, 7) in during
    cutter = [dict(during)[0x77A0_0000 + offset] for offset in (0, 4, 8, 12, 16)]
    assert cutter == [1, 1, 0xFC00_0000, 70, 0]
    stored = during.index((0x7500_8020, 0))
    words = [0, 0, 0xC613_0000, 0xFFFF_0000, 9 << 16, 0xFFFF_0000, 17, 0xFF]
    assert during[stored - 8 : stored] == [
        (0x7500_8000 + 4 * n, word) for n, word in enumerate(words)
    ]
    assert during[-2:] == [(0x7500_0000, 1), (0x7500_0000, 0)]


def test_the_card_s_drops_are_counted_and_only_consecutive_frames_make_gaps(lab):
    traffic = Traffic(rate="400kpps", count=20_000)
    trial = lab.measure("monitor", traffic, control=FILLED, needs_gaps=True)
    packets, sequences = trial.packets, lab.run.samples(trial)["sequence"]
    assert (packets.lost, packets.received + packets.dropped_by_receiver) == (0, 20_000)
    assert packets.dropped_by_receiver > 5000
    assert [reason.code for reason in trial.reasons] == ["receiver-dropped"]
    assert trial.gaps_ns.count == (np.diff(sequences) == 1).sum() > 1000
    assert trial.gap_error_ns.max < 2 * STEP_NS
    assert (trial.stamps, trial.latency_ns) == ("software out, card in", None)


def test_the_card_is_left_as_it_was_found(lab):
    lab.ports("monitor", 64)
    watched = [(address, None) for address in (0x7500_0000, 0x7900_5050, 0x77A0_0000, 0x7500_8000)]
    before = lab.engine.registers("sim", [(0x7900_5050, 3), (0x7500_8024, 0), *watched])
    assert lab.measure("monitor", Traffic(rate="10kpps", count=50), needs_gaps=True).valid
    assert lab.engine.registers("sim", [(0x7500_8024, 0), *watched]) == before


# Takes the place of the NetFPGA-10G's driver: each register is a place in the file `registers`.
DRIVER = """
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int open64(const char *path, int flags, int mode) {
    return syscall(SYS_openat, -100, strcmp(path, "/dev/nf10") ? path : "registers", flags, mode);
}
int ioctl(int fd, unsigned long request, unsigned long word) {
    if (request == 0x89F1) return pwrite(fd, &word, 4, word >> 32) - 4;
    if (request == 0x89F2) return pread(fd, (void *)word, 4, *(unsigned *)word) - 4;
    return syscall(SYS_ioctl, fd, request, word);
}
"""


@pytest.mark.parametrize("victim", ["command", "engine"])
def test_the_card_is_put_back_after_a_kill(wire, victim):
    require("cc")
    require_that(os.geteuid() == 0, "only root leaves notes for the next engine")
    Path("driver.c").write_text(DRIVER)
    wire.shell("cc -shared -fPIC driver.c -o driver.so; truncate -s 2G registers")
    host = Host((*wire.prefix, "env", "LD_PRELOAD=./driver.so"))
    settings = {0x7222_0000: 0x10, 0x7220_0004: 0xFFFF_FF00, 0x77A0_000C: 99}

    def on_the_card():
        with Path("registers").open("rb") as file:
            return {at: struct.unpack("I", os.pread(file.fileno(), 4, at))[0] for at in settings}

    with pytest.raises(GaplabError, match="The engine"), Engine(host) as engine:
        engine.registers("/dev/nf10", list(settings.items()))
        card = Controller(partial(engine.registers, "/dev/nf10"), Card(generation="10g", cut=70))
        with card.capturing([0]):
            assert not on_the_card().items() & settings.items()
            if victim == "engine":
                engine.process.kill()
            else:
                # All that the engine sees of a killed command is the end of its input.
                with Path(os.devnull).open("wb") as nowhere:
                    os.dup2(nowhere.fileno(), engine.process.stdin.fileno())
    if victim == "engine":
        assert on_the_card() != settings
        with Engine(host) as later:
            later.describe()
    assert on_the_card() == settings


def test_a_cut_and_another_stamp_word_let_large_frames_through(lab):
    traffic = Traffic(rate="50%", size=1518, count=40)
    assert lab.measure(
        "monitor", traffic, control=FILLED, needs_gaps=True
    ).packets.dropped_by_receiver
    with_card(lab, cut=96, stamp_word=12)
    trial = lab.measure("monitor", traffic, control=FILLED, needs_gaps=True)
    assert trial.valid
    assert trial.gap_error_ns.max < 2 * STEP_NS


def test_the_filter_passes_only_what_matches(lab):
    with_card(lab, filter=[{"destination_port": 10, "protocol": 17}])
    traffic = Traffic(rate="10kpps", count=400, vary={"udp.dst": "9-12"})
    trial = lab.measure("monitor", traffic, needs_gaps=True)
    assert list(lab.run.samples(trial)["sequence"]) == list(range(1, 400, 4))
    assert trial.packets.lost == 0


def test_a_tap_before_the_device_gives_every_frame_s_latency(lab):
    trial = lab.measure("device", Traffic(rate="20kpps", count=2000), control=FILLED)
    assert (trial.valid, trial.stamps, trial.stamp_yield) == (True, "card out, card in", 1)
    assert trial.latency_ns.mean == pytest.approx(20_000 + 20 / 0.72 / 0.299792458, abs=STEP_NS)


def test_one_port_of_the_card_gives_no_latency(lab):
    trial = lab.measure("monitor", Traffic(rate="10kpps", count=200))
    assert trial.latency_ns is None
    assert "two clocks" in trial.reasons[0].problem


def test_the_card_s_generator_is_a_contender():
    line = (
        "run precision --testbed sim --generators osnt --rates 100kpps --patterns cbr --search no"
    )
    (trial,) = HERE.gaplab(line)["trials"]
    assert (trial["generator"], trial["packets"]["received"]) == ("osnt", 512 * 1024 // 96)
    # Its oscillator is 24 ppm fast, and so, by 20, is the one that stamps.
    assert trial["rate_error"] == pytest.approx(4.2e-6, abs=0.5e-6)


def findings(testbed):
    (summary,) = gaplab.run("validate", testbed=testbed, frames=2000, quiet=True).summaries
    assert summary.source == "simulated"
    return {row["check"]: row for row in summary.rows}


def test_validate_finds_what_the_model_was_built_with():
    found = findings("sim")
    assert {row["result"] for row in found.values()} == {"pass", "found", "not run"}
    assert found["the limiter's mean burst"]["measured"] == "2.00 frames"
    assert found["what the limiter counts"]["measured"].startswith("64.0 bytes")
    assert found["the shortest filler that keeps its length"]["measured"].startswith("17 bytes")


def test_validate_fails_a_nic_whose_clock_is_off():
    Path("lab.toml").write_text(
        LAB.replace(
            'nf2.name = "sim:osnt,on=nf2"', 'nf2 = { name = "sim:osnt,on=nf2", drift_ppm = 1000 }'
        )
    )
    found = findings("lab.toml")
    assert found["crc-gap, CBR"]["result"] == "fail"
    assert found["reference"]["result"] == "not run"


def test_the_osnt_port_takes_its_times_from_the_frames(wire):
    counts = [28 * 1000 * number for number in (1, 2, 5)]
    frames = [
        probe_frame(n)[:48] + struct.pack("<Q", count) + probe_frame(n)[56:]
        for n, count in enumerate(counts)
    ]
    write_pcap("card.pcap", [(0, frame) for frame in frames])
    capture = wire.start_capture("--port osnt:far --count 3 --out got.pcap")
    wire.shell("tcpreplay -q -t -i near card.pcap")
    assert finished(capture)["stamps"] == "card"
    gaps = np.diff([at for at, _ in read_pcap("got.pcap")])
    assert gaps == pytest.approx([1000 * STEP_NS, 3000 * STEP_NS], abs=1)


def test_a_netfpga_10g_captures_through_its_monitor_program(wire, monkeypatch):
    """tcpdump stands in for the program, and a table for the registers."""
    require("tcpdump")
    Path("monitor").write_text(
        '#!/bin/sh\n[ "$*" = "-t pcap" ] &&\n'
        "exec tcpdump -i far --nano --immediate-mode -Z root -w nf1.pcap\n"
    )
    Path("monitor").chmod(0o755)
    written = {}

    def registers(engine, card, accesses, if_killed):
        assert card == "/dev/nf10"
        written.update(access for access in accesses if access[1] is not None)
        # Five more than were sent, with the warm-up, have reached port 1.
        return [1105 * (address == 0x7222_000C) for address, value in accesses if value is None]

    monkeypatch.setattr(Engine, "registers", registers)
    path = LabPath(
        "packet:near",
        "osnt:nf1",
        card=Card(generation="10g", monitor=str(Path("monitor").absolute())),
    )
    with lab_on(Bed("own", "measured", Host(wire.prefix), {"monitor": path})) as lab:
        trial = lab.measure(
            "monitor", Traffic(rate="1kpps", count=1000), needs_gaps=True, attempts=1
        )
    assert (trial.packets.received, trial.gaps_ns.count, trial.latency_ns) == (1000, 999, None)
    assert trial.gaps_ns.p50 == pytest.approx(1e6, rel=0.2)
    assert "no room for 5 frames" in trial.reasons[-1].problem
    assert 0x7220_0020 in written


@pytest.mark.parametrize(
    ("settings", "words"),
    [("stamp_word = 6", "damage"), ("stamp_word = 12\ncut = 64", "take the stamp off")],
)
def test_settings_that_would_spoil_the_capture_are_refused(settings, words):
    Path("lab.toml").write_text(f"{LAB}[osnt]\n{settings}")
    assert words in HERE.refusal("run precision --testbed lab.toml")
