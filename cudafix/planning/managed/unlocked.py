"""Find what was installed past a project's lock file, and has to enter it to outlast a sync."""

import re
from collections.abc import Collection

from cudafix.actions.packages import PythonPackages, index_of
from cudafix.frameworks.names import COMPANIONS, PACKAGED
from cudafix.model.managed import Locked
from cudafix.model.snapshot import Package
from cudafix.planning.environments import is_satisfied
from cudafix.projects.installed import provider_of
from cudafix.solver.dependents import installed_set
from cudafix.solver.target import Environment, Target


def unlocked(locked: Locked, names: Collection[str], environment: Environment, target: Target) -> list[Package]:
    """Return those of these packages that are installed in a version which the lock file lacks."""
    installed = installed_set(environment, target).versions
    found = []
    for name in sorted({provider_of(name, installed) or name for name in names}):
        package = environment.package(name)
        is_wheel = package is not None and not environment.package(name, "conda")
        if package and is_wheel and locked.get(name, set()).isdisjoint({package.version, ""}):
            found.append(package)
    return found


def replaced_frameworks(locked: Locked, environment: Environment, target: Target) -> list[Package]:
    """Return the frameworks that a sync would turn back into the locked build."""
    packages = unlocked(locked, (*PACKAGED, *COMPANIONS), environment, target)
    return [package for package in packages if package.name in locked]


def pinning(package: Package, torch_index: str, environment: Environment, target: Target) -> PythonPackages:
    """Return the action that asks for a package as it is installed."""
    line = f"{package.name}{_cuda_extra(package, environment, target)}=={package.version}"
    index = index_of(package.name, package.version, torch_index)
    return PythonPackages("install", (line,), environment.interpreter, index_url=index)


def _cuda_extra(package: Package, environment: Environment, target: Target) -> str:
    """Return the extra that brought a package's CUDA wheels, such as [cuda12], if one did."""
    extras = set(re.findall(r"""extra == ['"]((?:and.)?cuda\d*)['"]""", " ".join(package.requires)))
    held = [extra for extra in extras if is_satisfied(f"{package.name}[{extra}]", environment, target)]
    return f"[{max(held)}]" if held else ""
