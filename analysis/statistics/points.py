"""A point is one choice of an experiment's parameters, with the trials that repeat it."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ...schema.quantities import show_pps
from ...schema.trial import Trial
from .labels import labels_of
from .names import contender, stamps_name

_TRAFFIC = "traffic"


@dataclass(eq=False)
class Point:
    experiment: str
    parameters: dict[str, str]
    """Each as a case's name shows it."""
    labels: set[str]
    trials: list[Trial]

    def describe(self, names: Collection[str]) -> str:
        return ", ".join(text for name, text in self.parameters.items() if name in names)

    def differences(self, other: "Point") -> set[str]:
        """The parameters with another value. Traffic that is not known is none."""
        ours, theirs = self.parameters, other.parameters
        names = {name for name in ours | theirs if ours.get(name) != theirs.get(name)}
        return names if _TRAFFIC in ours and _TRAFFIC in theirs else names - {_TRAFFIC}


def _show_label(name: str, value: object) -> str:
    if isinstance(value, float):
        value = f"{value:.12g}"
    elif not isinstance(value, str):
        value = json.dumps(value, sort_keys=True, default=str)
    return f"ρ = {value}" if name == "load" else f"{name.replace('_', ' ')} {value}"


def _parameters(trial: Trial, labels: dict[str, object]) -> dict[str, str]:
    parameters = {
        "pattern": trial.pattern,
        "rate": show_pps(trial.rate_pps, 9) if trial.rate_pps else "max",
        "size": f"{trial.size} B",
        "method": contender(trial),
        "path": f"path {trial.path}",
        "stamps": f"{stamps_name(trial)} stamps",
    }
    if "cable_m" in trial.results:
        parameters["cable"] = f"{trial.results['cable_m']:g} m"
    for name, value in labels.items():
        # A label such as `rate` must not hide the trial's own.
        is_taken = name in parameters or name == _TRAFFIC
        parameters[f"{name} label" if is_taken else name] = _show_label(name, value)
    if trial.traffic_key:
        parameters[_TRAFFIC] = f"traffic {trial.traffic_key[:8]}"
    return parameters


def points_of(trials: Iterable[Trial]) -> list[Point]:
    """Of the valid trials that are no steps of a search."""
    points: dict[object, Point] = {}
    for trial in trials:
        if not trial.valid or trial.searching:
            continue
        labels = labels_of(trial)
        parameters = _parameters(trial, labels)
        # Where the traffic is not known, only the key says that it was the same.
        identity = (trial.experiment, trial.traffic_key or trial.key, *sorted(parameters.items()))
        point = Point(trial.experiment, parameters, set(labels), [])
        points.setdefault(identity, point).trials.append(trial)
    return list(points.values())


def varying(points: Sequence[Point]) -> set[str]:
    """The parameters that do not have one value throughout."""
    return {name for point in points for name in point.differences(points[0])}


def naming(*runs: Sequence[Point]) -> set[str]:
    """The parameters by which to call the points of one experiment."""
    points = [point for run in runs for point in run]
    swept = {name for run in runs for name in varying(run)}
    names = {"pattern"} | swept | {name for point in points for name in point.labels - {"device"}}
    if all("load" in point.parameters for point in points):
        names.discard("rate")
    else:
        names.add("rate")
        if any(point.trials[0].size != 64 for point in points):
            names.add("size")
    # Rate and traffic usually follow from the others, and are named only where they tell points apart.
    names.discard(_TRAFFIC)
    for extra in ("rate", _TRAFFIC):
        if any(len({point.describe(names) for point in run}) < len(run) for run in runs):
            names.add(extra)
    return names


def _only_matches(
    ours: Sequence[Point], theirs: Sequence[Point], ignored: set[str] | None
) -> list[tuple[Point, Point]]:
    """Points that are alone of their kind in both runs. Without `ignored`, the kind is the key."""
    kinds: dict[object, tuple[list[Point], list[Point]]] = {}
    for side, points in enumerate((ours, theirs)):
        for point in points:
            kind: object = point.trials[0].key or point
            if ignored is not None:
                kind = frozenset(
                    (name, text) for name, text in point.parameters.items() if name not in ignored
                )
            kinds.setdefault(kind, ([], []))[side].append(point)
    return [(a[0], b[0]) for a, b in kinds.values() if len(a) == len(b) == 1]


def pair_points(
    ours: Sequence[Point], theirs: Sequence[Point], is_rate_found: bool
) -> dict[Point, Point]:
    """Partners agree on each parameter that either run of the experiment sweeps.

    One that has a single value in each run, such as the device, is what the comparison is about.
    That does not go for a rate that a search has found.
    """
    if not ours or not theirs:
        return {}
    changed = ours[0].differences(theirs[0]) - varying(ours) - varying(theirs)
    if is_rate_found:
        changed.discard("rate")
    stages: list[set[str] | None] = [changed, None, changed | {_TRAFFIC}]
    # A load is another rate on a device with another capacity. The runs say which was kept.
    freed = [changed | {_TRAFFIC, "load"}]
    if all("load" in point.parameters for point in (*ours, *theirs)):
        freed.insert(0, changed | {_TRAFFIC, "rate"})
    stages += sorted(freed, key=lambda ignored: -len(_only_matches(ours, theirs, ignored)))
    partners: dict[Point, Point] = {}
    for ignored in stages:
        taken = set(partners.values())
        our_rest = [point for point in ours if point not in partners]
        their_rest = [point for point in theirs if point not in taken]
        for a, b in _only_matches(our_rest, their_rest, ignored):
            differences = a.differences(b)
            # The traffic's key also changes with these.
            is_explained = differences & {"size", "pattern", "rate", "load"} or _TRAFFIC in changed
            is_same_cable = "cable" not in differences - changed
            if (_TRAFFIC not in differences or is_explained) and is_same_cable:
                partners[a] = b
    return {point: partners[point] for point in ours if point in partners}
