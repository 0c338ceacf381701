"""What all lock files share: a graph of exact packages, from which each platform takes its own."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from cudafix.model.errors import UsageError
from cudafix.projects.platforms import EVERYWHERE, Platforms, marker_of, platforms_of, without_extras
from cudafix.projects.reading import Reading, parse_marker, parse_requirement
from cudafix.projects.specs import Spec


class Edge(NamedTuple):
    """A dependency on one of the lock's packages."""

    position: int
    marker: str = ""
    extras: Sequence[str] = ()


class LockedPackage(Struct, kw_only=True):
    name: str
    version: str
    where: str
    index_url: str = ""
    target: str = ""  # its path or address, if it is not from an index
    editable: bool = False
    is_virtual: bool = False  # it has dependencies, and is not installed itself
    files: Sequence[str] = ()  # the names or addresses of its wheels and its source archive
    hashes: Sequence[str] = ()
    marker: str = ""
    edges: dict[str, list[Edge]] = {}  # by the extra or group that adds them, and under "" those that it always has


class Lock(Struct, kw_only=True):
    path: str
    python: str  # a version specifier
    python_where: str
    packages: Sequence[LockedPackage]
    roots: Sequence[Edge]
    extras: Collection[str] = ()  # those that hold in markers


def add_lock(reading: Reading, lock: Lock) -> None:
    """Add each package that the roots lead to, with a marker for where they do."""
    if not lock.packages:
        raise UsageError(f"{lock.path} is a lock file with no packages.", "Have its tool write the lock again.")
    reading.add_python(lock.python, lock.python_where)
    pythons = SpecifierSet(lock.python)
    possible = frozenset(
        platform for platform in EVERYWHERE if f"3.{platform.minor}.99" in pythons or f"3.{platform.minor}" in pythons
    )
    reached = _reached(lock, possible)
    if reading.contents.kind == "requirements":
        reading.contents.kind = "lock"
    for position, package in enumerate(lock.packages):
        platforms = reached.get((position, ""))
        if not platforms or package.is_virtual:
            continue
        where, marker = package.where, marker_of(platforms, possible)
        reading.count_entry(where)
        if package.target:
            target, editable = package.target, package.editable
            reading.add_source(target, lock.path, where, package.name, marker=marker, editable=editable, is_read=True)
            continue
        requirement = parse_requirement(f"{package.name}=={package.version}", where)
        requirement.marker = parse_marker(marker, where)
        hashes = [digest for digest in package.hashes if re.fullmatch(r"sha(256|384|512):\w+", digest, re.ASCII)]
        if len(hashes) < len(package.files):  # the installer might pick a file that has none
            hashes = []
        reading.add_requirement(requirement, lock.path, where, hashes=hashes, index=package.index_url, is_locked=True)
        _rule_out_pythons(reading, package, platforms)


def _reached(lock: Lock, possible: Platforms) -> dict[tuple[int, str], Platforms]:
    """Return where each package, and each of its extras, is needed."""
    known: dict[str, Platforms] = {}

    def holding(marker: str, where: str) -> Platforms:
        if marker not in known:
            known[marker] = platforms_of(parse_marker(without_extras(marker, lock.extras), where), where)
        return known[marker]

    reached: dict[tuple[int, str], Platforms] = {}
    waiting = [(edge, possible) for edge in lock.roots]
    while waiting:
        edge, platforms = waiting.pop()
        package = lock.packages[edge.position]
        platforms &= holding(edge.marker, package.where) & holding(package.marker, package.where)
        for extra in ("", *edge.extras):
            before = reached.get((edge.position, extra), frozenset())
            if platforms - before:
                reached[edge.position, extra] = before | platforms
                waiting += [(onward, platforms - before) for onward in package.edges.get(extra, ())]
    return reached


def _rule_out_pythons(reading: Reading, package: LockedPackage, platforms: Platforms) -> None:
    """Keep the plan from the Pythons that a package has no file for, which the lock's own range often includes."""
    tags = [re.search(r"-cp3(\d+)-cp3\d+\w?-[^-]+\.whl$", name) for name in package.files]
    if not tags or not all(tags):
        return
    built = {int(tag[1]) for tag in tags if tag}
    needed = {platform.minor for platform in platforms if platform.processor == "x86_64"}
    lacking = sorted(needed - built)
    ruled_out = {origin.spec.versions for origin in reading.contents.specs if origin.spec.name == "python"}
    for minor in lacking if needed & built else ():
        if f"!=3.{minor}.*" not in ruled_out:
            reading.add_spec(Spec("python", f"!=3.{minor}.*"), package.where)
