"""Export a plan as a POSIX shell script, from the steps' own commands."""

import shlex
import textwrap
from collections.abc import Sequence

from msgspec.structs import replace

from cudafix.actions import AnyAction
from cudafix.actions.base import Command, inside, outside
from cudafix.actions.environments import CreateVenv
from cudafix.actions.files import RemoveFile, SetLink, WriteText
from cudafix.actions.nvidia import AddRepository, UnpackArchives
from cudafix.actions.packages import CondaPackages, SystemPackages
from cudafix.actions.plan import Step
from cudafix.actions.projects import SyncProject
from cudafix.actions.runfile import RemoveRunfile
from cudafix.actions.system import RefreshCache
from cudafix.exports.script_helpers import helpers_for
from cudafix.model.driver_packages import companion_stem, is_core, is_part
from cudafix.model.files import Entry
from cudafix.model.package_managers import MANAGERS
from cudafix.model.secrets import redact
from cudafix.model.versions import major
from cudafix.ui.page import printable
from cudafix.ui.plans import shown_commands

_HAS_PACKAGE = {"dpkg": "apt_has", "rpm": "rpm_has"}  # the helper that asks each database
# What lists the versions that a package can be had in. dnf's hold takes effect only if the branch is among them.
_VERSIONS = {"apt": ["apt-cache", "policy"], "dnf": ["dnf", "--quiet", "repoquery", "--qf", r"%{version}\n"]}
# What lets a manager resolve the new driver while the former one is still installed.
_OVER_FORMER = {"apt": "--allow-downgrades", "dnf": "--allowerasing"}
_DOWNLOAD_ONLY = {"apt": ["--download-only"], "dnf": ["--downloadonly", "--setopt=keepcache=True"]}


def shell_script(steps: Sequence[Step], root: str, notes: Sequence[str] = ()) -> str:
    body: list[str] = []
    has_refreshed = False
    for number, step in enumerate(steps, 1):
        by_hand = "By hand: " if step.manual else ""
        body += ["", *comment(f"{number}. {by_hand}{step.title}"), *comment(step.reason)]
        if step.manual:
            body += [f"#   {printable(shlex.join(command))}" for command in shown_commands(step, steps, root)]
            body.append(f"printf 'Left for you: %s\\n' {quoted(printable(redact(step.title)))}")
            continue
        driver = _driver_at_stake(step, steps[number:])
        packages = driver or step.action
        refresh = packages.refresh_command if isinstance(packages, SystemPackages) else []
        if refresh and not has_refreshed:
            body.append(f"as_root {joined(inside(root, refresh))} || echo 'The lists may be old.' >&2")
            has_refreshed = True
        if driver:
            body += _driver_preparations(driver, root, is_next=driver is step.action)
        body += _guarded(step, number, root)
    head = [
        "#!/bin/sh",
        "# shellcheck disable=SC1003,SC1112,SC2016,SC2034,SC2088,SC2317,SC2329  # what is in single quotes is text",
        *comment("Made by cudafix. Read it before you run it; `cudafix undo` does not know of what it does."),
    ]
    for note in notes:
        head += comment(note)
    head += ["set -eu", "PATH=$PATH:/usr/sbin:/sbin", "kept=''", ""]
    code = "\n".join(line for line in body if not line.startswith("#"))
    head += helpers_for(code)
    return "\n".join([*head, *body]) + "\n"


def joined(command: Command) -> str:
    return " ".join(map(quoted, command))


def comment(text: str) -> list[str]:
    """Wrap text as comment lines, with its secrets and control characters hidden."""
    lines = textwrap.wrap(printable(redact(text)), 100, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def quoted(word: str) -> str:
    """Quote a word for the shell.

    Control characters go through printf, so that showing the script cannot send escape sequences to a terminal.
    """
    without_newlines = word.replace("\n", "")
    if printable(without_newlines) == without_newlines:
        return shlex.quote(word)
    text = word.rstrip("\n")
    trailing_newlines = word[len(text) :]  # $(...) would drop these
    escaped = "".join(map(_printf_escape, text.encode(errors="surrogateescape")))
    result = f"\"$(printf '{escaped}')\""
    if trailing_newlines:
        result += shlex.quote(trailing_newlines)
    return result


def _printf_escape(byte: int) -> str:
    if 32 <= byte < 127 and chr(byte) not in "%\\'-":
        return chr(byte)
    return f"\\{byte:03o}"


def _driver_at_stake(step: Step, later: Sequence[Step]) -> SystemPackages | None:
    """Return the installation of a driver that a step carries out, or makes way for."""
    coming = [each.action for each in (later if _removes_driver(step.action) else [step]) if not each.manual]
    return next((each for each in coming if isinstance(each, SystemPackages) and each.driver), None)


def _removes_driver(action: AnyAction) -> bool:
    if isinstance(action, SystemPackages):
        return action.verb == "remove" and any(map(is_part, action.names))
    return isinstance(action, RemoveRunfile)


def _driver_preparations(install: SystemPackages, root: str, *, is_next: bool) -> list[str]:
    """Return the lines that stop the script unless the planned driver can be had, and download it before a removal."""
    if install.offline or install.manager not in _VERSIONS:
        return []
    branch, query = major(install.driver), joined(inside(root, _VERSIONS[install.manager]))
    # A name that holds a whole version cannot be given another, and one that ends in a hyphen is to be removed.
    names = [name for name in install.names if "." not in name and not name.endswith("-")]
    lines = [f"offered {branch} {quoted(name)} {query}" for name in names if is_core(name) or companion_stem(name)]
    options = [] if is_next else [_OVER_FORMER[install.manager]]
    if install.manager == "apt":
        lines.append(f"no_other_branch {branch} {joined(inside(root, install.command(*options, '--simulate')))}")
    if not is_next:
        lines.append(f"as_root {joined(inside(root, install.command(*options, *_DOWNLOAD_ONLY[install.manager])))}")
    return lines


def _guarded(step: Step, number: int, root: str) -> list[str]:
    """Return a step's lines, guarded so that it is skipped if it has been done, and refused if the plan is stale."""
    action = step.action
    runner = f"as_{step.privilege}"
    quoted_root = quoted(root.rstrip("/"))
    commands = _run_by(runner, action.commands(root))
    if isinstance(action, RefreshCache):
        return [f"refresh_cache {runner} {number} {quoted_root} {joined(command)}" for command in action.commands(root)]
    if isinstance(action, SyncProject):
        lines = []
        for edit in action.edits:
            lines += _guarded_file_change(edit, _run_by(runner, edit.commands(root)), runner, number, root)
        return [*lines, *_run_by(runner, action.tool_commands(root))]
    if isinstance(action, CreateVenv):  # the activation script is written last
        return _when(f"[ ! -f {quoted(outside(root, action.prefix))}/bin/activate ]", commands)
    if isinstance(action, UnpackArchives):
        home = quoted(outside(root, action.home))
        done = f"grep -qsxF {quoted(action.versions)} {home}/version.json"
        return _when(f"! {done}", [f"is_absent {home} || stale {home}", *commands])
    if isinstance(action, AddRepository):
        return _when(f"! has_repository {quoted_root} {quoted(action.location)}", commands)
    if isinstance(action, CondaPackages) and action.verb == "create":  # a second `create` would wipe it
        prefix = quoted(outside(root, action.prefix))
        creating = [f"is_vacant {prefix} || stale {prefix}", *commands]
        installing = _run_by(runner, replace(action, verb="install").commands(root))
        return _when(f"[ ! -d {prefix}/conda-meta ]", creating, installing)
    if isinstance(action, CondaPackages) and action.verb == "remove":
        return _when(f"conda_has {joined([outside(root, action.prefix), *action.specs])}", commands)
    if isinstance(action, SystemPackages) and action.verb == "remove":
        has_any = _HAS_PACKAGE.get(MANAGERS[action.manager].database)
        return _when(f"{has_any} {quoted_root} {joined(list(action.names))}", commands) if has_any else commands
    return _guarded_file_change(action, commands, runner, number, root)


def _guarded_file_change(action: AnyAction, commands: list[str], runner: str, number: int, root: str) -> list[str]:
    """Guard the commands of an action that replaces a path, and keep a copy of what was there."""
    replaced = action.replaces()
    if not replaced:
        return commands
    inner_path, expected = replaced
    path = quoted(outside(root, inner_path))
    if isinstance(action, SetLink):
        done = f"links_to {path} {quoted(action.target)}"
    elif isinstance(action, RemoveFile):
        done = f"is_absent {path}"
    elif isinstance(action, WriteText) and action.kept_secrets:
        done = joined(action.comparison(root))
    else:
        done = f"printf %s {quoted(getattr(action, 'text', ''))} | cmp -s - {path}"
    lines = [f"{_is_as_found(path, expected)} || stale {path}"]
    if expected:
        lines.append(f"keep {runner} {number} {path}")
    return _when(f"! {done}", [*lines, *commands])


def _run_by(runner: str, commands: Sequence[Command]) -> list[str]:
    return [f"{runner} {joined(command)}" for command in commands]


def _when(condition: str, lines: Sequence[str], otherwise: Sequence[str] = ()) -> list[str]:
    """Return a shell `if` statement."""
    statement = [f"if {condition}; then"]
    statement += [f"    {line}" for line in lines]
    if otherwise:
        statement.append("else")
        statement += [f"    {line}" for line in otherwise]
    return [*statement, "fi"]


def _is_as_found(path: str, entry: Entry | None) -> str:
    """Return a shell condition that holds if a path is still as the plan found it."""
    if entry is None:
        return f"is_absent {path}"
    if entry.kind == "link":
        return f"links_to {path} {quoted(entry.target)}"
    return f"is_file {path} '{entry.size} {entry.modified_ns // 10**9}'"
