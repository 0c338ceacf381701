"""Probe the running driver: its loaded modules, its device nodes, and the processes that use them."""

import os
import re
import stat
import time
from contextlib import suppress
from typing import Literal

from cudafix.host.machine import Host
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, known, unknown
from cudafix.model.files import Entry
from cudafix.model.hardware import DeviceNode, Devices, GpuUser, Nvml
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Skip, Snapshot, User
from cudafix.probes.hardware.gpus import Bus
from cudafix.probes.hardware.reading import entry_of, on_disk, system_program

_NODE = regex(r"nvidia(\d+|ctl|-uvm)|dxg|nvmap|nvhost-ctrl-gpu")
_SCAN_SECONDS = 0.5
_NVLSM = "/opt/nvidia/nvlsm/sbin/nvlsm"


def probe_devices(host: Host, snapshot: Snapshot, bus: Bus) -> Devices:
    needs_nvlsm = _needs_nvlsm(snapshot, bus)
    has_switches = bool(bus.nvswitches or needs_nvlsm)
    allowed = host.text("/sys/fs/cgroup/devices/devices.list")  # cgroup v2 has no such list
    return Devices(
        modules=_loaded_modules(host),
        nodes=_nodes(host, snapshot.user),
        helper=_modprobe_helper(host),
        cgroup_denies=bool(allowed) and not re.search(r"^(a |c (195|\*):\S+ rw)", allowed, re.M),
        nvswitches=bus.nvswitches,
        has_fabric_manager=bool(has_switches and system_program(host, "nv-fabricmanager")),
        fabric_manager_runs=_is_running(host, "nv-fabricmanager") if has_switches else unknown(),
        needs_nvlsm=needs_nvlsm,
        has_nvlsm=needs_nvlsm and bool(host.exists(_NVLSM) or system_program(host, "nvlsm")),
    )


def _needs_nvlsm(snapshot: Snapshot, bus: Bus) -> bool:
    if bus.has_managed_switches is not None:
        return bus.has_managed_switches
    if snapshot.platform.kind == "vm" and snapshot.platform.owns_driver:  # the hypervisor may manage them
        reason = "only root can tell whether this guest has to manage its NVSwitches; `sudo cudafix` does"
        snapshot.skipped.append(Skip("driver.fabric-manager", reason))
    return snapshot.platform.kind == "metal"


def probe_users(host: Host, nvml: Nvml | None) -> list[GpuUser]:
    """Return the processes that use a GPU. NVML knows them all; without it only root sees other users'."""
    pids = nvml.pids if nvml and not nvml.error else _holders(host)
    names = ((pid, host.text(f"/proc/{pid}/comm").strip()) for pid in sorted(set(pids)))
    # NVIDIA's own daemons hold the device open, and do no work that could be lost.
    return [GpuUser(pid=pid, program=name) for pid, name in names if not name.startswith(("nvidia-", "nv-"))]


def _loaded_modules(host: Host) -> Fact[tuple[str, ...]]:
    if not host.exists("/proc/modules"):
        return unknown("/proc/modules is absent")
    names = [line.partition(" ")[0] for line in host.text("/proc/modules").splitlines()]
    return known(tuple(name for name in names if name.startswith(("nvidia", "nouveau"))), "/proc/modules")


def _modprobe_helper(host: Host) -> Literal["", "setuid", "plain"]:
    """Return how nvidia-modprobe is installed, or nothing if it is not."""
    program = system_program(host, "nvidia-modprobe")
    entry = entry_of(host, program) if program else None
    if not entry:
        return ""
    return "setuid" if entry.mode & stat.S_ISUID else "plain"


def _nodes(host: Host, user: User) -> Fact[list[DeviceNode]]:
    """Return the GPU's device nodes, with whether the user may open each."""
    # A chroot has a few static nodes, which say nothing of the running system's.
    if not host.names("/dev") or not host.exists("/proc/sys/kernel/osrelease"):
        return unknown("/dev is not the running system's")
    groups = {gid: name for name, gid in re.findall(r"^([^:\n]+):[^:\n]*:(\d+):", host.text("/etc/group"), re.M)}
    groups.setdefault("0", "root")
    nodes = []
    for name in filter(_NODE.fullmatch, host.names("/dev")):
        path = f"/dev/{name}"
        entry = entry_of(host, path)
        if not entry:
            continue
        # An ACL may allow what the mode does not.
        may_open = _mode_allows(entry, user) or (host.live and os.access(path, os.R_OK | os.W_OK))
        group = groups.get(str(entry.gid), str(entry.gid))
        nodes.append(DeviceNode(path=path, mode=entry.mode, owner=entry.uid, group=group, may_open=may_open))
    return known(nodes, "/dev")


def _mode_allows(entry: Entry, user: User) -> bool:
    """Whether a file's permission bits let the user read and write it."""
    if user.uid == 0:
        return True
    if entry.uid == user.uid:
        needed = stat.S_IRUSR | stat.S_IWUSR
    elif entry.gid in user.gids:
        needed = stat.S_IRGRP | stat.S_IWGRP
    else:
        needed = stat.S_IROTH | stat.S_IWOTH
    return entry.mode & needed == needed


def _pids(host: Host) -> list[str]:
    return [name for name in host.names("/proc") if name.isdecimal()]


def _is_running(host: Host, program: str) -> Fact[bool]:
    if not host.exists("/proc/1/comm"):
        return unknown("other users' processes cannot be seen; `systemctl status nvidia-fabricmanager` tells")
    proc = host.real("/proc")
    for pid in _pids(host):  # there are thousands, so no symlinks are resolved
        with suppress(Unknown), host.disk.open(f"{proc}/{pid}/comm") as file:
            if file.read(64).strip() == program[:15].encode():
                return known(True, "/proc")
    return known(False, "/proc")


def _holders(host: Host) -> list[int]:
    """Return the processes that have an NVIDIA device open, as many as a short scan finds."""
    proc = on_disk(host, "/proc")
    deadline = time.monotonic() + _SCAN_SECONDS
    holders = []
    for pid in _pids(host):
        with suppress(OSError), os.scandir(f"{proc}/{pid}/fd") as descriptors:
            if any(os.readlink(descriptor.path).startswith("/dev/nvidia") for descriptor in descriptors):
                holders.append(int(pid))
        if time.monotonic() > deadline:
            break
    return holders
