"""Measures the same loopback with each kind of stamps, under rising background load."""

from collections.abc import Sequence
from functools import partial

from gaplab.experiments.lab import Lab
from gaplab.experiments.loopback import add_offset
from gaplab.experiments.sweeps import sweep
from gaplab.generators.stamps import ORIGINS, Stamps
from gaplab.schema.errors import InputError
from gaplab.schema.traffic import Traffic

_MAX_PACKETS = 500_000


def experiment(
    lab: Lab,
    methods: Sequence[str] | None = None,
    rates: Sequence[str] | None = None,
    size: int = 64,
    duration: str = "1s",
) -> None:
    loads = [
        Traffic(rate=rate, size=size, duration=duration, count=_MAX_PACKETS)
        for rate in rates or lab.testbed.background
    ]
    asked = [Stamps.parse(name) for name in methods] if methods else [lab.stamps]
    named = [stamps for stamps in asked if stamps]
    finish = partial(add_offset, lab, lab.testbed.path("loopback").cables)
    for stamps in named or [Stamps(origin, origin) for origin in ORIGINS]:
        with lab.stamping(stamps):
            try:
                lab.prepare("loopback", loads[0])
            except InputError as refusal:
                # Stamps that were named must work or say why not.
                if named or not stamps.needs_trying:
                    raise
                lab.progress.say(f"{str(refusal).rpartition(': ')[0]}.")
                continue
            for load in sweep(lab, loads):
                lab.measure("loopback", load, finish=finish)
