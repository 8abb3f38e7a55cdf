"""The public API of experiments: all that a built-in one uses beside `gaplab` itself."""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path


# The names stand in __init__.pyi, and each is imported on first use. lazy_loader, which does that
# for `gaplab`, refuses names from outside a package.
@cache
def _homes() -> dict[str, str]:
    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    return {
        alias.name: "." * node.level + (node.module or "")
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }


def __getattr__(name: str) -> object:
    if name not in _homes():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(_homes()[name], __name__)
    return getattr(home, name) if hasattr(home, name) else import_module(f".{name}", home.__name__)


def __dir__() -> list[str]:
    return sorted(_homes())
