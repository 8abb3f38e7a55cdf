"""Writes large files of every format that `analyze` reads."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
_START_NS = 1_800_000_000 * 10**9
_BLOCK = 1 << 18
_PCAP_HEADER = np.array([0xA1B23C4D, 0x40002, 0, 0, 65535, 1], "<u4").tobytes()
# A section, and an interface that counts nanoseconds.
_PCAPNG_HEADER = np.array(
    [0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 2**32 - 1, 2**32 - 1, 28, 1, 32, 1, 0, 0x10009, 9, 0, 32], "<u4"
).tobytes()


def _blocks(packets: int, mean_gap_ns: float) -> Iterator[tuple[Integers, Integers, Integers]]:
    """Sequence numbers, Poisson arrivals, and latencies with an exponential tail."""
    random, now = np.random.default_rng(1), _START_NS
    for first in range(0, packets, _BLOCK):
        count = min(_BLOCK, packets - first)
        times = now + random.exponential(mean_gap_ns, count).astype(int).cumsum()
        now = times[-1]
        yield first + np.arange(count), times, 5000 + random.exponential(500, count).astype(int)


def _records(size: int, *fields: tuple[int, str, Integers | int]) -> bytes:
    """Each field is its offset, its type and its values. The first has one for each record."""
    offsets, formats, columns = zip(*fields, strict=True)
    names = [str(offset) for offset in offsets]
    layout = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
    records = np.zeros(len(columns[0]), np.dtype(layout))
    for name, column in zip(names, columns, strict=True):
        records[name] = column
    return records.tobytes()


def _pcap(times: Integers, *fields: tuple[int, str, Integers | int], length: int = 60) -> bytes:
    header = [(0, "<u4", times // 10**9), (4, "<u4", times % 10**9), (8, "<u4", length)]
    in_frame = [(16 + offset, kind, values) for offset, kind, values in fields]
    return _records(16 + length, *header, (12, "<u4", length), *in_frame)


def _probes(numbers: Integers, times: Integers, word_7: Integers) -> bytes:
    simulated, tag_and_signature = (46, "<u2", 0x8000), (56, "<u4", 0xB79A0007)
    return _pcap(times, (42, "<u4", numbers), simulated, (48, "<i8", word_7), tag_and_signature)


def _binary(times: Integers) -> Integers:
    """In units of 2^-32 s."""
    return (times // 10**9 << 32) + (times % 10**9 << 32) // 10**9


def _pcapng(times: Integers) -> bytes:
    stamp = [(12, "<u4", times >> 32), (16, "<u4", times & 0xFFFFFFFF)]
    fixed = [(at, "<u4", value) for at, value in [(0, 6), (4, 92), (20, 60), (24, 60), (88, 92)]]
    return _records(92, *stamp, *fixed)


def _erf(times: Integers) -> bytes:
    return _records(88, (0, "<i8", _binary(times)), (8, "u1", 2), (10, ">u2", 88), (14, ">u2", 64))


def _metamako(times: Integers) -> bytes:
    return _pcap(times, (64, ">u4", times // 10**9), (68, ">u4", times % 10**9), length=76)


def _exablaze(times: Integers) -> bytes:
    return _pcap(times, (66, ">i8", _binary(times)), length=76)


def _lines(template: str, *columns: Integers) -> bytes:
    return "".join(map(template.format, *(column.tolist() for column in columns))).encode()


_LOG_LINE = "INFO: Packet no: {0} delta: 0x{1:016x} ({1}) {2}.0 nsec8.35220045281Mbps\n"
KINDS: dict[str, tuple[bytes, Callable[[Integers, Integers, Integers], bytes]]] = {
    "plain": (_PCAP_HEADER, lambda n, t, delay: _pcap(t)),
    "probes": (_PCAP_HEADER, lambda n, t, delay: _probes(n, t, t - delay)),
    "later": (_PCAP_HEADER, lambda n, t, delay: _probes(n, np.maximum.accumulate(t + delay), t)),
    "sume": (_PCAP_HEADER, lambda n, t, _: _probes(n, t, 28 + _binary(t - _START_NS) // 28 * 28)),
    "plus": (_PCAP_HEADER, lambda n, t, delay: _pcap(t, (0, "<i8", (t - _START_NS) // 4))),
    "metamako": (_PCAP_HEADER, lambda n, t, delay: _metamako(t)),
    "exablaze": (_PCAP_HEADER, lambda n, t, delay: _exablaze(t)),
    "pcapng": (_PCAPNG_HEADER, lambda n, t, delay: _pcapng(t)),
    "erf": (b"", lambda n, t, delay: _erf(t)),
    "mscap": (b"", lambda n, t, delay: _records(12, (0, "<i8", t & 0xFFFFFFFF), (8, "<u4", n))),
    "column": (b"", lambda n, t, delay: _lines("{}.{:09}\n", t // 10**9, t % 10**9)),
    "histogram": (b"", lambda n, t, delay: _lines("{},{}\n", 70_000 + n, delay)),
    "osnt-log": (b"", lambda n, t, delay: _lines(_LOG_LINE, n, delay * 43 // 280 * 28, delay)),
}


def write(file: str, packets: int, kind: str = "plain", mean_gap_ns: float = 1000) -> str:
    """Frames have 64 bytes. `later` is `probes` at a second tap."""
    header, encode = KINDS[kind]
    with Path(file).open("wb") as out:
        out.write(header)
        for block in _blocks(packets, mean_gap_ns):
            out.write(encode(*block))
    return file
