"""The base class of actions, and the `Executor` through which they change the machine."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, Literal, NamedTuple, Protocol

from msgspec import Struct

from cudafix.loader.files import Files
from cudafix.model.errors import StepFailed
from cudafix.model.files import Entry
from cudafix.model.snapshot import LoaderSettings

Undo = Literal["exact", "best-effort", "none"]

Command = list[str]


class Text(NamedTuple):
    """A text file as it was read."""

    path: str  # with its folder resolved
    entry: Entry | None
    text: str


class Executor(Protocol):
    """Makes a step's changes to the machine. Each is journalled first and is atomic.

    `expected` is what the plan found at a path. The change is refused if something else is there now.
    """

    root: str

    def read(self, path: str) -> Text: ...

    def locate(self, path: str) -> tuple[str, Entry | None]:
        """Return a path with its folder resolved, and what is there."""

    def preserving(self, paths: Sequence[str]) -> AbstractContextManager[None]:
        """Keep for undo the paths that a program is about to change."""

    def transact(self, action: "Action") -> None:
        """Hand a change of packages to its package manager: simulate, download, journal the undo, execute."""

    def set_link(self, path: str, expected: Entry | None, target: str) -> None: ...

    def write(self, path: str, expected: Entry | None, content: bytes) -> None: ...

    def remove(self, path: str, expected: Entry) -> None: ...

    def refresh_cache(self, dropped: Sequence[str] = ()) -> None:
        """Rebuild ld.so.cache, unless that would break a load. Libraries in the `dropped` folders are meant to go."""

    def run(self, command: Sequence[str], *, preserve: Sequence[str] = ()) -> None:
        """Run a program on this machine. `preserve` names the paths that it may change, for undo."""

    def on_undo(self, title: str, action: "Action", *, last: bool = False) -> None:
        """Journal the action that undoes a coming change other than to a file. It must be safe to repeat.

        Undo goes backwards; a `last` action, such as rebuilding from restored files, runs when all else is done.
        """


class Action(Struct, frozen=True, tag_field="kind", tag=True):
    """Typed data from which the dry run, the exports and the execution are all derived."""

    undo: ClassVar[Undo] = "exact"

    @property
    def executable(self) -> bool:
        """Whether cudafix can apply it. Otherwise it is only shown."""
        return True

    def commands(self, root: str) -> list[Command]:
        """Return the commands that a person would run to the same effect, from outside `root`."""
        raise NotImplementedError

    def preview(self) -> list[str]:
        """Return lines that show the change better than its commands do, if there are any."""
        return []

    def replaces(self) -> tuple[str, Entry | None] | None:
        """Return the one path that this action changes, and what the plan found there."""
        return None

    def simulate(self, files: Files, settings: LoaderSettings) -> None:
        """Make a forked view of the files look as it would afterwards."""

    def apply(self, executor: Executor) -> None:
        """Make the change, through the executor alone."""
        raise StepFailed("this step is for a person to carry out")


def outside(root: str, path: str) -> str:
    """Return where this machine sees a path of the system that is mounted at `root`."""
    return root.rstrip("/") + path


def inside(root: str, command: Command) -> Command:
    """Return a command as it has to be run to act on the system that is mounted at `root`."""
    return command if root == "/" else ["chroot", root, *command]


class Manual(Action, frozen=True):
    """What only a person can do. Its commands, if any, are shown and never executed."""

    undo = "none"

    suggested: tuple[tuple[str, ...], ...] = ()

    @property
    def executable(self) -> bool:
        return False

    def commands(self, root: str) -> list[Command]:
        # `module` is a function of the user's shell, which chroot cannot run.
        return [inside("/" if command[0] == "module" else root, list(command)) for command in self.suggested]
