"""Finds a Lua script, and tells the engine which fields it may name."""

from collections.abc import Sequence
from pathlib import Path

from ..schema.errors import InputError
from ..schema.flow import Stream

EXAMPLES = Path(__file__).with_name("scripts")
_MAX_BYTES = 16 << 20


def _read(path: Path) -> str:
    examples = {file.name: file for file in sorted(EXAMPLES.glob("*.lua"))}
    if not path.exists() and path.parent in (Path(), Path("generators/scripts")):
        path = examples.get(path.name, path)
    try:
        with path.open("rb") as file:
            if len(data := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise InputError(f"{path} is over 16 MiB, and no script is: check the name.")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(
            f"Cannot open {path} ({error.strerror}): give a Lua file, or one of the examples "
            f"{', '.join(examples)}."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8: save it as that.") from None
    return f"--{text}" if text.startswith("#!") else text


def describe_script(path: Path, streams: Sequence[Stream]) -> dict[str, object]:
    layouts = {stream.template.text: stream.template.fields for stream in streams}
    numbers = {text: number for number, text in enumerate(layouts)}
    return {
        "name": path.name,
        "text": _read(path),
        "layouts": [{name: one.job() for name, one in all.items()} for all in layouts.values()],
        "flows": [
            {
                "name": stream.name,
                "layout": numbers[stream.template.text],
                "payload": stream.template.layers[-1].end,
            }
            for stream in streams
        ],
    }
