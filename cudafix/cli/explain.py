"""`cudafix explain`: diagnose pasted text."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from cudafix.cli import console
from cudafix.cli.next_command import next_command
from cudafix.cli.options import Json, Strict, about_a_machine
from cudafix.host.machine import require_answer
from cudafix.model.errors import UsageError
from cudafix.model.findings import Diagnosis, Selection
from cudafix.model.request import Request

if TYPE_CHECKING:
    from compat_matrix import Matrix
    from cudafix.model.snapshot import Snapshot

_HOW = "Give it what the failing program printed, as in `python train.py 2>&1 | cudafix explain`."


@about_a_machine
def explain(
    request: Request,
    words: Annotated[list[str] | None, typer.Argument(metavar="[FILE|-|TEXT]")] = None,
    here: Annotated[bool, typer.Option("--here", help="Also inspect this machine, to settle the cause.")] = False,
    json: Json = False,
    strict: Strict = False,
) -> None:
    """Diagnose an error message, a log or a listing. Reads only the text; --gpu and --driver add what it lacks.

    With no FILE it reads standard input.

    Example: python train.py 2>&1 | cudafix explain
    """
    from cudafix.actions.plan import Plan
    from cudafix.explain import diagnose_paste, merge_with_machine
    from cudafix.explain.logparse import MOST_BYTES, read_paste_bytes
    from cudafix.explain.view import explanation_data, show_explanation, without_a_fault
    from cudafix.faults import require_known_faults
    from cudafix.pipeline.inspection import inspect_machine, matrix_for
    from cudafix.rules.engine import diagnose
    from cudafix.ui.findings import tally

    if not here and replace(request, gpus=(), driver="", selection=Selection(), overlays=()) != Request():
        raise UsageError("Those options choose a machine, and explain reads only the text.", "Add --here.")
    if not here:
        console.speak_of(Request())  # the text may be from any machine
    require_known_faults(request.selection, of_a_text=True)
    matrix = matrix_for(request)
    paste = read_paste_bytes(_read(_one_source(words or []), MOST_BYTES), matrix, on_windows=os.name == "nt")
    _state_hardware(paste.snapshot, request, matrix)
    diagnosis = diagnose_paste(paste)
    can_repair = False
    if here:
        context = inspect_machine(request)
        diagnosis = merge_with_machine(diagnosis, context, request.selection)
        can_repair = bool(tally(diagnose(context, request.selection)))
    selected = tuple(finding for finding in diagnosis.findings if request.selection.admits(finding.id))
    diagnosis = Diagnosis(selected, diagnosis.skipped)

    plan = Plan()
    if tally(diagnosis) and not can_repair:
        from cudafix.explain.advice import advise

        plan = advise(paste, diagnosis)
    if json:
        console.show_json(explanation_data(paste.snapshot, diagnosis, plan))
    else:
        page = console.new_page(root=request.root)
        show_explanation(page, paste, diagnosis, plan)
        found = tally(diagnosis) or without_a_fault(diagnosis)
        sentence, command = _what_next(request, diagnosis, here=here, can_repair=can_repair)
        console.suggest(page, f"{found}. {sentence}", command)
        console.show(page)
    console.leave(console.status_of(diagnosis, strict=strict))


def _what_next(request: Request, diagnosis: Diagnosis, *, here: bool, can_repair: bool) -> tuple[str, str]:
    """Return the page's last sentence, and the command that it leads to."""
    from cudafix.cli.verify import why_not_verifiable
    from cudafix.explain.answers import LEAD_TO_WATCH, WATCH

    if can_repair:
        return "Nothing has been changed. To see the fix:", next_command("repair --dry-run", request)
    if here and any(finding.severity != "info" for finding in diagnosis.findings):
        return "`repair` has no step for that here. To see what was judged:", next_command("check", request)
    if any(finding.id in LEAD_TO_WATCH for finding in diagnosis.findings):
        return "While the job runs, this graphs each GPU's load and names what holds it back:", WATCH
    if here:
        scope = request.selection.scope(has_gaps=bool(diagnosis.skipped))
        if why_not_verifiable(request):
            return f"This machine shows none{scope}. To see what was judged:", next_command("check", request)
        return f"This machine shows none{scope}. To prove that its GPU computes:", next_command("verify", request)
    if any(finding.alternatives for finding in diagnosis.findings):
        sentence = "Only the text was read. To settle the cause, pipe the same text into this on that machine:"
        return sentence, "cudafix explain --here"
    return "Only the text was read. To learn more, run this on that machine:", "cudafix check"


def _one_source(words: list[str]) -> str:
    """Return a file's name, - or the message itself, which arrives as several words if it had no quotes."""
    if words and words[0] != "-":
        require_answer(words[0])
    if len(words) > 1 and os.path.isfile(words[0]):
        raise UsageError("explain reads one file.", "For several: cat FILE... | cudafix explain")
    return " ".join(words) if words else "-"


def _read(source: str, most: int) -> bytes:
    """Return the text, up to one byte past the limit, which is enough to know that it was passed."""
    data = _read_stdin(most + 1) if source == "-" else _read_file_or_message(source, most + 1)
    if not data or data.isspace():
        raise UsageError("There is no text to explain.", _HOW)
    return data


def _read_stdin(size: int) -> bytes:
    if sys.stdin is None:
        return b""
    if sys.stdin.isatty():
        end_of_input = "Ctrl-Z, Enter" if os.name == "nt" else "Ctrl-D"
        console.tell(f"Paste the text, then press Enter and {end_of_input}.")
    return sys.stdin.buffer.read(size)


def _read_file_or_message(source: str, size: int) -> bytes:
    try:
        with open(source, "rb") as stream:
            return stream.read(size)
    except (OSError, ValueError) as error:
        if " " in source and not os.path.lexists(source):  # the message itself, in quotes
            return source.encode(errors="replace")
        reason = "it is a folder" if os.path.isdir(source) else getattr(error, "strerror", error)
        raise UsageError(f"{source} cannot be read: {reason}.", "Name a file of text, or pipe the text in.") from None


def _state_hardware(snapshot: "Snapshot", request: Request, matrix: "Matrix") -> None:
    """Put --gpu and --driver into the snapshot, in place of what the text says."""
    from cudafix.model.facts import known
    from cudafix.model.hardware import Driver
    from cudafix.pipeline.inspection import stated_gpus

    if request.gpus:
        snapshot.gpus = known(stated_gpus(request, matrix), "--gpu")
    if request.driver:
        snapshot.driver = Driver() if request.driver == "none" else Driver(loaded=known(request.driver, "--driver"))
