"""Which calibration applies to a trial."""

from pathlib import Path

from ..schema.errors import InputError
from .record import Calibration, Tester, kept, read_calibration


class Calibrations:
    """`wish` is `auto`, `fresh` for only this run's own, `none`, or a file that must match."""

    def __init__(self, wish: str | Path = "auto") -> None:
        word = wish.strip().lower() if isinstance(wish, str) else None
        self.may_measure, self._is_named = word in ("auto", "fresh"), False
        self._known: list[tuple[str, Calibration]] = []
        self._none = "none was asked for" if word == "none" else "none has been made"
        if word == "auto":
            for file, one in kept():
                if isinstance(one, Calibration):
                    self._known.append((str(file), one))
                else:
                    self._none = str(one).rstrip(".")
        elif word not in ("fresh", "none"):
            self._known, self._is_named = [(str(wish), read_calibration(Path(wish)))], True

    def add(self, calibration: Calibration) -> None:
        self._known.insert(0, ("this run's loopback", calibration))

    def find(self, tester: Tester, size: int) -> tuple[Calibration | None, str]:
        """The newest that matches and where it is from, or else why there is none."""
        misses = []
        for name, calibration in self._known:
            if not (mismatch := calibration.mismatch(tester, size)):
                return calibration, f"{name}, made {calibration.made:%Y-%m-%d %H:%M}"
            misses.append((len(calibration.tester.differences(tester)), f"in {name}, {mismatch}"))
        nearest = min(misses, key=lambda miss: miss[0])[1] if misses else self._none
        if self._is_named:
            raise InputError(
                f"The calibration does not match this set-up ({nearest}): calibrate again, or give "
                "--calibration none."
            )
        return None, nearest
