"""An experiment's parameters are its function's, and may be given as text."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..schema.errors import InputError, unknown
from ..schema.model import as_input_error

_LENIENT = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def defaults(experiment: Callable[..., Any]) -> dict[str, Any]:
    """All parameters but the lab."""
    parameters = list(inspect.signature(experiment).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}


def bind_parameters(
    experiment: Callable[..., Any], given: Mapping[str, object]
) -> Callable[..., Any]:
    """Checks and converts `given`. A list may be text with commas, or a single value."""
    known, types, bound = defaults(experiment), get_type_hints(experiment), {}
    for name, value in given.items():
        if name not in known:
            raise unknown("parameter", name, known)
        kind = types.get(name, Any)
        if any(get_origin(one) in (Sequence, list) for one in (kind, *get_args(kind))):
            if isinstance(value, str):
                value = [part.strip() for part in value.split(",") if part.strip()]
            elif isinstance(value, int | float):
                value = [value]
            if isinstance(value, Sequence) and not value:
                raise InputError(f"'{name}' is empty: give it at least one value.")
        try:
            bound[name] = TypeAdapter(kind, config=_LENIENT).validate_python(value)
        except ValidationError as error:
            raise as_input_error(error, name) from None
    return partial(experiment, **bound)
