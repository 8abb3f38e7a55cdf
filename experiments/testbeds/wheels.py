"""Packs the installed gaplab into a wheel again, so that an image needs neither its source nor Rust."""

import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

from wheel.wheelfile import WheelFile

from ... import _native
from ...generators.hosts import installed_engine

_PACKAGE = Path(__file__).parents[2]
# The native module uses only Python's stable ABI, whatever a checkout's build has named it.
_NATIVE_MODULE = "gaplab/_native.abi3.so"
_PYTHON_AND_ABI = "cp311-abi3"
_METADATA_FILES = ("METADATA", "entry_points.txt", "top_level.txt", "licenses/LICENSE")


def _package_files(installed: metadata.Distribution) -> set[Path]:
    """The files that the build puts into the package, apart from the native module."""
    recorded = {
        _PACKAGE.parent / file
        for file in installed.files or []
        if file.parts[0] == "gaplab" and file.suffix not in (".pyc", ".so")
    }
    if recorded:
        return recorded
    # An editable install records none of them, but its checkout has the build's own list.
    project = tomllib.loads((_PACKAGE / "pyproject.toml").read_text(encoding="utf-8"))
    patterns = ["*.py", *project["tool"]["setuptools"]["package-data"]["gaplab"]]
    return {file for pattern in patterns for file in _PACKAGE.glob(pattern)}


def write_wheel(folder: Path) -> None:
    # In a checkout, the build's own metadata may come first, and that has no RECORD.
    installed = next(
        found for found in metadata.distributions(name="gaplab") if found.read_text("RECORD")
    )
    name = f"gaplab-{installed.version}"
    tag = f"{_PYTHON_AND_ABI}-{sysconfig.get_platform().replace('-', '_')}"
    with WheelFile(folder / f"{name}-{tag}.whl", "w") as wheel:
        for file in sorted(_package_files(installed)):
            wheel.write(str(file), f"gaplab/{file.relative_to(_PACKAGE)}")
        wheel.write(_native.__file__, _NATIVE_MODULE)
        wheel.write(str(installed_engine()), f"{name}.data/scripts/gaplab-engine")
        for file_name in _METADATA_FILES:
            wheel.writestr(f"{name}.dist-info/{file_name}", installed.read_text(file_name) or "")
        about = f"Wheel-Version: 1.0\nGenerator: gaplab\nRoot-Is-Purelib: false\nTag: {tag}\n"
        wheel.writestr(f"{name}.dist-info/WHEEL", about)
