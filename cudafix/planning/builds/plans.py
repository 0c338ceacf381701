"""Add the builds of a request to the plan of its stack."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.actions.building import BuiltFor
from cudafix.actions.environments import CreateVenv
from cudafix.actions.nvidia import AddRepository, UnpackArchives
from cudafix.actions.packages import CondaPackages, PythonPackages, SystemPackages
from cudafix.actions.plan import Plan, Step
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package
from cudafix.model.versions import release
from cudafix.planning.builds.recipes import recipe_for
from cudafix.planning.builds.steps import BuildPlanner, has_torch
from cudafix.planning.builds.wanted import Wanted, metadata_folder, recorded_build, wanted_builds
from cudafix.planning.environments import is_satisfied
from cudafix.projects.builds import BuildSystem
from cudafix.projects.contents import Source
from cudafix.projects.project import Project
from cudafix.projects.specs import Spec
from cudafix.rules.context import CheckContext
from cudafix.solver.target import Environment, Target


def implied_specs(project: Project, sources: Mapping[Source, BuildSystem]) -> list[Spec]:
    """Return torch, if a source builds against it and no line names it."""
    if project.is_locked or any(spec.name == "torch" for spec in project.specs):
        return []
    markers = dict.fromkeys(source.marker for source, system in sources.items() if system.needs_torch)
    return [Spec("torch", marker=marker) for marker in markers]


def with_builds(
    plan: Plan,
    project: Project,
    sources: Mapping[Source, BuildSystem],
    target: Target,
    matrix: Matrix,
    context: CheckContext | None,
) -> Plan:
    """Return the plan with a step for each package that has to be built, after those for what it is built with."""
    if plan.conflicts or not plan.stack.get("python") or not plan.stack.get("cuda"):
        return plan
    environment = environment_of(plan, target)
    torch = plan.stack.get("torch", "").partition("+")[0]
    wanted = wanted_builds(project, sources, plan.stack, target)
    # Where the plan has no torch, the step for its other packages installs such a name.
    wanted = [each for each in wanted if torch or each.source or not recipe_for(each.name).needs_torch]
    if not environment or not wanted:
        return plan
    steps = _without_installs_of({each.name for each in wanted}, plan.steps)
    built_for = BuiltFor(torch=torch, cuda=release(plan.stack["cuda"]), sms=target.sms)
    if context and environment is target.environment:
        wanted = [each for each in wanted if not _is_built(each, built_for, environment, target, context)]
    if not wanted:
        return replace(plan, steps=tuple(steps))
    added = BuildPlanner(built_for, environment, target, matrix, context, project.options).steps(wanted)
    added = [next((other for other in steps if _does_the_same(step, other)), step) for step in added]
    # The system's go first, so that none waits behind a change of driver that needs the user's consent.
    ordered = [step for step in added if isinstance(step.action, SystemPackages | AddRepository | UnpackArchives)]
    for step in (*steps, *added):
        if step not in ordered:
            ordered.append(step)
    return replace(plan, steps=tuple(ordered))


def environment_of(plan: Plan, target: Target) -> Environment | None:
    """Return the environment that the plan creates, or else the one that it changes."""
    python, is_windows = plan.stack["python"], target.os == "windows"
    for action in (step.action for step in plan.steps):
        if isinstance(action, CreateVenv):
            interpreter = action.prefix + ("\\Scripts\\python.exe" if is_windows else "/bin/python")
            return Environment(interpreter=interpreter, prefix=action.prefix, python=python, kind=action.tool)
        if isinstance(action, CondaPackages) and action.verb == "create":
            interpreter = action.prefix + ("\\python.exe" if is_windows else "/bin/python")
            created = Environment(interpreter=interpreter, prefix=action.prefix, python=python, kind="conda")
            return replace(created, conda_tool=action.tool, packages=_pinned_gcc(action.specs))
    return target.environment


def _pinned_gcc(specs: Sequence[str]) -> tuple[Package, ...]:
    """Return the gcc that a new conda environment gets, if a project's file gives its version."""
    pins = filter(None, (re.match(r"(?:.*::)?gcc ?=*(\d+(?:\.\d+)*)", spec) for spec in specs))
    return tuple(Package(manager="conda", name="gcc", version=pin[1]) for pin in pins)


def _without_installs_of(names: set[str], steps: Sequence[Step]) -> list[Step]:
    """Take packages out of the pip steps, such as a lock file's, which would build them with no torch at hand."""
    kept = []
    for step in steps:
        action = step.action
        if isinstance(action, PythonPackages) and action.verb == "install":
            rest = tuple(line for line in action.requirements if name_of(line) not in names - {""})
            if not rest:
                continue
            if rest != action.requirements:
                step = replace(step, action=action.narrowed_to(rest))
        kept.append(step)
    return kept


def _is_built(
    wanted: Wanted, built_for: BuiltFor, environment: Environment, target: Target, context: CheckContext
) -> bool:
    """Tell whether the package is installed for this PyTorch and these GPUs. `check` judges one that others built."""
    folder = metadata_folder(context, wanted)
    is_installed = bool(folder) if wanted.source else is_satisfied(wanted.requirement, environment, target)
    if not is_installed or not wanted.is_compiled:
        return is_installed
    recorded = recorded_build(context, folder) if folder else None
    if not recipe_for(wanted.name).needs_torch:  # by itself, pip builds such a package for the CPU
        return recorded is not None and set(built_for.sms) <= set(recorded.sms)
    if recorded is None:
        return has_torch(environment, built_for)
    is_same_stack = (recorded.torch, recorded.cuda) == (built_for.torch, built_for.cuda)
    return is_same_stack and set(built_for.sms) <= set(recorded.sms)


def _does_the_same(step: Step, other: Step) -> bool:
    if isinstance(step.action, UnpackArchives) and isinstance(other.action, UnpackArchives):
        return step.action.home == other.action.home
    return step.action == other.action and step.action.executable
