"""Fit package steps to the machine: which tool is at hand, whose files they are, and who else manages them."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from cudafix.actions.base import Manual
from cudafix.actions.building import BuildPackage
from cudafix.actions.environments import CreateVenv, ExtendActivation
from cudafix.actions.packages import CondaPackages, PackageAction, PythonPackages, SystemPackages
from cudafix.actions.plan import Step
from cudafix.model.driver_packages import is_part
from cudafix.model.managed import ManagedProject
from cudafix.planning.privileges import privilege_for
from cudafix.planning.targets import is_on_path
from cudafix.rules.context import CheckContext

# These join the present driver, and have no cause to push any of it out.
_ADDITION = re.compile(r"linux-(modules|objects|signatures)-nvidia.*|nvidia-(modprobe|persistenced|fabric.*)")


def adapt_to_host(context: CheckContext, step: Step) -> Step:
    """Set a step's tool and privilege for this machine, or make it manual if cudafix cannot or must not run it."""
    action = step.action
    if isinstance(action, SystemPackages):
        return _naming_removals(context, step, action)
    if isinstance(action, PythonPackages):
        return _for_python(context, step, action)
    if isinstance(action, BuildPackage):
        return _for_build(context, step, action)
    if isinstance(action, CondaPackages):
        return _for_conda(context, step, action)
    if isinstance(action, CreateVenv | ExtendActivation):
        step = replace(step, privilege=privilege_for(context, f"{action.prefix}/bin"))
        if isinstance(action, CreateVenv) and action.tool == "uv" and not _can_run_uv(context):
            return _lacking(step, "uv")
    return step


def from_folder(steps: Iterable[Step], folder: str) -> tuple[Step, ...]:
    """Return the steps with their packages taken from a folder, for a machine with no network."""
    offline = []
    for step in steps:
        if isinstance(step.action, PackageAction):
            step = replace(step, action=replace(step.action, offline=folder))
        offline.append(step)
    return tuple(offline)


def _for_build(context: CheckContext, step: Step, action: BuildPackage) -> Step:
    """Adapt a build as the plain install that it stands for."""
    adapted = _for_python(context, replace(step, action=action.install), action.install)
    if not isinstance(adapted.action, PythonPackages):
        has_commands = bool(adapted.action.commands("/"))
        return replace(adapted, action=Manual(tuple(map(tuple, action.commands("/"))) if has_commands else ()))
    return replace(adapted, action=replace(action, install=adapted.action))


def _for_conda(context: CheckContext, step: Step, action: CondaPackages) -> Step:
    step = replace(step, privilege=privilege_for(context, f"{action.prefix}/conda-meta"))
    python = context.snapshot.python.value
    if python and python.project and python.prefix == action.prefix:
        return _for_pixi(step, action, python.project)
    for tool in (action.tool, "micromamba", "mamba", "conda"):
        if is_on_path(context, tool):
            return replace(step, action=replace(action, tool=tool))
    return _lacking(step, "conda, mamba or micromamba")


def _for_pixi(step: Step, action: CondaPackages, project: ManagedProject) -> Step:
    """Keep conda out of pixi's environment. planning/managed/ takes over all but a reinstall."""
    if action.verb != "reinstall":
        return step
    names = [spec.partition("=")[0] for spec in action.specs]
    command = ("pixi", "reinstall", "--manifest-path", project.manifest, "--environment", project.environment, *names)
    return replace(step, reason=f"{step.reason} pixi manages this environment.", action=Manual((command,)))


def _for_python(context: CheckContext, step: Step, action: PythonPackages) -> Step:
    python = context.snapshot.python.value
    if not python or python.interpreter != action.python:  # an environment that the plan itself makes
        return replace(step, privilege=privilege_for(context, action.python))
    site = next((folder for folder in python.site_folders if context.files.names(folder)), python.prefix)
    step = replace(step, privilege=privilege_for(context, f"{site}/."))
    marker = f"{python.prefix}/lib/python{python.version}/EXTERNALLY-MANAGED"
    if python.kind == "system" and context.files.is_file(marker):
        reason = (
            f"{python.interpreter} is managed by its distribution, so pip must not change it. "
            "`cudafix install` makes an environment beside it."
        )
        return replace(step, reason=f"{step.reason} {reason}", action=Manual())
    if python.project and action.verb != "reinstall":  # planning/managed/ takes it from here
        return step
    return with_installer(context, step, action, is_system=python.kind == "system")


def with_installer(context: CheckContext, step: Step, action: PythonPackages, *, is_system: bool) -> Step:
    """Switch between pip and uv, where the step's own installer is not there."""
    has_pip = context.snapshot.wheel("pip") is not None
    if action.installer == "pip" and not has_pip and not is_system:
        action = replace(action, installer="uv")
    if action.installer == "uv" and not is_on_path(context, "uv"):
        if has_pip:
            action = replace(action, installer="pip")
        elif not _can_run_uv(context):
            return _lacking(replace(step, action=action), "uv")
    return replace(step, action=action)


def _can_run_uv(context: CheckContext) -> bool:
    """Whether uv is on PATH, or the one that comes with cudafix serves. It cannot be run inside a mounted system."""
    is_this_linux = context.snapshot.root == "/" and not context.snapshot.windows
    return is_this_linux or is_on_path(context, "uv")


def _naming_removals(context: CheckContext, step: Step, action: SystemPackages) -> Step:
    """Let a step that changes the driver remove the present driver's packages.

    One driver's packages push out another's, and take each other along when they go.
    """
    replacing = [name for name in action.names if action.verb == "remove" or not _ADDITION.fullmatch(name)]
    if action.verb == "reinstall" or action.may_remove or not any(map(is_part, replacing)):
        return step
    installed = [package.name for package in context.snapshot.packages if package.manager in ("dpkg", "rpm")]
    others = tuple(name for name in filter(is_part, installed) if name not in action.names)
    others += tuple(name for name in installed if f"{name}-" in action.names)  # apt's way to name a removal
    if not others:
        return step
    reason = f"{step.reason} It may remove the present driver's packages, and no others."
    return replace(step, reason=reason, action=replace(action, may_remove=others))


def _lacking(step: Step, tool: str) -> Step:
    """Make a step manual, because its tool is not on PATH."""
    commands = tuple(map(tuple, step.action.commands("/")))
    source = "`pipx install uv` gets it." if tool == "uv" else "conda-forge's Miniforge installer brings conda."
    return replace(
        step,
        reason=f"{step.reason} This needs {tool}, which is not on PATH; with it, cudafix can do this itself. {source}",
        action=Manual(commands),
    )
