"""Plan a project's stack, with or without the package index."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.actions.packages import TORCH_INDEX
from cudafix.actions.plan import Plan
from cudafix.execution.index_settings import IndexSettings
from cudafix.execution.requirement_files import with_credentials
from cudafix.model.errors import StepFailed
from cudafix.model.notes import Note
from cudafix.model.request import Request
from cudafix.model.requirements import PipOptions
from cudafix.planning.mirror import torch_mirror
from cudafix.planning.own_indexes import own_indexes, with_shared_indexes
from cudafix.planning.pip_options import specs_to_solve, with_options
from cudafix.planning.plans import plan_stack
from cudafix.planning.stacks import new_environment_of
from cudafix.planning.targets import PlanTarget
from cudafix.projects.conda import bounds_for_pip
from cudafix.projects.project import Project
from cudafix.projects.specs import PARTS, Spec
from cudafix.projects.torch_index import torch_index_cuda
from cudafix.resolving.choosing import Chooser
from cudafix.resolving.managed import with_indexes_of
from cudafix.resolving.search import Planner, Problem
from cudafix.resolving.steps import installs_of, with_current_pip, with_locked_packages
from cudafix.resolving.suitability import framework_of
from cudafix.resolving.uv import Resolver, ResolverFailed, Unsolvable
from cudafix.solver.dependents import installed_set
from cudafix.solver.request import USUAL_PYTHON, applies
from cudafix.solver.solving import NoGpuPackage
from cudafix.solver.target import Target

_UNRESOLVED = "This plan has not been resolved against the package index. Add --resolve to see every version."


def plan_project(request: Request, project: Project, target: PlanTarget, matrix: Matrix) -> Plan:
    """Plan a project's stack and, if the request says so, resolve its packages."""

    def planner(specs: Sequence[Spec]) -> Plan:
        return plan_stack(specs, target, matrix, notes=project.notes)

    specs = specs_to_solve(project, target, matrix)
    if project.options.require_hashes or request.offline:  # the hashes, or the folder, decide which file is taken
        project = with_shared_indexes(project, target)
    if project.is_locked or request.offline:  # the file, or the folder, holds a resolved set already
        plan = with_options(planner(specs), project, target)
        return with_locked_packages(plan) if project.is_locked and request.resolve else plan
    try:
        offline = planner([*specs, *_installed_frameworks(specs, target, matrix)])
    except NoGpuPackage as error:
        if not request.resolve:
            raise NoGpuPackage(str(error), f"{error.hint} --resolve also finds one among the dependencies.") from None
        offline = None
    if offline and not installs_of(offline):
        is_settled = request.resolve and not offline.conflicts
        return with_options(replace(offline, packages=() if is_settled else None), project, target)
    if offline and not request.resolve:
        offline = replace(with_current_pip(offline), notes=(*offline.notes, Note(_UNRESOLVED)))
        return with_options(offline, project, target)
    project = replace(project, options=_without_torch_indexes(project.options))
    if target.manifest and not request.from_file:
        managed = with_indexes_of(target.manifest, project, request.root)
        plan = _resolved(request, managed, specs, offline, planner, target, matrix)
        if not new_environment_of(plan):  # the project's tool installs, and it knows those indexes itself
            return with_options(plan, project, target)
    return with_options(_resolved(request, project, specs, offline, planner, target, matrix), project, target)


def _installed_frameworks(specs: Sequence[Spec], target: Target, matrix: Matrix) -> list[Spec]:
    """Return the frameworks that the named packages need, as far as those are installed and so can tell."""
    if target.environment is None or target.environment.kind == "system":
        return []
    installed = installed_set(target.environment, target)
    needed = installed.needed_by(spec.name for spec in specs if spec.name not in PARTS) & set(installed.versions)
    frameworks = {framework_of(name, target, matrix) for name in needed} - {"", *(spec.name for spec in specs)}
    return [Spec(name) for name in sorted(frameworks)]


def _without_torch_indexes(options: PipOptions) -> PipOptions:
    """Drop a file's lines for PyTorch's index. They have chosen the build, whose own step names that index."""
    return replace(
        options,
        index_url="" if torch_index_cuda(options.index_url) else options.index_url,
        extra_index_urls=tuple(url for url in options.extra_index_urls if not torch_index_cuda(url)),
    )


def _resolved(
    request: Request,
    project: Project,
    specs: Sequence[Spec],
    offline: Plan | None,
    planner: Planner,
    target: Target,
    matrix: Matrix,
) -> Plan:
    """Return the plan with exact versions, or one whose conflict says why there is none."""
    environment = target.environment
    lacks_pip = environment and environment.kind == "venv" and not environment.package("pip")
    installer = "uv" if environment and (environment.kind == "uv" or lacks_pip) else "pip"
    is_at_hand = not request.os and not request.from_file
    prefix = environment.prefix if environment and is_at_hand else ""
    settings = IndexSettings(prefix, installer, request.root, is_at_hand=is_at_hand)
    with tempfile.TemporaryDirectory(prefix="cudafix-") as folder:
        try:
            options = with_credentials(project.options, request.root)
            resolver = Resolver(Path(folder), target, settings, options, _own_indexes_in_full(project, target))
            wheels, of_conda = _wheels(project, target), _conda_bounds(project, target)
            problem = Problem(specs, target, matrix, resolver, planner, _mirrored, wheels, of_conda)
            return Chooser(problem, offline, _exact_pins(project, target), request.as_of).plan()
        except Unsolvable as error:
            conflict = f"No set of packages meets the request on this machine. {error}."
        except (ResolverFailed, StepFailed) as error:
            conflict = f"The packages could not be resolved, and nothing was changed. {error}."
    return Plan(root=target.root, conflicts=(conflict,))


def _own_indexes_in_full(project: Project, target: Target) -> dict[str, str]:
    """Return the packages' own indexes with their passwords."""
    indexes = own_indexes(project, target)
    if not indexes:
        return {}
    options = replace(project.options, extra_index_urls=tuple(indexes.values()))
    return dict(zip(indexes, with_credentials(options, target.root).extra_index_urls, strict=True))


def _mirrored(address: str) -> str:
    return address.replace(TORCH_INDEX, torch_mirror(os.environ) or TORCH_INDEX)


def _wheels(project: Project, target: Target) -> list[str]:
    """Return the wheels that the files name by address. Unlike other sources, they tell what they require."""
    python = target.default_python or USUAL_PYTHON
    wheels = [source for source in project.sources if source.is_wheel and applies(source.marker, target, python)]
    return [wheel.requirement for wheel in wheels]


def _conda_bounds(project: Project, target: Target) -> list[str]:
    """Return the versions that the files give their conda packages."""
    if project.conda is None:
        return []
    python, markers = target.default_python or USUAL_PYTHON, project.conda.markers
    return bounds_for_pip(spec for spec in project.conda.specs if applies(markers.get(spec, ""), target, python))


def _exact_pins(project: Project, target: Target) -> dict[str, str]:
    """Return the versions that the files pin with ==, without their labels."""
    python = target.default_python or USUAL_PYTHON
    lines = [line for line in project.requirements if applies(str(line.requirement.marker or ""), target, python)]
    return {line.name: line.pinned_version.partition("+")[0] for line in lines if line.pinned_version}
