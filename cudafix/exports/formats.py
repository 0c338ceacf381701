"""Choose the exporter for `plan --format`."""

from cudafix.actions.plan import Plan
from cudafix.exports.conda import environment_file
from cudafix.exports.dockerfile import dockerfile
from cudafix.exports.markdown import markdown
from cudafix.exports.script import shell_script
from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.rules.context import CheckContext
from cudafix.ui.plans import is_for_windows


def export(form: str, plan: Plan, request: Request, context: CheckContext | None) -> str:
    """Return a plan in the named format. `context` is None for a machine that --os describes."""
    is_windows = is_for_windows(request, context)
    if form == "powershell":
        from cudafix.exports.powershell import script_of

        if not is_windows:
            raise UsageError("This plan is for Linux, and PowerShell scripts are for Windows.", "Use --format sh.")
        return script_of(plan.steps, plan.note_texts)
    if form == "dockerfile":
        return dockerfile(plan, request)
    if form == "conda":
        return environment_file(plan, request)
    if form == "markdown":
        return markdown(plan, is_windows=is_windows)
    if is_windows:
        raise UsageError("A plan for Windows cannot be a POSIX shell script.", "Use --format powershell.")
    return shell_script(plan.steps, plan.root, plan.note_texts)
