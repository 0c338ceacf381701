"""Identify the distribution and the kernel, and read the settings that are built into the dynamic loader."""

import itertools
import os
import re
import sys
from contextlib import suppress

import distro

import compat_matrix
from cudafix.host.machine import Host
from cudafix.loader.elf import MACHINES
from cudafix.model.errors import Unknown
from cudafix.model.facts import known, unknown
from cudafix.model.package_managers import MANAGERS
from cudafix.model.snapshot import LoaderSettings, System, User
from cudafix.probes.nixos import store_loader

_LOADERS = ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib64/ld64.so.2")
_OS_RELEASE = ("/etc/os-release", "/usr/lib/os-release")
_LONGEST_OS_RELEASE = 1 << 16
# Each level needs these /proc/cpuinfo flags, and the level before it.
_X86_LEVELS = {
    "x86-64-v2": {"cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"},
    "x86-64-v3": {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}


def probe_user(host: Host) -> User:
    uid = os.geteuid()
    gids = tuple(sorted({os.getegid(), *os.getgroups()}))
    return User(uid=uid, gids=gids, under_sudo=host.live and uid == 0 and "SUDO_USER" in os.environ)


def probe_system(host: Host) -> System:
    os_release = _read_os_release(host)
    name, release = os_release.get("id", ""), os_release.get("version_id", "")
    like = tuple(os_release.get("id_like", "").split())
    labels = [os_release.get(key, "") for key in ("ubuntu_codename", "debian_codename", "platform_id")]
    base_label = next(filter(None, labels), "")
    # No overlay can change the tables of systems, so the shipped matrix is the right one.
    manager = MANAGERS.get(compat_matrix.load().identify(name, release, like, base_label).manager)
    kernel = host.text("/proc/sys/kernel/osrelease").strip()
    loaders = (store_loader(host), *_LOADERS) if name == "nixos" else _LOADERS  # its /lib64 holds a stand-in
    loader_path = next(filter(host.files.is_file, filter(None, loaders)), "")
    loader = host.read(loader_path, 1 << 22) if loader_path else b""
    version = _glibc_version(host, loader_path, loader)
    settings = _loader_settings(host, loader_path, loader, version)
    boots_image = host.exists("/run/ostree-booted")
    return System(
        distribution=name,
        release=release,
        like=like,
        base_label=base_label,
        package_manager=manager.name if manager and not boots_image else "",
        boots_image=boots_image,
        processor=MACHINES.get(settings.abi[1], "unknown"),
        kernel=known(kernel, "/proc/sys/kernel/osrelease") if kernel else unknown("/proc is not mounted"),
        glibc=known(version, loader_path) if version else unknown("the loader does not name its version"),
        loader=settings,
        mount_points=_mount_points(host),
    )


def _glibc_version(host: Host, path: str, content: bytes) -> str:
    """Return the version in the loader's text, or else in its file name, as in ld-2.17.so."""
    found = re.search(rb"release version (\d+\.\d+)", content)
    if not found:
        found = re.search(rb"/ld-(\d+\.\d+)\.so", os.fsencode(host.real(path)))
    return found[1].decode() if found else ""


def _mount_points(host: Host) -> tuple[str, ...]:
    points = []
    for line in host.text("/etc/fstab").splitlines():
        fields = line.split()
        if len(fields) > 2 and not fields[0].startswith("#") and fields[1].startswith("/"):
            points.append(fields[1].replace(r"\040", " "))
    return tuple(points)


def _read_os_release(host: Host) -> dict[str, str]:
    """Return os-release's values by their lower-case keys, or none if there is no valid file."""
    for path in _OS_RELEASE:
        with suppress(Unknown, ValueError):  # ValueError: it is not UTF-8, or a quote is left open
            # The path is resolved here, since distro would follow an absolute symlink out of the root.
            found = host.files.trace(path)
            if found.entry and found.entry.kind == "file" and 0 < found.entry.size <= _LONGEST_OS_RELEASE:
                return host.disk.call(_parse_os_release, found.path)
    return {}


def _parse_os_release(path: str) -> dict[str, str]:
    # Unlike id() and version(), this call never turns to lsb_release, uname or this machine's own /etc.
    return distro.LinuxDistribution(os_release_file=path).os_release_info()


def _loader_settings(host: Host, path: str, content: bytes, glibc: str) -> LoaderSettings:
    abi = LoaderSettings().abi
    with suppress(Unknown):
        elf = host.files.elf(path or "/bin/sh")
        abi = elf.abi if elf and not elf.defect else abi
    processor = MACHINES.get(abi[1], "")
    # The built-in folders are one run of strings in the loader, each ending in a slash. The first is spelled out,
    # because a pattern that starts with a plain character is searched for many times faster.
    runs: list[bytes] = re.findall(rb"/[\w./-]{3,200}/\0(?:/[\w./-]{3,200}/\0){1,7}", content)
    if built_in := next((run for run in runs if b"/lib" in run), None):
        folders = tuple(dict.fromkeys(folder.decode().rstrip("/") for folder in built_in.split(b"\0") if folder))
    elif host.files.is_folder(f"/usr/lib/{processor}-linux-gnu"):
        folders = (f"/lib/{processor}-linux-gnu", f"/usr/lib/{processor}-linux-gnu", "/lib", "/usr/lib")
    else:
        folders = ("/lib64", "/usr/lib64")
    subfolders, platform = _processor_subfolders(host, processor, glibc)
    return LoaderSettings(
        is_glibc=bool(path) or not host.files.glob("/lib/ld-musl-*"),
        abi=abi,
        default_folders=folders,
        subfolders=subfolders,
        lib_token=folders[0].removeprefix("/usr").lstrip("/"),
        platform_token=platform,
    )


def _processor_subfolders(host: Host, processor: str, glibc: str) -> tuple[tuple[str, ...], str]:
    """Return the hwcaps subfolders that the loader searches, in order, and its $PLATFORM.

    A mounted system that has no /proc is judged for this machine's processor.
    """
    cpuinfo = host.text("/proc/cpuinfo", 1 << 13)
    if not cpuinfo and sys.platform == "linux":
        cpuinfo = Host().text("/proc/cpuinfo", 1 << 13)
    flags = set(cpuinfo.split()) if processor == "x86_64" else set()
    levels = list(itertools.takewhile(lambda level: _X86_LEVELS[level] <= flags, _X86_LEVELS))
    matrix = compat_matrix.load()
    subfolders = []
    if matrix.has_feature("glibc", "hwcaps-levels", glibc):
        subfolders = [f"glibc-hwcaps/{level}" for level in reversed(levels)]
    has_x86_names = matrix.has_feature("glibc", "x86-hwcaps-names", glibc)
    intel = "GenuineIntel" in flags and has_x86_names
    platform = "haswell" if intel and "x86-64-v3" in levels else processor
    if matrix.has_feature("glibc", "legacy-hwcaps", glibc):  # every combination of the legacy names, longest first
        names = ["tls", platform]
        if intel and "x86-64-v4" in levels:
            names.append("avx512_1")
        if processor == "x86_64" and has_x86_names:
            names.append("x86_64")
        for chosen in itertools.product((True, False), repeat=len(names)):
            subfolders.append("/".join(itertools.compress(names, chosen)))
    return tuple(filter(None, dict.fromkeys(subfolders))), platform
