"""`cudafix undo`: take a run back."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from cudafix.cli import console
from cudafix.cli.next_command import NO_SUDO, next_command
from cudafix.cli.options import DryRun, Json, Root, Yes
from cudafix.cli.progress import StepList
from cudafix.host.machine import checked_root
from cudafix.host.state import SYSTEM_STORE
from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.model.wording import count

if TYPE_CHECKING:
    from cudafix.execution.reverting import Undone
    from cudafix.execution.store import Run, Store


def undo(
    run: Annotated[str, typer.Argument(metavar="[RUN]")] = "",
    dry_run: DryRun = False,
    yes: Yes = False,
    no_sudo: Annotated[bool, typer.Option("--no-sudo", help="Never call sudo: say what root has to run.")] = False,
    json: Json = False,
    root: Root = "/",
) -> None:
    """Take back a run, even one that was killed. Later edits are never overwritten.

    RUN is one from `cudafix history`; by default, the last that changed something.

    Example: cudafix undo --dry-run
    """
    from cudafix.execution import recovery, running
    from cudafix.execution.reverting import Undone, obstacles
    from cudafix.execution.store import Store

    store = Store(checked_root(root))
    console.speak_of(Request(root=store.root))
    store.require_ours()
    try:
        if store.marked_runs():
            with store.lock():  # refuses while a run or its package manager is at work, before anything is said of it
                pass
    except UsageError as error:
        if not dry_run:
            raise
        problem = f"{error} {error.hint}"
        console.tell_failure(problem)
        if json:
            _show_json(None, [], Undone(problems=[problem]))
        console.leave(console.OK)
    found = running.run_to_undo(store, run)
    intentions = running.undo_preview(found, use_sudo=not no_sudo) if found else []
    stream = sys.stderr if json else sys.stdout
    if run and not found:
        _show_nothing_left(store, run, stream)
    else:
        _show_intentions(store, found, intentions, stream)

    undone = Undone()
    if found and dry_run:
        undone.problems = obstacles(found, found.journal.unreverted)
        _show_dry_run(found, undone.problems, no_sudo, stream)
    elif found:
        console.confirm("Undo it?", yes)
        progress = StepList()
        undone = running.undo(store, found.id, progress, use_sudo=not no_sudo)
        progress.clear()
        _show_outcome(store, undone, stream)
    elif not dry_run and recovery.needs_tidying(store):
        with store.lock():
            recovery.tidy(store)
    if json:
        _show_json(found, intentions, undone)
    console.leave(console.FAILED if undone.problems and not dry_run else console.OK)


def _show_json(run: "Run | None", intentions: list[str], undone: "Undone") -> None:
    console.show_json(
        {
            "run": run and run.id,
            "changes": intentions,
            "restored": undone.restored,
            "done": undone.done,
            "notes": undone.notes,
            "problems": undone.problems,
        }
    )


def _show_nothing_left(store: "Store", run_id: str, stream: TextIO) -> None:
    page = console.new_page(stream, root=store.root)
    sentence = f"Nothing to undo: run {run_id} has no change left to take back. To see the other runs:"
    console.suggest(page, sentence, next_command("history", Request(root=store.root)))
    console.show(page, stream)


def _show_intentions(store: "Store", run: "Run | None", intentions: list[str], stream: TextIO) -> None:
    page = console.new_page(stream, root=store.root)
    if run and not intentions:
        page.prose(f"Run {run.id} did not finish, and has left no change. Undo only closes it.")
    elif run:
        start = run.journal.starts[0]
        page.prose(f"Undoing run {run.id} ({start.command}, {start.time[:16].replace('T', ' ')}) will:", style="strong")
        for intention in intentions:
            page.prose(intention, 4, lead="  -")
    elif not store.is_system and os.path.isdir(SYSTEM_STORE):
        page.prose("Nothing to undo. Runs that were made as root are undone as root.")
    else:
        page.prose("Nothing to undo.")
    console.show(page, stream)


def _show_dry_run(run: "Run", problems: list[str], no_sudo: bool, stream: TextIO) -> None:
    for problem in problems:
        console.tell_failure(problem)
    page = console.new_page(stream, root=run.store.root)
    again = next_command(f"undo {run.id}{NO_SUDO if no_sudo else ''}", Request(root=run.store.root))
    when = "Once that is put right" if problems else "To go ahead"
    console.suggest(page, f"Nothing has been changed. {when}:", again)
    print(file=stream)
    console.show(page, stream)


def _show_outcome(store: "Store", undone: "Undone", stream: TextIO) -> None:
    page = console.new_page(stream, root=store.root)
    for note in undone.notes:
        page.prose(note, 2, lead=page.mark("info"), lead_style="info")
    for problem in undone.problems:
        console.tell_failure(problem)
    changes = len({*undone.restored, *undone.done})
    taken_back = f"Took back {count(changes, 'change')}."
    way_on = "is put right, undo again. To undo an earlier run, give its id from `cudafix history`."
    if not undone.problems:
        page.good(taken_back if changes else "There was nothing to take back. Another undo goes to the run before.")
    elif changes:
        page.prose(f"{taken_back} Once the rest {way_on}")
    else:
        page.prose(f"Nothing was taken back. Once that {way_on}")
    print(file=stream)
    console.show(page, stream)
