"""A project whose environment uv, Poetry or pixi keeps in step with a lock file."""

import re
from typing import Literal

from msgspec import Struct

from cudafix.model.requirements import normalised

ProjectTool = Literal["uv", "poetry", "pixi"]
# The versions of each Python package in a lock file. There may be several, for different platforms.
Locked = dict[str, set[str]]

TOOL_TITLES: dict[ProjectTool, str] = {"uv": "uv", "poetry": "Poetry", "pixi": "pixi"}


class ManagedProject(Struct, frozen=True, kw_only=True):
    tool: ProjectTool
    folder: str
    manifest: str  # the path of its pyproject.toml or pixi.toml
    lock: str  # the path of its lock file
    environment: str = ""  # pixi's name for the judged environment
    own_packages: tuple[str, ...] = ()  # those installed from its folder, whose requirements are its manifests'


def locked_versions(tool: ProjectTool, lock: str) -> Locked:
    """Read a lock file's text. The tools write it in a fixed layout, with each name just above its version."""
    entry = r'^\[\[package\]\]\r?\nname = "(.+)"\r?\n(?:version = "(.+)")?'
    if tool == "pixi":
        entry = r"^- pypi: .+\n  name: (\S+)\r?\n(?:  version: (\S+))?"
    versions: Locked = {}
    for name, version in re.findall(entry, lock, re.M):
        versions.setdefault(normalised(name), set()).add(version.strip("'\""))
    return versions
