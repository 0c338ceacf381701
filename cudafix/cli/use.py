"""`cudafix use`: make an installed toolkit the default."""

from typing import Annotated

import typer

from cudafix.cli.jobs import for_job
from cudafix.cli.options import DryRun, Json, NoSudo, Specs, Yes, about_a_machine
from cudafix.model.request import Request


@about_a_machine
def use(
    request: Request,
    specs: Specs = None,
    system: Annotated[bool, typer.Option("--system", help="For the system, though an environment is active.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    no_sudo: NoSudo = False,
    json: Json = False,
) -> None:
    """Make an installed toolkit the default: for the active environment, or else for the system.

    Example: cudafix use cuda==11.8 --dry-run
    """
    from cudafix.cli.executing import Consent, plan_and_execute

    plan_and_execute("use", for_job(request, "use", specs, for_system=system), Consent(dry_run, yes, not no_sudo, json))
