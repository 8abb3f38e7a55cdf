"""No run costs the user a file, and no failure costs a run its raw data."""

from pathlib import Path

import pytest
from support import HERE

SHORT = "run patterns --testbed sim --patterns cbr --duration 20ms"


def own_file(name):
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    return file


def test_a_refused_run_takes_back_only_what_it_made():
    mine = own_file("paper/summaries/chapter.txt")
    assert "load of 500" in HERE.refusal(f"{SHORT} --loads 500 --out paper")
    assert sorted(Path("paper").rglob("*")) == [mine.parent, mine]
    Path("empty").mkdir()
    for folder in ("empty", "new"):
        HERE.refusal(f"{SHORT} --loads 500 --out {folder}")
    assert (Path("empty").exists(), Path("new").exists()) == (True, False)


@pytest.mark.parametrize("name", ["summaries/0001.json", "trials/notes.txt", "calibration.json"])
def test_a_run_refuses_a_folder_in_which_it_would_overwrite(name):
    mine = own_file(f"paper/{name}")
    assert "in the way" in HERE.refusal(f"{SHORT} --loads 0.5 --out paper")
    assert mine.read_text() == "mine"
