"""One flow: as users write it, and with all that it has taken over from its traffic."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator

from .constants import MAX_FLOWS
from .errors import InputError
from .fields import Values, as_text, parse_assignments
from .model import Settings
from .patterns import Pattern
from .quantities import Rate
from .sizes import Sizes
from .template import Template

# shlex takes the square of a word's length.
_LONGEST_TEXT = 128 << 10
Address = IPv4Address | IPv6Address


def optional(parse: Callable[[Any], object]) -> PlainValidator:
    return PlainValidator(lambda given: None if given is None else parse(given))


def _addresses(given: object) -> list[Address]:
    try:
        return [ip_address(text.strip()) for text in as_text(given).split(",") if text.strip()]
    except ValueError:
        raise InputError(f"'{given}' is no IP address: write it like 198.18.0.254.") from None


AS_TEXT = PlainSerializer(str, str, when_used="unless-none")
Assignments = Annotated[dict[str, str], PlainValidator(parse_assignments)]
Addresses = Annotated[list[Address], PlainValidator(_addresses), PlainSerializer(as_text, str)]
SomeSizes = Annotated[Sizes | None, optional(Sizes.parse), AS_TEXT]


class Flow(Settings):
    """What it leaves out, it takes from its `Traffic`."""

    name: str | None = Field(default=None, min_length=1, max_length=64, coerce_numbers_to_str=True)
    rate: Annotated[Rate | None, optional(Rate.parse), AS_TEXT] = None
    pattern: Annotated[Pattern | None, optional(Pattern.parse), AS_TEXT] = None
    template: Annotated[Template | None, optional(Template.parse), AS_TEXT] = None
    size: SomeSizes = None
    vary: Assignments = {}
    probe: bool | None = None
    udp_checksum: bool | None = None
    gateway: Addresses = []
    far_gateway: Addresses = []
    reverse: bool = False
    """It leaves by the far port."""
    copies: int = Field(default=1, ge=1, le=MAX_FLOWS)

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)

    @staticmethod
    def parse(given: "Flow | Mapping[str, object] | str") -> "Flow":
        """Text is words such as `name=voice rate=1Mpps ip.dscp=46`."""
        if isinstance(given, Flow):
            return given
        if isinstance(given, str):
            if len(given) > _LONGEST_TEXT:
                raise InputError("A flow's text is over 128 KiB: give its keys as a table.")
            try:
                words = [word.partition("=") for word in shlex.split(given)]
            except ValueError as error:
                raise InputError(f"Cannot read the flow '{given}': {error}.") from None
            given = {key: value if equals else True for key, equals, value in words}
            if len(given) < len(words):
                raise InputError("A flow gives one key twice: keep one.")
        if not isinstance(given, Mapping):
            raise InputError(f"{given!r} is no flow: give its keys, such as rate and template.")
        return Flow(**with_fields_in_vary(given))


def with_fields_in_vary(given: Mapping[str, object]) -> dict[str, Any]:
    """Settings as they are typed: in any letter case, and with header fields among them."""
    values = {str(key).strip().lower().replace("-", "_"): value for key, value in given.items()}
    if len(values) < len(given):
        raise InputError(f"Two of the keys {', '.join(given)} mean the same: keep one.")
    layer = r"(eth|vlan\d*|ip(v?[46])?|udp|tcp|icmp|vxlan|inner)"
    fields = {
        key: values.pop(key) for key in list(values) if re.fullmatch(layer, key) or "." in key
    }
    if fields:
        parts = [parse_assignments(part) for part in (values.get("vary", {}), fields)]  # type: ignore[arg-type]
        values["vary"] = [f"{name}={text}" for part in parts for name, text in part.items()]
    return values


@dataclass(frozen=True)
class Stream:
    """A flow with nothing left open."""

    name: str
    rate: Rate | None
    pattern: Pattern
    template: Template
    sizes: Sizes
    fields: Mapping[str, Values]
    probe: bool
    udp_checksum: bool
    gateways: tuple[Address | None, Address | None]
    """At the port that it leaves by, and at the other."""
    reverse: bool

    def mirrored(self) -> "Stream":
        fields = {self.template.opposite(name): values for name, values in self.fields.items()}
        return replace(
            self,
            name=f"{self.name} back",
            template=self.template.mirrored(),
            fields=fields,
            gateways=self.gateways[::-1],
            reverse=not self.reverse,
        )

    def values(self, name: str) -> Values:
        return self.fields.get(name) or Values(self.template.field(name).read(self.template.data))
