"""The bases of all models: strict for what users write, open for what programs report."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError, unknown


class Record(BaseModel):
    """A result. Fields that a later version has added are ignored."""

    model_config = ConfigDict(defer_build=True, populate_by_name=True)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.model_dump(mode="json", by_alias=True)


class Settings(BaseModel):
    """Something that users write. Any mistake in it is an `InputError`."""

    model_config = ConfigDict(defer_build=True, extra="forbid", frozen=True, allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        self.check_names(values)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise as_input_error(error) from None

    @classmethod
    def check_names(cls, names: Iterable[str]) -> None:
        for name in names:
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields)


def as_input_error(error: ValidationError, name: str | None = None) -> InputError:
    first = error.errors()[0]
    where = name or ".".join(map(str, first["loc"]))
    advice = first["msg"][0].lower() + first["msg"][1:]
    if first["type"].startswith("missing"):
        return InputError(f"'{where}' is missing: give it a value.")
    return InputError(f"'{where}' cannot be {first['input']!r}: {advice}.")
