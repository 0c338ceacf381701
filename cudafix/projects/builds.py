"""Tell from a package's setup.py and pyproject.toml whether it builds against PyTorch. Neither is ever run."""

import re
from typing import Any

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement

from cudafix.model.requirements import normalised

_USES_TORCH = re.compile(r"^[ \t]*(from +|import +([\w.]+, *)*)torch\b", re.M)
_IMPORTED = re.compile(r"^[ \t]*(?:from|import) +(\w+)", re.M)
# What a setup.py commonly imports without declaring it.
_UNDECLARED = {
    "numpy": "numpy",
    "packaging": "packaging",
    "psutil": "psutil",
    "Cython": "cython",
    "pybind11": "pybind11",
}


class BuildSystem(Struct, frozen=True, kw_only=True):
    is_read: bool = True  # False for an archive, and for a repository that was not fetched
    needs_torch: bool = False
    requires: tuple[str, ...] = ()
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


def build_system(setup_py: str, pyproject: str) -> BuildSystem:
    """Return how a package is built. An absent file's text is empty."""
    table = _build_system_table(pyproject)
    requires = []
    for line in _strings(table.get("requires")):
        try:
            requires.append(Requirement(line))
        except InvalidRequirement:
            continue  # the build says so itself, if it matters
    declares_torch = any(normalised(each.name) == "torch" for each in requires)
    undeclared = [_UNDECLARED[module] for module in _IMPORTED.findall(setup_py) if module in _UNDECLARED]
    return BuildSystem(
        needs_torch=declares_torch or bool(_USES_TORCH.search(setup_py)),
        requires=tuple(dict.fromkeys([*map(str, requires), *undeclared])),
        backend=str(table.get("build-backend") or BuildSystem().backend),
        backend_path=tuple(_strings(table.get("backend-path"))),
    )


def _build_system_table(pyproject: str) -> dict[str, Any]:
    if "build-system" not in pyproject:
        return {}
    import tomlkit  # which is slow to import

    try:
        table = tomlkit.parse(pyproject).unwrap().get("build-system")
    except (ValueError, RecursionError):  # the installer names the mistake
        return {}
    return table if isinstance(table, dict) else {}


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
