"""Turns a description's paths into what an experiment gets, the simulated ones with their lab."""

from collections.abc import Callable

from ...generators.hosts import Host
from ...schema.cable import Cable
from ...schema.errors import InputError
from ..osnt.endpoints import card_ports
from .description import Description, Device, Route
from .testbed import Path

_SIMULATED_VELOCITY = 0.72


def path_of(
    described: Description,
    route: Route,
    device: Device | None,
    reach: Callable[[str], tuple[str, Host]],
) -> Path:
    """`reach` gives a port's name and its host. `device` is in the path, unless it is None."""
    tx, tx_host = reach(route.sender) if route.sender else (None, None)
    rx, rx_host = reach(route.receiver)
    at_card = rx.lower().startswith(("osnt:", "sim:osnt"))
    if route.tap:
        if not at_card:
            raise InputError(
                "A tap is a port of the OSNT card: end the path at another of its ports."
            )
        rx += f",before=nf{card_ports(reach(route.tap)[0])[0]}"
    simulation = _simulation(described, route, device) if rx.lower().startswith("sim:") else None
    card = described.osnt if at_card else None
    return Path(tx, rx, route.headers, simulation, route.cables, tx_host or rx_host, rx_host, card)


def _simulation(described: Description, route: Route, device: Device | None) -> dict[str, object]:
    """The device sits after the first cable, and a tap before that cable."""

    def stage(cable: Cable) -> dict[str, object]:
        velocity = cable.velocity_factor or _SIMULATED_VELOCITY
        return {"kind": "cable", "length_m": cable.length_m, "velocity_factor": velocity}

    stages = [stage(cable) for cable in route.cables]
    if device:
        queue = {"service_time_ns": device.service_time or 0, "buffer": device.buffer}
        stages.insert(1, {"kind": "queue", **queue})
    if route.tap:
        stages.insert(0, {"kind": "tap", "to": 2})
    ends = [described.ports[name] for name in (route.sender, route.receiver, route.tap) if name]
    ports = [{"stages": [], "drift_ppm": end.drift_ppm} for end in ends]
    return {"ports": [ports[0] | {"to": 1, "stages": stages}, *ports[1:]]}
