"""The one process that runs as root for a plain user. It reads typed steps on stdin, and checks each again."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from msgspec import Struct, field

from cudafix.actions.plan import Step
from cudafix.execution.journal import Ended
from cudafix.execution.recovery import recover, undo_own_part
from cudafix.execution.reverting import Undone
from cudafix.execution.runner import INDEX_VARIABLES
from cudafix.execution.steps import begin, carry_out
from cudafix.execution.store import Store
from cudafix.host.machine import checked_root
from cudafix.model import codec
from cudafix.model.errors import UsageError
from cudafix.model.request import Request

# sudo drops the user's environment variables. These say only how to reach the network, and how many jobs to run.
_CARRIED = (
    "CUDAFIX_LOCK_SECONDS",
    "CUDAFIX_TORCH_MIRROR",
    "MAX_JOBS",
)


class Order(Struct, kw_only=True):
    """What the root process is asked to do: the one JSON document on its stdin."""

    verb: Literal["apply", "undo", "recover"]
    root: str
    run_id: str
    command: str = ""
    request: Request = field(default_factory=Request)
    steps: tuple[Step, ...] = ()
    variables: dict[str, str] = {}


class Event(Struct, kw_only=True, omit_defaults=True):
    """One line on stdout."""

    kind: Literal["ready", "start", "detail", "percent", "warning", "done", "end"]
    text: str = ""  # a step's title, or why the work ended early
    undone: Undone | None = None
    is_interrupt: bool = False


def _emit(event: Event) -> None:
    with suppress(OSError):  # the user's process is gone; the step at hand still ends cleanly
        print(codec.encode(event), flush=True)


def _emit_progress(kind: Literal["start", "detail", "percent", "warning", "done"], text: str) -> None:
    _emit(Event(kind=kind, text=text))


def carried(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that go past sudo. Root's process also runs the user's steps that follow its own."""
    return {name: value for name, value in variables.items() if name in _CARRIED or INDEX_VARIABLES.fullmatch(name)}


def _execute(order: Order) -> Event:
    os.environ.update(carried(order.variables))
    store = Store(checked_root(order.root))
    with store.lock():
        if order.verb == "undo":
            return Event(kind="end", undone=undo_own_part(store.run(order.run_id), Undone(), _emit_progress))
        if order.verb == "recover":
            return Event(kind="end", undone=recover(store, _emit_progress))
        run = begin(store, order.run_id, order.command, order.request, order.steps)
        failure = carry_out(run, order.steps, _emit_progress)
        with suppress(OSError):
            run.record(Ended("failed" if failure.text else "done"))
        return Event(kind="end", text=failure.text, is_interrupt=failure.is_interrupt)


def main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _emit(Event(kind="ready"))
    try:
        _emit(_execute(codec.decode(sys.stdin.buffer.read(), Order)))
    except (UsageError, ValueError) as error:
        _emit(Event(kind="end", text=str(error)))
    except KeyboardInterrupt:
        _emit(Event(kind="end", text="The root steps were interrupted."))


if __name__ == "__main__":
    main()
