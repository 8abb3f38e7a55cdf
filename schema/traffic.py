"""What to send, whatever the port. Python, TOML and the command line all make this one model."""

import math
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from .constants import MAX_FLOWS, MAX_QUEUES, MIN_SIZE
from .errors import InputError
from .fields import Values, as_text, parse_assignments, parse_values
from .flow import (
    AS_TEXT,
    Address,
    Addresses,
    Assignments,
    Flow,
    SomeSizes,
    Stream,
    optional,
    with_fields_in_vary,
)
from .model import Settings
from .patterns import Pattern
from .quantities import Rate, parse_count, parse_duration
from .sizes import Sizes
from .template import Template
from .toml_file import read_toml

# Every JSON reader keeps integers exact up to here.
MAX_SEED = 2**53 - 1
_MOST_LISTED = 10_000_000
OWN_RATES = Rate(0, "pps")
"""Each flow keeps its own."""


def check_seed(given: int | None = None) -> int:
    """A new seed for None."""
    if given is not None and not (type(given) is int and 0 <= given <= MAX_SEED):
        raise InputError(
            f"The seed {given} is out of range: give a whole number from 0 to 2^53 − 1."
        )
    return secrets.randbits(32) if given is None else given


def _show_duration(seconds: float | None) -> float | str | None:
    return "forever" if seconds == math.inf else seconds


def _flows(given: Any) -> list[Flow]:
    flows = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if len(flows) > MAX_FLOWS:
        raise _too_many(len(flows))
    parsed, listed = [], 0
    for flow in map(Flow.parse, flows):
        parsed.append(flow)
        _check_listed(listed := listed + _listed(flow.pattern, flow.size, ()))
    return parsed


def _listed(pattern: Pattern | None, sizes: Sizes | None, fields: Iterable[str]) -> int:
    gaps = pattern.shape.get("gaps") if pattern else None
    lists = [gaps if isinstance(gaps, list) else (), sizes.values.listed if sizes else ()]
    return sum(map(len, lists)) + sum(text.count(",") for text in fields)


def _check_listed(count: int) -> None:
    if count > _MOST_LISTED:
        raise InputError(
            f"The flows list over {_MOST_LISTED:,} gaps, sizes and values in all: give ranges, or "
            "fewer flows."
        )


def _too_many(count: int) -> InputError:
    return InputError(f"{count:,} flows are too many: give {MAX_FLOWS:,}, and vary their fields.")


class Traffic(Settings):
    """One flow, or the defaults of several. It ends at `duration` or `count`, whichever is first."""

    rate: Annotated[
        Rate,
        PlainValidator(lambda given: OWN_RATES if given == "own" else Rate.parse(given)),
        PlainSerializer(lambda rate: "own" if rate == OWN_RATES else str(rate), str),
    ]
    """Of all flows in one direction. Those with rates of their own are scaled to it."""
    duration: Annotated[float | None, optional(parse_duration), PlainSerializer(_show_duration)] = (
        None
    )
    count: Annotated[int | None, optional(parse_count)] = None
    size: int = MIN_SIZE
    """Takes any sizes, which go to `sizes`, and then holds the largest of any flow."""
    sizes: SomeSizes = None
    """None: the smallest that each template allows."""
    pattern: Annotated[Pattern, PlainValidator(Pattern.parse), AS_TEXT] = Pattern.parse("cbr")
    seed: Annotated[int, PlainValidator(check_seed)] = Field(default_factory=lambda: check_seed())
    vary: Assignments = {}
    template: Annotated[Template, PlainValidator(Template.parse), AS_TEXT] = Template.parse("udp")
    probe: bool = True
    udp_checksum: bool = False
    """For IPv4, which does not need it."""
    gateway: Addresses = []
    far_gateway: Addresses = []
    answer: Annotated[str, BeforeValidator(as_text)] = ""
    """Addresses to answer for, beside the flows' own."""
    flows: Annotated[list[Flow], BeforeValidator(_flows)] = []
    both_ways: bool = False
    script: Path | None = None
    queues: int = Field(default=1, ge=1, le=MAX_QUEUES)

    def __init__(self, /, **values: Any) -> None:
        """None stands for the default. Listed gaps need no rate, and are scaled to one."""
        # Before anything is missed that a misspelt key was meant to give.
        self.check_names(values)
        size = values.pop("size", None)
        values = {
            name: value for name, value in ({"sizes": size} | values).items() if value is not None
        }
        values["flows"] = flows = _flows(values.get("flows", []))
        own_rate_pps = None
        if "pattern" in values:
            values["pattern"] = pattern = Pattern.parse(values["pattern"])
            own_rate_pps = pattern.own_rate_pps
        have_rates = any(flow.rate or getattr(flow.pattern, "own_rate_pps", 0) for flow in flows)
        values = {"rate": OWN_RATES if have_rates else own_rate_pps} | values
        if values["rate"] is None:
            raise InputError("Say how fast to send: give --rate, such as 1Mpps or max.")
        super().__init__(**values)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A new `size` takes the place of the `sizes`, from which frames are made."""
        if update and "size" in update:
            update = {**update, "sizes": Sizes.parse(update["size"])}
        return super().model_copy(update=update, deep=deep)

    @staticmethod
    def of(source: "Traffic | str | Path | None", /, **changes: Any) -> "Traffic":
        """That of a model or a TOML file, with those `changes` that are not None."""
        return Traffic(**settings_of(source, **changes))

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.duration is None and self.count is None:
            raise InputError("Say when to stop: give --duration 10s or --count N.")
        streams = self.streams()
        for stream in streams:
            if self.rate.unit == "max" and stream.pattern.name != "cbr" and not stream.rate:
                raise InputError(
                    f"The pattern {stream.pattern} needs a rate: give one in place of max."
                )
            if not stream.rate and (
                self.rate == OWN_RATES or any(first.rate for first in streams[:1])
            ):
                raise InputError(f"The flow '{stream.name}' has no rate: give each one, or none.")
            if stream.rate and (stream.rate.unit == "max" or not streams[0].rate):
                raise InputError("Give each flow a rate or none, and max only to all together.")
        if all(stream.reverse for stream in streams):
            raise InputError("All flows are reverse: swap the ports instead.")
        for name, times in Counter(stream.name for stream in streams).most_common(1):
            if times > 1:
                raise InputError(f"Two flows are named '{name}': rename one.")
        object.__setattr__(self, "size", max(stream.sizes.largest for stream in streams))
        return self

    def streams(self) -> list[Stream]:
        """Every flow, in both directions."""
        flows = self.flows or [Flow()]
        if (count := sum(flow.copies for flow in flows)) > MAX_FLOWS:
            raise _too_many(count)
        # The engine gets each list once for every flow that uses it.
        listed = 0
        for flow in flows:
            texts = (self.vary | flow.vary).values()
            shared = (flow.pattern or self.pattern, flow.size or self.sizes)
            whole = [text for text in texts if text[:4].lower() != "copy"]
            listed += _listed(*shared, texts) + (flow.copies - 1) * _listed(*shared, whole)
            _check_listed(listed)
        streams: list[Stream] = []
        for place, flow in enumerate(flows, 1):
            name = flow.name or f"flow {place}"
            try:
                streams += self._copies(flow, name)
            except InputError as error:
                raise InputError(f"In '{name}': {error}" if self.flows else str(error)) from None
        return streams + [stream.mirrored() for stream in streams if self.both_ways]

    def _copies(self, flow: Flow, name: str) -> Iterator[Stream]:
        template, pattern = flow.template or self.template, flow.pattern or self.pattern
        probe = self.probe if flow.probe is None else flow.probe
        smallest = template.smallest(probe)
        sizes = flow.size or self.sizes or Sizes.parse(smallest)
        if sizes.smallest < smallest:
            without = f", or {template.smallest(False)} with --no-probe" if probe else ""
            raise InputError(
                f"A frame of {sizes.smallest} bytes is too small for this template: the smallest "
                f"size is {smallest}{without}."
            )
        fields = {
            field: parse_values(field, template.field(field), text)
            for field, text in (self.vary | flow.vary).items()
        }
        own_pps = pattern.own_rate_pps if self.flows else None
        near, far = flow.gateway or self.gateway, flow.far_gateway or self.far_gateway
        gateways = (_gateway_for(template, near), _gateway_for(template, far))
        stream = Stream(
            name=name,
            rate=flow.rate or (Rate(own_pps, "pps") if own_pps else None),
            pattern=pattern,
            template=template,
            sizes=sizes,
            fields=fields,
            probe=probe,
            udp_checksum=self.udp_checksum if flow.udp_checksum is None else flow.udp_checksum,
            gateways=gateways[::-1] if flow.reverse else gateways,
            reverse=flow.reverse,
        )
        for copy in range(flow.copies):
            own = {
                key: Values(values[copy])
                for key, values in fields.items()
                if values.order == "copy"
            }
            numbered = f"{name}.{copy + 1}" if flow.copies > 1 else name
            yield replace(stream, name=numbered, fields=fields | own)


def _gateway_for(template: Template, given: list[Address]) -> Address | None:
    family = template.fields["ip.src"].notation if "ip.src" in template.fields else "IP"
    fitting = [address for address in given if f"ipv{address.version}" == family]
    if given and len(fitting) != 1:
        raise InputError(f"A flow needs one gateway of its own IP version, not {as_text(given)}.")
    return fitting[0] if fitting else None


def settings_of(source: Traffic | str | Path | None, /, **changes: Any) -> dict[str, Any]:
    changes = {name: value for name, value in changes.items() if value is not None}
    if isinstance(source, Traffic):
        given = {name: getattr(source, name) for name in source.model_fields_set}
        given["size"] = given.pop("sizes", None)
    else:
        given = _read(Path(source)) if source else {}
    if changes.keys() & {"duration", "count"}:
        given |= {"duration": None, "count": None}
    vary = [parse_assignments(part.get("vary", {})) for part in (given, changes)]
    return given | changes | {"vary": vary[0] | vary[1]}


def _read(file: Path) -> dict[str, Any]:
    given = with_fields_in_vary(read_toml(file, most_mib=16))
    if "flow" in given and "flows" not in given:
        given["flows"] = given.pop("flow")
    elif "flow" in given:
        raise InputError(f"{file} has both flow and flows: keep one.")
    flows = given.get("flows", [])
    if isinstance(flows, Mapping):
        are_named = all(isinstance(flow, Mapping) for flow in flows.values())
        flows = [{"name": name, **flow} for name, flow in flows.items()] if are_named else [flows]
    if isinstance(flows, list) and len(flows) <= MAX_FLOWS:
        flows = [_beside(file, flow) if isinstance(flow, Mapping) else flow for flow in flows]
    return _beside(file, given) | {"flows": flows}


def _beside(file: Path, table: Mapping[str, object]) -> dict[str, Any]:
    """A file's paths start from its own folder. A bare number has no unit there."""
    values = with_fields_in_vary(table)
    if str(pattern := values.get("pattern")).lower().startswith("file:"):
        values["pattern"] = f"file:{file.parent / str(pattern)[5:]}"
    if "script" in values and (script := file.parent / str(values["script"])).exists():
        values["script"] = script
    if str(values.get("seed")).isdecimal():
        values["seed"] = int(str(values["seed"])[:20])
    if "rate" in values:
        values["rate"] = str(values["rate"])
    return values
