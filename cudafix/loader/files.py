"""A view of one machine's files that resolves links inside that machine and remembers every answer.

With a source, a new question goes to the disk and its answer into the record. Without one the record is replayed, and a
question that it cannot answer raises Unknown. So whatever was judged live can be judged again from a snapshot.
"""

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol, TypeVar

from cudafix.loader.symbols import SymbolTable
from cudafix.model.errors import NOT_RECORDED, Unknown
from cudafix.model.files import CacheEntry, Elf, Entry, FileRecord, Linking
from cudafix.model.patterns import regex

T = TypeVar("T")

_WILDCARD = regex(r"[*?[]")
_MOST_LINKS = 40  # the kernel's limit
_FOLDER = Entry("folder", mode=0o755)


class Source(Protocol):
    """Answers about paths whose folders hold no links. Each method raises Unknown where it may not look."""

    def entry(self, path: str) -> Entry | None: ...
    def names(self, path: str) -> tuple[str, ...]: ...
    def elf(self, path: str) -> Elf: ...
    def text(self, path: str) -> str: ...
    def digest(self, path: str) -> str: ...
    def cache(self, path: str) -> tuple[CacheEntry, ...] | None: ...
    def symbols(self, path: str) -> SymbolTable: ...


class Trace(NamedTuple):
    """Where a path leads. With no `entry`, `path` is the first name that is missing."""

    path: str
    entry: Entry | None
    links: tuple[str, ...] = ()  # those followed on the way, in order
    loops: bool = False


class Files:
    def __init__(self, record: FileRecord, source: Source | None = None) -> None:
        self._record, self._source = record, source
        self._overlaid = FileRecord()
        self._traces: dict[str, Trace] = {}

    # -- questions that follow links

    def trace(self, path: str) -> Trace:
        if path not in self._traces:
            self._traces[path] = self._follow(path)
        return self._traces[path]

    def real(self, path: str) -> str | None:
        """Return the path with every symlink resolved, or None if nothing is there."""
        found = self.trace(path)
        return found.path if found.entry else None

    def stat(self, path: str) -> Entry | None:
        return self.trace(path).entry

    def is_file(self, path: str) -> bool:
        return self._is(path, "file")

    def is_folder(self, path: str) -> bool:
        return self._is(path, "folder")

    def names(self, folder: str) -> tuple[str, ...]:
        """List a folder, sorted. The list is empty if there is no such folder."""
        found = self.trace(folder)
        if not found.entry or found.entry.kind != "folder":
            return ()
        listed: tuple[str, ...] = ()
        if found.path not in self._overlaid.entries:
            listed = self._ask("names", self._record.listings, found.path, lambda source: source.names)
        changed = {path: entry for path, entry in self._overlaid.entries.items() if _parent(path) == found.path}
        if not changed:
            return listed
        added = {posixpath.basename(path) for path, entry in changed.items() if entry}
        removed = {posixpath.basename(path) for path, entry in changed.items() if not entry}
        return tuple(sorted({*listed, *added} - removed))

    def glob(self, pattern: str) -> list[str]:
        """Return the paths that match, in order. Folders that cannot be read are passed over, as the shell does."""
        paths = [""]
        for part in filter(None, pattern.split("/")):
            matches = []
            for folder in paths:
                with suppress(Unknown):
                    matches += [f"{folder}/{name}" for name in self._names_matching(folder, part)]
            paths = matches
        return paths

    def _names_matching(self, folder: str, pattern: str) -> list[str]:
        if has_wildcard(pattern):
            # Most names fail on the literal start, and then the pattern is never compiled.
            start = _WILDCARD.split(pattern, maxsplit=1)[0]
            names = [name for name in self.names(folder or "/") if name.startswith(start)]
            if pattern != f"{start}*":
                names = [name for name in names if fnmatchcase(name, pattern)]
            if pattern.startswith("."):
                return names
            return [name for name in names if not name.startswith(".")]
        if pattern == ".." or self.lstat(f"{folder}/{pattern}"):
            return [pattern]
        return []

    def elf(self, path: str) -> Elf | None:
        """Return what the loader reads of a file, or None if no regular file is there."""
        real = self._file(path)
        if not real:
            return None
        return self._ask("elf", self._record.elves, real, lambda source: source.elf)

    def text(self, path: str) -> str | None:
        """Return a file's text, or None if no regular file is there."""
        real = self._file(path)
        if not real:
            return None
        if real in self._overlaid.texts:
            return self._overlaid.texts[real]
        return self._ask("text", self._record.texts, real, lambda source: source.text)

    def cache(self, path: str) -> tuple[CacheEntry, ...] | None:
        """Return the entries of an ld.so.cache, or None if there is none that the loader would use."""
        real = self._file(path)
        if not real:
            return None
        if real in self._overlaid.caches:
            return self._overlaid.caches[real]
        return self._ask("cache", self._record.caches, real, lambda source: source.cache)

    def same_bytes(self, first: str, second: str) -> bool:
        """Tell whether two regular files have the same content. They are read only if their sizes agree."""
        one, other = self.trace(first), self.trace(second)
        if not one.entry or not other.entry:
            return False
        if one.entry.kind != "file" or other.entry.kind != "file" or one.entry.size != other.entry.size:
            return False
        return one.path == other.path or self._digest(one.path) == self._digest(other.path)

    # -- symbols, by a file's real path. A table is too large to record, so the Linker records what it concludes.

    def symbols(self, path: str) -> SymbolTable:
        return self._ask("symbols", {}, path, lambda source: source.symbols)

    def linkings(self, path: str) -> list[Linking]:
        """Return the record's own list of the outcomes of linking a file."""
        return self._record.linkings.setdefault(path, [])

    def definitions(self, path: str) -> dict[str, bool]:
        """Return the record's own table of whether a file defines each symbol."""
        return self._record.definitions.setdefault(path, {})

    # -- questions about the last name itself

    def resolve_parent(self, path: str) -> str:
        """Return the path with its folder resolved as far as it exists, and its last name kept."""
        folder, names = path.rstrip("/"), []
        while folder:
            folder, _, name = folder.rpartition("/")
            names.append(name)
            real = self.real(folder or "/")
            if real:
                return posixpath.join(real, *reversed(names))
        return "/"

    def lstat(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        found = self.trace(folder)
        if not found.entry or found.entry.kind != "folder":
            return None
        if name in ("", ".", ".."):
            return self.stat(path)
        return self._entry(posixpath.join(found.path, name))

    # -- what if

    def fork(self) -> "Files":
        """Return a view that can be told of changes which have not happened."""
        other = type(self)(self._record, self._source)
        overlaid = self._overlaid
        other._overlaid = FileRecord(dict(overlaid.entries), texts=dict(overlaid.texts), caches=dict(overlaid.caches))
        return other

    def overlay(self, path: str, entry: Entry | None) -> str:
        """Pretend that `entry` is at `path`, or with None that nothing is. Returns the path, resolved."""
        path = self.resolve_parent(path)
        if entry and not self.stat(_parent(path)):
            self.overlay(_parent(path), _FOLDER)
        self._overlaid.entries[path] = entry
        self._traces.clear()
        return path

    def overlay_text(self, path: str, text: str) -> None:
        self._overlaid.texts[self.overlay(path, Entry("file", len(text), 0o644))] = text

    def overlay_cache(self, path: str, entries: tuple[CacheEntry, ...]) -> None:
        self._overlaid.caches[self.overlay(path, Entry("file", mode=0o644))] = entries

    # -- internals

    def _follow(self, path: str) -> Trace:
        folder, _, name = path.rpartition("/")  # most paths share their folder with an earlier one
        if folder not in self._traces:
            self._traces[folder] = self._walk(folder)
        return self._walk(name, self._traces[folder])

    def _walk(self, path: str, start: Trace | None = None) -> Trace:
        """Resolve a path one name at a time, as the kernel does."""
        at = start or Trace("/", self._entry("/"))
        for name in path.split("/"):
            if not at.entry:
                return at
            if at.entry.kind != "folder":
                return at._replace(path=posixpath.join(at.path, name), entry=None)
            if name in ("", "."):
                continue
            here = _parent(at.path) if name == ".." else f"{at.path.rstrip('/')}/{name}"
            entry = self._entry(here)
            if not entry or entry.kind != "link":
                at = Trace(here, entry, at.links)
            elif len(at.links) >= _MOST_LINKS:
                return Trace(here, None, at.links, loops=True)
            else:
                folder = Trace("/", self._entry("/")) if entry.target.startswith("/") else at
                at = self._walk(entry.target, folder._replace(links=(*at.links, here)))
        return at

    def _entry(self, path: str) -> Entry | None:
        if path in self._overlaid.entries:
            return self._overlaid.entries[path]
        if path in self._record.entries:
            return self._record.entries[path]
        folder = _parent(path)
        listing = self._record.listings.get(folder)
        if folder in self._overlaid.entries:
            return None
        if not self._source and path != "/" and listing is not None and posixpath.basename(path) not in listing:
            return None
        return self._ask("entry", self._record.entries, path, lambda source: source.entry)

    def _digest(self, path: str) -> str:
        return self._ask("digest", self._record.digests, path, lambda source: source.digest)

    def _ask(self, question: str, answers: dict[str, T], path: str, how: Callable[[Source], Callable[[str], T]]) -> T:
        """Answer from the record, or else from the source, and then record that answer or its failure."""
        if path not in answers:
            key = f"{question} {path}"
            if key in self._record.unreadable or not self._source:
                raise Unknown(path, self._record.unreadable.get(key, NOT_RECORDED))
            try:
                answers[path] = how(self._source)(path)
            except Unknown as error:
                self._record.unreadable[key] = error.reason
                raise
        return answers[path]

    def _file(self, path: str) -> str:
        found = self.trace(path)
        return found.path if found.entry and found.entry.kind == "file" else ""

    def _is(self, path: str, kind: str) -> bool:
        """Tell whether a path leads to that kind of entry. False where we may not look: we could not use it."""
        try:
            entry = self.stat(path)
        except Unknown as error:
            if error.denied:
                return False
            raise
        return entry is not None and entry.kind == kind


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def unmounted(files: Files, mount_points: Iterable[str], lost: str) -> str:
    """Return the empty mount point that a missing path lies in, or "" if the path is simply gone."""
    candidates = list(mount_points)
    if lost.startswith(("/mnt/", "/media/", "/net/", "/nfs/")):
        candidates.append("/".join(lost.split("/")[:3]))
    for mount in candidates:
        if mount != "/" and is_under(lost, mount) and not files.names(mount):
            return mount
    return ""
