import pytest
from distributed import LocalCluster
from support import HERE

import gaplab

pytestmark = pytest.mark.slow

FILES = [f"{seed}.pcap" for seed in range(6)]


@pytest.fixture
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as started:
        yield started


def test_two_workers_give_the_same_numbers_as_one_process(cluster, tmp_path):
    for seed, file in enumerate(FILES):
        gaplab.send("sim:10G", rate="1Mpps", pattern="poisson", seed=seed, record=file, quiet=True)
    files = [tmp_path / file for file in FILES]
    line, there = (
        "analyze --rate 1Mpps --pattern poisson",
        ("--scheduler", cluster.scheduler_address),
    )
    alone = HERE.gaplab(line, *files)
    assert HERE.gaplab(line, *files, *there) == alone
    assert len({one["gaps_ns"]["mean"] for one in alone["files"]}) == len(FILES)
    with cluster.get_client() as client:
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) == len(FILES)
    assert min(done.values()) > 0
    assert "missing.pcap" in HERE.refusal(line, "missing.pcap", *there)
