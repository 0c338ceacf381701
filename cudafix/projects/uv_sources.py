"""Read [tool.uv] of a pyproject.toml: where each package comes from, and the bounds on all of them."""

import posixpath
from copy import copy
from fnmatch import fnmatchcase

from msgspec import Struct
from packaging.requirements import Requirement

from cudafix.model.errors import UsageError
from cudafix.model.requirements import normalised
from cudafix.projects.reading import (
    Reading,
    all_of,
    beside,
    for_extras,
    git_address,
    none_of,
    parse_marker,
    parse_requirement,
)
from cudafix.projects.toml_files import TomlFile

_UV = ("tool", "uv")


class UvSource(Struct):
    index: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    url: str = ""
    path: str = ""
    editable: bool = False
    workspace: bool = False
    marker: str = ""
    extra: str = ""
    group: str = ""

    @property
    def target(self) -> str:
        """Its path or its address. Empty if it comes from an index."""
        if self.git:
            return git_address(self.git, self.rev or self.tag or self.branch, self.subdirectory)
        if self.url and self.subdirectory:
            return f"{self.url}#subdirectory={self.subdirectory}"
        return self.url or self.path


class _Index(Struct):
    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False
    format: str = "simple"


class _Workspace(Struct):
    members: list[str] = []


class UvTables(Struct, rename="kebab"):
    sources: dict[str, UvSource | list[UvSource]] = {}
    index: list[_Index] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    prerelease: str = ""
    constraint_dependencies: list[str] = []
    override_dependencies: list[str | dict[str, object]] = []
    dev_dependencies: list[str] = []
    default_groups: list[str] | str = []
    workspace: _Workspace | None = None


class UvSettings:
    """Adds a project's requirements as uv would take them."""

    def __init__(self, reading: Reading, toml: TomlFile, tables: UvTables) -> None:
        self._reading, self._toml, self._tables = reading, toml, tables
        self._sources = {normalised(name): source for name, source in tables.sources.items()}

    def add_options(self) -> None:
        reading, toml, tables = self._reading, self._toml, self._tables
        options = [("--index-url", tables.index_url, toml.where((*_UV, "index-url")))] if tables.index_url else []
        for position, index in enumerate(tables.index):
            where = toml.where((*_UV, "index", str(position), "url"), index.url)
            if index.default:
                options.insert(0, ("--index-url", index.url, where))
            elif not index.explicit:
                options.append(("--find-links" if index.format == "flat" else "--extra-index-url", index.url, where))
        for key, addresses in (("extra-index-url", tables.extra_index_url), ("find-links", tables.find_links)):
            options += [(f"--{key}", address, toml.where((*_UV, key), address)) for address in addresses]
        if tables.prerelease == "allow":
            options.append(("--pre", "", toml.where((*_UV, "prerelease"))))
        for name, value, where in options:
            reading.count_entry(where)
            reading.contents.options.add(name, value, toml.path, where)
        for text in tables.constraint_dependencies:
            where = toml.where((*_UV, "constraint-dependencies"), text)
            reading.count_entry(where)
            reading.add_constraint(parse_requirement(text, where), where)
        if tables.override_dependencies:
            where = toml.where((*_UV, "override-dependencies"))
            reading.note(f"{where} overrides what packages require, which the plan does not. Its uv.lock would.")

    def add(self, requirement: Requirement, where: str, chosen: list[str]) -> None:
        """Add a requirement once for each of its sources, and once for wherever none of them applies."""
        given = self._sources.get(normalised(requirement.name), [])
        sources = given if isinstance(given, list) else [given]
        sources = [source for source in sources if (source.extra or source.group) in ("", *chosen)]
        for source in sources:
            self._add_from(source, requirement, where, chosen)
        if not sources or all(source.marker for source in sources):
            elsewhere = none_of([source.marker for source in sources], chosen, where)
            if elsewhere is not None:
                self._add_from(UvSource(marker=elsewhere), requirement, where, chosen)

    def _add_from(self, source: UvSource, requirement: Requirement, where: str, chosen: list[str]) -> None:
        reading, path = self._reading, self._toml.path
        marker = for_extras(all_of(str(requirement.marker or ""), source.marker), chosen, where)
        if marker is None:
            return
        name, extras = requirement.name, requirement.extras
        target = self._member(name, where) if source.workspace else source.target
        if target:
            editable = source.editable or source.workspace
            reading.add_source(target, path, where, name, extras=extras, marker=marker, editable=editable)
            return
        requirement = copy(requirement)
        requirement.marker = parse_marker(marker, where)
        reading.add_requirement(requirement, path, where, index=self._index_named(source.index, where))

    def _index_named(self, name: str, where: str) -> str:
        for index in self._tables.index:
            if not name or index.name != name:
                continue
            if index.format == "flat":  # pip takes a page of files only beside an index
                self._reading.contents.options.add("--find-links", index.url, self._toml.path, where)
                self._reading.note(f"{where} names a page of files, which the plan searches beside the index.")
                return ""
            return index.url
        if name:
            raise UsageError(
                f"{where} comes from the index {name}, which the file lacks.", "Add it as [[tool.uv.index]]."
            )
        return ""

    def _member(self, name: str, where: str) -> str:
        """Return the folder of the workspace's member of that name."""
        patterns = self._tables.workspace.members if self._tables.workspace else []
        for pattern in patterns:
            parent, last = posixpath.split(pattern.rstrip("/"))
            for entry in self._reading.disk.names(beside(self._toml.path, parent or ".")) or ():
                folder = posixpath.join(parent, entry)
                path = beside(self._toml.path, f"{folder}/pyproject.toml")
                if not fnmatchcase(entry, last) or not self._reading.files.exists(path):
                    continue
                project = TomlFile(self._reading, path).data.get("project")
                if isinstance(project, dict) and normalised(str(project.get("name"))) == normalised(name):
                    return folder
        hint = "Give -r the workspace's top folder, or its uv.lock."
        raise UsageError(f"{where} takes {name} from a workspace, where this file lists no such member.", hint)
