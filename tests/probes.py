"""The probe as docs/formats.md describes it, written out again to check the engine's."""

import struct
from functools import reduce
from operator import xor

_DEPARTURES = 2**46


def _mix(bits):
    return bits * 0x9E3779B97F4A7C15 % 2**64 >> 48


def checked_probe(sequence, sent_ns=0, tag=7, flags=0, tail_len=0):
    identity = sequence | flags << 32 | tag << 48
    low, flow, departure = sequence & 0xFF, flags & 0x7FF, sent_ns % _DEPARTURES
    check = _mix(identity ^ low ^ flow << 32) ^ low * 0x101 ^ flow << 5 ^ _mix(departure) ^ tail_len
    parity = reduce(xor, identity.to_bytes(8), 0x5C)
    return struct.pack("<IHQBHB", sequence, flags, departure | check << 48, parity, tag, 0xC5)


def udp_frame(payload):
    """With right lengths and a right IPv4 checksum."""
    words = [0x4500, 28 + len(payload), 0, 0x4000, 0x4011, 0, 0xC612, 1, 0xC613, 1]
    words[5] = 0xFFFF - sum(words) % 0xFFFF
    headers = struct.pack("!15H", 0x0800, *words, 49184, 9, 8 + len(payload), 0)
    return bytes([2] * 12) + headers + payload


def checked_frame(sequence, sent_ns=0, tag=7, size=64):
    return udp_frame(checked_probe(sequence, sent_ns, tag, tail_len=size - 64) + bytes(size - 64))


def departure_of(frame, arrival_ns):
    return arrival_ns - (arrival_ns - int.from_bytes(frame[48:56], "little")) % _DEPARTURES
