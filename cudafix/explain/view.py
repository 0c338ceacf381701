"""Render what a text shows, for a terminal and as JSON: its stack, its findings and the solver's steps."""

from collections.abc import Iterator

from cudafix.actions.plan import Plan
from cudafix.explain import Hypothesis
from cudafix.explain.answers import LEAD_TO_WATCH
from cudafix.explain.paste import Paste
from cudafix.model.findings import Diagnosis, Finding
from cudafix.model.secrets import redact
from cudafix.model.snapshot import Snapshot
from cudafix.ui.findings import diagnosis_data, show_findings, show_skipped
from cudafix.ui.page import Page
from cudafix.ui.plans import plan_data, show_plan


def show_explanation(page: Page, paste: Paste, diagnosis: Diagnosis, plan: Plan) -> None:
    rows = list(_rows(paste))
    for label, text in rows:
        page.prose(text, max(len(label) for label, _ in rows) + 2, lead=label, lead_style="strong")
    for finding in diagnosis.findings:
        show_findings(page, [finding])
        _show_alternatives(page, finding, "PS>" if paste.is_windows else "$")
    show_skipped(page, diagnosis.skipped)
    if plan.steps:
        page.gap()
        page.prose("For the versions in the text:", style="strong")
        show_plan(page, plan)


def without_a_fault(diagnosis: Diagnosis) -> str:
    """Return the verdict on a text that raised nothing, which may still be of a crash."""
    ids = {finding.id for finding in diagnosis.findings}
    if ids & {"message.unrelated", "message.program-error"}:
        return "Not a fault of the CUDA stack"
    is_harmless = ids - set(LEAD_TO_WATCH) == {"message.harmless"}
    return "No fault found in the text" if is_harmless else "No known fault was recognised"


def explanation_data(snapshot: Snapshot, diagnosis: Diagnosis, plan: Plan) -> dict[str, object]:
    data = diagnosis_data(diagnosis)
    findings = data["findings"]
    assert isinstance(findings, list)
    for shown, finding in zip(findings, diagnosis.findings, strict=True):
        if isinstance(finding, Hypothesis) and finding.package:
            shown["package"] = finding.package
        if isinstance(finding, Hypothesis) and finding.test:
            shown["test"] = {"command": finding.test, "reading": finding.reading}
    stated = {
        "driver": snapshot.driver.loaded.value,
        "cuda": next((toolkit.version.value for toolkit in snapshot.toolkits), None),
        "python": snapshot.python.value.version if snapshot.python.value else None,
        **{workload.name: workload.version for workload in snapshot.workloads},
    }
    stack = {part: version for part, version in stated.items() if version}
    return {**data, "stack": stack, "gpus": snapshot.gpus.value, "plan": plan_data(plan)}


def _show_alternatives(page: Page, finding: Finding, prompt: str) -> None:
    if finding.alternatives:
        page.prose("That is the likeliest cause. The text also allows:", 2)
    for other in finding.alternatives:
        page.heading("  -", "", other.summary, other.id, 4)
    if isinstance(finding, Hypothesis) and finding.test:
        page.prose("To tell which:", 2)
        test = redact(f"{prompt} {finding.test}", page.secrets)
        if prompt == "$":
            page.command_line(test, 4)
        else:
            page.exact(test, 4)
        page.prose(finding.reading, 4)


def _rows(paste: Paste) -> Iterator[tuple[str, str]]:
    """Yield a label and a description for each part of the stack that the text states."""
    snapshot = paste.snapshot
    for gpu in snapshot.gpus.value or ():
        if gpu.sm and gpu.name != f"sm_{gpu.sm}":
            yield "GPU", f"{gpu.name} (sm_{gpu.sm})"
        else:
            yield "GPU", gpu.name
    driver = snapshot.driver.loaded.value
    if driver:
        yield "Driver", f"{driver}, runs CUDA up to {paste.driver_cuda}" if paste.driver_cuda else driver
    if paste.toolkit:
        yield "Toolkit", paste.toolkit
    if snapshot.python.value:
        yield "Python", snapshot.python.value.version
    for workload in snapshot.workloads:
        if workload.cuda.value:
            yield workload.title, f"{workload.version}, built for CUDA {workload.cuda.value}"
        elif workload.cuda.is_absent:
            yield workload.title, f"{workload.version}, a CPU build"
        else:
            yield workload.title, workload.version
