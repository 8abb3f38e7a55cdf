"""A precision measurement lab for networks. Each command has a function of the same meaning."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .analysis.report.results import figures as figures
    from .analysis.report.results import report as report
    from .analysis.statistics.campaigns import analyze_all as analyze_all
    from .analysis.statistics.captures import analyze as analyze
    from .analysis.statistics.comparison import compare as compare
    from .analysis.statistics.stored import analyze_trial as analyze_trial
    from .analysis.statistics.taps import latency as latency
    from .analysis.store.runs import open_run as open_run
    from .experiments.calibrate import calibrate_cables as calibrate_cables
    from .experiments.calibrate import calibrate_loopback as calibrate_loopback
    from .experiments.clocks import calibrate_clocks as calibrate_clocks
    from .experiments.doctor import doctor as doctor
    from .experiments.runner import demo as demo
    from .experiments.runner import run as run
    from .experiments.starters import init as init
    from .experiments.trials.analyse import finish_analysis as finish_analysis
    from .generators.capture import capture as capture
    from .generators.forward import forward as forward
    from .generators.nics import bind as bind
    from .generators.nics import ports as ports
    from .generators.nics import unbind as unbind
    from .generators.replay import replay as replay
    from .generators.send import send as send
    from .schema.errors import GaplabError as GaplabError
    from .schema.errors import InputError as InputError
    from .schema.errors import Interrupted as Interrupted
    from .schema.flow import Flow as Flow
    from .schema.traffic import Traffic as Traffic
    from .schema.verdict import Thresholds as Thresholds

# Loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "analyze": "analysis.statistics.captures",
    "analyze_all": "analysis.statistics.campaigns",
    "compare": "analysis.statistics.comparison",
    "figures": "analysis.report.results",
    "report": "analysis.report.results",
    "open_run": "analysis.store.runs",
    "calibrate_cables": "experiments.calibrate",
    "analyze_trial": "analysis.statistics.stored",
    "latency": "analysis.statistics.taps",
    "calibrate_clocks": "experiments.clocks",
    "doctor": "experiments.doctor",
    "calibrate_loopback": "experiments.calibrate",
    "demo": "experiments.runner",
    "run": "experiments.runner",
    "init": "experiments.starters",
    "finish_analysis": "experiments.trials.analyse",
    "capture": "generators.capture",
    "forward": "generators.forward",
    "bind": "generators.nics",
    "ports": "generators.nics",
    "unbind": "generators.nics",
    "replay": "generators.replay",
    "send": "generators.send",
    "GaplabError": "schema.errors",
    "InputError": "schema.errors",
    "Interrupted": "schema.errors",
    "Flow": "schema.flow",
    "Traffic": "schema.traffic",
    "Thresholds": "schema.verdict",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
