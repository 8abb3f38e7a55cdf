"""An experiment is one file: its copy behaves like it, and a stored run needs no script."""

import ast
import json
import re
import signal
import sys
from pathlib import Path
from pprint import pformat

import pytest
from support import CHECKOUT, HERE, output_of, wait_until

import gaplab
import gaplab.experiments
from gaplab.experiments import runner
from gaplab.experiments.catalogue import built_in_files, find_experiment
from gaplab.experiments.parameters import parameters_of

BUILT_IN = built_in_files()
SHORT = {
    "cables": {"lengths": "2m,10m,50m", "duration": "0.1s"},
    "flows": {"rate": "10kpps", "duration": "20ms"},
    "loopback": {"sizes": 64, "rate": "50kpps", "duration": "0.1s"},
    "patterns": {"loads": 0.5, "patterns": "cbr,poisson", "duration": "50ms"},
    "precision": {"rates": "1Mpps", "methods": "crc-gap", "duration": "2ms", "search": False},
    "qos": {"loads": "0,0.5", "duration": "50ms"},
    "throughput": {"duration": "20ms", "width": 0.1, "parts": "throughput,latency"},
    "timestamps": {"rates": "50kpps", "duration": "0.1s"},
    "validate": {"frames": 200},
}
# These forward in real time, so no two runs have the same figures.
FORWARDING = {
    "numa": {"nodes": 0, "duration": "10ms"},
    "pages": {"pages": "4K", "sizes": 64, "batches": 32, "duration": "10ms"},
    "driver": {"batches": 32, "rings": 64, "interrupts": "0us", "duration": "10ms"},
}
OWN = '''"""Mine, in one line."""
from pathlib import Path
from typing import Annotated

from gaplab import Traffic
from gaplab.experiments import Axis, Chart, Column, Line, Panel, sweep, trial_sections

with Path("loaded").open("a") as log:
    log.write("once")


def experiment(lab, frame_sizes: Annotated[list[int], "To try."] = [64, 99], fast: bool = True):
    for size in sweep(lab, frame_sizes):
        lab.measure("device", Traffic(rate="10kpps", size=size, duration="10ms" if fast else "9s"))


def report_sections(run, trials):
    sizes = [trial.size for trial in trials]
    panel = Panel(Axis("size"), Axis("size"), [Line("same", sizes, sizes)])
    twice = Column("twice", lambda trial: str(2 * trial.size))
    return trial_sections("Mine", trials, [twice], figures=[Chart("own", "", run.source, [panel])])
'''
RUN_OWN = "run mine.py --testbed sim --calibration none --out run"


@pytest.fixture
def own():
    Path("mine.py").write_text(OWN)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a short run's time."""
    monkeypatch.setattr(runner, "report", lambda run: None)


def presentation(run):
    return json.loads(Path(run, "presentation.json").read_text())


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_experiment_uses_only_the_public_api_and_explains_itself(name):
    for node in ast.walk(ast.parse(BUILT_IN[name].read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("gaplab.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("gaplab")):
            assert node.module in ("gaplab", "gaplab.experiments")
            public = gaplab.__all__ if node.module == "gaplab" else dir(gaplab.experiments)
            assert {alias.name for alias in node.names} <= set(public)
        elif isinstance(node, ast.Attribute):
            assert not re.match("_[a-z]", node.attr)
    experiment = find_experiment(name)
    assert all(parameter.help for parameter in parameters_of(experiment.function).values())
    assert find_experiment(gaplab.init(experiment=name)).kind == name


def test_every_public_name_exists_and_none_is_loaded_unasked():
    assert all(getattr(gaplab.experiments, name) for name in dir(gaplab.experiments))
    code = "import sys, gaplab.experiments.catalogue; print('pydantic' in sys.modules)"
    assert output_of(sys.executable, "-c", code).strip() == "False"


def test_the_report_s_code_names_no_experiment():
    names = BUILT_IN.keys() - {"flows"}
    for file in (CHECKOUT / "analysis" / "report").glob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text()))
        assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, file


def original_and_copy(name, **options):
    script = gaplab.init("renamed.py", experiment=name)
    return [
        gaplab.run(experiment, seed=1, out=out, quiet=True, **options)
        for experiment, out in [(name, "original"), (script, "copy")]
    ]


def comparable(run):
    """All but the experiment's name, the keys that follow from it, and the time of day."""
    names = {"experiment", "key", "epoch_ns"}
    trials = [trial.model_dump(exclude=names) for trial in run.trials]
    summaries = [summary.model_dump(exclude=names) for summary in run.summaries]
    sections = list(presentation(run.path)["experiments"].values())
    return re.sub(r"made [\d :-]+", "", pformat([run.valid, trials, summaries, sections]))


@pytest.mark.parametrize("name", SHORT)
def test_a_copy_gives_the_trials_tables_and_figures_of_its_original(undrawn, name):
    original, copy = original_and_copy(name, testbed="sim", **SHORT[name])
    assert original.valid
    assert comparable(copy).splitlines() == comparable(original).splitlines()


@pytest.mark.real_time
@pytest.mark.parametrize("name", FORWARDING)
def test_a_copy_that_forwards_has_the_tables_of_its_original(undrawn, name):
    def outline(run):
        (sections,) = presentation(run.path)["experiments"].values()
        tables = [(section["table"]["title"], section["table"]["header"]) for section in sections]
        return tables, [summary.title for summary in run.summaries]

    original, copy = original_and_copy(name, **FORWARDING[name])
    assert outline(copy) == outline(original)


def test_a_copy_calibrates_and_takes_its_original_s_device(undrawn):
    lab = gaplab.init("lab.toml", example="sim")
    with lab.open("a") as file:
        file.write('[devices.slow]\nservice_time = "20us"\ndefault_for = ["patterns"]\n')
    original, copy = original_and_copy("patterns", testbed=lab, **SHORT["patterns"])
    assert [trial.experiment for trial in copy.trials] == ["loopback", "renamed", "renamed"]
    assert copy.info.request.device == "slow"
    assert copy.trials[-1].offset_ns.value == pytest.approx(320, abs=5)
    assert gaplab.compare(original, copy).unpaired == []


def test_a_copy_s_run_that_stored_no_presentation_gets_its_original_s(undrawn):
    _, copy = original_and_copy("patterns", testbed="sim", **SHORT["patterns"])
    stored = gaplab.figures("copy")["patterns"].as_svg()
    Path("copy/presentation.json").unlink()
    Path("renamed.py").unlink()
    figures = gaplab.figures("copy")
    assert list(figures) == ["loopback", "patterns"]
    assert figures["patterns"].as_svg() == stored
    assert "Latency of the device" in copy._repr_html_()


def test_a_report_needs_no_script_and_runs_none(own):
    HERE.gaplab(RUN_OWN, "--frame_sizes=70;80")
    page = Path("run/report.html").read_text()
    assert "<td>160</td>" in page
    Path("run/report.html").unlink()
    HERE.gaplab("report run --out again")
    assert Path("again/report.html").read_text() == page
    assert Path("loaded").read_text() == "once"
    Path("run/presentation.json").unlink()
    assert list(gaplab.figures("run")) == ["latency-by-trial"]
    assert Path("loaded").read_text() == "once"


def test_ctrl_c_stores_the_presentation(own):
    with HERE.start(RUN_OWN, "--fast=no", "--repeats=999") as process:
        wait_until(Path("run/trials/0002").exists)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert list(gaplab.figures("run")) == ["own"]


@pytest.mark.parametrize(
    ("part", "damage"),
    [('"x":[64.0,99.0]', '"x":[64.0]'), ('"color":null', '"color":"$"'), ('"line"', '"code"')],
)
def test_a_damaged_presentation_is_refused_by_name(own, undrawn, part, damage):
    gaplab.run("mine.py", testbed="sim", calibration="none", out="run", quiet=True)
    file = Path("run/presentation.json")
    file.write_text(file.read_text().replace(part, damage))
    with pytest.raises(gaplab.InputError, match=r"presentation\.json is damaged"):
        gaplab.report("run")


def help_of(line):
    with HERE.start(line) as process:
        return " ".join(process.communicate()[0].split())


def test_help_comes_from_the_experiment(own):
    listing = help_of("run --help")
    assert all(f" {name} " in listing for name in BUILT_IN)
    mine = help_of("run mine.py --help")
    assert "Mine, in one line." in mine
    assert "--frame-sizes LIST To try. Default: 64,99. --fast yes|no Default: yes." in mine
    assert "--testbed" in mine
    assert "--cable TEXT Its length" in help_of("calibrate loopback -h")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run", "Name an experiment: cables, driver"),
        ("run patterns 0.5", "'0.5' is no parameter"),
        ("run patterns --loads --duration 1s", "--loads has no value"),
        ("run qos --foreground-lod=0.1", "did you mean 'foreground_load'"),
    ],
)
def test_a_wrong_command_line_is_refused(line, words):
    assert words in HERE.refusal(line)
