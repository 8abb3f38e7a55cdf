"""`gaplab init`: files to start from."""

import shutil
from pathlib import Path

from ..schema.errors import InputError, unknown
from .runner import EXPERIMENTS
from .testbeds import BUILT_IN, EXAMPLES
from .testbeds.containers import write_context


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
    testbeds = {
        file.stem: file for folder in (EXAMPLES, BUILT_IN) for file in folder.glob("*.toml")
    }
    del testbeds["docker"]
    scripts = {name: Path(__file__).with_name("builtin") / f"{name}.py" for name in EXPERIMENTS}
    what, name, known = (
        ("experiment", experiment, scripts)
        if experiment
        else ("example", example or "loopback", testbeds)
    )
    if name.lower() not in known:
        raise unknown(what, name, sorted(known))
    target = Path(
        path
        or (
            "gaplab-docker" if docker else f"my_{name.lower()}.py" if experiment else "testbed.toml"
        )
    )
    if target.exists():
        raise InputError(f"{target} exists, and is never overwritten: give another name.")
    if docker:
        write_context(target)
    else:
        shutil.copyfile(known[name.lower()], target)
    return target
