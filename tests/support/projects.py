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


def lines_of(project):
    """Return each requirement with the number of its line."""
    return {str(line.requirement): int(line.where.split()[1]) for line in project.requirements}


def said(project):
    return " ".join(project.notes)


def uv_lock(torch="2.4.1", index="https://pypi.org/simple"):
    """Return the lock of a project that needs torch, which is on line 18, and has a group for its tests."""
    return f"""\
version = 1
requires-python = ">=3.10"

[[package]]
name = "demo"
version = "1"
source = {{ virtual = "." }}
dependencies = [{{ name = "torch" }}, {{ name = "colorama", marker = "sys_platform == 'win32'" }}]
dev-dependencies = {{ test = [{{ name = "pytest" }}] }}

[[package]]
name = "colorama"
version = "0.4.6"
source = {{ registry = "https://pypi.org/simple" }}
wheels = [{{ url = "https://a.invalid/colorama-0.4.6-py3-none-any.whl", hash = "sha256:aa" }}]

[[package]]
name = "torch"
version = "{torch}"
source = {{ registry = "{index}" }}
dependencies = [{{ name = "sympy" }}]
wheels = [{{ url = "https://a.invalid/torch-{torch}-cp311-cp311-linux_x86_64.whl", hash = "sha256:bb" }}]

[[package]]
name = "sympy"
version = "1.13.3"
source = {{ registry = "https://pypi.org/simple" }}
wheels = [{{ url = "https://a.invalid/sympy-1.13.3-py3-none-any.whl", hash = "sha256:cc" }}]

[[package]]
name = "pytest"
version = "8.0.0"
source = {{ registry = "https://pypi.org/simple" }}
wheels = [{{ url = "https://a.invalid/pytest-8.0.0-py3-none-any.whl", hash = "sha256:dd" }}]
"""
