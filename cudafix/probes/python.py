"""Choose the Python environment to judge and find its packages, for any Python from 2.7 on."""

import os
import posixpath
import re
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Literal, cast

from cudafix.host import children
from cudafix.host.machine import Host, no_answer_error
from cudafix.model.errors import UsageError
from cudafix.model.facts import Fact, absent, known, unknown
from cudafix.model.snapshot import PythonEnvironment, unreachable_reason
from cudafix.probes.projects import activation_variables, project_environments, with_project

_NAMES = ("bin/python", "bin/python3", "python", "python3", "bin/python2")


def probe_python(host: Host, asked: str, asked_by: str = "--python") -> Fact[PythonEnvironment]:
    """Return the environment that the user named, or else the active one, the project's, or the one on PATH."""
    earlier = len(host.unanswered)
    if not asked:
        found = next(_defaults(host), None)
        if host.unanswered[earlier:]:  # the Python that the user runs may be there, and this one a bystander
            return unknown(unreachable_reason(host.unanswered[earlier:]))
        return _describe_behind_shim(host, *found) if found else absent("no python3 on PATH")
    path = host.meant_by(asked)
    interpreter = interpreter_in(host, path)
    host.read(interpreter or path, 1)
    if host.unanswered[earlier:]:
        raise no_answer_error(host.unanswered[earlier])
    if not interpreter and not host.files.is_file(path):
        raise _no_python_error(host, asked, path)
    described = _describe_behind_shim(host, interpreter or path, asked_by)
    if not described.value:
        raise UsageError(
            f"{described.origin}.", "Give --python the interpreter itself, or use --app for another program."
        )
    return described


def _no_python_error(host: Host, asked: str, path: str) -> UsageError:
    symlink = posixpath.join(path, _NAMES[0])
    # In a folder that we may not read, such as another user's home, this raises Unknown with the reason.
    end = host.files.trace(symlink)
    if end.links and host.files.lstat(symlink):
        hint = "Make the environment again, or install the Python that it was made from."
        return UsageError(f"{symlink} leads to {end.path}, where there is no Python.", hint)
    hint = "Give --python an interpreter, or an environment's folder."
    if not host.live:
        hint += " Under --root, give the path as that system sees it."
    return UsageError(f"There is no Python at {asked}.", hint)


def interpreter_in(host: Host, folder: str) -> str:
    return next(filter(host.files.is_file, (posixpath.join(folder, name) for name in _NAMES)), "")


def describe(host: Host, interpreter: str, chosen_by: str) -> PythonEnvironment | None:
    """Describe an interpreter's environment from its files. Return None if they are not a Python's."""
    if host.is_windows:
        from cudafix.host.windows.machine import WindowsHost
        from cudafix.probes.windows import python

        return python.describe(cast(WindowsHost, host), interpreter, chosen_by)
    real = host.real(interpreter)
    near, base = (posixpath.dirname(posixpath.dirname(path)) for path in (interpreter, real))
    settings = venv_settings(host.text(f"{near}/pyvenv.cfg"))
    prefix = near if settings else base
    version = _version(host, real, prefix, settings)
    if not version:
        return None
    library = f"{prefix}/lib/python{version}"
    original = host.text(f"{library}/orig-prefix.txt").strip()  # virtualenv before version 20
    kind: Literal["venv", "uv", "conda", "system"]
    if settings:
        kind = "uv" if "uv" in settings else "venv"
        sees_system = settings.get("include-system-site-packages", "").lower() == "true"
        base = posixpath.dirname(settings["home"]) if "home" in settings else base
    elif original:
        kind, sees_system, base = "venv", not host.exists(f"{library}/no-global-site-packages.txt"), original
    else:
        kind, sees_system = "conda" if host.exists(f"{prefix}/conda-meta") else "system", True
    folders = host.path_list("PYTHONPATH")
    if kind in ("venv", "uv"):
        folders += _site_folders(prefix, version)
    if sees_system:
        folders += _user_site(host, version) + _site_folders(base, version)
    return PythonEnvironment(
        interpreter=interpreter,
        prefix=prefix,
        version=version.removesuffix("t"),
        kind=kind,
        chosen_by=chosen_by,
        site_folders=_with_path_files(host, folders),
        conda_tool=_conda_tool(host, prefix) if kind == "conda" else "conda",
    )


def venv_settings(text: str) -> dict[str, str]:
    """Return the settings in the text of a pyvenv.cfg."""
    return {name: value.strip() for name, value in re.findall(r"^([\w-]+)[ \t]*=(.*)", text, re.M)}


def _defaults(host: Host) -> Iterator[tuple[str, str]]:
    """Yield the interpreters that the user may mean, likeliest first, each with the variable that names it."""
    search = host.path_list("PATH")
    active = [(host.variables[name], name) for name in activation_variables(host)]
    # With both set, the one that was activated last is ahead on PATH.
    active.sort(key=lambda pair: search.index(f"{pair[0]}/bin") if f"{pair[0]}/bin" in search else len(search))
    for folder, name in active:
        if interpreter := interpreter_in(host, host.absolute(folder)):
            yield interpreter, name
    for folder, lock in project_environments(host):
        if interpreter := interpreter_in(host, folder):
            yield interpreter, lock
    # uvx and `pipx run` put cudafix's own environment first on PATH.
    own = os.path.realpath(sys.prefix) if host.live and sys.prefix != sys.base_prefix else None
    for interpreter in chain(host.programs_named("python3"), host.programs_named("python")):
        if host.real(posixpath.dirname(posixpath.dirname(interpreter))) != own:
            yield interpreter, "PATH"


def _describe_behind_shim(host: Host, interpreter: str, chosen_by: str) -> Fact[PythonEnvironment]:
    """Describe an interpreter, or the one that it starts if it is a shim.

    pyenv's and asdf's shims are scripts, and only running one tells which Python it picks.
    """
    if host.read(interpreter, 2) == b"#!":
        if not host.live or not posixpath.basename(interpreter).startswith("python"):
            return unknown(f"{interpreter} is a script, not a Python interpreter")
        earlier = len(host.unanswered)
        host.exists(f"{host.working_folder}/.python-version")  # as the shim is about to
        if host.unanswered[earlier:]:
            return unknown(unreachable_reason(host.unanswered[earlier:]))
        command = [interpreter, "-S", "-E", "-c", "import sys; print(sys.executable)"]
        entry = host.files.stat(interpreter)
        owner = (entry.uid, entry.gid) if entry and entry.uid and os.geteuid() == 0 else None  # it is their code
        finished = children.run(command, seconds=4, owner=owner)
        if finished.problem or not finished.output.startswith("/"):
            return unknown(f"{interpreter} {finished.problem or 'did not name its interpreter'}")
        interpreter = finished.output.strip()
    described = describe(host, interpreter, chosen_by)
    if not described:
        return unknown(f"{interpreter} is not a Python interpreter")
    return known(with_project(host, described), chosen_by)


def _version(host: Host, real: str, prefix: str, settings: dict[str, str]) -> str:
    """Return a version such as "3.11" or "3.13t", from the file's name, pyvenv.cfg or the lib folder."""
    name = posixpath.basename(real)
    if found := re.fullmatch(r"python(\d\.\d+t?)[dmu]*", name):
        return found[1]
    if not name.startswith(("python", "platform-python")):
        return ""
    if found := re.match(r"\d\.\d+", settings.get("version") or settings.get("version_info", "")):
        return found[0]
    libraries = (re.fullmatch(r"python(\d\.\d+t?)", entry) for entry in host.names(f"{prefix}/lib"))
    versions = [found[1] for found in libraries if found and found[0].startswith(name.removeprefix("platform-"))]
    return max(versions, key=lambda version: (len(version), version), default="")


def _site_folders(prefix: str, version: str) -> list[str]:
    """Return a prefix's site-packages folders: CPython's, with Debian's and Fedora's additions."""
    folders = [f"{prefix}/{lib}/python{version}/site-packages" for lib in ("lib64", "lib")]
    if prefix == "/usr":
        local = [f"/usr/local/lib/python{version}/dist-packages", *_site_folders("/usr/local", version)]
        return [*local, f"/usr/lib/python{'3' if version[0] == '3' else version}/dist-packages", *folders]
    return folders


def _user_site(host: Host, version: str) -> list[str]:
    base = host.variables.get("PYTHONUSERBASE") or (host.home and f"{host.home}/.local")
    if not base or host.variables.get("PYTHONNOUSERSITE"):
        return []
    return [host.absolute(f"{base}/lib/python{version}/site-packages")]


def _with_path_files(host: Host, folders: list[str]) -> tuple[str, ...]:
    """Return the folders that exist, each followed by those that its .pth files add."""
    found: dict[str, str] = {}
    for folder in folders:
        for line in [".", *_path_file_entries(host, folder)]:
            path = posixpath.normpath(posixpath.join(folder, line))
            if not host.files.is_folder(path):
                continue
            real = host.real(path)
            if real not in found or real == path:  # a venv's lib64 is a symlink to lib: keep the real name
                found[real] = path
    return tuple(found.values())


def _path_file_entries(host: Host, folder: str) -> list[str]:
    lines: list[str] = []
    for name in host.names(folder):
        if name.endswith(".pth"):
            lines += map(str.strip, host.text(f"{folder}/{name}").splitlines())
    return [line for line in lines if line and not line.startswith(("#", "import ", "import\t"))]


def _conda_tool(host: Host, prefix: str) -> str:
    """Return the tool that last changed a conda environment, or else one that is on PATH."""
    used = re.findall(r"^# cmd: \S*?(micromamba|mamba|conda)", host.text(f"{prefix}/conda-meta/history", 1 << 24), re.M)
    if used:
        return str(used[-1])
    return next((tool for tool in ("conda", "mamba", "micromamba") if any(host.programs_named(tool))), "conda")
