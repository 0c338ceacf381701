"""Edit a pixi project, in its pixi.toml or under [tool.pixi] in its pyproject.toml."""

from collections.abc import Mapping
from typing import Any

from cudafix.model.requirements import normalised
from cudafix.planning.managed.changes import Wanted
from cudafix.planning.managed.documents import drop_lines, key_of, set_entry
from cudafix.planning.managed.editor import Editor, leaves_index
from cudafix.projects.conda import split_match_spec

_CONDA = "dependencies"
_PYPI = "pypi-dependencies"

Keys = tuple[str, ...]


class PixiEditor(Editor):
    def declared(self) -> set[str]:
        names = self.names_in(self._arrays())
        for section in self._sections():
            for kind in (_CONDA, _PYPI):
                names.update(map(normalised, self.document.table(*section, kind)))
        return names

    def edit(self) -> None:
        self.require_droppable()
        changes = self.changes
        # pixi prefers a conda package to PyPI's of the same name, so one that a wheel replaces has to go.
        self._drop(_CONDA, [*changes.conda_removed, *changes.removed])
        self._drop(_PYPI, changes.dropped)
        for array in self._arrays():
            drop_lines(array, changes.dropped)
        for spec in changes.conda_specs:
            name, versions, _ = split_match_spec(spec)
            self._set_conda(name, _conda_versions(versions))
        for wanted in changes.wanted.values():
            if self._is_condas(wanted):
                self._set_conda(wanted.name, ",".join(sorted(map(str, wanted.versions), reverse=True)))
            else:
                self._set_pypi(wanted)

    def _is_condas(self, wanted: Wanted) -> bool:
        """Whether conda provides a package and goes on doing so. Its version then binds the wheels too."""
        environment = self.target.environment
        is_going = wanted.name in (*self.changes.removed, *self.changes.conda_removed)
        return bool(environment and environment.package(wanted.name, "conda")) and not is_going and not wanted.index

    def _drop(self, kind: str, names: list[str]) -> None:
        for section in self._sections():
            table = self.document.table(*section, kind)
            for key in [key for key in table if normalised(key) in names]:
                del table[key]

    def _set_conda(self, name: str, versions: str) -> None:
        sections = self._declaring(_CONDA, name)
        if sections and not versions:
            return
        for section in sections or [self._home(is_for_cuda=True)]:
            table = self.document.made_table(*section, _CONDA)
            key = key_of(table, name) or name
            if isinstance(table.get(key), dict):
                table[key]["version"] = versions
            else:
                table[key] = versions or "*"

    def _set_pypi(self, wanted: Wanted) -> None:
        self.rewrite(self._arrays(), wanted)
        sections = self._declaring(_PYPI, wanted.name)
        if not sections and not wanted.index and wanted.name in self.names_in(self._arrays()):
            return
        if wanted.index and self._has_macos:  # a platform's table outranks the general one, which macOS keeps
            sections = [section for section in sections if section[-2:] == ("target", self._platform)]
        for section in sections or [self._home(is_for_cuda=bool(wanted.index) or not wanted.is_named)]:
            table = self.document.made_table(*section, _PYPI)
            entry = table.get(key_of(table, wanted.name))
            source = wanted.index or None
            if isinstance(entry, dict) and leaves_index(wanted, entry.get("index")):
                source = ""
            set_entry(table, wanted, "index", source)

    def _declaring(self, kind: str, name: str) -> list[Keys]:
        return [section for section in self._sections() if key_of(self.document.table(*section, kind), name)]

    @property
    def _top(self) -> Keys:
        return ("tool", "pixi") if self.document.path.endswith("pyproject.toml") else ()

    @property
    def _platform(self) -> str:
        if self.target.os == "windows":
            return "win-64"
        return "linux-64" if self.target.processor == "x86_64" else f"linux-{self.target.processor}"

    @property
    def _has_macos(self) -> bool:
        platforms = [*self.document.array(*self._top, "workspace", "platforms")]
        if not self._top or self.document.table(*self._top, "project"):  # the table's former name
            platforms += self.document.array(*self._top, "project", "platforms")
        return any(str(platform).startswith("osx") for platform in platforms)

    def _features(self) -> list[Keys]:
        """Return the tables that make up the environment: its features, then the default one."""
        definition = self.document.table(*self._top, "environments").get(self.project.environment, [])
        details: Mapping[str, Any] = definition if isinstance(definition, dict) else {"features": definition}
        features = [(*self._top, "feature", str(name)) for name in details.get("features", ())]
        return features if features and details.get("no-default-feature") else [*features, self._top]

    def _sections(self) -> list[Keys]:
        """Return the features' tables, and those within them for this machine's platform."""
        targets = [self._platform, *(["win"] if self.target.os == "windows" else ["linux", "unix"])]
        sections = []
        for feature in self._features():
            sections += [feature, *((*feature, "target", target) for target in targets)]
        return sections

    def _home(self, *, is_for_cuda: bool) -> Keys:
        """Return the section that gains a new dependency."""
        feature = self._features()[0]
        return (*feature, "target", self._platform) if is_for_cuda and self._has_macos else feature

    def _arrays(self) -> list[list[Any]]:
        """Return a pyproject.toml's standard lists that belong to the environment. pixi makes each extra a feature."""
        if not self._top:
            return []
        features = self._features()
        names = {feature[-1] for feature in features if feature != self._top}
        arrays = []
        for keys, array in self.document.dependency_lists().items():
            is_main = keys == ("project", "dependencies")
            if (is_main and self._top in features) or (not is_main and keys[-1] in names):
                arrays.append(array)
        return arrays


def _conda_versions(versions: str) -> str:
    """Write a match spec's versions as a manifest does: cudnn=9.1 there is 9.1.*."""
    if versions.startswith("=") and not versions.startswith("=="):
        return f"{versions[1:].removesuffix('.*')}.*"
    return versions
