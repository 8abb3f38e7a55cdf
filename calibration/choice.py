"""Which calibration applies to a trial."""

import math
from pathlib import Path

from ..schema.errors import InputError
from .record import Calibration, Tester, kept, read_calibration


class Calibrations:
    """`choice` is `auto`, `fresh` for only this run's own, `none`, or a file that must match."""

    def __init__(self, choice: str | Path = "auto") -> None:
        word = choice.strip().lower() if isinstance(choice, str) else None
        self.may_measure = word in ("auto", "fresh")
        self._must_match = word not in ("auto", "fresh", "none")
        self._known: list[tuple[str, Calibration]] = []
        self._why_none = "none was asked for" if word == "none" else "none has been made"
        if self._must_match:
            self._known.append((str(choice), read_calibration(Path(choice))))
        elif word == "auto":
            for file, found in kept():
                if isinstance(found, Calibration):
                    self._known.append((str(file), found))
                else:
                    self._why_none = str(found).rstrip(".")

    def add(self, calibration: Calibration) -> None:
        self._known.insert(0, ("this run's loopback", calibration))

    def find(self, tester: Tester, size: int) -> tuple[Calibration | None, str]:
        """The newest that matches and where it is from, or else why there is none."""
        why_none, fewest_differences = self._why_none, math.inf
        for name, calibration in self._known:
            mismatch = calibration.mismatch(tester, size)
            if not mismatch:
                return calibration, f"{name}, made {calibration.made:%Y-%m-%d %H:%M}"
            differences = len(calibration.tester.differences(tester))
            if differences < fewest_differences:
                why_none, fewest_differences = f"in {name}, {mismatch}", differences
        if self._must_match:
            raise InputError(
                f"The calibration does not match this set-up ({why_none}): calibrate again, or give "
                "--calibration none."
            )
        return None, why_none
