"""Check a plan's steps in each environment together, so that they break no package that stays."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cudafix.actions.packages import CondaPackages, PythonPackages
from cudafix.actions.plan import Step
from cudafix.execution.dependencies.installed import CondaRecord, conda_key, conda_records, read_installed
from cudafix.execution.dependencies.resolving import BreaksPackages, bounds_on, resolve_within
from cudafix.execution.managers import manager_for
from cudafix.execution.managers.conda import Conda
from cudafix.execution.managers.python import PythonManager, coming_versions
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.requirements import StepScope, WholeChange, name_of, normalised
from cudafix.projects.installed import InstalledSet, is_met


class Protected(NamedTuple):
    steps: tuple[Step, ...]  # each told what it must respect
    failures: dict[tuple[str, ...], str]  # by the faults that the failing steps are for


def protect_dependents(steps: Sequence[Step], runner: CommandRunner, advice: str = "") -> Protected:
    """Give each step the constraints that keep its environment's other packages working.

    `advice` ends the message of a step that cannot be done without breaking a package.
    """
    places: dict[str, dict[int, PythonManager | Conda]] = {}
    for number, step in enumerate(steps):
        manager = None if step.manual else manager_for(step.action, runner)
        # A reinstall changes no version.
        if isinstance(manager, PythonManager | Conda) and manager.action.verb != "reinstall":
            places.setdefault(manager.place, {})[number] = manager
    protected = list(steps)
    failures: dict[tuple[str, ...], str] = {}
    for place, managers in places.items():
        try:
            for number, action in _checked_actions(place, managers, runner, advice).items():
                protected[number] = replace(steps[number], action=action)
        except StepFailed as error:
            # They were resolved together, so they stand or fall together.
            failures |= {steps[number].fixes: "" for number in managers}
            last = steps[max(managers)]
            failures[last.fixes] = f'"{last.title}" cannot be done: {error}'
    return Protected(tuple(protected), failures)


def _checked_actions(
    place: str, managers: Mapping[int, PythonManager | Conda], runner: CommandRunner, advice: str
) -> dict[int, PythonPackages | CondaPackages]:
    """Return the actions of one environment's steps with their constraints, by each step's place in the plan."""
    python = _interpreter(place, list(managers.values()), runner)
    if not python:
        return {}
    installs = {}
    for number, manager in managers.items():
        if isinstance(manager, PythonManager) and not manager.removes:
            installs[number] = manager
    scope = StepScope(advice=advice)
    if len(managers) == len(installs) == 1:  # its own simulation says all
        return {number: replace(install.action, scope=scope) for number, install in installs.items()}

    installed = read_installed(runner, python, place)
    records = conda_records(runner.host(), place)
    removed = _removed(list(managers.values()), records, installed)
    scope = _scope(installed, removed, list(installs.values()), advice)
    actions: dict[int, PythonPackages | CondaPackages] = {}
    for number, manager in managers.items():
        if isinstance(manager, Conda) and not manager.removes:
            actions[number] = _bounded_conda_action(manager, records, installed, scope)
    # The first install from the general index checks what could not be resolved ahead.
    indexes = {number: install.action.options.index_url for number, install in installs.items()}
    checking = next((number for number, index in indexes.items() if index == indexes[max(indexes)]), None)
    for number, install in installs.items():
        step_scope = replace(scope, is_last=number == max(installs))
        if number != checking:
            step_scope = replace(step_scope, unchecked=None)
        actions[number] = replace(install.action, scope=step_scope)
    return actions


def _interpreter(place: str, managers: Sequence[PythonManager | Conda], runner: CommandRunner) -> str:
    """Return the environment's Python. Empty if it has none yet, and so nothing to break."""
    named = [manager.action.python for manager in managers if isinstance(manager, PythonManager)]
    usual = [os.path.join(place, "bin", "python"), os.path.join(place, "python.exe")]
    return next(filter(runner.host().files.is_file, named or usual), "")


def _removed(
    managers: Sequence[PythonManager | Conda], records: Mapping[str, CondaRecord], installed: InstalledSet
) -> tuple[str, ...]:
    """Return the installed packages that these steps remove."""
    names: list[str] = []
    for manager in managers:
        if isinstance(manager, Conda):
            names += [conda_key(name, records[name]) for name in manager.removes if name in records]
        else:
            names += manager.removes
    return tuple(name for name in dict.fromkeys(names) if name in installed.versions)


def _scope(
    installed: InstalledSet, removed: tuple[str, ...], installs: Sequence[PythonManager], advice: str
) -> StepScope:
    """Resolve an environment's steps together, and return what each of them has to respect."""
    requirements: list[str] = []
    apart: set[str] = set()  # tied to another index than the last step's, which must not be asked for them
    for manager in installs:
        requirements += manager.action.requirements
        if manager.action.options.index_url != installs[-1].action.options.index_url:
            apart.update(map(name_of, manager.action.requirements))
    whole = WholeChange(
        removed=removed,
        requirements=tuple(line for line in dict.fromkeys(requirements) if name_of(line) not in apart),
        index_urls=tuple(dict.fromkeys(manager.action.index_url for manager in installs)),
    )
    coming: dict[str, str] | None = {}
    if installs:
        coming = _resolved_together(installs[-1], whole, installed, advice)
    else:
        left = {name: version for name, version in installed.versions.items() if name not in removed}
        lacking = [bound for bound in bounds_on(removed, installed, ()) if not is_met(bound, left)]
        if lacking:
            raise BreaksPackages(lacking, "the plan removes that", advice)
    replaced = list(map(name_of, whole.requirements)) if coming is None else list(coming)
    replaced += apart
    going = {*removed, *replaced}
    return StepScope(
        outgoing=tuple((name, version) for name, version in installed.versions.items() if name in going),
        owed=tuple(bounds_on(removed, installed, replaced)),
        unchecked=whole if coming is None else None,
        advice=advice,
    )


def _resolved_together(
    manager: PythonManager, whole: WholeChange, installed: InstalledSet, advice: str
) -> dict[str, str] | None:
    try:
        return manager.resolve_whole(whole, installed, advice, wheels_only=True)
    except BreaksPackages:
        raise
    except StepFailed:  # such as a version that is not on offer, which that step's own simulation explains best
        return None


def _bounded_conda_action(
    manager: Conda, records: Mapping[str, CondaRecord], installed: InstalledSet, scope: StepScope
) -> CondaPackages:
    """Return the action with the specs that keep conda, which sees only its own packages, from breaking pip's."""
    conda_names = {record.distribution: name for name, record in records.items() if record.distribution}

    def bounded(constraints: Sequence[str]) -> CondaPackages:
        specs = []
        for constraint in constraints:
            name = name_of(constraint)
            specs.append(conda_names.get(name, name) + constraint.removeprefix(name))
        return replace(manager.action, specs=(*manager.action.specs, *specs))

    try:
        resolve = partial(_conda_would_install, bounded, manager.runner, records)
        return bounded(resolve_within(installed, scope, resolve)[1])
    except BreaksPackages:
        raise
    except StepFailed:  # the step's own simulation explains it
        return manager.action


def _conda_would_install(
    bounded: Callable[[Sequence[str]], CondaPackages],
    runner: CommandRunner,
    records: Mapping[str, CondaRecord],
    constraints: Sequence[str],
) -> dict[str, str]:
    """Return the versions that conda would install under these constraints, by their names in the InstalledSet."""
    preview = Conda(bounded(constraints), runner).preview()
    coming = {}
    for name, exact in coming_versions(preview).items():
        version, _, build = exact.partition("=")
        if name in records:
            coming[conda_key(name, records[name])] = version
        elif "py" in build:  # a Python package, which overwrites pip's copy of the same name
            coming[normalised(name)] = version
    return coming
