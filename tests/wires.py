"""Records a simulated wire, and has tshark judge its frames."""

from pathlib import Path
from uuid import uuid4

from support import read_pcap, tshark, write_pcap

import gaplab

_CHECKS = [word for one in ("ip", "udp", "tcp") for word in ("-o", f"{one}.check_checksum:TRUE")]
# Or tshark guesses at other protocols in the payload, and then finds them malformed.
_AS_DATA = [f"-d{one}.port=={ports},data" for one in ("udp", "tcp") for ports in (9, "61000-62000")]
_CHECKED = ["eth.fcs", "ip.checksum", "udp.checksum", "tcp.checksum", "icmp.checksum"]
_CHECKED += ["icmpv6.checksum"]
# Lengths that disagree are warnings of this group.
_FAULTY = " || ".join(
    [*(f"{one}.status == 0" for one in _CHECKED), "udp.checksum.status == 4", "_ws.malformed"]
    + [f'_ws.expert.group == "{group}"' for group in ("Malformed", "Checksum")]
    + ["ipv6.plen_exceeds_framing", "eth.trailer"]
)


def recorded(send=gaplab.send, **options):
    """The result, and a capture of the wire's frames without the fillers, each with its FCS."""
    result = send(port="sim:10G", record=(wire := f"{uuid4()}.pcap"), quiet=True, **options)
    if result.fillers:
        frames = [one for one in read_pcap(wire) if one[1][:6].hex() != "02676170ffff"]
        header = Path(wire).read_bytes()[:24]
        Path(wire).write_bytes(header + Path(write_pcap(wire, frames)).read_bytes()[24:])
    return result, wire


def faults(wire):
    options = [*_CHECKS, "-o", "eth.check_fcs:TRUE", *_AS_DATA]
    fields = ["frame.number", "frame.protocols", "_ws.expert.message"]
    return tshark(wire, *fields, options=[*options, "-Y", _FAULTY])
