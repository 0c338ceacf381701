"""Give a binary the symbols or symbol versions that it lacks."""

from collections.abc import Iterator

from cudafix.actions.packages import CondaPackages
from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.planning.privileges import privilege_for
from cudafix.planning.simulation import is_safe_fix
from cudafix.remedies.libraries.search_path import drop_from_variable
from cudafix.remedies.steps import advice_step, pip_steps, reinstall
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.symbol_versions import OldCondaLibrary, OldCopyFirst
from cudafix.rules.libraries.symbols import Altered, OldWheel


def for_altered(context: CheckContext, finding: Finding, fault: Altered) -> Iterator[Step]:
    yield reinstall(context, finding, fault.package)


def for_old_wheel(context: CheckContext, finding: Finding, fault: OldWheel) -> Iterator[Step]:
    title = f"Upgrade {fault.package.name}"
    yield from pip_steps(context, finding, title, f"{finding.summary}.", "install", [fault.requirement])


def for_old_conda_library(context: CheckContext, finding: Finding, fault: OldCondaLibrary) -> Iterator[Step]:
    python = context.snapshot.python.value
    if python:
        yield Step(
            title=f"Install {fault.spec}",
            reason=f"{finding.summary}. Newer releases of GCC's libraries still serve older binaries.",
            action=CondaPackages("install", (fault.spec,), python.prefix, python.conda_tool),
            fixes=(finding.id,),
            privilege=privilege_for(context, f"{python.prefix}/."),
        )


def for_old_copy_first(context: CheckContext, finding: Finding, fault: OldCopyFirst) -> Iterator[Step]:
    step = drop_from_variable(context, finding, fault.taken, f"{finding.summary}.")
    if is_safe_fix(context, finding, [step]):
        yield step
    else:
        yield advice_step(finding, "Other libraries load from that folder, so move them out of it first.")
