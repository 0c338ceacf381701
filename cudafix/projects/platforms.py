"""Sets of the platforms and Pythons that can have CUDA, and the markers that stand for them.

A marker cannot be negated, and joining those along each path through a lock file's graph takes exponential space.
As sets of a few dozen environments, both are cheap.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName

from cudafix.model.errors import UsageError
from cudafix.model.requirements import normalised

_SYSTEMS = {
    ("linux", "x86_64"): 'sys_platform == "linux" and platform_machine == "x86_64"',
    ("linux", "aarch64"): 'sys_platform == "linux" and platform_machine == "aarch64"',
    ("win32", "AMD64"): 'sys_platform == "win32"',
}
MINORS = range(6, 17)  # of Python 3


class Platform(NamedTuple):
    system: str
    processor: str
    minor: int


Platforms = frozenset[Platform]
EVERYWHERE: Platforms = frozenset(Platform(*system, minor) for system in _SYSTEMS for minor in MINORS)

_ON_EXTRA = re.compile(
    r"""\bextra *(==|!=) *["']([^"']*)["']|["']([^"']*)["'] *(in|not in) +(?:extras|dependency_groups)\b"""
)


def without_extras(marker: str, chosen: Collection[str]) -> str:
    """Replace each comparison with an extra or a group by one that is as true, since several may be chosen."""
    names = set(map(normalised, chosen))

    def settled(found: re.Match[str]) -> str:
        is_chosen = normalised(found[2] or found[3] or "") in names
        return 'os_name != ""' if is_chosen == ((found[1] or found[4]) in ("==", "in")) else 'os_name == ""'

    return _ON_EXTRA.sub(settled, marker)


def platforms_of(marker: Marker | None, where: str) -> Platforms:
    """Return where a marker holds."""
    try:
        return _evaluated(str(marker)) if marker else EVERYWHERE
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        raise UsageError(f"{where} has a marker that cannot be evaluated.", "Correct it, or remove it.") from None


@lru_cache(maxsize=1024)
def _evaluated(text: str) -> Platforms:
    marker = Marker(text)
    return frozenset(platform for platform in EVERYWHERE if marker.evaluate(_variables(platform)))


def _variables(platform: Platform) -> dict[str, str]:
    on_windows = platform.system == "win32"
    return {
        "os_name": "nt" if on_windows else "posix",
        "sys_platform": platform.system,
        "platform_system": "Windows" if on_windows else "Linux",
        "platform_machine": platform.processor,
        "platform_release": "0",
        "platform_version": "",
        "platform_python_implementation": "CPython",
        "implementation_name": "cpython",
        "implementation_version": f"3.{platform.minor}.99",
        "python_full_version": f"3.{platform.minor}.99",
        "python_version": f"3.{platform.minor}",
    }


def marker_of(platforms: Platforms, among: Platforms = EVERYWHERE) -> str:
    """Return a marker that holds on `platforms`, which are not empty, and on no others of `among`."""
    possible = sorted({platform.minor for platform in among})
    by_pythons: dict[str, list[str]] = {}
    for system, marker in _SYSTEMS.items():
        minors = sorted(platform.minor for platform in platforms if platform[:2] == system)
        if minors:
            by_pythons.setdefault(_python_marker(minors, possible), []).append(marker)
    alternatives = []
    for pythons, systems in by_pythons.items():
        if len(systems) == len(_SYSTEMS):
            return pythons
        if systems == list(_SYSTEMS.values())[:2]:
            systems = ['sys_platform == "linux"']
        alternatives += [" and ".join(filter(None, (system, pythons))) for system in systems]
    return " or ".join(alternatives)


def _python_marker(minors: list[int], possible: Iterable[int]) -> str:
    others = [minor for minor in possible if minor not in minors]
    clauses = [f'python_version != "3.{minor}"' for minor in others if minors[0] < minor < minors[-1]]
    if others and others[0] < minors[0]:
        clauses.append(f'python_version >= "3.{minors[0]}"')
    if others and others[-1] > minors[-1]:
        clauses.append(f'python_version <= "3.{minors[-1]}"')
    return " and ".join(clauses)
