"""Hold a text's diagnosis against that of the machine which it is said to come from."""

from dataclasses import replace

from cudafix.explain.diagnosis import can_cause_errors, cause_of, merged
from cudafix.explain.findings import OF_A_PACKAGE, Hypothesis
from cudafix.model.findings import Diagnosis, Finding, Selection
from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose
from cudafix.rules.scope import could_find, could_find_in, judged_workloads

NOT_HERE = "This machine does not show that now: the text may be older, or of another environment or machine."
NOT_SOUGHT = "cudafix could not look for that on this machine, so it rests on the text alone."


def merge_with_machine(text: Diagnosis, context: CheckContext, selection: Selection) -> Diagnosis:
    """Replace each suspected fault by the machine's finding that accounts for it, or say why there is none."""
    machine = diagnose(context, selection)
    found = [finding for finding in machine.findings if can_cause_errors(finding)]
    suspected = []
    for finding in text.findings:
        if finding.severity != "info" and not cause_of(finding, found):
            finding = replace(finding, evidence=(*finding.evidence, *_on_machine(finding, context, selection)))
        suspected.append(finding)
    return Diagnosis(tuple(merged(suspected, found)), machine.skipped)


def _on_machine(finding: Finding, context: CheckContext, selection: Selection) -> tuple[str, ...]:
    """Return what the machine says of a suspected fault for which it has no error or warning."""
    machine = diagnose(context, selection)
    faults = [finding.id, *(other.id for other in finding.alternatives)]
    package = finding.package if isinstance(finding, Hypothesis) else ""
    # `check` only notes what may not matter, such as Docker without a way to pass the GPU. The text shows that it does.
    for note in machine.findings:
        if note.id in faults and (not package or not note.workloads or package in note.workloads):
            return (f"This machine agrees: {note.summary}.", *note.evidence)

    if isinstance(finding, Hypothesis) and not finding.is_checked:
        return (NOT_SOUGHT,)
    judged = [each for each in judged_workloads(context, selection) if _is_named(each.name, package)]
    if isinstance(finding, Hypothesis) and "library.symbol-missing" in finding.explained_by:
        faults.append("library.symbol-missing")
    for fault in faults:
        if not could_find(context, machine, selection, fault):
            return (NOT_SOUGHT,)
        if fault.startswith(OF_A_PACKAGE) and not any(could_find_in(each, fault) for each in judged):
            return (NOT_SOUGHT,)
    return (NOT_HERE,)


def _is_named(distribution: str, package: str) -> bool:
    """Tell whether an installed distribution, such as onnxruntime-gpu, is the package that a text shows, if any."""
    return not package or distribution == package or distribution.startswith((f"{package}-gpu", f"{package}-cuda"))
