"""Move a project's pins to the nearest versions that the machine can run, for --relax."""

import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.requirements import Requirement

from compat_matrix import Matrix
from cudafix.actions.plan import Plan
from cudafix.frameworks.names import COMPANIONS, has_trait
from cudafix.model.requirements import name_of
from cudafix.model.wording import listing
from cudafix.planning.pip_options import specs_to_solve
from cudafix.planning.targets import PlanTarget
from cudafix.projects.project import Project
from cudafix.projects.specs import PARTS, Spec, spec_of
from cudafix.solver.clashes import platform_obstacle
from cudafix.solver.offers import with_toolkit
from cudafix.solver.relaxing import Change, relaxed
from cudafix.solver.request import request_for
from cudafix.solver.search import Search

# An index or a page of wheels for one build of PyTorch, such as .../cu118 or .../torch-2.1.0+cu118.html.
_FOR_ONE_BUILD = re.compile(r"[/+]cu\d{2,3}\b")


def relax(project: Project, target: PlanTarget, matrix: Matrix) -> tuple[Project, PlanTarget]:
    """Return the project with pins that can run, and a note on each change. A lock file stays as it is."""
    changes = [] if project.is_locked else _changes(project, target, matrix)
    names = {change.spec.name for change in changes}
    for change in changes:
        project = _with_change(project, change)
    if names & {"torch", *COMPANIONS}:
        project = _without_old_builds(project)
    return project, replace(target, python_version="") if "python" in names else target


def with_offer(plan: Plan, project: Project, target: PlanTarget, matrix: Matrix) -> Plan:
    """End a refusal with what --relax would change, if that leads to a stack."""
    changes = _changes(project, target, matrix) if plan.conflicts else []
    if not changes:
        return plan
    moved = listing(f"{change.spec.name} {change.now}" for change in changes)
    offer = f"Lock it again with {moved}: --relax does not change a lock." if project.is_locked else ""
    return replace(plan, conflicts=(*plan.conflicts, offer or f"Add --relax to use {moved} instead."))


def _changes(project: Project, target: PlanTarget, matrix: Matrix) -> list[Change]:
    """Return the pins that must move. None if they can run as they are, or if no versions can."""
    request = with_toolkit(request_for(specs_to_solve(project, target, matrix), target), target.platform, matrix)
    if not request.needs_gpu or not target.sms or platform_obstacle(target, matrix):
        return []
    search = Search(request, target, matrix)
    found = None if search.best() else relaxed(search)
    return list(found.changes) if found else []


def _with_change(project: Project, change: Change) -> Project:
    """Put a new spec in the place of all that the files say of its package, their constraints included."""

    def stays(distribution: str) -> bool:
        return spec_of(Requirement(distribution), series_means_newest=False).name != change.spec.name

    specs = (change.spec if spec.name == change.spec.name else spec for spec in project.specs)
    constraints = tuple(line for line in project.options.constraints if stays(name_of(line)))
    lines = [line for line in project.requirements if stays(line.name)]
    lines += [line.in_any_version() for line in project.requirements if line.is_tied and not stays(line.name)]
    return replace(
        project,
        specs=tuple(dict.fromkeys([*specs, change.spec])),
        origins=tuple(origin for origin in project.origins if origin.spec.name != change.spec.name),
        requirements=tuple(lines),
        constraints=tuple(line for line in project.constraints if stays(line.name)),
        options=replace(project.options, constraints=constraints),
        notes=(*project.notes, f"Relaxed: {change.was} becomes {change.now}."),
    )


def _without_old_builds(project: Project) -> Project:
    """Drop the labels, wheels and indexes that serve only the PyTorch which was given up."""
    for change in list(_labelled_builds(project)):
        project = _with_change(project, change)
        sources = tuple(source for source in project.sources if source.name != change.spec.name)
        project = replace(project, sources=sources)
    options = project.options
    own = [line.index_url for line in project.requirements if line.is_tied]
    addresses = dict.fromkeys([options.index_url, *options.extra_index_urls, *options.find_links, *own])
    stale = list(filter(_FOR_ONE_BUILD.search, addresses))
    lines = [line._replace(is_tied=False) if line.index_url in stale else line for line in project.requirements]
    options = replace(
        options,
        index_url="" if options.index_url in stale else options.index_url,
        extra_index_urls=tuple(address for address in options.extra_index_urls if address not in stale),
        find_links=tuple(address for address in options.find_links if address not in stale),
    )
    notes = (f"Relaxed: {address} is not used, as it serves the former PyTorch." for address in stale)
    return replace(project, options=options, requirements=tuple(lines), notes=(*project.notes, *notes))


def _labelled_builds(project: Project) -> Iterator[Change]:
    for spec in project.specs:
        if "+" in spec.versions:
            version = spec.versions.partition("+")[0]
            yield Change(str(spec), replace(spec, versions=version), f"{version.lstrip('=')} for the new PyTorch")
    for source in project.sources:
        is_tied = has_trait(source.name, "compiled") or re.search(r"\+.*(torch|pt)\d", source.version)
        if source.is_wheel and is_tied and source.name not in PARTS:
            chosen = (spec for spec in project.specs if spec.name == source.name)
            spec = next(chosen, Spec(source.name, marker=source.marker, extras=source.extras))
            yield Change(f"the wheel of {source.name} {source.version}", spec, "a build for the new PyTorch")
