"""Finds an experiment: a module of `builtin`, or a user's file of the same form."""

import ast
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from ..schema.errors import InputError, unknown


@dataclass(frozen=True)
class Experiment:
    name: str
    """Its file's, under which its trials are stored."""
    kind: str
    """The same for an experiment and its copies."""
    description: str
    function: Callable[..., Any]
    report_sections: Callable[..., Any] | None
    script: Path | None
    """None for a built-in one."""


def built_in_files() -> dict[str, Path]:
    files = sorted(Path(__file__).with_name("builtin").glob("[a-z]*.py"))
    return {file.stem: file for file in files}


def built_in_descriptions() -> dict[str, str]:
    """The first line of each one's docstring. To import them all would take ten times as long."""
    return {
        name: (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0]
        for name, file in built_in_files().items()
    }


def _experiment_in(module: Mapping[str, Any], name: str, script: Path | None) -> Experiment:
    if not callable(module.get("experiment")):
        raise InputError(f"{script or name} has no experiment: define a function experiment(lab).")
    return Experiment(
        name=name,
        kind=str(module.get("EXPERIMENT_KIND", name)),
        description=module.get("__doc__") or "",
        function=module["experiment"],
        report_sections=module.get("report_sections"),
        script=script,
    )


def built_in(name: str) -> Experiment | None:
    """It never runs a user's file, so the name may come from a stored run."""
    if name not in built_in_files():
        return None
    return _experiment_in(vars(import_module(f".builtin.{name}", __package__)), name, None)


def find_experiment(given: str | Path) -> Experiment:
    """By a built-in one's name, or from a file that ends in `.py`."""
    file = Path(given)
    if file.suffix.lower() != ".py":
        name = str(given).lower()
        if experiment := built_in(name):
            return experiment
        raise unknown("experiment", name, [*built_in_files(), "FILE.py"])
    if not file.is_file():
        raise InputError(
            f"There is no file {file}: `gaplab init --experiment patterns` writes one."
        )
    return _experiment_in(runpy.run_path(str(file)), file.stem, file)
