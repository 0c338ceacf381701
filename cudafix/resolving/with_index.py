"""Plan a project's stack with exact versions, which the package index is asked for."""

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
from cudafix.model.request import Request
from cudafix.model.requirements import PipOptions
from cudafix.planning.mirror import torch_mirror
from cudafix.planning.own_indexes import own_indexes
from cudafix.planning.stacks import new_environment_of
from cudafix.planning.targets import PlanTarget
from cudafix.projects.conda import bounds_for_pip
from cudafix.projects.project import Project
from cudafix.projects.specs import Spec
from cudafix.projects.torch_index import torch_index_cuda
from cudafix.resolving.choosing import Chooser
from cudafix.resolving.managed import with_indexes_of
from cudafix.resolving.search import Planner, Problem
from cudafix.resolving.uv import Resolver, ResolverFailed, Unsolvable
from cudafix.solver.request import USUAL_PYTHON, applies
from cudafix.solver.target import Target


def plan_with_index(
    request: Request,
    project: Project,
    specs: Sequence[Spec],
    offline: Plan | None,
    planner: Planner,
    target: PlanTarget,
    matrix: Matrix,
) -> Plan:
    """Return the resolved plan. `offline` is the one from the matrix alone, if the request names a GPU package."""
    project = replace(project, options=_without_torch_indexes(project.options))
    if target.manifest and not request.from_file:
        managed = with_indexes_of(target.manifest, project, request.root)
        plan = _resolved(request, managed, specs, offline, planner, target, matrix)
        if not new_environment_of(plan):  # the project's tool installs, and it knows those indexes itself
            return plan
    return _resolved(request, project, specs, offline, planner, target, matrix)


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
            advice = "Check the names, or allow more versions of those packages."
            conflict = f"No set of packages meets the request on this machine. {error}. {advice}"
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
