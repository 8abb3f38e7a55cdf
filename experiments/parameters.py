"""An experiment's parameters are its function's, and may be given as text."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..schema.errors import InputError, unknown
from ..schema.model import as_input_error
from ..schema.quantities import parse_number, split_list

MOST_POINTS = 100_000
_LENIENT = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def defaults(experiment: Callable[..., Any]) -> dict[str, Any]:
    """All parameters but the lab."""
    parameters = list(inspect.signature(experiment).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}


def _typed(name: str, value: object, kind: Any) -> object:
    """Reads lists and fractions as people type them. pydantic does the rest."""
    kinds = (kind, *get_args(kind))
    if not (lists := [one for one in kinds if get_origin(one) in (Sequence, list)]):
        is_number = isinstance(value, str) and set(get_args(kind) or [kind]) - {NoneType} == {float}
        return _number(value) if is_number else value
    has_fractions = get_args(lists[0]) == (float,)
    if isinstance(value, str):
        parts = split_list(value, has_fractions)
        value = [*map(_number, parts)] if has_fractions else parts
    elif isinstance(value, int | float):
        value = [value]
    elif isinstance(value, range) and value[MOST_POINTS:]:
        raise too_many_points()
    if isinstance(value, Sequence) and not value:
        raise InputError(f"'{name}' is empty: give it at least one value.")
    return value


def _number(given: Any) -> object:
    """What is none stays, for pydantic to refuse with the parameter's name."""
    try:
        return parse_number(given)
    except InputError:
        return given


def too_many_points() -> InputError:
    return InputError(f"The sweep has over {MOST_POINTS:,} points: give shorter lists.")


def bind_parameters(experiment: Callable[..., Any], given: Mapping[str, object]) -> partial[Any]:
    """Checks and converts `given`. A list may be text with commas or semicolons, or one value."""
    known, types, bound = defaults(experiment), get_type_hints(experiment), {}
    for name, value in given.items():
        if name not in known:
            raise unknown("parameter", name, known)
        kind = types.get(name, Any)
        try:
            adapter = TypeAdapter(kind, config=_LENIENT)
            bound[name] = adapter.validate_python(_typed(name, value, kind))
        except ValidationError as error:
            raise as_input_error(error, name) from None
    # Our experiments try every combination. A user's lists may mean anything.
    lengths = (len(one) for one in bound.values() if isinstance(one, list | tuple))
    if experiment.__module__.startswith(f"{__package__}.") and math.prod(lengths) > MOST_POINTS:
        raise too_many_points()
    return partial(experiment, **bound)
