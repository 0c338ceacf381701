"""Build the kinds of step that several remedies share."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from cudafix.actions import AnyAction
from cudafix.actions.base import Manual
from cudafix.actions.packages import CondaPackages, PythonPackages, SystemPackages, Verb, index_of
from cudafix.actions.plan import Plan, Step
from cudafix.faults import FAULTS
from cudafix.model.findings import Finding
from cudafix.model.snapshot import Package
from cudafix.planning.environments import pip_step
from cudafix.planning.privileges import Privilege, privilege_for
from cudafix.planning.targets import target_for
from cudafix.rules.context import CheckContext

# A remedy yields steps, and notes for the plan.
Remedy = Callable[[CheckContext, Finding, Any], Iterable[Step | str]]


def on_path(context: CheckContext, finding: Finding, title: str, reason: str, action: AnyAction) -> Step:
    """Return a step whose action changes one path, with the privilege that the path needs."""
    path, _ = action.replaces() or ("/", None)
    return Step(
        title=title, reason=reason.strip(), action=action, fixes=(finding.id,), privilege=privilege_for(context, path)
    )


def by_hand(
    finding: Finding, title: str, reason: str = "", *commands: tuple[str, ...], privilege: Privilege = "user"
) -> Step:
    """Return a manual step. Its reason is the finding's summary, unless one is given."""
    return Step(
        title=title,
        reason=reason or f"{finding.summary}.",
        action=Manual(commands),
        fixes=(finding.id,),
        privilege=privilege,
    )


def advice_step(finding: Finding, caveat: str = "", *, privilege: Privilege = "user") -> Step:
    """Return the finding's advice as a manual step. `caveat` is a sentence on why cudafix leaves it to the user."""
    reason = f"{finding.summary}. {finding.advice} {caveat}".strip()
    return by_hand(finding, FAULTS[finding.id].step_title, reason, privilege=privilege)


def reinstall(context: CheckContext, finding: Finding, package: Package) -> Step:
    """Return the step that reinstalls a package, with the package manager that installed it."""
    python, manager = context.snapshot.python.value, context.snapshot.system.package_manager
    action: AnyAction = Manual()
    reason = f"{finding.summary}, and that package owns the file."
    if package.manager == "pip" and python:
        action = PythonPackages(
            "reinstall",
            (f"{package.name}=={package.version}",),
            python.interpreter,
            installer="uv" if python.kind == "uv" and not context.snapshot.wheel("pip") else "pip",
            index_url=index_of(package.name, package.version),
        )
        if _may_be_own_build(context, package):
            action = Manual((tuple(action.commands("/")[-1]),))
            reason += " This takes it from the index. If it was built from source or came as a file, repeat that."
    elif package.manager == "conda" and python:
        action = CondaPackages(
            "reinstall", (f"{package.name}=={package.version}",), package.location, python.conda_tool
        )
    elif manager:
        action = SystemPackages("reinstall", (package.name,), manager)
    return Step(
        title=f"Reinstall {package.name} {package.version}",
        reason=reason,
        action=action,
        fixes=(finding.id,),
        privilege=privilege_for(context, f"{package.location}/.") if package.location else "root",
    )


def _may_be_own_build(context: CheckContext, package: Package) -> bool:
    """Tell whether this is an extension of which no published wheel is known. The index may have another's code."""
    is_extension = any(each.package == package.name and each.binaries for each in context.snapshot.workloads)
    if not is_extension or index_of(package.name, package.version):
        return False
    platform = f"{context.platform.name}-{context.snapshot.system.processor}"
    release = context.matrix.package_release(package.name, package.version, platform)
    return not release or release.platform == "source"


def parts_of(plan: Plan) -> list[Step | str]:
    """Return a plan's steps, conflicts and notes, as a remedy yields them."""
    return [*plan.steps, *plan.conflicts, *plan.note_texts]


def pip_steps(
    context: CheckContext,
    finding: Finding,
    title: str,
    reason: str,
    verb: Verb,
    requirements: list[str],
    index: str = "",
) -> Iterator[Step]:
    """Yield a pip step for the Python environment, if there is one."""
    environment = target_for(context).environment
    if environment:
        step = pip_step(title, reason, verb, requirements, environment, index)
        yield fixing(finding, step)


def fixing(finding: Finding, step: Step) -> Step:
    """Return the step, marked as the fix of this finding."""
    return replace(step, fixes=(finding.id,))
