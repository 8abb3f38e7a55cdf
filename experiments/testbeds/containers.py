"""Runs a Compose file's services for as long as a testbed is open, and writes what builds them."""

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from ...generators.hosts import LOCAL, installed_engine
from ...schema.errors import GaplabError, InputError

_RECIPES = Path(__file__).parents[2] / "docker"


def write_context(folder: Path, with_lab: bool = True) -> None:
    """Writes all that `docker compose build` needs."""
    shutil.copytree(_RECIPES, folder, dirs_exist_ok=True)
    (folder / "gaplab-router").chmod(0o755)
    shutil.copy(installed_engine(), folder)
    if with_lab:
        # Imported here, since every command that opens a testbed imports this module.
        from .wheels import write_wheel

        write_wheel(folder)


def compose_command() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if not shutil.which(command[0]):
            continue
        if subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    raise InputError(
        "This testbed needs Docker with Compose: install docker.io and docker-compose."
    )


@contextmanager
def composed(file: Path) -> Iterator[dict[str, str]]:
    """Yields each service's container. They are removed even if this process is killed."""
    project = f"gaplab-{uuid4().hex[:8]}"
    # Compose needs the folder to take the containers down, and locks it until then.
    with LOCAL.scratch_folder(if_killed=['flock "$0" true']) as name:
        folder, image = Path(name), ""
        if file.resolve().parent == _RECIPES.resolve():
            write_context(folder, with_lab=False)
            recipe = b"".join(part.read_bytes() for part in sorted(folder.iterdir()))
            base = os.environ.get("GAPLAB_BASE_IMAGE", "")
            # Named after its contents, the image is built again only when it would differ.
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
