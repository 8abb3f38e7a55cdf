"""Patterns by name. The `ratecontrol` crate draws their gaps."""

from dataclasses import dataclass

from .errors import unknown

_NAMES = ["cbr", "poisson"]


@dataclass(frozen=True)
class Pattern:
    name: str

    @staticmethod
    def parse(given: "Pattern | str") -> "Pattern":
        if isinstance(given, Pattern):
            return given
        if (name := str(given).strip().lower()) not in _NAMES:
            raise unknown("pattern", name, _NAMES)
        return Pattern(name)

    @property
    def is_random(self) -> bool:
        return self.name != "cbr"

    def load(self, rate_pps: float, seed: int) -> dict[str, object]:
        """This pattern at a rate, as `ratecontrol` takes it."""
        return {"pattern": {"name": self.name}, "rate_pps": rate_pps, "seed": seed}

    def __str__(self) -> str:
        return self.name
