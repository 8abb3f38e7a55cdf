"""The rules of the layout that a tool can check."""

import ast
import tomllib
from pathlib import Path

import pytest
from support import CHECKOUT, GAPLAB, HERE

MAY_IMPORT = {
    "schema": set(),
    "generators": {"schema"},
    "analysis": {"schema"},
    "calibration": {"schema", "analysis"},
    "experiments": {"schema", "analysis", "calibration", "generators"},
    "cli": {"schema", "analysis", "calibration", "generators", "experiments"},
}
MAY_DEPEND = {
    "timestamping/core": set(),
    "timestamping/capture": {"timestamping"},
    "timestamping/statistics": {"timestamping", "capture"},
    "ratecontrol": {"timestamping"},
    "generators/driver": {"timestamping", "capture", "ratecontrol"},
    "generators/sim": {"timestamping", "ratecontrol", "driver"},
    "analysis/native": {"timestamping", "capture", "statistics", "ratecontrol"},
}


def imported_parts(file):
    package = ["gaplab", *file.relative_to(CHECKOUT).parts[:-1]]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            start = [*base, *(node.module or "").split(".")]
            names = [[*filter(None, start), alias.name] for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        else:
            continue
        yield from (name[1] for name in names if name[0] == "gaplab" and name[1:])


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_run_one_way(part):
    found = {name for file in (CHECKOUT / part).rglob("*.py") for name in imported_parts(file)}
    assert "schema" in found
    assert found & MAY_IMPORT.keys() <= MAY_IMPORT[part] | {part}


@pytest.mark.parametrize("crate", MAY_DEPEND)
def test_crates_know_nothing_above_them(crate):
    needs = tomllib.loads((CHECKOUT / crate / "Cargo.toml").read_text())["dependencies"]
    assert {name[7:] for name in needs if name.startswith("gaplab-")} <= MAY_DEPEND[crate]


@pytest.mark.parametrize(("typed", "offered"), [("cal", "calibrate"), ("run --res", "--resume")])
def test_the_shell_completes_commands_and_options(typed, offered):
    script = f"""
        eval "$(_GAPLAB_COMPLETE=source_bash gaplab)"
        COMP_WORDS=(gaplab {typed}); COMP_CWORD={len(typed.split())}
        _gaplab_completion gaplab; echo "${{COMPREPLY[@]}}"
    """
    with HERE.popen(
        "bash", "-c", script, env={"PATH": f"{Path(GAPLAB).parent}:/usr/bin:/bin"}
    ) as shell:
        assert shell.communicate()[0].split() == [offered]
