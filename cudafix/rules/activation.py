"""Find the user's lines that undo cudafix's block in an activation script, and so bring a fault back."""

import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cudafix.model.activation import VariableEdit, activation_paths, edits_in
from cudafix.model.errors import Unknown
from cudafix.model.findings import Diagnosis, Finding
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Assignment
from cudafix.rules.context import CheckContext

Judge = Callable[[CheckContext], Diagnosis]

_REFERENCE = regex(r"\$(?:(\w+)|\{(\w+)(?::?-)?\})")  # $NAME, ${NAME} or ${NAME:-}
_IF_SET = regex(r"\$\{(\w+):\+((?:[^{}]|\{\w+\})*)\}")  # ${NAME:+:$NAME}


def with_overrides_named(context: CheckContext, diagnosis: Diagnosis, judge: Judge) -> Diagnosis:
    """Add the overriding line to each finding that an earlier repair would otherwise have fixed."""
    if not context.snapshot.late_assignments or not diagnosis.findings:
        return diagnosis
    lines = overriding_lines(context, [], diagnosis, judge)
    findings = []
    for finding in diagnosis.findings:
        if finding.key in lines:
            evidence = (*finding.evidence, *map(describe_override, lines[finding.key]))
            advice = f"{advice_for(context, lines[finding.key])}."
            finding = replace(finding, evidence=evidence, advice=advice)
        findings.append(finding)
    return replace(diagnosis, findings=tuple(findings))


def overriding_lines(
    context: CheckContext, new_edits: Sequence[VariableEdit], diagnosis: Diagnosis, judge: Judge
) -> dict[tuple[str, str], list[Assignment]]:
    """For each finding that the block fixes, with `new_edits` added to it, return the lines that bring it back."""
    if not context.snapshot.late_assignments:
        return {}
    recorded = _recorded_edits(context)
    current = context.snapshot.variables
    corrected = dict(current)
    for edit in (*recorded, *new_edits):
        corrected[edit.name] = edit.applied_to(corrected.get(edit.name, ""))
    changed = [name for name, value in corrected.items() if value != current.get(name, "")]
    suspects = [line for line in context.snapshot.late_assignments if line.variable in (*changed, "")]
    if not changed or not suspects:
        return {}

    fixed = _faults(diagnosis.findings) - _faults(judge(context.fork(corrected)).findings)
    lines: dict[tuple[str, str], list[Assignment]] = {}
    for line in suspects:
        value = _value_after(context, line, corrected)
        if value is not None:
            back = fixed & _faults(judge(context.fork({**corrected, line.variable: value})).findings)
        elif recorded and is_active(context):  # the block is there and has no effect, which this line would explain
            back = fixed
        else:
            back = set()
        for key in back:
            lines.setdefault(key, []).append(line)
    return lines


def describe_override(line: Assignment) -> str:
    """Return a sentence of evidence on a line that runs after cudafix's block."""
    if line.variable:
        return f"{line.path} line {line.line} sets {line.variable} again after cudafix's block."
    return f"{line.path} line {line.line} runs another script after cudafix's block, which may undo it."


def advice_for(context: CheckContext, lines: Sequence[Assignment]) -> str:
    """Return an instruction, without its full stop, that gives the block the last word."""
    ours = _script_with_block(context)
    instructions = []
    for line in lines:
        if line.path == ours:
            how = "move it above `# >>> cudafix >>>`"
        else:
            how = f"rename that script so that it sorts before {posixpath.basename(ours)}"
        instructions.append(f"line {line.line} of {line.path}, or {how}")
    return f"Remove {'; and remove '.join(dict.fromkeys(instructions))}; then activate the environment again"


def _script_with_block(context: CheckContext) -> str:
    python = context.snapshot.python.value
    return activation_paths(python.prefix, python.kind)[0] if python else ""


def _recorded_edits(context: CheckContext) -> list[VariableEdit]:
    try:
        return edits_in(context.files.text(_script_with_block(context)) or "")
    except Unknown:
        return []


def is_active(context: CheckContext) -> bool:
    """Tell whether the judged environment is the one that the shell has activated."""
    python = context.snapshot.python.value
    active = [context.snapshot.variables.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    return python is not None and python.prefix in active


def _faults(findings: Sequence[Finding]) -> set[tuple[str, str]]:
    return {finding.key for finding in findings if finding.severity != "info"}


def _value_after(context: CheckContext, line: Assignment, variables: Mapping[str, str]) -> str | None:
    """Return what a line of the judged environment's activation leaves in its variable, if that can be told."""
    python = context.snapshot.python.value
    if not python or not line.variable:
        return None
    prefix_variable = "CONDA_PREFIX" if python.kind == "conda" else "VIRTUAL_ENV"
    return assigned_value(line, {**variables, prefix_variable: python.prefix})


def assigned_value(line: Assignment, variables: Mapping[str, str]) -> str | None:
    """Return what a plain assignment or `unset` leaves in its variable, or None where only a shell could tell."""
    known = {line.variable: "", **variables}
    try:
        words = shlex.split(line.text, comments=True)
    except ValueError:
        return None
    if words[:1] == ["unset"]:
        return ""
    if words[:1] == ["export"]:
        del words[0]
    if len(words) != 1 or not words[0].startswith(f"{line.variable}="):
        return None
    return _expand(words[0].partition("=")[2], known)


def _expand(value: str, known: Mapping[str, str]) -> str | None:
    """Expand the references to environment variables in a value, or return None if that takes a shell."""
    try:
        value = _IF_SET.sub(lambda found: found[2] if known[found[1]] else "", value)
        value = _REFERENCE.sub(lambda found: known[found[1] or found[2]], value)
    except KeyError:
        return None
    if any(character in value for character in "$`~;"):
        return None
    return value
