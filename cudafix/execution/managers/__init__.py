"""Adapters for the package managers. Each drives the real tool, and never imitates it."""

from typing import Any

from cudafix.actions.base import Action
from cudafix.actions.building import BuildPackage
from cudafix.actions.environments import CreateVenv
from cudafix.actions.packages import CondaPackages, PythonPackages, SystemPackages
from cudafix.actions.projects import SyncProject
from cudafix.actions.runfile import RemoveRunfile, RestoreRunfile
from cudafix.execution.managers import nvidia
from cudafix.execution.managers.apt import Apt
from cudafix.execution.managers.base import PackageManager
from cudafix.execution.managers.conda import Conda
from cudafix.execution.managers.dnf import Dnf
from cudafix.execution.managers.driver import DriverTransaction
from cudafix.execution.managers.pip import Pip
from cudafix.execution.managers.project import Locking
from cudafix.execution.managers.runfile import RunfileRemoval, RunfileRestoration
from cudafix.execution.managers.system import SystemAdapter
from cudafix.execution.managers.uv import Uv
from cudafix.execution.managers.venv import Venv
from cudafix.execution.runner import CommandRunner

SYSTEM_ADAPTERS: dict[str, type[SystemAdapter]] = {"apt": Apt, "dnf": Dnf}


def manager_for(action: Action, runner: CommandRunner) -> PackageManager[Any] | None:
    """Return the adapter that executes an action, or None if the action changes no packages."""
    if isinstance(action, PythonPackages):
        return Uv(action, runner) if action.installer == "uv" else Pip(action, runner)
    if isinstance(action, BuildPackage):
        from cudafix.execution.building.wheels import WheelBuilder  # which imports this package

        return WheelBuilder(action, runner)
    if isinstance(action, SystemPackages):
        system = SYSTEM_ADAPTERS[action.manager](action, runner)
        return DriverTransaction(system) if action.driver else system
    if isinstance(action, RemoveRunfile):
        return RunfileRemoval(action, runner)
    if isinstance(action, RestoreRunfile):
        return RunfileRestoration(action, runner)
    adapter = {CondaPackages: Conda, CreateVenv: Venv, SyncProject: Locking, **nvidia.MANAGERS}.get(type(action))
    return adapter(action, runner) if adapter else None
