"""Reaches each kind of host, and makes those that exist only for a run."""

import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...generators.hosts import LOCAL, Host
from ...schema.errors import GaplabError
from . import wiring
from .containers import composed
from .description import Description, Device, Interface
from .guest import IotlbTrace, start_guest
from .namespaces import Namespace, namespace, not_allowed

# It must never wait for a password, nor for a host that has gone.
_SSH = (
    "ssh -T -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=2 -o ServerAliveCountMax=3"
)


class Hosts:
    """Guests start when they are first needed. All end with the `stack`."""

    def __init__(self, description: Description, folder: Path, stack: ExitStack) -> None:
        self._description, self._stack = description, stack
        self._spaces: dict[str, Namespace] = {}
        self._reached: dict[str, Host] = {}
        self.traces: dict[str, IotlbTrace] = {}
        for name, host in description.hosts.items():
            if host.kind == "namespace":
                beside = next(iter(self._spaces.values()), None)
                self._spaces[name] = stack.enter_context(namespace(beside))
        compose = description.compose
        self._containers = stack.enter_context(composed(folder / compose)) if compose else {}

    def __getitem__(self, name: str) -> Host:
        if name not in self._reached:
            self._reached[name] = self._reach(name)
        return self._reached[name]

    def _reach(self, name: str) -> Host:
        about = self._description.hosts[name]
        address, sudo = about.address or "", ("sudo", "-n") if about.sudo else ()
        far = Host(engine="gaplab-engine", name=name, has_own_files=True)
        match about.kind:
            case "local":
                host = replace(LOCAL, prefix=sudo)
            case "namespace":
                host = Host(self._spaces[name].enter, name=name)
            case "container":
                container = self._containers.get(address, address)
                host = replace(far, prefix=("docker", "exec", "-i", "--", container))
            case "ssh":
                ssh = (*_SSH.split()[:1], *about.options, *_SSH.split()[1:], "--", address, *sudo)
                host = replace(far, prefix=ssh, has_shell=True)
            case "guest":
                self.traces[name] = trace = IotlbTrace()
                host = replace(
                    self._stack.enter_context(start_guest(about.iommu, trace=trace)), name=name
                )
        if host.has_own_files:
            host = replace(host, spool=self._stack.enter_context(host.scratch_folder(host.spool)))
        return replace(host, engine=about.engine) if about.engine else host

    def wire(self, device: Device) -> None:
        """Makes the links between namespaces, with the interfaces as `device` wants them."""
        described = self._description

        def end(text: str) -> dict[str, object]:
            host, _, name = text.partition(":")
            own = device.interfaces if described.host_of(device) == host else {}
            settings = own.get(name) or described.hosts[host].interfaces.get(name) or Interface()
            return {"pid": self._spaces[host].pid, "name": name, "settings": settings.model_dump()}

        if not (links := [[end(text) for text in link] for link in described.links]):
            return
        first = next(iter(self._spaces.values()))
        command = [*first.enter, sys.executable, "-P", wiring.__file__, json.dumps(links)]
        wired = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
        if wired.returncode:
            cause = wired.stderr.strip().rpartition("\n")[2]
            if "not permitted" in cause:
                raise not_allowed(cause)
            raise GaplabError(
                f"Cannot make the links ({cause}): they need veth, and sch_tbf for a bucket."
            )
