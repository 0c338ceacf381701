"""`cudafix why`: explain the loader's choice of a library."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from cudafix.cli import console
from cudafix.cli.next_command import next_command
from cudafix.cli.options import Json, about_a_machine
from cudafix.model.errors import UsageError
from cudafix.model.request import Request

if TYPE_CHECKING:
    from cudafix.rules.libraries.loader import Resolution


@about_a_machine
def why(
    request: Request,
    library: Annotated[str, typer.Argument(metavar="LIBRARY")],
    for_file: Annotated[
        str,
        typer.Option("--for", metavar="FILE", help="The program or library that loads it. Default: each framework."),
    ] = "",
    json: Json = False,
) -> None:
    """Show which copy of a library the loader takes, which it passes over, and why.

    LIBRARY is a name such as libcudnn.so.8 or cudart64_110.dll, or just cudnn. On Linux it can also be a symbol,
    such as ncclCommResume: then the answer is the file that defines it.

    Example: cudafix why libcudnn.so.8
    """
    from cudafix.pipeline.inspection import find_binary, inspect_machine
    from cudafix.rules.libraries.why import explain_name
    from cudafix.ui.why import answers_data

    if not library or "/" in library or "\\" in library:
        raise UsageError(f"{library!r} is not a library's name.", "For example: cudafix why libcudnn.so.8 --for FILE")
    context = inspect_machine(request)
    if not context.snapshot.system.loader.is_glibc:
        raise UsageError(
            "This system's loader is musl's, and cudafix models only glibc's.", "`ldd FILE` shows what musl takes."
        )
    path = find_binary(request, context, for_file) if for_file else ""
    answers = explain_name(context, library, path)
    if json:
        console.show_json(answers_data(answers))
    else:
        _show(request, answers, path)
    console.leave(console.OK if all(answer.resolved for answer in answers) else console.FAILED)


def _show(request: Request, answers: Sequence["Resolution"], path: str) -> None:
    """Show the answers, and what to do next. `path` is the file that --for named, if any."""
    from cudafix.ui.why import show_answers

    page = console.page_about(request)
    show_answers(page, answers)
    if any(answer.fault or (answer.needed_by and not answer.resolved) for answer in answers):
        if path and not request.from_file:
            request = replace(request, app=path)
        console.suggest(page, "For the cause and its fix:", next_command("check", request))
    elif not all(answer.resolved for answer in answers):
        page.gap()
        page.prose("If another program asked for it, name that with --python or --for.")
    console.show(page)
