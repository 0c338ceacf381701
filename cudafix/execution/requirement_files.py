"""Read a request's requirement files from the disk: for its plan, and again for the passwords that a plan omits."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cudafix.host.machine import require_answer
from cudafix.model.errors import StepFailed, UsageError
from cudafix.model.requirements import PipOptions
from cudafix.projects.contents import Contents
from cudafix.projects.options import InstallerOptions
from cudafix.projects.project import Project, project_of
from cudafix.projects.specs import Spec


def read_contents(paths: Sequence[str], root: str) -> Contents:
    disk = _Disk(root)
    if not paths:
        return Contents(InstallerOptions(os.environ, disk.locate))
    from cudafix.projects.files import read_files  # every format's reader, which a plan of SPECs does not need

    return read_files(paths, disk, os.environ)


def read_project(paths: Sequence[str], asked: Sequence[Spec], root: str) -> Project:
    return project_of(read_contents(paths, root), [os.path.abspath(path) for path in paths], asked)


def with_credentials(options: PipOptions, root: str) -> PipOptions:
    """Return the options with their addresses in full. The result must never be stored or shown."""
    if not options.credentials_in:
        return options
    try:
        full = read_contents(options.credentials_in, root)
    except UsageError as error:
        raise StepFailed(f"the index's password is needed again. {error}".removesuffix(".")) from None
    addresses = full.options.full_addresses
    return replace(
        options,
        index_url=addresses.get(options.index_url, options.index_url),
        extra_index_urls=tuple(addresses.get(url, url) for url in options.extra_index_urls),
        find_links=tuple(addresses.get(url, url) for url in options.find_links),
    )


class _Disk:
    """The real files, for the readers. The installer sees them from inside `root`."""

    def __init__(self, root: str) -> None:
        self._root = root

    def read(self, path: str, limit: int) -> bytes:
        require_answer(path)
        with open(path, "rb") as file:
            return file.read(limit)

    def names(self, path: str) -> list[str] | None:
        require_answer(path)
        try:
            return sorted(os.listdir(path))
        except OSError:
            return None

    def locate(self, path: str, named_in: str, where: str) -> str:
        """Try beside the file that names the path, and then the working folder, as pip does."""
        beside = os.path.join(os.path.dirname(named_in), path)
        require_answer(beside)
        elsewhere = os.path.expanduser(path)
        is_elsewhere = not os.path.exists(beside) and (os.path.exists(elsewhere) or path.startswith("~"))
        found = Path(os.path.abspath(elsewhere if is_elsewhere else beside))
        if self._root == "/":
            return found.as_uri()
        if found.is_relative_to(self._root):
            return ("/" / found.relative_to(self._root)).as_uri()
        if os.path.isabs(path):  # as that system sees it
            return found.as_uri()
        hint = "Move it into that system."
        raise UsageError(f"{where} names {found}, which the installer cannot see from {self._root}.", hint)
