"""`gaplab latency`: each packet's time from one tap to another."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ... import _native
from ...schema.errors import InputError
from ...schema.model import Record
from ...schema.quantities import show_time
from ...schema.source import Source
from ...schema.statistics import LatencyStatistics
from .answers import Answer, FileFacts, OnPackets, Quantity, ask
from .findings import Findings, explain_latency
from .options import FileOptions
from .shared import statistics_from


class _TapCounts(Record):
    packets: int
    identified: int
    set_aside: int
    unidentified: int


class _Matches(Answer):
    taps: tuple[_TapCounts, _TapCounts]
    source: Source
    matched: int
    corrupt: int
    lost: int
    lost_at_ends: int
    duplicates: int
    reordered: int
    unmatched: int
    copies: int
    strays: int
    reuse_ns: float | None
    rate_pps: float | None
    latency: LatencyStatistics | None
    quantities: dict[str, Quantity]


class TapLatency(Findings):
    """Each identified packet of the first file is `matched`, `corrupt` or `lost`."""

    before: Path
    after: Path
    packets_after: int
    matched: int
    lost_at_ends: int
    """Those of the lost that came before the first match or after the last."""
    unmatched: int
    """In the second file, and not in the first."""


def _match(
    paths: list[Path],
    question: Mapping[str, object],
    samples_of: str | None = None,
    on_packets: OnPackets | None = None,
) -> _Matches:
    whole = {**question, "keeps_samples": samples_of is not None}
    return ask(_native.match_files, paths, whole, _Matches, on_packets)


def match_taps(
    paths: list[Path],
    interfaces: list[int | None],
    options: FileOptions,
    on_packets: OnPackets | None = None,
) -> TapLatency:
    """Takes the file and the interface of the tap before the device, and of the one after it."""
    _check_two_taps(paths, interfaces)
    question = {
        "reading": {"stamps": options.stamps, "id": options.id},
        "interfaces": interfaces,
        "offset_ns": options.offset_ns,
    }
    found = _match(paths, question, on_packets=on_packets)
    _check_matches(found, paths, options.id)
    found.set_resolution(options.resolution_ns)
    kept_paths = [path.absolute() for path in paths]
    result = TapLatency(
        **dict(statistics_from(None, None, found.latency, options.correction)),
        name=f"{paths[0].name} to {paths[1].name}",
        before=paths[0],
        after=paths[1],
        source=found.source,
        packets=found.taps[0].packets,
        packets_after=found.taps[1].packets,
        resolution_ns=found.resolution_ns,
        rate_pps=found.rate_pps,
        matched=found.matched,
        lost=found.lost,
        corrupt=found.corrupt,
        lost_at_ends=found.lost_at_ends,
        duplicates=found.duplicates,
        reordered=found.reordered,
        unmatched=found.unmatched,
        notes=list(_notes(found, paths)),
        paths=kept_paths,
        answer=found,
        read_again=partial(_match, kept_paths, question),
    )
    explain_latency(result, found.quantities, options.correction)
    return result


def _check_two_taps(paths: list[Path], interfaces: list[int | None]) -> None:
    if paths[0].resolve() != paths[1].resolve():
        return
    if paths[0] == Path("-") or paths[0].is_fifo():
        raise InputError("A pipe can be read only once: save it, or give each tap its own.")
    if None in interfaces or interfaces[0] == interfaces[1]:
        raise InputError(
            "Both taps are one file: tell them apart with --before-interface and --after-interface."
        )


def _id_advice(file: FileFacts) -> str:
    if file.likely_id:
        return f"try --id {file.likely_id}, which counts up"
    return "give --id the place and type of a field that differs in each, like 42:u32le"


def _check_matches(found: _Matches, paths: list[Path], id: str | None) -> None:
    if found.interrupted and not found.matched:
        raise KeyboardInterrupt
    for path, tap, file in zip(paths, found.taps, found.files, strict=True):
        if not tap.packets:
            raise InputError(f"{path} holds no whole packet: check that the capture saw traffic.")
        if tap.set_aside == tap.packets:
            raise InputError(
                f"{path} has only fillers, a warm-up or other interfaces' packets: "
                "`gaplab analyze` shows what it holds."
            )
        if file.format in ("column", "histogram", "osnt-log"):
            raise InputError(f"{path} holds no packets to match: give it to `gaplab analyze`.")
        if not tap.identified:
            lack = f"reaches to the field {id}" if id else "has a probe or a known counter"
            raise InputError(f"No packet of {path} {lack}: {_id_advice(file)}.")
    if 2 * found.copies > found.taps[0].identified:
        raise InputError(
            f"Most packets of {paths[0]} have the same identifier: {_id_advice(found.files[0])}."
        )
    if found.corrupt and not found.matched:
        raise InputError(
            f"All {found.corrupt:,} packets that reach {paths[1]} are corrupt, so there is no "
            "latency: look at what the device does to them."
        )
    if not found.matched:
        raise InputError(
            f"No packet of {paths[1]} is in {paths[0]}: check --id, that both saw the same traffic, "
            "and that their clocks agree; --offset is taken off before the matching."
        )


def _notes(found: _Matches, paths: list[Path]) -> Iterator[str]:
    for path, tap, file in zip(paths, found.taps, found.files, strict=True):
        notes = list(file.notes())
        foreign = tap.packets - tap.set_aside - tap.identified - tap.unidentified
        if foreign:
            notes.append(f"{foreign:,} packets have no identifier or no time, and are left out.")
        yield from (f"{path.name}: {note}" for note in notes)
    if found.strays:
        yield f"{found.strays:,} packets at the first tap are no part of its sequence, and not lost."
    if found.copies:
        yield f"{found.copies:,} packets repeat an identifier at the first tap; the earliest counts."
    if found.unmatched:
        yield f"{found.unmatched:,} packets at the second tap were not seen at the first."
    if found.lost_at_ends:
        yield (
            f"{found.lost_at_ends:,} of the lost packets come before the first match or after the "
            "last, where the second capture may not have been running."
        )
    if found.reuse_ns is not None:
        yield (
            f"Identifiers come round again after {show_time(found.reuse_ns)}, so only latencies "
            "under half of that are matched rightly."
        )
    if found.quantities["latency"].distribution.p50 < 0:
        yield "Most packets reach the second tap first: check the files' order, clocks and offset."
