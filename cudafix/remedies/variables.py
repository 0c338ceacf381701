"""Change environment variables: one step a finding, later merged into a lasting edit and a step for this shell."""

import shlex
from collections.abc import Sequence

from cudafix.actions.plan import Step
from cudafix.actions.variables import ChangeVariables
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.wording import listing
from cudafix.planning.activation import activation_scripts, as_activated, edited_scripts
from cudafix.planning.privileges import privilege_for
from cudafix.remedies import windows_variables
from cudafix.rules.activation import advice_for, describe_override, is_active, overriding_lines
from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose, run_rules


def change_variable(context: CheckContext, finding: Finding, edit: VariableEdit, reason: str) -> Step:
    """Return the step that makes one edit of an environment variable."""
    value = edit.applied_to(context.snapshot.variables.get(edit.name, ""))
    return Step(
        title=_describe(edit), reason=reason, action=ChangeVariables((edit,), {edit.name: value}), fixes=(finding.id,)
    )


def merge_variable_steps(context: CheckContext, steps: Sequence[Step]) -> list[Step]:
    """Turn the steps of all findings into edits of activation scripts or the registry, and one step for the user."""
    actions = [step.action for step in steps if isinstance(step.action, ChangeVariables)]
    if not actions:
        return []
    edits = tuple(edit for action in actions for edit in action.edits)
    fixes = tuple(dict.fromkeys(fault for step in steps for fault in step.fixes))
    if context.snapshot.windows:
        lasting = windows_variables.registry_steps(context, steps)
        names = listing(edit.name for edit in edits)
        title, reason = windows_variables.for_this_terminal(context, names, is_stored_already=not lasting)
    else:
        what = "; ".join(step.title for step in steps)
        why = " ".join(dict.fromkeys(step.reason for step in steps))
        lasting = _lasting_steps(context, edits, fixes, f"{what}, for this environment only. {why}")
        title, reason = _instruction(context, edits, what, why)
    values = {name: value for action in actions for name, value in action.values.items()}
    return [*lasting, Step(title=title, reason=reason, action=ChangeVariables(edits, values), fixes=fixes)]


def _lasting_steps(
    context: CheckContext, edits: Sequence[VariableEdit], fixes: tuple[str, ...], reason: str
) -> list[Step]:
    """Return the steps that write the edits into the activation scripts, unless those fix the faults already."""
    activated = as_activated(context)
    left = {finding.id for finding in diagnose(activated).findings if finding.severity != "info"}
    if activated is not context and left.isdisjoint(fixes):
        return []
    names = listing(edit.name for edit in edits)
    steps = []
    for action in edited_scripts(context, edits):
        title = f"Correct {names} in {action.path}"
        privilege = privilege_for(context, action.path)
        steps.append(Step(title=title, reason=reason, action=action, fixes=fixes, privilege=privilege))
        reason = "Deactivating puts the former value back."
    return steps


def _instruction(context: CheckContext, edits: Sequence[VariableEdit], what: str, why: str) -> tuple[str, str]:
    """Return the title and the reason of what only the user can do."""
    snapshot = context.snapshot
    process = snapshot.process
    names = listing(edit.name for edit in edits)
    inactive = _inactive_prefix(context)
    flag = f" --python {shlex.quote(inactive)}" if inactive else ""
    in_this_shell = f'`eval "$(cudafix env{flag})"`'
    if not activation_scripts(context):
        is_set = any(edit.name in snapshot.variables for edit in edits)
        lasting = "Change it where it is set." if is_set else "Set it in your shell's start-up file, such as ~/.bashrc."
        return what, f"{why} {lasting} For the shell that is open now, run: {in_this_shell}"

    by_finding = overriding_lines(context, edits, diagnose(context), run_rules)
    lines = [line for lines_of_one in by_finding.values() for line in lines_of_one]
    if lines and not (process and process.kernelspec):
        causes = " ".join(dict.fromkeys(map(describe_override, lines)))
        return advice_for(context, lines), f"{causes} For the shell that is open now, run: {in_this_shell}"
    if process:
        return f"Start process {process.pid} again, from its environment", f"A running process keeps its {names}."
    if inactive:
        reason = f"That is when the change to {names} takes effect. Without activating it, run: {in_this_shell}"
        return "Activate the environment", reason
    reason = f"cudafix cannot change {names} in the shell that started it. This does the same: {in_this_shell}"
    return "Activate the environment again", reason


def _inactive_prefix(context: CheckContext) -> str:
    """Return the folder of the Python environment if the user has yet to activate it, or else ""."""
    python = context.snapshot.python.value
    if not python or python.kind == "system" or is_active(context) or context.snapshot.process:
        return ""
    return python.prefix


def _describe(edit: VariableEdit) -> str:
    if edit.value:
        return f"Set {edit.name} to {edit.value}"
    if edit.value is not None:
        return f"Unset {edit.name}"
    if edit.drop:
        return f"Take {listing(part or 'the empty entry' for part in edit.drop)} out of {edit.name}"
    if edit.prepend:
        return f"Put {listing(edit.prepend)} first in {edit.name}"
    return f"Put {listing(edit.append)} last in {edit.name}"
