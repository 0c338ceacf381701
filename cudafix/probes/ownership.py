"""Read the packages' whole file lists and dependencies, and the running programs, which a check has no time for."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from cudafix.host.machine import Host
from cudafix.model import codec
from cudafix.model.ownership import Ownership, OwningPackage, RunningProgram
from cudafix.model.snapshot import PythonEnvironment
from cudafix.probes.process import mapped_libraries
from cudafix.probes.system_packages import DPKG_STATUS, GPU_PACKAGE, pacman_rows, rpm_rows


class _CondaRecord(Struct):
    name: str
    version: str
    files: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()


def probe_ownership(host: Host, python: PythonEnvironment | None) -> Ownership:
    system = list(_dpkg(host))
    for name, version, _, paths in (*rpm_rows(host), *pacman_rows(host)):
        system.append(OwningPackage(name=name, version=version, paths=_resolved(host, paths)))
    conda = _conda(host, python.prefix) if python and python.kind == "conda" else ()
    mounts = re.findall(r"^(?:\S+ ){4}(\S+)", host.text("/proc/self/mountinfo", 1 << 24), re.M)
    return Ownership(
        system=tuple(system), conda=tuple(conda), running=tuple(_running(host)), mount_points=tuple(mounts)
    )


def _dpkg(host: Host) -> Iterator[OwningPackage]:
    states = host.text("/var/lib/apt/extended_states", 1 << 26).split("\n\n")
    automatic = {_fields(stanza).get("Package") for stanza in states if "Auto-Installed: 1" in stanza}
    for stanza in host.text(DPKG_STATUS, 1 << 26).split("\n\n"):
        fields = _fields(stanza)
        if "Package" not in fields or fields.get("Status", "").endswith(("config-files", "not-installed")):
            continue
        name, source = fields["Package"], fields.get("Source", "").partition(" ")[0]
        qualified = f"{name}:{fields.get('Architecture')}"
        lists = (host.text(f"/var/lib/dpkg/info/{each}.list", 1 << 25) for each in (qualified, name))
        paths = next(filter(None, lists), "").splitlines()
        is_of_gpu_stack = bool(GPU_PACKAGE.search(f"{name} {source}"))
        depends = f"{fields.get('Pre-Depends', '')},{fields.get('Depends', '')}".split(",")
        yield OwningPackage(
            name=qualified if fields.get("Architecture") == "i386" else name,
            version=fields.get("Version", "").rpartition(":")[2],
            source=source,
            paths=_resolved(host, (path for path in paths if is_of_gpu_stack or "cud" in path)),
            is_of_gpu_stack=is_of_gpu_stack,
            depends=tuple(_names(clause) for clause in depends if clause.strip()),
            recommends=_names(fields.get("Recommends", "")),
            provides=_names(fields.get("Provides", "")),
            is_automatic=name in automatic,
        )


def _fields(stanza: str) -> dict[str, str]:
    return dict(re.findall(r"^([\w-]+): (.*)", stanza, re.M))


def _names(relations: str) -> tuple[str, ...]:
    """Return the names in a list such as "libcuda1 (>= 450) | libcuda.so.1:any"."""
    return tuple(re.findall(r"(?:^|[,|])\s*([\w.+-]+)", relations))


def _resolved(host: Host, paths: Iterable[str]) -> tuple[str, ...]:
    split = (posixpath.split(path.rstrip("/")) for path in paths if path.startswith("/"))
    return tuple(posixpath.join(host.real(folder), name) for folder, name in split)


def _conda(host: Host, prefix: str) -> Iterator[OwningPackage]:
    for entry in host.names(f"{prefix}/conda-meta"):
        try:
            record = codec.decode(host.read(f"{prefix}/conda-meta/{entry}", 1 << 26), _CondaRecord)
        except ValueError:
            continue  # the history, or the pins
        files = record.files if GPU_PACKAGE.search(record.name) else ()
        yield OwningPackage(
            name=record.name,
            version=record.version,
            paths=_resolved(host, (f"{prefix}/{path}" for path in files)),
            depends=tuple(_names(spec)[:1] for spec in record.depends),
        )


def _running(host: Host) -> Iterator[RunningProgram]:
    for pid in filter(str.isdecimal, host.names("/proc")):
        libraries = mapped_libraries(host, f"/proc/{pid}")
        if libraries:
            yield RunningProgram(int(pid), host.text(f"/proc/{pid}/comm").strip(), libraries)
