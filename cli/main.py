"""The `gaplab` command. Each command imports what it needs when it runs, to start quickly."""

import errno
import gc
import io
import os
import signal
import sys

import typer

from ..schema.errors import GaplabError, InputError
from ..schema.text import printable
from . import analysis, experiments, nics, traffic

app = typer.Typer(
    help="A precision measurement lab for networks. Start with `gaplab demo`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
calibrate = typer.Typer(help="Measure what the tester itself adds.", no_args_is_help=True)
_WRONG_PATH = {errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EISDIR}
_WITH_PARAMETERS = {"allow_extra_args": True, "ignore_unknown_options": True}

app.command()(experiments.demo)
app.command()(experiments.doctor)
app.command()(experiments.init)
app.command()(traffic.send)
app.command()(traffic.replay)
app.command()(traffic.capture)
app.command()(traffic.forward)
app.command()(analysis.analyze)
app.command()(analysis.latency)
app.command(context_settings=_WITH_PARAMETERS)(experiments.run)
app.command()(analysis.report)
app.command()(nics.ports)
app.command()(nics.bind)
app.command()(nics.unbind)
app.add_typer(calibrate, name="calibrate")
calibrate.command(context_settings=_WITH_PARAMETERS)(experiments.loopback)
calibrate.command()(experiments.cables)
calibrate.command()(experiments.clocks)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print("gaplab", metadata.version("gaplab"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def main() -> None:
    # We multiply no large matrices, and its idle threads spin on the cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would search every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Searching for garbage as often as Python does takes a fifth of a report's time.
    gc.set_threshold(100_000)
    # Each ends a command as Ctrl-C does, with the results so far. `nohup` keeps its say.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and units must not fail in an ASCII locale.
        sys.stdout.reconfigure(errors="replace")
    try:
        app()
    except GaplabError as error:
        print(printable(f"gaplab: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(printable(f"gaplab: {where}{error.strerror or error}."), file=sys.stderr)
        sys.exit(InputError.exit_status if error.errno in _WRONG_PATH else 1)
    except MemoryError:
        print("gaplab: There is not enough memory: give less at once.", file=sys.stderr)
        sys.exit(1)
    except (KeyboardInterrupt, ImportError, RuntimeError) as error:
        # Ctrl-C in the middle of an import can arrive as the cause of another error.
        if not isinstance(error.__cause__ or error, KeyboardInterrupt):
            raise
        sys.exit(128 + signal.SIGINT)
    finally:
        # Spares the exit a last search for garbage, which takes a tenth of a short command's time.
        gc.freeze()
