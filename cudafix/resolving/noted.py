"""The metadata of a source package, as the guard has copied it."""

from importlib.metadata import Distribution
from pathlib import Path


class Noted(Distribution):
    """The files that the guard has copied, for importlib to read."""

    def __init__(self, metadata: str, requires: str) -> None:
        self._files = {"PKG-INFO": metadata, "requires.txt": requires}

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: object) -> Path:
        raise NotImplementedError
