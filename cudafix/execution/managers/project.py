"""The adapters for a project's own tool: uv, Poetry or pixi.

A project changes in two parts of one transaction. `Locking` edits the manifests and locks. `Syncing` then installs
into a throwaway environment, which downloads everything and shows what will be written, and then into the real one.
"""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property

from packaging.requirements import Requirement

from cudafix.actions.base import Executor
from cudafix.actions.projects import SyncProject
from cudafix.execution.dependencies.installed import read_installed
from cudafix.execution.dependencies.resolving import newly_unmet
from cudafix.execution.environments.footprint import GENERATED, Footprint, files_of_packages
from cudafix.execution.environments.manifest import InstalledPackage
from cudafix.execution.environments.records import installed_packages
from cudafix.execution.managers.environment import EnvironmentManager
from cudafix.execution.managers.project_tools import DRIVERS
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.managed import Locked
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.requirements import StepScope, describe_bounds, normalised
from cudafix.probes.python import describe
from cudafix.projects.installed import InstalledSet, admits


class _ProjectManager(EnvironmentManager[SyncProject]):
    def __init__(self, action: SyncProject, runner: CommandRunner) -> None:
        super().__init__(action, runner)
        self.driver = DRIVERS[action.project.tool](action, runner)
        self._failure: StepFailed | None = None

    @property
    def place(self) -> str:
        return self.action.prefix

    @cached_property
    def site_folders(self) -> list[str]:
        python = describe(self.runner.host(), self.action.python, "")
        if not python:
            raise StepFailed(f"{self.action.python} is not a Python interpreter")
        return [folder for folder in python.site_folders if folder.startswith(self.place + os.sep)]

    def outline(self, preview: TransactionPreview) -> Footprint:
        footprint = Footprint(self.place, self.site_folders, self.action.python, names=set(preview.names))
        footprint.scripts = os.path.dirname(self.action.python)
        footprint.edited = [os.path.join(self.place, name) for name in self.driver.own_files]
        footprint.incoming = dict.fromkeys(footprint.edited, GENERATED)
        return footprint

    def execute(self, executor: Executor) -> None:
        """Make the change. A failure waits for `raise_failure`, so that all that the tool did is listed first."""
        try:
            self.change(executor)
        except StepFailed as error:
            self._failure = error

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def change(self, executor: Executor) -> None:
        raise NotImplementedError


class Locking(_ProjectManager):
    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        """Only the tool can tell more, and locking may run the project's code."""
        return not_yet("It is locked when it runs. If that fails, the project's files are put back.", self.place)

    def footprint(self, preview: TransactionPreview) -> Footprint:
        footprint = self.outline(preview)
        lock = self.runner.host().real(self.action.project.lock)
        footprint.edited.append(lock)
        footprint.incoming[lock] = GENERATED
        footprint.keeps_everything = self.driver.installs_to_lock
        return footprint

    def change(self, executor: Executor) -> None:
        for edit in self.action.edits:
            edit.apply(executor)
        self.driver.lock()


class Syncing(_ProjectManager):
    def __init__(self, action: SyncProject, runner: CommandRunner, formerly_locked: Locked) -> None:
        super().__init__(action, runner)
        self._formerly_locked = formerly_locked
        self._going: list[str] = []
        self._trial = ""
        self._coming: list[InstalledPackage] = []

    def prepare(self) -> TransactionPreview:
        locked, installed = self.driver.locked(), self._installed_set()
        self._going = self._to_remove(locked, installed)
        wanted = {normalised(Requirement(line).name) for line in self.action.requirements}
        unchanged = {
            name: version
            for name, version in installed.versions.items()
            if locked.get(name) == {version} and name not in wanted and name not in self._going
        }
        self._trial = self.driver.stage(unchanged, self._relative(self.site_folders))
        present = {(each.name, os.path.basename(each.metadata)) for each in self._packages(self.place)}
        for package in self._packages(self._trial):
            if (package.name, os.path.basename(package.metadata)) not in present or package.name in self._going:
                self._coming.append(package)
        return TransactionPreview(
            added={package.name: package.version for package in self._coming},
            removed={name: installed.versions[name] for name in self._going},
            folder=self.place,
        )

    def _to_remove(self, locked: Locked, installed: InstalledSet) -> list[str]:
        """Return what the plan removes, and what has left the lock file and no package of the user's needs.

        Left in place, an old CUDA's wheels would take the new ones' files along when a later sync removes them.
        """
        removed = [name for name in self.action.removed if name in installed.versions]
        known = {*self._formerly_locked, *locked, *removed, *self.action.project.own_packages}
        besides = installed.versions.keys() - known
        needed = {bound.name for bound in installed.bounds_from(besides, without={*locked, *removed})}
        left = (self._formerly_locked.keys() - locked.keys() - needed) & installed.versions.keys()
        return sorted({*removed, *left})

    def footprint(self, preview: TransactionPreview) -> Footprint:
        footprint = self.outline(preview)
        footprint.keeps_everything = True
        with self.runner.tree(self.place) as tree:
            footprint.incoming |= files_of_packages(tree, self._coming, self._trial, self.place)
        return footprint

    def change(self, executor: Executor) -> None:
        before = self._installed_set()
        self.driver.sync(self._going, self._formerly_locked)
        after = self._installed_set()
        for requirement in map(Requirement, self.action.requirements):
            version = after.versions.get(normalised(requirement.name), "")
            if not requirement.marker and not (version and admits(str(requirement.specifier), version)):
                found = f"{requirement.name} {version}" if version else f"no {requirement.name}"
                raise StepFailed(f"the sync left {found}, where the plan has {requirement}")
        unmet = newly_unmet(before, after, StepScope())
        unmet = [bound for bound in unmet if bound.owner not in self.action.project.own_packages]
        if unmet:
            raise StepFailed(f"a requirement that was met before is not any more: {describe_bounds(unmet)}")

    def _installed_set(self) -> InstalledSet:
        return read_installed(self.runner, self.action.python, self.place)

    def _relative(self, folders: Iterable[str]) -> list[str]:
        return [os.path.relpath(folder, self.place) for folder in folders]

    def _packages(self, prefix: str) -> Sequence[InstalledPackage]:
        folders = [os.path.join(prefix, folder) for folder in self._relative(self.site_folders)]
        with self.runner.tree(self.place) as tree:
            return installed_packages(tree, prefix, folders)
