"""Execute or undo a whole run: the user's steps here, root's through sudo, and resuming one that did not end."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from cudafix.actions.packages import RestorePackages
from cudafix.actions.plan import Plan, Step
from cudafix.execution.elevated import Order
from cudafix.execution.journal import Compensation, Elevated, ElevatedSettled, Ended, Status, StepDone
from cudafix.execution.recovery import undo_own_part
from cudafix.execution.reverting import Undone, describe_undo, obstacles, sweep
from cudafix.execution.runner import Progress
from cudafix.execution.steps import begin, carry_out, step_id
from cudafix.execution.store import Run, Store, new_run_id
from cudafix.execution.sudo import through_sudo
from cudafix.host.portable import WINDOWS, is_root
from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.model.wording import listing


@dataclass
class Outcome:
    run_id: str
    failure: str = ""
    is_interrupted: bool = False
    for_administrator: tuple[Step, ...] = ()  # the root steps, if cudafix could not become root
    can_be_undone: bool = True
    status: Status = "done"  # the caller settles this, having checked again


def unfinished_run(request: Request) -> Run | None:
    """Return the last run, if it was for the same request and stopped short."""
    store = Store(request.root)
    runs = store.runs() if store.is_ours else []
    if not runs:
        return None
    last = runs[-1]
    if last.journal.status not in ("interrupted", "failed", "waiting") or last.journal.is_pruned:
        return None
    its_request = replace(last.journal.starts[-1].request, resolve=request.resolve)
    return last if its_request.without_secrets() == request.without_secrets() else None


def widened(request: Request, unfinished: Run | None) -> Request:
    """Add an unfinished run's remaining faults to the request's --only.

    After a kill, --only must not hide the rest of that run's steps, such as the cache that its symlinks need.
    """
    if not unfinished or not request.selection.only:
        return request
    only = request.selection.only + _faults_left(unfinished)
    return replace(request, selection=replace(request.selection, only=only))


def _faults_left(run: Run) -> tuple[str, ...]:
    """Return the faults that the run meant to fix and has not, including those that its own steps brought about."""
    faults: list[str] = []
    for step in run.journal.steps_left:
        faults += step.fixes
    return tuple(dict.fromkeys(faults))


def unreplaced(run: Run, plan: Plan) -> str:
    """Return a warning if the run removed packages that have no rollback, and no new step carries on."""
    dropped = _dropped_steps(run, plan)
    gone = _removed_packages(run)
    if not (dropped and gone):
        return ""
    what = f'An earlier run removed {listing(gone)}, and stopped before "{dropped[0]}".'
    return f"{what} To go back: `cudafix undo {run.id}`"


def _dropped_steps(run: Run, plan: Plan) -> list[str]:
    """Return the titles of the run's remaining automatic steps whose faults the new plan has no step for."""
    planned_faults = {fault for step in plan.steps for fault in step.fixes}
    left = [step for step in run.journal.starts[-1].steps if step in run.journal.steps_left]
    return [step.title for step in left if step.fixes and not step.manual and planned_faults.isdisjoint(step.fixes)]


def _removed_packages(run: Run) -> list[str]:
    """Return the packages that the run removed, and that only a reinstall would bring back."""
    removed = []
    for record in run.journal.unreverted:
        if not isinstance(record, Compensation):
            continue
        action = record.action
        if isinstance(action, RestorePackages) and action.left:
            removed += [name for name, version in action.former.items() if version and not action.left.get(name)]
    return removed


def is_resumed_by(run: Run, plan: Plan) -> bool:
    """Return whether a plan continues this run. One that waits on a person takes only steps for its own faults."""
    if run.journal.status != "waiting":
        return True
    left = set(_faults_left(run))
    return all(not step.fixes or left & set(step.fixes) for step in plan.automatic)


def close_unfinished(run: Run, status: Status) -> None:
    """Give its final status to an unfinished run that has nothing left to execute."""
    if run.journal.status != status:
        with run.store.lock(), suppress(OSError):
            run = run.store.run(run.id)
            sweep(run)
            run.record(Ended(status))


@contextmanager
def executing(
    plan: Plan, request: Request, command: str, resumed: Run | None, use_sudo: bool, progress: Progress
) -> Iterator[Outcome]:
    """Execute the plan's automatic steps, and hold the lock while the caller checks the result."""
    store = Store(plan.root)
    if not store.is_ours and store.is_system:  # another user's mounted system: even the journal needs root
        outcome = Outcome(new_run_id())
        _as_root(outcome, plan.automatic, request, command, use_sudo, progress)
        yield outcome
        return
    with store.lock():
        run = begin(store, resumed.id if resumed else "", command, request, plan.steps)
        outcome = Outcome(run.id)
        own_steps, root_steps = _split_by_privilege(plan.automatic)
        outcome.failure, outcome.is_interrupted = carry_out(run, own_steps, progress)
        if root_steps and not outcome.failure:
            try:
                _execute_root_part(
                    run, outcome, root_steps, request, command, use_sudo and not store.is_system, progress
                )
            except OSError as error:
                outcome.failure = f"The journal could not be written: {error.strerror}."
        outcome.can_be_undone = run.journal.can_be_undone
        yield outcome
        with suppress(OSError):  # without this line the run counts as interrupted, which loses nothing
            run.record(Ended(_final_status(outcome)))


def _split_by_privilege(steps: tuple[Step, ...]) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
    """Return the steps that this process can execute, and those that need sudo."""
    if is_root():
        return steps, ()
    own_steps = tuple(step for step in steps if not step.is_in_roots_part)
    root_steps = tuple(step for step in steps if step.is_in_roots_part)
    return own_steps, root_steps


def _final_status(outcome: Outcome) -> Status:
    if outcome.is_interrupted:
        return "interrupted"
    if outcome.failure:
        return "failed"
    return outcome.status


def run_to_undo(store: Store, run_id: str) -> Run | None:
    """Return the named run, or else the one that the user has in mind. None if there is nothing to undo."""
    latest = _latest_to_undo(store)
    for run in store.damaged():
        is_newer = not latest or run.id[:15] > latest.id[:15]  # an id starts with its date and time
        if run.id == run_id or (not run_id and is_newer):
            raise UsageError(run.damage, "That folder holds the run's originals. To undo another run, name it.")
    wanted = store.existing_run(run_id) if run_id else latest
    if wanted and wanted.journal.is_pruned:
        raise UsageError(
            f"Run {wanted.id} cannot be undone: `cudafix history --prune` has deleted its originals.",
            "To undo another run, name it.",
        )
    if wanted and run_id and not wanted.journal.can_be_undone:
        return None
    return wanted


def _latest_to_undo(store: Store) -> Run | None:
    """Return the run that a bare `undo` means.

    A run that was just killed, rolled back or pruned is not passed over: that would undo an earlier one instead.
    """
    runs = store.runs()
    if runs:
        journal = runs[-1].journal
        was_rolled_back = journal.status in ("failed", "interrupted") and bool(journal.closed_changes)
        if was_rolled_back or runs[-1].id in store.marked_runs():
            return runs[-1]
    return next((run for run in reversed(runs) if run.journal.can_be_undone or run.journal.is_pruned), None)


def undo(store: Store, run_id: str, progress: Progress, *, use_sudo: bool = True) -> Undone:
    """Take a run back. Root's part ran last, so it goes first."""
    with store.lock():
        run = store.run(run_id)
        undone = Undone()
        if run.journal.has_root_part:
            problems = obstacles(run, run.journal.unreverted)
            if problems:
                return Undone(problems=problems)
            undone = _undo_root_part(run, progress, use_sudo)
        return undo_own_part(run, undone, progress)


def _undo_root_part(run: Run, progress: Progress, use_sudo: bool) -> Undone:
    reason = "Some steps ran as root."
    if use_sudo:
        end = through_sudo(Order(verb="undo", root=run.store.root, run_id=run.id), progress)
        if end and end.undone:
            if not end.undone.problems:
                with suppress(OSError):
                    run.record(ElevatedSettled())
            return end.undone
        reason = end.text if end else "cudafix could not become root through sudo."
    return Undone(problems=[f"{reason} As root, run: `cudafix undo {run.id}`"])


def recover_as_root(root: str, progress: Progress) -> Undone:
    """Have root roll back the environments that its runs left half changed."""
    end = through_sudo(Order(verb="recover", root=root, run_id=""), progress)
    if end and end.undone:
        return end.undone
    return Undone(problems=[end.text if end else "That takes root, and sudo did not grant it."])


def _execute_root_part(
    run: Run,
    outcome: Outcome,
    steps: tuple[Step, ...],
    request: Request,
    command: str,
    use_sudo: bool,
    progress: Progress,
) -> None:
    """Have root execute these steps, and note in the user's journal too each one that it finishes."""
    waiting = iter(steps)

    def note(kind: Literal["start", "detail", "percent", "warning", "done"], text: str) -> None:
        progress(kind, text)
        if kind == "done":
            with suppress(OSError):
                run.record(StepDone(text, step_id(next(waiting))))

    had_part = run.journal.has_root_part
    run.record(Elevated())
    _as_root(outcome, steps, request, command, use_sudo, note)
    if outcome.for_administrator and not had_part:
        run.record(ElevatedSettled())


def _as_root(
    outcome: Outcome, steps: tuple[Step, ...], request: Request, command: str, use_sudo: bool, progress: Progress
) -> None:
    order = Order(verb="apply", root=request.root, run_id=outcome.run_id, command=command, request=request, steps=steps)
    end = through_sudo(order, progress) if use_sudo and not WINDOWS else None
    if end:
        outcome.failure, outcome.is_interrupted = end.text, end.is_interrupt
    else:
        # The user's next run takes up what follows root's steps.
        outcome.for_administrator = tuple(step for step in steps if not step.follows_root)


def undo_preview(run: Run, *, use_sudo: bool = True) -> list[str]:
    """Return what undo would do, a line for each change."""
    of_root = "take back the steps that ran as root, through sudo" if use_sudo else "leave root's steps to root"
    own = describe_undo(run.journal.unreverted)
    return [of_root, *own] if run.journal.has_root_part else own
