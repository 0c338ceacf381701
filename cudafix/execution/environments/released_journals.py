"""Remove an environment that release 0.1.0 made. It listed no files, so only what installers' records prove goes."""

import os
import re

from cudafix.actions.environments import RemoveEnvironment
from cudafix.execution.environments.manifest import InstalledPackage
from cudafix.execution.environments.records import bytecode_of, installed_packages, recorded_files
from cudafix.execution.environments.rollback import Rollback, apply_rollback, describe_left
from cudafix.execution.environments.tree import Tree
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.requirements import normalised
from cudafix.model.wording import first_few

# What venv, uv and conda write without listing it in a record.
_SKELETON = re.compile(
    r"pyvenv\.cfg|lib64|\.gitignore|\.lock|CACHEDIR\.TAG|conda-meta/(history|created_at)"
    r"|(bin|Scripts)/(([aA]|dea)ctivate(_this)?(\.(csh|fish|ps1|bat|nu|py|xsh))?|pydoc\.bat)"
    r"|(bin|Scripts)/(py|\U0001d70b)thonw?[\d.t]*(\.exe)?"
    r"|[lL]ib/(python[\d.t]+/)?site-packages/_virtualenv\.(py|pth)"
)
_PROOF = re.compile(r"(RECORD|conda-meta.[^/\\]+\.json)$")
_COME_WITH_A_VENV = ("pip", "setuptools", "wheel")


def remove_environment(runner: CommandRunner, way: RemoveEnvironment) -> None:
    logged: set[str] = set(map(normalised, re.findall(r"[\w.-]+", runner.log_text())))
    with runner.tree(way.prefix) as tree:
        prefix = tree.real_folder(way.prefix)
        paths = list(tree.descendants(prefix))
        site_folders = [path for path in paths if os.path.basename(path) == "site-packages"]
        packages = installed_packages(tree, prefix, site_folders)
        later = sorted({package.name for package in packages if not _is_the_runs(package, way, logged)})
        if later:
            raise StepFailed(
                f"it has gained {first_few(later)} since, which would stop working. "
                "Uninstall that, or delete the folder"
            )
        rollback = Rollback(new_folders={prefix, *filter(tree.is_folder, paths)})
        rollback.remove = (_skeleton(tree, prefix, paths, way) | _proven(tree, packages)) & set(paths)
        rollback.remove -= rollback.new_folders
        rollback.remove.update(bytecode_of(tree, rollback.remove))
        # The proofs go last, so that an undo which is cut off can be run again.
        proofs = {path for path in rollback.remove if _PROOF.search(path)}
        apply_rollback(tree, Rollback(remove=rollback.remove - proofs))
        rollback.remove = proofs
        apply_rollback(tree, rollback)
        left = [path for path in tree.descendants(prefix) if not tree.is_folder(path)]
    if left:
        runner.remarks.append(describe_left(left))


def _is_the_runs(package: InstalledPackage, way: RemoveEnvironment, logged: set[str]) -> bool:
    name = os.path.basename(package.metadata)
    if name in way.foreign:
        return False
    if way.contents is not None:
        return name in way.contents
    # The run was killed before it listed its packages, but its log names each that it asked for.
    is_seed = package.name in _COME_WITH_A_VENV
    return is_seed or any(word == package.name or word.startswith(f"{package.name}-") for word in logged)


def _skeleton(tree: Tree, prefix: str, paths: list[str], way: RemoveEnvironment) -> set[str]:
    """Return the files that the tool which made the environment wrote, unless they are newer than the run's own."""
    entries = {}
    for path in paths:
        name = os.path.relpath(path, prefix).replace(os.sep, "/")
        entry = tree.entry(path) if _SKELETON.fullmatch(name) and name not in way.foreign else None
        if entry:
            entries[path] = entry
    latest = way.until_ns
    times = [entry.modified_ns for entry in entries.values() if entry.kind == "file"]
    if way.contents is None and os.path.join(prefix, "pyvenv.cfg") in entries:
        # After a kill `until_ns` is three hours ahead, but a venv is made within a minute.
        links = [os.lstat(tree.native(path)).st_mtime_ns for path, entry in entries.items() if entry.kind == "link"]
        latest = min(links or times) + 60 * 10**9
    return {path for path, entry in entries.items() if entry.modified_ns <= latest or entry.size == 0}


def _proven(tree: Tree, packages: list[InstalledPackage]) -> set[str]:
    """Return the files that are as a package's record lists them."""
    found = set()
    for package in packages:
        record = package.metadata if package.manager == "conda" else os.path.join(package.metadata, "RECORD")
        recorded = tree.entry(record)
        found.add(record)
        for path, digest in recorded_files(tree, package).items():
            entry = tree.entry(path)
            if not entry or not recorded:
                continue
            if entry.kind == "link" or path.endswith(".pyc"):
                found.add(path)
            elif entry.kind == "file" and digest:
                found.update([path] if tree.sha256(path) == digest else [])
            elif entry.modified_ns <= recorded.modified_ns:  # an installer writes the record last
                found.add(path)
    return found
