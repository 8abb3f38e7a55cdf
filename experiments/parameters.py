"""An experiment's parameters are its function's, and may be given as text."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..schema.errors import InputError, unknown
from ..schema.model import as_input_error
from ..schema.quantities import parse_number, split_list

MOST_POINTS = 100_000
_LENIENT = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def _alternatives(annotation: Any) -> list[Any]:
    """The types of a union, without None."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    return [member for member in members if member is not NoneType]


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any
    default: Any
    help: str

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def list_type(self) -> Any:
        """Such as `Sequence[int]`, or None if it takes no list."""
        members = _alternatives(self.annotation)
        return next((member for member in members if get_origin(member) in (Sequence, list)), None)

    def takes_only(self, kind: type) -> bool:
        return _alternatives(self.annotation) == [kind]

    def convert(self, given: object) -> object:
        """Reads lists and fractions as people type them. pydantic does the rest."""
        if self.list_type:
            given = self._as_list(given)
        elif isinstance(given, str) and self.takes_only(float):
            given = _number_or_text(given)
        try:
            return TypeAdapter(self.annotation, config=_LENIENT).validate_python(given)
        except ValidationError as error:
            raise as_input_error(error, self.name) from None

    def _as_list(self, given: object) -> object:
        if isinstance(given, str):
            has_fractions = get_args(self.list_type) == (float,)
            parts = split_list(given, has_fractions)
            given = [*map(_number_or_text, parts)] if has_fractions else parts
        elif isinstance(given, int | float):
            given = [given]
        elif isinstance(given, range) and given[MOST_POINTS:]:
            raise too_many_points()
        if isinstance(given, Sequence) and not given:
            raise InputError(f"'{self.name}' is empty: give it at least one value.")
        return given


def _number_or_text(text: str) -> object:
    """Text that is no number is left for pydantic, whose refusal names the parameter."""
    try:
        return parse_number(text)
    except InputError:
        return text


def _help_in(annotation: Any) -> str:
    """The text in `Annotated[int, "text"]`."""
    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return " ".join(extra for extra in extras if isinstance(extra, str))


def parameters_of(experiment: Callable[..., Any]) -> dict[str, Parameter]:
    """All that have a name, but for the lab."""
    types = get_type_hints(experiment)
    annotated = get_type_hints(experiment, include_extras=True)
    declared = list(inspect.signature(experiment).parameters.values())[1:]
    return {
        own.name: Parameter(
            own.name, types.get(own.name, Any), own.default, _help_in(annotated.get(own.name))
        )
        for own in declared
        if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)
    }


def bind_parameters(experiment: Callable[..., Any], given: Mapping[str, object]) -> partial[Any]:
    """Checks and converts `given`, and adds the defaults.

    A list may be text with commas or semicolons, or one value.
    """
    parameters = parameters_of(experiment)
    for name in given:
        if name not in parameters:
            raise unknown("parameter", name, parameters)
    values = {}
    for name, parameter in parameters.items():
        if name in given:
            values[name] = parameter.convert(given[name])
        elif parameter.is_required:
            raise InputError(f"'{name}' is missing: give it a value.")
        else:
            values[name] = parameter.default
    return partial(experiment, **values)


def too_many_points() -> InputError:
    return InputError(f"The sweep has over {MOST_POINTS:,} points: give shorter lists.")


def check_points(*lists: Sized | None) -> None:
    """Refuses lists that have more combinations than a sweep may have points."""
    if math.prod(len(values) for values in lists if values) > MOST_POINTS:
        raise too_many_points()
