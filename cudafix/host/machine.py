"""The machine being inspected: this one, or a system mounted under a folder."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeVar

from cudafix.host.disk import LONGEST_TEXT, Disk, names_if_any
from cudafix.host.portable import WINDOWS
from cudafix.loader.files import Files, Source
from cudafix.model.errors import NO_ANSWER, Unknown, UsageError
from cudafix.model.files import FileRecord

T = TypeVar("T")

_SMALL_FILE = 1 << 16
STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def require_answer(path: str) -> None:
    """Raise UsageError if a path that the user named leads into a dead mount. Other troubles are the caller's."""
    if WINDOWS:
        return
    host = Host()
    host.read(posixpath.join(host.working_folder, path), 1)
    if host.unanswered:
        raise no_answer_error(host.unanswered[0])


def no_answer_error(path: str) -> UsageError:
    return UsageError(f"{path} cannot be read: {NO_ANSWER}.", "Bring that mount back, or unmount it with `umount -l`.")


def checked_root(root: str) -> str:
    """Return the folder that --root names, resolved."""
    if WINDOWS:
        if root != "/":
            raise UsageError("--root is for a mounted Linux system.", "Run cudafix on Linux, or inside WSL, for that.")
        return root
    if root == "/":
        return root
    require_answer(root)
    if not os.path.isdir(root):
        raise UsageError(f"--root {root} is not a folder.", "Give the folder where that system is mounted or unpacked.")
    return os.path.realpath(root)


class _ProbedFiles(Files):
    """Files that let a search go on past a dead mount, and list each path that gave no answer."""

    def __init__(self, record: FileRecord, source: Source | None = None) -> None:
        super().__init__(record, source)
        self.unanswered: list[str] = []

    def _ask(self, question: str, answers: dict[str, T], path: str, how: Callable[[Source], Callable[[str], T]]) -> T:
        try:
            return super()._ask(question, answers, path, how)
        except Unknown as error:
            if error.timed_out:
                self.unanswered.append(path)
            raise

    def _is(self, path: str, kind: str) -> bool:
        try:
            return super()._is(path, kind)
        except Unknown as error:
            if error.timed_out:
                return False
            raise


class Host:
    """What probes read through. Nothing that they read here enters the snapshot unless they put it there.

    To a probe, a path on a dead mount looks absent. So each such path is added to `unanswered`, and whoever runs the
    probe must not trust its result if that list has grown.
    """

    is_windows = False

    def __init__(self, root: str = "/", overrides: Mapping[str, str] | None = None) -> None:
        self.root = checked_root(root)
        self.live = self.root == "/"
        self.disk = Disk(self.root)
        files = _ProbedFiles(FileRecord(), self.disk)
        self.files: Files = files
        self.unanswered = files.unanswered
        self.cut_short: list[str] = []
        self.variables = dict(os.environ) if self.live else {"PATH": STANDARD_PATH}
        self.variables.update(overrides or {})
        self.working_folder = "/"
        if self.live:
            with suppress(OSError):  # it may have been deleted
                self.working_folder = os.getcwd()

    @property
    def home(self) -> str:
        return self.variables.get("HOME", "").rstrip("/")

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.working_folder, path))

    def meant_by(self, asked: str) -> str:
        """Return the path that the user means. A bare name that is not in the working folder is sought on PATH."""
        path = self.absolute(asked)
        if self._is_bare(asked) and not self.exists(path):
            return next(self.programs_named(asked), path)
        return path

    def _is_bare(self, name: str) -> bool:
        return "/" not in name

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        """Open a file for reading. Raises Unknown if it is not a regular file that we may read."""
        found = self.files.trace(path)
        if not found.entry or found.entry.kind != "file":
            raise Unknown(path, "no such file")
        try:
            with self.disk.open(found.path) as file:
                yield file
        except Unknown as error:
            if error.timed_out:
                self.unanswered.append(found.path)
            raise

    def read(self, path: str, limit: int | None = None) -> bytes:
        """Return a file's content, or nothing if it is absent or unreadable. Where that differs, ask `files`.

        With a `limit`, only so many bytes are wanted. Without one, a file that is too long to be read to its end is
        added to `cut_short`.
        """
        try:
            with self.open(path) as file:
                if limit is not None:
                    return _read_up_to(file, limit)
                content = _read_up_to(file, LONGEST_TEXT + 1)
        except Unknown:
            return b""
        if len(content) > LONGEST_TEXT:
            self.cut_short.append(path)
        return content[:LONGEST_TEXT]

    def text(self, path: str, limit: int | None = None) -> str:
        """Return what `read` does, decoded as paths are, so that a path in it still names its file."""
        return self.read(path, limit).decode(errors="surrogateescape").removeprefix("\ufeff")

    def names(self, folder: str) -> tuple[str, ...]:
        try:
            return self.files.names(folder)
        except Unknown:
            return ()

    def unrecorded_names(self, folder: str) -> set[str] | None:
        """List one of hundreds of folders, quickly and past `files`. None if it cannot be read."""
        try:
            if self.live and not self.is_windows:  # no symlink leads out of "/", so the path need not be resolved
                return set(self.disk.call(names_if_any, folder))
            return set(self.files.names(folder))
        except Unknown:
            return None

    def exists(self, path: str) -> bool:
        try:
            return self.files.stat(path) is not None
        except Unknown:
            return False

    def real(self, path: str) -> str:
        """Return the path with its symlinks resolved, or as it is if it leads nowhere."""
        try:
            return self.files.real(path) or path
        except Unknown:
            return path

    def path_list(self, variable: str) -> list[str]:
        """Return the entries of an environment variable such as PATH, made absolute."""
        return [self.absolute(part) for part in self.variables.get(variable, "").split(":") if part]

    def which(self, name: str) -> list[str]:
        """Return every program of that name on PATH, in order."""
        return list(self.programs_named(name))

    def programs_named(self, name: str) -> Iterator[str]:
        """Search PATH only as far as the caller reads, as a shell does."""
        for folder in self.path_list("PATH"):
            path = posixpath.join(folder, name)
            entry = self.files.stat(path) if self.files.is_file(path) else None
            if entry and entry.mode & 0o111:
                yield path


def host_at(root: str = "/", overrides: Mapping[str, str] | None = None) -> Host:
    """Return the Host for the system that cudafix runs on."""
    if WINDOWS:
        from cudafix.host.windows.machine import this_windows

        return this_windows(overrides)
    return Host(root, overrides)


def _read_up_to(file: BinaryIO, limit: int) -> bytes:
    """Read a small file without first reserving `limit` bytes, which costs more than the reading."""
    start = file.read(min(limit, _SMALL_FILE))
    if len(start) < _SMALL_FILE:
        return start
    return start + file.read(limit - _SMALL_FILE)
