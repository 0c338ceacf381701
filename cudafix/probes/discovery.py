"""Find every Python environment and Jupyter kernel on a machine. Files are read, and nothing is run."""

import copy
import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from msgspec import Struct

from cudafix.host.machine import STANDARD_PATH, Host
from cudafix.loader.files import is_under
from cudafix.model import codec
from cudafix.model.errors import Unknown
from cudafix.model.snapshot import PythonEnvironment
from cudafix.probes.accounts import Account, all_accounts, own_account
from cudafix.probes.python import describe, interpreter_in
from cudafix.probes.searching import DEEPEST, Search, Unread

MOST_LISTED = 1000  # lines of one environments.txt, or kernels in one folder

# Where tools keep environments, out of sight of a search of the home folder.
_IN_A_HOME = (
    ".conda/envs",
    ".mamba/envs",
    ".virtualenvs",
    ".venvs",
    ".pyenv/versions",
    ".asdf/installs/python",
    ".local/pipx/venvs",
)
_IN_DATA = ("mamba", "pipx/venvs", "uv/tools", "virtualenvs", "pdm/venvs", "hatch/env/virtual", "mise/installs/python")
_IN_CACHE = ("pypoetry/virtualenvs", "rattler/cache/envs")
_NAMED_BY = (
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_ENVS_PATH",
    "CONDA_ENVS_DIRS",
    "MAMBA_ROOT_PREFIX",
    "WORKON_HOME",
    "PYENV_ROOT",
    "PIPX_HOME",
    "PIXI_HOME",
    "UV_TOOL_DIR",
    "POETRY_VIRTUALENVS_PATH",
    "POETRY_CACHE_DIR",
)
_SHARED = ("/opt", "/srv", "/usr/local", "/app", "/workspace", "/venv", "/.venv")
_SHARED_KERNELS = ("/usr/local/share/jupyter", "/usr/share/jupyter")


@dataclass
class Found:
    """An environment, as one user runs it."""

    python: PythonEnvironment
    user: str  # empty if it is nobody's in particular
    variables: dict[str, str]  # its user's environment variables
    has_own_shell: bool  # they are those of the shell that runs cudafix; otherwise a guess at a new login's
    kernel_variables: dict[str, str] = field(default_factory=dict)  # what a kernel.json adds, as written
    kernels: list[str] = field(default_factory=list)  # each kernel.json that starts it so


@dataclass
class Discovery:
    environments: list[Found]
    unread: list[Unread]
    is_of_everyone: bool


class _Kernel(Struct):
    argv: list[str]
    language: str = ""
    env: dict[str, str] | None = None


def discover(host: Host, *, everyone: bool | None = None) -> Discovery:
    """Find the environments. By default, other users' homes are searched only by root, or on a mounted system."""
    if everyone is None:
        everyone = not host.is_windows and (not host.live or os.geteuid() == 0)
    finder = _Finder(host, everyone=everyone)
    if host.is_windows:
        finder.search_windows()
    else:
        finder.search_linux()
    environments = sorted(finder.found.values(), key=lambda found: (found.user, found.python.prefix))
    return Discovery(environments, sorted(set(finder.unread)), everyone)


def host_with(host: Host, variables: dict[str, str]) -> Host:
    """Return a Host with other environment variables, which shares all that this one has read."""
    other = copy.copy(host)
    other.variables = variables
    return other


def with_kernel_variables(variables: dict[str, str], set_by_kernel: dict[str, str]) -> dict[str, str]:
    """Lay a kernel's variables over a login's, which they may refer to."""
    return variables | {name: _expanded(value, variables) for name, value in set_by_kernel.items()}


class _Finder:
    def __init__(self, host: Host, *, everyone: bool) -> None:
        self._host, self._search = host, Search(host)
        self._accounts = [] if host.is_windows else all_accounts(host)
        self._own = own_account(host, self._accounts)
        if self._own and self._own not in self._accounts:
            self._accounts.append(self._own)
        self._everyone = everyone
        self.found: dict[tuple[object, ...], Found] = {}
        self.unread = self._search.unread

    def search_linux(self) -> None:
        host = self._host
        users = [account for account in self._accounts if self._everyone or account == self._own]
        if self._everyone:
            self._names("/home")
        for account in users:
            self._search_home(account)
        named = [folder for variable in _NAMED_BY for folder in host.path_list(variable)]
        here = [] if host.working_folder == "/" else [host.working_folder]
        for start in (*named, *here, *_SHARED):
            self._add_below(start)
        for prefix in self._listed_by_conda("/etc/conda/environments.txt"):
            self._add_below(prefix, 0)
        self._add_system_pythons(users)

        for account in users:
            data = self._variables_of(account).get("XDG_DATA_HOME") or f"{account.home}/.local/share"
            self._add_kernels(f"{data}/jupyter", account)
        for folder in (*host.path_list("JUPYTER_PATH"), *host.path_list("JUPYTER_DATA_DIR"), *_SHARED_KERNELS):
            self._add_kernels(folder, None)
        for python in [found.python for found in self.found.values() if found.python.kind != "system"]:
            self._add_kernels(f"{python.prefix}/share/jupyter", None)

    def search_windows(self) -> None:
        from cudafix.host.windows.machine import WindowsHost
        from cudafix.probes.windows import python

        host = cast(WindowsHost, self._host)
        folders = [*host.path_list("VIRTUAL_ENV"), *host.path_list("CONDA_PREFIX"), *python.usual_places(host)]
        for folder in folders[:MOST_LISTED]:
            interpreter = python.interpreter_in(host, folder)
            if interpreter:
                self._add(interpreter, self._own)

    def _search_home(self, account: Account) -> None:
        home, variables = account.home, self._variables_of(account)
        try:
            if not self._host.files.names(home):
                return
        except Unknown as error:
            self.unread.append(Unread(home, error.reason))
            return
        data = variables.get("XDG_DATA_HOME") or f"{home}/.local/share"
        cache = variables.get("XDG_CACHE_HOME") or f"{home}/.cache"
        starts = [f"{home}/{name}" for name in _IN_A_HOME]
        starts += [f"{data}/{name}" for name in _IN_DATA]
        starts += [f"{cache}/{name}" for name in _IN_CACHE]
        for start in (*starts, *self._conda_folders(home), home):
            self._add_below(start, account=account)
        for prefix in self._listed_by_conda(f"{home}/.conda/environments.txt"):
            self._add_below(prefix, 0, account)

    def _listed_by_conda(self, path: str) -> list[str]:
        lines = [line.strip() for line in self._text(path).splitlines()]
        return self._at_most(path, [line.rstrip("/") for line in dict.fromkeys(lines) if line.startswith("/")])

    def _conda_folders(self, home: str) -> list[str]:
        """Return the envs_dirs of a user's .condarc."""
        path = f"{home}/.condarc"
        text = self._text(path)
        if "envs_dirs" not in text:
            return []
        import yaml

        try:
            listed = codec.convert(yaml.safe_load(text[: 1 << 16])["envs_dirs"] or [], list[str])
        except (yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError):
            self.unread.append(Unread(path, "its envs_dirs is not a list of folders"))
            return []
        names = {"HOME": home, "USER": posixpath.basename(home)}
        folders = [_expanded(home + each[1:] if each.startswith("~/") else each, names) for each in listed]
        return [folder for folder in folders if folder.startswith("/")][:20]

    def _add_below(self, start: str, levels: int = DEEPEST, account: Account | None = None) -> None:
        for prefix in self._search.below(start, levels):
            try:
                interpreter = self._interpreter_of(prefix)
            except Unknown as error:
                self.unread.append(Unread(prefix, error.reason))
                continue
            if interpreter:
                self._add(interpreter, self._user_of(prefix, account))

    def _interpreter_of(self, prefix: str) -> str:
        """Return an environment's interpreter, or "" for one of conda's that has no Python."""
        interpreter = interpreter_in(self._host, prefix)
        if interpreter:
            return interpreter
        end = self._host.files.trace(f"{prefix}/bin/python")
        if self._host.files.lstat(f"{prefix}/bin/python"):
            raise Unknown(prefix, f"its Python, {end.path}, is gone")
        if self._host.exists(f"{prefix}/pyvenv.cfg"):
            raise Unknown(prefix, "it has no bin/python")
        return ""

    def _add_system_pythons(self, users: list[Account]) -> None:
        """Add the system's Pythons, and each again for every user who has run `pip install --user` with it."""
        for folder in ("/usr/bin", "/usr/local/bin"):
            for name in self._host.names(folder):
                version = name.removeprefix("python")
                if not name.startswith("python") or not version.replace(".", "").isdecimal():
                    continue
                interpreter = f"{folder}/{name}"
                python = describe(self._host, interpreter, "")
                for account in users:
                    if python and self._host.exists(f"{account.home}/.local/lib/python{python.version}"):
                        self._add(interpreter, account)
                self._add(interpreter, None if self._everyone else self._own)

    def _add_kernels(self, folder: str, account: Account | None) -> None:
        for name in self._at_most(f"{folder}/kernels", list(self._names(f"{folder}/kernels"))):
            path = f"{folder}/kernels/{name}/kernel.json"
            text = self._text(path)
            if not text:
                continue
            try:
                kernel = codec.decode(text.encode(errors="replace"), _Kernel)
            except ValueError:
                self.unread.append(Unread(path, "it is not a valid kernel.json"))
                continue
            if kernel.argv and (kernel.language.lower().startswith("python") or "python" in kernel.argv[0]):
                self._add_kernel(path, kernel, account)

    def _add_kernel(self, path: str, kernel: _Kernel, account: Account | None) -> None:
        program = kernel.argv[0]
        if not posixpath.basename(program).startswith("python"):
            self.unread.append(Unread(path, f"only running {program} would tell which Python it starts"))
            return
        if not program.startswith("/"):  # ipykernel's own says just "python", and means the environment that holds it
            prefix = path.rpartition("/share/jupyter/")[0]
            program = interpreter_in(self._host, prefix) if prefix else ""
        if not program:
            self.unread.append(Unread(path, "its Python is whichever runs Jupyter"))
            return
        try:
            if not self._host.files.stat(program):
                raise Unknown(program, f"its Python, {program}, is gone")
        except Unknown as error:
            self.unread.append(Unread(path, error.reason))
            return
        user = account or self._user_of(posixpath.dirname(program), None)
        found = self._add(program, user, kernel.env)
        if found and path not in found.kernels:
            found.kernels.append(path)

    def _add(self, interpreter: str, user: Account | None, settings: dict[str, str] | None = None) -> Found | None:
        """Add an interpreter's environment, unless it is there with the same packages and kernel settings."""
        variables = self._variables_of(user)
        set_by_kernel = settings or {}
        host = host_with(self._host, with_kernel_variables(variables, set_by_kernel))
        try:
            python = _read_environment(host, interpreter)
        except Unknown as error:
            self.unread.append(Unread(interpreter, error.reason))
            return None
        folders = tuple(host.real(folder) for folder in python.site_folders)
        key = (host.real(python.prefix), python.version, folders, tuple(sorted(set_by_kernel.items())))
        found = Found(python, user.name if user else "", variables, self._is_own(user), set_by_kernel)
        return self.found.setdefault(key, found)

    def _user_of(self, path: str, searcher: Account | None) -> Account | None:
        """Return who runs an environment: whose home it is in, or who owns it, or whose settings name it."""
        if not self._everyone:
            return self._own
        homes = [account for account in self._accounts if is_under(path, account.home)]
        if homes:
            return max(homes, key=lambda account: len(account.home))
        with suppress(Unknown):
            entry = self._host.files.stat(path)
            for account in self._accounts:
                if entry and entry.uid and account.uid == entry.uid:
                    return account
        return searcher

    def _is_own(self, user: Account | None) -> bool:
        return user is None or user == self._own

    def _variables_of(self, user: Account | None) -> dict[str, str]:
        if user is None or self._is_own(user):
            return self._host.variables
        if not self._host.live:  # all of them were given with --env
            return self._host.variables | {"HOME": user.home}
        return {"PATH": STANDARD_PATH, "HOME": user.home}

    def _text(self, path: str) -> str:
        try:
            text = self._host.files.text(path) or ""
            if "\0" in text:
                raise Unknown(path, "it is not UTF-8 text, and may have been saved as UTF-16")
        except Unknown as error:
            self._note(path, error)
            return ""
        return text.removeprefix("\ufeff")

    def _names(self, folder: str) -> tuple[str, ...]:
        try:
            return self._host.files.names(folder)
        except Unknown as error:
            self._note(folder, error)
            return ()

    def _note(self, path: str, error: Unknown) -> None:
        if not any(is_under(path, each.path) and each.reason == error.reason for each in self.unread):
            self.unread.append(Unread(path, error.reason))

    def _at_most(self, path: str, listed: list[str]) -> list[str]:
        if len(listed) > MOST_LISTED:
            self.unread.append(Unread(path, f"only the first {MOST_LISTED} that it lists were read"))
        return listed[:MOST_LISTED]


def _read_environment(host: Host, interpreter: str) -> PythonEnvironment:
    """Describe an environment. Raises Unknown if its packages cannot be listed, lest it seem to have none."""
    if host.read(interpreter, 2) == b"#!":
        raise Unknown(interpreter, "it is a script, and only running it would tell which Python it starts")
    python = describe(host, interpreter, "--all")
    if not python:
        raise Unknown(interpreter, "it is not a Python interpreter")
    if not host.is_windows:
        host.files.text(f"{posixpath.dirname(posixpath.dirname(interpreter))}/pyvenv.cfg")
        host.files.names(f"{python.prefix}/conda-meta")
        host.files.names(f"{python.prefix}/lib/python{python.version}/site-packages")
    for folder in python.site_folders:
        host.files.names(folder)
    return python


def _expanded(text: str, variables: dict[str, str]) -> str:
    """Put in the value of each ${NAME}, as Jupyter and conda do. An unknown name stays."""
    from string import Template

    return Template(text).safe_substitute(variables)
