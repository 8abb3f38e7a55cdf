"""The values that a header field takes: one, a range or a list, in turn or at random."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from .errors import InputError
from .headers import Notation, Place

MAX_LISTED = 1_000_000


def _too_long() -> InputError:
    return InputError(f"A list has over {MAX_LISTED:,} values: give a range.")


def _mac(text: str) -> int:
    if not re.fullmatch(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", text):
        raise ValueError(text)
    return int(re.sub("[:-]", "", text), 16)


def _number(text: str) -> int:
    return int(text, 16 if text.startswith("0x") else 10)


_NOTATIONS: dict[Notation, tuple[Callable[[str], int], str]] = {
    "mac": (_mac, "02:00:00:00:00:01 or 02:00:00:00:00:01..02:00:00:00:00:ff"),
    "ipv4": (
        lambda text: int(ipaddress.IPv4Address(text)),
        "198.18.0.1, 198.18.0.1-198.18.0.9 or 198.18.0.0/24",
    ),
    "ipv6": (
        lambda text: int(ipaddress.IPv6Address(text)),
        "2001:2::1, 2001:2::1-2001:2::9 or 2001:2::/64",
    ),
    "number": (_number, "5000, 1024-65535 or 53,80,443"),
}


@dataclass(frozen=True)
class Values:
    first: int
    count: int = 1
    step: int = 1
    listed: tuple[int, ...] = ()
    order: Literal["counting", "random", "copy"] = "counting"
    """With `copy`, each copy of a flow has the next value."""

    def __getitem__(self, place: int) -> int:
        place %= self.count
        return self.listed[place] if self.listed else self.first + place * self.step

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Ranges that hold them all, each with its first and its last."""
        return [(value, value) for value in sorted(set(self.listed))] or [(self.first, self[-1])]


def read_values(given: str, read: Callable[[str], int]) -> Values:
    """Raises ValueError."""
    match = re.fullmatch(r"(?:(random|copy)\s*:)?(.*)", given.strip().lower(), re.S)
    assert match
    order: Literal["counting", "random", "copy"] = (
        "random" if match[1] == "random" else "copy" if match[1] else "counting"
    )
    if "," in (text := match[2].strip()):
        if text.count(",") >= MAX_LISTED:
            raise _too_long()
        if grouped := re.fullmatch(r"[1-9]\d{0,2},0\d\d", text):
            raise InputError(f"The comma in '{grouped[0]}' is ambiguous: leave it or the zero out.")
        listed = tuple(read(item.strip()) for item in text.split(","))
        return Values(listed[0], len(listed), 1, listed, order)
    text, _, by = text.partition("+")
    if "/" in text:
        network = ipaddress.ip_network(text.strip(), strict=False)
        ends = [str(network[0]), str(network[-1])]
    else:
        ends = re.split(r"\.\." if text.count("-") > 1 else r"\.\.|-", text, maxsplit=1)
    first, last, step = read(ends[0].strip()), read(ends[-1].strip()), _number(by.strip() or "1")
    if first > last or step < 1:
        raise ValueError(given)
    return Values(first, (last - first) // step + 1, step if first + step <= last else 1, (), order)


def parse_values(name: str, place: Place, given: str) -> Values:
    read, example = _NOTATIONS[place.notation]
    if place.notation == "number" and place.bits != 16:
        example = f"1, 0-{2**place.bits - 1} or 0,1"
    try:
        values = read_values(given, read)
        if not all(first >= 0 and last < 2**place.bits for first, last in values.spans):
            raise ValueError(given)
    except ValueError:
        raise InputError(f"{name} cannot be '{given[:80]}': write it like {example}.") from None
    return values


def as_text(given: object) -> str:
    """Values from Python or TOML, as the command line has them."""
    if isinstance(given, range) and len(given[:1]) and given.step > 0:
        return f"{given[0]}-{given[-1]}+{given.step}"
    if isinstance(given, Mapping):
        return ",".join(f"{value}:{weight}" for value, weight in given.items())
    if isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "netmask"):
        if len(listed := list(islice(given, MAX_LISTED + 1))) > MAX_LISTED:
            raise _too_long()
        return ",".join(map(str, listed))
    return str(given).strip()


def _flattened(given: Mapping[str, object], prefix: str = "") -> Iterable[str]:
    """TOML makes a table of each part of a name."""
    for name, value in given.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}={as_text(value)}"


def parse_assignments(given: Mapping[str, object] | Iterable[str] | str) -> dict[str, str]:
    """Takes `{"ip.src": "…"}` or `["ip.src=…"]`. Only a template can check them."""
    items = _flattened(given) if isinstance(given, Mapping) else given
    assignments: dict[str, str] = {}
    for item in items if isinstance(items, Iterable) and not isinstance(items, str) else [items]:
        name, equals, values = str(item).partition("=")
        if not equals:
            raise InputError(f"'{item}' gives no values: write it like ip.src=198.18.0.0/24.")
        if (name := re.sub(r"\bipv?[46]\.", "ip.", name.strip().lower())) in assignments:
            raise InputError(f"{name} is given twice: keep one.")
        assignments[name] = values.strip()
    return assignments
