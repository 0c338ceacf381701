"""The action that changes a project's environment through its own files and tool."""

import shlex
from typing import Literal

from cudafix.actions.base import Command, inside
from cudafix.actions.files import WriteText
from cudafix.actions.packages import PackageAction, PythonPackages
from cudafix.model.managed import ManagedProject


class SyncProject(PackageAction, frozen=True, kw_only=True):
    """Edit a project's manifests, lock it, and sync its environment."""

    undo = "exact"

    project: ManagedProject
    prefix: str
    python: str
    edits: tuple[WriteText, ...] = ()
    selection: tuple[str, ...] = ()  # the tool's options for the extras, groups and members that the environment holds
    requirements: tuple[str, ...] = ()  # what the environment must meet afterwards
    removed: tuple[str, ...] = ()  # uninstalled before the sync, which brings back those that are still locked
    installer: Literal["pip", "uv"] = "uv"  # for the removal
    by_hand: bool = False

    @property
    def executable(self) -> bool:
        return not self.by_hand

    def lock_command(self) -> Command:
        project = self.project
        if project.tool == "uv":
            return ["uv", "lock", "--directory", project.folder, "--python", self.python]
        if project.tool == "poetry":
            return ["env", f"VIRTUAL_ENV={self.prefix}", "poetry", "--directory", project.folder, "lock"]
        return ["pixi", "lock", "--manifest-path", project.manifest]

    def removal_command(self, names: tuple[str, ...]) -> Command:
        return PythonPackages("remove", names, self.python, self.installer).commands("/")[0]

    def sync_command(self, prefix: str = "") -> Command:
        """Return the command that installs what is locked, and leaves what the user installed besides.

        uv and Poetry can install into another `prefix` than the environment's.
        """
        project, prefix = self.project, prefix or self.prefix
        if project.tool == "uv":
            sync = ["uv", "sync", "--directory", project.folder, "--python", self.python, "--frozen", "--inexact"]
            return ["env", f"UV_PROJECT_ENVIRONMENT={prefix}", *sync, *self.selection]
        if project.tool == "poetry":
            install = ["poetry", "--directory", project.folder, "install"]
            return ["env", f"VIRTUAL_ENV={prefix}", *install, *self.selection]
        return [
            "pixi",
            "install",
            "--manifest-path",
            project.manifest,
            "--frozen",
            "--environment",
            project.environment,
        ]

    def tool_commands(self, root: str) -> list[Command]:
        """Return the commands that follow the edits."""
        # pixi's own sync removes what has left its lock file.
        removal = [self.removal_command(self.removed)] if self.removed and self.project.tool != "pixi" else []
        return [inside(root, command) for command in (self.lock_command(), *removal, self.sync_command())]

    def commands(self, root: str) -> list[Command]:
        writing = [command for edit in self.edits for command in edit.commands(root)]
        return [*writing, *self.tool_commands(root)]

    def preview(self) -> list[str]:
        differences = [line for edit in self.edits for line in edit.preview()]
        return [*differences, *(f"$ {shlex.join(command)}" for command in self.tool_commands("/"))]
