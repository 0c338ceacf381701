"""Write steps for a Python environment: creating it, installing into it, and setting its environment variables."""

import ntpath
from collections.abc import Mapping, Sequence
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement

from compat_matrix import Matrix
from cudafix.actions.base import Manual
from cudafix.actions.environments import CreateVenv, ExtendActivation
from cudafix.actions.packages import CondaPackages, PythonPackages, Verb
from cudafix.actions.plan import Step
from cudafix.model.activation import VariableEdit
from cudafix.model.requirements import normalised
from cudafix.model.snapshot import EnvironmentKind
from cudafix.model.versions import numbers
from cudafix.solver.request import applies
from cudafix.solver.target import Environment, Target


def new_environment(name: str, python: str, target: Target, matrix: Matrix, *, needs_conda: bool) -> Environment:
    """Describe the environment to create, in the folder `name`."""
    condas = [tool for tool in target.tools if tool != "uv"]
    kind: EnvironmentKind = "conda"
    if not needs_conda and not target.wants_conda:
        kind = _kind_for(python, target, matrix, has_conda=bool(condas))
    if target.os == "windows":
        prefix = ntpath.join(target.folder, name)
        interpreter = prefix + ("\\python.exe" if kind == "conda" else "\\Scripts\\python.exe")
    else:
        prefix = f"{target.folder}/{name}"
        interpreter = f"{prefix}/bin/python"
    tool = target.environment.conda_tool if target.environment else "conda"
    if condas and tool not in condas:
        tool = condas[0]
    return Environment(interpreter=interpreter, prefix=prefix, python=python, kind=kind, conda_tool=tool)


def _kind_for(python: str, target: Target, matrix: Matrix, *, has_conda: bool) -> EnvironmentKind:
    """Choose a venv where that Python is at hand; else uv, which fetches it; else conda, which has the old ones."""
    if _is_at_hand(python, target) and matrix.has_feature("python", "venv-with-pip", python):
        return "venv"
    if not matrix.has_feature("python", "fetched-by-uv", python) or (has_conda and "uv" not in target.tools):
        return "conda"
    return "uv"


def _is_at_hand(python: str, target: Target) -> bool:
    """Whether the machine has that Python: the inspected one, or else the one that its system packages."""
    if python != target.default_python:
        return False
    if target.environment:
        return target.environment.python == python
    return target.system.python in ("", python)


def creation_steps(
    environment: Environment, conda_specs: Sequence[str], reason: str, target: Target, matrix: Matrix
) -> list[Step]:
    python, prefix = environment.python, environment.prefix
    title = f"Create a Python {python} environment in {prefix}" if python else f"Create an environment in {prefix}"
    if environment.kind == "conda":
        specs = (f"python={python}", "pip", *conda_specs) if python else tuple(conda_specs)
        return [Step(title=title, reason=reason, action=CondaPackages("create", specs, prefix, environment.conda_tool))]
    if environment.kind == "uv":
        action = CreateVenv(prefix, (python,), "uv")
        reason += " uv fetches that Python if the machine lacks it."
    elif target.environment:
        action = CreateVenv(prefix, (target.environment.interpreter,))
    else:
        action = CreateVenv(prefix, ("py", f"-{python}") if target.os == "windows" else (f"python{python}",))
        if target.distro.venv_package:
            reason += f" This system needs its {target.distro.venv_package} package for that."
    steps = [Step(title=title, reason=reason, action=action)]
    if environment.kind == "venv" and not matrix.has_feature("python", "bundles-recent-pip", python):
        newer = "pip>=20.3" if matrix.has_feature("python", "runs-pip-21", python) else "pip>=20.3,<21"
        steps.append(
            pip_step("Update pip", "An older one cannot read current wheels' tags.", "install", [newer], environment)
        )
    return steps


def pip_step(
    title: str,
    reason: str,
    verb: Verb,
    requirements: Sequence[str],
    environment: Environment,
    index_url: str = "",
    *,
    page: str = "",
) -> Step:
    installer: Literal["pip", "uv"] = "uv" if environment.kind == "uv" else "pip"
    action = PythonPackages(
        verb, tuple(dict.fromkeys(requirements)), environment.interpreter, installer, index_url, torch_page=page
    )
    is_users = environment.kind != "system" or any("/.local/" in package.location for package in environment.packages)
    return Step(title=title, reason=reason, action=action, privilege="user" if is_users else "root")


def conda_step(
    title: str, reason: str, verb: Verb | Literal["create"], specs: Sequence[str], environment: Environment
) -> Step:
    action = CondaPackages(verb, tuple(specs), environment.prefix, environment.conda_tool)
    return Step(title=title, reason=reason, action=action)


def has_conda_spec(spec: str, environment: Environment) -> bool:
    name, _, version = spec.partition("=")
    package = environment.package(name, "conda")
    return package is not None and numbers(package.version)[: len(numbers(version))] == numbers(version)


def requirements_of(name: str, environment: Environment, target: Target, extra: str = "") -> list[Requirement]:
    """Return what an installed package requires on the target. Lines that do not parse are passed over."""
    package = environment.package(name)
    found = []
    for line in package.requires if package else ():
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if applies(str(requirement.marker or ""), target, environment.python, extra):
            found.append(requirement)
    return found


def is_satisfied(text: str, environment: Environment, target: Target) -> bool:
    """Whether a requirement is installed, with all that its extras add."""
    requirement = Requirement(text)
    if not _is_installed(requirement, environment):
        return False
    name = normalised(requirement.name)
    always = set(map(str, requirements_of(name, environment, target)))
    for extra in requirement.extras:
        added = [needed for needed in requirements_of(name, environment, target, extra) if str(needed) not in always]
        if not added or not all(_is_installed(needed, environment) for needed in added):
            return False
    return True


def _is_installed(requirement: Requirement, environment: Environment) -> bool:
    package = environment.package(normalised(requirement.name))
    try:
        return package is not None and requirement.specifier.contains(package.version, prereleases=True)
    except ValueError:  # its version is not a valid one
        return False


def append_command(path: str, lines: Sequence[str]) -> tuple[str, ...]:
    """Return a command that appends lines to a file. They are arguments, so the shell never interprets them."""
    return ("sh", "-c", 'printf "%s\\n" "$@" >> "$0"', path, *lines)


def wheel_folder(environment: Environment, component: str) -> str:
    """Return the folder into which one of NVIDIA's wheels unpacks."""
    if environment.kind == "system":
        located = [
            package.location for package in environment.packages if package.manager == "pip" and package.location
        ]
        return f"{located[0] if located else 'SITE-PACKAGES'}/nvidia/{component}"
    return f"{environment.prefix}/lib/python{environment.python}/site-packages/nvidia/{component}"


def variables_step(
    folders: Sequence[str], others: Mapping[str, str], environment: Environment, more: Sequence[VariableEdit] = ()
) -> Step:
    """Return the step that adds folders to LD_LIBRARY_PATH, sets `others` and makes `more` edits."""
    title, reason = "Point the environment at its CUDA libraries", "This build does not look for them there by itself."
    if environment.kind == "system":
        lines = [f'export LD_LIBRARY_PATH="{":".join(folders)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"']
        lines += [f'export {name}="{value}"' for name, value in others.items()]
        return Step(title=title, reason=f"{reason} Run this before the program: {'; '.join(lines)}", action=Manual())
    edits = [VariableEdit("LD_LIBRARY_PATH", prepend=tuple(folders))] if folders else []
    edits += [*(VariableEdit(name, value=value) for name, value in others.items()), *more]
    action = ExtendActivation(environment.prefix, "conda" if environment.kind == "conda" else "venv", tuple(edits))
    return Step(title=title, reason=f"{reason} It takes effect when the environment is next activated.", action=action)
