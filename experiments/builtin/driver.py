"""How the forwarder's speed depends on its driver: batches, rings, prefetching and interrupts."""

from collections.abc import Sequence

from gaplab.experiments.forwarding import Forwarding, Setting, disjoint_ports
from gaplab.experiments.lab import Lab
from gaplab.experiments.sweeps import sweep


def experiment(
    lab: Lab,
    batches: Sequence[int] = (1, 4, 16, 32, 64, 256),
    rings: Sequence[int] = (64, 256, 1024, 4096),
    interrupts: Sequence[str] = ("0us", "50us", "200us"),
    size: int = 64,
    duration: str = "1s",
) -> None:
    """Varies one thing at a time, from batches of 32 with prefetching and polling."""
    forwarder = lab.testbed.forwarder()
    ports = disjoint_ports(forwarder)

    def setting(labels: dict[str, object], *arguments: str, batch: int = 32) -> Setting:
        return Setting(ports, arguments, size, batch, labels=labels)

    studies = {
        "batch_size": [setting({"batch_size": batch}, batch=batch) for batch in batches],
        "ring_size": [setting({"ring_size": ring}, f"ring={ring}") for ring in rings],
        "prefetch": [setting({"prefetch": one}, f"prefetch={one}") for one in ("on", "off")],
        "waiting": [setting({"waiting": "polling"})]
        + [setting({"waiting": f"interrupts, {one}"}, f"interrupts={one}") for one in interrupts],
    }
    with Forwarding(lab, duration) as forwarding:
        for name, settings in studies.items():
            for one in sweep(lab, settings):
                forwarding.measure(forwarder, one)
            forwarding.conclude(f"Forwarding by {name.replace('_', ' ')}", x=name)
