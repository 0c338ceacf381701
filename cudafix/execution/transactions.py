"""Carry out a run's changes of packages: simulate, download, journal the undo, execute."""

from collections.abc import Sequence
from typing import Any

from cudafix.actions.base import Action, Executor
from cudafix.actions.environments import RemoveEnvironment
from cudafix.actions.packages import CondaPackages, RestorePackages, SystemPackages
from cudafix.execution.building.wheels import WheelBuilder
from cudafix.execution.environments.released_journals import remove_environment
from cudafix.execution.environments.transaction import change_environment
from cudafix.execution.journal import Compensation, Reverted
from cudafix.execution.managers import manager_for
from cudafix.execution.managers.base import PackageManager
from cudafix.execution.managers.environment import EnvironmentManager
from cudafix.execution.managers.project import Locking, Syncing
from cudafix.execution.preflight import vetted
from cudafix.execution.restoring import restore
from cudafix.execution.runner import CommandRunner
from cudafix.execution.store import Run
from cudafix.model.preview import TransactionPreview


class Transactions:
    def __init__(self, run: Run, runner: CommandRunner, coming: Sequence[Action]) -> None:
        """`coming` is every action that the run is about to apply, in order."""
        self._run, self._runner = run, runner
        managers = [manager_for(action, runner) for action in coming]
        self._managers = [manager for manager in managers if manager]
        self._fetched: dict[PackageManager[Any], TransactionPreview] = {}  # ahead of a removal, and not yet installed
        self._is_stopping = False

    def carry_out(self, action: Action, executor: Executor) -> None:
        if isinstance(action, RestorePackages):
            restore(self._runner, action, executor)
        elif isinstance(action, RemoveEnvironment):
            remove_environment(self._runner, action)
        else:
            self._change_packages(action, executor)

    def _change_packages(self, action: Action, executor: Executor) -> None:
        manager = next((manager for manager in self._managers if manager.action == action), None)
        if not manager:
            return
        self._managers.remove(manager)
        if isinstance(manager, Locking):
            self._change_project(manager, executor)
            return
        if isinstance(manager, WheelBuilder):
            for installer in manager.installers(manager.build()):
                change_environment(self._run, installer, self._prepare(installer), executor)
            return
        preview = self._fetched.pop(manager, None)
        if not preview or isinstance(action, CondaPackages):  # conda's answer may differ after a removal
            preview = self._prepare(manager)
        if isinstance(manager, EnvironmentManager):
            change_environment(self._run, manager, preview, executor)
        elif isinstance(action, SystemPackages):
            self._change_system_to_the_end(manager, preview, executor)
        else:
            manager.execute(executor)

    def _change_project(self, locking: Locking, executor: Executor) -> None:
        """Edit and lock, then sync. The environment's change is open throughout, so a failure takes back all three."""
        formerly_locked = locking.driver.locked()
        change_environment(self._run, locking, locking.preview(), executor)
        locking.raise_failure()
        syncing = Syncing(locking.action, self._runner, formerly_locked)
        change_environment(self._run, syncing, syncing.prepare(), executor)
        syncing.raise_failure()

    def _prepare(self, manager: PackageManager[Any]) -> TransactionPreview:
        """Simulate a step exactly, download what it needs, and return its checked preview."""
        preview = vetted(manager, manager.prepare())
        manager.fetch(preview)
        if manager.removes and not any(fetched.place == manager.place for fetched in self._fetched):
            self._fetch_replacements(manager)
        return vetted(manager, _downloaded(preview))

    def _fetch_replacements(self, removal: PackageManager[Any]) -> None:
        """Download what replaces a package before it goes, so that it is absent for as short a time as can be."""
        going = list(removal.removed_names)
        kinds = set()
        for later in self._managers:
            if later.place != removal.place:
                continue
            going += later.removed_names
            # A second install resolves rightly only after the first, and a build needs both.
            if later.removes or type(later) in kinds or isinstance(later, WheelBuilder):
                continue
            kinds.add(type(later))
            ahead = later.prepare()
            self._fetched[later] = ahead
            later.fetch(ahead, going)
            for name in going:
                ahead.removed.pop(name, None)
                ahead.added.setdefault(name, "")
            vetted(later, _downloaded(ahead))
            if removal.place == "/":  # the system's later steps may need a repository that is not there yet
                return

    def _change_system_to_the_end(
        self, manager: PackageManager[SystemPackages], preview: TransactionPreview, executor: Executor
    ) -> None:
        """Change the system's packages. They have no rollback, so Ctrl-C during a removal waits for the replacement."""
        try:
            self._change_system(manager, preview, executor)
        except KeyboardInterrupt:
            if not self._fetched or not manager.removes:
                raise
            if set(manager.removes) & set(manager.installed() or ()):  # the removal did not happen
                raise
            self._runner.progress("detail", "Stopping once what replaces these is in place")
            self._is_stopping = True
        if self._is_stopping and not self._fetched:
            raise KeyboardInterrupt

    def _change_system(
        self, manager: PackageManager[SystemPackages], preview: TransactionPreview, executor: Executor
    ) -> None:
        """Execute a step, and journal its undo twice: widely before it, in case of a kill, and exactly after it."""
        action = manager.action
        before = manager.installed() or {}
        record, earlier = self._earlier_undo(action)
        origins = manager.origins() | manager.keep(preview)
        origins = {name: origin for name, origin in origins.items() if name not in earlier.former}

        def undo_for(names: Sequence[str], left: dict[str, str] | None) -> RestorePackages:
            former = {name: before.get(name, "") for name in names} | earlier.former
            known = {name: origins[name] for name in names if name in origins} | earlier.origins
            return RestorePackages(action, former, left, known)

        last = manager.restores_last
        record = self._supersede(record, undo_for(preview.names, None), last=last)
        try:
            manager.execute(executor)
        finally:
            now = manager.installed() or {}
            touched = [name for name in {*before, *now} if before.get(name) != now.get(name)]
            touched += [name for name, (old, new) in preview.replaced.items() if old == new]
            # What the user changed before the run was resumed must not pass for the run's own work.
            left = {name: now.get(name, "") for name in earlier.former} | (earlier.left or {})
            left |= {name: now.get(name, "") for name in touched}
            self._supersede(record, undo_for(sorted(touched), left), last=last)

    def _earlier_undo(self, action: SystemPackages) -> tuple[Compensation | None, RestorePackages]:
        """Return the run's record that restores the system's packages, and its action. A run keeps only one."""
        for record in self._run.journal.unreverted:
            if not isinstance(record, Compensation):
                continue
            if isinstance(record.action, RestorePackages) and isinstance(record.action.like, SystemPackages):
                return record, record.action
        return None, RestorePackages(action, {})

    def _supersede(self, old: Compensation | None, undo: RestorePackages, *, last: bool) -> Compensation:
        """Journal a new undo for the system's packages, and only then retire the old one."""
        new = Compensation(self._run.journal.next_number, "restore the former packages of the system", undo, last)
        self._run.record(new)
        if old:
            self._run.record(Reverted(old.number))
        return new


def _downloaded(preview: TransactionPreview) -> TransactionPreview:
    preview.download_bytes = 0
    return preview
