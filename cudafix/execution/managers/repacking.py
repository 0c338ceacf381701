"""Make a .deb of an installed package, so that undo can bring back a version which no repository has any more."""

import os
import posixpath
import re
import shutil
from pathlib import Path

from cudafix.actions.base import outside
from cudafix.actions.runfile import BACKUPS
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed

_OF_THE_DATABASE = r"^(Status|Config-Version|Conffiles|Triggers-\w+):.*\n( .*\n)*"
# After a file that another package has moved aside comes "diverted by PACKAGE to: PATH".
_LISTED = r"^(/.*)(?:\n(?:diverted by \S+|locally diverted) to: (.*))?"


def repack(runner: CommandRunner, name: str, version: str) -> str:
    """Pack an installed package's files and scripts, and return the path of the .deb."""
    folder = runner.scratch()
    tree = Path(outside(runner.root, f"{folder}/package"))
    (tree / "DEBIAN").mkdir(parents=True)
    _copy_files(runner, name, tree)
    _copy_control_files(runner, name, tree)
    for path in (tree, tree / "DEBIAN"):
        path.chmod(0o755)
    package = f"{BACKUPS}/{name}_{version}.deb".replace(":", "_")
    runner.run(["install", "-d", "-m", "700", BACKUPS])
    runner.run(["dpkg-deb", "-Znone", "--root-owner-group", "--build", f"{folder}/package", package])
    shutil.rmtree(tree)
    return package


def _copy_files(runner: CommandRunner, name: str, tree: Path) -> None:
    files = runner.host().files
    listed = re.findall(_LISTED, _query(runner, "--listfiles", name), re.M)
    parents = {posixpath.dirname(path) for path, _ in listed}
    for path, diverted in listed:
        source, copy = outside(runner.root, files.resolve_parent(diverted or path)), tree / path.lstrip("/")
        if not os.path.lexists(source):  # such as documentation that dpkg is told to leave out
            continue
        # /lib is a folder to the package, and a symlink on the machine.
        if path in parents or (os.path.isdir(source) and not os.path.islink(source)):
            copy.mkdir(parents=True, exist_ok=True)
            copy.chmod(0o755)
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy, follow_symlinks=False)


def _copy_control_files(runner: CommandRunner, name: str, tree: Path) -> None:
    status = _query(runner, "--status", name)
    (tree / "DEBIAN/control").write_text(re.sub(_OF_THE_DATABASE, "", status, flags=re.M), encoding="utf-8")
    settings = re.findall(r"^ (/\S+) [0-9a-f]{32}$", status, re.M)
    present = [f"{path}\n" for path in settings if (tree / path.lstrip("/")).is_file()]
    (tree / "DEBIAN/conffiles").write_text("".join(present), encoding="utf-8")
    for path in _query(runner, "--control-path", name).splitlines():
        shutil.copy2(outside(runner.root, path), tree / "DEBIAN" / path.rpartition(".")[2])


def _query(runner: CommandRunner, question: str, name: str) -> str:
    if ":" not in name:  # alone, the name is ambiguous where the package is installed for two architectures
        native = f"{name}:{runner.capture(['dpkg', '--print-architecture']).output.strip()}"
        result = runner.capture(["dpkg-query", question, native])
        if not result.problem:
            return result.output
    result = runner.capture(["dpkg-query", question, name])
    if result.problem:
        raise StepFailed(f"{name} cannot be kept for undo: dpkg-query {result.problem}")
    return result.output
