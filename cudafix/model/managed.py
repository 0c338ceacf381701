"""A project whose environment uv, Poetry or pixi keeps in step with a lock file."""

from typing import Literal

from msgspec import Struct

ProjectTool = Literal["uv", "poetry", "pixi"]

TOOL_TITLES: dict[ProjectTool, str] = {"uv": "uv", "poetry": "Poetry", "pixi": "pixi"}


class ManagedProject(Struct, frozen=True, kw_only=True):
    tool: ProjectTool
    folder: str
    manifest: str  # the path of its pyproject.toml or pixi.toml
    lock: str  # the path of its lock file
    environment: str = ""  # pixi's name for the judged environment
    own_packages: tuple[str, ...] = ()  # those installed from its folder, whose requirements are its manifests'
