"""The installers' own records: which packages an environment holds, and which files are each one's."""

import base64
import csv
import json
import os
import re
from collections.abc import Iterable
from typing import Any

from cudafix.execution.environments.manifest import InstalledPackage
from cudafix.execution.environments.tree import Tree
from cudafix.model.requirements import normalised

# torch-2.4.1.dist-info, numpy-1.16.6-py2.7.egg-info, caffe.egg-info, apex-0.1-py3.8.egg
_METADATA = re.compile(r"(?P<name>.+?)(-(?P<version>\d[^-]*)(-.*)?)?\.(dist-info|egg-info|egg|egg-link)")
_CONDA_RECORD = re.compile(r"(?P<name>.+)-(?P<version>[^-]+)-[^-]+\.json")
# nn.pyc, nn.cpython-311.opt-1.pyc, nn.cpython-311-pytest-8.3.2.pyc, and nn.cpython-311.pyc.1403 while it is written
_BYTECODE = re.compile(r"(.+?)(\.(cpython-|pypy)\d.*)?\.py[co](\.\d+)?")


def installed_packages(tree: Tree, prefix: str, site_folders: Iterable[str]) -> list[InstalledPackage]:
    packages = []
    for folder in dict.fromkeys(map(tree.real_folder, site_folders)):
        for path in tree.children(folder):
            name = os.path.basename(path)
            found = _METADATA.fullmatch(name)
            if found and name[0].isalnum():  # pip renames what it is about to delete: ~orch-2.4.1.dist-info
                version = (found["version"] or "").replace("_", "+")
                packages.append(InstalledPackage("pip", normalised(found["name"]), version, path))
    for path in tree.children(os.path.join(prefix, "conda-meta")):
        found = _CONDA_RECORD.fullmatch(os.path.basename(path))
        if found:
            packages.append(InstalledPackage("conda", found["name"], found["version"], path))
    return packages


def recorded_files(tree: Tree, package: InstalledPackage) -> dict[str, str]:
    """Return the files that a package's record lists, each with its SHA-256 where the record gives one."""
    if package.manager == "conda":
        return _conda_files(tree, package.metadata)
    site_folder = os.path.dirname(package.metadata)
    files = {}
    for name, digest in read_record(tree.lines(os.path.join(package.metadata, "RECORD"))).items():
        files[tree.resolve(os.path.join(site_folder, name))] = digest
    for name in tree.lines(os.path.join(package.metadata, "installed-files.txt")):
        files[tree.resolve(os.path.join(package.metadata, name))] = ""
    return files


def unrecorded_files(tree: Tree, package: InstalledPackage) -> list[str]:
    """Return what an installer may also remove with a package: its metadata and, with no RECORD, its modules."""
    paths = [package.metadata, *tree.descendants(package.metadata)]
    if package.manager == "conda" or os.path.join(package.metadata, "RECORD") in paths:
        return paths
    site_folder = os.path.dirname(package.metadata)
    modules = {package.name.replace("-", "_"), *tree.lines(os.path.join(package.metadata, "top_level.txt"))}
    for path in tree.children(site_folder):
        if os.path.basename(path).partition(".")[0] in modules:
            paths += [path, *tree.descendants(path)]
    return paths


def read_record(lines: Iterable[str]) -> dict[str, str]:
    """Parse a RECORD file, whose lines look like `torch/nn.py,sha256=47DEQpj8...,120`."""
    digests = {}
    for line in lines:
        try:
            row = next(csv.reader([line]), [])
        except csv.Error:
            continue
        if row and row[0]:
            digests[row[0]] = _as_hex(row[1]) if len(row) > 1 else ""
    return digests


def read_json(tree: Tree, path: str) -> dict[str, Any]:
    """Return an empty object for a file that is missing or half written."""
    try:
        return dict(json.loads(tree.read(path)))
    except (ValueError, TypeError, RecursionError):
        return {}


def bytecode_of(tree: Tree, paths: Iterable[str]) -> list[str]:
    """Return the compiled files, of any Python version, that exist for the .py files among these."""
    modules: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".py"):
            folder, name = os.path.split(path)
            modules.setdefault(folder, set()).add(name.removesuffix(".py"))
    compiled = []
    for folder, names in modules.items():
        cache = os.path.join(folder, "__pycache__")
        candidates = tree.children(folder) if tree.is_folder(folder) else []  # Python 2 compiles beside the source
        candidates += tree.children(cache) if tree.is_folder(cache) else []
        for path in candidates:
            found = _BYTECODE.fullmatch(os.path.basename(path))
            if found and found[1] in names:
                compiled.append(path)
    return compiled


def _conda_files(tree: Tree, metadata: str) -> dict[str, str]:
    prefix = os.path.dirname(os.path.dirname(metadata))
    record = read_json(tree, metadata)
    digests = dict.fromkeys(record.get("files") or (), "")
    for row in (record.get("paths_data") or {}).get("paths") or ():
        if row.get("_path") in digests:
            digests[row["_path"]] = row.get("sha256_in_prefix") or ""
    return {tree.resolve(os.path.join(prefix, name)): digest for name, digest in digests.items()}


def _as_hex(digest: str) -> str:
    algorithm, _, encoded = digest.partition("=")
    if algorithm != "sha256" or not re.fullmatch(r"[\w-]{43}", encoded, re.ASCII):
        return ""
    return base64.urlsafe_b64decode(f"{encoded}=").hex()
