"""The result of `check --all`: which faults are the machine's, which an environment's, and which a new driver's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from cudafix.model.findings import SEVERITIES, Diagnosis, Finding, Selection
from cudafix.model.snapshot import Assignment, PythonEnvironment, Skip
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.missing import Missing
from cudafix.rules.scope import Judged, judged_workloads

DriverChange = Literal["breaks", "still-fails", "mends", "none", "unknown"]

# The faults that each variable can cause or cure.
_RESTS_ON = {
    "LD_LIBRARY_PATH": ("library.not-on-path", "library.missing", "library.shadowed"),
    "CUDA_HOME": ("toolkit.missing", "toolkit.version-mismatch"),
}
_OF_A_DRIVER = ("driver.too-old", "driver.compat-misused", "driver.gpu-unsupported", "framework.known-bad")


@dataclass(kw_only=True)
class Surveyed:
    """One environment, judged."""

    python: PythonEnvironment
    user: str
    kernels: list[str]  # each kernel.json that starts it
    is_kernel: bool  # it is judged as those kernels run it, which differs from how a shell does
    variables: dict[str, str]  # those that it was judged with, where they differ from cudafix's own
    stack: dict[str, str]
    judged: list[Judged]
    diagnosis: Diagnosis  # without what is the machine's
    driver_change: DriverChange | None = None


@dataclass
class Survey:
    machine: CheckContext
    shared: Diagnosis  # the machine's own
    is_of_everyone: bool
    stated_driver: str = ""
    present_driver: str = ""
    environments: list[Surveyed] = field(default_factory=list)
    unread: list[tuple[str, str]] = field(default_factory=list)  # a path, and why it was not read

    def whole(self) -> Diagnosis:
        """Return the findings and the skips of the machine and of all environments, each once."""
        parts = [self.shared, *(each.diagnosis for each in self.environments)]
        findings = dict.fromkeys(finding for part in parts for finding in part.findings)
        skipped = dict.fromkeys(skip for part in parts for skip in part.skipped)
        return Diagnosis(tuple(findings), tuple(skipped))


def own_part(diagnosis: Diagnosis, shared: Diagnosis) -> Diagnosis:
    """Leave out what the machine has without this environment. A fault that is worse here stays."""
    ranks = {finding.key: SEVERITIES.index(finding.severity) for finding in shared.findings}
    findings = [
        each for each in diagnosis.findings if SEVERITIES.index(each.severity) < ranks.get(each.key, len(SEVERITIES))
    ]
    return Diagnosis(tuple(findings), tuple(skip for skip in diagnosis.skipped if skip not in shared.skipped))


def with_doubts(diagnosis: Diagnosis, doubts: Sequence[Assignment]) -> Diagnosis:
    """Skip the faults that rest on a variable whose value only a shell could tell."""
    skips = []
    for variable, line in {line.variable: line for line in doubts}.items():
        reason = f"only a shell could tell what {line.path} line {line.line} does to {variable}"
        skips += [Skip(fault, reason) for fault in _RESTS_ON[variable]]
    doubted = {skip.id for skip in skips}
    findings = tuple(finding for finding in diagnosis.findings if finding.id not in doubted or _is_damage(finding))
    return Diagnosis(findings, (*diagnosis.skipped, *skips))


def _is_damage(finding: Finding) -> bool:
    """Tell whether a package has lost a file, which is so whatever the variables are."""
    return isinstance(finding.detail, Missing) and bool(finding.detail.owner)


def effect_of(
    context: CheckContext, selection: Selection, before: Diagnosis, after: Diagnosis, dropped: Sequence[Finding]
) -> DriverChange:
    """Tell what the stated driver does to an environment. `dropped` has the GPUs that it does not support."""
    on_gpu = [workload for workload in context.snapshot.workloads if not workload.cuda.is_absent]
    if not on_gpu:
        return "none"
    old, new = _errors(before.findings), _errors((*dropped, *after.findings))
    if new - old or context.snapshot.driver.stated == "none":
        stopped = {workload for _, workload in old if workload}
        fails_already = all(each.name in stopped or each.on_top_of in stopped for each in on_gpu)
        return "still-fails" if fails_already else "breaks"
    if any(fault in _OF_A_DRIVER for fault, _ in new):
        return "still-fails"
    names = {workload.package or workload.name for workload in on_gpu if not workload.on_top_of}
    is_judged = all("driver" in each.by for each in judged_workloads(context, selection) if each.name in names)
    if not is_judged or any(fnmatchcase("driver.too-old", skip.id) for skip in after.skipped):
        return "unknown"
    if not context.snapshot.gpus.value:  # the driver may have dropped it
        return "unknown"
    return "mends" if any(fault in _OF_A_DRIVER for fault, _ in old - new) else "none"


def _errors(findings: Sequence[Finding]) -> set[tuple[str, str]]:
    """Return each error's id with what it stops. Its subject may name the driver, and so differ for one fault."""
    errors = [finding for finding in findings if finding.severity == "error"]
    return {(finding.id, workload) for finding in errors for workload in finding.workloads or ("",)}
