"""Sends frames between two ports of any kind, and checks every byte that arrives."""

import struct
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

from support import Machine, output_of, read_pcap

import gaplab
from gaplab.experiments.testbeds import testbed
from gaplab.experiments.testbeds.guest import IGB_PAIR
from gaplab.generators.hosts import LOCAL, Host
from gaplab.generators.plan import SendPlan, limit, one_way
from gaplab.generators.process import Engine
from gaplab.generators.protocol import KeepFrames, KeepTrial, PortOptions, PortRequest, ReceiveJob
from gaplab.schema.progress import Progress

QUIET = Progress(quiet=True)
TO, FROM = bytes.fromhex("020000000001"), bytes.fromhex("020000000002")
VARY = {"eth.dst": TO.hex(":"), "eth.src": FROM.hex(":"), "ip.src": "198.18.0.0/16"}
USER = 1000
READ_STAMPING = """
import array, fcntl, socket, struct, sys
setting = array.array("i", [0, 0, 0])
request = struct.pack("16sP16x", sys.argv[1].encode(), setting.buffer_info()[0])
fcntl.ioctl(socket.socket(socket.AF_UNIX), 0x89B1, request)
print(*setting)
"""


def expected_frame(sequence, size):
    """Without the probe's bytes from 46 to 59, which name the trial and the time."""
    source, destination = 0xC6120000 + sequence % 65536, 0xC6130001
    ip = struct.pack("!BBHHHBBHII", 0x45, 0, size - 18, 0, 0x4000, 64, 17, 0, source, destination)
    checksum = -sum(struct.unpack("!10H", ip)) % 0xFFFF
    udp = struct.pack("!HHHH", 49184, 9, size - 38, 0)
    headers = TO + FROM + b"\x08\x00" + ip[:10] + checksum.to_bytes(2) + ip[12:] + udp
    return headers + sequence.to_bytes(4, "little") + bytes(size - 64)


@dataclass(frozen=True)
class Link:
    near: str
    far: str
    host: Host = LOCAL
    simulation: dict | None = None

    @contextmanager
    def opened(self, max_size=1518):
        with Engine(self.host) as engine:
            names = (
                [self.near]
                if self.near == self.far and not self.simulation
                else [self.near, self.far]
            )
            requests = [
                PortRequest(name=name, options=PortOptions(max_size=max_size)) for name in names
            ]
            yield OpenLink(self.host, engine, engine.open(requests, self.simulation))


@dataclass(frozen=True)
class OpenLink:
    host: Host
    engine: Engine
    ports: list

    def plan(self, **traffic):
        traffic = gaplab.Traffic(**{"rate": "max", "vary": VARY} | traffic)
        return SendPlan(traffic, self.ports[0], gaplab.Thresholds(), cpus=(1,))

    def discard_stale(self):
        """QEMU keeps frames for a NIC that is closed, and delivers them when it opens."""
        receive = ReceiveJob(port=1, keep=KeepTrial(tag=0), limit=limit(None, 3))
        self.engine.run(one_way(receive=receive), QUIET, "")

    def exchange(self, count, size=64, reflect=False, receiver_cpu=None, in_order=True, **traffic):
        """Returns the engine's report, after checking all the frames."""
        file, far = Path(f"{uuid4()}.pcap"), len(self.ports) - 1
        with self.host.writing(file) as path:
            receive = ReceiveJob(
                port=0 if reflect else far,
                cpu=receiver_cpu,
                keep=KeepFrames(path=path, snap=9600),
                limit=limit(None, None),
                quiet_ns=20e9,
            )
            job = one_way(self.plan(count=count, size=size, **traffic).job(), receive)
            job.reflect_port = far if reflect else None
            done = self.engine.run(job, QUIET, "")
        (report,) = done.directions
        outcome = (report.send.sent, report.send.failure, report.receive.failure)
        assert outcome == (count, None, None), outcome
        frames = [frame[:46] + frame[60:] for _, frame in read_pcap(file)]
        expected = [expected_frame(sequence, size) for sequence in range(count)]
        if reflect:
            expected = [FROM + TO + frame[12:] for frame in expected]
        assert len(frames) == count, (len(frames), done.counters)
        # Compared apart from the assertion, whose report on such lists would take minutes.
        same_frames, same_order = sorted(frames) == sorted(expected), frames == expected
        assert same_frames
        assert in_order in (same_order, None)
        file.unlink()
        return done


class Guest:
    def __init__(self, host):
        self.host, self.shell = host, Machine(host.prefix).shell
        lock_64_mib = ("prlimit", f"--memlock={64 << 20}")
        become_user = (
            *lock_64_mib,
            "setpriv",
            f"--reuid={USER}",
            f"--regid={USER}",
            "--clear-groups",
        )
        self.unprivileged = replace(host, prefix=(*host.prefix, *become_user))

    def port(self, kind, address):
        """Hands the NIC to whichever driver a port of this kind needs."""
        kind, _, arguments = kind.partition(",")
        if kind != "packet":
            gaplab.bind(address, user=USER, host=self.host)
            return f"{kind}:{address},{arguments}"
        (name,) = gaplab.unbind(address, host=self.host).interfaces
        self.shell(
            f"""
            echo 1 > /proc/sys/net/ipv6/conf/{name}/disable_ipv6
            ethtool -G {name} rx 4096 || true
            ip link set {name} up
            timeout 30 sh -c 'until ip link show {name} | grep -q "state UP"; do sleep 0.2; done'
            """
        )
        return f"packet:{name}"

    def link(self, near, far, host=None):
        """Each end is a kind of port and a PCI address."""
        return Link(self.port(*near), self.port(*far), host or self.host)

    def stamping(self, interface):
        """Its flags, and whether it stamps what leaves and what arrives."""
        return output_of(*self.host.prefix, sys.executable, "-Sc", READ_STAMPING, interface).split()


def bed(host, source, tx, rx):
    return testbed.Testbed("own", source, host, {"loopback": testbed.Path(tx, rx)})


def on_wire(wire):
    return bed(Host(wire.prefix), "measured", "packet:near", "packet:far")


def in_guest(guest, near, far):
    ports = (guest.port(kind, address) for kind, address in zip((near, far), IGB_PAIR, strict=True))
    return bed(guest.host, "emulated", *ports)
