"""Read the groups of symlinks that update-alternatives manages."""

from collections.abc import Iterator
from typing import NamedTuple

from cudafix.loader.files import Files

LINKS = "/etc/alternatives"
_DATABASES = ("/var/lib/dpkg/alternatives", "/var/lib/alternatives")


class Alternative(NamedTuple):
    priority: int
    targets: dict[str, str]  # by the link's name in /etc/alternatives


class Group(NamedTuple):
    name: str
    record: str
    links: dict[str, str]  # the name in /etc/alternatives to the public link
    choices: dict[str, Alternative]


def groups(files: Files) -> Iterator[Group]:
    """Yield the groups that may hold a part of the GPU stack."""
    for database in _DATABASES:
        for name in files.names(database):
            if not any(word in name for word in ("cud", "nv", "glx", "nccl")):
                continue
            record = f"{database}/{name}"
            group = _parse(name, files.resolve_parent(record), files.text(record) or "")
            if group:
                yield group


def deleted_links(files: Files) -> Iterator[tuple[str, str, str]]:
    """Yield each public symlink that is gone, with its symlink in /etc/alternatives and the file that is selected."""
    for group in groups(files):
        selected = files.real(f"{LINKS}/{group.name}")
        for path, choice in group.choices.items():
            if not selected or files.real(path) != selected:
                continue
            for name, public_link in group.links.items():
                target = choice.targets[name]
                if target and not files.lstat(public_link) and files.stat(target):
                    yield files.resolve_parent(public_link), f"{LINKS}/{name}", target


def _parse(name: str, record: str, text: str) -> Group | None:
    """Read a group's file in the database, or return None if it is malformed.

    It has one field a line: the mode, the main symlink, then pairs of name and symlink. After a blank line, each
    choice has its path, its priority and its targets.
    """
    head, _, body = text.partition("\n\n")
    fields, rows = head.split("\n"), body.split("\n")
    if len(fields) % 2:
        return None
    links = {name: fields[1], **dict(zip(fields[2::2], fields[3::2], strict=True))}
    choices = {}
    for start in range(0, len(rows) - len(links), len(links) + 1):
        path, priority, *targets = rows[start : start + len(links) + 1]
        if path and priority.lstrip("-").isdecimal():
            choices[path] = Alternative(int(priority), dict(zip(links, [path, *targets], strict=True)))
    return Group(name, record, links, choices)
