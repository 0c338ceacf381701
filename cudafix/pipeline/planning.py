"""Turn a request into a plan: a repair, or the steps to a stack."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from cudafix.actions.base import outside
from cudafix.actions.caffe import FetchSource
from cudafix.actions.packages import CondaPackages, PythonPackages
from cudafix.actions.plan import Plan, in_order
from cudafix.frameworks.names import PACKAGED
from cudafix.model.errors import UsageError
from cudafix.model.findings import Selection
from cudafix.model.notes import Note
from cudafix.model.request import Request
from cudafix.model.snapshot import UNREACHABLE, Skip
from cudafix.pipeline import inspection
from cudafix.planning.driver_guard import guard_described_driver, guard_driver
from cudafix.planning.host_adaptation import from_folder
from cudafix.planning.mirror import from_mirror
from cudafix.planning.sources import is_listed
from cudafix.planning.stacks import new_environment_of, ready_to_execute
from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose, may_find
from cudafix.rules.unreachable import doubt_about, unreachable_skips

if TYPE_CHECKING:
    from compat_matrix import Matrix
    from cudafix.planning.targets import PlanTarget
    from cudafix.projects.builds import BuildSystem
    from cudafix.projects.contents import Source
    from cudafix.projects.project import Project

# The faults that no choice of stack fixes.
_DEAD_GPU = Selection(
    only=("driver.*", "container.*", "wsl.*", "gpu.fell-off-bus", "gpu.switched-off"),
    ignore=("driver.missing", "driver.too-old", "driver.minor-compatibility", "driver.gpu-unsupported"),
)

_INTERPRETERS = ("bin/python", "Scripts/python.exe", "python.exe")


class Planned(NamedTuple):
    request: Request  # with the environment that was judged, where that is one which an earlier install made
    context: CheckContext | None
    plan: Plan


def inspect_and_plan(request: Request) -> Planned:
    """Inspect and plan. If the plan would create an environment or a Caffe tree that exists, plan for that one."""
    if request.os and request.from_file:
        raise UsageError("--from and --os each name a machine.", "Give one of them.")
    context = None if request.os else inspection.inspect_machine(request)
    plan = make_plan(request, context)
    if not context and not plan.conflicts:  # not in make_plan, which also plans images
        plan = replace(plan, steps=guard_described_driver(plan.steps, _matrix_and_target(request, None)[1]))
    prefix = new_environment_of(plan) if request.is_for_stack and not request.from_file else ""
    if context and _is_an_environment(prefix, context):
        request = replace(request, python=prefix)
        context = inspection.inspect_machine(request)
        plan = make_plan(request, context)
    fetches = [step.action.folder for step in plan.steps if isinstance(step.action, FetchSource)]
    if context and fetches and not (request.caffe or request.from_file) and _is_a_caffe_tree(fetches[0], context):
        return inspect_and_plan(replace(request, caffe=fetches[0]))
    return Planned(request, context, plan)


def _is_a_caffe_tree(folder: str, context: CheckContext) -> bool:
    return context.files.is_file(f"{folder}/include/caffe/caffe.hpp")


def _is_an_environment(prefix: str, context: CheckContext) -> bool:
    return bool(prefix) and any(context.files.is_file(f"{prefix}/{name}") for name in _INTERPRETERS)


def plan_what_is_left(request: Request, executed: Plan) -> Planned:
    """Inspect and plan again after a run: for the environment that it made, and without the network."""
    if request.job == "remove" and not any(
        isinstance(step.action, PythonPackages | CondaPackages) for step in executed.steps
    ):
        request = replace(request, for_system=True)  # the environment's own copy was not meant
    if executed.packages is None:
        return inspect_and_plan(replace(request, resolve=False))
    # Only the resolver knew that the request leads to these.
    frameworks = [name for name in PACKAGED if name in executed.stack]
    request = replace(request, resolve=False, specs=(*request.specs, *frameworks))
    prefix = new_environment_of(executed)
    if any(os.path.lexists(outside(request.root, f"{prefix}/{name}")) for name in _INTERPRETERS if prefix):
        request = replace(request, python=prefix)
    return inspect_and_plan(request)


def make_plan(request: Request, context: CheckContext | None) -> Plan:
    """Plan for an inspected machine or, with no context, for the one that the request's flags describe."""
    if context and request.job:
        from cudafix.pipeline.jobs import plan_job

        plan = plan_job(request, context)
    elif context and not request.is_for_stack:
        from cudafix.remedies.repair import plan_repair

        plan = plan_repair(context, request.selection, allow_disruption=request.allow_disruption)
    else:
        from cudafix.pipeline.containers import plan_with_containers

        plan = plan_with_containers(request, context, _plan_stack)
    if context:
        gaps = _unreached_notes(context) if request.is_for_stack and not request.job else unchecked_notes(context)
        plan = replace(plan, notes=(*plan.notes, *gaps))
        plan = replace(plan, steps=tuple(step for step in plan.steps if not is_listed(step, context.files)))
        plan = replace(plan, steps=guard_driver(plan.steps, context))
    steps = from_mirror(plan.steps, os.environ)
    if request.offline:
        steps = from_folder(steps, request.offline)
    plan = replace(plan, steps=steps)
    python = context.snapshot.python.value if context else None
    if context and python and python.project and not request.job:
        from cudafix.pipeline.managed import in_managed_project

        plan = in_managed_project(plan, request, context)
    return plan


def unchecked_notes(context: CheckContext) -> list[Note]:
    """Say what dead mounts kept from being checked."""
    return _notes_on_dead_mounts(diagnose(context).skipped)


def _unreached_notes(context: CheckContext) -> list[Note]:
    """Say what dead mounts hid from the probes and the planner. A stack's plan rests on no more, so no rule is run."""
    return _notes_on_dead_mounts([*context.snapshot.skipped, *unreachable_skips(context.snapshot)])


def _notes_on_dead_mounts(skips: Iterable[Skip]) -> list[Note]:
    return [Note(f"Skipped {skip.reason}.", "unchecked") for skip in dict.fromkeys(skips) if skip.id == UNREACHABLE]


def _plan_stack(request: Request, context: CheckContext | None) -> Plan:
    """Plan the driver, if the request names it, and then the rest for the driver that there will be."""
    from cudafix.planning.driver_change import plan_driver
    from cudafix.projects.driver_spec import split_driver

    wanted, others = split_driver(request.specs)
    if wanted is None:
        return _plan_packages(request, context)
    matrix, target = _matrix_and_target(request, context)
    driver = plan_driver(wanted, target, matrix, context)
    rest = replace(request, specs=others)
    if driver.conflicts or not rest.is_for_stack:
        return ready_to_execute(driver, context, allow_disruption=request.allow_disruption)
    return _plan_packages(rest, context, driver)


def _matrix_and_target(request: Request, context: CheckContext | None) -> "tuple[Matrix, PlanTarget]":
    from cudafix.planning.described import described_target
    from cudafix.planning.targets import target_for

    if context:
        return context.matrix, target_for(context, request.python_version)
    matrix = inspection.matrix_for(request)
    return matrix, described_target(matrix, request.gpus, request.driver, request.os, request.python_version)


def _plan_packages(request: Request, context: CheckContext | None, driver: Plan | None = None) -> Plan:
    from cudafix.jobs.cudnn import with_toolkit_in_use, without_other_cudnns
    from cudafix.planning.builds.plans import with_builds
    from cudafix.planning.caffe_install.routes import target_for_caffe
    from cudafix.planning.driver_change import with_stack
    from cudafix.planning.pip_options import require_supported
    from cudafix.planning.project_clashes import judged
    from cudafix.planning.project_environments import target_for_project, with_conda_packages
    from cudafix.planning.relaxing import relax, with_offer
    from cudafix.planning.rivals import with_gpu_onnxruntime_last
    from cudafix.resolving.plans import plan_project

    if context and not request.requirement_files:
        request = with_toolkit_in_use(request, context)
    project, sources = _project_and_sources(request)
    if context:
        _require_whole_environment(context)
    matrix, target = _matrix_and_target(request, context)
    if context:
        target = without_other_cudnns(target, project.specs, context)
    if driver:
        target = replace(target, driver=driver.stack["driver"], may_change_driver=False)
    target = target_for_caffe(project.specs, target_for_project(project, target), matrix, context)
    if request.relax:
        project, target = relax(project, target, matrix)
    plan = judged(plan_project(request, project, target, matrix), project, target, matrix)
    plan = with_offer(plan, project, target, matrix)
    if not project.is_locked and not request.offline:
        plan = with_gpu_onnxruntime_last(plan)
    plan = with_conda_packages(plan, project, target)
    plan = with_builds(plan, project, sources, target, matrix, context)
    if driver:
        plan = with_stack(driver, plan, matrix)
    elif context:
        plan = replace(plan, notes=(*_dead_gpu_notes(context), *plan.notes))
    plan = ready_to_execute(plan, context, allow_disruption=request.allow_disruption)
    if "caffe" in plan.stack or any(spec.name == "caffe" for spec in project.specs):
        from cudafix.planning.caffe_install.plans import with_caffe

        plan = with_caffe(plan, project.specs, target, matrix, context)
    require_supported(plan, project.places)
    if context and context.snapshot.windows:
        return _with_path_steps(plan, context)
    return plan


def _project_and_sources(request: Request) -> "tuple[Project, dict[Source, BuildSystem]]":
    """Read what is asked for, and how each of its folders and repositories is built."""
    from cudafix.execution.building.sources import build_systems
    from cudafix.execution.requirement_files import read_project
    from cudafix.planning.builds.plans import implied_specs
    from cudafix.projects import parse_specs

    specs = parse_specs(request.specs)
    project = read_project(request.requirement_files, specs, request.root)
    sources = build_systems(project.sources, request.root, may_fetch=request.resolve and not request.offline)
    implied = implied_specs(project, sources)
    if implied:  # the files' lines for PyTorch's index count only beside torch
        project = read_project(request.requirement_files, [*specs, *implied], request.root)
    return project, sources


def _dead_gpu_notes(context: CheckContext) -> list[Note]:
    """Return a warning if the GPU has a fault that installing a stack does not fix."""
    if not may_find(context, _DEAD_GPU):  # which spares most plans the linking of every library
        return []
    for finding in diagnose(context, _DEAD_GPU).findings:
        if finding.severity == "error":
            return [Note(f"The GPU does not work now. {finding.summary}: run `cudafix repair` for that first.")]
    return []


def _with_path_steps(plan: Plan, context: CheckContext) -> Plan:
    """Add the steps that put a stack's DLLs on Windows' PATH."""
    from cudafix.remedies.variables import merge_variable_steps
    from cudafix.remedies.windows_variables import for_installed_toolkit, onto_path

    changes = [*for_installed_toolkit(context, plan), *onto_path(context, plan.automatic)]
    return replace(plan, steps=in_order([*plan.steps, *merge_variable_steps(context, changes)]))


def _require_whole_environment(context: CheckContext) -> None:
    """Refuse to plan packages where a dead mount may hide the environment, or some of what it holds."""
    reason = doubt_about(context.snapshot, "framework.package-conflict")
    if reason:
        raise UsageError(f"cudafix cannot tell what is installed. {reason}.", "Bring that mount back, and try again.")


def plan_from_nothing(
    request: Request, made: Plan, context: CheckContext | None, *, is_image: bool
) -> tuple[Request, Plan]:
    """Plan the same stack again for an empty machine.

    An image and an environment.yml describe the whole stack, so they cannot start from what this machine has.
    """
    from cudafix.planning.container_toolkit import without_container_toolkit
    from cudafix.planning.images import described

    if made.conflicts:
        return request, made
    if without_container_toolkit(request.specs) != request.specs:
        raise UsageError(
            "The container toolkit belongs on the host, not in an image or an environment.", "Leave it out."
        )
    request = described(request, made, context, inspection.matrix_for(request), is_image=is_image)
    made = make_plan(request, None)
    if not request.driver and not made.conflicts:  # it has chosen one, which is the host's to install
        request = replace(request, driver=made.stack.get("driver", ""))
        made = make_plan(request, None)
    return request, made
