"""Read the CPU and memory limits of a container, a batch system or ulimit, which can be far below the machine's."""

import posixpath
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import psutil
from msgspec import Struct

from cudafix.host import procfs

_MIB = 1 << 20
_NO_LIMIT = 1 << 60  # cgroup v1 writes a huge number where v2 writes "max"


class Headroom(Struct, frozen=True):
    """How much host memory is left under one limit."""

    kind: Literal["machine", "cgroup", "ulimit"]
    left: float
    limit: float

    @property
    def share(self) -> float:
        return self.left / self.limit


class Limits:
    """The cgroup limits of one process."""

    def __init__(self, pid: int, system: str = "/sys") -> None:
        cgroups = {}  # each controller's cgroup; v2 has one for all, under an empty name
        for line in procfs.read(procfs.proc(f"{pid}/cgroup")).splitlines():
            _, controllers, path = line.split(":", 2)
            cgroups.update(dict.fromkeys(controllers.split(","), path))
        memory_folders = _cgroup_folders(system, cgroups, "memory")
        self._memory_folders = [folder for folder in memory_folders if _memory_limit(folder)]
        quotas = [_cpu_quota(folder) for folder in _cgroup_folders(system, cgroups, "cpu")]
        self._quota = min(filter(None, quotas), default=None)

    def cores(self, pinned_to: int) -> float | None:
        """Return how many cores the process may use: the lesser of its quota and the number it is pinned to."""
        return min(filter(None, (self._quota, pinned_to)), default=None)

    def headrooms(self) -> Iterator[Headroom]:
        """Yield the memory that is left in each cgroup that has a limit."""
        for folder in self._memory_folders:
            used = _number(f"{folder}/memory.current") or _number(f"{folder}/memory.usage_in_bytes")
            stat = procfs.counters(f"{folder}/memory.stat")
            # Cached files fill any limit in time, and are dropped before anything is killed.
            cached = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("inactive_file", "active_file"))
            limit = _memory_limit(folder)
            if stat and used and limit:
                yield Headroom("cgroup", max(limit - used + cached, 0) / _MIB, limit / _MIB)


def address_space(pid: int, size: int) -> Headroom | None:
    """Return what is left under `ulimit -v`, which is how some batch systems limit memory."""
    if sys.platform == "linux":
        import resource

        with suppress(OSError):
            limit, _ = resource.prlimit(pid, resource.RLIMIT_AS)
            if limit > 0:
                return Headroom("ulimit", max(limit - size, 0) / _MIB, limit / _MIB)
    return None


def allowed_cores(pid: int) -> list[int]:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).cpu_affinity() or []
    return []


def _cgroup_folders(system: str, cgroups: dict[str, str], controller: str) -> list[str]:
    """Return the folders of a controller's cgroup and of its ancestors.

    An ancestor's limit holds too. In a container, only the top one may be visible.
    """
    mount = f"{system}/fs/cgroup"
    path = cgroups.get("", "/")
    if controller in cgroups:  # cgroup v1
        mount += f"/{controller}"
        path = cgroups[controller]
    folders = []
    while path.strip("/"):
        folders.append(mount + path)
        path = posixpath.dirname(path)
    return [*folders, mount]


def _number(path: str) -> int:
    text = procfs.read(path).strip()
    return int(text) if text.isdecimal() else 0


def _memory_limit(folder: str) -> int:
    limit = _number(f"{folder}/memory.max") or _number(f"{folder}/memory.limit_in_bytes")
    return limit if limit < _NO_LIMIT else 0


def _cpu_quota(folder: str) -> float:
    """Return a cgroup's CPU quota in cores, or 0 if it has none."""
    quota, _, period = procfs.read(f"{folder}/cpu.max").strip().partition(" ")
    if quota.isdecimal() and period.isdecimal():
        return int(quota) / int(period)
    return _number(f"{folder}/cpu.cfs_quota_us") / (_number(f"{folder}/cpu.cfs_period_us") or 1)
