"""The `cudafix` command."""

import errno
import os
import sys
from enum import Enum
from types import TracebackType
from typing import Annotated

import typer
import typer.completion

from compat_matrix import MatrixError
from cudafix import __version__
from cudafix.cli import console
from cudafix.cli.commands import LazyGroup
from cudafix.cli.streams import guarded_streams
from cudafix.model.errors import Unknown, UsageError

_OWN_FLAGS = ("-h", "--help", "--version", "--completion")
_COMPLETION_VARIABLE = "_CUDAFIX_COMPLETE"
# These tell of the machine's state, and not of a bug in cudafix.
_SYSTEM_ERRORS = (errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)

# Without rich's panels, the examples in the help can be copied whole.
app = typer.Typer(
    cls=LazyGroup, add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["--help", "-h"]}
)


class Shell(str, Enum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"cudafix {__version__}")
        raise typer.Exit


def _show_completion(context: typer.Context, shell: str | None) -> None:
    if shell and not context.resilient_parsing:
        _enable_completion()
        instruction = f"source_{Shell(shell).value}"
        status = typer.completion.shell_complete(context.command, {}, "cudafix", _COMPLETION_VARIABLE, instruction)
        raise typer.Exit(status)


def _enable_completion() -> None:
    """Have typer register its shells, which it does by itself only for an app with its own completion options."""
    typer.completion.get_completion_inspect_parameters()


@app.callback()
def cudafix(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    completion: Annotated[
        Shell | None,
        typer.Option(
            callback=_show_completion, help="Print the script that completes cudafix's commands in that shell."
        ),
    ] = None,
) -> None:
    """Find and repair what is wrong with a CUDA stack. With no command, it checks.

    Example: cudafix repair --dry-run
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if arguments is None:
        arguments = sys.argv[1:]
        sys.excepthook = _show_traceback
    if _COMPLETION_VARIABLE in os.environ:
        _enable_completion()
    console.begin()
    with guarded_streams():
        status = _run(_with_a_command(arguments))
        sys.exit(console.final_status(status))


def _with_a_command(arguments: list[str]) -> list[str]:
    """Read `help plan` as `plan --help`, and no command as `check`."""
    if not arguments:
        return ["check"]
    first = arguments[0]
    if first == "help":
        return [*arguments[1:2], "--help"]
    if first.startswith("-") and first.partition("=")[0] not in _OWN_FLAGS:
        return ["check", *arguments]
    return arguments


def _run(arguments: list[str]) -> int:
    """Run a command, and return its exit status. Whatever stops it is told in a sentence."""
    try:
        typer.main.get_command(app).main(arguments, prog_name="cudafix")
    except SystemExit as end:
        return int(end.code or console.OK)
    except UsageError as error:
        _tell(str(error), error.hint)
    except MatrixError as error:
        _tell(str(error), "Correct that overlay, or leave it out.")
    except Unknown as error:
        hint = "Bring that mount back, and try again." if error.timed_out else "Run it as a user who may read that."
        _tell(f"cudafix cannot read {error}.", hint)
    except Exception as error:
        if os.environ.get("CUDAFIX_DEBUG"):
            raise
        _tell_unexpected(error)
        return console.FAILED
    return console.NOTHING_DONE


def _tell_unexpected(error: Exception) -> None:
    hint = "`cudafix history` shows whether anything was changed."
    if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
        path = f"{error.filename}: " if error.filename else ""
        _tell(f"cudafix had to stop: {path}{error.strerror}.", hint)
    else:
        _tell(
            f"cudafix has a bug: {type(error).__name__}: {error}.",
            f"{hint} CUDAFIX_DEBUG=1 gives the details for a bug report.",
        )


def _show_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print the traceback that CUDAFIX_DEBUG asks for without secrets, since it goes into a bug report."""
    import traceback

    sys.stderr.write(console.redacted("".join(traceback.format_exception(kind, error, trace))))


def _tell(problem: str, hint: str) -> None:
    console.tell(problem)
    console.tell(hint)
