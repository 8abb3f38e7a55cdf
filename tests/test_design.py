"""The rules of the layout that a tool can check."""

import tomllib
from itertools import combinations
from pathlib import Path

import pytest
from import_graph import find_circle, import_graph
from support import CHECKOUT, GAPLAB, HERE

MAY_IMPORT = {
    "schema": set(),
    "generators": {"schema"},
    "analysis": {"schema"},
    "calibration": {"schema", "analysis"},
    "experiments": {"schema", "analysis", "calibration", "generators"},
    "cli": {"schema", "analysis", "calibration", "generators", "experiments"},
}
ANALYSIS_LAYERS = ["store", "statistics", "report", "files", "stored", "campaigns"]
MAY_DEPEND = {
    "timestamping/core": set(),
    "timestamping/capture": {"timestamping"},
    "timestamping/statistics": {"timestamping", "capture"},
    "ratecontrol": {"timestamping"},
    "generators/driver": {"timestamping", "capture", "ratecontrol"},
    "generators/sim": {"timestamping", "ratecontrol", "driver"},
    "analysis/native": {"timestamping", "capture", "statistics", "ratecontrol"},
}


@pytest.fixture(scope="module")
def graph():
    return import_graph(CHECKOUT, MAY_IMPORT)


def is_in(module, part):
    return f"{module}.".startswith(f"gaplab.{part}.")


def imports_between(graph, importers, imported):
    return [
        f"{module} imports {other}"
        for module, others in graph.items()
        for other in others
        if is_in(module, importers) and is_in(other, imported)
    ]


def test_no_modules_import_each_other_in_a_circle(graph):
    assert find_circle(graph) == []


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_run_one_way(graph, part):
    assert imports_between(graph, part, "schema")
    for other in MAY_IMPORT.keys() - MAY_IMPORT[part] - {part}:
        assert imports_between(graph, part, other) == []


@pytest.mark.parametrize(("lower", "higher"), [*combinations(ANALYSIS_LAYERS, 2)])
def test_each_layer_of_the_analysis_knows_only_those_below(graph, lower, higher):
    assert imports_between(graph, f"analysis.{lower}", f"analysis.{higher}") == []


def test_every_folder_of_the_package_has_its_place_in_the_order():
    assert {file.parent.name for file in CHECKOUT.glob("*/__init__.py")} == MAY_IMPORT.keys()


@pytest.mark.parametrize(
    "way_back",
    [
        "from . import first",
        "import gaplab.part.first",
        "def later():\n    from ..part.first import name",
        "if TYPE_CHECKING:\n    from .first import name",
        "from gaplab import name",
        "import_module(f'gaplab.part.{name}')",
        "import gaplab\ngaplab.name()",
    ],
)
def test_the_check_sees_every_kind_of_import(way_back):
    Path("part").mkdir()
    Path("part/__init__.py").touch()
    Path("__init__.pyi").write_text("from .part.first import name as name")
    Path("part/first.py").write_text("from .second import other")
    Path("part/second.py").write_text("")
    assert find_circle(import_graph(Path(), ["part"])) == []
    Path("part/second.py").write_text(way_back)
    circle = find_circle(import_graph(Path(), ["part"]))
    assert set(circle) == {"gaplab.part.first", "gaplab.part.second"}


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
