"""Ask `uv pip compile` one question, for any Python and platform. It installs nothing and runs no package's code."""

import datetime
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace
from uv import find_uv_bin

from cudafix.actions.pip_arguments import format_flags, location_lines, option_flags
from cudafix.execution.index_settings import IndexSettings
from cudafix.host import children
from cudafix.model.requirements import PipOptions, name_of, normalised
from cudafix.model.secrets import redact, secret_values
from cudafix.model.snapshot import Package
from cudafix.model.versions import numbers
from cudafix.planning.own_indexes import index_for
from cudafix.resolving.sources import Declared, GuardedPython
from cudafix.resolving.stand_ins import write_stand_ins
from cudafix.solver.target import Target

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SECONDS = 600
_MOST_SOURCE_PACKAGES = 40
_LONGEST_MESSAGE = 700
_GLIBC_MINORS = (17, 28, *range(31, 41))  # those for which uv names a platform
_STAND_INS = "installed-packages"
# These would choose PyTorch's build, the interpreter or the project in our place.
_UNWANTED = ("UV_TORCH_BACKEND", "UV_PYTHON", "UV_PROJECT", "UV_WORKING_DIR", "UV_NO_SOURCES", "UV_MANAGED_PYTHON")
_BREAKS_PYTHON = ("PYTHONHOME", "PYTHONPATH", "LD_PRELOAD")


class Query(Struct, frozen=True, kw_only=True):
    python: str
    requirements: tuple[str, ...]  # the earlier get to be newest
    constraints: tuple[str, ...] = ()
    indexes: dict[str, str] = {}  # the requirements that come from an index which serves nothing else
    without: tuple[str, ...] = ()  # packages to leave out, whoever requires them
    preferred: dict[str, str] = {}  # versions to keep where they fit
    installed: tuple[Package, ...] = ()  # these are to be had without an index
    date: str = ""  # nothing that was published after this day
    undated: tuple[str, ...] = ()  # but for these packages
    is_shallow: bool = False  # leave dependencies out


class Pin(NamedTuple):
    version: str
    source: str = ""  # the server or folder that has it; empty if it is installed
    has_wheel: bool = True
    published: str = ""  # the day, if the index tells


Resolution = dict[str, Pin]


class Unsolvable(Exception):
    """No set of packages meets a query. Another query may have one."""


class ResolverFailed(Exception):
    """uv could not answer, as when an index cannot be reached."""


class Resolver:
    def __init__(
        self, folder: Path, target: Target, settings: IndexSettings, options: PipOptions, own_indexes: Mapping[str, str]
    ) -> None:
        """`folder` is private and temporary, as the files in it may hold passwords."""
        self._own_indexes = own_indexes
        self._folder, self._target, self._settings, self._options = folder, target, settings, options
        self._python = GuardedPython(folder / "python")
        self._declared: set[Declared] = set()
        self._stand_ins: dict[tuple[str, ...], Path] = {}

    def resolve(self, query: Query) -> Resolution:
        """Return the packages that meet a query. Each source package that uv cannot read costs another attempt."""
        named = set(map(name_of, query.requirements)) & set(self._own_indexes)
        tied = {name: index_for(self._own_indexes[name], query.indexes.get(name, "")) for name in sorted(named)}
        query = replace(query, indexes=query.indexes | tied)
        for _ in range(_MOST_SOURCE_PACKAGES):
            result = children.run(self._command(query), seconds=_SECONDS, variables=self._variables())
            if not result.problem:
                return _read_lock(self._folder / "pylock.toml")
            stopped = self._python.stopped() | _failed_build(result.errors, self._python.stopped())
            if stopped <= self._declared:
                if "No solution found" in result.errors:
                    raise Unsolvable(self._message(result.errors))
                raise ResolverFailed(self._message(result.errors) or f"uv {result.problem}")
            self._declared |= stopped
        raise Unsolvable(f"It leads through more than {_MOST_SOURCE_PACKAGES} releases that have only source")

    def _command(self, query: Query) -> list[str]:
        """Write a query's files, and return the command that reads them."""
        folder, options = self._folder, self._options
        _write(folder / "pyproject.toml", _project_lines(query, self._declared))
        _write(folder / "pylock.toml", _lock_lines(query.preferred))
        _write(folder / "constraints.txt", [*location_lines(options), *options.constraints, *query.constraints])
        _write(folder / "excludes.txt", query.without)
        command = [find_uv_bin(), "pip", "compile", "pyproject.toml", "--directory", str(folder), "--quiet"]
        command += ["--output-file", "pylock.toml", "--no-header", "--color", "never"]
        command += ["--python", str(self._python.interpreter), "--no-build-isolation", "--no-python-downloads"]
        command += ["--python-version", _full_version(query.python), "--python-platform", _platform(self._target)]
        command += [*option_flags(options, "uv"), *format_flags(options)]
        command += ["--no-index"] if options.no_index else self._settings.uv_flags()
        for path in self._settings.constraint_files:
            command += ["--constraints", self._settings.seen_from_here(path)]
        command += ["--constraints", "constraints.txt"]
        if query.without:
            command += ["--excludes", "excludes.txt"]
        if query.installed:
            for link in (*self._variables().get("UV_FIND_LINKS", "").split(","), self._offered(query.installed)):
                command += ["--find-links", link] if link else []  # the flag takes the place of the variable
        if query.date:
            command += ["--exclude-newer", f"{query.date}T23:59:59Z"]
            command += [f"--exclude-newer-package={name}=false" for name in query.undated]
        if self._declared and (os.environ.get("UV_NO_CONFIG") or os.environ.get("UV_CONFIG_FILE")):
            command += ["--config-file", self._settings_file()]  # uv then takes no settings from the project
        if query.is_shallow:
            command.append("--no-deps")
        return command

    def _settings_file(self) -> str:
        """Write the user's own uv.toml, if a variable names one, with what the source packages declare."""
        named = os.environ.get("UV_CONFIG_FILE")
        own = [Path(named).read_text(encoding="utf-8")] if named else []
        _write(self._folder / "settings.toml", [*own, *_metadata_lines(self._declared, "dependency-metadata")])
        return "settings.toml"

    def _offered(self, packages: tuple[Package, ...]) -> str:
        names = tuple(package.name for package in packages)
        if names not in self._stand_ins:
            self._stand_ins[names] = self._folder / f"{_STAND_INS}-{len(self._stand_ins)}"
            write_stand_ins(packages, self._stand_ins[names])
        return str(self._stand_ins[names])

    def _variables(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if name not in (*_UNWANTED, *_BREAKS_PYTHON)}
        variables |= self._settings.uv_variables()
        if variables.get("UV_CONFIG_FILE"):  # uv runs in another folder
            variables["UV_CONFIG_FILE"] = os.path.abspath(variables["UV_CONFIG_FILE"])
        if self._options.index_url:  # only so does a file's index outrank uv's settings, as it does pip's
            variables["UV_DEFAULT_INDEX"] = self._options.index_url
        return variables | {"UV_NO_WRAP": "1"}

    def _message(self, errors: str) -> str:
        """Return uv's reason on one line, with no secret in it. A long derivation keeps its conclusion."""
        text = redact(errors, secret_values(self._variables()))
        text = re.sub(r"(?m)^\s*(warning:.*|error: (No solution found.*)?|cause: |hint: )", "", text)
        text = " ".join(text.replace("cudafix-request", "the request").split()).removesuffix(".")
        if len(text) > _LONGEST_MESSAGE:
            return "... " + text[-_LONGEST_MESSAGE:].partition(" ")[2]
        return text


def _failed_build(errors: str, stopped: set[Declared]) -> set[Declared]:
    """Return the package that uv could not build, if the guard found no metadata in it."""
    found = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", errors)
    if not found or "build backend returned an error" not in errors:
        return set()
    name, version = normalised(found[1]), found[2]
    is_known = any((declared.name, declared.version) == (name, version) for declared in stopped)
    return set() if is_known else {Declared(name, version, (), ())}


def _full_version(python: str) -> str:
    """Return a late patch release, since uv reads 3.10 as 3.10.0, which some packages rule out."""
    return f"{python}.99"


def _platform(target: Target) -> str:
    if target.os == "windows":
        return "x86_64-pc-windows-msvc"
    glibc = numbers(target.system.glibc)[1:2] or _GLIBC_MINORS[-1:]
    minor = max((minor for minor in _GLIBC_MINORS if minor <= glibc[0]), default=_GLIBC_MINORS[0])
    return f"{target.processor}-manylinux_2_{minor}"


def _quoted(value: str | Iterable[str]) -> str:
    """Return a string or a list of strings as TOML, which writes them as JSON does."""
    return json.dumps(value if isinstance(value, str) else list(value), ensure_ascii=False)


def _project_lines(query: Query, declared: set[Declared]) -> list[str]:
    lines = ["[project]", 'name = "cudafix-request"', 'version = "0"', f"dependencies = {_quoted(query.requirements)}"]
    addresses = list(dict.fromkeys(query.indexes.values()))
    lines.append("[tool.uv.sources]")
    for name, address in query.indexes.items():
        lines.append(f'{name} = {{index = "own-{addresses.index(address)}"}}')
    for number, address in enumerate(addresses):
        lines += ["[[tool.uv.index]]", f'name = "own-{number}"', f"url = {_quoted(address)}", "explicit = true"]
    return lines + _metadata_lines(declared, "tool.uv.dependency-metadata")


def _metadata_lines(declared: set[Declared], table: str) -> list[str]:
    lines = []
    for package in sorted(declared):
        lines += [f"[[{table}]]", f"name = {_quoted(package.name)}"]
        lines += [f"version = {_quoted(package.version)}", f"requires-dist = {_quoted(package.requires)}"]
        lines.append(f"provides-extra = {_quoted(package.extras)}")
    return lines


def _lock_lines(preferred: Mapping[str, str]) -> list[str]:
    """Return the lock file to start from: uv keeps the versions in its output file where it can."""
    lines = ['lock-version = "1.0"', 'created-by = "cudafix"']
    if not preferred:
        lines.append("packages = []")
    for name, version in preferred.items():
        lines += ["[[packages]]", f"name = {_quoted(name)}", f"version = {_quoted(version)}"]
    return lines


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", errors="replace")


def _read_lock(path: Path) -> Resolution:
    packages = tomllib.loads(path.read_text(encoding="utf-8")).get("packages", ())
    return {package["name"]: _pin_of(package) for package in packages if "version" in package}


def _pin_of(package: Mapping[str, Any]) -> Pin:
    wheels = package.get("wheels", [])
    files = [*wheels, *(package[key] for key in ("sdist", "archive", "vcs", "directory") if key in package)]
    places = [file.get("url") or file.get("path", "") for file in files] or [""]
    times = [file["upload-time"] for file in files if isinstance(file.get("upload-time"), datetime.datetime)]
    published = min(times).date().isoformat() if times else ""
    if any(_STAND_INS in place for place in places):
        return Pin(package["version"])
    address = urlsplit(package.get("index") or places[0])
    source = address.netloc.rpartition("@")[2] or os.path.dirname(address.path)
    return Pin(package["version"], source or "index", bool(wheels) or places[-1].endswith(".whl"), published)
