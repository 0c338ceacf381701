"""Read a pyproject.toml: its dependencies, extras and dependency groups, with uv's and Poetry's tables."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

from msgspec import Struct, field
from packaging.requirements import Requirement

from cudafix.model.errors import UsageError
from cudafix.model.requirements import normalised
from cudafix.projects import poetry
from cudafix.projects.extras import choose_extras
from cudafix.projects.pixi import add_pixi_tables
from cudafix.projects.reading import Reading, beside, parse_requirement
from cudafix.projects.requirements_txt import read_requirements
from cudafix.projects.toml_files import Keys, TomlFile
from cudafix.projects.uv_sources import UvSettings, UvTables


class _Project(Struct, rename="kebab"):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _Include(Struct, rename="kebab"):
    include_group: str


class _Files(Struct):
    file: str | list[str] = []

    @property
    def paths(self) -> list[str]:
        return [self.file] if isinstance(self.file, str) else self.file


class _Dynamic(Struct, rename="kebab"):
    dependencies: _Files = field(default_factory=_Files)
    optional_dependencies: dict[str, _Files] = {}


class _Setuptools(Struct):
    dynamic: _Dynamic = field(default_factory=_Dynamic)


class _Tools(Struct):
    uv: UvTables = field(default_factory=UvTables)
    poetry_tables: poetry.PoetryTables = field(name="poetry", default_factory=poetry.PoetryTables)
    setuptools: _Setuptools = field(default_factory=_Setuptools)
    hatch: dict[str, Any] = {}
    pixi: dict[str, Any] = {}


class Pyproject(Struct, rename="kebab"):
    project: _Project = field(default_factory=_Project)
    dependency_groups: dict[str, list[str | _Include]] = {}
    tool: _Tools = field(default_factory=_Tools)
    build_system: dict[str, Any] = {}

    @property
    def name(self) -> str:
        return normalised(self.project.name or self.tool.poetry_tables.name)

    @property
    def dependency_files(self) -> list[str]:
        """The files that the build takes its dependencies from."""
        hook: Any = self.tool.hatch
        for key in ("metadata", "hooks", "requirements_txt", "files"):
            hook = hook.get(key) if isinstance(hook, dict) else None
        return self.tool.setuptools.dynamic.dependencies.paths or list(map(str, hook if isinstance(hook, list) else ()))

    @property
    def states_dependencies(self) -> bool:
        """Whether they are here. Otherwise setup.cfg or setup.py may have them."""
        is_static = bool(self.project.name) and "dependencies" not in self.project.dynamic
        return is_static or bool(self.dependency_files or self.tool.poetry_tables.dependencies or self.tool.pixi)


class _Entry(NamedTuple):
    text: str
    keys: Keys


def load_pyproject(reading: Reading, path: str) -> tuple[TomlFile, Pyproject]:
    toml = TomlFile(reading, path)
    return toml, toml.as_struct(Pyproject, "a pyproject.toml")


def read_pyproject(reading: Reading, toml: TomlFile, document: Pyproject, wanted: Sequence[str]) -> None:
    """Add the dependencies, with the extras and groups that are `wanted`."""
    tool, path = document.tool, toml.path
    optional = _optional_entries(document)
    offered = _offered(document, optional)
    if tool.pixi:  # its environments choose among the extras
        chosen = [name for name in add_pixi_tables(reading, toml, ("tool", "pixi"), wanted) if name in offered]
    else:
        always = [*document.project.dependencies, *tool.poetry_tables.required([])]
        chosen = choose_extras(reading, path, always, offered, wanted)
    if reading.chooses_extras and isinstance(tool.uv.default_groups, list):
        chosen += [name for name in tool.uv.default_groups if name in offered]
    reading.add_python(document.project.requires_python, toml.where(("project", "requires-python")))
    uv = UvSettings(reading, toml, tool.uv)
    uv.add_options()
    poetry.add_indexes(reading, toml, tool.poetry_tables)
    for requirement, where in list(_requirements(reading, toml, document, optional, chosen)):
        if not _add_with_poetrys_source(reading, path, tool.poetry_tables, requirement, chosen, where):
            uv.add(requirement, where, chosen)
    _add_poetry_tables(reading, toml, document, chosen)
    files = list(document.dependency_files)
    for name in chosen:
        files += tool.setuptools.dynamic.optional_dependencies.get(name, _Files()).paths
    for name in files:
        read_requirements(reading, beside(path, name))


def _optional_entries(document: Pyproject) -> dict[str, list[_Entry | _Include]]:
    """Return the entries of each extra and group. An extra and a group of one name count as one."""
    entries: dict[str, list[_Entry | _Include]] = {}
    for name, texts in document.project.optional_dependencies.items():
        entries[name] = [_Entry(text, ("project", "optional-dependencies", name)) for text in texts]
    for name, items in document.dependency_groups.items():
        group = [_Entry(item, ("dependency-groups", name)) if isinstance(item, str) else item for item in items]
        entries.setdefault(name, []).extend(group)
    for text in document.tool.uv.dev_dependencies:
        entries.setdefault("dev", []).append(_Entry(text, ("tool", "uv", "dev-dependencies")))
    return entries


def _offered(document: Pyproject, optional: dict[str, list[_Entry | _Include]]) -> dict[str, list[str]]:
    """Return the requirements of each optional part, in any of the tables that can hold one."""
    tool = document.tool
    offered: dict[str, list[str]] = {name: [] for name in tool.setuptools.dynamic.optional_dependencies}
    offered |= tool.poetry_tables.extras
    offered |= {name: list(dependencies) for name, (_, dependencies) in tool.poetry_tables.groups.items()}
    for name, entries in optional.items():
        offered[name] = [*offered.get(name, ()), *(entry.text for entry in entries if isinstance(entry, _Entry))]
    return offered


def _requirements(
    reading: Reading,
    toml: TomlFile,
    document: Pyproject,
    optional: dict[str, list[_Entry | _Include]],
    chosen: list[str],
) -> Iterator[tuple[Requirement, str]]:
    """Yield the requirements with their lines. The parts that a chosen one includes are added to `chosen`."""
    by_name = {normalised(name): name for name in optional}
    entries: list[_Entry | _Include] = [
        _Entry(text, ("project", "dependencies")) for text in document.project.dependencies
    ]
    for name in dict.fromkeys(chosen):
        entries += optional.get(name, ())

    def include(name: str) -> None:
        key = by_name.get(normalised(name))
        if key is None:
            raise UsageError(f"{toml.path} includes the extra or group {name}, which it lacks.", "Correct that name.")
        if key not in chosen:
            chosen.append(key)
            entries.extend(optional[key])

    for entry in entries:  # which grows
        if isinstance(entry, _Include):
            include(entry.include_group)
            continue
        where = toml.where(entry.keys, entry.text)
        reading.count_entry(where)
        requirement = parse_requirement(entry.text, where)
        if normalised(requirement.name) != document.name:
            yield requirement, where
            continue
        for extra in sorted(requirement.extras):  # as in all = ["demo[gpu,docs]"]
            include(extra)


def _add_with_poetrys_source(
    reading: Reading, path: str, tables: poetry.PoetryTables, requirement: Requirement, chosen: list[str], where: str
) -> bool:
    """Add a requirement of [project] for which [tool.poetry] gives a source. Return whether it does."""
    given = tables.dependencies.get(requirement.name) or tables.dependencies.get(normalised(requirement.name))
    for dependency in poetry.alternatives(given or []):
        poetry.add_from_its_source(reading, path, tables, copy(requirement), dependency, chosen, where)
    return bool(given)


def _add_poetry_tables(reading: Reading, toml: TomlFile, document: Pyproject, chosen: list[str]) -> None:
    tables = document.tool.poetry_tables
    main = tables.required(chosen)
    if document.project.dependencies:  # then Poetry's table only adds to those
        main = {name: value for name, value in main.items() if name == "python"}
    poetry.add_dependencies(reading, toml, tables, ("tool", "poetry", "dependencies"), main, chosen)
    for name, (keys, dependencies) in tables.groups.items():
        if name in chosen:
            poetry.add_dependencies(reading, toml, tables, keys, dependencies, chosen)
