"""`cudafix install`: install a stack that works."""

from msgspec.structs import replace

from cudafix.cli.options import (
    AsOf,
    DryRun,
    Json,
    NoSudo,
    Offline,
    PythonVersion,
    Relax,
    RequirementFiles,
    Resolve,
    Specs,
    Yes,
    about_a_machine,
    for_stack,
    with_resolving,
)
from cudafix.model.errors import UsageError
from cudafix.model.request import Request


@about_a_machine
def install(
    request: Request,
    specs: Specs = None,
    requirement: RequirementFiles = None,
    python_version: PythonVersion = "",
    offline: Offline = "",
    as_of: AsOf = "",
    relax: Relax = False,
    dry_run: DryRun = False,
    resolve: Resolve = False,
    yes: Yes = False,
    no_sudo: NoSudo = False,
    json: Json = False,
) -> None:
    """Choose a stack that works on this machine, show the steps, ask, and install it.

    A SPEC is a requirement as pip writes it: torch, tensorflow==2.10, cuda==12.4, driver==580.

    Example: cudafix install torch
    """
    from cudafix.cli.executing import Consent, plan_and_execute

    request = for_stack(request, specs, requirement, python_version, offline)
    if not request.is_for_stack:
        raise UsageError(
            "Name what to install.", "For example: cudafix install torch, or cudafix install -r requirements.txt"
        )
    request = with_resolving(replace(request, relax=relax), as_of, resolve=resolve or not dry_run)
    plan_and_execute("install", request, Consent(dry_run, yes, not no_sudo, json))
