"""No run costs the user a file, and no failure costs a run its raw data."""

from pathlib import Path

import pytest
from support import HERE

import gaplab
from gaplab.experiments.trials import analyse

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


def fail_with(error):
    def fail(*arguments):
        raise error

    return fail


ONE_TRIAL = {"testbed": "sim", "patterns": "poisson", "loads": 0.5, "duration": "20ms", "seed": 1}


@pytest.mark.parametrize(
    ("error", "stamps"),
    [
        (MemoryError, "hardware"),
        (OSError("No space left"), "software"),
        (KeyboardInterrupt, "software"),
    ],
)
def test_a_trial_outlives_its_failed_analysis_and_is_analysed_later(monkeypatch, error, stamps):
    options = ONE_TRIAL | {"calibration": "none", "stamps": stamps, "quiet": True}
    (whole,) = gaplab.run("patterns", out="whole", **options).trials
    with monkeypatch.context() as broken:
        broken.setattr(analyse, "statistics_of", fail_with(error))
        with pytest.raises((gaplab.GaplabError, gaplab.Interrupted)):
            gaplab.run("patterns", out="cut", **options)
    (stored,) = gaplab.open_run("cut").trials
    assert [reason.code for reason in stored.reasons] == ["not-analysed"]
    assert stored.packets == whole.packets
    HERE.gaplab("report cut")
    (late,) = gaplab.open_run("cut").trials
    assert (late.valid, late.latency_ns) == (True, whole.latency_ns)
    assert gaplab.run("patterns", out="cut", resume=True, **options).trials == [whole]


def test_a_trial_that_the_disk_has_no_room_for_is_refused_before_it_begins():
    line = "run flows --testbed sim --stamps software --calibration none --rate 9Mpps --out run"
    assert "MB free" in HERE.refusal(line, "--duration=100h")
    assert not Path("run").exists()


@pytest.mark.parametrize("keeps", [False, True])
def test_beside_hardware_probes_a_long_trial_keeps_its_other_samples_only_if_asked(keeps):
    options = {"rate": "5Mpps", "count": 260_000, "path": "loopback", "keep_samples": keeps}
    run = gaplab.run("flows", testbed="sim", quiet=True, **options)
    (trial,) = run.trials
    assert trial.latency_ns.count == len(run.stamped(trial)) > 0
    assert run.samples_file(trial.number).exists() == keeps
