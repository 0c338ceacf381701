"""Choose the file that says what a project's folder needs."""

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cudafix.projects.reading import Reading

# From the one that says most. A pyproject.toml comes late, since many hold only the settings of tools.
_CANDIDATES = (
    "uv.lock",
    "poetry.lock",
    "pylock.toml",
    "pixi.toml",
    "environment.yml",
    "environment.yaml",
    "conda.yaml",
    "conda.yml",
    "requirements.txt",
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
    "requirements.in",
    "Dockerfile",
    "Containerfile",
)
_OTHERS = ("requir*.txt", "env*.y*ml", "conda*.y*ml", "pylock.*.toml", "Dockerfile*", "*.Dockerfile")
_FOLDERS = ("requirements", "env", "envs")


def candidates_in(folder: str, names: Sequence[str]) -> list[str]:
    """Return the paths of the files that a project's packages are usually in, the likeliest first."""
    return [posixpath.normpath(f"{folder}/{name}") for name in _CANDIDATES if name in names]


def other_files_in(reading: Reading, folder: str, names: Sequence[str]) -> list[str]:
    """Return the files that list packages under names of the project's own, among which only its user can choose."""
    found = [name for name in names if name not in _CANDIDATES and any(fnmatchcase(name, each) for each in _OTHERS)]
    for inner in filter(names.__contains__, _FOLDERS):
        listed = reading.disk.names(f"{folder}/{inner}") or ()
        found += [f"{inner}/{name}" for name in listed if name.endswith((".txt", ".yml", ".yaml")) and name[0] != "_"]
    return [posixpath.normpath(f"{folder}/{name}") for name in found]
