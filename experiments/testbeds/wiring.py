"""Makes veth pairs and sets interfaces up, with no need for iproute2.

It runs as a script in the first namespace, and reads what to do as JSON from its argument.
"""

import json
import socket
import sys
from ipaddress import ip_interface
from pathlib import Path
from typing import Any

# IN6_ADDR_GEN_MODE_NONE in linux/if_link.h.
_NO_LINK_LOCAL_ADDRESS = 1


def _enable_forwarding(index: int) -> None:
    """Does what sysctl would, but works in containers, where /proc/sys is read-only."""
    from pyroute2.netlink import NLM_F_ACK, NLM_F_REQUEST, nla, nlmsg
    from pyroute2.netlink.nlsocket import NetlinkSocket
    from pyroute2.netlink.rtnl import RTM_SETLINK
    from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

    # pyroute2 knows IFLA_AF_SPEC for IPv4 only as the kernel reports it. A request is nested.
    class Request(nlmsg):  # type: ignore[misc]
        fields = ifinfmsg.fields
        nla_map = ((26, "IFLA_AF_SPEC", "families"),)

        class families(nla):  # type: ignore[misc]
            nla_map = ((socket.AF_INET, "AF_INET", "inet"),)

            class inet(nla):  # type: ignore[misc]
                nla_map = ((1, "IFLA_INET_CONF", "settings"),)

                class settings(nla):  # type: ignore[misc]
                    nla_map = ((1, "IPV4_DEVCONF_FORWARDING", "uint32"),)

    request = Request()
    request["index"] = index
    request.update(
        _nested(1, "IFLA_AF_SPEC", "AF_INET", "IFLA_INET_CONF", "IPV4_DEVCONF_FORWARDING")
    )
    with NetlinkSocket(family=socket.NETLINK_ROUTE) as netlink:
        list(netlink.nlm_request(request, RTM_SETLINK, NLM_F_REQUEST | NLM_F_ACK))


def _nested(value: Any, *names: str) -> Any:
    """`value` inside the netlink attributes of these names, the outermost first."""
    for name in reversed(names):
        value = {"attrs": [(name, value)]}
    return value


def _set_up(netlink: Any, name: str, settings: dict[str, Any]) -> None:
    index: int = netlink.link_lookup(ifname=name)[0]
    addresses = [ip_interface(address) for address in settings["addresses"]]
    if settings["mac"]:
        netlink.link("set", index=index, address=settings["mac"])
    if settings["forwards"]:
        _enable_forwarding(index)
    # With no IPv6 address, the kernel sends nothing of its own.
    only_ipv4 = all(address.version == 4 for address in addresses)
    if only_ipv4 and Path("/proc/net/if_inet6").exists():
        mode = _nested(_NO_LINK_LOCAL_ADDRESS, "AF_INET6", "IFLA_INET6_ADDR_GEN_MODE")
        netlink.link("set", index=index, IFLA_AF_SPEC=mode)
    netlink.link("set", index=index, state="up")
    for address in addresses:
        prefix_length = address.network.prefixlen
        netlink.addr("add", index=index, address=str(address.ip), prefixlen=prefix_length)
    for neighbour, mac in settings["neighbours"].items():
        netlink.neigh("add", ifindex=index, dst=neighbour, lladdr=mac, state="permanent")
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
