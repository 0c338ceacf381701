"""List the installed packages, and the libraries that each owns."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from cudafix.host.machine import Host
from cudafix.model.patterns import regex
from cudafix.model.requirements import normalised
from cudafix.model.snapshot import Package, PythonEnvironment
from cudafix.probes.system_packages import GPU_PACKAGE, gpu_libraries, probe_system_packages

_LONGEST_PATH = 4096
_METADATA_FOLDER = regex(r"([\w.]+?)-(\d[^-]*?)(?:-py[\d.]+)?\.(dist|egg)-info")


def probe_packages(host: Host, python: PythonEnvironment | None) -> list[Package]:
    found = probe_system_packages(host)
    if python:
        found += python_packages(host, python)
    return found


def python_packages(host: Host, python: PythonEnvironment) -> list[Package]:
    return [*_wheels(host, python.site_folders), *_conda(host, python.prefix)]


def distributions(host: Host, folder: str) -> Iterator[tuple[str, str, str]]:
    """Yield the name, version and metadata folder of each distribution, from the folder's listing alone."""
    for entry in host.names(folder):
        if entry.endswith("-info") and (found := _METADATA_FOLDER.fullmatch(entry)):
            yield normalised(found[1]), found[2], f"{folder}/{entry}"


def declared_requirements(host: Host, metadata: str) -> tuple[str, ...]:
    """Return the Requires-Dist lines of the distribution with this metadata folder."""
    headers = host.text(f"{metadata}/METADATA", 1 << 17).replace("\r\n", "\n").partition("\n\n")[0]
    return tuple(re.findall(r"\nRequires-Dist: *(.*)", f"\n{headers}"))


def _wheels(host: Host, folders: Sequence[str]) -> Iterator[Package]:
    for folder in folders:
        location = host.real(folder)
        for name, version, metadata in distributions(host, folder):
            requires = declared_requirements(host, metadata)
            libraries = dict(_shared_objects(host.read(f"{metadata}/RECORD", 1 << 25)))
            yield Package(
                manager="pip",
                name=name,
                version=version.replace("_", "+"),
                location=location,
                files=tuple(posixpath.normpath(f"{location}/{path}") for path in libraries),
                requires=requires,
                sizes=tuple(libraries.values()),
            )


def _shared_objects(record: bytes) -> Iterator[tuple[str, int]]:
    """Yield the path and size of each shared library in a RECORD file.

    A framework's has tens of thousands of lines, so they are not split one by one.
    """
    for found in re.finditer(rb"\.so((?:\.\d+)*),(?:[\w=-]*,(\d{1,15}))?", record):
        earliest = max(0, found.start() - _LONGEST_PATH)
        start = record.rfind(b"\n", earliest, found.start()) + 1
        if start or not earliest:
            yield record[start : found.end(1)].decode(errors="surrogateescape"), int(found[2] or 0)


def _conda(host: Host, prefix: str) -> Iterator[Package]:
    location = host.real(prefix)
    for entry in host.names(f"{prefix}/conda-meta"):
        if found := re.fullmatch(r"(.+)-([^-]+)-[^-]+\.json", entry):
            paths = []
            if GPU_PACKAGE.search(found[1]):
                paths = re.findall(r'"([^"/][^"]*\.so[.\d]*)"', host.text(f"{prefix}/conda-meta/{entry}", 1 << 25))
            files = gpu_libraries(host, [f"{location}/{path}" for path in paths])
            yield Package(manager="conda", name=found[1], version=found[2], location=location, files=files)
