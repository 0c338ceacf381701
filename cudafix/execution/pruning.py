"""Free the room that finished runs keep for undo."""

import os
from contextlib import suppress
from typing import NamedTuple

from cudafix.actions.caffe import RestoreBuild
from cudafix.actions.nvidia.removal import PutBack
from cudafix.execution.building.caffe import delete_former_build, size_of_former_build
from cudafix.execution.environments.transaction import kept_bytes, release
from cudafix.execution.journal import Change, Compensation, EnvironmentChange, Pruned
from cudafix.execution.managers.nvidia.removal import delete_aside, size_aside
from cudafix.execution.recovery import half_done_runs, tidy
from cudafix.execution.runner import CommandRunner
from cudafix.execution.store import Run, Store
from cudafix.model.errors import UsageError


class Prunable(NamedTuple):
    run: Run
    size: int


def room_kept(run: Run) -> int:
    """Return the size of a run's originals."""
    total = 0
    with CommandRunner(run.store.root) as runner:
        for record in run.journal.unreverted:
            with suppress(OSError):
                if isinstance(record, EnvironmentChange):
                    total += kept_bytes(runner, record)
                elif isinstance(record, Change):
                    total += os.lstat(_original_of(run, record)).st_size
                elif isinstance(record, Compensation) and isinstance(record.action, PutBack):
                    total += size_aside(run.store.root, record.action.aside)
                elif isinstance(record, Compensation) and isinstance(record.action, RestoreBuild):
                    total += size_of_former_build(runner, record.action)
    return total


def prunable(store: Store, run_id: str) -> list[Prunable]:
    """Return the finished runs that keep originals, or the named run even if it is unfinished."""
    if run_id:
        run = store.existing_run(run_id)
        return [Prunable(run, room_kept(run))] if run.journal.can_be_undone else []
    unfinished = {*store.marked_runs(), *(run.id for run in half_done_runs(store))}
    finished = [run for run in store.runs() if run.id not in unfinished]
    sized = [Prunable(run, room_kept(run)) for run in finished]
    return [each for each in sized if each.size]


def prune(store: Store, going: list[Prunable]) -> list[str]:
    """Give up the undo of these runs, and delete their originals. Return the user's files that were moved to safety."""
    saved = []
    with store.lock(), CommandRunner(store.root) as runner:
        for shown, _ in going:
            run = store.run(shown.id)
            if len(run.journal.records) != len(shown.journal.records):
                raise UsageError(f"Run {run.id} has changed since it was shown.", "Run the same command again.")
            try:
                records = run.journal.unreverted
                run.record(Pruned())  # first, so that undo never starts on half of the originals
                for record in records:
                    if isinstance(record, EnvironmentChange):
                        release(run, runner, record)
                    elif isinstance(record, Change) and os.path.lexists(_original_of(run, record)):
                        os.unlink(_original_of(run, record))
                    elif isinstance(record, Compensation) and isinstance(record.action, PutBack):
                        delete_aside(store.root, record.action.aside)
                    elif isinstance(record, Compensation) and isinstance(record.action, RestoreBuild):
                        saved += delete_former_build(runner, record.action)
            except OSError as error:
                raise UsageError(f"Run {run.id} could not be pruned: {error.strerror}.") from None
        tidy(store)
    return saved


def _original_of(run: Run, change: Change) -> str:
    return os.path.join(run.outside_path, str(change.number))
