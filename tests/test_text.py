"""Names and labels stay text, wherever they are shown or passed on."""

import csv
import json
import os
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import pytest

import gaplab
from gaplab.analysis.report.figure import Figure
from gaplab.analysis.report.page import write_page
from gaplab.analysis.report.summaries import summary_section
from gaplab.analysis.store.charts import Axis, Chart, Line, Panel
from gaplab.analysis.store.summaries import Plot, Summary
from gaplab.cli.output import print_table
from gaplab.experiments.testbeds.description import read_description
from gaplab.experiments.testbeds.hosts import Hosts
from gaplab.schema.table import Table

NASTY = "=$\\x{$ <script>--> [red]\x1b[2J"
SHELL = "a b'; touch sprung; $(touch sprung) `touch sprung` \\"


def section(title):
    rows = [{NASTY: NASTY, "kind": kind, f"{NASTY}_ns": 5} for kind in (NASTY, "b")]
    plot = Plot(x=NASTY, y=f"{NASTY}_ns", series=["kind"])
    summary = Summary(
        experiment="e", title=title, source="simulated", rows=rows, remarks=[NASTY], plot=plot
    )
    return summary_section(summary)


def test_a_report_shows_names_as_text_and_keeps_its_files_apart_and_inside():
    Path("precious").write_text("data")
    Path("out/figures").mkdir(parents=True)
    for name in ("report.html", "figures/up.csv"):
        Path("out", name).symlink_to(Path("precious").absolute())
    page = write_page(Path("out"), NASTY, [[section("../../up"), section("/up")]])
    assert "<script>" not in page.read_text()
    assert Path("precious").read_text() == "data"
    assert {str(file) for file in Path().rglob("*.svg")} == {
        "out/figures/up-2.svg",
        "out/figures/up-3.svg",
    }
    assert not list(ElementTree.parse("out/figures/up-2.svg").iterfind(".//{*}script"))
    (row, _) = csv.DictReader(Path("out/figures/up-2.csv").read_text().splitlines())
    assert row["x_axis"].startswith("'=$")
    assert float(row["y"]) == 0.005


def test_a_report_never_goes_through_a_linked_folder():
    Path("out").mkdir()
    Path("out/figures").symlink_to("..")
    page = write_page(Path("out"), "title", [[section("up")]])
    assert "figures-2/up.pdf" in page.read_text()
    assert (Path("up.pdf").exists(), Path("out/figures-2/up.pdf").exists()) == (False, True)


def test_a_legend_has_a_name_with_an_underscore_and_a_log_axis_keeps_its_powers():
    line = Line("_$_$", [1, 2], [1, 1000])
    described = Panel(Axis("x"), Axis("y", log=True), [line], title=NASTY, legend="free")
    figure = Figure(Chart("f", "", "simulated", [described]))
    (panel,) = figure.panels
    figure.as_svg()
    assert [text.get_text()[-4:] for text in panel.get_legend().get_texts()] == ["_$_$"]
    assert all(text.get_parse_math() for text in panel.get_yticklabels())


def test_the_terminal_gets_no_control_characters(capsys):
    print_table(Table(NASTY, [NASTY], [[NASTY]], [NASTY]))
    assert capsys.readouterr().out.count("[red]\\x1b[2J") == 4
    assert str(gaplab.InputError("a\nb\udcff")) == "a\\nb\\udcff"


def host(**keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    Path("bed.toml").write_text("\n".join(["[hosts.far]", *lines]))
    return Hosts(read_description(Path("bed.toml")), Path(), ExitStack())["far"]


@pytest.mark.parametrize(
    ("kind", "program", "ending"), [("ssh", "ssh", 'sh -c "$*"'), ("container", "docker", '"$@"')]
)
def test_words_reach_a_far_host_as_they_are(monkeypatch, kind, program, ending):
    Path(program).write_text(
        f'#!/bin/sh\nuntil [ "$1" = -- ]; do shift; done\necho "$2" > address; shift 2; {ending}\n'
    )
    Path(program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    assert host(kind=kind, address="me@lab-1").run("printf", "%s", SHELL) == SHELL
    assert Path("address").read_text() == "me@lab-1\n"
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    "keys", [{"address": "-oProxyCommand=x"}, {"address": SHELL}, {"address": "a", "engine": "-i"}]
)
def test_a_name_that_could_pass_for_an_option_or_a_command_is_refused(keys):
    with pytest.raises(gaplab.InputError, match=r"no address|an option"):
        host(kind="ssh", **keys)
