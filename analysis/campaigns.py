"""Analyses many captures alike: here one after the other, or on a Dask cluster."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..schema.errors import GaplabError, InputError
from .files import Analysis, analyze

_CONNECT_LIMIT_S = 10


def analyze_all(
    files: Iterable[str | Path], *, scheduler: str | None = None, **options: Any
) -> Iterator[Analysis]:
    """Takes the options of `analyze`. A cluster's workers need gaplab, and the files at these paths."""
    if not scheduler:
        yield from (analyze(file, **options) for file in files)
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask: run pip install 'gaplab[dask]'.") from None
    names = [str(file) for file in files]
    if "-" in names:
        raise InputError("A cluster cannot read a pipe: give it files.")
    if isinstance(options.get("calibration"), str | Path):
        options["calibration"] = Path(options["calibration"]).absolute()
    try:
        client = Client(scheduler, timeout=_CONNECT_LIMIT_S)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {scheduler}: give it like tcp://host:8786."
        ) from None
    with client:
        if not client.nthreads():
            raise InputError(f"The cluster at {scheduler} has no workers: start some.")
        options["quiet"] = True
        work = partial(analyze, **options)
        # Not pure, or a file that has changed would get its old result.
        futures = client.map(work, [Path(name).absolute() for name in names], pure=False)
        for name, future in zip(names, futures, strict=True):
            try:
                yield future.result()
            except KilledWorker:
                raise GaplabError(f"Each worker that took {name} died: check their logs.") from None
