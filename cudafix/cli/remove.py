"""`cudafix remove`: remove a toolkit or a cuDNN."""

from typing import Annotated

import typer

from cudafix.cli.jobs import for_job
from cudafix.cli.options import DryRun, Json, NoSudo, Specs, Yes, about_a_machine
from cudafix.model.request import Request


@about_a_machine
def remove(
    request: Request,
    specs: Specs = None,
    system: Annotated[bool, typer.Option("--system", help="Never the active environment's own copy.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    no_sudo: NoSudo = False,
    json: Json = False,
) -> None:
    """Remove a toolkit or a cuDNN that nothing needs. The driver stays.

    A SPEC is cuda==11.8 or cudnn==8.9. It goes through whatever installed it.

    Example: cudafix remove cuda==11.8 --dry-run
    """
    from cudafix.cli.executing import Consent, plan_and_execute

    request = for_job(request, "remove", specs, for_system=system)
    plan_and_execute("remove", request, Consent(dry_run, yes, not no_sudo, json))
