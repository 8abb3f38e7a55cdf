"""Other people's generators, run from command templates and measured as gaplab's own is."""

import math
import shlex
import shutil
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..analysis.store.runs import Setup
from ..generators import judge
from ..generators.hosts import LOCAL
from ..generators.plan import limit, one_way
from ..generators.process import JobResult
from ..generators.protocol import KeepArrivals, ReceiveJob
from ..generators.reports import receiving_of
from ..schema.constants import FCS_LEN
from ..schema.enums import Method, PathRole, Purpose, ReasonCode
from ..schema.errors import GaplabError, InputError, unknown
from ..schema.quantities import show_pps
from ..schema.rate_control import RateControl
from ..schema.traffic import Traffic
from ..schema.trial import Conclusion, RawTrial, Trial
from ..schema.verdict import Reason
from .testbeds.testbed import Outside
from .trials.analyse import Finish
from .trials.judge import arrival_reasons
from .trials.pipeline import TrialRunner
from .trials.ports import OpenPath
from .trials.record import arrivals, identity

_UDP_PORT = 11_111
_HEADERS = 42
# What a generator sends in its first moments is no part of the trial.
_SETTLING_S = 0.2
_START_LIMIT_S = 8


@dataclass(frozen=True)
class Generator:
    name: str
    command: str
    server: str | None = None
    """Runs at the far end, for a generator that will not send without one."""
    smallest_size: int = 64


GENERATORS = {
    tool.name: tool
    for tool in [
        Generator(
            "sockperf",
            "sockperf tp -i {address} -p {port} --mps {pps} -m {payload} -t {seconds} --dontwarmup",
        ),
        Generator(
            "tcpreplay",
            "tcpreplay -q -K -i {interface} --pps {pps} --loop 0 --duration {seconds} {pcap}",
        ),
        # Two options keep it from changing the host's settings. Its `-b` would send one burst a second.
        Generator(
            "trafgen",
            "trafgen --no-sock-mem --notouch-irq -P 1 -o {interface} -i {trafgen} -t {gap_ns}ns "
            "-n {count}",
        ),
        Generator(
            "iperf3",
            "iperf3 -u -c {server} -p {port} -l {payload} -b {payload_bps} -t {seconds}",
            server="iperf3 -s -1 -B {server} -p {port}",
        ),
        Generator(
            "d-itg",
            "ITGSend -T UDP -a {server} -rp {port} -C {pps} -c {payload} -t {milliseconds}",
            server="ITGRecv",
            smallest_size=66,
        ),
    ]
}


def find_generator(name: str, template: str | None = None) -> Generator:
    if not template and name.lower() not in GENERATORS:
        raise unknown("generator", name, ["gaplab", *GENERATORS])
    generator = Generator(name, template) if template else GENERATORS[name.lower()]
    if not shutil.which(program := (generator.command.split() or [""])[0]):
        raise InputError(f"The program '{program}' is not installed: install it, or leave it out.")
    return generator


def _frame(outside: Outside, size: int) -> bytes:
    addresses = bytes(
        int(part) for address in (outside.own, outside.address) for part in address.split(".")
    )
    header = struct.pack("!BxHxxHBBxx", 0x45, size - FCS_LEN - 14, 0x4000, 64, 17) + addresses
    checksum = (-sum(struct.unpack("!10H", header)) % 0xFFFF).to_bytes(2)
    udp = struct.pack("!HHHxx", 49_184, _UDP_PORT, size - FCS_LEN - 34)
    macs = bytes.fromhex(outside.mac.replace(":", "") + "026761700302")
    return (macs + b"\x08\x00" + header[:10] + checksum + addresses + udp).ljust(
        size - FCS_LEN, b"\0"
    )


def _placeholders(
    outside: Outside, pps: float, size: int, seconds: int, folder: Path
) -> dict[str, object]:
    frame, payload = _frame(outside, size), size - FCS_LEN - _HEADERS
    header = struct.pack("IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 1)
    record = struct.pack("8xII", len(frame), len(frame)) + frame
    (folder / "frames.pcap").write_bytes(header + record * 5_000)
    (folder / "frame.cfg").write_text("{" + ",".join(map(str, frame)) + "}\n")
    return {
        "interface": outside.interface,
        "address": outside.address,
        "server": outside.server,
        "mac": outside.mac,
        "port": _UDP_PORT,
        "pps": round(pps),
        "gap_ns": round(1e9 / pps),
        "size": size,
        "payload": payload,
        "payload_bps": round(8 * payload * pps),
        "seconds": seconds,
        "milliseconds": 1000 * seconds,
        "count": round(pps * seconds),
        "pcap": folder / "frames.pcap",
        "trafgen": folder / "frame.cfg",
    }


def _words(template: str, values: Mapping[str, object]) -> list[str]:
    """No shell sees them."""
    try:
        return [word.format_map(values) for word in shlex.split(template)]
    except KeyError as error:
        raise unknown("placeholder", error.args[0], values) from None
    except (ValueError, IndexError, AttributeError) as error:
        raise InputError(
            f"The command '{template}' cannot be read ({error}): check its quotes and braces."
        ) from None


@contextmanager
def _started(prefix: Sequence[str], words: list[str], seconds: int, log: Path) -> Iterator[None]:
    """It ends with the block, with us, or after `seconds`, whichever comes first."""
    guard = ["setpriv", "--pdeathsig=TERM", "timeout", "--kill-after=1", str(seconds)]
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [*prefix, *guard, *words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def running(
    generator: Generator, outside: Outside, pps: float, size: int, duration_s: float, cpu: int
) -> Iterator[Path]:
    """Has the generator send for at least `duration_s`. Yields the file with what it prints."""
    seconds = math.ceil(duration_s)
    with LOCAL.scratch_folder() as name, ExitStack() as programs:
        values, log = _placeholders(outside, pps, size, seconds, Path(name)), Path(name, "log")
        command = ["taskset", "-c", str(cpu), *_words(generator.command, values)]
        if generator.server:
            server = _words(generator.server, values)
            programs.enter_context(
                _started(outside.far.prefix, server, seconds + _START_LIMIT_S, log)
            )
            # Neither server says when it listens.
            time.sleep(0.3)
        programs.enter_context(
            _started(outside.near.prefix, command, seconds + _START_LIMIT_S, log)
        )
        yield log


def _listen(
    lab: TrialRunner,
    open_path: OpenPath,
    generator: Generator,
    outside: Outside,
    pps: float,
    size: int,
    duration_s: float,
    samples: Path,
) -> JobResult:
    """Runs the generator, and takes its frames once it has settled."""
    cpus = lab.run.info.host.cpus
    own_cpu = lab.cpus[0] if lab.cpus else cpus[-1]
    other_cpu = next((cpu for cpu in cpus if cpu != own_cpu), own_cpu)

    def receive(
        within_s: float, count: int | None = None, file: str | None = None, title: str = ""
    ) -> JobResult:
        keep = KeepArrivals(udp_port=_UDP_PORT, samples=file)
        job = ReceiveJob(port=0, cpu=other_cpu, keep=keep, limit=limit(count, within_s))
        result = open_path.endpoints.receiver.run(one_way(receive=job), lab.progress, title)
        if result.interrupted and not file:
            raise KeyboardInterrupt
        return result

    # What the last generator has left in the ring.
    receive(0.02)
    with running(generator, outside, pps, size, duration_s + 1.5, own_cpu) as log:
        title = f"{generator.name} at {show_pps(pps)}, {size} B"
        if not receiving_of(receive(_START_LIMIT_S, 2, title=title)).report.received:
            said = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise GaplabError(f"{generator.name} sent nothing to UDP port {{port}}: {said}")
        receive(_SETTLING_S)
        return receive(duration_s, file=str(samples))


def _with_rate_verdict(finish: Finish, allowed_error: float, trial: Trial) -> Conclusion:
    """Only its arrivals show how fast another program has sent."""
    reasons = []
    if trial.rate_error is not None and abs(trial.rate_error) > allowed_error:
        problem = f"{trial.generator} was {trial.rate_error:+.2%} off the rate"
        reasons.append(Reason(code=ReasonCode.RATE, problem=problem, remedy="lower the rate"))
    own = finish(trial.model_copy(update={"reasons": [*trial.reasons, *reasons]})) or Conclusion()
    return own.model_copy(update={"reasons": [*reasons, *own.reasons]})


def measure_outside(
    lab: TrialRunner,
    generator: Generator,
    traffic: Traffic,
    finish: Finish,
    searching: bool = False,
) -> Trial:
    """Stores a trial of the generator's CBR."""
    outside = lab.testbed.outside
    if not outside:
        raise InputError(f"The testbed {lab.testbed.name} cannot run {generator.name}: use veth.")
    traffic = traffic.model_copy(update={"size": max(traffic.size, generator.smallest_size)})
    spec = replace(
        lab.spec(PathRole.OUTSIDE, traffic, RateControl(method=Method.SOFTWARE)),
        purpose=Purpose.GAPS,
        generator=generator.name,
        searching=searching,
    )
    open_path = lab.open(spec.path, traffic.size, spec.control)
    pps = traffic.rate.pps(traffic.size, open_path.rx.link_bps)
    if not pps:
        raise InputError(f"{generator.name} needs a rate: give one in place of max.")
    key = spec.key(generator)
    finish = partial(_with_rate_verdict, finish, lab.thresholds.rate_error)
    if earlier := lab.recall(key, finish):
        return earlier
    duration_s = min(traffic.duration or math.inf, (traffic.count or math.inf) / pps)
    number = lab.run.next_number()
    asked = {"command": generator.command, "duration_s": duration_s}
    setup = Setup(ports=[open_path.rx.to_dict()], asked=asked, pattern=traffic.pattern.shape)
    lab.run.begin_trial(number, setup)
    samples = lab.run.samples_file(number)
    result = _listen(lab, open_path, generator, outside, pps, traffic.size, duration_s, samples)
    receiving = receiving_of(result)
    # It does not say how many it has sent.
    counted = arrivals(spec, open_path, lab.testbed.source, receiving, receiving.report.received)
    trial = Trial(
        **identity(spec, number, key),
        **counted,
        rate_control=Method.FOREIGN,
        pattern=str(traffic.pattern),
        seed=traffic.seed,
        rate_pps=pps,
        achieved_rate_pps=counted.get("arrival_rate_pps"),
        reasons=[
            *judge.silence_reasons(result),
            *arrival_reasons(receiving),
            *judge.step_reasons(result),
        ],
    )
    return lab.conclude_trial(RawTrial(trial=trial), finish, result.interrupted)
