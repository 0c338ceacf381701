"""How the readers get at files, which they never open themselves."""

import re
from collections.abc import Sequence
from typing import Protocol

from cudafix.model.errors import UsageError
from cudafix.model.text import decode_text
from cudafix.projects.limits import LARGEST_FILE, LARGEST_TOTAL, MOST_FILES, too_much


class Disk(Protocol):
    def read(self, path: str, limit: int) -> bytes:
        """Return at most `limit` bytes of a file, or raise OSError."""

    def names(self, path: str) -> Sequence[str] | None:
        """Return the names in a folder. None if the path is not a folder."""

    def locate(self, path: str, named_in: str, where: str) -> str:
        """Return the file: URL by which the installer finds a path that a file names, on the line `where`."""


class LimitedFiles:
    """Reads the files of one request as text, and keeps count."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._texts: dict[str, str] = {}
        self._bytes = 0

    def exists(self, path: str) -> bool:
        try:
            self._disk.read(path, 0)
        except OSError:
            return False
        return True

    def text(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = self._read(path)
        return self._texts[path]

    def _read(self, path: str) -> str:
        if len(self._texts) >= MOST_FILES:
            raise too_much(f"With {path} there are more than {MOST_FILES} files")
        try:
            content = self._disk.read(path, LARGEST_FILE + 1)
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror or error}.", "Check the path.") from None
        self._bytes += len(content)
        if len(content) > LARGEST_FILE:
            raise too_much(f"{path} is larger than {LARGEST_FILE >> 20} MiB")
        if self._bytes > LARGEST_TOTAL:
            raise too_much(f"With {path} the files are larger than {LARGEST_TOTAL >> 20} MiB in all")
        text = decode_text(content)
        if text is None or "\0" in text:
            raise UsageError(f"{path} is not a text file.", "Give -r a project's folder, or its list of packages.")
        # Text copied from a web page brings no-break and zero-width spaces.
        text = re.sub("[\ufeff\u200b\x1a]", "", text.replace("\xa0", " "))
        return re.sub(r"\r+\n?", "\n", text)
