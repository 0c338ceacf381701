"""Actions that keep a package manager's `autoremove` from taking packages."""

from typing import Literal

from msgspec.structs import replace

from cudafix.actions.base import Action, Command, Executor, inside


class MarkPackages(Action, frozen=True):
    """Tell apt that packages are wanted for their own sake, so that `apt autoremove` leaves them."""

    names: tuple[str, ...]
    mark: Literal["manual", "auto"] = "manual"

    def commands(self, root: str) -> list[Command]:
        return [inside(root, ["apt-mark", self.mark, *self.names])]

    def apply(self, executor: Executor) -> None:
        executor.on_undo("mark the driver's packages as automatic again", replace(self, mark="auto"))
        executor.run(self.commands(executor.root)[0])


class KeepInDnf(Action, frozen=True):
    """Tell dnf the same. Undo leaves the mark, since the user may have set it before."""

    undo = "none"

    names: tuple[str, ...]
    is_dnf5: bool

    def commands(self, root: str) -> list[Command]:
        return [inside(root, ["dnf", "--assumeyes", "mark", "user" if self.is_dnf5 else "install", *self.names])]

    def apply(self, executor: Executor) -> None:
        executor.run(self.commands(executor.root)[0])
