"""Plan a project's stack, with or without the package index."""

from collections.abc import Sequence

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.actions.plan import Plan
from cudafix.model.notes import Note
from cudafix.model.request import Request
from cudafix.planning.own_indexes import with_shared_indexes
from cudafix.planning.pip_options import specs_to_solve, with_options
from cudafix.planning.plans import plan_stack
from cudafix.planning.targets import PlanTarget
from cudafix.projects.project import Project
from cudafix.projects.specs import PARTS, Spec
from cudafix.resolving.steps import installs_of, with_current_pip, with_locked_packages
from cudafix.resolving.suitability import framework_of
from cudafix.solver.dependents import installed_set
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
    from cudafix.resolving.with_index import plan_with_index  # uv and the search, which most plans do not need

    return with_options(plan_with_index(request, project, specs, offline, planner, target, matrix), project, target)


def _installed_frameworks(specs: Sequence[Spec], target: Target, matrix: Matrix) -> list[Spec]:
    """Return the frameworks that the named packages need, as far as those are installed and so can tell."""
    if target.environment is None or target.environment.kind == "system":
        return []
    installed = installed_set(target.environment, target)
    needed = installed.needed_by(spec.name for spec in specs if spec.name not in PARTS) & set(installed.versions)
    frameworks = {framework_of(name, target, matrix) for name in needed} - {"", *(spec.name for spec in specs)}
    return [Spec(name) for name in sorted(frameworks)]
