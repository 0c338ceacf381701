"""How each project tool locks, fills a throwaway environment, and syncs."""

import os
import re
from collections.abc import Mapping, Sequence

from cudafix.actions.base import Command
from cudafix.actions.projects import SyncProject
from cudafix.execution.runner import CommandRunner
from cudafix.model.managed import Locked, ProjectTool, locked_versions


class Driver:
    own_files: tuple[str, ...] = ()  # what the tool keeps in the environment besides packages
    installs_to_lock = False

    def __init__(self, action: SyncProject, runner: CommandRunner) -> None:
        self.action, self.runner = action, runner

    def locked(self) -> Locked:
        return locked_versions(self.action.project.tool, self.read(self.action.project.lock))

    def lock(self) -> None:
        self.run(self.action.lock_command())

    def stage(self, unchanged: Mapping[str, str], site_folders: Sequence[str]) -> str:
        """Sync into a throwaway environment, without the `unchanged` packages, and return its prefix."""
        raise NotImplementedError

    def sync(self, going: Sequence[str], formerly_locked: Locked) -> None:
        if going:
            self.run(self.action.removal_command(tuple(going)))
        self.run(self.action.sync_command())

    def variables(self) -> dict[str, str]:
        """Return the environment variables that the tool gets besides the user's."""
        return {}

    def run(self, command: Command, *, only_downloads: bool = False) -> None:
        self.runner.run(command, owner_of=self.action.prefix, variables=self.variables(), may_interrupt=only_downloads)

    def read(self, path: str) -> str:
        real = self.runner.host().real(path)
        with self.runner.tree(self.action.prefix) as tree:
            return tree.read(real).decode(errors="surrogateescape")

    def write(self, path: str, text: str) -> None:
        """Write a file of a throwaway environment, as the real one's owner."""
        with self.runner.tree(self.action.prefix) as tree:
            os.makedirs(tree.native(os.path.dirname(path)), exist_ok=True)
            with open(tree.native(path), "wb") as file:
                file.write(text.encode(errors="surrogateescape"))

    def trial_folder(self) -> str:
        return os.path.join(self.runner.scratch(self.action.prefix), "trial")


class UvDriver(Driver):
    own_files = (".lock",)

    def variables(self) -> dict[str, str]:
        # With either of the first two set, `uv lock` would only check the lock file.
        return {"UV_FROZEN": "0", "UV_LOCKED": "0", "UV_PROJECT_ENVIRONMENT": self.action.prefix}

    def stage(self, unchanged: Mapping[str, str], site_folders: Sequence[str]) -> str:
        trial = self.trial_folder()
        skipped = [f"--no-install-package={name}" for name in unchanged if name not in self.action.project.own_packages]
        self.run([*self.action.sync_command(trial), *skipped], only_downloads=True)
        return trial


class PoetryDriver(Driver):
    def variables(self) -> dict[str, str]:
        """Hold Poetry to VIRTUAL_ENV, which it passes over after `poetry env use`, or under conda's base."""
        return {"POETRY_VIRTUALENVS_PATH": self.runner.scratch(self.action.prefix), "CONDA_DEFAULT_ENV": ""}

    def lock(self) -> None:
        version = self.runner.capture(["poetry", "--version"], owner_of=self.action.prefix).output
        keeping_versions = ["--no-update"] if re.search(r"version 1\.", version) else []  # the default from 2.0 on
        self.run([*self.action.lock_command(), *keeping_versions])

    def stage(self, unchanged: Mapping[str, str], site_folders: Sequence[str]) -> str:
        trial = self.trial_folder()
        self.run([self.action.python, "-m", "venv", "--without-pip", trial])
        # Poetry has no option to skip a package, but takes one for installed by its metadata alone.
        for name, version in unchanged.items():
            path = os.path.join(trial, site_folders[0], f"{name.replace('-', '_')}-{version}.dist-info", "METADATA")
            self.write(path, f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        self.run(self.action.sync_command(trial), only_downloads=True)
        return trial


class PixiDriver(Driver):
    own_files = (
        ".lock",
        *(f"conda-meta/{name}" for name in ("history", "pixi", "pixi_env_prefix", ".pixi-environment-fingerprint")),
    )
    installs_to_lock = True  # a Python, where it has to build a package to learn its requirements
    _local = re.compile(r"^- pypi: (?!(?:\w+\+)?\w+://).+\n  name: (\S+)", re.M)

    def variables(self) -> dict[str, str]:
        return {"PIXI_FROZEN": "false", "PIXI_LOCKED": "false"}

    def stage(self, unchanged: Mapping[str, str], site_folders: Sequence[str]) -> str:
        """Install a copy of the project, since pixi chooses the place of an environment by itself."""
        import tomlkit

        project, folder = self.action.project, self.trial_folder()
        manifest, lock = os.path.join(folder, os.path.basename(project.manifest)), self.read(project.lock)
        self.write(manifest, self.read(project.manifest))
        self.write(os.path.join(folder, "pixi.lock"), lock)
        settings = tomlkit.parse(self.read(os.path.join(project.folder, ".pixi", "config.toml")))
        settings["detached-environments"] = False
        self.write(os.path.join(folder, ".pixi", "config.toml"), tomlkit.dumps(settings))
        skipped = [f"--skip={name}" for name in (*unchanged, *self._local.findall(lock))]
        install = ["pixi", "install", "--manifest-path", manifest, "--frozen", "--environment", project.environment]
        self.run([*install, *skipped], only_downloads=True)
        return os.path.join(folder, ".pixi", "envs", project.environment)

    def sync(self, going: Sequence[str], formerly_locked: Locked) -> None:
        """pixi removes its own packages, conda's among them. Only one that was installed besides needs another tool."""
        with self.runner.tree(self.action.prefix) as tree:
            records = " ".join(tree.children(os.path.join(self.action.prefix, "conda-meta")))
        besides = [name for name in going if name not in formerly_locked and f"/{name}-" not in records]
        super().sync(besides, formerly_locked)


DRIVERS: dict[ProjectTool, type[Driver]] = {"uv": UvDriver, "poetry": PoetryDriver, "pixi": PixiDriver}
