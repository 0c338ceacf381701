"""Find what a login or an activation would set, for an environment that no shell at hand has activated."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from cudafix.host.machine import Host
from cudafix.model import codec
from cudafix.model.activation import RECORD, VariableEdit, edits_in
from cudafix.model.errors import Unknown
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Assignment, PythonEnvironment
from cudafix.probes.variables import is_relevant

_SETS = regex(r"(?:\b(?:unset|setenv) |(?<![\w$-])(?=\w+\+?=))(LD_LIBRARY_PATH|CUDA_HOME)\b")
_LOADS_MODULE = regex(r"(?i)\b(?:module (?:load|add)|ml|spack load) .*(?:cuda|cudnn|nvhpc)")
_SYSTEM_FILES = ("/etc/environment", "/etc/profile", "/etc/profile.d/*.sh", "/etc/bash.bashrc", "/etc/bashrc")
_USER_FILES = (".profile", ".bash_profile", ".bashrc", ".zshenv", ".zshrc")
_LONGEST_LINE = 2000
_MOST_LINES = 100


class Line(NamedTuple):
    assignment: Assignment
    is_certain: bool  # it stands at the top level, and not in a function or under an `if`


Setting = Line | VariableEdit


class _CondaState(Struct):
    env_vars: dict[str, str] = {}


def login_settings(host: Host, home: str) -> Iterator[Setting]:
    """Yield what a user's start-up files set, in order."""
    patterns = [*_SYSTEM_FILES, *(f"{glob.escape(home)}/{name}" for name in _USER_FILES)]
    return _settings_in(host, patterns)


def activation_settings(host: Host, python: PythonEnvironment) -> Iterator[Setting]:
    """Yield what activating an environment sets, in order."""
    prefix = glob.escape(python.prefix)
    if python.kind == "conda":
        with suppress(ValueError):  # written by `conda env config vars set`
            state = codec.decode(host.read(f"{python.prefix}/conda-meta/state"), _CondaState)
            yield from (VariableEdit(name, value=value) for name, value in state.env_vars.items() if is_relevant(name))
        yield from _settings_in(host, [f"{prefix}/etc/conda/activate.d/*.sh"])
    elif python.kind != "system":
        yield from _settings_in(host, [f"{prefix}/bin/activate", f"{prefix}/bin/postactivate"])


def _settings_in(host: Host, patterns: Iterable[str]) -> Iterator[Setting]:
    for pattern in patterns:
        for path in host.files.glob(pattern):
            try:
                settings = list(_settings_of(path, host.files.text(path) or ""))
            except Unknown:
                settings = [_unknown_line(path, 1)]
            if len(settings) > _MOST_LINES:
                settings = [_unknown_line(path, 1)]
            yield from settings


def _settings_of(path: str, text: str) -> Iterator[Setting]:
    is_in_our_block = False
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        if line.startswith(("# >>> cudafix", "# <<< cudafix")):
            is_in_our_block = line.startswith("# >>>")
        if line.startswith(RECORD):
            yield from edits_in(line)
        if is_in_our_block or line.lstrip().startswith(("#", "alias ")):
            continue
        start = line[:_LONGEST_LINE]
        if found := _SETS.search(start):
            assignment = Assignment(variable=found[1], path=path, line=number, text=start.strip())
            yield Line(assignment, is_certain=start == line and not line[0].isspace())
        elif _LOADS_MODULE.search(start):
            yield _unknown_line(path, number)


def _unknown_line(path: str, number: int) -> Line:
    return Line(Assignment(variable="LD_LIBRARY_PATH", path=path, line=number, text=""), is_certain=False)
