"""Each feature of the sending NIC against an OSNT card, beside what has been published.

The published figures are those of Paul Emmerich's dissertation, chapters 5 and 6.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Annotated

from gaplab import InputError, Traffic
from gaplab.experiments import (
    Column,
    Lab,
    Method,
    PathRole,
    PtpForm,
    RateControl,
    Run,
    Section,
    TimestampSource,
    Trial,
    columns,
    contender,
    number_of,
    show_estimate,
    show_mse,
    show_pps,
    show_time,
    trial_sections,
    wire_bits,
)

EXPERIMENT_KIND = "validate"
COLUMNS = [Column("method", contender), *columns.LOAD, columns.MSE]
CARD_STEP_NS = 28e9 / 2**32
# So many, with their warm-up, fit into the card's queue to its host at any rate.
BURST = 60
SHORTER_FILLERS = (56, 48, 32, 17)


@dataclass(frozen=True)
class Finding:
    check: str
    result: str
    """pass or fail; `found` for an open question that it settles; or `not run`."""
    measured: str
    published: str = ""


def experiment(
    lab: Lab,
    rate: Annotated[str, "One at which the card's host keeps up."] = "100kpps",
    frames: Annotated[int, "In each trial at that rate."] = 20_000,
) -> None:
    if not lab.testbed.path(PathRole.MONITOR).card:
        raise InputError("The monitor path does not end at an OSNT card: describe one that does.")
    findings = []
    for check in (reference, line_rate, software, fillers, limiter, launch_time, stamps):
        try:
            findings += list(check(lab, Traffic(rate=rate, count=frames)))
        except InputError as refusal:
            findings.append(Finding(check.__name__.replace("_", " "), "not run", str(refusal)))
    unsettled = (
        "Not settled here: whether stock DPDK, or an XL710 or E810, can send a bad FCS; the 82576's "
        "limiter; and whether a reset restores a laser that another driver has switched off."
    )
    lab.conclude("The NIC against OSNT", [*map(asdict, findings)], unsettled)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    return trial_sections("The trials", trials, COLUMNS)


def _gaps(lab: Lab, traffic: Traffic, path: str = PathRole.MONITOR, **control: object) -> Trial:
    return lab.measure(path, traffic, control=RateControl(**control), needs_gaps=True)


def _verdict(check: str, trial: Trial, good: object, measured: str, published: str = "") -> Finding:
    if not trial.valid:
        return Finding(check, "fail", f"trial {trial.number}: {trial.reasons[0]}", published)
    return Finding(check, "pass" if good else "fail", measured, published)


def _worst_ns(trial: Trial) -> float:
    return trial.gap_error_ns.max if trial.gap_error_ns else float("inf")


def _errors(trial: Trial) -> str:
    return f"MSE {show_mse(trial.mse_ns2)}, at worst {show_time(min(_worst_ns(trial), 1e18), 3)}"


def _on_rate(trial: Trial) -> bool:
    return trial.rate_error is not None and abs(trial.rate_error) < 0.001


def reference(lab: Lab, load: Traffic) -> Iterator[Finding]:
    trial = _gaps(lab, load, PathRole.REFERENCE, method=Method.SOFTWARE)
    good = _worst_ns(trial) <= 2 * CARD_STEP_NS
    yield _verdict(
        "the card sees its own generator", trial, good, _errors(trial), "a step of 6.5 ns"
    )


def line_rate(lab: Lab, load: Traffic) -> Iterator[Finding]:
    trial = _gaps(lab, Traffic(rate="100%", count=BURST), method=Method.SOFTWARE)
    wire_ns = wire_bits(64) / (trial.link_bps or 1) * 1e9
    gap_ns = trial.gaps_ns.mean if trial.gaps_ns else float("inf")
    good, measured = abs(gap_ns / wire_ns - 1) < 0.01, show_pps(1e9 / gap_ns, 4)
    yield _verdict("line rate with 64 bytes", trial, good, measured, "14.88 Mpps")


def software(lab: Lab, load: Traffic) -> Iterator[Finding]:
    trial = _gaps(lab, load, method=Method.SOFTWARE)
    measured = f"rate error {trial.rate_error or 0:+.4%}, {_errors(trial)}"
    yield _verdict("software pacing", trial, _on_rate(trial), measured, "rate error under 0.1 %")


def fillers(lab: Lab, load: Traffic) -> Iterator[Finding]:
    def filled(pattern: str = "cbr", min_filler: int = 64) -> Trial:
        traffic = load.model_copy(
            update={"pattern": Traffic(rate=1, count=1, pattern=pattern).pattern}
        )
        return _gaps(lab, traffic, method=Method.CRC_GAP, min_filler=min_filler)

    even, published = filled(), "within the card's precision"
    yield _verdict(
        "crc-gap, CBR", even, _worst_ns(even) <= 2 * CARD_STEP_NS, _errors(even), published
    )
    counted = f"{even.bad_frames:,} bad frames for {even.fillers:,} fillers"
    yield _verdict("the far MAC drops each filler", even, even.bad_frames == even.fillers, counted)
    # No filler fits into a gap that is shorter than itself.
    random = filled("poisson")
    reach_ns = wire_bits(64) / (random.link_bps or 1) / 2 * 1e9 + 2 * CARD_STEP_NS
    yield _verdict("crc-gap, Poisson", random, _worst_ns(random) <= 2 * reach_ns, _errors(random))
    shortest, counters = 64, "none shorter than 64 bytes was sent"
    for size in SHORTER_FILLERS:
        # Each gap is one frame and one such filler.
        traffic = Traffic(
            rate=(even.link_bps or 1) / (wire_bits(64) + wire_bits(size)), count=BURST
        )
        trial = _gaps(lab, traffic, method=Method.CRC_GAP, min_filler=size)
        if not trial.valid or _worst_ns(trial) > 2 * CARD_STEP_NS:
            break
        shortest, counters = size, f"the card counts {trial.bad_frames} of {trial.fillers} as bad"
    measured = f"{shortest} bytes; {counters}"
    yield Finding("the shortest filler that keeps its length", "found", measured, "56 bytes in use")


def limiter(lab: Lab, load: Traffic) -> Iterator[Finding]:
    small, large = (
        _gaps(lab, load.model_copy(update={"size": size}), method=Method.HARDWARE)
        for size in (64, 1518)
    )
    small_error, large_error = small.rate_error or 0, large.rate_error or 0
    measured = f"rate error {small_error:+.4%} with 64 bytes, {large_error:+.4%} with 1518"
    yield _verdict(
        "the limiter", small, _on_rate(small) and _on_rate(large), measured, "under 0.1 %"
    )
    if small.gaps_ns:
        counted = f"{64 / (1 + small_error):.1f} bytes of a 64-byte frame"
        yield Finding("what the limiter counts", "found", counted)
        share = (small.micro_bursts or 0) / small.gaps_ns.count
        bursts = f"{1 / max(1 - share, 1e-9):.2f} frames"
        yield Finding("the limiter's mean burst", "found", bursts, "2 frames on the 82599")


def launch_time(lab: Lab, load: Traffic) -> Iterator[Finding]:
    trial = _gaps(lab, load, method=Method.LAUNCH_TIME)
    yield _verdict(
        "launch times", trial, _on_rate(trial) and _worst_ns(trial) < 1000, _errors(trial)
    )


def stamps(lab: Lab, load: Traffic) -> Iterator[Finding]:
    with lab.named("loopback"):
        lab.measure_loopback(
            [64, 80], lab.testbed.background[:1], "1s", stamps=TimestampSource.HARDWARE
        )
    last_of_size = {trial.size: trial for trial in lab.run.trials if trial.is_calibration}
    published = "an offset of 310.7 ns and a step of 12.8 ns on the 82599; 2147 ns on the X540"
    for trial in last_of_size.values():
        form = "UDP" if trial.probes and trial.probes.form == PtpForm.UDP else "layer 2"
        measured = (
            f"offset {show_estimate(trial.offset_ns)}, step {show_time(trial.granularity_ns or 0)}, "
            f"yield {trial.stamp_yield or 0:.1%}"
        )
        good = (trial.stamp_yield or 0) > 0.95 and (number_of(trial, "noise_ns") or 0) < 50
        yield _verdict(
            f"stamps on {trial.size} bytes, over {form}", trial, good, measured, published
        )
