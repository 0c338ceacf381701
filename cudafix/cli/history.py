"""`cudafix history`: list the runs, or free the room that they keep for undo."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cudafix.cli import console
from cudafix.cli.next_command import next_command, quoted
from cudafix.cli.options import DryRun, Json, Root, Yes
from cudafix.host.machine import checked_root
from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.model.wording import count, first_few, size

if TYPE_CHECKING:
    from cudafix.execution.store import Run, Store


def history(
    run: Annotated[str, typer.Argument(metavar="[RUN]")] = "",
    prune: Annotated[
        bool,
        typer.Option(
            "--prune", help="Free the room that finished runs keep for undo. They can then no longer be undone."
        ),
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
    root: Root = "/",
) -> None:
    """List the runs that changed something, oldest first.

    With --prune, RUN names the one run to give up, even if it is unfinished.

    Example: cudafix history --prune --dry-run
    """
    from cudafix.execution.store import Store

    store = Store(checked_root(root))
    console.speak_of(Request(root=store.root))
    if run and not prune:
        undo = quoted(["cudafix", "undo", run])
        raise UsageError("history takes a run only with --prune.", f"To take it back: `{undo}`")
    for damaged in store.damaged():
        console.tell(damaged.damage, "warning")
    pruned = _prune(store, run, dry_run=dry_run, yes=yes, json=json) if prune else None
    if json:
        listed: dict[str, object] = {"runs": [_run_data(each) for each in store.runs()]}
        console.show_json(listed if pruned is None else {**listed, "pruned": pruned})
    elif not prune:
        _show_runs(store)


def _run_data(run: "Run") -> dict[str, object]:
    from cudafix.execution.pruning import room_kept

    journal = run.journal
    return {
        "id": run.id,
        "time": journal.starts[0].time,
        "command": journal.starts[0].command,
        "status": journal.status,
        "steps": journal.steps_done,
        "paths": list(dict.fromkeys(change.path for change in journal.changes)),
        "can_undo": journal.can_be_undone,
        "kept_bytes": room_kept(run),
    }


def _show_runs(store: "Store") -> None:
    from cudafix.execution.pruning import room_kept

    page, runs = console.new_page(root=store.root), store.runs()
    rooms = [room_kept(run) for run in runs]
    for run, room in zip(runs, rooms, strict=True):
        page.gap()
        page.heading("", "", _label(run), run.journal.status, 0)
        if run.journal.starts[0].request.python:
            page.prose(f"for {run.journal.starts[0].request.python}", 2)
        for title in run.journal.steps_done:
            page.prose(title, 4, lead="  -")
        if room:
            page.prose(f"It keeps {size(room)} for undo.", 2)
        elif run.journal.is_pruned:
            page.prose("It was pruned, and cannot be undone.", 2)
    page.gap()
    about = Request(root=store.root)
    if any(rooms):
        console.suggest(page, f"To free {size(sum(rooms))}:", next_command("history --prune", about))
    if any(run.journal.can_be_undone for run in runs):
        console.suggest(page, "To take back the last one, or with its id any other:", next_command("undo", about))
    elif not runs:
        page.prose(f"No runs are recorded in {store.outside_path}.")
    console.show(page)


def _prune(store: "Store", run_id: str, *, dry_run: bool, yes: bool, json: bool) -> list[dict[str, object]]:
    """Show what goes, ask, and delete it. Return it as JSON data."""
    from cudafix.execution.pruning import prunable, prune
    from cudafix.execution.reverting import describe_undo

    store.require_ours()
    stream = sys.stderr if json else sys.stdout
    page, going = console.new_page(stream, root=store.root), prunable(store, run_id)
    total = size(sum(each.size for each in going))
    for run, room in going:
        page.gap()
        page.heading("", "", _label(run), size(room), 0)
        page.prose("Undo will no longer be able to:", 2)
        for line in describe_undo(run.journal.unreverted):
            page.prose(line, 4, lead="  -")
    if not going:
        page.prose("Nothing to prune.")
    elif dry_run:
        again = next_command(f"history --prune {run_id}".strip(), Request(root=store.root))
        console.suggest(page, f"Nothing has been deleted. To free {total}:", again)
    console.show(page, stream)

    if going and not dry_run:
        console.confirm(f"Free {total}, and give up the undo of {count(len(going), 'run')}?", yes)
        saved = prune(store, going)
        page = console.new_page(stream)
        page.good(f"Deleted {total} of originals.")
        if saved:
            page.prose(f"These were in a former build's folder, and have been kept: {first_few(saved)}.")
        print(file=stream)
        console.show(page, stream)
    return [{"id": each.run.id, "bytes": each.size} for each in going]


def _label(run: "Run") -> str:
    start = run.journal.starts[0]
    releases = (spec.removesuffix(".*") for spec in start.request.job_specs)
    asked = " ".join([start.command, *releases, *start.request.specs, *start.request.requirement_files])
    return f"{run.id}  {asked}"
