"""Tell whom a change of toolkits would break, by simulating it for every known environment."""

from collections.abc import Iterator, Sequence

from cudafix.actions.plan import Step
from cudafix.model.snapshot import Workload
from cudafix.planning.simulation import after
from cudafix.rules.context import CheckContext, ElfDependency
from cudafix.rules.engine import diagnose


def user_title(context: CheckContext, workload: Workload) -> str:
    """Name a workload with its environment, as in "TensorFlow (tensorflow 2.10.1) in /srv/env"."""
    python = context.snapshot.python.value
    if workload.package and python:
        return f"{workload.title} ({workload.package} {workload.version}) in {python.prefix}"
    return workload.location or workload.title


def breakages(environments: Sequence[CheckContext], steps: Sequence[Step]) -> list[str]:
    """Return a sentence for each workload that works now, and would not after the steps."""
    found: list[str] = []
    for context in environments:
        found += broken_by(context, after(context, steps))
    return list(dict.fromkeys(found))


def broken_by(context: CheckContext, later: CheckContext) -> Iterator[str]:
    """Yield a sentence for each workload of one environment that loses a library, or gains an error."""
    lost = _lost_loads(context, later)
    for load in lost.values():
        path = context.files.real(load.lookup.loaded.path) if load.lookup.loaded else ""
        yield f"{user_title(context, load.workload)} loads {path}, and would no longer find {load.name}."
    if not context.snapshot.workloads:
        return
    known = {finding.key for finding in diagnose(context).findings if finding.severity == "error"}
    errors = [each for each in diagnose(later).findings if each.severity == "error" and each.key not in known]
    for workload in context.snapshot.workloads:
        error = next((each for each in errors if workload.name in each.workloads), None)
        if error and workload.name not in lost:
            yield f"{user_title(context, workload)} would have a fault: {error.summary}."


def _lost_loads(context: CheckContext, later: CheckContext) -> dict[str, ElfDependency]:
    """Return, by the workload's name, the first library that it requires and would stop loading."""
    failing = {(load.workload.name, load.name) for load in later.dependencies() if load.lookup.fails}
    lost: dict[str, ElfDependency] = {}
    for load in context.dependencies():
        if load.lookup.required and not load.lookup.fails and (load.workload.name, load.name) in failing:
            lost.setdefault(load.workload.name, load)
    return lost
