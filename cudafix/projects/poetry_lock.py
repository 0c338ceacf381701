"""Read a poetry.lock."""

import re
from collections.abc import Sequence

from msgspec import Struct, field

from cudafix.model.requirements import name_of, normalised
from cudafix.projects.extras import choose_extras
from cudafix.projects.installed import admits
from cudafix.projects.locks import Edge, Lock, LockedPackage, add_lock
from cudafix.projects.poetry import Dependencies, alternatives, specifier_of
from cudafix.projects.pyproject import load_pyproject
from cudafix.projects.reading import Reading, beside, for_extras, git_address
from cudafix.projects.toml_files import TomlFile


class _File(Struct):
    file: str = ""
    hash: str = ""


class _Source(Struct):
    type: str = ""
    url: str = ""
    reference: str = ""
    resolved_reference: str = ""
    subdirectory: str = ""


class _Package(Struct):
    name: str
    version: str
    optional: bool = False
    category: str = "main"  # before Poetry 1.5
    groups: list[str] | None = None  # from Poetry 2, with the markers
    markers: str | dict[str, str] = ""
    develop: bool = False
    files: list[_File] = []
    source: _Source = field(default_factory=_Source)
    dependencies: Dependencies = {}
    extras: dict[str, list[str]] = {}


class _Metadata(Struct, rename="kebab"):
    python_versions: str = "*"
    files: dict[str, list[_File]] = {}  # before Poetry 1.3


class _PoetryLock(Struct):
    package: list[_Package] = []
    extras: dict[str, list[str]] = {}
    metadata: _Metadata = field(default_factory=_Metadata)


def read_poetry_lock(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    toml = TomlFile(reading, path, is_lock=True)
    document = toml.as_struct(_PoetryLock, "a poetry.lock")
    packages = [_locked(toml, document, position) for position in range(len(document.package))]
    offered = dict(document.extras)
    always = []
    for package in document.package:
        for group in package.groups or [package.category]:
            if group != "main":
                offered.setdefault(group, []).append(package.name)
            elif not package.optional:
                always.append(package.name)
    chosen = choose_extras(reading, path, always, offered, wanted)
    if all(package.groups is not None for package in document.package):
        roots = _of_groups(document, ["main", *chosen])
        ruled_out = _sources_of_other_extras(reading, path, chosen)
        roots = [edge for edge in roots if _name_and_index(packages[edge.position]) not in ruled_out]
    else:
        roots = _Graph(document, packages).roots(reading, path, chosen)
    where = toml.where(("metadata", "python-versions"))
    python = specifier_of(document.metadata.python_versions, where)
    add_lock(reading, Lock(path=path, python=python, python_where=where, packages=packages, roots=roots, extras=chosen))


def _locked(toml: TomlFile, document: _PoetryLock, position: int) -> LockedPackage:
    package = document.package[position]
    source = package.source
    target = source.url if source.type in ("directory", "file", "url") else ""
    if source.type == "git":
        target = git_address(source.url, source.resolved_reference or source.reference, source.subdirectory)
    files = package.files or document.metadata.files.get(package.name, [])
    return LockedPackage(
        name=package.name,
        version=package.version,
        where=toml.where(("package", str(position), "name")),
        index_url="" if target else source.url,
        target=target,
        editable=package.develop,
        files=[file.file for file in files],
        hashes=[file.hash for file in files],
    )


def _of_groups(document: _PoetryLock, groups: Sequence[str]) -> list[Edge]:
    """Return the packages of some groups, from a lock that gives each package its own groups and markers."""
    edges = []
    for position, package in enumerate(document.package):
        for group in set(groups) & set(package.groups or ()):
            marker = package.markers if isinstance(package.markers, str) else package.markers.get(group, "")
            is_left_out = package.optional and "extra" not in marker and len(groups) == 1
            if not is_left_out:
                edges.append(Edge(position, marker))
    return edges


def _name_and_index(package: LockedPackage) -> tuple[str, str]:
    return normalised(package.name), package.index_url.rstrip("/")


def _sources_of_other_extras(reading: Reading, path: str, chosen: Sequence[str]) -> set[tuple[str, str]]:
    """Return each package and index that only another extra takes, from the pyproject.toml beside the lock.

    Where an extra chooses a build of torch, Poetry locks all the builds under one marker.
    """
    manifest = beside(path, "pyproject.toml")
    if not reading.files.exists(manifest):
        return set()
    tables = load_pyproject(reading, manifest)[1].tool.poetry_tables
    ruled_out: set[tuple[str, str]] = set()
    for name, value in tables.dependencies.items():
        taken, left = set(), set()
        for dependency in alternatives(value):
            index = tables.index_named(dependency.source, manifest).rstrip("/")
            if for_extras(dependency.markers, chosen, manifest) is None:
                left.add(index)
            else:
                taken.add(index)
        if taken:
            ruled_out |= {(normalised(name), index) for index in left - taken if index}
    return ruled_out


class _Graph:
    """The dependencies in a lock of Poetry 1, which has markers only on those."""

    def __init__(self, document: _PoetryLock, packages: Sequence[LockedPackage]) -> None:
        self._document, self._packages = document, packages
        self._by_name: dict[str, list[int]] = {}
        for position, locked in enumerate(packages):
            self._by_name.setdefault(normalised(locked.name), []).append(position)
        for package, locked in zip(document.package, packages, strict=True):
            locked.edges = {"": self._edges(package.dependencies, locked.where, optional=False)}
            for extra, requirements in package.extras.items():
                names = set(map(name_of, requirements))
                added = {name: value for name, value in package.dependencies.items() if name_of(name) in names}
                locked.edges[extra] = self._edges(added, locked.where, optional=True)

    def roots(self, reading: Reading, path: str, chosen: list[str]) -> list[Edge]:
        """Return what the pyproject.toml beside the lock asks for. Without one, what no package depends on."""
        manifest = beside(path, "pyproject.toml")
        if reading.files.exists(manifest):
            tables = load_pyproject(reading, manifest)[1].tool.poetry_tables
            dependencies = tables.required(chosen)
            for name in chosen:
                dependencies |= tables.groups.get(name, ((), {}))[1]
            edges = self._edges(dependencies, manifest, optional=True)
            if edges:
                return edges
        needed = {edge.position for package in self._packages for edge in package.edges[""]}
        added = {name_of(name) for extra in chosen for name in self._document.extras.get(extra, ())}
        edges = []
        for position, package in enumerate(self._document.package):
            is_wanted = package.category in ("main", *chosen) and not package.optional
            if name_of(package.name) in added or (is_wanted and position not in needed):
                edges.append(Edge(position))
        return edges

    def _edges(self, dependencies: Dependencies, where: str, *, optional: bool) -> list[Edge]:
        edges = []
        for name, value in dependencies.items():
            positions = self._by_name.get(normalised(name), [])
            for dependency in alternatives(value):
                if not positions or (dependency.optional and not optional):
                    continue
                fitting = positions
                if len(positions) > 1:
                    versions = specifier_of(dependency.version, where)
                    fitting = [each for each in positions if admits(versions, self._packages[each].version)]
                # The extra that the marker names is the one that this edge is filed under.
                marker = re.sub(r"""extra == ["'][^"']*["']""", 'os_name != ""', dependency.marker(where))
                edges.append(Edge((fitting or positions)[-1], marker, dependency.extras))
        return edges
