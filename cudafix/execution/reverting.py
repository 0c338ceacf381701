"""Take back the changes in one journal. What is on disk decides, so this can be killed and run again."""

import errno
import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from cudafix.actions.packages import RestorePackages
from cudafix.execution.environments.obstacles import harmless_rollback
from cudafix.execution.environments.transaction import undo_environment
from cudafix.execution.executor import JournalledExecutor, state_of
from cudafix.execution.folders import as_owner_of, closing, create_file, discard, open_file, open_folder
from cudafix.execution.journal import Change, Compensation, EnvironmentChange, Reverted, Undoable
from cudafix.execution.runner import CommandRunner, Progress
from cudafix.execution.store import Run
from cudafix.execution.swapping import make_link, staging_name, swap
from cudafix.host.disk import entry_at
from cudafix.loader.files import is_under
from cudafix.model.errors import StepFailed
from cudafix.model.files import Entry
from cudafix.model.wording import listing


class Undone(Struct):
    restored: list[str] = []
    done: list[str] = []  # what was taken back by other means than restoring a path
    notes: list[str] = []
    problems: list[str] = []

    def extend(self, other: "Undone") -> None:
        self.restored += other.restored
        self.done += other.done
        self.notes += other.notes
        self.problems += other.problems


class _EditedSince(Exception):
    pass


def revert(run: Run, progress: Progress) -> Undone:
    """Take back all that the run has changed."""
    return _revert_records(run, run.journal.unreverted, progress)


def roll_back_open_changes(run: Run, progress: Progress) -> Undone:
    """Take back the environments that the run left half changed, with the files that it changed meanwhile."""
    numbers = [change.number for change in run.journal.open_changes]
    if not numbers:
        return Undone()
    records = [each for each in run.journal.unreverted if each.number >= numbers[0]]
    return _revert_records(run, [each for each in records if not isinstance(each, Compensation)], progress)


def obstacles(run: Run, records: Sequence[Undoable]) -> list[str]:
    """Return why taking back these records would harm an environment. Changes nothing."""
    own_paths = [record.path for record in records if isinstance(record, Change)]
    problems = []
    with CommandRunner(run.store.root) as runner:
        for changes in _by_environment(records).values():
            try:
                harmless_rollback(run, runner, changes, own_paths)
                if not changes[0].creates:
                    _require_companions_unedited(run, records, changes)
            except (StepFailed, OSError) as error:
                problems.append(_could_not(_title_of(changes[0]), error))
    return problems


def _require_companions_unedited(run: Run, records: Sequence[Undoable], changes: Sequence[EnvironmentChange]) -> None:
    """Activation scripts and a project's manifests go back with the environment's packages, or neither does."""
    newest = {record.path: record for record in reversed(records) if isinstance(record, Change)}
    for path, change in newest.items():
        is_in_transaction = changes[0].number < change.number < changes[-1].number
        if not is_under(path, changes[0].place) and not is_in_transaction:
            continue
        parent, name = posixpath.split(path)
        with suppress(FileNotFoundError), closing(open_folder(run.store.root, parent)) as folder:
            now = entry_at(name, folder)
            is_original = change.before is not None and change.before.same_content(now)
            if now and not is_original and not _is_as_left(folder, name, now, change):
                raise StepFailed(f"{path} has been edited since. Take that edit out to let undo go ahead")


def _revert_records(run: Run, records: Sequence[Undoable], progress: Progress) -> Undone:
    environments = _by_environment(records)
    is_alone = len(environments) == 1 and all(isinstance(record, EnvironmentChange) for record in records)
    problems = [] if is_alone else obstacles(run, records)  # alone, an environment is checked as it is undone
    if problems:
        return Undone(problems=problems)
    made = [place for place, changes in environments.items() if changes[0].creates]
    undone, stuck = Undone(), set()
    for record in records:
        if isinstance(record, Compensation):
            _compensate(run, record, undone, progress)
        elif isinstance(record, EnvironmentChange):
            if record is environments[record.place][0]:  # all of an environment's changes go back as one
                _undo_environment(run, environments[record.place], undone, progress)
        elif record.path not in stuck:
            is_in_new_environment = any(is_under(record.path, place) for place in made)
            if not _take_back(run, record, undone, may_stay=is_in_new_environment):
                stuck.add(record.path)
    return undone


def _by_environment(records: Sequence[Undoable]) -> dict[str, list[EnvironmentChange]]:
    """Return each environment's changes, oldest first."""
    environments: dict[str, list[EnvironmentChange]] = {}
    for record in reversed(records):
        if isinstance(record, EnvironmentChange):
            environments.setdefault(record.place, []).append(record)
    return environments


def _undo_environment(run: Run, changes: list[EnvironmentChange], undone: Undone, progress: Progress) -> None:
    title = _title_of(changes[0])
    try:
        with CommandRunner(run.store.root, progress) as runner:
            was_there = runner.host().exists(changes[0].place)
            undone.notes += undo_environment(run, runner, changes)
        if was_there:
            undone.done.append(title)
        else:
            undone.notes.append(f"{changes[0].place} is not there, so nothing was removed.")
    except (StepFailed, OSError) as error:
        undone.problems.append(_could_not(title, error))


def _title_of(change: EnvironmentChange) -> str:
    if change.creates:
        return f"remove the environment {change.place}"
    return f"restore the former packages in {change.place}"


def _could_not(title: str, error: Exception) -> str:
    reason = str(error)
    if isinstance(error, OSError):
        reason = ": ".join(filter(None, [error.filename, error.strerror]))
    return f"cudafix could not {title}: {reason}."


def describe_undo(records: Sequence[Undoable]) -> list[str]:
    """Return a line for each thing that taking back these records does."""
    environments = _by_environment(records)
    lines = {}
    for record in records:  # so of a path's changes, the earliest has the last word
        if isinstance(record, EnvironmentChange):
            changes = environments[record.place]
            former = {name: was for change in reversed(changes) for name, was in change.former.items()}
            lines[record.place] = _title_of(changes[0]) + ("" if changes[0].creates else _package_changes(former))
        elif isinstance(record, Compensation):
            line = record.title + _compensated_packages(record)
            lines[line] = line
        elif not record.before:
            lines[record.path] = f"remove {record.path}"
        elif record.before.target:
            lines[record.path] = f"point {record.path} at {record.before.target} again"
        else:
            lines[record.path] = f"put the original {record.path} back"
    return list(lines.values())


def _compensated_packages(record: Compensation) -> str:
    way = record.action
    if not isinstance(way, RestorePackages):
        return ""
    return _package_changes(
        {name: was for name, was in way.former.items() if not way.left or way.left.get(name) != was}
    )


def _package_changes(former: dict[str, str]) -> str:
    back = [f"{name} {was.partition('=')[0]}" for name, was in former.items() if was]
    away = [name for name, was in former.items() if not was]
    parts = [f"{verb} {listing(names)}" for verb, names in (("bring back", back), ("remove", away)) if names]
    return f": {'; '.join(parts)}" if parts else ""


def _compensate(run: Run, compensation: Compensation, undone: Undone, progress: Progress) -> None:
    try:
        with CommandRunner(run.store.root, progress, run.open_log()) as runner:
            compensation.action.apply(JournalledExecutor(run, runner, [compensation.action], undoing=True))
        run.record(Reverted(compensation.number))
        undone.done.append(compensation.title)
        undone.notes += runner.remarks
    except (StepFailed, OSError) as error:
        undone.problems.append(_could_not(compensation.title, error))


def _take_back(run: Run, change: Change, undone: Undone, *, may_stay: bool) -> bool:
    """Return whether the change is dealt with. With `may_stay`, an edited file is left without complaint."""
    try:
        try:
            undone.restored += [change.path] if _revert(run, change) else []
        except _EditedSince:
            if change.is_cache:
                undone.notes.append(
                    f"{change.path} has been rebuilt since, so it stays; the next ldconfig brings it up to date."
                )
            elif not may_stay:
                raise
        run.record(Reverted(change.number))
        with closing(run.open_folder()) as originals:
            discard(originals, str(change.number))
    except _EditedSince:
        undone.problems.append(f"{change.path} has been edited since, so it stays as it is. {_former(run, change)}")
    except OSError as error:
        undone.problems.append(f"{change.path} could not be restored: {error.strerror}. {_former(run, change)}")
    else:
        return True
    return False


def sweep(run: Run) -> None:
    """Remove what a killed run had staged and not yet renamed."""
    for change in run.journal.changes:
        with suppress(OSError), closing(open_folder(run.store.root, posixpath.dirname(change.path))) as folder:
            discard(folder, staging_name(run.id, change.number))


def _revert(run: Run, change: Change) -> bool:
    """Whether there was anything to take back."""
    parent, name = posixpath.split(change.path)
    before, staged = change.before, staging_name(run.id, change.number)
    try:
        descriptor = open_folder(run.store.root, parent)
    except FileNotFoundError:
        if before:
            raise
        return False
    with closing(descriptor) as folder:
        discard(folder, staged)
        now = entry_at(name, folder)
        if before.same_content(now) if before else now is None:
            return False
        if not _is_as_left(folder, name, now, change):
            raise _EditedSince
        if before and before.kind == "file":
            _restore_file(run, change.number, folder, name, before)
            return True
        with as_owner_of(folder, before or now):
            if before:
                swap(folder, name, staged, lambda: make_link(folder, staged, before.target, before))
            elif now and now.kind == "folder":
                return _remove_if_empty(folder, name)
            else:
                os.unlink(name, dir_fd=folder)
                os.fsync(folder)
    return True


def _is_as_left(folder: int, name: str, now: Entry | None, change: Change) -> bool:
    if change.after is None:  # killed while a program was changing it
        return True
    left = change.after.entry
    if not left or not now or left.kind != now.kind:
        return left is None and now is None
    return left.target == now.target and (
        now.kind != "file" or (left.size == now.size and state_of(folder, name).sha256 == change.after.sha256)
    )


def _restore_file(run: Run, number: int, folder: int, name: str, before: Entry) -> None:
    staged = staging_name(run.id, number)
    with closing(run.open_folder()) as originals, closing(open_file(originals, str(number))) as original:

        def make() -> None:
            try:
                if os.fstat(original).st_uid != before.uid:
                    raise OSError
                os.link(str(number), staged, src_dir_fd=originals, dst_dir_fd=folder, follow_symlinks=False)
            except OSError:
                create_file(folder, staged, original, before, attributes_of=original)

        with as_owner_of(folder, before):
            swap(folder, name, staged, make)


def _remove_if_empty(folder: int, name: str) -> bool:
    try:
        os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
        return False
    return True


def _former(run: Run, change: Change) -> str:
    if not change.before:
        return "Before the repair it did not exist."
    if change.before.kind == "link":
        return f"Before the repair it was a link to {change.before.target}."
    return f"The original is {run.store.root.rstrip('/')}{run.path}/{change.number}."
