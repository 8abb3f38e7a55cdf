"""A private lab of veth pairs: a loopback, and a Linux router whose egress is a real queue.

tester namespace        router namespace
loop0 ── loop1
out   ───────────────── ingress
back  ───────────────── egress, behind a token bucket
tap   ───────────────── generator, in a third namespace, for other people's programs
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ...generators.hosts import Host
from ...schema.errors import GaplabError
from ...schema.quantities import FCS
from ...schema.source import Source
from . import veth_wiring as wiring
from .namespaces import namespace, not_allowed
from .testbed import Device, Outside, Path, Queue, Testbed

_QUEUE = Queue(8e9 * wiring.QUEUE_PACKET / wiring.QUEUE_BPS)


@contextmanager
def veth_testbed() -> Iterator[Testbed]:
    with namespace() as tester, namespace(tester) as router, namespace(tester) as outside:
        command = [
            *tester.enter,
            sys.executable,
            "-P",
            wiring.__file__,
            str(router.pid),
            str(outside.pid),
        ]
        wired = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
        if wired.returncode:
            cause = wired.stderr.strip().rpartition("\n")[2]
            if "not permitted" in cause:
                raise not_allowed(cause)
            raise GaplabError(f"Cannot build the veth lab ({cause}): it needs veth and sch_tbf.")
        yield Testbed(
            name="veth",
            source=Source.MEASURED,
            host=Host(tester.enter),
            outside=Outside(
                near=Host(outside.enter),
                interface="generator",
                own=wiring.GENERATOR,
                address=wiring.SINK,
                mac=wiring.NOBODY_MAC,
                far=Host(tester.enter),
                server=wiring.SERVER,
            ),
            twins={"packet:out": "packet:loop0", "packet:back": "packet:loop1"},
            device=Device("queue", wiring.QUEUE_PACKET + FCS, 1e9 / _QUEUE.service_time_ns, _QUEUE),
            paths={
                "outside": Path(None, "packet:tap"),
                "loopback": Path("packet:loop0", "packet:loop1"),
                "device": Path(
                    "packet:out",
                    "packet:back",
                    headers={"eth.dst": wiring.ROUTER_MAC},
                ),
            },
        )
