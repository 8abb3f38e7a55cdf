"""An OSNT card, by its registers. OSNT's own command would wipe the filter at each call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .settings import Card, Rule

Access = tuple[int, int | None]
Registers = Callable[[Sequence[Access], Sequence[Access]], list[int]]
"""As the engine's `registers`, for one card."""

_STATISTICS = {"sume": 0x7500_0000, "10g": 0x7222_0000}
_FILTER = {"sume": 0x7500_8000, "10g": 0x7220_0000}
_RESET_COUNTERS, _DROP_ALL = 1, 1 << 8
_FREEZE, _PACKETS = 0x04, 0x08
_RULES, _RULE_WORDS, _STORE_RULE, _LOAD_RULE = 16, 8, 0x20, 0x24
_CUTTER, _CLOCK, _ZERO = 0x77A0_0000, 0x78A0_0000, 2
_MAC, _MAC_STRIDE, _MAC_RECEIVED, _RX_STAMP, _TX_STAMP = 0x7900_0000, 0x2000, 0x08, 0x1050, 0x1054
_REPLAY, _DELAY, _LIMITER = 0x7600_0000, 0x7660_0000, 0x77E0_0000
_WORD_BYTES, _STORE_BYTES = 32, 512 << 10
DELAY_TICK_NS = 6.25
_ALL_ONES = 0xFFFF_FFFF


@dataclass(frozen=True)
class Counts:
    """Since the capture began. Each wraps at 2³²."""

    good: int
    """Before the filter."""
    bad: int
    """Dropped by the MAC. Only a SUME counts them."""


def _rule_words(rule: Rule) -> list[int]:
    ports = [(rule.destination_port, 16), (rule.source_port, 0)]
    given = [(port, shift) for port, shift in ports if port is not None]
    return [
        *(
            int(part)
            for network in (rule.source, rule.destination)
            for part in (network[0], network.netmask)
        ),
        sum(port << shift for port, shift in given),
        sum(0xFFFF << shift for _, shift in given),
        rule.protocol or 0,
        0 if rule.protocol is None else 0xFF,
    ]


def _pulse(address: int) -> list[Access]:
    return [(address, 1), (address, 0)]


class Controller:
    def __init__(self, registers: Registers, card: Card) -> None:
        self._registers, self._card, self._is_sume = registers, card, card.generation == "sume"
        self._statistics, self._filter = _STATISTICS[card.generation], _FILTER[card.generation]
        self._undoing: list[Access] = []

    def _access(self, accesses: Sequence[Access]) -> list[int]:
        return self._registers(accesses, self._undoing)

    @contextmanager
    def _undone_by(self, writes: Sequence[Access]) -> Iterator[None]:
        outer, self._undoing = self._undoing, [*writes, *self._undoing]
        try:
            yield
        finally:
            self._undoing = outer
            self._access(writes)

    @contextmanager
    def _setting(self, values: dict[int, int]) -> Iterator[None]:
        """Writes them, and afterwards what was there."""
        before = self._access([(address, None) for address in values])
        with self._undone_by(list(zip(values, before, strict=True))[::-1]):
            self._access(list(values.items()))
            yield

    def _read_rules(self) -> list[list[int]]:
        words: list[Access] = [(self._filter + 4 * word, None) for word in range(_RULE_WORDS)]
        loads = ([(self._filter + _LOAD_RULE, index), *words] for index in range(_RULES))
        flat = self._access([access for load in loads for access in load])
        return [flat[at : at + _RULE_WORDS] for at in range(0, len(flat), _RULE_WORDS)]

    def _rule_writes(self, rules: Sequence[Sequence[int]]) -> list[Access]:
        accesses: list[Access] = []
        for index in range(_RULES):
            words = rules[index] if index < len(rules) else [_ALL_ONES] * _RULE_WORDS
            accesses += [(self._filter + 4 * place, word) for place, word in enumerate(words)]
            accesses.append((self._filter + _STORE_RULE, index))
        return accesses

    def _cutter(self) -> dict[int, int]:
        values = {}
        if cut := self._card.cut:
            mask = _ALL_ONES << (32 - cut % _WORD_BYTES) & _ALL_ONES
            values = {_CUTTER + 4: -(-cut // _WORD_BYTES) - 2, _CUTTER + 8: mask, _CUTTER + 12: cut}
        # With its hash switched off, a SUME cuts whether or not it is enabled.
        return values | ({_CUTTER + 0x10: 0} if self._is_sume else {}) | {_CUTTER: int(bool(cut))}

    @contextmanager
    def capturing(self, ports: Sequence[int]) -> Iterator[None]:
        """Passes and stamps what arrives, with counters and clock from zero. Settings are put back."""
        stamps = {_MAC + _RX_STAMP + _MAC_STRIDE * port: self._card.stamp_word for port in ports}
        settings = (
            {self._statistics: _DROP_ALL} | self._cutter() | (stamps if self._is_sume else {})
        )
        with self._setting(settings), self._undone_by(self._rule_writes(self._read_rules())):
            self._access(self._rule_writes([_rule_words(rule) for rule in self._card.filter]))
            clear: list[Access] = [(_MAC, 1), (_CLOCK, _ZERO), (_CLOCK, 0)] if self._is_sume else []
            self._access([*clear, (self._statistics, _RESET_COUNTERS), (self._statistics, 0)])
            yield

    def counts(self, port: int) -> Counts:
        packets, freeze = self._statistics + _PACKETS + 4 * port, self._statistics + _FREEZE
        at_mac = _MAC + _MAC_RECEIVED + _MAC_STRIDE * port if self._is_sume else packets
        good, seen = self._access([(freeze, 1), (packets, None), (at_mac, None), (freeze, 0)])
        return Counts(good, (seen - good) & _ALL_ONES)

    @staticmethod
    def room(size: int) -> int:
        """How many frames of this size, with the FCS, the generator holds."""
        return _STORE_BYTES // _WORD_BYTES // (-(-(size - 4) // _WORD_BYTES) + 1)

    @contextmanager
    def generating(self, port: int, frames: int, size: int, gap_ticks: int) -> Iterator[None]:
        """In the block, send the frames to the port's interface, and then call `start`."""
        words = frames * (-(-(size - 4) // _WORD_BYTES) + 1)
        delay, memory = _DELAY + 0x10 * port, _REPLAY + 0x24 + 8 * port
        self._access([*_pulse(_REPLAY), *_pulse(delay)])
        settings = {
            # A stamp of the departure would overwrite the probe.
            _MAC + _TX_STAMP + _MAC_STRIDE * port: 0,
            _LIMITER + 0x0C * port + 4: 0,
            delay + 0xC: gap_ticks,
            delay + 8: 1,
            delay + 4: 1,
            memory: 0,
            memory + 4: words,
            _REPLAY + 0x14 + 4 * port: 1,
            _REPLAY + 0x44 + 4 * port: 1,
        }
        with self._setting(settings):
            yield

    def start(self, port: int) -> None:
        """Sends the loaded frames once."""
        self._access([*_pulse(_REPLAY + 0x54 + 4 * port), *_pulse(_REPLAY + 0x04 + 4 * port)])
