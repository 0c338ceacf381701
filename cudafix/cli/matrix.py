"""`cudafix matrix`: look up compatibility."""

from typing import Annotated

import typer

from cudafix.cli import console
from cudafix.cli.options import Json, Overlays
from cudafix.model.errors import UsageError
from cudafix.model.request import Request


def matrix(
    name: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    json: Json = False,
    overlays: Overlays = None,
) -> None:
    """Look up compatibility, with sources.

    NAME is a GPU, a soname, or a part with or without a version: torch==2.7, cuda 12.4, driver 535, vllm.

    Example: cudafix matrix GTX 1080 Ti
    """
    from compat_matrix.lookup import look_up, suggestions
    from cudafix.pipeline.inspection import matrix_for
    from cudafix.ui import matrix as views

    tables = matrix_for(Request(overlays=tuple(overlays or ())))
    wanted = " ".join(name or ()).strip()
    if not wanted:
        if json:
            console.show_json(views.overview_data(tables))
        else:
            print(views.overview_text(tables))
        return
    answer = look_up(tables, wanted)
    if answer is None:
        close = suggestions(tables, wanted)
        hint = f"Did you mean {' or '.join(close)}?" if close else "`cudafix matrix` lists what it has."
        raise UsageError(f"The matrix of {tables.date} has nothing under {wanted!r}.", hint)
    if json:
        console.show_json(views.answer_data(answer, tables))
    else:
        print(views.answer_text(answer, tables))
