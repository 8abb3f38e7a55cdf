"""Throughput, the forwarder's experiments, and sweeps."""

import signal
from pathlib import Path

import pytest
from support import HERE, RAN, require, wait_until

import gaplab


def rows(result, title):
    (summary,) = (one for one in result["summaries"] if one["title"].startswith(title))
    return summary["rows"]


def test_throughput_finds_the_simulated_device_within_the_search_s_width():
    result = HERE.gaplab(
        "run throughput --testbed sim --losses 0,0.01 --parts throughput,latency,back-to-back"
    )
    lossless, lossy = rows(result, "Throughput")
    assert lossless["throughput_pps"] == pytest.approx(100e3, rel=0.005)
    assert lossy["throughput_pps"] == pytest.approx(100e3 / 0.99, rel=0.005)
    assert lossless["fails_at_pps"] <= 1.0051 * lossless["throughput_pps"]
    # The buffer, and the few that it serves meanwhile.
    assert rows(result, "Back-to-back")[0]["frames"] == pytest.approx(515, abs=6)
    page = Path(result["out"], "report.html").read_text()
    assert "departs from RFC 2544" in page
    assert "RFC 1242" in page


def test_frame_loss_follows_from_the_capacity():
    Path("lab.toml").write_text(
        '[ports]\na.name = "sim:1G"\nb.name = "sim:1G"\n[paths.device]\nsender = "a"\nreceiver = "b"\n'
        '[devices.slow]\nsize = 1230\nservice_time = "16us"\nbuffer = 4\n'
    )
    result = HERE.gaplab("run throughput --testbed lab.toml --parts loss --duration 0.4s")
    lost = {row["load_percent"]: row["lost_percent"] for row in rows(result, "Frame loss")}
    expected = {load: max(0, 100 - 6250 / load) for load in range(50, 101, 10)}
    assert lost == pytest.approx(expected, abs=0.1)


@pytest.mark.real_time
@pytest.mark.slow
def test_throughput_finds_the_kernel_queue_s_rate_within_2_percent():
    result = HERE.gaplab("run throughput --parts throughput")
    (row,) = rows(result, "Throughput")
    assert (row["limited_by"], row["is_lower_bound"]) == ("the device", False)
    assert row["throughput_pps"] == pytest.approx(10e3, rel=0.02)


@pytest.mark.real_time
@pytest.mark.timeout(600)
@pytest.mark.slow
def test_small_pages_miss_the_iotlb_a_hundred_times_more():
    require("qemu-system-x86_64")
    result = HERE.gaplab("run pages --testbed qemu --sizes 64 --batches 32 --duration 0.5s")
    found = {(row["pages"], row["iommu"]): row for row in rows(result, "Forwarding between NICs")}
    small, huge = (found[size, True]["iotlb_misses_per_packet"] for size in ("4K", "2M"))
    assert small > max(0.5, 100 * huge)
    assert "4 KiB in the IOMMU" in found["4K", True]["confirmed"]
    assert "2 MiB in the IOMMU" in found["2M", True]["confirmed"]
    assert "IOMMU" not in found["2M", False]["confirmed"]
    assert "too few free" in found["1G", True]["not_done"]
    assert_no_word_on_time(result)


def assert_no_word_on_time(result):
    assert {result["source"], *(one["source"] for one in result["summaries"])} == {"emulated"}
    columns = {name for one in result["summaries"] for row in one["rows"] for name in row}
    assert not any(name.endswith(("_pps", "_ns")) for name in columns)


@pytest.mark.real_time
@pytest.mark.timeout(600)
@pytest.mark.slow
def test_numa_confirms_each_placement_in_the_guest():
    require("qemu-system-x86_64")
    result = HERE.gaplab("run numa --testbed qemu --duration 0.1s")
    trials = [
        trial for trial in result["trials"] if trial["path"] == "forwarder" and trial["valid"]
    ]
    assert len({(t["ingress"], t["egress"], t["core"], t["memory"]) for t in trials}) == 16
    for trial in trials:
        assert trial["nic_nodes"] == [trial["ingress"], trial["egress"]]
        assert (trial["memory_nodes"], trial["cpu"]) == ([trial["memory"]], trial["core"])
        assert trial["packets"]["received"] > 0
    assert_no_word_on_time(result)


def test_what_this_host_cannot_do_is_listed_with_the_reason():
    result = HERE.gaplab("run numa --nodes 0,63 --duration 0.05s")
    assert all("not_done" in row for row in rows(result, "Forwarding between NICs"))
    done = [
        (row["core"], row["memory"])
        for row in rows(result, "Forwarding in memory")
        if "forwarded_pps" in row
    ]
    assert done == [(0, 0)]


def test_pages_confirms_the_cpu_s_mapping_on_any_host():
    result = HERE.gaplab(
        "run pages --testbed sim --pages 4K,2M --sizes 64 --batches 32 --duration 0.05s"
    )
    small, huge = rows(result, "Forwarding in memory")
    assert result["summaries"][0]["source"] == "measured"
    assert small["confirmed"].startswith("4 KiB pages")
    has_reserved = gaplab.open_run(result["out"]).info.host.free_huge_pages.get(2 << 20)
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    has_transparent = setting.exists() and "[never]" not in setting.read_text()
    # The kernel gives transparent pages only while it has whole ones.
    if has_reserved or (has_transparent and "not_done" not in huge):
        assert huge["confirmed"].startswith("2 MiB pages")
    else:
        assert ("confirmed" in huge, "too few free" in huge["not_done"]) == (False, True)


@pytest.mark.real_time
@pytest.mark.slow
def test_driver_varies_what_the_port_has():
    result = HERE.gaplab("run driver --batches 1,32 --rings 64 --interrupts 0us --duration 0.1s")
    assert [row["forwarded_pps"] > 0 for row in rows(result, "Forwarding by batch")] == [True, True]
    assert all("no argument" in row["not_done"] for row in rows(result, "Forwarding by prefetch"))


SWEEP = "run patterns --testbed sim --loads 0.3,0.6 --patterns cbr,poisson --repeats 3 --seed 4"


def test_repeats_are_shuffled_and_give_intervals():
    process = HERE.start(f"{SWEEP} --duration 0.3s --out run")
    assert "/12, 0:0" in process.communicate()[1]
    run = gaplab.open_run("run")
    orders = [[(t.load, t.pattern) for t in run.trials[1:] if t.repeat == n] for n in (1, 2, 3)]
    assert (
        len({tuple(sorted(order)) for order in orders}) == 1 < len({tuple(one) for one in orders})
    )
    row = next(
        row for row in run.summaries[0].rows if (row["load"], row["pattern"]) == (0.6, "poisson")
    )
    assert 0 < row["mean_latency_ns"]["uncertainty"] < 4000
    assert row["mean_latency_ns"]["value"] == pytest.approx(17_500, rel=0.1)


@pytest.mark.slow
def test_a_run_is_resumed_only_as_the_measurement_that_it_was():
    HERE.gaplab("init lab.toml --example sim")
    with Path("lab.toml").open("a") as file:
        file.write('[devices.shallow]\nservice_time = "10us"\nbuffer = 20\n')
    line = "run patterns --testbed lab.toml --patterns cbr --loads 0.5 --duration 9ms --out run"
    trials = HERE.gaplab(line, "--seed=1")["trials"]
    for other, was in [
        ("--device=shallow", "--device queue"),
        ("--seed=2", "--seed 1"),
        ("--stamps=software", "--stamps auto"),
        ("--duration=8ms", "--duration 9ms"),
    ]:
        assert was in HERE.refusal(line, "--resume", other)
    assert HERE.gaplab(line, "--resume")["trials"] == trials
    assert gaplab.open_run("run").info.request.testbed_text == Path("lab.toml").read_text()
    Path("lab.toml").write_text(Path("lab.toml").read_text().replace('"10us"', '"20us"'))
    assert "device settings" in HERE.refusal(line, "--resume")


@pytest.mark.slow
def test_a_sweep_killed_halfway_resumes_and_repeats_no_finished_trial():
    line = f"{SWEEP} --duration 3s --out run"
    with HERE.start(line) as process:
        wait_until(Path("run/trials/0007").exists)
        process.send_signal(signal.SIGKILL)
    finished = {file: file.read_bytes() for file in Path("run/trials").glob("*/trial.json")}
    assert 6 <= len(finished) < 13
    assert "never overwritten" in HERE.refusal(line)
    assert "same command" in HERE.refusal("run precision --testbed sim --out run --resume")
    trials = HERE.gaplab(line, "--resume", status=RAN)["trials"]
    assert len(trials) == len({(trial["key"], trial["repeat"]) for trial in trials}) == 13
    assert all(file.read_bytes() == before for file, before in finished.items())
    assert HERE.gaplab(line, "--resume")["trials"] == trials
