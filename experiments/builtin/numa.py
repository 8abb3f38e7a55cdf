"""The forwarder with each placement of ingress NIC, egress NIC, core and memory on NUMA nodes."""

from collections.abc import Mapping, Sequence
from itertools import permutations, product
from typing import Annotated

from gaplab.experiments import (
    Forwarding,
    Lab,
    Run,
    Section,
    Setting,
    Trial,
    columns,
    sweep,
    trial_sections,
)

EXPERIMENT_KIND = "numa"
_MEMORY_PORTS = ["memory:in", "memory:out"]


def experiment(
    lab: Lab,
    nodes: Annotated[Sequence[int], "The NUMA nodes to place things on."] = (0, 1),
    size: Annotated[int, "Of the frames, in bytes."] = 64,
    batch: Annotated[int, "Frames in a batch."] = 32,
    duration: Annotated[str, "Of each trial."] = "1s",
) -> None:
    forwarder = lab.testbed.forwarder() if lab.testbed.forwarders else None
    feeds = forwarder.feeds if forwarder else {}
    node_of = lab.numa_nodes(list(feeds))
    ports_on = {
        (node_of[ingress], node_of[egress]): [ingress, egress]
        for ingress, egress in permutations(feeds, 2)
        if feeds[ingress] != egress
    }

    def placed(
        ports: Sequence[str], cpus: Mapping[int, Sequence[int]], memory: int, core: int, **nics: int
    ) -> Setting:
        cpu = max(cpus.get(core, []), default=None)
        labels = {**nics, "core": core, "memory": memory}
        return Setting(ports, [f"node={memory}"], size, batch, cpu, labels)

    with Forwarding(lab, duration) as forwarding:
        forwarder_cpus = lab.numa_cpus()
        for ingress, egress, memory, core in sweep(lab, product(nodes, repeat=4)):
            ports = ports_on.get((ingress, egress), [])
            setting = placed(ports, forwarder_cpus, memory, core, ingress=ingress, egress=egress)
            if setting.cpu is None:
                forwarding.impossible(setting, f"The host has no CPU on node {core}.")
            elif not ports:
                forwarding.impossible(setting, "The testbed has no two NICs on these nodes.")
            else:
                forwarding.measure(forwarder, setting)
        forwarding.conclude("Forwarding between NICs, by placement")
        if forwarder and forwarder.host != lab.testbed.host and None not in node_of.values():
            return
        for memory, core in sweep(lab, product(nodes, repeat=2)):
            setting = placed(_MEMORY_PORTS, lab.run.info.host.node_cpus, memory, core)
            if setting.cpu is None:
                forwarding.impossible(setting, f"The host has no CPU on node {core}.")
            else:
                forwarding.measure(None, setting)
        forwarding.conclude("Forwarding in memory, by placement")


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    return trial_sections("The trials", trials, columns.COUNTS)
