"""`cudafix check`: check the machine."""

from enum import Enum
from typing import Annotated

import typer

from cudafix.cli import console
from cudafix.cli.next_command import next_command
from cudafix.cli.options import Json, Strict, about_a_machine
from cudafix.model.hardware import ASK_A_GPU_NODE
from cudafix.model.request import Request


class Format(str, Enum):
    text = "text"
    json = "json"
    markdown = "markdown"


@about_a_machine
def check(
    request: Request,
    form: Annotated[
        Format,
        typer.Option(
            "--format", help="markdown is a bug report, without names, addresses or secrets.", show_default=False
        ),
    ] = Format.text,
    json: Json = False,
    strict: Strict = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Judge every environment and Jupyter kernel; as root, every user's.")
    ] = False,
) -> None:
    """Show the stack and what is wrong with it. Changes nothing.

    Example: cudafix check --python ~/venvs/asr
    """
    if everything:
        from cudafix.cli.check_all import check_all

        check_all(request, "json" if json else form.value, strict=strict)

    from cudafix.pipeline.inspection import inspect_machine
    from cudafix.rules.engine import diagnose
    from cudafix.rules.scope import judged_workloads
    from cudafix.rules.stack import stack_of
    from cudafix.ui.findings import diagnosis_data, show_findings, tally
    from cudafix.ui.overview import show_overview
    from cudafix.ui.scope import qualifier, scope_data, show_scope

    context = inspect_machine(request)
    diagnosis, snapshot = diagnose(context, request.selection), context.snapshot
    python, judged = snapshot.python.value, judged_workloads(context, request.selection)
    if json or form is Format.json:
        console.show_json(
            {
                **diagnosis_data(diagnosis),
                **scope_data(judged),
                "stack": stack_of(context),
                "gpus": snapshot.gpus.value,
                "environment": python and {"python": python.interpreter, "prefix": python.prefix, "kind": python.kind},
                "other_environments": snapshot.other_environments,
            }
        )
    elif form is Format.markdown:
        from cudafix.snapshots.report import bug_report

        print(bug_report(context, request))
    else:
        page = console.page_about(request)
        show_overview(page, context, diagnosis.findings)
        show_findings(page, diagnosis.findings)
        show_scope(page, judged, diagnosis, python.prefix if python else "")
        found = tally(diagnosis)
        if found:
            calm = "" if request.from_file else " Nothing has been changed."
            console.suggest(page, f"{found}.{calm} To see the fix:", next_command("repair --dry-run", request))
        else:
            page.gap()
            verdict = f"No fault found{qualifier(judged, diagnosis, request.selection)}"
            if judged:
                page.good(f"{verdict}.")
            else:  # a tick would pass for the health of an environment that the user forgot to activate
                page.prose(f"{verdict}, but no GPU package was judged.")
            if snapshot.platform.slurm == "login" and not snapshot.hardware_is_stated:
                page.prose(f"To judge this for the cluster's GPUs, add --gpu and --driver: {ASK_A_GPU_NODE}.", 2)
        console.show(page)
    console.leave(console.FAILED if diagnosis.count("error") or (strict and diagnosis.count("warning")) else console.OK)
