"""Read a project whose files are given as a dictionary."""

import posixpath

from cudafix.projects.files import read_files
from cudafix.projects.project import project_of


class MemoryDisk:
    def __init__(self, files):
        self._files = files

    def read(self, path, limit):
        content = self._files.get(posixpath.normpath(path))
        if content is None:
            raise FileNotFoundError(2, "No such file or directory")
        return (content if isinstance(content, bytes) else content.encode())[:limit]

    def names(self, path):
        prefix = f"{posixpath.normpath(path)}/".removeprefix("./")
        return sorted({name[len(prefix) :].split("/")[0] for name in self._files if name.startswith(prefix)}) or None

    def locate(self, path, named_in, where):
        return "file://" + posixpath.normpath(posixpath.join("/", posixpath.dirname(named_in), path))


def read(files, asked=(), path="", **variables):
    """Return the Project for `-r path`, which is the first of the files unless it is given."""
    paths = [path or next(iter(files))]
    return project_of(read_files(paths, MemoryDisk(files), variables), paths, asked)
