"""Give a plan's package steps the options, constraints and hashes of the requirement files."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement

from compat_matrix import Matrix
from cudafix.actions.environments import ExtendActivation
from cudafix.actions.packages import PythonPackages, index_of
from cudafix.actions.plan import Plan, Step
from cudafix.frameworks.names import COMPANIONS
from cudafix.model.errors import UsageError
from cudafix.model.notes import Note
from cudafix.model.requirements import PipOptions, name_of
from cudafix.planning.environments import is_satisfied, pip_step
from cudafix.planning.own_indexes import own_indexes, split_by_index
from cudafix.planning.project_clashes import chosen_builds, on_target, onnxruntime_of_index
from cudafix.planning.stacks import new_environment_of
from cudafix.projects.contents import Line
from cudafix.projects.installed import admits
from cudafix.projects.project import Project
from cudafix.projects.specs import Spec, spec_of
from cudafix.projects.torch_index import torch_index_cuda
from cudafix.solver.dependents import installed_set
from cudafix.solver.request import applies
from cudafix.solver.target import Environment, Target

# The solver bounds these for some frameworks. A lock file that does without them needs none.
_ONLY_BOUNDED = re.compile(r"numpy|protobuf|h5py|setuptools|scipy|keras|ml-dtypes|typing-extensions")
_NVIDIA = ("nvidia-", "cuda-")


def specs_to_solve(project: Project, target: Target, matrix: Matrix) -> list[Spec]:
    """Return a project's specs for the solver, with the builds that its files have chosen."""
    specs = [*project.specs, *(origin.spec for origin in chosen_builds(project, target, matrix))]
    specs += onnxruntime_of_index(project)
    for line in on_target(project.without_cuda, project, target):
        if project.kind == "requirements":
            hint = "Leave out its label or its index, and the plan takes a build for CUDA."
            raise UsageError(f"{line.where} asks for a build of {line.name} without CUDA.", hint)
        specs.append(spec_of(Requirement(line.name), series_means_newest=False))  # `judged` reports it
    return specs


def with_options(plan: Plan, project: Project, target: Target) -> Plan:
    """Return the plan with the project's options on its package steps."""
    indexes = own_indexes(project, target)
    has_options = project.is_locked or project.options != PipOptions() or indexes
    if plan.conflicts or not has_options or not plan.stack.get("python"):
        return plan
    environment = None if new_environment_of(plan) else target.environment
    options = project.options
    if project.is_locked:
        options = replace(options, constraints=_constraints_on_lock(project, target, plan.stack["python"]))
        of_torch = _torch_indexes(options, _applicable(project.requirements, target, plan.stack["python"]))
        if options.require_hashes:  # they keep any other package of that index out
            options = replace(options, extra_index_urls=(*options.extra_index_urls, *dict.fromkeys(of_torch.values())))
        else:
            indexes = of_torch | indexes
        plan = _as_locked(plan, project, environment, target)
    elif environment and not any(map(_is_install, plan.steps)):
        plan = replace(plan, steps=(*plan.steps, *_constraint_steps(project, environment, target, plan.stack)))
    plan = replace(plan, steps=tuple(_with_step_options(step, options) for step in plan.steps))
    return split_by_index(plan, indexes)


def require_supported(plan: Plan, places: Mapping[str, str]) -> None:
    """Refuse the options for which the plan's installer has no counterpart."""
    if not any(isinstance(step.action, PythonPackages) and step.action.installer == "uv" for step in plan.steps):
        return
    for name in ("--prefer-binary", "--use-feature"):
        if name in places:
            hint = "Remove that line, or use an environment that venv made, which has pip."
            raise UsageError(f"{places[name]} has {name}, which uv, this environment's installer, lacks.", hint)


def _is_install(step: Step) -> bool:
    """Return whether it installs a part of the stack, as the update of a new environment's pip does not."""
    action = step.action
    if not isinstance(action, PythonPackages) or action.verb != "install":
        return False
    return set(map(name_of, action.requirements)) != {"pip"}


def _with_step_options(step: Step, options: PipOptions) -> Step:
    action = step.action
    if not isinstance(action, PythonPackages) or action.verb == "remove":
        return step
    if not _is_install(step):
        options = replace(options, require_hashes=False, no_deps=False, locked=(), constraints=())
    if action.index_url and options.index_url:  # the file's index stays the first, and PyTorch's joins it
        if action.index_url != options.index_url.rstrip("/"):
            options = replace(options, extra_index_urls=(*options.extra_index_urls, action.index_url))
        action = replace(action, index_url="")
    return replace(step, action=replace(action, options=options))


def _applicable(lines: Sequence[Line], target: Target, python: str) -> list[Line]:
    """Return the lines whose markers hold on the target."""
    return [line for line in lines if applies(str(line.requirement.marker or ""), target, python)]


def _constraint_steps(
    project: Project, environment: Environment, target: Target, stack: Mapping[str, str]
) -> list[Step]:
    """Return a step for what an installed stack needs and has outside the constraints, as pip would."""
    installed = installed_set(environment, target)
    needed = installed.needed_by([*stack, *(line.name for line in project.requirements)])
    outside = []
    for line in _applicable(project.constraints, target, environment.python):
        is_in_use = line.name in needed and line.name in installed.versions
        if is_in_use and not admits(str(line.requirement.specifier), installed.versions[line.name]):
            outside.append(line.name)
    if not outside:
        return []
    reason = "The installed versions are outside the file's constraints."
    return [pip_step(f"Install the constrained {', '.join(outside)}", reason, "install", outside, environment)]


def _as_locked(plan: Plan, project: Project, environment: Environment | None, target: Target) -> Plan:
    """Replace the plan's install steps by one that installs the lock file whole, and nothing that it lacks."""
    lines = _applicable(project.requirements, target, plan.stack["python"])
    pins = {line.name: line.name + str(line.requirement.specifier) for line in lines}
    installs = [step for step in plan.steps if _is_install(step)]
    others = [step for step in plan.steps if step not in installs]
    actions = [step.action for step in installs if isinstance(step.action, PythonPackages)]
    planned = [requirement for action in actions for requirement in action.requirements]
    notes = (*plan.notes, *_notes_on_unlocked(planned, project))
    title, reason = "Install the locked packages", "Each file must have one of the hashes that are listed for it."
    if not project.options.require_hashes:
        reason = "These are the versions that the file has locked."

    if environment:
        steps = _relabelling_steps(planned, pins, environment, target)
        if _is_lock_installed(pins, [*others, *steps], environment, target):
            return replace(plan, steps=_left_to_do(others, had_installs=bool(installs)), notes=notes)
        steps.append(pip_step(title, reason, "install", list(pins.values()), environment))
    elif installs:
        action = replace(actions[0], requirements=tuple(pins.values()), index_url="")
        steps = [replace(installs[0], title=title, reason=reason, action=action)]
    else:
        return plan
    position = plan.steps.index(installs[0]) if installs else len(others)
    return replace(plan, steps=(*others[:position], *steps, *others[position:]), notes=notes)


def _relabelling_steps(
    planned: Sequence[str], pins: Mapping[str, str], environment: Environment, target: Target
) -> list[Step]:
    """Return a step that removes each installed build that differs from the wanted one only in its +label.

    The lock's pin has no label, so by itself it would change nothing.
    """
    in_the_way = []
    for requirement in planned:
        if "+" not in requirement or is_satisfied(requirement, environment, target):
            continue
        name = name_of(requirement)
        if is_satisfied(pins[name], environment, target):
            in_the_way.append(name)
    if not in_the_way:
        return []
    reason = "The installer would take it for the locked one."
    return [pip_step("Remove the present build", reason, "remove", in_the_way, environment)]


def _is_lock_installed(
    pins: Mapping[str, str], steps: Sequence[Step], environment: Environment, target: Target
) -> bool:
    """Whether every locked package is installed, and will still be after these steps."""
    if any(getattr(step.action, "verb", "") == "remove" for step in steps):
        return False
    return all(is_satisfied(pin, environment, target) for pin in pins.values())


def _left_to_do(steps: Sequence[Step], *, had_installs: bool) -> tuple[Step, ...]:
    """Return the steps that remain of a plan whose lock file is installed already."""
    # The environment variables came with the dropped install step, and were set when the lock was installed.
    if had_installs and all(isinstance(step.action, ExtendActivation) for step in steps):
        return ()
    return tuple(steps)


def _constraints_on_lock(project: Project, target: Target, python: str) -> tuple[str, ...]:
    """Return the exact constraints. uv takes no range beside hashes, so ranges are checked here against the pins."""
    constraints = _applicable(project.constraints, target, python)
    lines = [*constraints, *_applicable(project.requirements, target, python)]
    pinned = {line.name: line.pinned_version for line in lines if line.pinned_version}
    for line in constraints:
        if line.name in pinned and not admits(str(line.requirement.specifier), pinned[line.name]):
            hint = "Compile the lock file again with these constraints."
            raise UsageError(f"{line.where} rules out {line.name} {pinned[line.name]}, which is locked.", hint)
    return tuple(line.text for line in constraints if line.pinned_version)


def _torch_indexes(options: PipOptions, lines: Sequence[Line]) -> dict[str, str]:
    """Return PyTorch's index for each locked package that needs it, unless an option of the lock names it."""
    if options.no_index or any(
        map(torch_index_cuda, (options.index_url, *options.extra_index_urls, *options.find_links))
    ):
        return {}
    indexes = {}
    for line in lines:
        if torch_index_cuda(line.index_url):
            indexes[line.name] = line.index_url
        elif line.name in ("torch", *COMPANIONS) and index_of(line.name, line.pinned_version):
            indexes[line.name] = index_of(line.name, line.pinned_version)
    return indexes


def _notes_on_unlocked(planned: Sequence[str], project: Project) -> list[Note]:
    """Return a note on NVIDIA's wheels that the lock lacks.

    Raises UsageError if it lacks a framework or a package that was asked for.
    """
    locked = {line.name for line in project.requirements}
    asked = {spec.name for spec in project.specs}
    lacking = [requirement for requirement in dict.fromkeys(planned) if name_of(requirement) not in locked]
    for requirement in lacking:
        name = name_of(requirement)
        if not name.startswith(_NVIDIA) and (name in asked or not _ONLY_BOUNDED.fullmatch(name)):
            hint = f"Add {requirement} to what the file is compiled from, and compile it again."
            if project.kind == "lock":
                raise UsageError(f"A lock file is installed as it is, and this one lacks {name}.", hint)
            where = project.places["--require-hashes"]
            raise UsageError(f"{where} makes hashes required, and no line has one for {name}.", hint)
    wheels = [requirement for requirement in lacking if requirement.startswith(_NVIDIA)]
    if not wheels:
        return []
    return [Note(f"Left out, since the lock lacks them: {', '.join(wheels)}. The GPU may need them.")]
