"""Findings, for a terminal and as JSON."""

from collections.abc import Sequence

from cudafix.model.findings import Diagnosis, Finding
from cudafix.model.snapshot import Skip
from cudafix.model.wording import count, listing
from cudafix.ui.page import Page

# Past this many of one kind, the rest take a line each.
_MOST_IN_FULL = 3


def show_findings(page: Page, findings: Sequence[Finding]) -> None:
    """Show the findings, grouped by fault and severity."""
    kinds: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        kinds.setdefault((finding.id, finding.severity, _sets_apart(finding)), []).append(finding)
    for alike in kinds.values():
        if len(alike) <= _MOST_IN_FULL:
            for finding in alike:
                _show_finding(page, finding)
        else:
            first, *rest = alike
            _show_finding(page, first)
            page.prose(f"The same goes for {len(rest)} more:", 2)
            for finding in rest:
                page.prose(finding.subject, 4)


def _sets_apart(finding: Finding) -> str:
    """Return what another finding of the same fault must share, for this one to stand for it."""
    if finding.id.startswith("framework."):  # packages conflict for many reasons
        return finding.subject
    return finding.advice if finding.id == "library.missing" else ""


def show_skipped(page: Page, skipped: Sequence[Skip], *, apart: bool = True) -> None:
    """Show the checks that could not be made, a line for each reason."""
    reasons: dict[str, list[str]] = {}
    for skip in skipped:
        reasons.setdefault(skip.reason, []).append(skip.id)
    if reasons and apart:
        page.gap()
    for reason, faults in reasons.items():
        page.prose(f"Skipped {listing(faults)}: {reason}.", 0, style="faint")


def tally(diagnosis: Diagnosis) -> str:
    """Return the counts, as in "1 error, 2 warnings", or an empty string if there are none."""
    counts = [(diagnosis.count("error"), "error"), (diagnosis.count("warning"), "warning")]
    return ", ".join(count(number, noun) for number, noun in counts if number)


def diagnosis_data(diagnosis: Diagnosis) -> dict[str, object]:
    """Return the findings and the skipped checks, for --json."""
    return {"findings": [_finding_data(finding) for finding in diagnosis.findings], "skipped": diagnosis.skipped}


def _show_finding(page: Page, finding: Finding) -> None:
    page.gap()
    page.heading(page.mark(finding.severity), finding.severity, finding.summary, finding.id, 2)
    for sentence in finding.evidence:
        page.prose(sentence, 2)
    if finding.severity != "info":
        page.prose(f"Fix: {finding.advice}", 2)


def _finding_data(finding: Finding) -> dict[str, object]:
    return {
        "id": finding.id,
        "severity": finding.severity,
        "subject": finding.subject,
        "summary": finding.summary,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "alternatives": [_finding_data(other) for other in finding.alternatives],
    }
