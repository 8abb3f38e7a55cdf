import signal

from support import RAN, finished, read_pcap, wait_for_line

import gaplab


def test_frames_cross_unchanged_in_both_directions(wire):
    wire.shell(
        """
        ip link add near2 type veth peer name far2
        for end in near2 far2; do ip link set $end addrgenmode none up; done
        """
    )
    forwarder = wire.start("forward packet:far packet:far2 --duration 60s")
    wait_for_line(forwarder.stderr, "Forwarding")
    for start, first, last in [("near", "far", "near2"), ("near2", "far2", "near")]:
        with wire.tcpdump(first, "in.pcap", 900), wire.tcpdump(last, "out.pcap", 900):
            wire.gaplab(f"send --port packet:{start} --rate 20kpps --count 900", status=RAN)
        assert [f for _, f in read_pcap("in.pcap")] == [f for _, f in read_pcap("out.pcap")]
    # These do not fit the second link.
    wire.gaplab("send --port packet:near --rate 1kpps --count 50 --size 2000", status=RAN)
    forwarder.send_signal(signal.SIGINT)
    result = finished(forwarder)
    assert (result["sent"], result["dropped"], result["missed"]) == (1800, 50, 0)


def test_it_ends_by_itself():
    assert gaplab.forward("sim:10G", quiet=True).received == 0
