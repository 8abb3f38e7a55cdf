"""Which calibration holds for a trial, and what it takes off the latency."""

from dataclasses import dataclass

from ...calibration.choice import Calibrations
from ...calibration.record import Tester
from ...generators.process import Engine
from ...generators.protocol import PortInfo
from ...schema.host import HostFacts
from ...schema.quantities import show_bps
from ...schema.statistics import Estimate
from ..testbeds.testbed import Testbed
from .plan import Negotiated, TrialPlan

# A flood takes the calibration's highest rate.
_HIGHEST_PPS = 1e9


@dataclass(frozen=True)
class Correction:
    offset_ns: Estimate | None
    origin: str | None
    """Which calibration it is from, or why there is none."""


NO_CORRECTION = Correction(None, None)


def tester_of(negotiated: Negotiated, testbed: Testbed, host: HostFacts) -> Tester:
    open_path = negotiated.open_path
    tx, rx, endpoints = open_path.tx, open_path.rx, open_path.endpoints
    uses_kernel = not tx.memory or not rx.memory

    def name_of(port: PortInfo, engine: Engine) -> str:
        name = testbed.twins.get(port.name, port.name)
        return f"{name} on {engine.host.name}" if engine.host.has_own_files else name

    return Tester(
        source=open_path.source(testbed.source),
        machine=f"{host.cpu}, Linux {host.kernel}" if uses_kernel else f"{host.cpu}",
        sending_port=name_of(tx, endpoints.sender),
        receiving_port=name_of(rx, endpoints.receiver),
        drivers=f"{tx.driver} to {rx.driver}",
        link_speed=show_bps(tx.link_bps) if tx.link_bps else "unknown",
        tx_stamps=open_path.tx_stamps,
        rx_stamps=open_path.rx_stamps,
        rate_control=negotiated.method,
    )


def correction_for(
    plan: TrialPlan, tester: Tester, calibrations: Calibrations, mean_size: float
) -> Correction:
    size = round(mean_size)
    calibration, origin = calibrations.find(tester, size)
    if not calibration:
        return Correction(None, origin)
    rate_pps = plan.send.rate_pps or _HIGHEST_PPS
    return Correction(calibration.correction(size, rate_pps, plan.open_path.path.cables), origin)
