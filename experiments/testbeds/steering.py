"""Moves a namespace device's work off the sender's core.

Over veth, the kernel forwards a frame inside the call that sends it. A slow device would so slow the
sender, where a real one builds a queue. Receive packet steering (RPS) hands the frame to another core.
"""

import os
from collections.abc import Collection
from contextlib import suppress

from ...schema.errors import GaplabError
from .description import Description, Device
from .hosts import Hosts

# The namespace's interfaces show only in a sysfs that is mounted from inside it.
_STEER = """
mount -t sysfs sysfs /sys
for queue in "/sys/class/net/$0"/queues/rx-*; do echo "$1" > "$queue/rps_cpus"; done
"""


def _device_ends(described: Description) -> list[str]:
    """The far ends of the links at which the device path's ports lie, each as HOST:INTERFACE."""
    if not (route := described.paths.get("device")):
        return []
    ports = [described.ports[name] for name in (route.sender, route.receiver) if name]
    own = {
        f"{described.host_of(port)}:{port.name.partition(':')[2].partition(',')[0]}"
        for port in ports
    }
    pairs = [pair for link in described.links for pair in (link, link[::-1])]
    return [far for near, far in pairs if near in own and far not in own]


def _queues_by_itself(described: Description, device: Device, ends: list[str]) -> bool:
    hosts = [described.hosts[end.partition(":")[0]] for end in ends]
    interfaces = [*device.interfaces.values()]
    interfaces += [interface for host in hosts for interface in host.interfaces.values()]
    return bool(device.run or device.service_time or any(part.bucket for part in interfaces))


def _mask(cpu: int) -> str:
    """As sysfs takes it: hexadecimal words of 32 bits."""
    return ",".join([f"{1 << cpu % 32:x}", *["00000000"] * (cpu // 32)])


def steer_device(
    described: Description, device: Device, hosts: Hosts, tester_cpus: Collection[int]
) -> int | None:
    """Returns the device's CPU. With None it stays where it is, and the verdict watches over that."""
    ends, allowed = _device_ends(described), sorted(os.sched_getaffinity(0))
    # Waking another core would add to a queue's wait, which theory is to predict.
    is_wanted = not _queues_by_itself(described, device, ends)
    # Unless it is told otherwise, the sender takes the highest.
    free = [cpu for cpu in allowed if cpu not in (list(tester_cpus)[:1] or allowed[-1:])]
    free.sort(key=lambda cpu: cpu in tester_cpus)
    if not (ends and free and (is_wanted if device.own_core is None else device.own_core)):
        return None
    # Only the host's own root may steer.
    with suppress(GaplabError):
        for host, _, interface in (end.partition(":") for end in ends):
            hosts[host].run("unshare", "--mount", "sh", "-ec", _STEER, interface, _mask(free[0]))
        return free[0]
    return None
