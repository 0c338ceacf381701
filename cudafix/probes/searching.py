"""Search folders for Python environments, at a bounded cost."""

import os
import posixpath
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cudafix.host.machine import Host
from cudafix.loader.files import is_under
from cudafix.model.errors import Unknown

DEEPEST = 4  # ~/work/team/project/.venv
MOST_FOLDERS = 5000  # below one starting folder
MOST_ENTRIES = 5000  # a folder with more holds data

_MARKERS = ("pyvenv.cfg", "conda-meta")
_PASSED_OVER = {".git", "__pycache__", "node_modules", "site-packages", "dist-packages", "lost+found"}
_PARTS_OF_A_PREFIX = {"bin", "include", "lib", "lib64", "man", "pkgs", "sbin", "share", "targets"}
_OF_THE_KERNEL = ("/proc", "/sys", "/dev")


class Unread(NamedTuple):
    """A place that is or may hold an environment, and could not be read."""

    path: str
    reason: str


class _Listing(NamedTuple):
    folders: list[str]
    links: list[str]
    has_marker: bool
    is_whole: bool


def _list(path: str) -> _Listing:
    """List a folder. Its entries tell their kinds, so none of them is asked."""
    with os.scandir(path) as scan:
        entries = list(islice(scan, MOST_ENTRIES + 1))
    return _Listing(
        folders=sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False)),
        links=sorted(entry.name for entry in entries if entry.is_symlink()),
        has_marker=any(entry.name in _MARKERS for entry in entries),
        is_whole=len(entries) <= MOST_ENTRIES,
    )


class Search:
    """Walks folders breadth first, and keeps in `unread` those that it could not search."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._searched: dict[str, int] = {}  # a real path, and how many levels were searched below it
        self.unread: list[Unread] = []

    def below(self, start: str, levels: int = DEEPEST) -> Iterator[str]:
        """Yield the folders at or below `start` that look like environments."""
        queue = deque([(start, levels)])
        for _ in range(MOST_FOLDERS):
            if not queue:
                return
            folder, left = queue.popleft()
            try:
                listing = self._listing(folder, left)
            except Unknown as error:
                self.unread.append(Unread(folder, error.reason))
                continue
            if not listing:
                continue
            is_start = folder == start
            if is_start and not listing.is_whole:
                self.unread.append(Unread(folder, f"only {MOST_ENTRIES} of its entries were searched"))
            if self._is_environment(folder, listing):
                yield folder
                if "envs" in listing.folders + listing.links:  # conda's base, or a version of pyenv's
                    queue.appendleft((f"{folder}/envs", 1))
                if not is_start:
                    continue
            if left and (listing.is_whole or is_start):
                queue.extend(islice(_children(folder, listing, left, is_start=is_start), MOST_FOLDERS + 1 - len(queue)))
        if queue:
            self.unread.append(Unread(start, f"the search stopped after {MOST_FOLDERS} of its folders"))

    def _listing(self, folder: str, levels: int) -> _Listing | None:
        found = self._host.files.trace(folder)
        if not found.entry or found.entry.kind != "folder" or self._searched.get(found.path, -1) >= levels:
            return None
        if any(is_under(found.path, top) for top in _OF_THE_KERNEL) and not is_under(found.path, "/dev/shm"):
            return None
        self._searched[found.path] = levels
        return self._host.disk.call(_list, found.path)

    def _is_environment(self, folder: str, listing: _Listing) -> bool:
        if listing.has_marker:
            return True
        if "bin" not in listing.folders or "lib" not in listing.folders:
            return False
        return any(self._host.exists(f"{folder}/bin/{name}") for name in ("python", "python3"))


def _children(folder: str, listing: _Listing, left: int, *, is_start: bool) -> Iterator[tuple[str, int]]:
    """Yield the folders to look at next, each with the levels to search below it."""
    is_prefix = "bin" in listing.folders + listing.links and "lib" in listing.folders + listing.links
    links = set(listing.links)
    for name in listing.folders + listing.links:
        path = posixpath.join(folder, name)
        if name in _PASSED_OVER or (is_prefix and name in _PARTS_OF_A_PREFIX):
            continue
        if name == ".pixi":
            yield f"{path}/envs", 1
        elif name.startswith(".") or (name in links and not is_start):  # it may be an environment itself
            yield path, 0
        else:
            yield path, left - 1
