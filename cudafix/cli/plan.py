"""`cudafix plan`: show the steps, or export them."""

import os
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from cudafix.cli import console
from cudafix.cli.next_command import next_command
from cudafix.cli.options import (
    AsOf,
    Json,
    Offline,
    PythonVersion,
    Relax,
    RequirementFiles,
    Resolve,
    Specs,
    about_a_machine,
    for_stack,
    with_resolving,
)
from cudafix.host.portable import WINDOWS
from cudafix.model import codec
from cudafix.model.errors import UsageError
from cudafix.model.notes import Note
from cudafix.model.request import Request
from cudafix.model.secrets import redact_data
from cudafix.model.wording import count
from cudafix.ui.page import Page

if TYPE_CHECKING:
    from cudafix.actions.plan import Plan
    from cudafix.rules.context import CheckContext


_FROM_SNAPSHOT = (
    "This was planned from a snapshot, in which names may be replaced and private lines are left out of files. "
    "Before you run it, plan again on that machine."
)


class Format(str, Enum):
    text = "text"
    json = "json"
    sh = "sh"
    powershell = "powershell"
    markdown = "markdown"
    dockerfile = "dockerfile"
    conda = "conda"


@about_a_machine
def plan(
    request: Request,
    specs: Specs = None,
    requirement: RequirementFiles = None,
    python_version: PythonVersion = "",
    offline: Offline = "",
    resolve: Resolve = False,
    as_of: AsOf = "",
    relax: Relax = False,
    system: Annotated[
        str,
        typer.Option(
            "--os", metavar="NAME", help="Plan for a machine that is not at hand: ubuntu22.04, rocky9, windows."
        ),
    ] = "",
    form: Annotated[Format, typer.Option("--format", help="How to print the plan.", show_default=False)] = Format.text,
    out: Annotated[str, typer.Option("--out", metavar="FILE", help="Also save the plan, for `cudafix apply`.")] = "",
    json: Json = False,
) -> None:
    """Show the steps that would fix this machine, or with a SPEC the steps to a stack that works. Changes nothing.

    A SPEC is a requirement as pip writes it: torch, tensorflow==2.10, cuda==12.4.

    Example: cudafix plan tensorflow==2.10 --gpu "GTX 1080 Ti"
    """
    from cudafix.cli.own_environment import with_own_environment
    from cudafix.pipeline.planning import inspect_and_plan, plan_from_nothing
    from cudafix.ui.plans import is_for_windows, plan_data

    request = replace(for_stack(request, specs, requirement, python_version, offline), os=system, relax=relax)
    request = with_resolving(request, as_of, resolve=resolve)
    if json:
        form = Format.json
    _check_options(request, form, out)
    console.speak_of(request)
    _, context, made = inspect_and_plan(request)
    made = with_own_environment(made, request, context)
    if form in (Format.dockerfile, Format.conda):
        request, made = plan_from_nothing(request, made, context, is_image=form is Format.dockerfile)
    if out:
        _save(out, made, request, context)
    if form is Format.json:
        console.show_json(plan_data(made))
    elif form is Format.text:
        to_go_ahead = f"apply {out}" if out else _executing_command(request)
        show_planned(made, request, to_go_ahead, for_windows=is_for_windows(request, context))
    elif made.conflicts:
        console.tell(" ".join(made.conflicts), "error")
    else:
        from cudafix.exports.formats import export

        if request.from_file:
            made = replace(made, notes=(*made.notes, Note(_FROM_SNAPSHOT)))
        console.show_script(export(form.value, made, request, context))
    console.leave(console.FAILED if made.conflicts else console.OK)


def _check_options(request: Request, form: Format, out: str) -> None:
    stack_options = (request.os, request.python_version, request.resolve, request.relax)
    needs_a_stack = any(stack_options) or form in (Format.dockerfile, Format.conda)
    if needs_a_stack and not request.is_for_stack:
        raise UsageError(
            "Those options are for a stack, and none was named.",
            "For example: cudafix plan torch --os rocky9 --gpu A100",
        )
    if out and form not in (Format.text, Format.json):
        raise UsageError(
            "--out saves a plan for `cudafix apply`, not an export.", f"Use: cudafix plan --format {form.value} > FILE"
        )


def _executing_command(request: Request) -> str:
    return request.job or ("install" if request.is_for_stack else "repair")


def show_planned(made: "Plan", request: Request, to_go_ahead: str, *, for_windows: bool = WINDOWS) -> None:
    """Show a plan that has not been run. `to_go_ahead` is the command that runs it, and the steps suit its system."""
    from cudafix.ui.plans import show_downloads, show_plan, show_stack

    page = console.page_about(request)
    page.for_windows = for_windows
    if request.is_for_stack:
        show_stack(page, made)
    show_plan(page, made)
    page.gap()
    if request.offline:
        show_downloads(page, made, request.offline)
    if made.steps:
        _show_what_next(page, made, request, to_go_ahead)
    elif request.job and not made.conflicts:
        page.good("Nothing to change.")
    elif any(note.kind == "outcome" for note in made.notes):  # something else stands in for what was asked
        page.prose("Nothing would be changed.")
    elif not made.conflicts:
        page.good("This is installed already." if request.is_for_stack else "Nothing to fix in what could be checked.")
    console.show(page)


def _show_what_next(page: Page, made: "Plan", request: Request, to_go_ahead: str) -> None:
    from cudafix.pipeline.stated import is_for_other_hardware
    from cudafix.ui.plans import describe_steps

    command = _executing_command(request)
    first = made.steps[0]
    if request.os:
        sentence = f"{count(len(made.steps), 'step')}. On that machine, this plans again and runs them:"
        console.suggest(page, sentence, next_command(command, _on_that_machine(request)))
    elif request.from_file:
        sentence = f"{describe_steps(made, page.root_name)} This is advice. On that machine, this plans again and acts:"
        console.suggest(page, sentence, next_command(command, _on_that_machine(request)))
    elif is_for_other_hardware(request):
        page.prose(f"{describe_steps(made)} This is advice for the stated hardware, which is not this machine's.")
        console.suggest(
            page, "For the hardware that is here:", next_command("plan", replace(request, gpus=(), driver=""))
        )
    elif made.automatic:
        sentence = f"{describe_steps(made, page.root_name)} Nothing has been changed. To go ahead:"
        console.suggest(page, sentence, next_command(to_go_ahead, request))
    elif first.blocked and first.disrupts and not request.allow_disruption:
        sentence = f"{describe_steps(made)} Nothing has been changed. When that disruption is acceptable:"
        console.suggest(page, sentence, next_command(command, replace(request, allow_disruption=True)))
    else:
        afterwards = request.job or ("install" if request.is_for_stack else "check")
        console.suggest(page, f"{describe_steps(made)} Afterwards:", next_command(afterwards, request))


def _on_that_machine(request: Request) -> Request:
    """Return the request without what described the machine from afar."""
    return replace(request, from_file="", gpus=(), driver="", overlays=())


def _save(path: str, made: "Plan", request: Request, context: "CheckContext | None") -> None:
    """Write the plan to a file, for `cudafix apply`."""
    from cudafix.planning.saved import SCHEMA, as_saved
    from cudafix.ui.plans import plan_data

    # Whoever applies it may have another environment active, and another working folder.
    if context and context.snapshot.python.value and request.pid is None:
        request = replace(request, python=context.snapshot.python.value.interpreter)
    if context and request.app:
        request = replace(request, app=context.snapshot.workloads[-1].location)
    request = replace(request, requirement_files=tuple(map(os.path.abspath, request.requirement_files)))
    is_advice = context is None or bool(request.from_file)
    # What people read, and beside each step the action that `apply` compares.
    data = redact_data(plan_data(made), exact_keys=("commands",))
    for step, step_data in zip(made.steps, data["steps"], strict=True):
        step_data.update(action=as_saved(step.action), blocked=step.blocked)
    data = {"schema": SCHEMA, **data, "request": request.without_secrets(), "advice_only": is_advice}
    _write(path, codec.encode(data, indent=2) + "\n")


def _write(path: str, text: str) -> None:
    """Write a plan's file. Only an earlier plan is replaced: a slip must not cost another file."""
    try:
        if os.path.isfile(path) and os.path.getsize(path):
            with open(path, "rb") as earlier:
                if b'"advice_only"' not in earlier.read(1 << 26):
                    raise UsageError(
                        f"{path} exists, and is not a plan of cudafix's.", "Name another file, or remove that one."
                    )
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(
            f"The plan cannot be saved as {path}: {error.strerror}.", "Name a file that you may write."
        ) from None
