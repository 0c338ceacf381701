"""Find Jupyter's kernels, and other Python environments to suggest when the judged one holds no framework.

A plain `check` runs this, so it looks only in the usual places. discovery.py walks whole homes, for `check --all`.
"""

import glob
import os
import sys
from collections.abc import Iterator
from itertools import islice

from cudafix.host.machine import Host
from cudafix.model import codec
from cudafix.model.snapshot import Kernelspec, OtherEnvironment, PythonEnvironment
from cudafix.probes.python import describe, interpreter_in
from cudafix.probes.workloads import frameworks_in

_CONDA_HOMES = ("*conda*", "mini*forge*", "mambaforge", "micromamba", ".conda", ".local/share/mamba")
_MOST = 200


def probe_other_environments(host: Host, judged: PythonEnvironment | None) -> list[OtherEnvironment]:
    """Return the other environments, with those that have a framework first."""
    found: dict[str, OtherEnvironment] = {}
    for interpreter, kind in islice(_candidates(host), _MOST):
        python = describe(host, interpreter, "") if interpreter else None
        if python and not (judged and host.real(python.prefix) == host.real(judged.prefix)):
            frameworks = frameworks_in(host, python)
            if not frameworks and _is_cudafixs(host, python):
                continue
            other = OtherEnvironment(python=interpreter, kind=kind or python.kind, frameworks=frameworks)
            found.setdefault(host.real(python.prefix), other)
    return sorted(found.values(), key=lambda other: not other.frameworks)


def _is_cudafixs(host: Host, python: PythonEnvironment) -> bool:
    return host.live and sys.prefix != sys.base_prefix and host.real(python.prefix) == os.path.realpath(sys.prefix)


def kernelspecs(host: Host, prefix: str = "") -> Iterator[Kernelspec]:
    """Yield Jupyter's kernels: the user's, those under `prefix`, and the system's."""
    data = host.variables.get("XDG_DATA_HOME") or f"{host.home}/.local/share"
    folders = [*host.path_list("JUPYTER_PATH"), host.variables.get("JUPYTER_DATA_DIR") or f"{data}/jupyter"]
    folders += [f"{base}/share/jupyter" for base in (prefix, "/usr/local", "/usr") if base]
    paths = []
    for folder in folders:
        paths += host.files.glob(f"{glob.escape(folder)}/kernels/*/kernel.json")
    for path in paths:
        try:
            program = codec.convert(codec.decode(host.read(path), dict[str, object]).get("argv"), list[str])[0]
        except (ValueError, IndexError):
            continue
        # ipykernel's own kernel says just "python", and means the environment that holds it.
        python = program if program.startswith("/") else interpreter_in(host, path.partition("/share/jupyter/")[0])
        yield Kernelspec(path=path, python=python)


def _candidates(host: Host) -> Iterator[tuple[str, str]]:
    """Yield each usual place's interpreter, or "" if it has none, and its kind where its files would not tell."""
    folders = []
    for pattern in _usual_places(host):
        folders += host.files.glob(pattern)
    folders += host.text(f"{host.home}/.conda/environments.txt").splitlines()
    for folder in map(str.strip, folders):
        interpreter = interpreter_in(host, folder) if folder else ""
        yield interpreter, ""
    for kernel in kernelspecs(host):
        if host.files.is_file(kernel.python):
            yield kernel.python, "Jupyter kernel"


def _usual_places(host: Host) -> list[str]:
    """Return glob patterns for the folders in which people keep environments."""
    here, home = glob.escape(host.working_folder), glob.escape(host.home)
    patterns = [f"{here}/{name}" for name in (".venv", "venv", "env", ".pixi/envs/*")]
    patterns += [f"{home}/{name}" for name in (".venv", "venv", ".virtualenvs/*", ".venvs/*", "venvs/*")]
    conda_homes = [f"{parent}/{name}" for parent in (home, "/opt") for name in _CONDA_HOMES]
    conda_homes += [glob.escape(root) for root in host.path_list("MAMBA_ROOT_PREFIX")]
    for conda in conda_homes:
        patterns += [conda, f"{conda}/envs/*"]
    return patterns
