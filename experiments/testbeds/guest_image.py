"""Builds the guest's kernel and initramfs from the distribution's packages, once, into a cache."""

import hashlib
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from ...schema.errors import InputError

_KERNELS = ["linux-image-amd64", "linux-image-generic"]
_MODULES = [
    *("virtio_pci", "virtio_console", "9pnet_virtio", "9p"),
    *("igb", "virtio_net", "vfio_iommu_type1", "vfio_pci", "uio_pci_generic", "sch_etf"),
]
_INIT = Path(__file__).with_name("guest_init.sh")


def _run(*command: str | Path, folder: Path | None = None, given: bytes | None = None) -> bytes:
    problem = f"{command[0]} is missing"
    if shutil.which(command[0]):
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True)
        if not done.returncode:
            return done.stdout
        problem = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise InputError(
        f"Cannot build the guest from Debian's packages ({problem}): run `sudo apt update` first."
    )


def _kernel_packages() -> list[str]:
    tree = _run("apt-cache", "depends", "--recurse", "--important", *_KERNELS).decode()
    return sorted(set(re.findall(r"^linux-(?:image|modules|modules-extra)-\d\S+", tree, re.M)))


def _unpacked(module: Path) -> bytes:
    if module.suffix == ".zst":
        return _run("zstd", "-dc", module)
    return lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()


def _modules_in_order(tree: Path) -> dict[str, bytes]:
    """Each after those that it needs. One that has no file is built into the kernel."""
    files = {file.name.partition(".")[0].replace("-", "_"): file for file in tree.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in files and name not in ordered:
            code = _unpacked(files[name])
            for needed in b",".join(re.findall(rb"\0depends=([\w,-]*)", code)).split(b","):
                add(needed.decode().replace("-", "_"))
            ordered[name] = code

    for name in _MODULES:
        add(name)
    return ordered


def _build(work: Path) -> Path:
    """Returns a folder with `kernel` and `initramfs`."""
    tree, root, image = work / "tree", work / "root", work / "image"
    _run("apt-get", "download", "busybox-static", *_kernel_packages(), folder=work)
    for package in work.glob("*.deb"):
        _run("dpkg-deb", "--extract", package, tree)
    for folder in (root / "bin", root / "modules", image):
        folder.mkdir(parents=True)
    busybox = shutil.copy(next(tree.glob("**/bin/busybox")), root / "bin")
    shutil.copyfile(_INIT, root / "init").chmod(0o755)
    for place, (name, code) in enumerate(_modules_in_order(tree).items()):
        (root / f"modules/{place:02}-{name}.ko").write_bytes(code)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*"))).encode()
    archive = _run(busybox, "cpio", "-o", "-H", "newc", "-R", "0:0", folder=root, given=names)
    (image / "initramfs").write_bytes(archive)
    shutil.copyfile(next(tree.glob("boot/vmlinuz-*")), image / "kernel")
    return image


def cached_image() -> tuple[Path, Path]:
    """The kernel and the initramfs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gaplab"
    recipe = hashlib.sha256(_INIT.read_bytes() + " ".join(_MODULES).encode()).hexdigest()
    if not (image := cache / f"guest-{recipe[:12]}").exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work:
            built = _build(Path(work))
            # Another lab may have finished first.
            if not image.exists():
                built.rename(image)
    return image / "kernel", image / "initramfs"
