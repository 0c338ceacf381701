"""Take a package that a project ties to an index from that index alone, and no other package from there.

pip cannot tie a package to an index, so such a package gets a step of its own.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cudafix.actions.packages import PythonPackages
from cudafix.actions.plan import Plan, Step
from cudafix.model.requirements import PipOptions, name_of
from cudafix.model.wording import listing
from cudafix.planning.project_clashes import on_target
from cudafix.projects.project import Project
from cudafix.projects.torch_index import torch_index_cuda, variant_of_index
from cudafix.solver.target import Target

_MOST_NAMED = 3


def own_indexes(project: Project, target: Target) -> dict[str, str]:
    """Return the address of each package's own index."""
    tied = [line for line in project.requirements if line.is_tied]
    return {line.name: line.index_url for line in on_target(tied, project, target)} if tied else {}


def index_for(own: str, pytorchs: str) -> str:
    """Choose between a package's own index and PyTorch's, whose labelled builds only a mirror of it has too."""
    return own if variant_of_index(own) else pytorchs or own


def only_from(address: str, options: PipOptions) -> PipOptions:
    return replace(options, index_url=address, extra_index_urls=(), find_links=())


def with_shared_indexes(project: Project, target: Target) -> Project:
    """Return the project with its packages' own indexes among those that one step searches for every package."""
    options, addresses = project.options, tuple(dict.fromkeys(own_indexes(project, target).values()))
    if not addresses or options.no_index:
        return project
    options = replace(options, extra_index_urls=tuple(dict.fromkeys([*options.extra_index_urls, *addresses])))
    requirements = tuple(line._replace(is_tied=False) for line in project.requirements)
    notes = project.notes
    if not options.require_hashes:
        notes += (f"The commands that fill the folder search {listing(addresses)} for every package.",)
    return replace(project, options=options, requirements=requirements, notes=notes)


def split_by_index(plan: Plan, indexes: Mapping[str, str]) -> Plan:
    """Return the plan with a step for each index that a step's packages are tied to, ahead of that step."""
    return replace(plan, steps=tuple(part for step in plan.steps for part in _parts_of(step, indexes)))


def _parts_of(step: Step, indexes: Mapping[str, str]) -> list[Step]:
    action = step.action
    if not isinstance(action, PythonPackages) or action.verb == "remove":
        return [step]
    by_index: dict[str, list[str]] = {}
    rest = []
    for line in action.requirements:
        own = indexes.get(name_of(line), "")
        is_tied = bool(own) and index_for(own, action.index_url) == own
        if is_tied:
            by_index.setdefault(own, []).append(line)
        # Where the installer follows dependencies, it finds the package installed, and adds what that needs.
        if not is_tied or not action.manner:
            rest.append(line)
    parts = []
    for address, lines in by_index.items():
        names = list(dict.fromkeys(map(name_of, lines)))
        shown = listing(names) if len(names) <= _MOST_NAMED else f"{len(names)} packages"
        title, reason = f"Install {shown} from {address}", "The project's file names that index."
        parts.append(replace(step, title=title, reason=reason, action=_from_index(address, lines, action)))
    if rest:
        parts.append(replace(step, action=replace(action, requirements=tuple(rest))))
    return parts


def _from_index(address: str, lines: Sequence[str], action: PythonPackages) -> PythonPackages:
    # The action's own index outranks uv's settings, but is on the command line, where no password may be.
    public = address if torch_index_cuda(address) else ""
    options = replace(only_from("" if public else address, action.options), no_deps=True)
    return replace(action, requirements=tuple(lines), index_url=public, torch_page="", options=options)
