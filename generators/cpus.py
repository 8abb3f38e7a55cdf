"""Reads `--cpu`, and gives each queue and direction its core."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..schema.errors import InputError

Cpus = int | str | Sequence[int] | None


@dataclass(frozen=True)
class Placement:
    """Of one direction's senders. None stands for any free core."""

    first: int | None
    standby: int | None = None
    further_queues: list[int | None] = field(default_factory=list)


def parse_cpus(given: Cpus) -> list[int]:
    if given is None:
        return []
    text = str(given) if isinstance(given, int | str) else ",".join(map(str, given))
    if not re.fullmatch(r"\s*\d{1,4}(\s*,\s*\d{1,4})*\s*", text):
        raise InputError(f"'{text}' names no CPU: give its number, as in --cpu 1.")
    return [int(cpu) for cpu in text.split(",")]


def one_cpu(given: Cpus) -> int | None:
    cpus = parse_cpus(given)
    if len(cpus) > 1:
        raise InputError(f"This runs on one CPU: give --cpu {cpus[0]} alone.")
    return cpus[0] if cpus else None


def place_senders(cpus: Sequence[int], queues: int, directions: int, direction: int) -> Placement:
    """A single sender takes a second CPU as its standby."""
    cores = queues * directions
    if cores == 1:
        if len(cpus) > 2 or len(set(cpus)) < len(cpus):
            raise InputError("--cpu takes one core, and another as its standby: write it like 1,0.")
        first, standby = [*cpus, None, None][:2]
        return Placement(first, standby)
    if cpus and len(cpus) != cores:
        raise InputError(
            f"Each queue and direction has a core of its own: give --cpu {cores} cores."
        )
    own: list[int | None] = [*cpus[direction * queues :][:queues]] or [None] * queues
    return Placement(own[0], further_queues=own[1:])
