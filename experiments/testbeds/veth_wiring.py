"""Wires the veth lab. It runs as a script in the tester's namespace, given the others' processes."""

import os
import socket
import struct
import sys
from pathlib import Path
from typing import Any

ROUTER_MAC = "02:67:61:70:01:01"
NOBODY_MAC = "02:67:61:70:02:02"
GENERATOR, SERVER, SINK = "198.18.1.1", "198.18.1.2", "198.18.1.3"

# The bucket holds one such packet, which makes it a queue with a service time of 100 µs.
QUEUE_BPS = 80_000_000
QUEUE_PACKET = 1000
_QUEUE_BYTES = 2_000_000
# The kernel's timer wakes several microseconds late. Without this much room in the bucket, that
# time is lost at each waiting packet, and the queue serves 5 % slower than it is set to.
_SLACK_BYTES = 100

_SET_LINK, _REQUEST_WITH_ACK = 19, 5
_AF_SPEC, _INET_CONF, _FORWARDING, _ADDRESS_MODE, _NO_ADDRESS = 26, 1, 1, 8, b"\1"


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _configure(index: int, family: int, setting: bytes) -> None:
    """Sets what sysctl would, but works in containers, where /proc/sys is read-only.

    pyroute2 can read these settings, but not write them.
    """
    body = struct.pack("4xi8x", index) + _attribute(_AF_SPEC, _attribute(family, setting))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        netlink.send(struct.pack("IHH8x", 16 + len(body), _SET_LINK, _REQUEST_WITH_ACK) + body)
        if status := struct.unpack_from("i", netlink.recv(4096), 16)[0]:
            raise OSError(-status, os.strerror(-status))


def _bring_up(netlink: Any, name: str, forwarding: bool = False) -> int:
    index: int = netlink.link_lookup(ifname=name)[0]
    if forwarding:
        switch = _attribute(_FORWARDING, struct.pack("I", 1))
        _configure(index, socket.AF_INET, _attribute(_INET_CONF, switch))
    # With no IPv6 address, the kernel sends nothing of its own.
    if Path("/proc/net/if_inet6").exists():
        _configure(index, socket.AF_INET6, _attribute(_ADDRESS_MODE, _NO_ADDRESS))
    netlink.link("set", index=index, state="up")
    return index


def _wire_tester(netlink: Any, router_pid: int, outside_pid: int) -> None:
    netlink.link("add", kind="veth", ifname="loop0", peer="loop1")
    ingress = {"ifname": "ingress", "net_ns_pid": router_pid, "address": ROUTER_MAC}
    netlink.link("add", kind="veth", ifname="out", peer=ingress)
    egress = {"ifname": "egress", "net_ns_pid": router_pid}
    netlink.link("add", kind="veth", ifname="back", peer=egress)
    for name in ("loop0", "loop1", "out", "back"):
        _bring_up(netlink, name)
    netlink.link(
        "add", kind="veth", ifname="tap", peer={"ifname": "generator", "net_ns_pid": outside_pid}
    )
    netlink.addr("add", index=_bring_up(netlink, "tap"), address=SERVER, prefixlen=24)


def _wire_outside(netlink: Any) -> None:
    index = _bring_up(netlink, "generator")
    netlink.addr("add", index=index, address=GENERATOR, prefixlen=24)
    netlink.neigh("add", ifindex=index, dst=SINK, lladdr=NOBODY_MAC, state="permanent")


def _wire_router(netlink: Any) -> None:
    ingress, egress = (_bring_up(netlink, name, forwarding=True) for name in ("ingress", "egress"))
    netlink.addr("add", index=ingress, address="198.18.255.254", prefixlen=16)
    netlink.addr("add", index=egress, address="198.19.255.254", prefixlen=16)
    # Not the address of `back`, so that the tester's own stack drops these frames at once.
    netlink.neigh("add", ifindex=egress, dst="198.19.0.1", lladdr=NOBODY_MAC, state="permanent")
    bucket = {
        "rate": f"{QUEUE_BPS}bit",
        "burst": QUEUE_PACKET + _SLACK_BYTES,
        "limit": _QUEUE_BYTES,
    }
    netlink.tc("add", "tbf", egress, 0x10000, **bucket)


def main(router_pid: int, outside_pid: int) -> None:
    from pyroute2 import IPRoute, netns

    with IPRoute() as netlink:
        _wire_tester(netlink, router_pid, outside_pid)
    for pid, wire in [(router_pid, _wire_router), (outside_pid, _wire_outside)]:
        with Path(f"/proc/{pid}/ns/net").open() as space:
            netns.setns(space.fileno())
        with IPRoute() as netlink:
            wire(netlink)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
