"""Whatever the device or the tester does, a valid result is true. See docs/truth-test.md."""

import os
import shutil
from pprint import pformat

import pytest
from truth import checks
from truth.cases import draw
from truth.running import Runner

from gaplab.generators.process import Engine

FIRST_SEED = int(os.environ.get("GAPLAB_TRUTH_FIRST", "0"))
CASES = int(os.environ.get("GAPLAB_TRUTH_CASES", "300"))


@pytest.fixture(scope="module")
def runner():
    with Engine() as engine:
        yield Runner(engine)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + CASES))
def test_a_valid_result_is_true(runner, seed, tmp_path):
    case, folder = draw(seed), tmp_path / "runs"
    # pytest shows this if the case fails.
    print(pformat(case, sort_dicts=False))
    folder.mkdir()
    if case.is_search:
        checks.check_throughput(case, runner.search(case, folder / "search"))
    else:
        check_trials(runner, case, folder)
    shutil.rmtree(folder)


def check_trials(runner, case, folder):
    measured = undisturbed = runner.measure(case, folder / "drawn")
    for attempt in measured.run.trials:
        checks.check_accounting(attempt)
    checks.check_verdict(case, measured)
    if not measured.trial.valid:
        return
    if case.tester.fault != "none":
        undisturbed = runner.measure(case.with_sound_tester(), folder / "undisturbed")
    # A wrong wire changes the rate, which is shown and checked.
    if case.tester.events:
        checks.check_undisturbed(case, measured, undisturbed)
    checks.check_counts(case, measured)
    checks.check_rate(case, measured, undisturbed)
    if case.stamps:
        checks.check_latency(case, measured)
    checks.check_pattern(case, measured)
