"""Each notebook runs on its own small run, and on another that its one parameter names."""

import ast
import re

import jupytext
import pytest
from nbclient import NotebookClient
from support import CHECKOUT, shared_data

import gaplab

pytestmark = pytest.mark.slow

FOLDER = CHECKOUT / "analysis" / "notebooks"
SAID = {
    "calibration": r"1518 B: [\d,.]+ ± ",
    "precision": r"crc-gap +cbr +1,000,000 pps",
    "cbr_against_poisson": "They differ beyond their uncertainty",
    "osnt_capture": r"card: median gap 3,33\d",
}
ON_THIS_MACHINE = {"pages": r"4K, 64 B in batches of 32: [\d.]+ Mpps", "numa": "100%  .* on node 0"}


def shown(name, parameter=None):
    """All that the notebook puts out, as text."""
    notebook = jupytext.read(FOLDER / f"{name}.py")
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    (assignment,) = ast.parse(cell.source).body
    if parameter:
        cell.source = f"{assignment.targets[0].id} = {str(parameter)!r}"
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": FOLDER}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    return "".join(one.get("text") or one.data.get("text/html", "") for one in outputs)


@pytest.fixture(autouse=True)
def _scratch_for_kernels(tmp_path, monkeypatch):
    for variable in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))


@pytest.mark.parametrize("source", sorted(FOLDER.glob("*.py")), ids=lambda source: source.stem)
def test_it_opens_on_a_run_of_its_own_with_the_public_api_alone(source):
    text = shown(source.stem)
    assert re.search((SAID | ON_THIS_MACHINE)[source.stem], text)
    if source.stem in SAID:
        assert "simulated" in text
        assert "measured" not in text
    else:
        assert "(measured)" in text
    code = "\n".join(line for line in source.read_text().splitlines() if line[:1] != "#")
    assert set(re.findall(r"gaplab\.(\w+)", code)) <= set(dir(gaplab))
    assert "from gaplab" not in code


def test_the_parameter_takes_another_run(tmp_path):
    small = {"testbed": "sim", "duration": "50ms", "quiet": True}
    queue = gaplab.run("patterns", loads=[0.45], out="queue", **small).path
    assert "load 0.45 poisson" in shown("cbr_against_poisson", queue)
    assert "1518" not in shown("calibration", queue)
    only = {"rates": ["200kpps"], "methods": ["software"], "search": False}
    assert "200,000 pps" in shown("precision", gaplab.run("precision", **only, **small).path)


def test_the_parameter_takes_a_real_osnt_capture():
    text = shown("osnt_capture", shared_data("osnt-sume/latency_dump.pcap"))
    assert "card: median gap 1,000,099.8 ns" in text
    assert "(measured)" in text
