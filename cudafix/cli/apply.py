"""`cudafix apply`: execute a saved plan."""

from typing import Annotated

import msgspec
import typer

from cudafix.cli.next_command import next_command
from cudafix.cli.options import DryRun, Json, NoSudo, Root, Yes
from cudafix.host.machine import checked_root, require_answer
from cudafix.model.errors import UsageError
from cudafix.model.request import Request


def apply(
    file: Annotated[str, typer.Argument(metavar="FILE")],
    dry_run: DryRun = False,
    yes: Yes = False,
    no_sudo: NoSudo = False,
    json: Json = False,
    root: Root = "/",
) -> None:
    """Execute a saved plan, if planning again gives the same steps.

    FILE is a plan saved with `cudafix plan --out`.

    Example: cudafix apply fix.json
    """
    from cudafix.cli.executing import Consent, plan_and_execute
    from cudafix.planning.saved import MOST_BYTES, read_saved_plan

    require_answer(file)
    try:
        with open(file, "rb") as opened:
            saved = read_saved_plan(file, opened.read(MOST_BYTES + 1))
    except OSError as error:
        raise UsageError(
            f"{file} cannot be read: {error.strerror}.", "Make a plan with `cudafix plan --out FILE`."
        ) from None
    root = checked_root(root)
    if saved.advice_only or saved.request.from_file:
        raise UsageError(
            f"{file} was planned for a machine that was not at hand, so it is advice.", "Plan again on that machine."
        )
    if (saved.request.root == "/") != (root == "/"):
        made_for = "a running system" if saved.request.root == "/" else f"the system under {saved.request.root}"
        again = next_command(f"apply {file}", Request(root=saved.request.root))
        raise UsageError(f"{file} was planned for {made_for}.", f"Plan again, or apply it there: `{again}`")
    plan_and_execute(
        f"apply {file}",
        msgspec.structs.replace(saved.request, root=root),
        Consent(dry_run, yes, not no_sudo, json),
        saved,
    )
