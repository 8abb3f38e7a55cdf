"""`gaplab init`: files to start from."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ..schema.errors import InputError, unknown
from .catalogue import built_in_files
from .testbeds import BUILT_IN, EXAMPLES
from .testbeds.containers import write_context


def _testbed_files() -> dict[str, Path]:
    files = (file for folder in (EXAMPLES, BUILT_IN) for file in folder.glob("*.toml"))
    return {file.stem: file for file in files if file.stem != "docker"}


def _chosen(what: str, name: str, files: Mapping[str, Path]) -> Path:
    if name.lower() not in files:
        raise unknown(what, name, sorted(files))
    return files[name.lower()]


def _unused(path: str | Path) -> Path:
    if Path(path).exists():
        raise InputError(f"{path} exists, and is never overwritten: give another name.")
    return Path(path)


def init(
    path: str | Path | None = None,
    *,
    example: str | None = None,
    experiment: str | None = None,
    docker: bool = False,
) -> Path:
    """Writes a commented testbed, a copy of an experiment, or a folder to build the images in."""
    if sum(map(bool, [example, experiment, docker])) > 1:
        raise InputError("Give only one of --example, --experiment and --docker.")
    if docker:
        folder = _unused(path or "gaplab-docker")
        write_context(folder)
        return folder
    if experiment:
        original = _chosen("experiment", experiment, built_in_files())
        return shutil.copyfile(original, _unused(path or f"my_{original.name}"))
    original = _chosen("example", example or "loopback", _testbed_files())
    return shutil.copyfile(original, _unused(path or "testbed.toml"))
