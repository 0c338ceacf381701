"""Repair the symlinks that update-alternatives manages through that tool, so that its database stays true."""

import posixpath

from cudafix.actions.system import SelectAlternative
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.alternatives import LINKS, Alternative, Group, groups


def through_alternatives(context: CheckContext, paths: tuple[str, ...], wanted: str) -> SelectAlternative | None:
    """Return the selection that repairs whichever of `paths` is in /etc/alternatives, if exactly one does.

    If `wanted` is given, the symlink must then lead to that file.
    """
    name = next((posixpath.basename(path) for path in paths if posixpath.dirname(path) == LINKS), "")
    group = next((group for group in groups(context.files) if name in group.links), None) if name else None
    if not group:
        return None
    files = context.files
    present = {path: choice for path, choice in group.choices.items() if files.stat(path)}
    current = files.real(f"{LINKS}/{group.name}")
    # Another choice would switch every symlink of the group, which is safe only when the present one is gone.
    allowed = [path for path in present if not current or files.real(path) == current]
    fitting = [path for path in allowed if _leads_to(context, present[path].targets[name], wanted)]
    if len(fitting) != 1:
        return None
    chosen = fitting[0]
    best = max(present, key=lambda path: present[path].priority)
    links = links_after(context, group, present[chosen])
    return SelectAlternative(group.name, chosen, chosen == best, group.record, links)


def _leads_to(context: CheckContext, target: str, wanted: str) -> bool:
    """Tell whether `target` exists and, if `wanted` is given, is that file."""
    real = context.files.real(target) if target else None
    if not real:
        return False
    return not wanted or real == context.files.real(wanted)


def links_after(context: CheckContext, group: Group, choice: Alternative) -> tuple[tuple[str, str], ...]:
    """List the group's symlinks with their targets once `choice` is selected. One that is removed has ""."""
    links = []
    for name, public_link in group.links.items():
        target, inner_link = choice.targets[name], f"{LINKS}/{name}"
        exists = bool(target and context.files.stat(target))
        links.append((inner_link, target if exists else ""))
        links.append((context.files.resolve_parent(public_link), inner_link if exists else ""))
    return tuple(links)
