"""The action that changes what the alternatives system offers."""

from typing import Literal

from msgspec.structs import replace

from cudafix.actions.base import Action, Command, Executor
from cudafix.loader.files import Files
from cudafix.model.files import Entry
from cudafix.model.snapshot import LoaderSettings


class ChangeAlternative(Action, frozen=True):
    """Add, remove, select or deselect one choice of a group.

    Undo runs the opposite command, since packages' scripts rewrite the group's record in between.
    """

    verb: Literal["install", "remove", "set", "auto"]
    group: str
    link: str
    choice: str
    priority: int = 0  # below that of NVIDIA's packages
    successor: str = ""  # where the link leads once a selected choice is gone; empty if it stays or goes

    def commands(self, root: str) -> list[Command]:
        arguments = {
            "install": [self.link, self.group, self.choice, str(self.priority)],
            "remove": [self.group, self.choice],
            "set": [self.group, self.choice],
            "auto": [self.group],
        }
        root_option = [] if root == "/" else ["--root", root]
        return [["update-alternatives", *root_option, f"--{self.verb}", *arguments[self.verb]]]

    def simulate(self, files: Files, settings: LoaderSettings) -> None:
        if self.successor:
            files.overlay(f"/etc/alternatives/{self.group}", Entry("link", target=self.successor))

    def apply(self, executor: Executor) -> None:
        if self.verb == "install":
            executor.on_undo(f"take {self.choice} out of the alternatives", replace(self, verb="remove"))
        elif self.verb == "remove":
            executor.on_undo(f"offer {self.choice} as {self.link} again", replace(self, verb="install"))
        elif self.verb == "auto":  # last, so that its packages are back
            executor.on_undo(f"point {self.link} at {self.choice} again", replace(self, verb="set"), last=True)
        executor.run(self.commands(executor.root)[0])
