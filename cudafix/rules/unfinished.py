"""run.unfinished: a run of cudafix is still at work, or was cut off."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.rules.context import CheckContext


def unfinished_findings(context: CheckContext) -> Iterator[Finding]:
    for run in context.snapshot.unfinished_runs:
        evidence = [f"It is still at work, or it was cut off. Its journal is in {run.store or 'an unknown place'}."]
        if run.changing:
            evidence.append(f"It was changing the environment {run.changing}.")
        if not run.environment and context.snapshot.python.value:
            evidence.append("It has left no package half changed in the environment that is judged here.")
        yield new_finding(
            "run.unfinished",
            severity="error" if run.environment else "warning",
            subject=f"run {run.id}",
            evidence=tuple(evidence),
            values={"run": run.id, "environment": run.environment},
        )
