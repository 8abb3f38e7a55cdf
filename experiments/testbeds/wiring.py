"""Makes veth pairs and sets interfaces up, with no need for iproute2.

It runs as a script in the first namespace, and reads what to do as JSON from its argument.
"""

import json
import os
import socket
import struct
import sys
from ipaddress import ip_interface
from pathlib import Path
from typing import Any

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


def _set_up(netlink: Any, name: str, settings: dict[str, Any]) -> None:
    index: int = netlink.link_lookup(ifname=name)[0]
    addresses = [ip_interface(address) for address in settings["addresses"]]
    if settings["mac"]:
        netlink.link("set", index=index, address=settings["mac"])
    if settings["forwards"]:
        switch = _attribute(_FORWARDING, struct.pack("I", 1))
        _configure(index, socket.AF_INET, _attribute(_INET_CONF, switch))
    # With no IPv6 address, the kernel sends nothing of its own.
    if Path("/proc/net/if_inet6").exists() and all(one.version == 4 for one in addresses):
        _configure(index, socket.AF_INET6, _attribute(_ADDRESS_MODE, _NO_ADDRESS))
    netlink.link("set", index=index, state="up")
    for one in addresses:
        netlink.addr("add", index=index, address=str(one.ip), prefixlen=one.network.prefixlen)
    for address, mac in settings["neighbours"].items():
        netlink.neigh("add", ifindex=index, dst=address, lladdr=mac, state="permanent")
    if settings["bucket"]:
        netlink.tc("add", "tbf", index, 0x10000, **settings["bucket"])


def main(links: list[list[dict[str, Any]]]) -> None:
    """Each link has two ends: the `pid` of a namespace, a `name` and its `settings`."""
    from pyroute2 import IPRoute, netns

    with IPRoute() as netlink:
        for ends in links:
            near, far = ({"ifname": end["name"], "net_ns_pid": end["pid"]} for end in ends)
            netlink.link("add", kind="veth", peer=far, **near)
    for end in (end for ends in links for end in ends):
        with Path(f"/proc/{end['pid']}/ns/net").open() as space:
            netns.setns(space.fileno())
        with IPRoute() as netlink:
            _set_up(netlink, end["name"], end["settings"])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
