"""Find the lines that run after cudafix's block when an environment is activated."""

import glob
from collections.abc import Iterator

from cudafix.host.machine import Host
from cudafix.model.activation import BLOCK_END, activation_paths
from cudafix.model.patterns import regex
from cudafix.model.secrets import redact
from cudafix.model.snapshot import Assignment, PythonEnvironment
from cudafix.probes.variables import is_relevant

_SETS = regex(r"(?<![^\s;&|({])(\w+)\+?=")
_UNSETS = regex(r"\bunset\s([\w \t-]*)")
_RUNS_MORE = regex(r"(?:^|[;&|{]|\bthen|\bdo)\s{0,8}(?:source|\.|eval|module|ml)\s")
_LONGEST_LINE = 1000
_MOST_LINES = 50


def probe_late_assignments(host: Host, python: PythonEnvironment | None) -> list[Assignment]:
    """Return the late lines that may set an environment variable.

    One that runs another script has no `variable`: it may set any.
    """
    if not python or python.kind == "system":
        return []
    found = []
    for path, number, line in _late_lines(host, python):
        text = redact(line.strip()[:_LONGEST_LINE])
        if not text.startswith("#"):
            found += [Assignment(variable=name, path=path, line=number, text=text) for name in _variables_set_by(text)]
    return found[-_MOST_LINES:]


def _late_lines(host: Host, python: PythonEnvironment) -> Iterator[tuple[str, int, str]]:
    """Yield the path, number and text of each line that activation runs after cudafix's block."""
    ours = activation_paths(python.prefix, python.kind)[0]
    is_late = False
    for number, line in enumerate(host.text(ours).split("\n"), 1):
        if is_late:
            yield ours, number, line
        is_late = is_late or line == BLOCK_END
    if python.kind == "conda":  # it runs its scripts in the order of their names
        for path in host.files.glob(f"{glob.escape(python.prefix)}/etc/conda/activate.d/*.sh"):
            if path > ours:
                for number, line in enumerate(host.text(path).split("\n"), 1):
                    yield path, number, line


def _variables_set_by(line: str) -> list[str]:
    if _RUNS_MORE.search(line):
        return [""]
    names = _SETS.findall(line)
    for unset in _UNSETS.findall(line):
        names += unset.split()
    return [name for name in dict.fromkeys(names) if is_relevant(name)]
