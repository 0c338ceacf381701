"""The adapter for conda, mamba and micromamba, which installs from conda-forge and a project's own channels."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from cudafix.actions.base import Executor
from cudafix.actions.packages import CondaPackages
from cudafix.execution.environments.footprint import (
    GENERATED,
    Footprint,
    files_of_conda_package,
    find_unpacked,
    has_damaged_source,
)
from cudafix.execution.managers.base import PackageManager, diff_packages, nearest
from cudafix.execution.managers.environment import EnvironmentManager
from cudafix.execution.runner import failure
from cudafix.host.portable import WINDOWS
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.requirements import normalised
from cudafix.model.secrets import without_credentials
from cudafix.model.versions import series

# Packages unpack to about three times their download, and the cache keeps both.
_UNPACKED_RATIO = 3
# What conda writes in conda-meta besides each package's record.
_OWN_FILES = ("history", "created_at", "initial-state.explicit.txt")
# Each command solves again. With the package lists that the simulation fetched, it comes to the same answer.
_SAME_LISTS = dict.fromkeys(("CONDA_LOCAL_REPODATA_TTL", "MAMBA_LOCAL_REPODATA_TTL"), "86400")


class Conda(EnvironmentManager[CondaPackages]):
    _linked: Sequence[dict[str, Any]] = ()  # the packages that the last simulation would link

    @property
    def place(self) -> str:
        return self.action.prefix

    @property
    def removes(self) -> tuple[str, ...]:
        return self.action.specs if self.action.verb == "remove" else ()

    @property
    def removed_names(self) -> tuple[str, ...]:
        """The packages in `removes`, and the Python distributions that they hold: conda's pytorch is pip's torch."""
        names = list(self.removes)
        for record in self._records(self.removes).values():
            files = "\n".join(record.get("files", ()))
            names += map(normalised, re.findall(r"site-packages/([\w.]+)-[^/\n]+-info\b", files))
        return tuple(dict.fromkeys(names))

    @property
    def creates(self) -> bool:
        return self.action.verb == "create"

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        self.require_vacant()
        before = self.installed()
        if self.removes:
            return replace(diff_packages(before, {}, self.removes), folder=self.place)
        if not self.creates and not before:
            return not_yet("It is resolved once the environment exists.", self.place)
        command = self._trial().command("--dry-run", "--json")
        result = self.runner.capture(command, owner_of=self.place)
        report = _parse_json(result.output)
        if result.problem or report.get("success") is False:
            reason = _error_messages(report) or result.errors or result.output
            self._raise_if_unavailable()
            raise failure(command, "found no solution", reason)
        actions = report.get("actions") or {}
        self._linked = actions.get("LINK", [])
        going = [row["name"] for row in actions.get("UNLINK", [])]
        preview = diff_packages({} if self.creates else before, self._linked_versions(), going)
        download = sum(row.get("size", 0) for row in actions.get("FETCH", []))
        return replace(preview, download_bytes=download, disk_bytes=download * _UNPACKED_RATIO, folder=self.place)

    def fetch(self, preview: TransactionPreview, about_to_go: Iterable[str] = ()) -> None:
        """Download and unpack the packages, whose lists of files tell what the step will overwrite."""
        if self.removes:
            return
        if self.action.verb == "reinstall":
            self._discard_damaged_copies()
        command = self._trial().command("--download-only")
        unlisted = {"CONDA_REGISTER_ENVS": "false"}  # a trial does not belong in ~/.conda/environments.txt
        self.runner.run(command, owner_of=self.place, variables=_SAME_LISTS | unlisted, may_interrupt=True)

    def outline(self, preview: TransactionPreview) -> Footprint:
        version = {**self.installed(), **self._linked_versions()}.get("python", "")
        new_and_old = (version, self.installed().get("python"))
        site_folders = [self._site_folder(python_version) for python_version in new_and_old if python_version]
        python = os.path.join(self.place, "python.exe" if WINDOWS else "bin/python")
        footprint = Footprint(self.place, list(dict.fromkeys(site_folders)), python if version else "", "conda")
        footprint.names = {*preview.names, *self.removes} & {*self.installed(), *self._linked_versions()}
        return footprint

    def footprint(self, preview: TransactionPreview) -> Footprint:
        footprint = self.outline(preview)
        site_folder = footprint.site_folders[0] if footprint.site_folders else self.place
        unpacked = self._unpacked_copies()
        with self.runner.tree(self.place) as tree:
            for row in self._linked:
                if row["name"] not in unpacked:
                    raise StepFailed(f"{self.action.tool} left no unpacked copy of {_folder_name(row)} in its cache")
                footprint.incoming |= files_of_conda_package(tree, unpacked[row["name"]], self.place, site_folder)
        footprint.edited = [os.path.join(self.place, "conda-meta", name) for name in _OWN_FILES]
        footprint.incoming |= dict.fromkeys(footprint.edited, GENERATED)
        footprint.needs_empty_folder = self.creates
        return footprint

    def _trial(self) -> CondaPackages:
        """Return the action to simulate. A dry run of `create` deletes an existing prefix, so it gets an unused one."""
        if self.creates:
            return replace(self.action, prefix=os.path.join(self.runner.scratch(self.place), "trial"))
        return self._exact

    def _linked_versions(self) -> dict[str, str]:
        return {row["name"]: f"{row['version']}={_build(row)}" for row in self._linked}

    def _site_folder(self, python: str) -> str:
        if WINDOWS:
            return os.path.join(self.place, "Lib", "site-packages")
        free_threaded = "t" if re.search(r"_cp\d+t$", python) else ""
        return f"{self.place}/lib/python{series(python.partition('=')[0])}{free_threaded}/site-packages"

    def _unpacked_copies(self) -> dict[str, str]:
        """Return the folder in the package cache of each package to be linked that has one."""
        if not self._linked:
            return {}
        caches = [self.action.offline]
        if not self.action.offline:
            info = _parse_json(self.runner.capture([self.action.tool, "info", "--json"], owner_of=self.place).output)
            caches = info.get("pkgs_dirs") or info.get("package cache") or []
        with self.runner.tree(self.place) as tree:
            return find_unpacked(tree, caches, {_folder_name(row): row for row in self._linked})

    def _discard_damaged_copies(self) -> None:
        """Delete the cache's copies that may be damaged.

        An installed file is a hard link to the cache's, so a reinstall would only link the same damage again.
        """
        unpacked = self._unpacked_copies()
        with self.runner.tree(self.place) as tree:
            for folder in unpacked.values():
                files = files_of_conda_package(tree, folder, self.place, self.place).values()
                can_be_checked = any(file.sha256 for file in files)
                has_archive = any(tree.entry(folder + ending) for ending in (".conda", ".tar.bz2"))
                can_be_replaced = has_archive or not self.action.offline
                if has_damaged_source(tree, files) or (not can_be_checked and can_be_replaced):
                    try:
                        shutil.rmtree(tree.native(folder))
                    except OSError as error:
                        raise StepFailed(f"the damaged copy {folder} cannot be removed: {error.strerror}") from None

    def execute(self, executor: Executor) -> None:
        self.runner.run(self._exact.command(), owner_of=self.place, variables=_SAME_LISTS)

    def installed(self) -> dict[str, str]:
        """Return each package's version with its build, as in "2.4.1=cuda120_py311"."""
        versions = {}
        for file_name in self.runner.host().names(f"{self.place}/conda-meta"):
            record = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.json", file_name)
            if record:
                name, version, build = record.groups()
                versions[name] = f"{version}={build}"
        return versions

    def origins(self) -> dict[str, str]:
        """Return each package's own URL: an environment may hold packages of any channel."""
        records = self._records(self.installed())
        return {name: without_credentials(record["url"]) for name, record in records.items() if record.get("url")}

    def restoring(
        self, remove: list[str], versions: Mapping[str, str], origins: Mapping[str, str]
    ) -> list[PackageManager[CondaPackages]]:
        """Return the transactions that undo a step of release 0.1.0, which kept no originals.

        Given URLs, conda does not solve, and so is not held up by the packages that are about to go.
        """
        specs = tuple(origins.get(name) or f"{name}={version}" for name, version in versions.items())
        actions = [replace(self.action, verb="remove", specs=tuple(remove))] if remove else []
        if specs:  # the former packages are in the usual cache, if anywhere
            actions.append(replace(self.action, verb="install", specs=specs, may_remove=tuple(remove), offline=""))
        return [Conda(action, self.runner) for action in actions]

    @cached_property
    def _exact(self) -> CondaPackages:
        """The action to run. A reinstall names the very build that is there, which conda-forge may never have had."""
        if self.action.verb != "reinstall" or self.action.offline:
            return self.action
        origins, installed = self.origins(), self.installed()
        # Not by its address: conda takes that for done already, and mamba does not find it.
        exact = {name: f"{address.rsplit('/', 2)[0]}::{name}={installed[name]}" for name, address in origins.items()}
        return replace(self.action, specs=tuple(exact.get(_name(spec), spec) for spec in self.action.specs))

    def _records(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Read conda-meta's records of those of these packages that are installed."""
        host = self.runner.host()
        installed = self.installed()
        records = {}
        for name in names:
            if name in installed:
                path = f"{self.place}/conda-meta/{name}-{installed[name].replace('=', '-')}.json"
                records[name] = _parse_json(host.text(path, 1 << 26))
        return records

    def _raise_if_unavailable(self) -> None:
        """Raise StepFailed if a pinned version is not on the channel at all."""
        for spec in self.action.specs:
            if not re.fullmatch(r"[\w.-]+==?[\d.]+(=.*)?", spec):
                continue
            name, version = re.split("=+", spec)[:2]
            available = self._available_versions(name)
            if available and not any(f"{other}.".startswith(f"{version}.") for other in available):
                channels = " or ".join(self.action.channels_in_order)
                raise StepFailed(f"{channels} has no {name} {version}. {nearest(version, available)}")

    def _available_versions(self, name: str) -> set[str]:
        command = [self.action.tool, "search", "--json", *self.action.channel_options, name]
        if self.action.offline:
            command.append("--offline")
        report = _parse_json(self.runner.capture(command, owner_of=self.place).output)
        rows = report.get(name) or (report.get("result") or {}).get("pkgs", [])  # conda's layout, or mamba's
        return {row["version"] for row in rows}


def _parse_json(output: str) -> dict[str, Any]:
    """Return the first JSON object in a tool's output, or an empty one."""
    try:
        found, _ = json.JSONDecoder().raw_decode(output[output.index("{") :])
    except ValueError:
        return {}
    return dict(found)


def _error_messages(report: Mapping[str, Any]) -> str:
    messages = [report.get("message", "")]
    messages += [line.get("message", "") for line in report.get("log_history", [])[:1]]
    messages += report.get("solver_problems", [])
    return "\n".join(message for message in messages if message)


def _build(row: Mapping[str, Any]) -> str:
    return str(row.get("build_string") or row.get("build"))


def _folder_name(row: Mapping[str, Any]) -> str:
    return f"{row['name']}-{row['version']}-{_build(row)}"


def _name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec)[0]
