"""Run every rule, and put the findings in the order of cause and effect."""

from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from compat_matrix import Matrix
from cudafix.model.errors import Unknown
from cudafix.model.findings import SEVERITIES, Diagnosis, Finding, Selection, Superseded, of_workload
from cudafix.model.snapshot import UNREACHABLE, Skip, Snapshot
from cudafix.rules.activation import with_overrides_named
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.registry import RULES
from cudafix.rules.unreachable import doubt_about, unreachable_skips


def diagnose_without_files(snapshot: Snapshot, matrix: Matrix) -> Diagnosis:
    """Judge a partial snapshot, such as a pasted text's, by exactly the rules that need no files."""
    return diagnose(CheckContext(snapshot, matrix, has_files=False))


def diagnose(context: CheckContext, selection: Selection = Selection()) -> Diagnosis:  # noqa: B008  (frozen)
    """Return the findings and the skips that the selection admits. The rules run once for each context."""
    whole = _diagnose(context)
    return Diagnosis(
        tuple(finding for finding in whole.findings if selection.admits(finding.id)),
        tuple(skip for skip in whole.skipped if skip.id == UNREACHABLE or selection.admits(skip.id)),
    )


def may_find(context: CheckContext, selection: Selection) -> bool:
    """Tell whether `diagnose` may have a finding for the selection. Only the rules of those faults are run."""
    for rule in RULES:
        if rule.applies_to(context) and any(map(selection.admits, rule.ids)):
            with suppress(Unknown):
                if any(isinstance(result, Finding) and selection.admits(result.id) for result in rule.judge(context)):
                    return True
    return False


@cached_per_context
def _diagnose(context: CheckContext) -> Diagnosis:
    return with_overrides_named(context, run_rules(context), run_rules)


def run_rules(context: CheckContext) -> Diagnosis:
    """Return every finding, as its rule words it."""
    findings: dict[tuple[str, str], Finding] = {}
    skipped = list(context.snapshot.skipped)
    for rule in RULES:
        if not rule.applies_to(context):
            continue
        try:
            for result in rule.judge(context):
                if isinstance(result, Skip):
                    skipped.append(result)
                elif not doubt_about(context.snapshot, result.id):
                    findings[result.key] = _worse(findings.get(result.key, result), result)
        except Unknown as error:
            skipped += [Skip(fault, str(error)) for fault in rule.ids]
    skipped += unreachable_skips(context.snapshot)
    ordered = sorted(_fold_effects(list(findings.values())), key=lambda finding: SEVERITIES.index(finding.severity))
    return Diagnosis(tuple(ordered), tuple(dict.fromkeys(skipped)))


def _worse(first: Finding, second: Finding) -> Finding:
    """Return the more severe of two findings with one key, or else the first. It explains what either does."""
    if first is second:
        return first
    worse = min(first, second, key=lambda finding: SEVERITIES.index(finding.severity))
    return replace(worse, explains=tuple(dict.fromkeys(first.explains + second.explains)))


def _fold_effects(findings: list[Finding]) -> list[Finding]:
    """Merge each finding into the first earlier one that explains it, if there is one."""
    kept: list[Finding] = []
    for finding in findings:
        for place, cause in enumerate(kept):
            pattern = _pattern_for(cause, finding)
            if pattern:
                kept[place] = _with_effect(cause, finding, is_superseded=isinstance(pattern, Superseded))
                break
        else:
            kept.append(finding)
    return kept


def _pattern_for(cause: Finding, effect: Finding) -> str:
    """Return the first pattern by which `cause` explains `effect`, or "" if it does not."""
    names = [effect.id, f"{effect.id} {effect.subject}"]
    names += [of_workload(effect.id, workload) for workload in effect.workloads]
    for pattern in cause.explains:
        if any(fnmatchcase(name, pattern) for name in names):
            return pattern
    return ""


def _with_effect(cause: Finding, effect: Finding, *, is_superseded: bool) -> Finding:
    """Add the effect to the cause's evidence. The cause becomes as severe, and stops all that the effect stops."""
    link = "The same fix covers this" if is_superseded else "As a result"
    return replace(
        cause,
        severity=min(cause.severity, effect.severity, key=SEVERITIES.index),
        evidence=(*cause.evidence, f"{link}: {effect.summary}."),
        workloads=tuple(dict.fromkeys(cause.workloads + effect.workloads)),
        libraries=tuple(dict.fromkeys(cause.libraries + effect.libraries)),
        explains=cause.explains + effect.explains,
    )
