"""Edit a uv project, or the members of a uv workspace."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from cudafix.model.requirements import normalised
from cudafix.planning.managed.changes import CannotEdit, Wanted
from cudafix.planning.managed.documents import Document, drop_lines, inline, key_of, line_for
from cudafix.planning.managed.editor import Editor, index_name, is_same_address, leaves_index

_MAIN = ("project", "dependencies")
_OLD_DEV = ("tool", "uv", "dev-dependencies")
_CONSTRAINTS = ("tool", "uv", "constraint-dependencies")
_OVERRIDES = ("tool", "uv", "override-dependencies")
_INDEXES = ("tool", "uv", "index")
_SOURCES = ("tool", "uv", "sources")
# PyTorch's CUDA builds do not exist for macOS, where the project goes on using the default index.
_HAS_CUDA = "sys_platform != 'darwin'"

Lists = dict[tuple[str, ...], list[Any]]


class UvEditor(Editor):
    def declared(self) -> set[str]:
        return self.names_in(array for member in self._members() for array in self._held_lists(member).values())

    def selection(self) -> list[str]:
        members = self._members()
        options = []
        if len(self.documents) > 1:
            options += [f"--package={_name_of(member)}" for member in members if _name_of(member)]
        groups = ["--no-default-groups"]
        for member in members:
            for keys in self._held_lists(member).keys() - {_MAIN}:
                kind, name = _extra_or_group(keys)
                groups.append(f"--{kind}={name}")
        options += sorted(set(groups), reverse=True)
        if not any(_name_of(member) in self.changes.installed.versions for member in members):
            options.append("--no-install-workspace")
        return options

    def edit(self) -> None:
        declared = self.declared()
        indirect = self.changes.installed.needed_by(declared)
        home = self._home()
        for name in self.changes.still_required(declared):
            comment = "left out, as it shares its files with the GPU's build"
            self.document.append_line(_OVERRIDES, f"{name}; sys_platform == 'never'", comment)
        arrays = [array for document in self.documents for array in self._open_lists(document).values()]
        for array in arrays:
            drop_lines(array, self.changes.dropped)
        limits = [self.document.array(*_CONSTRAINTS), self.document.array(*_OVERRIDES)]
        for wanted in self.changes.wanted.values():
            self._require_no_choice(wanted)
            self.rewrite([*arrays, *limits], wanted)
            # uv applies a source only to a direct dependency.
            is_limit = wanted.name in indirect and not (wanted.index or wanted.is_named or wanted.requirement.extras)
            if wanted.name not in declared and not is_limit:
                home.append_line(_MAIN, line_for(wanted), wanted.why)
            elif wanted.name not in declared and wanted.versions and wanted.name not in self.names_in(limits):
                self.document.append_line(_CONSTRAINTS, line_for(wanted), wanted.why)
            self._set_source(wanted)

    def _members(self) -> list[Document]:
        """Return the projects of the workspace whose dependencies the environment holds."""
        held = [each for each in self.documents[1:] if self._is_member_held(each)]
        return [self.document, *held]

    def _is_member_held(self, member: Document) -> bool:
        return _name_of(member) in self.changes.installed.versions or self.is_held(member.array(*_MAIN))

    def _home(self) -> Document:
        """Return the project that gains new dependencies: the one that has a changed package, or else the first."""
        projects = [member for member in self._members() if _name_of(member)]
        if not projects:
            raise CannotEdit(f"{self.document.path} has no [project] table")
        changed = {*self.changes.wanted, *self.changes.removed}
        home = next((each for each in projects if changed & self.names_in([each.array(*_MAIN)])), projects[0])
        if "dependencies" in home.array("project", "dynamic"):
            raise CannotEdit(f"the dependencies of {home.path} are dynamic")
        return home

    def _conflicting(self) -> set[tuple[str, str]]:
        """Return the extras and groups that the project declares as alternatives to each other."""
        found: set[tuple[str, str]] = set()
        for alternatives in self.document.array("tool", "uv", "conflicts"):
            for choice in alternatives:
                found.update((kind, str(choice[kind])) for kind in ("extra", "group") if kind in choice)
        return found

    def _open_lists(self, document: Document) -> Lists:
        """Return the lists of requirements that are locked together."""
        lists = document.dependency_lists() | {_OLD_DEV: document.array(*_OLD_DEV)}
        conflicting = self._conflicting()
        return {keys: array for keys, array in lists.items() if _extra_or_group(keys) not in conflicting}

    def _held_lists(self, document: Document) -> Lists:
        lists = self._open_lists(document)
        return {keys: array for keys, array in lists.items() if keys == _MAIN or self.is_held(array)}

    def _require_no_choice(self, wanted: Wanted) -> None:
        """Refuse a package whose build the project chooses by extra: which to sync is the user's decision."""
        for document in self.documents:
            closed = document.dependency_lists().keys() - self._open_lists(document).keys()
            choices = sorted(keys[-1] for keys in closed if wanted.name in self.names_in([document.array(*keys)]))
            if choices:
                raise CannotEdit(f"the project chooses its {wanted.name} by extra or group ({', '.join(choices)})")

    def _set_source(self, wanted: Wanted) -> None:
        """Point a package at its index. A member's own source outranks the workspace's."""
        with_source = [each for each in self.documents if key_of(each.table(*_SOURCES), wanted.name)]
        for document in with_source:
            self._change_source(document, wanted)
        if wanted.index and self.document not in with_source:
            source = {"index": self._index(self.document, wanted.index), "marker": _HAS_CUDA}
            self.document.made_table(*_SOURCES)[wanted.name] = inline(source)

    def _change_source(self, document: Document, wanted: Wanted) -> None:
        sources = document.table(*_SOURCES)
        key = key_of(sources, wanted.name)
        entries = sources[key] if isinstance(sources[key], list) else [sources[key]]
        here = [entry for entry in entries if self.applies(entry.get("marker"))]
        if wanted.versions and any("index" not in entry for entry in here):
            raise CannotEdit(f"the project takes {wanted.name} from a path, an address or git")
        if wanted.index and not here:
            marker = "sys_platform == 'win32'" if self.target.os == "windows" else "sys_platform == 'linux'"
            array = tomlkit.array()
            array.extend(map(inline, [*entries, {"index": self._index(document, wanted.index), "marker": marker}]))
            sources[key] = array.multiline(True)
        for entry in here:
            address = self._address_of(entry.get("index"))
            if wanted.index and not is_same_address(address, wanted.index):
                entry["index"] = self._index(document, wanted.index)
            elif leaves_index(wanted, address) and len(entries) > 1:
                entries.remove(entry)
            elif leaves_index(wanted, address):
                del sources[key]

    def _address_of(self, name: object) -> str:
        indexes: list[Mapping[str, Any]] = [index for each in self.documents for index in each.array(*_INDEXES)]
        return next((str(index.get("url")) for index in indexes if index.get("name") == name), "")

    def _index(self, document: Document, address: str) -> str:
        """Return the name of the index at an address, having added it as one that serves only what names it."""
        indexes = document.array(*_INDEXES)
        for index in indexes:
            if is_same_address(index.get("url"), address) and index.get("name"):
                return str(index["name"])
        name = index_name(address, (index.get("name") for index in indexes))
        document.append_table(_INDEXES, {"name": name, "url": address, "explicit": True})
        return name


def _name_of(document: Document) -> str:
    return normalised(str(document.table("project").get("name", "")))


def _extra_or_group(keys: tuple[str, ...]) -> tuple[str, str]:
    if keys == _OLD_DEV:
        return "group", "dev"
    if keys == _MAIN:
        return "", ""
    return "extra" if keys[0] == "project" else "group", keys[-1]
