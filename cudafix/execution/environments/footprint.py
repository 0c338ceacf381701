"""Which packages a step will remove and which files it will write, read from the packages that it downloaded."""

import os
import re
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cudafix.execution.environments.manifest import Incoming, InstalledPackage
from cudafix.execution.environments.records import read_json, read_record, recorded_files
from cudafix.execution.environments.tree import Tree
from cudafix.model.errors import StepFailed

GENERATED = Incoming()

_SCRIPT_FOLDERS = ("bin", "Scripts")
_GENERATED_METADATA = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")


class Scheme(NamedTuple):
    """Where an interpreter installs each part of a wheel, under the names that wheels use."""

    purelib: str
    platlib: str
    scripts: str
    data: str
    headers: str


@dataclass
class Footprint:
    home: str  # the folder that holds the originals' folder: the prefix, or a system Python's site-packages
    site_folders: list[str]
    python: str = ""
    manager: Literal["pip", "conda"] = "pip"
    names: set[str] = field(default_factory=set)  # of the packages that it adds, replaces or removes
    incoming: dict[str, Incoming] = field(default_factory=dict)
    edited: list[str] = field(default_factory=list)  # shared files that the installer rewrites in place
    scripts: str = ""  # the folder of commands
    needs_empty_folder: bool = False  # conda makes no environment in a folder that holds something
    keeps_everything: bool = False  # a project's tool decides for itself, and may change any package, pip's or conda's

    def covers(self, package: InstalledPackage) -> bool:
        """Whether the step may change a package."""
        return self.keeps_everything or (package.manager == self.manager and package.name in self.names)


def files_of_wheel(tree: Tree, wheel: str, scheme: Scheme) -> dict[str, Incoming]:
    """Return the files that installing a wheel writes."""
    try:
        with zipfile.ZipFile(tree.native(wheel)) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/")]
            metadata = next(name.partition("/")[0] for name in members if re.match(r"[^/]+\.dist-info/", name))
            texts = {
                name: archive.read(f"{metadata}/{name}").decode(errors="surrogateescape")
                for name in ("WHEEL", "RECORD", "entry_points.txt")
                if f"{metadata}/{name}" in members
            }
    except (zipfile.BadZipFile, StopIteration):
        raise StepFailed(f"{os.path.basename(wheel)} is damaged") from None
    is_pure = re.search(r"^Root-Is-Purelib: *true", texts.get("WHEEL", ""), re.I | re.M)
    site_folder = scheme.purelib if is_pure else scheme.platlib
    digests = read_record(texts.get("RECORD", "").splitlines())
    folders = scheme._replace(headers=os.path.join(scheme.headers, metadata.partition("-")[0]))._asdict()

    files = {}
    for member in members:
        incoming = Incoming(wheel, member, digests.get(member, ""))
        data = re.fullmatch(r"[^/]+\.data/([^/]+)/(.+)", member)
        if data and data[1] in folders:
            # The installer rewrites a script's first line.
            files[os.path.join(folders[data[1]], data[2])] = GENERATED if data[1] == "scripts" else incoming
        else:
            files[os.path.join(site_folder, member)] = incoming
    for name in _GENERATED_METADATA:
        files[os.path.join(site_folder, metadata, name)] = GENERATED
    return files | _scripts(scheme.scripts, _entry_points(texts.get("entry_points.txt", "").splitlines()))


def files_of_trial(tree: Tree, trial: str, prefix: str, scheme: Scheme | None = None) -> dict[str, Incoming]:
    """Return the files that a command will write in `prefix`, from a run of it in the throwaway prefix `trial`."""
    trial = tree.resolve(trial)
    paths = [path for path in tree.descendants(trial) if not path.endswith(".pyc")]
    digests = {}
    for record in (path for path in paths if path.endswith(f".dist-info{os.sep}RECORD")):
        site_folder = os.path.dirname(os.path.dirname(record))
        for name, digest in read_record(tree.lines(record)).items():
            digests[os.path.normpath(os.path.join(site_folder, name))] = digest

    files = {}
    for path in paths:
        parts = os.path.relpath(path, trial).split(os.sep)
        is_metadata = len(parts) > 1 and parts[-2].endswith(".dist-info") and parts[-1] in _GENERATED_METADATA
        names_its_prefix = parts[0] in (*_SCRIPT_FOLDERS, "pyvenv.cfg")
        incoming = GENERATED if is_metadata or names_its_prefix else Incoming(path, "", digests.get(path, ""))
        files[_destination(parts, prefix, scheme)] = incoming
        if parts[-1].endswith(".dist-info"):
            for name in _GENERATED_METADATA:
                files[_destination([*parts, name], prefix, scheme)] = GENERATED
    return files


def files_of_packages(tree: Tree, packages: Iterable[InstalledPackage], trial: str, prefix: str) -> dict[str, Incoming]:
    """Return what `files_of_trial` does, but only for some of the packages in `trial`."""
    every, trial = files_of_trial(tree, trial, prefix), tree.resolve(trial)

    def destination(path: str) -> str:
        return os.path.join(prefix, os.path.relpath(path, trial))

    files: dict[str, Incoming] = {}
    for package in packages:
        paths = [*recorded_files(tree, package), *tree.descendants(package.metadata)]
        files |= {path: every[path] for path in map(destination, paths) if path in every}
        if package.manager == "pip":
            files |= {destination(os.path.join(package.metadata, name)): GENERATED for name in _GENERATED_METADATA}
            continue
        files[destination(package.metadata)] = GENERATED
        rows = (read_json(tree, package.metadata).get("paths_data") or {}).get("paths") or ()
        files |= {os.path.join(prefix, row["_path"]): GENERATED for row in rows if row.get("prefix_placeholder")}
    return files


def files_of_conda_package(tree: Tree, unpacked: str, prefix: str, site_folder: str) -> dict[str, Incoming]:
    """Return the files that linking a package from conda's cache writes."""
    rows = read_json(tree, os.path.join(unpacked, "info", "paths.json")).get("paths")
    if rows is None:  # packages from before 2017
        with_prefix = "\n".join(tree.lines(os.path.join(unpacked, "info", "has_prefix")))
        names = tree.lines(os.path.join(unpacked, "info", "files"))
        rows = [{"_path": name, "prefix_placeholder": name in with_prefix} for name in names if name]
    noarch = read_json(tree, os.path.join(unpacked, "info", "link.json")).get("noarch") or {}
    scripts = os.path.join(prefix, "Scripts" if os.name == "nt" else "bin")
    moved = {"site-packages": site_folder, "python-scripts": scripts} if noarch.get("type") == "python" else {}

    files = {}
    for row in rows:
        top, _, rest = row["_path"].partition("/")
        path = os.path.join(moved[top], rest) if top in moved else os.path.join(prefix, row["_path"])
        if row.get("prefix_placeholder"):
            files[path] = GENERATED
        else:
            files[path] = Incoming(os.path.join(unpacked, row["_path"]), "", row.get("sha256") or "")
    files[os.path.join(prefix, "conda-meta", f"{os.path.basename(unpacked)}.json")] = GENERATED
    return files | _scripts(scripts, [each.partition("=")[0].strip() for each in noarch.get("entry_points") or ()])


def find_unpacked(tree: Tree, caches: Iterable[str], wanted: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Find packages in conda's caches. `wanted` has the solver's row for each folder name; the result is by package."""
    found: dict[str, str] = {}
    pending = list(caches)
    while pending:  # conda's cache is flat, and mamba's has a folder for each part of a channel's address
        for path in tree.children(pending.pop(0)):
            name = os.path.basename(path)
            if not tree.is_folder(path):
                continue
            if not tree.is_folder(os.path.join(path, "info")):
                pending.append(path)
            elif name in wanted and _is_copy_of(tree, path, wanted[name]):
                found.setdefault(wanted[name]["name"], path)
    return found


def _is_copy_of(tree: Tree, folder: str, row: Mapping[str, Any]) -> bool:
    """Two channels may each have a package of the same name, version and build."""
    record = read_json(tree, os.path.join(folder, "info", "repodata_record.json"))
    return not (row.get("md5") and record.get("md5")) or bool(row["md5"] == record["md5"])


def has_damaged_source(tree: Tree, files: Iterable[Incoming]) -> bool:
    """Return whether an unpacked package lacks a file, or has one that is not what its record says."""
    for incoming in files:
        if not incoming.source:
            continue
        source = tree.resolve(incoming.source)
        entry = tree.entry(source)
        if entry is None:
            return True
        if entry.kind == "file" and incoming.sha256 and tree.sha256(source) != incoming.sha256:
            return True
    return False


def _entry_points(lines: Iterable[str]) -> list[str]:
    """Return the names of the scripts in an entry_points.txt."""
    names, section = [], ""
    for line in map(str.strip, lines):
        if line.startswith("["):
            section = line
        elif "=" in line and section in ("[console_scripts]", "[gui_scripts]"):
            names.append(line.partition("=")[0].strip())
    return names


def _scripts(folder: str, names: Iterable[str]) -> dict[str, Incoming]:
    endings = (".exe", "-script.py") if os.name == "nt" else ("",)
    return {os.path.join(folder, name + ending): GENERATED for name in names for ending in endings}


def _destination(parts: list[str], prefix: str, scheme: Scheme | None) -> str:
    """A trial is laid out as a venv is, which a distribution's own Python may not be."""
    if scheme and "site-packages" in parts[:3]:
        return os.path.join(scheme.purelib, *parts[parts.index("site-packages") + 1 :])
    if scheme and parts[0] in _SCRIPT_FOLDERS:
        return os.path.join(scheme.scripts, *parts[1:])
    return os.path.join(prefix, *parts)
