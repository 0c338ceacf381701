"""Edit a Poetry project, whose dependencies are in [project] or in Poetry's own tables."""

from typing import Any

from cudafix.model.requirements import normalised
from cudafix.planning.managed.changes import Wanted
from cudafix.planning.managed.documents import Table, drop_lines, key_of, line_for, set_entry
from cudafix.planning.managed.editor import Editor, index_name, is_same_address, leaves_index

_MAIN = ("project", "dependencies")
_OWN_MAIN = ("tool", "poetry", "dependencies")
_SOURCES = ("tool", "poetry", "source")


class PoetryEditor(Editor):
    def declared(self) -> set[str]:
        names = self._groups()["main"]
        for group in (*self._held(self._groups()).values(), *self._held(self._extras()).values()):
            names |= group
        return names

    def selection(self) -> list[str]:
        options = [f"--only={','.join(sorted({'main', *self._held(self._groups())}))}"]
        options += [f"--extras={name}" for name in self._held(self._extras())]
        name = self.document.table("project").get("name") or self.document.table("tool", "poetry").get("name", "")
        if normalised(str(name)) not in self.changes.installed.versions:
            options.append("--no-root")
        return options

    def edit(self) -> None:
        self.require_droppable()
        declared = self.declared()
        arrays = list(self.document.dependency_lists().values())
        for array in arrays:
            drop_lines(array, self.changes.dropped)
        for table in self._tables().values():
            for key in [key for key in table if normalised(key) in self.changes.dropped]:
                del table[key]
        for wanted in self.changes.wanted.values():
            self.rewrite(arrays, wanted)
            if wanted.name not in declared and self._is_standard:
                self.document.append_line(_MAIN, line_for(wanted), wanted.why)
            self._set_entries(wanted, is_new=wanted.name not in declared)

    @property
    def _is_standard(self) -> bool:
        """Whether [project] lists the dependencies. Poetry's own table then only adds details, such as a source."""
        return "dependencies" in self.document.table("project")

    def _set_entries(self, wanted: Wanted, *, is_new: bool) -> None:
        groups = [group for group, table in self._tables().items() if key_of(table, wanted.name)]
        listing = [group for group, array in self._arrays() if wanted.name in self.names_in([array])]
        if wanted.index:
            groups += listing
        if is_new and not self._is_standard:
            groups.append("main")
        for group in dict.fromkeys(groups):
            keys = self._keys_of(group)
            entry = self.document.table(*keys).get(key_of(self.document.table(*keys), wanted.name))
            has_own_versions = isinstance(entry, str) or (isinstance(entry, dict) and "version" in entry)
            source = self._source_for(wanted, entry)
            has_versions = has_own_versions or group not in listing
            set_entry(self.document.made_table(*keys), wanted, "source", source, has_versions=has_versions)

    def _source_for(self, wanted: Wanted, entry: object) -> str | None:
        """Return the name of a package's source, having added that as an explicit one. None leaves it as it is."""
        sources = self.document.array(*_SOURCES)
        if not wanted.index:
            present = entry.get("source") if isinstance(entry, dict) else None
            addresses = [source.get("url") for source in sources if source.get("name") == present]
            return "" if any(leaves_index(wanted, address) for address in addresses) else None
        for source in sources:
            if is_same_address(source.get("url"), wanted.index):
                return str(source.get("name"))
        name = index_name(wanted.index, (source.get("name") for source in sources))
        self.document.append_table(_SOURCES, {"name": name, "url": wanted.index, "priority": "explicit"})
        return name

    def _keys_of(self, group: str) -> tuple[str, ...]:
        if group == "main":
            return _OWN_MAIN
        if group == "dev" and self.document.table("tool", "poetry", "dev-dependencies"):
            return ("tool", "poetry", "dev-dependencies")
        return ("tool", "poetry", "group", group, "dependencies")

    def _tables(self) -> dict[str, Table]:
        """Return Poetry's own tables of dependencies, by group."""
        groups = ["main", "dev", *self.document.table("tool", "poetry", "group")]
        return {group: self.document.table(*self._keys_of(group)) for group in groups}

    def _arrays(self) -> list[tuple[str, list[Any]]]:
        """Return the standard lists of dependencies, each with its group. Extras belong to the main one."""
        lists = self.document.dependency_lists().items()
        return [("main" if keys[0] == "project" else keys[-1], array) for keys, array in lists]

    def _groups(self) -> dict[str, set[str]]:
        """Return the names in each group, without those that only an extra brings."""
        groups: dict[str, set[str]] = {}
        for group, table in self._tables().items():
            required = [key for key, entry in table.items() if key != "python" and self._is_required(entry)]
            groups[group] = set(map(normalised, required))
        if self._is_standard:
            groups["main"] = self.names_in([self.document.array(*_MAIN)])
        for group in self.document.table("dependency-groups"):
            groups.setdefault(group, set()).update(self.names_in([self.document.array("dependency-groups", group)]))
        return groups

    def _is_required(self, entry: object) -> bool:
        return not isinstance(entry, dict) or (not entry.get("optional") and self.applies(entry.get("markers")))

    def _extras(self) -> dict[str, set[str]]:
        extras = {}
        for parent in (("project", "optional-dependencies"), ("tool", "poetry", "extras")):
            for name in self.document.table(*parent):
                extras[name] = self.names_in([self.document.array(*parent, name)])
        return extras

    def _held(self, groups: dict[str, set[str]]) -> dict[str, set[str]]:
        """Return the groups or extras of which the environment holds every package."""
        installed = self.changes.installed.versions.keys()
        return {name: names for name, names in groups.items() if names and names <= installed}
