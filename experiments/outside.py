"""Other people's generators, run from command templates and measured as gaplab's own is."""

import math
import shlex
import shutil
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..analysis.store.runs import Setup, write_json
from ..generators.hosts import LOCAL
from ..generators.plan import limit
from ..schema.enums import ReasonCode
from ..schema.errors import GaplabError, InputError, unknown
from ..schema.quantities import FCS, show_pps
from ..schema.traffic import Traffic
from ..schema.trial import RawTrial, Trial
from ..schema.verdict import Reason
from .lab import Lab
from .testbeds.testbed import Outside
from .trials.analyse import Finish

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
    one.name: one
    for one in [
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
    header = struct.pack("!BxHxxHBBxx", 0x45, size - FCS - 14, 0x4000, 64, 17) + addresses
    checksum = (-sum(struct.unpack("!10H", header)) % 0xFFFF).to_bytes(2)
    udp = struct.pack("!HHHxx", 49_184, _UDP_PORT, size - FCS - 34)
    macs = bytes.fromhex(outside.mac.replace(":", "") + "026761700302")
    return (macs + b"\x08\x00" + header[:10] + checksum + addresses + udp).ljust(size - FCS, b"\0")


def _placeholders(
    outside: Outside, pps: float, size: int, seconds: int, folder: Path
) -> dict[str, object]:
    frame, payload = _frame(outside, size), size - FCS - _HEADERS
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
        raise InputError(f"The command '{template}' cannot be read ({error}): mend it.") from None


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


def measure_outside(
    lab: Lab, generator: Generator, traffic: Traffic, finish: Finish, **parameters: object
) -> Trial:
    """Stores a trial of the generator's CBR."""
    if not (outside := lab.testbed.outside):
        raise InputError(f"The testbed {lab.testbed.name} cannot run {generator.name}: use veth.")
    traffic = traffic.model_copy(update={"size": max(traffic.size, generator.smallest_size)})
    ports, cpus = lab.ports("outside", traffic.size), lab.run.info.host.cpus
    if not (pps := traffic.rate.pps(traffic.size, ports[0].link_bps)):
        raise InputError(f"{generator.name} needs a rate: give one in place of max.")
    duration_s = min(traffic.duration or math.inf, (traffic.count or math.inf) / pps)

    def judge_rate(trial: Trial) -> None:
        if trial.rate_error is not None:
            trial.achieved_rate_pps = pps * (1 + trial.rate_error)
            if abs(trial.rate_error) > lab.thresholds.rate_error:
                problem = f"{generator.name} was {trial.rate_error:+.2%} off the rate"
                trial.reasons.append(
                    Reason(code=ReasonCode.RATE, problem=problem, remedy="lower the rate")
                )
        finish(trial)

    key, earlier = lab.recall(judge_rate, generator, pps, traffic.size, duration_s, parameters)
    if earlier:
        return earlier
    number, own_cpu = lab.run.begin_trial(), (lab.cpus or cpus[::-1])[0]
    other_cpu = next((cpu for cpu in cpus if cpu != own_cpu), own_cpu)

    def receive(count: int, within_s: float, samples: str | None) -> dict[str, object]:
        keep = {"what": "arrivals", "udp_port": _UDP_PORT, "samples": samples}
        return {"port": 0, "cpu": other_cpu, "keep": keep, "limit": limit(count, within_s)}

    # What the last generator has left in the ring.
    lab.bench.rig.receiver.run({"receive": receive(2**32, 0.02, None)}, lab.progress, "")
    title = f"{generator.name} at {show_pps(pps)}, {traffic.size} B"
    with running(generator, outside, pps, traffic.size, duration_s + 1.5, own_cpu) as log:
        first = lab.bench.rig.receiver.run(
            {"receive": receive(2, _START_LIMIT_S, None)}, lab.progress, title
        )
        if not first.interrupted and not (first.receive and first.receive.received):
            said = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise GaplabError(f"{generator.name} sent nothing to UDP port {{port}}: {said}")
        settled = lab.bench.rig.receiver.run(
            {"receive": receive(2**32, _SETTLING_S, None)}, lab.progress, ""
        )
        if first.interrupted or settled.interrupted:
            raise KeyboardInterrupt
        samples = str(lab.run.samples_file(number))
        job = {"receive": receive(2**32, duration_s, samples), "command": generator.command}
        write_json(lab.run.folder(number) / "setup.json", Setup(ports=ports, job=job))
        done = lab.bench.rig.receiver.run({"receive": job["receive"]}, lab.progress, "")
    fields = {"generator": generator.name, "rate_control": "its own", "rate_pps": pps, "key": key}
    trial = lab.new_trial(number, "outside", traffic, done, parameters | fields)

    return lab.store(RawTrial(trial=trial), done, judge_rate)
