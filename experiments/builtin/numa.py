"""The forwarder with each placement of ingress NIC, egress NIC, core and memory on NUMA nodes."""

from collections.abc import Sequence
from itertools import permutations, product

from gaplab.experiments.forwarding import Forwarding, Setting
from gaplab.experiments.lab import Lab
from gaplab.experiments.sweeps import sweep
from gaplab.generators.nics import node_of


def experiment(
    lab: Lab, nodes: Sequence[int] = (0, 1), size: int = 64, batch: int = 32, duration: str = "1s"
) -> None:
    forwarder = lab.testbed.forwarders[0]() if lab.testbed.forwarders else None
    engine = lab.bench.engine_on(forwarder.host if forwarder else None)
    cpus = engine.describe().node_cpus
    feeds = forwarder.feeds if forwarder else {}
    node = node_of(list(feeds), engine)
    pairs = {(node[a], node[b]): [a, b] for a, b in permutations(feeds, 2) if feeds[a] != b}

    def setting(ports: Sequence[str], memory: int, core: int, **nics: int) -> Setting:
        cpu = max(cpus.get(core, []), default=None)
        labels = {**nics, "core": core, "memory": memory}
        return Setting(ports, [f"node={memory}"], size, batch, cpu, labels)

    with Forwarding(lab, duration) as forwarding:
        for ingress, egress, memory, core in sweep(lab, product(nodes, repeat=4)):
            one = setting(
                pairs.get((ingress, egress), []), memory, core, ingress=ingress, egress=egress
            )
            if one.cpu is None:
                forwarding.impossible(one, f"The host has no CPU on node {core}.")
            elif not one.ports:
                forwarding.impossible(one, "The testbed has no two NICs on these nodes.")
            else:
                forwarding.measure(forwarder, one)
        forwarding.conclude("Forwarding between NICs, by placement")
        if not forwarder or forwarder.host == lab.testbed.host or None in node.values():
            cpus = lab.run.info.host.node_cpus
            for memory, core in sweep(lab, product(nodes, repeat=2)):
                one = setting(["memory:in", "memory:out"], memory, core)
                if one.cpu is None:
                    forwarding.impossible(one, f"The host has no CPU on node {core}.")
                else:
                    forwarding.measure(None, one)
            forwarding.conclude("Forwarding in memory, by placement")
