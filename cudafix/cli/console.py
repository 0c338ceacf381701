"""Results to stdout; progress, questions and errors to stderr."""

import errno
import os
import shutil
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn, TextIO

import msgspec

from cudafix.cli.quoted_commands import QuotedCommands
from cudafix.cli.streams import write_error
from cudafix.host.portable import WINDOWS
from cudafix.model import codec
from cudafix.model.errors import UsageError
from cudafix.model.findings import Diagnosis
from cudafix.model.request import Request
from cudafix.model.secrets import redact, redact_data, secret_values
from cudafix.ui.page import Page

if TYPE_CHECKING:
    from rich.console import Console

# The exit statuses.
OK, FAILED, NOTHING_DONE, WAITING = 0, 1, 2, 3

_WIDEST = 100


class _Session(msgspec.Struct):
    """What the command at hand has told the console."""

    secrets: list[str] = msgspec.field(default_factory=list)
    has_acted: bool = False
    commands: QuotedCommands = msgspec.field(default_factory=lambda: QuotedCommands(Request()))


_session = _Session()


def begin() -> None:
    """Start a command afresh."""
    _session.secrets = secret_values(os.environ)
    _session.has_acted = False
    speak_of(Request())


def speak_of(request: Request) -> None:
    """From now on, make the commands that sentences quote about this request's machine."""
    _session.commands = QuotedCommands(request)


def hide_secrets_of(variables: Mapping[str, str]) -> None:
    """Hide the values of the secret ones among these environment variables, wherever they turn up in the output."""
    _session.secrets = [*secret_values(variables), *_session.secrets]


def keep_status() -> None:
    """Note that the command has begun to act, so that its exit status tells of that even if its output is lost."""
    _session.has_acted = True


def final_status(status: int) -> int:
    """Return the exit status, having said so if the output was lost. A reader that left early, like head, lost none."""
    error = write_error(sys.stdout)
    if error is None or _is_broken_pipe(error):
        return status
    reason = "standard output is closed" if error.errno == errno.EBADF else error.strerror
    tell(f"The output could not be written: {reason}.")
    return status if _session.has_acted else NOTHING_DONE


def _is_broken_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (WINDOWS and error.errno == errno.EINVAL)


def redacted(text: str) -> str:
    """Return the text without secrets, for output that does not go through a Page."""
    return redact(text, _session.secrets)


def new_page(stream: TextIO | None = None, *, root: str = "/") -> Page:
    """Return an empty page that suits the stream, by default stdout. `root` is that of the system it is about."""
    stream = stream or sys.stdout
    home = ""
    if root == "/":
        home = os.environ.get("HOME", "").rstrip("/")
    return Page(
        width=min(shutil.get_terminal_size().columns, _WIDEST),
        colour=_has_colour(stream),
        unicode=_has_symbols(stream),
        for_windows=WINDOWS,
        secrets=_session.secrets,
        home=home,
        complete=_session.commands.complete,
    )


def page_about(request: Request) -> Page:
    """Return an empty page for stdout. ~ means the reader's home, so a page about a snapshot does not use it."""
    page = new_page(root=request.root)
    if request.from_file:
        page.home = ""
    return page


def _has_colour(stream: TextIO) -> bool:
    """Return whether to colour. Asking rich's Console would add a seventh to the time of a check."""
    if not stream.isatty() or os.environ.get("TERM") == "dumb" or os.environ.get("NO_COLOR"):
        return False
    if sys.platform == "win32":
        from cudafix.host.windows.calls import enable_escapes

        return enable_escapes(stream.fileno())
    return True


def _has_symbols(stream: TextIO) -> bool:
    """Return whether a tick and a cross can be shown. Windows' old console takes Unicode, but its fonts lack them."""
    is_old_console = WINDOWS and "WT_SESSION" not in os.environ and "TERM_PROGRAM" not in os.environ
    return "utf" in (stream.encoding or "").lower() and not is_old_console


def rich_console() -> "Console":
    """Return rich's console for stderr. Give it `Text`: a path may look like markup."""
    from rich.console import Console

    return Console(file=sys.stderr, force_terminal=sys.stderr.isatty(), markup=False, emoji=False, highlight=False)


def show(page: Page, stream: TextIO | None = None) -> None:
    """Print a page, by default to stdout."""
    text = str(page)
    if text:
        print(text, file=stream or sys.stdout, flush=True)


def show_json(data: dict[str, object], *, exact_keys: tuple[str, ...] = ("commands",)) -> None:
    """Print one JSON object. What stands under `exact_keys` is for executing, so it is not redacted here."""
    clean = redact_data(msgspec.to_builtins(data), _session.secrets, exact_keys=exact_keys)
    print(codec.encode({"schema": 1, **clean}, indent=2))


def show_script(text: str) -> None:
    """Print code for a shell to read, byte for byte."""
    sys.stdout.buffer.write(os.fsencode(text))
    sys.stdout.flush()


def tell(text: str, mark: str = "") -> None:
    """Print a sentence to stderr, after the mark for "error", "warning", "info" or "good" if one is named."""
    page = new_page(sys.stderr)
    if mark:
        page.prose(text, 2, lead=page.mark(mark), lead_style=mark)
    else:
        page.prose(text)
    show(page, sys.stderr)


def tell_failure(text: str) -> None:
    """Print an error to stderr. Its first line is a sentence, and any others are a tool's own."""
    first, *rest = text.split("\n")
    page = new_page(sys.stderr)
    page.prose(first, 2, lead=page.mark("error"), lead_style="error")
    for line in rest:
        page.verbatim(line, 4, "faint")
    show(page, sys.stderr)


def confirm(question: str, yes: bool) -> None:
    """Return if the user agrees, and raise UsageError if not."""
    if not yes:
        _ask(question)
    keep_status()


def _ask(question: str) -> None:
    if write_error(sys.stdout) or write_error(sys.stderr):
        raise UsageError(
            "Nothing was changed, because the steps could not be shown.", "Add --yes to go ahead without seeing them."
        )
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(
            "Nothing was changed, because there is no terminal to ask.", "Add --yes to go ahead, or --dry-run to look."
        )
    from rich.text import Text

    terminal = rich_console()
    terminal.line()
    terminal.print(Text(f"{question} [y/N] ", style="bold"), end="", soft_wrap=True)
    answer = terminal.input(stream=sys.stdin)  # not rich's Confirm, which asks again after an unclear answer
    if answer.strip().lower() not in ("y", "yes"):
        raise UsageError("Nothing was changed.")


def suggest(page: Page, sentence: str, command: str) -> None:
    """End a page with how things stand, and the next command."""
    page.gap()
    page.prose(sentence)
    page.command_line(command, 2)


def status_of(diagnosis: Diagnosis, *, strict: bool) -> int:
    """Return the exit status for these findings. With --strict, a warning fails too."""
    if diagnosis.count("error") or (strict and diagnosis.count("warning")):
        return FAILED
    return OK


def leave(status: int) -> NoReturn:
    """End the command with this exit status."""
    sys.exit(status)
