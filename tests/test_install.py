"""The package works away from its checkout."""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import CHECKOUT, HERE, RAN, Machine, finished, output_of, require
from wheel.wheelfile import WheelFile

pytestmark = pytest.mark.slow


def contents(file):
    """A wheel's files, but for the two that describe the archive. Reading checks each hash."""
    with WheelFile(file) as wheel:
        names = [name for name in wheel.namelist() if not name.endswith(("/RECORD", "/WHEEL"))]
        return {name: hashlib.sha256(wheel.read(name)).hexdigest() for name in names}


def test_a_wheel_built_from_the_source_archive_runs_with_and_without_dpdk(tmp_path):
    require("uv", "git")
    tracked = output_of(
        "git",
        "-c",
        "safe.directory=*",
        "-C",
        CHECKOUT,
        "ls-files",
        "-z",
        "-co",
        "--exclude-standard",
    )
    for name in filter(None, tracked.split("\0")):
        if (CHECKOUT / name).exists():
            Path("source", name).parent.mkdir(parents=True, exist_ok=True)
            Path("source", name).write_bytes((CHECKOUT / name).read_bytes())
    uv = ("uv", "--system-certs", "--quiet")
    # Other people's crates need not be compiled again. Ours lie elsewhere, so spare them the optimiser.
    if (built := CHECKOUT / "target/release").exists():
        shutil.copytree(built, "target/release", symlinks=True)
    with Path("source/Cargo.toml").open("a") as manifest:
        for crate in re.findall(
            r'^name = "(gaplab-.*)"', Path("source/Cargo.lock").read_text(), re.M
        ):
            manifest.write(f"[profile.release.package.{crate}]\nopt-level = 0\n")
    building = os.environ | {"CARGO_TARGET_DIR": str(tmp_path / "target")}
    output_of(*uv, "build", "--out-dir", "dist", "source", env=building)
    output_of(*uv, "venv", "--python", sys.executable, "venv")
    output_of(*uv, "pip", "install", "--python", "venv", *Path("dist").glob("*.whl"))

    def gaplab(line, **environment):
        command = (tmp_path / "venv/bin/gaplab", *line.split(), "--json")
        plain = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)} | environment
        return finished(Machine().popen(*command, env=plain), RAN)

    assert gaplab("send --port dpdk:net_null0 --rate max --count 10")["sent"] == 10
    run = gaplab(
        "run patterns --loads 0.5 --patterns cbr --duration 0.2s", PKG_CONFIG_LIBDIR=os.devnull
    )
    assert run["trials"][-1]["packets"]["received"] > 0
    assert Path(run["out"], "report.html").exists()
    assert gaplab("run patterns --testbed sim --loads 0.5 --patterns cbr --duration 0.1s")["trials"]
    assert gaplab("send --port sim:10G --rate 1Mpps --script random_source.lua")["valid"]
    real = contents(*Path("dist").glob("*.whl"))
    # What the other two testbeds are made from.
    shipped = {Path(name).name for name in real}
    assert {"guest_init.sh", "qemu.toml", "docker.toml", "compose.yaml", "pages.py"} <= shipped
    assert contents(*Path(gaplab("init --docker")["file"]).glob("*.whl")) == real
    HERE.gaplab("init --docker from-checkout")
    assert contents(*Path("from-checkout").glob("*.whl")).keys() == real.keys()
