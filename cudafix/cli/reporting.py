"""Report how a run ended."""

import os
import sys
import tempfile
from typing import NamedTuple

from msgspec.structs import replace

from cudafix.actions.plan import Plan
from cudafix.cli import console
from cudafix.cli.next_command import next_command
from cudafix.execution.running import Outcome
from cudafix.exports.script import shell_script
from cudafix.host.portable import WINDOWS
from cudafix.model.findings import Diagnosis
from cudafix.model.request import Request
from cudafix.model.snapshot import PythonEnvironment
from cudafix.model.wording import count
from cudafix.rules.scope import Judged
from cudafix.ui.findings import diagnosis_data, show_findings, tally
from cudafix.ui.page import Page
from cudafix.ui.plans import plan_data, show_plan, show_steps
from cudafix.ui.scope import qualifier, scope_data, show_scope


class Result(NamedTuple):
    """What the check after a run found."""

    diagnosis: Diagnosis
    left: Plan
    status: int
    python: PythonEnvironment | None
    judged: list[Judged]
    activation: str = ""  # the command that activates the environment, where one was made or its scripts changed


def report(command: str, request: Request, result: Result, outcome: Outcome, done: list[str], *, json: bool) -> None:
    """Say how the run ended, what is left, and what to run next."""
    script = _write_script(outcome, request.root) if outcome.for_administrator and not WINDOWS else ""
    if outcome.failure:
        console.tell_failure(outcome.failure)
    if json:
        _show_as_json(result, outcome, done, script)
        return
    page = console.new_page(root=request.root)
    _show_what_is_left(page, command, request, result, outcome, script)
    if result.activation and not outcome.failure:
        console.suggest(page, "To use it:" if request.root == "/" else "To use it, on that system:", result.activation)
    if outcome.can_be_undone and (done or (outcome.run_id and outcome.failure)):
        undo = next_command("undo", Request(root=request.root))
        console.suggest(page, f"To take back this run, {outcome.run_id}:", undo)
    if outcome.run_id:
        print(file=sys.stderr)
    console.show(page)


def _show_what_is_left(
    page: Page, command: str, request: Request, result: Result, outcome: Outcome, script: str
) -> None:
    about = request
    if result.python and result.activation:
        about = replace(request, python=result.python.prefix)
    has_manual_steps = any(step.manual for step in result.left.steps)
    if has_manual_steps or outcome.for_administrator or outcome.failure:
        if has_manual_steps and not outcome.failure:
            _show_steps_left(page, result.left, request.root, outcome, has_script=bool(script))
        _show_how_to_continue(page, next_command(command, request), request, result, outcome, script)
    elif request.job:
        _show_end_of_job(page, request, result, has_run=bool(outcome.run_id))
    elif request.is_for_stack and result.left.automatic:
        page.prose("Checked again: these steps ran, but did not bring all that they should have:", style="strong")
        show_steps(page, result.left.steps, request.root)
        sentence = "A setting such as pip's no-deps, or an incomplete index, can cause that. To see what is missing:"
        console.suggest(page, sentence, next_command("check", about))
    else:
        _show_verdict(page, about, result, has_run=bool(outcome.run_id))


def _show_end_of_job(page: Page, request: Request, result: Result, *, has_run: bool) -> None:
    left = result.left
    if left.steps or left.conflicts:
        page.prose("Checked again: the steps ran, but this is left:", style="strong")
        show_plan(page, left)
        return
    for note in left.notes:
        if note.kind != "outcome":
            page.prose(note.text, 2, lead="-")
    state = " ".join(note.text for note in left.notes if note.kind == "outcome")
    page.gap()
    page.good(f"Checked again: {state}" if has_run else f"Nothing to change: {state}")
    remaining = tally(result.diagnosis)
    if remaining:
        console.suggest(
            page, f"A check of the whole stack finds {remaining}. For details:", next_command("check", request)
        )


def _show_steps_left(page: Page, left: Plan, root: str, outcome: Outcome, *, has_script: bool) -> None:
    if left.automatic and not has_script:
        # Alone, a manual step such as a reboot would seem to be due now.
        page.prose("Checked again, and these steps remain:", style="strong")
        show_steps(page, left.steps, root)
        return
    page.prose("Left for you:" if outcome.run_id else "cudafix cannot do this itself:", style="strong")
    show_steps(page, [step for step in left.steps if step.manual], root)
    page.gap()
    for note in left.note_texts:
        page.prose(note, 2, lead="-")


def _show_how_to_continue(
    page: Page, again: str, request: Request, result: Result, outcome: Outcome, script: str
) -> None:
    """Say who has to do the rest, and give the command that carries on."""
    steps = count(len(outcome.for_administrator), "step")
    if outcome.for_administrator and WINDOWS:
        sentence = f"{steps} can be done only in a terminal that runs as administrator. There, run:"
        console.suggest(page, sentence, again)
        return
    if script:
        sentence = f"{steps} must be run as root, which cudafix could not become. Give your administrator this script:"
        console.suggest(page, sentence, script)
    when = "Afterwards"
    if outcome.is_interrupted:
        when = "When you are ready"
    elif outcome.failure:
        when = "Once that is put right"
    state = ""
    remaining = tally(result.diagnosis)
    if outcome.run_id and not (outcome.failure or outcome.for_administrator or result.left.automatic):
        state = "cudafix's own steps are done, and the rest is for you to do. "
    elif remaining and not (request.is_for_stack or request.job):
        state = f"A check still finds {remaining}. "
    console.suggest(page, f"{state}{when}, carry on with:", again)


def _show_as_json(result: Result, outcome: Outcome, done: list[str], script: str) -> None:
    run = {"run": outcome.run_id or None, "done": done, "failure": outcome.failure or None}
    left = {**diagnosis_data(result.diagnosis), **scope_data(result.judged), **plan_data(result.left)}
    python = None
    if result.python:
        python = {"python": result.python.interpreter, "prefix": result.python.prefix, "kind": result.python.kind}
    console.show_json({**run, "administrator_script": script or None, "environment": python, **left})


def _show_verdict(page: Page, request: Request, result: Result, *, has_run: bool) -> None:
    remaining = tally(result.diagnosis)
    if remaining:
        show_findings(page, [finding for finding in result.diagnosis.findings if finding.severity != "info"])
        finds = "The steps are done, but a new check finds" if has_run else "A check finds"
        console.suggest(page, f"{finds} {remaining}. To see the fix:", next_command("repair --dry-run", request))
        return
    show_scope(page, result.judged, result.diagnosis, result.python.prefix if result.python else "")
    scope = qualifier(result.judged, result.diagnosis, request.selection)
    page.gap()
    stand_in = " ".join(note.text for note in result.left.notes if note.kind == "outcome")
    if stand_in:
        page.prose(f"{stand_in} No fault was found{scope}.")
    elif has_run:
        page.good(f"Checked again: no fault is left{scope}.")
    elif request.is_for_stack:
        page.good(f"It is installed already, and no fault was found{scope}.")
    else:
        page.good(f"Nothing to fix{scope}.")


def _write_script(outcome: Outcome, root: str) -> str:
    """Save root's steps as a script, and return its path.

    It goes in the working folder, where the user will find it; failing that, among the temporary files.
    """
    content = os.fsencode(shell_script(outcome.for_administrator, root))
    for folder in (".", tempfile.gettempdir()):
        try:
            descriptor, path = tempfile.mkstemp(".sh", "cudafix-root-steps-", folder)
            with open(descriptor, "wb") as file:
                file.write(content)
                os.fchmod(descriptor, 0o644)
        except OSError:
            continue
        return os.path.abspath(path)
    console.tell("The root steps could not be saved. `cudafix plan --format sh` prints them.", "error")
    return ""
