"""Actions that remove a toolkit or a cuDNN which no package owns. The files are kept for undo, until it is pruned."""

import posixpath

from cudafix.actions.base import Action, Command, Executor, outside
from cudafix.loader.files import Files
from cudafix.model.errors import StepFailed
from cudafix.model.files import Entry
from cudafix.model.snapshot import LoaderSettings

KEPT_SUFFIX = ".removed"


class SetAside(Action, frozen=True):
    """Rename a folder to a hidden name beside it, where no search finds it."""

    home: str
    kept_as: str  # the new name

    @property
    def kept(self) -> str:
        return posixpath.join(posixpath.dirname(self.home), self.kept_as)

    def commands(self, root: str) -> list[Command]:
        return [["mv", "-T", outside(root, self.home), outside(root, self.kept)]]

    def simulate(self, files: Files, settings: LoaderSettings) -> None:
        files.overlay(self.home, None)

    def apply(self, executor: Executor) -> None:
        executor.transact(self)


class PutBack(Action, frozen=True):
    """Undo a `SetAside`."""

    aside: SetAside

    def apply(self, executor: Executor) -> None:
        executor.transact(self)


class RemoveCudnnFiles(Action, frozen=True):
    """Remove the files of a cuDNN that was copied in among others."""

    files: tuple[tuple[str, Entry], ...]  # each path, and what the plan found there

    def commands(self, root: str) -> list[Command]:
        return [["rm", "-f", *(outside(root, path) for path, _ in self.files)]]

    def simulate(self, files: Files, settings: LoaderSettings) -> None:
        for path, _ in self.files:
            files.overlay(path, None)

    def apply(self, executor: Executor) -> None:
        for path, expected in self.files:
            if not posixpath.basename(path).startswith(("libcudnn", "cudnn")):
                raise StepFailed(f"{path} is not a part of cuDNN")
            executor.remove(path, expected)
