"""Make a change of environment variables last, in a marked block of an activation script or in a Jupyter kernel."""

import json
import shlex
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from cudafix.actions.activation import with_edits, without_blocks
from cudafix.actions.files import WriteText
from cudafix.loader.files import is_under
from cudafix.model import codec
from cudafix.model.activation import VariableEdit, activation_paths, edits_in
from cudafix.model.errors import Unknown
from cudafix.model.powershell import typed
from cudafix.model.snapshot import PythonEnvironment
from cudafix.rules.context import CheckContext
from cudafix.solver.target import Environment


def activation_scripts(context: CheckContext) -> list[str]:
    """Return the files that would hold the change: one, or for conda the activating and the deactivating script."""
    python, process = context.snapshot.python.value, context.snapshot.process
    if process and process.kernelspec:
        is_editable = _kernel(context, process.kernelspec) and _is_plain_file(context, process.kernelspec)
        return [process.kernelspec] if is_editable else []
    if not python or python.kind == "system" or context.snapshot.windows:
        return []
    if context.snapshot.variables.get("SHELL", "").endswith(("fish", "csh")):  # they read other scripts
        return []
    scripts = activation_paths(python.prefix, python.kind)
    if python.kind != "conda" and not context.files.lstat(scripts[0]):
        return []
    if all(_belongs_to(context, script, python.prefix) for script in scripts):
        return scripts
    return []


def _belongs_to(context: CheckContext, script: str, prefix: str) -> bool:
    """Whether a script is, or would be, a regular file inside the environment.

    A symlink could lead the edit to a file that other environments share, or that is not this one's at all.
    """
    real_prefix = context.files.real(prefix) or prefix
    if not is_under(context.files.resolve_parent(script), real_prefix):
        return False
    return _is_plain_file(context, script) or not context.files.lstat(script)


def edited_scripts(
    context: CheckContext, edits: Sequence[VariableEdit], supersedes: Callable[[VariableEdit], bool] | None = None
) -> list[WriteText]:
    """Return the writes that make these edits last: none if there is no script, or it has them already.

    With `supersedes`, they come last in the block, and the earlier edits that it picks are taken out.
    """
    scripts = activation_scripts(context)
    texts = {path: context.files.text(path) or "" for path in scripts}
    if scripts and scripts[0].endswith(".json"):
        texts = {scripts[0]: _edited_kernel(context, scripts[0], edits)}
    elif scripts:
        if supersedes:
            recorded = edits_in(texts[scripts[0]])
            edits = [*(edit for edit in recorded if edit not in edits and not supersedes(edit)), *edits]
            texts = {path: without_blocks(text) for path, text in texts.items()}
        texts = with_edits(texts, edits)
    actions = [
        WriteText.over(context.files, path, text) for path, text in texts.items() if text != context.files.text(path)
    ]
    return [action if action.path.endswith(".json") else _in_brief(action) for action in actions]


def as_activated(context: CheckContext) -> CheckContext:
    """Return the machine as it would be after activating the environment, as far as cudafix's block goes."""
    variables = dict(context.snapshot.variables)
    for script in activation_scripts(context)[:1]:
        for edit in edits_in(context.files.text(script) or ""):
            variables[edit.name] = edit.applied_to(variables.get(edit.name, ""))
    return context if variables == context.snapshot.variables else context.fork(variables)


def activation_command(python: PythonEnvironment | Environment, *, on_windows: bool) -> str:
    """Return what a user types to activate an environment, whether it exists or is only planned."""
    if python.kind == "conda":
        words = [python.conda_tool, "activate", python.prefix]
        project = python.project if isinstance(python, PythonEnvironment) else None
        if project:
            words = ["pixi", "shell", "--manifest-path", project.manifest, "--environment", project.environment]
        return typed(words) if on_windows else shlex.join(words)
    if on_windows:
        return typed([f"{python.prefix}\\Scripts\\activate"])
    return shlex.join(["source", f"{python.prefix}/bin/activate"])


def _in_brief(action: WriteText) -> WriteText:
    """Show a count of lines in place of the shell code.

    The step's reason says what the shell code does better than the code would.
    """
    summary = f"+ {len(action.changed_lines)} lines between `cudafix` marks; `plan --format sh` shows them"
    return replace(action, changed_lines=(summary,))


def _kernel(context: CheckContext, path: str) -> dict[str, object] | None:
    """Return the content of a kernel.json, or None if it is not valid."""
    try:
        kernel = codec.decode(context.files.text(path) or "", dict[str, object])
        codec.convert(kernel.get("env", {}), dict[str, str])
    except (ValueError, Unknown):
        return None
    return kernel


def _edited_kernel(context: CheckContext, path: str, edits: Sequence[VariableEdit]) -> str:
    """Return the text of a kernel.json with the edits in its "env"."""
    kernel = _kernel(context, path) or {}
    stated = codec.convert(kernel.get("env", {}), dict[str, str])
    values = dict(stated)
    for edit in edits:
        if values.get(edit.name) == stated.get(edit.name):  # no earlier edit has changed it
            current = context.snapshot.variables.get(edit.name, "")
        else:
            current = values[edit.name]
        values[edit.name] = edit.applied_to(current)
    if values == stated:
        return context.files.text(path) or ""
    return json.dumps({**kernel, "env": values}, indent=1) + "\n"


def _is_plain_file(context: CheckContext, path: str) -> bool:
    entry = context.files.lstat(path)
    return bool(entry and entry.kind == "file")
