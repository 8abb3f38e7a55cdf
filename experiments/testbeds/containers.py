"""Runs a Compose file's services for as long as a testbed is open, and writes what builds them."""

import os
import pkgutil
import shlex
import shutil
import subprocess
import sysconfig
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from uuid import uuid4

from ...generators.hosts import LOCAL, installed_engine
from ...schema.errors import GaplabError, InputError

_PACKAGE = Path(__file__).parents[2]
_RECIPES = _PACKAGE / "docker"
_SHIPPED = {
    ".py",
    ".so",
    ".toml",
    ".html",
    ".mplstyle",
    ".sh",
    ".lua",
    ".gz",
    ".yaml",
    ".Dockerfile",
    "",
}


def _write_wheel(folder: Path) -> None:
    """Packs the installed package up again, so that an image needs neither its source nor Rust."""
    about = metadata.distribution("gaplab")
    name, tag = (
        f"gaplab-{about.version}",
        f"cp311-abi3-{sysconfig.get_platform().replace('-', '_')}",
    )
    parts = [one.name for one in pkgutil.iter_modules([str(_PACKAGE)]) if one.ispkg] + ["docker"]
    files = [file for part in parts for file in (_PACKAGE / part).rglob("*") if file.is_file()]
    with zipfile.ZipFile(folder / f"{name}-{tag}.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for file in [_PACKAGE / "__init__.py", *(one for one in files if one.suffix in _SHIPPED)]:
            wheel.write(file, Path("gaplab", file.relative_to(_PACKAGE)))
        wheel.write(installed_engine(), f"{name}.data/scripts/gaplab-engine")
        texts = {
            "METADATA": about.read_text("METADATA") or about.read_text("PKG-INFO"),
            "entry_points.txt": about.read_text("entry_points.txt"),
            "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
            "RECORD": "".join(f"{one},,\n" for one in wheel.namelist()),
        }
        for file_name, text in texts.items():
            wheel.writestr(f"{name}.dist-info/{file_name}", text or "")


def write_context(folder: Path, with_lab: bool = True) -> None:
    """All that `docker compose build` needs."""
    shutil.copytree(_RECIPES, folder, dirs_exist_ok=True)
    (folder / "gaplab-router").chmod(0o755)
    shutil.copy(installed_engine(), folder)
    if with_lab:
        _write_wheel(folder)


def compose_command() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return command
    raise InputError(
        "This testbed needs Docker with Compose: install docker.io and docker-compose."
    )


@contextmanager
def composed(file: Path) -> Iterator[dict[str, str]]:
    """Yields each service's container. They go however we end."""
    project = f"gaplab-{uuid4().hex[:8]}"
    # Compose needs the folder to take the containers down, and locks it until then.
    with LOCAL.scratch_folder(if_killed=['flock "$0" true']) as name:
        folder, image = Path(name), ""
        if file.resolve().parent == _RECIPES.resolve():
            write_context(folder, with_lab=False)
            recipe = b"".join(one.read_bytes() for one in sorted(folder.iterdir()))
            base = os.environ.get("GAPLAB_BASE_IMAGE", "")
            # So that it is built again when, and only when, it would differ.
            image = (
                f"GAPLAB_IMAGE=gaplab-generator:{sha256(recipe + base.encode()).hexdigest()[:12]} "
            )
            file = folder / file.name
        compose = image + shlex.join(
            [*compose_command(), "-p", project, "-f", str(file.absolute())]
        )
        ready = folder / "ready"
        ours, mark = f"label=com.docker.compose.project={project}", shlex.quote(str(ready))
        script = f"""
            exec 9<{shlex.quote(name)}; flock 9
            down() {{
                trap '' TERM
                for attempt in 1 2 3 4 5; do
                    {compose} down -t 0 >/dev/null 2>&1 || :
                    # Docker still carries out what an interrupted start has asked for.
                    [ ! -e {mark} ] && sleep 2 || break
                    [ "$(docker ps -aqf {ours}; docker network ls -qf {ours})" ] || break
                done
            }}
            trap down EXIT; trap exit TERM
            {compose} up -d
            : >{mark}
            sleep infinity & wait
        """
        with LOCAL.running(script, title="docker compose up") as process:
            while not ready.exists():
                if process.poll() is not None:
                    raise GaplabError("The containers do not start.")
                time.sleep(0.05)
            listed = LOCAL.run(
                *("docker", "ps", "--filter", ours),
                *("--format", '{{.Label "com.docker.compose.service"}} {{.ID}}'),
            )
            yield dict(line.split() for line in listed.splitlines())
