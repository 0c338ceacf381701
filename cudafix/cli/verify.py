"""`cudafix verify`: compute on the GPU."""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from cudafix.cli import console
from cudafix.cli.next_command import next_command
from cudafix.cli.options import Json, Strict, about_a_machine
from cudafix.model.errors import UsageError
from cudafix.model.findings import Diagnosis, Finding
from cudafix.model.request import Request

if TYPE_CHECKING:
    from cudafix.rules.context import CheckContext
    from cudafix.verify.stages import Attempt


@about_a_machine
def verify(
    request: Request,
    framework: Annotated[
        list[str] | None, typer.Option("--framework", metavar="NAME", help="Only this framework. Repeatable.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option("--timeout", metavar="SECONDS", help="For each child. Default: 60; a framework, 300 or more."),
    ] = None,
    json: Json = False,
    strict: Strict = False,
) -> None:
    """Prove that the GPU computes, through the driver and each framework.

    Example: cudafix verify --python ~/venvs/asr
    """
    console.leave(run_verification(request, json, frameworks=framework or (), seconds=timeout, strict=strict))


def why_not_verifiable(request: Request) -> str:
    """Return why the request cannot be verified, or an empty string if it is about this machine as it stands."""
    options = {"--root": request.root != "/", "--gpu": request.gpus, "--driver": request.driver, "--os": request.os}
    for name, is_given in options.items():
        if is_given:
            return f"cudafix verify computes on this machine's own GPUs, so it cannot take {name}."
    return ""


def run_verification(
    request: Request,
    json: bool = False,
    *,
    frameworks: Sequence[str] = (),
    seconds: float | None = None,
    strict: bool = False,
) -> int:
    """Run the checks, show their results and return the exit status. --only and --ignore cannot hide a failure."""
    from cudafix.pipeline.inspection import inspect_machine
    from cudafix.ui.findings import diagnosis_data
    from cudafix.verify.frameworks import installed
    from cudafix.verify.runner import Runner
    from cudafix.verify.view import attempts_data, conclusion, has_passed

    reason = why_not_verifiable(request)
    if reason:
        raise UsageError(reason, "`cudafix check` judges a machine that is mounted or described.")
    if seconds is not None and not 0 < seconds <= 86400:
        raise UsageError(f"--timeout {seconds:g} is out of range.", "Give up to 86400 seconds: --timeout 600")
    context = inspect_machine(request)
    variables = dict(os.environ) if request.pid is None else _variables_of(request.pid)
    console.hide_secrets_of(variables)
    workloads = installed(context.snapshot, [name.lower() for name in frameworks])
    runner = Runner(context, variables | request.variables, workloads, bool(frameworks), seconds)
    attempts = list(runner.run()) if json else _show_as_they_end(runner.run())
    failures, remarks = _findings_of(attempts, context, request)
    diagnosis = Diagnosis((*failures, *remarks), ())
    python = context.snapshot.python.value
    if json:
        findings = diagnosis_data(diagnosis)["findings"]
        console.show_json({**attempts_data(attempts), "python": python and python.interpreter, "findings": findings})
    else:
        last_words = conclusion(attempts, python.prefix if python else "")
        _show_conclusion(request, diagnosis, last_words, can_repair=_can_repair(context, failures))
    if not has_passed(attempts):
        return console.FAILED if failures else console.WAITING
    return console.FAILED if strict and diagnosis.count("warning") else console.OK


def _show_as_they_end(coming: Iterable["Attempt"]) -> list["Attempt"]:
    from cudafix.verify.view import show_attempt

    attempts = []
    for attempt in coming:
        attempts.append(attempt)
        page = console.new_page()
        show_attempt(page, attempt, names_the_gpu=len(attempts[0].results.devices) > 1)
        console.show(page)
    return attempts


def _findings_of(
    attempts: Sequence["Attempt"], context: "CheckContext", request: Request
) -> tuple[list[Finding], list[Finding]]:
    """Return the causes of the attempts' failures, each once, and the remarks that the request selects."""
    from cudafix.verify.failures import explain_failure

    failures = {}
    remarks = []
    for attempt in attempts:
        if attempt.fault:
            failures.update({finding.key: finding for finding in explain_failure(context, attempt)})
        remarks += [remark for remark in attempt.remarks if request.selection.admits(remark.id)]
    return list(failures.values()), remarks


def _can_repair(context: "CheckContext", failures: Collection[Finding]) -> bool:
    """Return whether `check` finds one of these failures too, so that `repair` has a step for it."""
    from cudafix.rules.engine import diagnose

    keys = {failure.key for failure in failures if failure.id != "gpu.absent"}
    if not keys:
        return False
    return any(finding.key in keys and finding.severity != "info" for finding in diagnose(context).findings)


def _show_conclusion(request: Request, diagnosis: Diagnosis, last_words: str, *, can_repair: bool) -> None:
    from cudafix.ui.findings import show_findings

    page = console.new_page()
    show_findings(page, diagnosis.findings)
    if can_repair:
        console.suggest(page, f"{last_words} To see the fix:", next_command("repair --dry-run", request))
    else:
        page.gap()
        page.prose(last_words)
    print()
    console.show(page)


def _variables_of(pid: int) -> dict[str, str]:
    """Return a process's environment variables. Another user's are refused: they choose what code we would load."""
    import psutil

    try:
        process = psutil.Process(pid)
        if sys.platform != "win32" and process.uids().real != os.getuid():
            raise UsageError(f"Process {pid} is another user's.", f"Run cudafix verify as {process.username()}.")
        return process.environ()
    except psutil.Error:
        raise UsageError(
            f"Process {pid} cannot be read.", "It may have ended; --python names its environment."
        ) from None
