"""Compares generators and rate control methods by their gaps at the far end."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from gaplab.experiments.lab import Lab
from gaplab.experiments.outside import Generator, find_generator, measure_outside
from gaplab.experiments.sweeps import sweep
from gaplab.generators.methods import METHODS, RateControl
from gaplab.schema.errors import InputError
from gaplab.schema.quantities import wire_bits
from gaplab.schema.traffic import Traffic
from gaplab.schema.trial import Trial

_MAX_PACKETS = 300_000
_SEARCH_DURATION = "0.3s"
_BISECTIONS = 3
# Precise means valid, on rate, and with under this share of gaps less than half what they should be.
_MICRO_BURSTS = 0.01

Measure = Callable[..., Trial]


def experiment(
    lab: Lab,
    rates: Sequence[str] | None = None,
    patterns: Sequence[str] = ("cbr", "poisson"),
    methods: Sequence[str] | None = None,
    generators: Sequence[str] = ("gaplab",),
    command: str | None = None,
    size: int = 64,
    duration: str = "1.5s",
    filler: str = "bad-fcs",
    min_filler: int = 64,
    search: bool = True,
) -> None:
    path = "monitor" if "monitor" in lab.testbed.paths else "loopback"
    loads = [
        Traffic(rate=rate, pattern=pattern, size=size, duration=duration, count=_MAX_PACKETS)
        for pattern in patterns
        for rate in rates or lab.testbed.rates
    ]
    others = [find_generator(name) for name in generators if name.lower() not in ("gaplab", "osnt")]
    others += [find_generator("command", command)] if command else []
    if others and not any(load.pattern.name == "cbr" for load in loads):
        raise InputError("Outside generators are measured on cbr: add it to --patterns.")
    own = (methods or METHODS) if "gaplab" in map(str.lower, generators) else []
    controls = [RateControl(method=one, filler=filler, min_filler=min_filler) for one in own]

    def finish(trial: Trial) -> None:
        on_rate = (
            trial.rate_error is not None and abs(trial.rate_error) <= lab.thresholds.rate_error
        )
        smooth = trial.gaps_ns and (trial.micro_bursts or 0) < _MICRO_BURSTS * trial.gaps_ns.count
        trial.precise = bool(trial.valid and on_rate and smooth)

    if "osnt" in map(str.lower, generators):
        for load in sweep(lab, [load for load in loads if load.pattern.name == "cbr"]):
            lab.measure("reference", load, needs_gaps=True, finish=finish, generator="osnt")
    contenders: list[RateControl | Generator] = [*controls, *others]
    for contender in contenders:
        if isinstance(contender, Generator):
            measure: Measure = partial(measure_outside, lab, contender, finish=finish)
            possible = [load for load in loads if load.pattern.name == "cbr"]
        else:
            measure = partial(lab.measure, path, control=contender, needs_gaps=True, finish=finish)
            port = lab.ports(path, size, contender)[0]
            # A method that was named must work or say why not.
            possible = [
                load
                for load in loads
                if methods or not contender.obstacle(contender.method, port, load.pattern)
            ]
        precise = [
            t for t in map(measure, sweep(lab, possible)) if t.pattern == "cbr" and t.precise
        ]
        if search and precise:
            _search(measure, max(precise, key=lambda trial: trial.rate_pps or 0))


def _search(measure: Measure, start: Trial) -> None:
    """Doubles the rate until it is no longer precise, and then narrows that down."""
    line = (start.link_bps or 10**11) / wire_bits(start.size)

    def is_precise(pps: float) -> bool | None:
        load = Traffic(rate=pps, size=start.size, duration=_SEARCH_DURATION, count=_MAX_PACKETS)
        return measure(load, searching=True).precise

    good = bad = start.rate_pps or line
    while good < line and is_precise(bad := min(2 * good, line)):
        good = bad
    for _ in range(_BISECTIONS if good < bad else 0):
        middle = float(f"{math.sqrt(good * bad):.3g}")
        good, bad = (middle, bad) if is_precise(middle) else (good, middle)
