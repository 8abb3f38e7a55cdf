"""Which damage a receiver must notice. A device may rewrite some fields, and no checksum covers them."""

from dataclasses import dataclass

import numpy as np

from .cases import SMALLEST_SIZES

# Each header's length, and the offsets in it that nothing protects.
_ADDRESSES = (12, range(12))
_TAG = (4, range(4))
_ETHER_TYPE = (2, ())
_ANY_ETHER_TYPE = (2, range(2))
_IPV4 = (20, ())
_IPV6 = (40, (0, 1, 2, 3, 7))
_UDP_WITH_NO_CHECKSUM = (8, range(4))
_VXLAN = (8, range(8))
# A NIC's probe may have PTP's header in place of these.
_PLAIN_HEADERS = 42
_MOVED_MARK = 2


def _added_tags(case, template):
    """Negative if the device takes the template's own away."""
    own = tags = int(template == "vlan")
    for impairment in case.impairments:
        tags = max(0, tags + {"push-vlan": 1, "pop-vlan": -1}.get(impairment.get("change"), 0))
    return tags - own


def _unprotected_bytes(case, template):
    """Of a frame as it arrives."""
    tags = [_TAG] * (int(template == "vlan") + _added_tags(case, template))
    udp = (8, ()) if case.traffic["udp_checksum"] else _UDP_WITH_NO_CHECKSUM
    over_ipv4 = [_ETHER_TYPE, _IPV4, udp]
    # Each up to the header from which on all is protected.
    behind_tags = {
        "eth": [_ANY_ETHER_TYPE],
        "udp": over_ipv4,
        "vlan": over_ipv4,
        "vxlan": [*over_ipv4, _VXLAN, _ADDRESSES, *over_ipv4],
        "ipv6": [_ETHER_TYPE, _IPV6],
        "ipv6/tcp": [_ETHER_TYPE, _IPV6],
    }
    found, start = [], 0
    for length, offsets in [_ADDRESSES, *tags, *behind_tags.get(template, [])]:
        found += [start + offset for offset in offsets]
        start += length
    return found


@dataclass(frozen=True)
class Arrivals:
    """What a faultless receiver can make of the copies that arrived."""

    copies: np.ndarray
    """Those that still hold their probe. Nothing tells the others from foreign frames."""
    firsts: np.ndarray
    """Each frame's first such copy, which decides whether it is received or corrupt."""
    whole: np.ndarray
    """The first copies that are undamaged."""
    passable: np.ndarray
    """Those, and the ones whose damage cannot be told."""


def arrivals_of(case, truth, hardware_probes):
    copies = truth.copies
    flipped_byte = copies["detail"] // 8
    is_unprotected = np.isin(copies["frame"], hardware_probes) & (flipped_byte < _PLAIN_HEADERS)
    has_probe = copies["event"] != "truncated"
    for number, flow in enumerate(case.traffic.get("flows", [case.traffic])):
        template, is_own = flow["template"], truth.flows[copies["frame"]] == number
        is_unprotected |= is_own & np.isin(flipped_byte, _unprotected_bytes(case, template))
        # A template's smallest frame ends with its probe, and behind long headers with its mark.
        least = SMALLEST_SIZES[template] + _TAG[0] * _added_tags(case, template)
        if SMALLEST_SIZES[template] > SMALLEST_SIZES["udp"]:
            least -= _MOVED_MARK
        has_probe |= is_own & (copies["size"] >= least)
    # A NIC's probe has short headers of its own.
    has_probe |= np.isin(copies["frame"], hardware_probes)
    is_passable = (copies["event"] == "arrived") | ((copies["event"] == "flipped") & is_unprotected)
    copies, is_passable = copies[has_probe], is_passable[has_probe]
    places = np.sort(np.unique(copies["frame"], return_index=True)[1])
    firsts = copies[places]
    return Arrivals(
        copies, firsts, firsts[firsts["event"] == "arrived"], firsts[is_passable[places]]
    )
