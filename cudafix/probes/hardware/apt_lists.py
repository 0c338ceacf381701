"""Tell from apt's package lists whether the installed driver is that of NVIDIA's repository."""

import re
from collections.abc import Sequence
from contextlib import suppress

from cudafix.host.machine import Host
from cudafix.model.driver_packages import NVIDIAS_OWN, may_be_nvidias
from cudafix.model.errors import Unknown
from cudafix.model.snapshot import Package

_LISTS = "/var/lib/apt/lists"
_BLOCK = 1 << 18


def is_in_nvidias_lists(host: Host, packages: Sequence[Package]) -> bool | None:
    """Return whether NVIDIA's repository has a part of the driver at its installed version.

    None if the lists cannot tell, or need not since the packages themselves do.
    """
    debs = [package for package in packages if package.manager == "dpkg"]
    parts = [package for package in debs if may_be_nvidias(package.name, package.version)]
    if not parts or any(re.fullmatch(NVIDIAS_OWN, package.name) for package in debs):
        return None
    releases = [f"{_LISTS}/{name}" for name in host.names(_LISTS) if name.endswith(("_InRelease", "_Release"))]
    if not releases:  # images delete them
        return None
    with suppress(Unknown):  # images also compress them
        lists = [f"{path.rpartition('_')[0]}_Packages" for path in releases if _is_nvidias(host, path)]
        return any(_lists_any(host, path, parts) for path in lists)
    return None


def _is_nvidias(host: Host, release: str) -> bool:
    """Tell the repository by its label, which a mirror keeps."""
    with host.open(release) as file:
        return b"Label: NVIDIA CUDA" in file.read(4096) or "nvidia.com_compute_cuda_" in release


def _lists_any(host: Host, path: str, parts: Sequence[Package]) -> bool:
    """Search a list for the packages' files, a block at a time, since it has megabytes."""
    names = [f"/{part.name}_{part.version.rpartition(':')[2]}_".encode(errors="replace") for part in parts]
    pattern = re.compile(b"|".join(map(re.escape, names)))
    with host.open(path) as file:
        text = b""
        while block := file.read(_BLOCK):
            text = text[-256:] + block
            if pattern.search(text):
                return True
    return False
