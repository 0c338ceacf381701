"""Run an installer with the originals kept, and take its work back. Both are journalled, and survive a kill.

From the journal's `EnvironmentChange` to its `Committed`, an environment is half changed, and carries a mark that
says so. A failure or a kill in between is rolled back.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cudafix.actions.base import Executor
from cudafix.execution.environments.manifest import (
    delete_manifest,
    has_manifest,
    load_manifest,
    save_manifest,
)
from cudafix.execution.environments.obstacles import harmless_rollback, require_no_other_run
from cudafix.execution.environments.originals import (
    keep_originals,
    list_files,
    note_outcome,
    overwritten_files,
    unforeseen_changes,
)
from cudafix.execution.environments.records import installed_packages
from cudafix.execution.environments.rollback import Rollback, apply_rollback, describe_left
from cudafix.execution.environments.tree import Tree
from cudafix.execution.journal import Committed, EnvironmentChange, Reopened, Reverted
from cudafix.execution.managers.environment import EnvironmentManager
from cudafix.execution.runner import CommandRunner
from cudafix.execution.store import Run
from cudafix.model.preview import TransactionPreview
from cudafix.model.unfinished import MARK, ORIGINALS
from cudafix.model.wording import first_few


def change_environment(
    run: Run, manager: EnvironmentManager[Any], preview: TransactionPreview, executor: Executor
) -> None:
    """Keep the originals, run the installer, and note what it did. The caller commits."""
    runner, creates = manager.runner, manager.creates
    manager.require_vacant()
    footprint = manager.footprint(preview)
    number = run.journal.next_number
    with runner.tree(manager.place) as tree:
        prefix = tree.real_folder(manager.place)
        folder = os.path.join(tree.real_folder(os.path.join(footprint.home, ORIGINALS)), f"{run.id}-{number}")
        require_no_other_run(tree, run, folder, prefix)
        packages = installed_packages(tree, prefix, footprint.site_folders)
    versions = {each.name: each.version or "(editable)" for each in packages if each.manager == footprint.manager}
    former = {name: versions.get(name, "") for name in sorted(footprint.names)}
    change = EnvironmentChange(number, prefix, folder, creates, former)
    run.record(change)
    run.store.mark(run.id, prefix)

    runner.progress("detail", "Keeping the files that this step replaces")
    with runner.tree(prefix) as tree:
        manifest = keep_originals(tree, prefix, footprint, folder)
        _set_mark(tree, run, change)
        # A conda package may bring scripts, which can change any file.
        listing = list_files(tree, prefix) if footprint.manager == "conda" and not creates else None
    save_manifest(run, number, manifest)

    manager.execute(executor)

    runner.progress("detail", "Listing the files that this step changed")
    with runner.tree(prefix) as tree:
        unneeded = note_outcome(tree, prefix, footprint, manifest, creates=creates)
        if listing is not None:
            manifest.unforeseen = unforeseen_changes(tree, manifest, listing)
    save_manifest(run, number, manifest)
    with runner.tree(prefix) as tree:
        _set_mark(tree, run, change)
        tree.unlink_all(unneeded)
        overwritten = overwritten_files(tree, manifest)
    for package, paths in overwritten.items():
        sentence = f"A new package has overwritten {first_few(paths, 3)} of {package}, which may no longer work."
        runner.progress("warning", f"{sentence} Undo puts that back.")


def commit(run: Run, runner: CommandRunner) -> None:
    """Declare the run's open changes whole."""
    changes = run.journal.open_changes
    for change in changes:
        with runner.tree(change.place) as tree:
            tree.unlink(_mark_path(run, change))
    if changes:
        run.record(Committed(tuple(change.number for change in changes)))


def undo_environment(run: Run, runner: CommandRunner, changes: Sequence[EnvironmentChange]) -> list[str]:
    """Take back one environment's changes, given oldest first. Return notes on what stays."""
    rollback = harmless_rollback(run, runner, changes)
    first = changes[0]
    with suppress(OSError):  # on a full disk, going ahead is what frees the room
        run.record(Reopened(tuple(change.number for change in changes)))
    with runner.tree(first.place) as tree:
        with suppress(OSError):
            _set_mark(tree, run, first)
        apply_rollback(tree, rollback)
        if tree.is_folder(first.folder):
            tree.flush(first.folder)
        tree.unlink(_mark_path(run, first))
    for change in reversed(changes):
        if not has_manifest(run, change.number):  # nothing would remind a later command of its folder
            release(run, runner, change)
        run.record(Reverted(change.number))
    for change in reversed(changes):
        release(run, runner, change)
    with runner.tree(first.place) as tree:
        left = _left_behind(tree, rollback)
    notes = []
    if left:
        notes.append(describe_left(left))
    if rollback.unforeseen:
        names = first_few(rollback.unforeseen, 20)
        notes.append(f"These changed during the run though no package lists them, and stay as they are: {names}.")
    return notes


def release(run: Run, runner: CommandRunner, change: EnvironmentChange) -> None:
    """Delete what was kept for a change that has been undone or given up. This is safe to repeat."""
    manifest = load_manifest(run, change.number) if change.creates else None
    with runner.tree(change.place) as tree:
        if tree.is_folder(change.folder):
            tree.unlink_all(tree.children(change.folder))
            tree.remove_if_empty(change.folder)
        if not run.journal.open_changes and tree.entry(_mark_path(run, change)):
            tree.unlink(_mark_path(run, change))
        if os.path.basename(os.path.dirname(change.folder)) == ORIGINALS:  # not where the user's symlink leads
            tree.remove_if_empty(os.path.dirname(change.folder))
        if change.creates and not manifest:
            tree.remove_if_empty(change.place)
        folder = change.place
        while manifest and folder in manifest.paths and manifest.paths[folder].before is None:
            tree.remove_if_empty(folder)
            folder = os.path.dirname(folder)
    delete_manifest(run, change.number)


def has_originals(runner: CommandRunner, change: EnvironmentChange) -> bool:
    """Return False if the change's environment is gone or has been made anew."""
    with runner.tree(change.place) as tree:
        return tree.is_folder(change.folder)


def kept_bytes(runner: CommandRunner, change: EnvironmentChange) -> int:
    """Return the size of a change's originals."""
    with runner.tree(change.place) as tree:
        if not tree.is_folder(change.folder):
            return 0
        return sum(entry.size for entry in map(tree.entry, tree.children(change.folder)) if entry)


def _left_behind(tree: Tree, rollback: Rollback) -> list[str]:
    """Return what lies in the folders that the run made."""
    folders = {path for path in rollback.new_folders if tree.is_folder(path) and not path.endswith("__pycache__")}
    inside = {path for folder in folders for path in tree.children(folder)}
    return sorted(path for path in inside - folders if not path.endswith("__pycache__"))


def _mark_path(run: Run, change: EnvironmentChange) -> str:
    return os.path.join(os.path.dirname(change.folder), MARK + run.id)


def _set_mark(tree: Tree, run: Run, change: EnvironmentChange) -> None:
    """An environment that conda has yet to make has no folder for it."""
    if tree.is_folder(change.folder):
        with open(tree.native(_mark_path(run, change)), "wb") as file:
            file.write(os.fsencode(run.store.path))
            file.flush()
            os.fsync(file.fileno())
