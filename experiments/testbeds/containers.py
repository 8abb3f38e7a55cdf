"""Runs a Compose file's services for as long as a testbed is open, and writes what builds them."""

import os
import pkgutil
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
    with ExitStack() as stack:
        folder, image = Path(stack.enter_context(tempfile.TemporaryDirectory())), ""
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
        script = (
            f"down() {{ trap '' TERM; {compose} down -t 0 >/dev/null 2>&1 || :\n"
            f"rm -rf {shlex.quote(str(folder))}; }}\n"
            f"trap down EXIT; trap exit TERM\n"
            f"{compose} up -d\n: >{shlex.quote(str(ready))}\nsleep infinity & wait"
        )
        with LOCAL.running(script, title="docker compose up") as process:
            while not ready.exists():
                if process.poll() is not None:
                    raise GaplabError("The containers do not start.")
                time.sleep(0.05)
            listed = LOCAL.run(
                *("docker", "ps", "--filter", f"label=com.docker.compose.project={project}"),
                *("--format", '{{.Label "com.docker.compose.service"}} {{.ID}}'),
            )
            yield dict(line.split() for line in listed.splitlines())
