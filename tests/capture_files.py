"""Frames and files as the cards and switches make them, built from their documentation."""

import struct
import zlib
from fractions import Fraction
from pathlib import Path

from support import write_pcap

import gaplab

START = 1_800_000_000_000_000_000
PLAIN = bytes(60)
SUME_TICK_NS = Fraction(10**9, 2**32)
SIGNATURE = bytes.fromhex("deadbeef")


def analyze(packets, **options):
    return gaplab.analyze(write_pcap(Path("c.pcap"), packets), **options)


def noted(result, words):
    return any(words in note for note in result.notes)


def overwritten(frame, at, data):
    return frame[:at] + data + frame[at + len(data) :]


def in_word(frame, word, data):
    """Words have eight bytes, and count from 1."""
    data = struct.pack("<Q", data) if isinstance(data, int) else data
    return overwritten(frame, 8 * (word - 1), data)


def numbered(number, layout="<I"):
    return overwritten(PLAIN, 42, struct.pack(layout, number))


def with_fcs(frame):
    return frame + struct.pack("<I", zlib.crc32(frame))


def metamako(frame, nanos, port=7, extensions=b""):
    base = struct.pack(">IIBHB", *divmod(nanos, 10**9), 3 if extensions else 1, 258, port)
    return with_fcs(frame) + extensions + base


def write_mscap(file, records):
    Path(file).write_bytes(b"".join(struct.pack("<QI", time, number) for time, number in records))
    return file


def write_erf(file, packets):
    """Ethernet with one extension header. A third item of a packet is its flags."""
    records = []
    for nanos, frame, *flags in packets:
        body = b"\x11" + bytes(7 + 2) + with_fcs(frame)
        header = struct.pack(">BBHHH", 0x82, sum(flags), 16 + len(body), 0, len(frame) + 4)
        records.append(struct.pack("<Q", round(nanos / SUME_TICK_NS)) + header + body)
    Path(file).write_bytes(b"".join(records))
    return file


def pcapng_block(kind, body, order):
    body += bytes(-len(body) % 4)
    length = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + length + body + length


def write_pcapng(file, ticks, resolution_code, order="<", dropped=0):
    option = struct.pack(f"{order}HHB3x", 9, 1, resolution_code)
    blocks = [
        (0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)),
        (1, struct.pack(f"{order}HHI", 1, 0, 65535) + option),
        *((6, struct.pack(f"{order}5I", 0, *divmod(t, 2**32), 60, 60) + PLAIN) for t in ticks),
        (5, struct.pack(f"{order}3IHHQ", 0, 0, 0, 5, 8, dropped)),
    ]
    Path(file).write_bytes(b"".join(pcapng_block(*block, order) for block in blocks))
    return file
