"""A QEMU guest with NICs, an IOMMU and two NUMA nodes. It needs neither KVM nor root.

    node 0                       node 1
    igb         21:00.0 ──────── igb 41:00.0
    virtio-net  22:00.0 ──────── igb 42:00.0

It sees this machine's files read-only, and has no other network.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ...generators.hosts import LOCAL, Host, SharedFolder, installed_engine
from ...schema.errors import GaplabError, InputError
from . import guest_shell
from .guest_image import cached_image

IGB_PAIR = ("0000:21:00.0", "0000:41:00.0")
VIRTIO_PAIR = ("0000:22:00.0", "0000:42:00.0")
"""virtio-net, and the igb at the other end of its cable."""

_QEMU = "qemu-system-x86_64"
_FIRST_WITH_IGB_STAMPS = (8, 1)
_FIRST_WITH_X2APIC = (9, 0)
_CHANNELS = 4
# A boot takes about ten seconds. Under load, a rare one hangs without a word.
_BOOT_LIMITS_S = (60, 150)


def _qemu_version() -> tuple[int, ...]:
    about = ""
    if shutil.which(_QEMU):
        about = subprocess.run([_QEMU, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"version (\d+)\.(\d+)", about)
    if not found or (version := tuple(map(int, found.groups()))) < _FIRST_WITH_IGB_STAMPS:
        raise InputError(
            "This testbed needs QEMU 8.1 or later: install qemu-system-x86 (on Debian 12, from "
            "bookworm-backports)."
        )
    return version


def _machine(version: tuple[int, ...]) -> Iterator[str]:
    """QEMU's options, for a process that runs in the guest's folder."""
    yield "-M q35 -accel tcg -cpu max -smp 2,sockets=2 -m 2G -nodefaults -display none -no-reboot"
    yield "-serial file:console.log -D trace -qmp unix:monitor.socket,server=on,wait=off"
    # While one CPU maps or unmaps a NIC's registers, QEMU 10.0 can take the other's access to any
    # mapped register to the wrong device, and then hangs or aborts. So the APIC is reached through
    # MSRs (eim), and the guest's files and channels through I/O ports (disable-modern).
    x2apic = "on" if version >= _FIRST_WITH_X2APIC else "off"
    yield f"-device intel-iommu,intremap=on,caching-mode=on,eim={x2apic}"
    virtio = "virtio-net-pci,disable-legacy=on,iommu_platform=on,rx_queue_size=1024"
    for node, cards in enumerate([["igb", virtio], ["igb", "igb"]]):
        yield f"-object memory-backend-ram,id=ram{node},size=1G"
        yield f"-numa node,nodeid={node},cpus={node},memdev=ram{node}"
        yield f"-device pxb-pcie,id=node{node},bus_nr={0x20 * (node + 1)},numa_node={node},bus=pcie.0"
        for cable, card in enumerate(cards):
            name = f"n{node}c{cable}"
            yield f"-device pcie-root-port,id=slot{name},bus=node{node},chassis={node},slot={cable}"
            yield f"-netdev hubport,id={name},hubid={cable}"
            yield f"-device {card},bus=slot{name},netdev={name},romfile="
    yield "-fsdev local,id=root,path=/,security_model=none,readonly=on,multidevs=remap"
    yield "-fsdev local,id=shared,path=shared,security_model=none"
    for share in ("root", "shared"):
        yield f"-device virtio-9p-pci,fsdev={share},mount_tag={share},disable-modern=on,bus=pcie.0"
    yield "-device virtio-serial-pci,disable-modern=on,bus=pcie.0"
    for channel in range(_CHANNELS):
        yield f"-chardev socket,id=c{channel},path={channel}.socket,server=on,wait=off"
        yield f"-device virtserialport,chardev=c{channel}"


@contextmanager
def _booted(command: list[str], folder: Path) -> Iterator[None]:
    for limit_s in _BOOT_LIMITS_S:
        with (
            (folder / "qemu.log").open("wb") as log,
            subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as qemu,
        ):
            try:
                deadline = time.monotonic() + limit_s
                while qemu.poll() is None and time.monotonic() < deadline:
                    if (folder / "shared/ready").exists():
                        yield
                        return
                    time.sleep(0.05)
            finally:
                qemu.kill()
        (folder / "shared/ready").unlink(missing_ok=True)
    raise GaplabError(f"The QEMU guest does not start: {guest_shell.last_words(folder)}")


class IotlbTrace:
    """Has QEMU log each translation that its IOMMU had to look up."""

    folder: Path

    def _switch(self, on: bool) -> None:
        arguments = {"name": "vtd_iotlb_page_update", "enable": on}
        commands = [
            {"execute": "qmp_capabilities"},
            {"execute": "trace-event-set-state", "arguments": arguments},
        ]
        with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile("rw") as lines:
            monitor.connect(str(self.folder / "monitor.socket"))
            for command in commands:
                print(json.dumps(command), file=lines, flush=True)
                if "error" in next(
                    reply for reply in map(json.loads, lines) if {"return", "error"} & set(reply)
                ):
                    raise GaplabError("This QEMU cannot trace its IOMMU: use Debian's build.")

    @contextmanager
    def counting(self) -> Iterator[Counter[str]]:
        misses: Counter[str] = Counter()
        with (self.folder / "trace").open(encoding="utf-8") as log:
            log.seek(0, os.SEEK_END)
            self._switch(True)
            try:
                yield misses
            finally:
                self._switch(False)
            found = (re.search(r"sid 0x(\w+)", line) for line in log)
            requesters = (int(match[1], 16) for match in found if match)
            misses.update(
                f"0000:{rid >> 8:02x}:{rid >> 3 & 31:02x}.{rid & 7}" for rid in requesters
            )


@contextmanager
def start_guest(
    iommu: bool = True, qemu_options: Sequence[str] = (), trace: IotlbTrace | None = None
) -> Iterator[Host]:
    """Commands run in it as root, up to four at a time."""
    version = _qemu_version()
    kernel, initramfs = cached_image()
    with LOCAL.scratch_folder() as name:
        folder = Path(name)
        if trace:
            trace.folder = folder
        (shared := folder / "shared").mkdir()
        # Any user of the guest may write here. On this machine, the folder above keeps others out.
        shared.chmod(0o777)
        engine = shutil.copy(installed_engine(), shared)
        # Compiling in the guest would take a minute. Without DPDK there is nothing to compile.
        subprocess.run([engine, "--write-dpdk-shim", shared / "shim.so"], capture_output=True)
        boot = "console=ttyS0 quiet panic=-1 hugepages=128 mitigations=off tsc=reliable"
        boot += f" intel_iommu={'on' if iommu else 'off'}"
        command = [
            *("setpriv", "--pdeathsig=KILL", _QEMU),
            *" ".join(_machine(version)).split(),
            *("-kernel", str(kernel), "-initrd", str(initramfs), "-append", boot),
            *qemu_options,
        ]
        with _booted(command, folder):
            yield Host(
                prefix=(sys.executable, "-I", guest_shell.__file__, name),
                engine="/run/bin/gaplab-engine",
                shared=SharedFolder(shared, PurePosixPath("/run/shared")),
            )
