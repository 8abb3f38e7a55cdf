"""Draws a case from a seed: traffic, method, timestamps, and the faults of device and tester."""

import math
from dataclasses import dataclass, field, replace
from random import Random

US, MS, S = 1e3, 1e6, 1e9
LINKS_BPS = {"1G": 1e9, "10G": 1e10}
SMALLEST_SIZES = {
    "udp": 64,
    "icmp": 64,
    "eth": 64,
    "tcp": 80,
    "vlan": 80,
    "ipv6": 86,
    "ipv6/tcp": 98,
    "vxlan": 116,
}
PATTERNS = [
    *("poisson", "poisson", "burst:4", "burst:32", "on-off:200us:300us"),
    *("uniform", "gamma:0.5", "pareto:1.1", "self-similar"),
]
# A trial waits 2 s for a missing packet, and 5 s while none at all has come.
LONGEST_HOLD_NS, LONGEST_DELAY_NS = 1.8 * S, 4 * S
# With every packet in, it waits 5 ms for duplicates.
LATEST_DUPLICATE_NS = 4 * MS


@dataclass(frozen=True)
class Tester:
    """The default is a sound one."""

    fault: str = "none"
    """A key of `TESTER_FAULTS`."""
    events: list = field(default_factory=list)
    """As the simulation takes its `faults`."""
    wire_speed: float = 1
    receive_ring: int | None = None


@dataclass(frozen=True)
class Case:
    seed: int
    link: str
    traffic: dict
    """As `Traffic` takes it. A search has only a size and the duration of its trials."""
    method: str = "software"
    stamps: str | None = None
    """None: the trial only counts."""
    impairments: list = field(default_factory=list)
    queue: dict | None = None
    """Behind the impairments."""
    tester: Tester = field(default_factory=Tester)
    is_search: bool = False

    def with_sound_tester(self):
        return replace(self, tester=Tester())

    def has(self, effect):
        return any(impairment["effect"] == effect for impairment in self.impairments)


@dataclass(frozen=True)
class Load:
    """What faults are scaled to."""

    frames: int
    rate_pps: float

    @property
    def gap_ns(self):
        return S / self.rate_pps

    @property
    def duration_ns(self):
        return self.frames * self.gap_ns


class Dice(Random):
    def chance(self, share):
        return self.random() < share

    def scale(self, low, high):
        """Each decade is as likely as any other. Three digits keep a printed case readable."""
        return float(f"{math.exp(self.uniform(math.log(low), math.log(high))):.3g}")

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]


def line_rate_pps(link, size):
    return LINKS_BPS[link] / (8 * (size + 20))


def draw(seed):
    dice = Dice(seed)
    return _search(seed, dice) if dice.chance(0.05) else _trial(seed, dice)


def _trial(seed, dice):
    link = dice.weighted({"10G": 2, "1G": 1})
    method = dice.weighted({"software": 14, "crc-gap": 3, "hardware": 2, "max": 1})
    flows = [_flow(dice, method) for _ in range(dice.weighted({1: 7, 2: 2, 4: 1}))]
    line_pps = line_rate_pps(link, max(_largest(flow["size"]) for flow in flows))
    impairment_kinds = dice.sample(list(DEVICE_FAULTS), dice.weighted({0: 2, 1: 4, 2: 3, 4: 1}))
    rewrites = dice.sample(REWRITES, dice.weighted({0: 6, 1: 2, 3: 2}))
    is_tagged = "push-vlan" in rewrites or any(flow["template"] == "vlan" for flow in flows)
    stamps = _stamps(dice, link, method, is_tagged)
    load = _load(dice, link, method, line_pps, stamps)
    traffic = {"count": load.frames, "seed": seed, "udp_checksum": dice.chance(0.3)}
    traffic["rate"] = "max" if method == "max" else load.rate_pps
    if len(flows) == 1:
        traffic |= flows[0]
    else:
        traffic["flows"] = [flow | {"rate": 1000 * dice.randint(1, 4)} for flow in flows]
    impairments = [{"effect": "rewrite", "change": change} for change in rewrites]
    impairments += [
        make(dice, load) for kind, make in DEVICE_FAULTS.items() if kind in impairment_kinds
    ]
    queue = None
    if dice.chance(0.35):
        utilisation = dice.choice([0.3, 0.7, 0.9, 1.5])
        queue = {"service_time_ns": utilisation * load.gap_ns, "buffer": dice.choice([16, 512])}
    case = Case(seed, link, traffic, method, stamps, impairments, queue)
    kinds = {kind: weight for kind, (weight, _) in TESTER_FAULTS.items()}
    if method == "software" and traffic.get("pattern") != "cbr":
        # Where a CPU keeps the time, nothing shows how the wire has spaced a burst.
        del kinds["wrong wire"]
    kind = dice.weighted(kinds)
    return replace(case, tester=Tester(kind, **TESTER_FAULTS[kind][1](dice, load)))


def _flow(dice, method):
    template = "udp" if dice.chance(0.5) else dice.choice(list(SMALLEST_SIZES))
    least = SMALLEST_SIZES[template]
    size = dice.choice([least, least, 128, 512, 1518, f"{least}-300", f"{least}:7,594:4,1518:1"])
    is_even = method in ("hardware", "max") or dice.chance(0.4)
    pattern = "cbr" if is_even else dice.choice(PATTERNS)
    return {"template": template, "size": size, "pattern": pattern}


def _largest(size):
    if isinstance(size, int):
        return size
    return 300 if "-" in size else 1518


def _stamps(dice, link, method, is_tagged):
    """Only what the docs allow: a NIC stamps no tagged frame, and software none that wait in a ring."""
    if method == "software":
        return dice.weighted({"software": 5, "auto": 1, None: 1, "hardware": 0 if is_tagged else 3})
    # With a flood, or with fillers at 1 Gbit/s, probes need a trial that is too long for this test.
    is_cheap = method == "hardware" or (method, link) == ("crc-gap", "10G")
    return "hardware" if dice.chance(0.1) and is_cheap and not is_tagged else None


def _load(dice, link, method, line_pps, stamps):
    frames = dice.randint(1000, 3000)
    if method == "software":
        # Hardware stamps take a probe each half millisecond, so a fast trial would have few.
        highest = min(0.3 * line_pps, 200e3 if stamps in ("software", None) else 50e3)
        return Load(frames, dice.scale(2e3, highest))
    if method == "crc-gap":
        # Fillers cost as much to simulate as frames, and a probe goes each 10 ms.
        seconds = 0.05 if stamps else dice.scale(0.005, 0.02) * (5 if link == "1G" else 1)
        return Load(frames, min(round(frames / seconds), round(0.5 * line_pps)))
    # Under a limiter, one frame in 8,192 is a probe.
    frames *= 12 if stamps else 2
    if method == "max":
        return Load(frames, line_pps)
    # A CPU's clock cannot time much less than 5 ms of a NIC's work to 0.1 %.
    return Load(frames, dice.scale(0.02 * line_pps, min(0.8 * line_pps, frames / 0.005)))


def _search(seed, dice):
    """A short search on a slow link with large frames, which keeps its flood small."""
    capacity_pps, seconds = dice.scale(5e3, 20e3), 0.1
    queue = {"service_time_ns": S / capacity_pps, "buffer": dice.choice([4, 16, 32])}
    delay = {"effect": "delay", "delay_ns": dice.scale(100 * US, 1 * S)}
    kind = dice.weighted({"none": 2, "harmless stalls": 1, "stalls": 3})
    tester = Tester(
        kind, **TESTER_FAULTS[kind][1](dice, Load(round(capacity_pps * seconds), capacity_pps))
    )
    if kind == "stalls":
        # A search has many trials, and some must be spared.
        struck = sorted(dice.sample(range(1, 30), 10))
        tester = replace(tester, events=[event | {"trials": struck} for event in tester.events])
    traffic = {"size": dice.choice([1024, 1518]), "duration": seconds}
    impairments = [delay] if dice.chance(0.5) else []
    return Case(seed, "1G", traffic, "auto", None, impairments, queue, tester, is_search=True)


def _outage(dice, load):
    start = dice.uniform(0.05, 0.9) * load.duration_ns
    end = start + dice.scale(0.01, 0.5) * load.duration_ns
    return {"effect": "drop", "during_ns": [round(start), round(end)]}


def _jitter(dice, load):
    jitter_ns = dice.scale(0.1, 20) * load.gap_ns
    return {"effect": "delay", "delay_ns": 0, "jitter_ns": jitter_ns, "reorders": dice.chance(0.5)}


def _late_end(dice, load):
    last = [load.frames - dice.choice([1, 10, 100]), load.frames]
    return {"effect": "delay", "delay_ns": dice.scale(MS, LONGEST_HOLD_NS / 2), "frames": last}


def _stragglers(dice, load):
    delay_ns = dice.scale(2 * load.gap_ns, LONGEST_HOLD_NS / 2)
    return {"effect": "delay", "delay_ns": delay_ns, "reorders": True} | _some(dice)


def _duplicates(dice, load):
    after_ns = dice.choice([0, dice.scale(US, LATEST_DUPLICATE_NS)])
    return {"effect": "duplicate", "after_ns": after_ns} | _some(dice)


def _flips(dice, load):
    # In a large frame, few flips would meet the headers or the probe.
    return {"effect": "flip-bit", "bytes": dice.choice([None, [0, 116]])} | _some(dice)


def _some(dice):
    return {"share": dice.scale(0.0005, 0.1)}


REWRITES = ["macs", "ttl", "nat", "push-vlan", "pop-vlan"]
# In the order in which the device applies them, after any rewriting.
DEVICE_FAULTS = {
    "loss": lambda dice, load: {"effect": "drop"} | _some(dice),
    "loss in bursts": lambda dice, load: {
        "effect": "drop",
        "share": dice.scale(0.0005, 0.005),
        "burst": dice.randint(2, 100),
    },
    "outage": _outage,
    "delay": lambda dice, load: {"effect": "delay", "delay_ns": dice.scale(US, LONGEST_DELAY_NS)},
    "jitter": _jitter,
    "late end": _late_end,
    "stragglers": _stragglers,
    "duplicates": _duplicates,
    "flipped bits": _flips,
    "truncation": lambda dice, load: {"effect": "truncate"} | _some(dice),
}


def _moment(dice, load):
    """Mostly among the measured frames; else at their very start or end, or before them."""
    place = dice.weighted({"within": 7, "first": 1, "last": 1, "warm-up": 1})
    if place == "warm-up":
        return {"after_ns": round(dice.uniform(0, min(load.duration_ns, 100 * MS)))}
    frames = {"within": dice.randrange(load.frames), "first": 0, "last": load.frames - 1}
    return {"frame": frames[place], "after_ns": round(dice.uniform(0, load.gap_ns))}


def _stall(dice, moment, duration_ns):
    return {"kind": "stall", "duration_ns": duration_ns, "in_send": dice.chance(0.25)} | moment


def _harmless_stalls(dice, load):
    """Far enough from the end to be made up for, since the rate is held to 0.1 %."""
    frames = [dice.randrange(1, load.frames // 2) for _ in range(dice.randint(1, 3))]
    moments = [
        {"frame": frame, "after_ns": round(dice.uniform(0, load.gap_ns))} for frame in frames
    ]
    return {"events": [_stall(dice, moment, dice.scale(US, 3 * US)) for moment in moments]}


def _stalls(dice, load):
    # Most are short against the trial, since only those leave its verdict in doubt.
    longest_ns = S if dice.chance(0.3) else max(10 * US, load.duration_ns / 20)
    stalls = [
        _stall(dice, _moment(dice, load), dice.scale(US, longest_ns))
        for _ in range(dice.randint(1, 3))
    ]
    if dice.chance(0.2):
        stalls[0]["every_ns"] = max(stalls[0]["duration_ns"] * dice.scale(5, 100), load.gap_ns)
    return {"events": stalls}


def _hang(kind):
    return lambda dice, load: {
        "events": [{"kind": kind} | ({} if dice.chance(0.3) else _moment(dice, load))]
    }


def _slow_receiver(dice, load):
    slow = {"kind": "slow-receiver", "per_frame_ns": dice.scale(0.1, 3) * load.gap_ns}
    return {"events": [slow], "receive_ring": 64}


# Each with its weight, and what draws it.
TESTER_FAULTS = {
    "none": (8, lambda dice, load: {}),
    "harmless stalls": (2, _harmless_stalls),
    "stalls": (7, _stalls),
    "wrong wire": (2, lambda dice, load: {"wire_speed": dice.choice([0.37, 0.8, 0.99, 1.25, 2])}),
    "port takes nothing": (1, _hang("transmit-hang")),
    "silent receiver": (1, _hang("receive-hang")),
    "slow receiver": (1, _slow_receiver),
}
