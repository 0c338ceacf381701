"""Diagnose a pasted text: rank the causes of its messages, and merge them with what the rules find."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from cudafix.explain.answers import answers
from cudafix.explain.classify import classified
from cudafix.explain.findings import Case, Hypothesis, confirmed, finding_of, guess_of, harmless_finding
from cudafix.explain.message_specs import message_specs
from cudafix.explain.old_cards import with_limits_of_card
from cudafix.explain.paste import Match, Paste
from cudafix.explain.ranking import Ranking
from cudafix.explain.rule_queries import NO_GPU_SUPPORT, inferred_matches, rule_findings
from cudafix.model.findings import SEVERITIES, Diagnosis, Finding


def diagnose_paste(paste: Paste) -> Diagnosis:
    """Return the text's findings, cause first. There is always at least one."""
    ranking = Ranking(paste)
    cases: list[Case] = []
    harmless: dict[str, list[Match]] = {}
    for match in _relevant_matches(paste):
        allowed = message_specs()[match.kind].causes
        if not allowed:
            harmless.setdefault(match.kind, []).append(match)
            continue
        causes = ranking.ranked(allowed)
        if not any(case.absorb(match, causes, ranking.favoured) for case in cases):
            cases.append(Case(causes, [match]))

    hypotheses = [finding_of(case, paste) for case in cases]
    findings = merged(hypotheses, rule_findings(paste, expects_gpu=_expects_gpu(paste, cases)))
    findings = _builds_before_libraries(findings) or _guess(paste, ranking)
    findings = [with_limits_of_card(finding, paste) for finding in findings]
    findings += [harmless_finding(alike) for alike in harmless.values()]
    if not findings and paste.has("traceback"):  # it crashed, whatever it says of the GPU
        return Diagnosis((_nothing_found(paste),), ())
    if all(finding.id == "message.harmless" for finding in findings):
        findings = answers(paste) + findings
    return Diagnosis(tuple(findings or [_nothing_found(paste)]), ())


def _relevant_matches(paste: Paste) -> list[Match]:
    """Return the messages that count in this text, the most specific first."""
    specs = message_specs()
    matches = classified(paste) + inferred_matches(paste)
    kinds = {match.kind for match in paste.matches + matches}
    relevant = [match for match in matches if match.kind in specs and specs[match.kind].counts_beside(kinds)]
    order = {kind: place for place, kind in enumerate(specs)}
    return sorted(relevant, key=lambda match: order[match.kind])


def _expects_gpu(paste: Paste, cases: list[Case]) -> bool:
    """Tell whether the text shows a driver or a toolkit, or complains that no GPU is used."""
    if paste.snapshot.driver.loaded.value or paste.toolkit or paste.has("no-gpu-in-framework", "toolkit-version"):
        return True
    return any("framework.cpu-only" in case.causes for case in cases)


def _builds_before_libraries(findings: list[Finding]) -> list[Finding]:
    """Move the error of a build that cannot use a GPU ahead of those about libraries, which may go away with it."""
    for place, finding in enumerate(findings):
        if finding.id.startswith(("library.", "link.", "cudnn.")):
            rest = findings[place:]
            builds = [each for each in rest if each.id in NO_GPU_SUPPORT and each.severity == "error"]
            return findings[:place] + builds + [each for each in rest if each not in builds]
    return findings


def _guess(paste: Paste, ranking: Ranking) -> list[Finding]:
    """Guess at one fault from a line that only resembles a known message."""
    if paste.has("gpu-works", "program-fault"):
        return []
    # A known message that was found to mean nothing here stays that way.
    specs = message_specs()
    judged = [match.text for match in paste.matches + classified(paste) if match.text and match.kind in specs]
    for line in paste.of("guess"):
        if not any(text in line.text or line.text in text for text in judged):
            kind = line.values.like
            case = Case(ranking.ranked(specs[kind].causes), [Match(kind, line.text)])
            return [guess_of(case, paste)]
    return []


def _nothing_found(paste: Paste) -> Finding:
    snapshot = paste.snapshot
    has_versions = snapshot.workloads or snapshot.toolkits or snapshot.driver.loaded.value
    finding = harmless_finding([Match("only-versions" if has_versions else "unrecognised")])
    if paste.has("smi-table"):
        graphs = "For graphs of the load and the memory over time, run `cudafix watch` on that machine."
        return replace(finding, evidence=(*finding.evidence, graphs))
    return finding


def merged(suspected: Sequence[Finding], found: Sequence[Finding]) -> list[Finding]:
    """Replace each suspected fault by the rule's finding that accounts for it, and append the other findings."""
    by_key: dict[tuple[str, str], Finding] = {}
    for finding in suspected:
        cause = cause_of(finding, found)
        if cause:
            finding = confirmed(finding, cause) if isinstance(finding, Hypothesis) else cause
        earlier = by_key.get(finding.key, finding)
        by_key[finding.key] = min(earlier, finding, key=_by_severity)
    for finding in found:
        by_key.setdefault(finding.key, finding)
    return sorted(by_key.values(), key=_by_severity)


def cause_of(suspected: Finding, found: Sequence[Finding]) -> Finding | None:
    """Return the finding that accounts for a suspected fault, preferring one about the same subject."""
    patterns = suspected.explained_by if isinstance(suspected, Hypothesis) else (suspected.id,)
    causes = []
    for finding in found:
        if is_of_another_package(finding, suspected):
            continue
        if can_cause_errors(finding) and any(fnmatchcase(finding.id, pattern) for pattern in patterns):
            causes.append(finding)
    same_subject = [cause for cause in causes if cause.subject == suspected.subject]
    return next(iter(same_subject or causes), None)


def is_of_another_package(finding: Finding, suspected: Finding) -> bool:
    """Tell whether a finding is a conflict that stops nothing, among other packages than the one that a text shows."""
    package = suspected.package if isinstance(suspected, Hypothesis) else ""
    if not package or finding.id != "framework.package-conflict" or finding.severity == "error":
        return False
    return package not in finding.workloads and package not in f"{finding.subject} {finding.summary}"


def can_cause_errors(finding: Finding) -> bool:
    return finding.severity != "info" or finding.id == "gpu.absent"


def _by_severity(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)
