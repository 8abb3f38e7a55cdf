"""Finds a Lua script, and tells the engine which fields it may name."""

from collections.abc import Sequence
from pathlib import Path

from ..schema.errors import InputError
from ..schema.files import read_text
from ..schema.flow import Stream
from ..schema.text import printable
from . import protocol
from .frame import place_job

EXAMPLES = Path(__file__).with_name("scripts")


def _read(path: Path) -> str:
    examples = {file.name: file for file in sorted(EXAMPLES.glob("*.lua"))}
    if not path.exists() and path.parent in (Path(), Path("generators/scripts")):
        path = examples.get(path.name, path)
    if not path.exists():
        raise InputError(
            f"There is no file {path}: give a Lua file, or one of the examples "
            f"{', '.join(examples)}."
        )
    text = read_text(path, most_mib=16)
    return f"--{text}" if text.startswith("#!") else text


def script_job(path: Path, streams: Sequence[Stream]) -> protocol.ScriptJob:
    layouts = {stream.template.text: stream.template.fields for stream in streams}
    numbers = {text: number for number, text in enumerate(layouts)}
    return protocol.ScriptJob(
        name=printable(path.name),
        text=_read(path),
        layouts=[
            {name: place_job(place) for name, place in fields.items()}
            for fields in layouts.values()
        ],
        flows=[
            protocol.ScriptedFlow(
                name=stream.name,
                layout=numbers[stream.template.text],
                payload=stream.template.layers[-1].end,
            )
            for stream in streams
        ],
    )
