"""A plan, for a terminal and as JSON."""

import shlex
from collections.abc import Mapping, Sequence

from msgspec import to_builtins

from cudafix.actions.base import Command, inside
from cudafix.actions.files import WriteText
from cudafix.actions.packages import PackageAction
from cudafix.actions.plan import Plan, Step
from cudafix.actions.variables import ChangeVariables
from cudafix.model.package_managers import MANAGERS, SystemManager
from cudafix.model.powershell import typed
from cudafix.model.preview import TransactionPreview
from cudafix.model.request import Request
from cudafix.model.secrets import redact_arguments
from cudafix.model.wording import count, size
from cudafix.rules.context import CheckContext
from cudafix.ui.page import Page


def is_for_windows(request: Request, context: CheckContext | None) -> bool:
    """Return whether a plan's steps are Windows'. `context` is None for a machine that --os describes."""
    return bool(context.snapshot.windows) if context else request.os.lower().startswith("win")


def show_stack(page: Page, plan: Plan) -> None:
    indent = max(map(len, plan.stack), default=0) + 2
    for part, version in plan.stack.items():
        page.prose(version, indent, lead=part, lead_style="strong")


def show_plan(page: Page, plan: Plan, previews: Mapping[int, TransactionPreview] | None = None) -> None:
    for conflict in plan.conflicts:
        page.gap()
        page.prose(conflict, 2, lead=page.mark("error") if conflict == plan.conflicts[0] else "", lead_style="error")
    show_steps(page, plan.steps, plan.root, previews)
    if plan.note_texts:
        page.gap()
    for note in plan.note_texts:
        page.prose(note, 2, lead="-")


def show_steps(
    page: Page, steps: Sequence[Step], root: str, previews: Mapping[int, TransactionPreview] | None = None
) -> None:
    indent = len(str(len(steps))) + 2
    for number, step in enumerate(steps, 1):
        page.gap()
        tags = ["later" if step.blocked else "by hand"] if step.manual else []
        page.heading(
            f"{number}.",
            "strong",
            step.title,
            ", ".join([*tags, *([page.root_name] if step.privilege == "root" else [])]),
            indent,
        )
        page.prose(step.reason, indent)
        if step.disrupts:
            page.prose(
                step.disrupts + (" It runs only with --allow-disruption." if step.blocked else ""),
                indent,
                style="warning",
            )
        if preview := step.action.preview():
            for line in preview:
                page.verbatim(line, indent, "faint")
        elif not (page.for_windows and isinstance(step.action, ChangeVariables)):
            for command in shown_commands(step, steps, root):
                _show_command(page, command, indent)
        if previews and number - 1 in previews:
            _show_preview(page, previews[number - 1], indent)


def shown_commands(step: Step, steps: Sequence[Step], root: str) -> list[Command]:
    """Return the commands to show for a step.

    A run fetches the package lists by itself, so whoever types the commands gets one for that before the first install.
    """
    commands = _redacted_commands(step, root)
    for manager in MANAGERS.values():
        if _is_first_to_need_lists(step, steps, manager):
            return [inside(root, manager.refresh.split()), *commands]
    return commands


def _is_first_to_need_lists(step: Step, steps: Sequence[Step], manager: SystemManager) -> bool:
    if not manager.refresh or not any(manager.needs_refresh(command) for command in step.action.commands("/")):
        return False
    for other in steps:
        for command in other.action.commands("/"):
            if command == manager.refresh.split():
                return False
            if manager.needs_refresh(command):
                return other is step
    return False


def _redacted_commands(step: Step, root: str) -> list[Command]:
    commands = step.action.commands(root)
    if isinstance(step.action, WriteText):  # these hold a file's content, and leave its secrets out by themselves
        return commands
    return [redact_arguments(command) for command in commands]


def _show_command(page: Page, command: list[str], indent: int) -> None:
    if page.for_windows:
        page.exact(f"PS> {typed(command)}", indent)
    else:
        page.command([shlex.quote(word) for word in command], indent)


def _show_preview(page: Page, forecast: TransactionPreview, indent: int) -> None:
    def short(version: str) -> str:
        return version.partition("=")[0]  # without conda's build string

    changed = [f"{name} {short(old)} to {short(new)}" for name, (old, new) in forecast.replaced.items() if new != old]
    again = [f"{name} {short(old)}" for name, (old, new) in forecast.replaced.items() if new == old]
    added = sorted(f"{name} {short(version)}" for name, version in forecast.added.items())
    adds = "Adds" if forecast.is_complete else "Adds at least"
    lists = {"Removes": list(forecast.removed), "Changes": changed, "Reinstalls": again, adds: added}
    for label, names in lists.items():
        if names:
            page.prose(
                f"{label} {len(names)}: {', '.join(names)}.", indent, style="warning" if label == "Removes" else ""
            )
    amounts = (
        (forecast.download_bytes, "to download"),
        (forecast.disk_bytes, "more on disk"),
        (forecast.free_bytes, "free"),
    )
    if forecast.added or forecast.replaced:
        page.prose(", ".join(f"{size(amount)} {what}" for amount, what in amounts if amount) + ".", indent)
    if forecast.kept_bytes:
        page.prose(f"Keeps {size(forecast.kept_bytes)} for undo, until `cudafix history --prune`.", indent)
    for remark in forecast.remarks:
        page.prose(remark, indent)


def show_downloads(page: Page, plan: Plan, folder: str) -> None:
    packages = (step.action for step in plan.steps if isinstance(step.action, PackageAction))
    if commands := [command for action in packages for command in action.download_commands(folder)]:
        python = plan.stack.get("python")
        pip = f", where `pip` is that of Python {python}" if python and any(c[0] == "pip" for c in commands) else ""
        page.prose(f"Fill {folder} on a like system that has a network{pip}, and copy it here:", style="strong")
        for command in commands:
            _show_command(page, command, 2)
        page.gap()


def describe_steps(plan: Plan, root_name: str = "root") -> str:
    """ "3 steps: cudafix can do 2 (1 of them as root), and 1 by hand." """
    automatic, total = plan.automatic, count(len(plan.steps), "step")
    later = sum(step.blocked for step in plan.steps)
    by_hand = len(plan.steps) - len(automatic) - later
    rest = [f"{number} {how}" for number, how in ((by_hand, "by hand"), (later, "for a later run")) if number]
    if not automatic:
        if by_hand and later:
            return f"{total}: {', and '.join(rest)}."
        return f"{total}, {'for a later run' if later else 'to be done by hand'}."
    roots = sum(step.privilege == "root" for step in automatic)
    some = "" if roots == len(automatic) else f"{roots} of them "
    who = f"{some}as {root_name}" if roots else f"no {root_name} needed"
    return (
        f"{total}: cudafix can do {len(automatic)} ({who}), and {' and '.join(rest)}." if rest else f"{total}, {who}."
    )


def plan_data(plan: Plan) -> dict[str, object]:
    data: dict[str, object] = {
        "stack": plan.stack,
        "steps": [_step_data(step, plan.root) for step in plan.steps],
        "conflicts": plan.conflicts,
        "notes": plan.note_texts,
    }
    if plan.packages is not None:
        data["packages"] = to_builtins(plan.packages)
    return data


def _step_data(step: Step, root: str) -> dict[str, object]:
    return {
        "title": step.title,
        "reason": step.reason,
        "fixes": step.fixes,
        "commands": _redacted_commands(step, root),
        "privilege": step.privilege,
        "undo": step.action.undo,
        "manual": step.manual,
        "disrupts": step.disrupts,
    }
