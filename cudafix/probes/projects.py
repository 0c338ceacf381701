"""Find the uv, Poetry or pixi project around a folder, and its environments. Only files are read."""

import ntpath
import os
import posixpath
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from cudafix.host.machine import Host
from cudafix.model import codec
from cudafix.model.errors import Unknown
from cudafix.model.managed import ManagedProject, ProjectTool
from cudafix.model.requirements import normalised
from cudafix.model.snapshot import PythonEnvironment

# Each tool's manifests, in the order in which it looks for them.
_MANIFESTS: dict[ProjectTool, tuple[str, ...]] = {
    "uv": ("pyproject.toml",),
    "poetry": ("pyproject.toml",),
    "pixi": ("pixi.toml", "pyproject.toml"),
}


def activation_variables(host: Host) -> list[str]:
    """Return the variables that name an environment which the user has activated.

    conda activates its base in every shell, so in a project that has an environment, that is no choice.
    """
    names = [name for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if host.variables.get(name)]
    is_base = host.variables.get("CONDA_DEFAULT_ENV") == "base"
    if is_base and any(host.exists(prefix) for prefix, _ in project_environments(host)):
        return [name for name in names if name != "CONDA_PREFIX"]
    return names


def project_environments(host: Host) -> Iterator[tuple[str, str]]:
    """Yield where the working folder's project may keep its environment, each with the lock file's name."""
    for project in _projects_around(host, host.working_folder):
        if _is_trusted(host, project):
            for prefix in _prefixes(host, project):
                yield prefix, f"{project.tool}.lock"


def with_project(host: Host, python: PythonEnvironment) -> PythonEnvironment:
    """Return the environment with the project that manages it, if one does."""
    if python.kind == "conda":
        project = _pixi_project(host, python.prefix)
    else:
        project = _venv_project(host, python) if python.kind in ("venv", "uv") else None
    if not project:
        return python
    return replace(python, project=replace(project, own_packages=_own_packages(host, python, project)))


def _venv_project(host: Host, python: PythonEnvironment) -> ManagedProject | None:
    paths, real_prefix = _paths(host), host.real(python.prefix)
    owners = []
    for project in (*_projects_in(host, paths.dirname(python.prefix)), *_projects_around(host, host.working_folder)):
        if real_prefix in map(host.real, _prefixes(host, project)):
            owners.append(project)
    # A project that moved from one tool to the other may have kept both lock files.
    maker = "uv" if python.kind == "uv" else "poetry"
    owners.sort(key=lambda project: project.tool != maker)
    return owners[0] if owners else None


def _own_packages(host: Host, python: PythonEnvironment, project: ManagedProject) -> tuple[str, ...]:
    """Return the editable installs of the project itself, and of its workspace's members."""
    paths = _paths(host)
    home = paths.normcase(host.real(project.folder)).replace("\\", "/").strip("/") + "/"
    names = []
    for folder in python.site_folders:
        for name in (name for name in host.names(folder) if name.endswith(".dist-info")):
            try:
                origin = codec.decode(host.read(paths.join(folder, name, "direct_url.json")), dict[str, Any])
            except ValueError:
                continue
            source = paths.normcase(unquote(str(origin.get("url"))).removeprefix("file://")).replace("\\", "/")
            if _setting(origin, "dir_info", "editable") and f"{source.strip('/')}/".startswith(home):
                names.append(normalised(name.partition("-")[0]))
    return tuple(names)


def _paths(host: Host) -> ModuleType:
    return ntpath if host.is_windows else posixpath


def _projects_in(host: Host, folder: str) -> list[ManagedProject]:
    join = _paths(host).join
    projects = []
    for tool, names in _MANIFESTS.items():
        lock = join(folder, f"{tool}.lock")
        if not host.exists(lock):
            continue
        manifests = [join(folder, name) for name in names if host.exists(join(folder, name))]
        if manifests:
            projects.append(ManagedProject(tool=tool, folder=folder, manifest=manifests[0], lock=lock))
    return projects


def _projects_around(host: Host, folder: str) -> list[ManagedProject]:
    """Return the projects of the nearest folder, from this one up, that has a lock file."""
    paths = _paths(host)
    is_in_other_project = False
    while True:
        projects = _projects_in(host, folder)
        if projects and is_in_other_project:
            return [project for project in projects if _has_members(host, project)]
        if projects or folder == paths.dirname(folder):
            return projects
        is_in_other_project = is_in_other_project or host.exists(paths.join(folder, "pyproject.toml"))
        folder = paths.dirname(folder)


def _has_members(host: Host, project: ManagedProject) -> bool:
    """Whether a pyproject.toml below the project may belong to it."""
    if project.tool == "uv":
        return bool(_setting(_toml(host, project.manifest), "tool", "uv", "workspace"))
    return project.tool == "pixi"


def _is_trusted(host: Host, project: ManagedProject) -> bool:
    """Refuse a stranger's project in a shared folder above, such as /tmp. In their own folder, the user chose it."""
    if host.is_windows:
        return True
    trusted = {0, os.geteuid(), _owner(host, host.working_folder)}
    sudo_user = host.variables.get("SUDO_UID", "")
    if sudo_user.isdecimal():
        trusted.add(int(sudo_user))
    return {_owner(host, project.manifest), _owner(host, project.lock)} <= trusted


def _owner(host: Host, path: str) -> int | None:
    try:
        entry = host.files.lstat(path)
    except Unknown:
        return None
    return entry.uid if entry else None


def _prefixes(host: Host, project: ManagedProject) -> list[str]:
    """Return the folders in which a project's tool may keep an environment, likeliest first."""
    paths = _paths(host)
    if project.tool == "uv":
        return [paths.normpath(paths.join(project.folder, host.variables.get("UV_PROJECT_ENVIRONMENT") or ".venv"))]
    if project.tool == "poetry":
        return _poetry_prefixes(host, project)
    parent = paths.join(project.folder, ".pixi", "envs")
    names = sorted(host.names(parent), key=lambda name: (name != "default", name))
    return [paths.join(parent, name) for name in names]


def _pixi_project(host: Host, prefix: str) -> ManagedProject | None:
    """Return the project of a pixi environment. One that is kept outside its project names the manifest."""
    paths = _paths(host)
    parent, name = paths.split(prefix)
    folders = []
    if paths.basename(parent) == "envs" and paths.basename(paths.dirname(parent)) == ".pixi":
        folders.append(paths.dirname(paths.dirname(parent)))
    else:
        try:
            record = codec.decode(host.read(paths.join(prefix, "conda-meta", "pixi")), dict[str, object])
        except ValueError:
            return None
        folders.append(paths.dirname(str(record.get("manifest_path", ""))))
    for folder in filter(paths.isabs, folders):
        for project in _projects_in(host, folder):
            if project.tool == "pixi":
                return replace(project, environment=name)
    return None


def _poetry_prefixes(host: Host, project: ManagedProject) -> list[str]:
    paths = _paths(host)
    home = _home_of(host, project)
    cache, configuration = _poetry_folders(host, home)
    files = [
        _toml(host, paths.join(project.folder, "poetry.toml")),
        _toml(host, paths.join(configuration, "config.toml")),
    ]

    def setting(*keys: str) -> str:
        variable = "_".join(["POETRY", *keys]).upper().replace("-", "_")
        values = [host.variables.get(variable), *(_setting(file, *keys) for file in files)]
        return next((str(value) for value in values if value is not None), "")

    parent = setting("virtualenvs", "path") or paths.join("{cache-dir}", "virtualenvs")
    parent = parent.replace("{cache-dir}", setting("cache-dir") or cache)
    if parent.startswith("~"):
        parent = home + parent[1:]
    cached = _cached_by_poetry(host, project, paths.join(project.folder, parent))
    if setting("virtualenvs", "in-project").lower() in ("false", "0"):
        return cached
    return [paths.join(project.folder, ".venv"), *cached]


def _poetry_folders(host: Host, home: str) -> tuple[str, str]:
    """Return Poetry's usual cache folder, and the folder of its settings."""
    variables = host.variables
    if host.is_windows:
        cache = ntpath.join(variables.get("LOCALAPPDATA", ""), "pypoetry", "Cache")
        configuration = ntpath.join(variables.get("APPDATA", ""), "pypoetry")
    else:
        cache = posixpath.join(variables.get("XDG_CACHE_HOME") or f"{home}/.cache", "pypoetry")
        configuration = posixpath.join(variables.get("XDG_CONFIG_HOME") or f"{home}/.config", "pypoetry")
    return cache, variables.get("POETRY_CONFIG_DIR") or configuration


def _cached_by_poetry(host: Host, project: ManagedProject, parent: str) -> list[str]:
    """Return a project's environments in Poetry's cache: the one of `poetry env use` first, then the newest Python's.

    Each is called NAME-HASH-pyX.Y, with a hash of the project's folder.
    """
    import base64
    import hashlib

    paths = _paths(host)
    digest = hashlib.sha256(os.fsencode(paths.normcase(host.real(project.folder)))).digest()
    pattern = re.compile(rf"(.*-{base64.urlsafe_b64encode(digest).decode()[:8]})-py(3\.(\d+))")
    matches = [found for found in map(pattern.fullmatch, host.names(parent)) if found]
    chosen = _toml(host, paths.join(parent, "envs.toml")) if len(matches) > 1 else {}
    matches.sort(key=lambda found: (_setting(chosen, found[1], "minor") != found[2], -int(found[3])))
    return [paths.join(parent, found[0]) for found in matches]


def _home_of(host: Host, project: ManagedProject) -> str:
    """Return the home folder that holds Poetry's files. For root in someone's project, it is theirs."""
    owner = None if host.is_windows or os.geteuid() else _owner(host, project.manifest)
    listed = re.search(rf"^[^:\n]*:[^:\n]*:{owner}:\d+:[^:\n]*:([^:\n]+)", host.text("/etc/passwd"), re.M)
    return listed[1] if owner and listed else host.home


def _toml(host: Host, path: str) -> dict[str, Any]:
    """Return a TOML file's content. A damaged one counts as empty: its own tool reports that."""
    text = host.text(path)
    if not text:
        return {}
    import tomlkit

    try:
        return tomlkit.parse(text).unwrap()
    except (tomlkit.exceptions.TOMLKitError, ValueError, RecursionError):
        return {}


def _setting(table: object, *keys: str) -> object:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
