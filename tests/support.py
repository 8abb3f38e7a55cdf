"""Runs the real command, and the outside tools that check it."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from gaplab import Thresholds
from gaplab.analysis.store.runs import create_run
from gaplab.experiments.lab import Lab
from gaplab.generators.process import Engine
from gaplab.schema.progress import Progress

CHECKOUT = Path(__file__).parent.parent
GAPLAB = str(Path(sys.executable).with_name("gaplab"))
# Whether a real-time run is valid depends on the machine's mood.
RAN = (0, 3)


def require_that(is_given, lack):
    if not is_given:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(lack)


def require(*programs):
    for program in programs:
        require_that(shutil.which(program), f"{program} is not installed")


def require_locked_memory():
    capabilities = Path("/proc/self/status").read_text().split("CapEff:")[1].split()[0]
    require_that(int(capabilities, 16) >> 14 & 1, "XDP's buffers need CAP_IPC_LOCK")


def shared_data(name):
    path = CHECKOUT.parent / "shared" / "data" / name
    require_that(path.exists(), f"{name} is other people's data, and is not here")
    return path


def output_of(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def finished(process, status=(0,)):
    """The JSON result of a command that `Machine.start` began."""
    out, errors = process.communicate(timeout=240)
    assert process.returncode in status, errors + out
    assert "Traceback" not in errors
    return json.loads(out)


def wait_for_line(stream, text):
    assert any(text in line for line in stream), f"the output ended without {text!r}"


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return children + [grandchild for child in children for grandchild in descendants(child)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@dataclass(frozen=True)
class Machine:
    """Where commands run: here, or behind a `prefix` that enters a namespace."""

    prefix: tuple = ()

    def shell(self, script):
        return output_of(*self.prefix, "sh", "-ec", script)

    def popen(self, *command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self.prefix, *map(str, command)], **pipes, **options)

    def start(self, line, *more, **options):
        return self.popen(GAPLAB, *line.split(), *more, "--json", **options)

    def gaplab(self, line, *more, status=(0,), **options):
        return finished(self.start(line, *more, **options), status)

    def refusal(self, line, *more, status=2, **options):
        """The one sentence with which the command turns this down."""
        process = self.start(line, *more, **options)
        out, errors = process.communicate(timeout=60)
        assert (process.returncode, out) == (status, ""), errors
        assert "Traceback" not in errors
        assert errors.splitlines()[-1].startswith("gaplab: "), errors
        return errors.splitlines()[-1]

    def start_capture(self, line, *more):
        process = self.start(f"capture {line}", *more)
        wait_for_line(process.stderr, "Capturing")
        return process

    @contextmanager
    def tcpdump(self, interface, file, expected):
        """Captures all that arrives during the block, and waits for `expected` packets."""
        require("tcpdump")
        options = ["--nano", "-B", "65536", "-U", "-Z", "root", "-Q", "in"]
        with self.popen("tcpdump", "-i", interface, "-w", file, *options) as process:
            try:
                wait_for_line(process.stderr, "listening on")
                yield
                wait_until(lambda: len(read_pcap(file)) >= expected)
            finally:
                process.send_signal(signal.SIGINT)
            assert "\n0 packets dropped" in process.communicate()[1]


HERE = Machine()


def packets_sent(wire):
    return int(wire.shell("grep near: /proc/net/dev").split()[10])


@contextmanager
def meanwhile(condition, action):
    """Does `action` during the block, as soon as `condition` holds."""
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(lambda: (wait_until(condition), action()))
        yield
        done.result()


@contextmanager
def lab_on(testbed):
    """A lab as an experiment gets it, whose run is the folder `run`."""
    with Engine(testbed.host) as engine, Progress(quiet=True) as progress:
        run = create_run("run", "test", testbed.name, testbed.source, engine.describe(), 1)
        with closing(Lab(testbed, engine, run, progress, Thresholds())) as lab:
            yield lab


def tshark(file, *fields, options=()):
    """One list of field values for each packet."""
    require("tshark")
    wanted = [word for field in fields for word in ("-e", field)]
    lines = output_of("tshark", "-r", file, *options, "-T", "fields", *wanted).splitlines()
    return [line.split("\t") for line in lines]


def read_pcap(file):
    """(nanoseconds, frame) for each whole packet of a little-endian nanosecond pcap."""
    data, at, packets = Path(file).read_bytes(), 24, []
    while at + 16 <= len(data):
        seconds, nanos, length, _ = struct.unpack_from("<IIII", data, at)
        if (at := at + 16 + length) <= len(data):
            packets.append((seconds * 10**9 + nanos, data[at - length : at]))
    return packets


def write_pcap(file, packets, order="<", tick_ns=1):
    magic = 0xA1B23C4D if tick_ns == 1 else 0xA1B2C3D4
    records = [struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, 65535, 1)]
    for nanos, frame in packets:
        times = (nanos // 10**9, nanos % 10**9 // tick_ns)
        records += [struct.pack(f"{order}IIII", *times, len(frame), len(frame)), frame]
    Path(file).write_bytes(b"".join(records))
    return file


def probe_frame(sequence, sent_ns=0, tag=7):
    """Built from the table in docs/formats.md."""
    return bytes(42) + struct.pack("<IHqHH", sequence, 0, sent_ns, tag, 0xB79A)


def sequence_of(frame):
    return int.from_bytes(frame[42:46], "little")
