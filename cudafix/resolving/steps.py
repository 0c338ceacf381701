"""Read what a plan's steps ask of the installer, and rewrite them to install exactly a resolved set."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cudafix.actions.environments import CreateVenv
from cudafix.actions.packages import CondaPackages, PythonPackages
from cudafix.actions.plan import Plan, PlannedPackage, Step
from cudafix.frameworks.names import ALIASES, COMPANIONS
from cudafix.model.requirements import name_of

if TYPE_CHECKING:
    from cudafix.resolving.uv import Resolution

_PYTHONS_WITH_THAT_PIP = ("3.9", "3.10", "3.11")


def installs_of(plan: Plan) -> dict[Step, PythonPackages]:
    """Return the steps that install the stack's packages. The update of a new environment's pip is not one."""
    found = {}
    for step in plan.steps:
        action = step.action
        if not isinstance(action, PythonPackages) or action.verb != "install":
            continue
        if set(map(name_of, action.requirements)) != {"pip"}:
            found[step] = action
    return found


def requirements_of(plan: Plan) -> list[str]:
    return list(dict.fromkeys(line for action in installs_of(plan).values() for line in action.requirements))


def indexes_of(plan: Plan) -> dict[str, str]:
    """Return the packages that the plan takes from PyTorch's index, each with its address."""
    actions = [action for action in installs_of(plan).values() if action.index_url]
    return {name_of(line): action.index_url for action in actions for line in action.requirements}


def removed_by(plan: Plan) -> set[str]:
    names: set[str] = set()
    for action in (step.action for step in plan.steps):
        if isinstance(action, PythonPackages) and action.verb == "remove":
            names.update(map(name_of, action.requirements))
        elif isinstance(action, CondaPackages) and action.verb == "remove":
            names.update(ALIASES.get(name, name) for name in action.specs)
    return names


def with_resolution(
    plan: Plan, resolution: "Resolution", staying: Mapping[str, str], left_out: Collection[str]
) -> Plan:
    """Return the plan with exact pins in its install steps.

    `staying` are the installed versions that it does not remove. `left_out` are for other steps to install.
    """
    coming = {name: pin for name, pin in resolution.items() if pin.version != staying.get(name)}
    indexes = indexes_of(plan)
    by_index: dict[str, list[str]] = {}
    for name, pin in coming.items():
        if name not in left_out:
            by_index.setdefault(indexes.get(name, ""), []).append(f"{name}=={pin.version}")

    installs = installs_of(plan)
    last = list(installs)[-1]
    steps = []
    for step in plan.steps:
        if step not in installs:
            steps.append(step)
            continue
        action = installs[step]
        steps += _pinned(step, action, by_index.pop(action.index_url, []))
        if step is last and "" in by_index:  # PyTorch's index serves only its own packages
            rest = replace(step, title="Install the packages that go with it", reason="These are its dependencies.")
            steps += _pinned(rest, replace(action, index_url=""), by_index.pop(""))
    packages = tuple(PlannedPackage(name, pin.version, pin.source) for name, pin in coming.items())
    paired = {name: resolution[name].version for name in COMPANIONS if name in plan.stack and name in resolution}
    return replace(plan, stack={**plan.stack, **paired}, steps=tuple(steps), packages=packages)


def with_locked_packages(plan: Plan) -> Plan:
    """Return a lock file's plan with the packages that its steps pin."""
    if plan.conflicts:
        return plan
    pins = (line.partition("==") for line in requirements_of(plan))
    packages = (PlannedPackage(name_of(name), version, "lock file") for name, _, version in pins if version)
    return replace(plan, packages=tuple(packages))


def with_current_pip(plan: Plan) -> Plan:
    """Update a new venv's pip where an unresolved plan has it take PyTorch's dependencies from PyTorch's index.

    pip 22.3 to 23.1 discard typing_extensions there, over the spelling of its name.
    """
    is_new_venv = any(isinstance(step.action, CreateVenv) and step.action.tool == "venv" for step in plan.steps)
    if not is_new_venv or plan.stack["python"] not in _PYTHONS_WITH_THAT_PIP:
        return plan
    for step, action in installs_of(plan).items():
        if action.index_url:
            update = replace(action, requirements=("pip>=23.2.1",), index_url="")
            first = replace(step, title="Update pip", reason="An older one fails on PyTorch's index.", action=update)
            position = plan.steps.index(step)
            return replace(plan, steps=(*plan.steps[:position], first, *plan.steps[position:]))
    return plan


def for_locking(plan: Plan, resolution: "Resolution", staying: Mapping[str, str]) -> Plan:
    """Return the plan for a project whose own tool locks the dependencies. Only what the steps pin is certain."""
    pinned = {name_of(line) for line in requirements_of(plan) if "==" in line.partition(";")[0] and "*" not in line}
    coming = {name: pin for name, pin in resolution.items() if name in pinned and pin.version != staying.get(name)}
    return replace(plan, packages=tuple(PlannedPackage(name, pin.version, pin.source) for name, pin in coming.items()))


def _pinned(step: Step, action: PythonPackages, pins: list[str]) -> list[Step]:
    if not pins:
        return []
    return [replace(step, action=replace(action, requirements=tuple(pins), is_resolved=True))]
