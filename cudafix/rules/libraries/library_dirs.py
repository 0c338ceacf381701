"""The folders that hold the GPU stack's libraries, and what is in them."""

import glob
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cudafix.loader.files import is_under
from cudafix.loader.ldconfig import scanned_folders
from cudafix.model.errors import Unknown
from cudafix.model.libraries import driver_version_in, is_gpu_library, is_graphics_library, stem, suffix
from cudafix.model.snapshot import Toolkit
from cudafix.model.versions import cudnn_in_header, numbers
from cudafix.rules.context import CheckContext, cached_per_context

WSL_FOLDER = "/usr/lib/wsl"
NIXOS_FOLDER = "/run/opengl-driver/lib"  # a symlink into the store, whose target changes with each driver

_STAFF_GID = 50
_SYSTEM_FOLDERS = ("/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/lib/*-linux-gnu", "/usr/local/lib")
_DRIVER_SUBFOLDERS = ("", "/nvidia*", "/nvidia*/*", "/vdpau")
# Where container images, and archives that were unpacked by hand, leave libraries.
_EXTRA_FOLDERS = (
    "/usr/local/nvidia/lib64",
    "/usr/lib64-nvidia",  # Colab
    NIXOS_FOLDER,
    "/opt/*cudnn*/lib*",
    "/usr/local/*cudnn*/lib*",
    "/opt/*[Tt]ensor[Rr][Tt]*/lib*",
)
_MISPLACED_IN_TOOLKIT = ("lib64/lib*", "cuda/lib64", "cudnn*/lib*", "include")


class Folder(NamedTuple):
    path: str  # resolved
    names: tuple[str, ...]  # only those of the GPU stack

    @property
    def is_wheel(self) -> bool:
        """Tell whether it is in site-packages. Wheels cannot hold symlinks, so none are expected there."""
        return bool(re.search(r"/(site|dist)-packages/", self.path))

    @property
    def is_stubs(self) -> bool:
        return posixpath.basename(self.path) == "stubs"

    def at(self, name: str) -> str:
        return posixpath.join(self.path, name)


@cached_per_context
def cached_folders(context: CheckContext) -> set[str]:
    """Return the folders that ldconfig scans, resolved."""
    folders = scanned_folders(context.files, context.snapshot.system.loader)
    return {context.files.real(folder) or folder for folder in folders}


def ld_library_path(context: CheckContext) -> list[str]:
    value = context.snapshot.variables.get("LD_LIBRARY_PATH", "")
    if not value:
        return []
    return [posixpath.join(context.snapshot.working_folder, part) for part in re.split("[:;]", value)]


def library_folders(context: CheckContext) -> list[Folder]:
    """List the folders that hold a library of the GPU stack."""
    return _scan(context).folders


def library_paths(context: CheckContext) -> Iterator[str]:
    """Yield the path of every library file and symlink in those folders."""
    for folder in library_folders(context):
        yield from map(folder.at, folder.names)


def unread(context: CheckContext) -> list[Unknown]:
    """List the errors for the folders and the libraries that could not be read."""
    errors = list(_scan(context).errors)
    for path in library_paths(context):
        try:
            context.files.elf(path)
        except Unknown as error:
            errors.append(error)
    return errors


class _Scan(NamedTuple):
    folders: list[Folder]
    errors: list[Unknown]


@cached_per_context
def _scan(context: CheckContext) -> _Scan:
    found: dict[str, Folder] = {}
    errors = []
    for path in dict.fromkeys(_folders_to_scan(context)):
        try:
            real = context.files.real(path)
            if real and real not in found and not is_under(real, WSL_FOLDER):
                found[real] = _read_folder(context, real)
        except Unknown as error:
            errors.append(error)
    return _Scan([folder for folder in found.values() if folder.names], errors)


@cached_per_context
def _folders_by_path(context: CheckContext) -> dict[str, Folder]:
    return {}


def folder_holding(context: CheckContext, path: str) -> Folder:
    parent, known = posixpath.dirname(path), _folders_by_path(context)
    if parent not in known:
        known[parent] = _read_folder(context, parent)
    return known[parent]


def copies(context: CheckContext, name: str, abi: tuple[int, int]) -> list[str]:
    """List every intact library of this name, wherever it is, except stubs and forward-compatibility drivers."""
    found = []
    for folder in [*library_folders(context), *_stray_folders(context)]:
        if name not in folder.names or folder.is_stubs or folder.path.endswith("/compat"):
            continue
        path = folder.at(name)
        with suppress(Unknown):
            elf = context.files.elf(path)
            if elf and not elf.defect and elf.abi == abi and serves_as(name, elf.soname, path, context):
                found.append(path)
    return found


def serves_as(name: str, soname: str, path: str, context: CheckContext) -> bool:
    """Tell whether a library may go by `name`: its SONAME, or a shorter form of that or of its file's name."""
    file = posixpath.basename(context.files.real(path) or path)
    if not soname or f"{soname}.".startswith(f"{name}."):
        return True
    return file.startswith(f"{name}.") and stem(soname) == stem(name)


def only_root_writes(context: CheckContext, folder: str, owner: int = 0) -> bool:
    """Tell whether only root and `owner` may write to a folder and to all above it."""
    parts = folder.split("/")
    for end in range(2, len(parts) + 1):
        entry = context.files.stat("/".join(parts[:end]))
        if not entry or entry.uid not in (0, owner) or entry.mode & stat.S_IWOTH:
            return False
        # Debian gives /usr/local to the group staff, whose members are as good as root.
        if entry.mode & stat.S_IWGRP and entry.gid not in (0, _STAFF_GID):
            return False
    return True


def is_in_environment(context: CheckContext, path: str) -> bool:
    """Tell whether a path belongs to the Python environment that is being checked."""
    python = context.snapshot.python.value
    if not python:
        return False
    homes = list(python.site_folders)
    if python.kind != "system":
        homes.append(python.prefix)
    return any(is_under(context.files.resolve_parent(path), context.files.real(home) or home) for home in homes)


def toolkit_of(context: CheckContext, path: str) -> Toolkit | None:
    folder = posixpath.dirname(path)
    return next((toolkit for toolkit in context.snapshot.toolkits if folder in toolkit.library_folders), None)


def version_of(context: CheckContext, path: str) -> str:
    """Return a library's version, from its file's name, its package or its header; or "" if none tells."""
    real = context.files.real(path) or path
    name = posixpath.basename(real)
    if len(numbers(suffix(name))) > 2 or driver_version_in(name):
        return suffix(name)
    owner = context.owner(real)
    if owner and owner.name.startswith(("nvidia-", "lib", "cudnn", "cuda-")):
        return ".".join(map(str, numbers(owner.version)))
    return header_version(context, real)


def header_version(context: CheckContext, path: str) -> str:
    """Return the version that a library ought to have, going by the header or toolkit that it came with."""
    name = posixpath.basename(path)
    if name.startswith("libcudnn"):
        for header in ("cudnn_version.h", "cudnn.h"):
            with suppress(Unknown):
                text = context.files.text(f"{posixpath.dirname(path)}/../include/{header}") or ""
                parts = cudnn_in_header(text).split(".")
                if len(parts) == 3 and parts[0] == suffix(name).partition(".")[0]:
                    return ".".join(parts)
    elif stem(name) in ("libcudart", "libnvrtc", "libnvJitLink"):
        toolkit = toolkit_of(context, path)
        if toolkit:
            return toolkit.version.value or ""
    return ""


def near_misses(context: CheckContext) -> dict[str, str]:
    """Map each folder that LD_LIBRARY_PATH was evidently meant to name to the miswritten entry.

    The mistakes are quotes, spaces, an unexpanded ~ or $NAME, and a file in place of its folder.
    """
    variables, meant = context.snapshot.variables, {}
    for entry in re.split("[:;]", variables.get("LD_LIBRARY_PATH", "")):
        if not entry or context.files.is_folder(posixpath.join(context.snapshot.working_folder, entry)):
            continue
        expanded = re.sub(r"(^|\s)~", r"\1$HOME", entry)
        expanded = re.sub(r"\$\{?(\w+)\}?", lambda found: variables.get(found[1], ""), expanded)
        for word in [expanded.strip(), *expanded.split()]:
            path = word.strip("\"',")
            if not path.startswith("/"):
                continue
            folder = posixpath.dirname(path) if context.files.is_file(path) else path
            if context.files.is_folder(folder):
                meant[context.files.real(folder) or folder] = entry
    return meant


@cached_per_context
def _stray_folders(context: CheckContext) -> list[Folder]:
    """List where a library ends up after a slip in following a tutorial. Their files are not checked for faults."""
    paths = list(near_misses(context))
    for toolkit in context.snapshot.toolkits:
        if toolkit.kind != "standalone":
            continue
        for pattern in _MISPLACED_IN_TOOLKIT:
            matches = context.files.glob(f"{glob.escape(toolkit.home)}/{pattern}")
            paths += [path for path in matches if ".so" not in path]
    folders = []
    for path in dict.fromkeys(paths):
        with suppress(Unknown):
            folders.append(_read_folder(context, path))
    return [folder for folder in folders if folder not in library_folders(context)]


def _folders_to_scan(context: CheckContext) -> Iterator[str]:
    yield from _installed_folders(context)
    yield from ld_library_path(context)
    yield from sorted(cached_folders(context))
    for pattern in _SYSTEM_FOLDERS:
        for top in context.files.glob(pattern):
            for below in _DRIVER_SUBFOLDERS:
                yield from filter(context.files.is_folder, context.files.glob(top + below))
    for dependency in context.dependencies():
        if is_gpu_library(dependency.name):
            yield from (posixpath.dirname(candidate.path) for candidate in dependency.lookup.candidates)
    for pattern in _EXTRA_FOLDERS:
        yield from filter(context.files.is_folder, context.files.glob(pattern))


def _installed_folders(context: CheckContext) -> Iterator[str]:
    """Yield the library folders of the conda environment, the packages and the toolkits."""
    snapshot, python = context.snapshot, context.snapshot.python.value
    if python and python.kind == "conda":
        yield f"{python.prefix}/lib"
    packaged = (path for package in snapshot.packages for path in package.files)
    yield from sorted({posixpath.dirname(path) for path in packaged if is_gpu_library(posixpath.basename(path))})
    for toolkit in snapshot.toolkits:
        for folder in toolkit.library_folders:
            yield folder
            yield f"{folder}/stubs"


def _read_folder(context: CheckContext, path: str) -> Folder:
    """List a folder's libraries of the GPU stack.

    libGL and its kind count only in the driver's own folders, or beside a file of theirs with a driver's version.
    """
    names = context.files.names(path)
    graphics = [name for name in names if name.startswith(("libEGL", "libGL", "libOpen")) and is_graphics_library(name)]
    is_drivers_folder = re.search(r"/lib[^/]*/(.*/)?nvidia", path)
    nvidia_stems = {stem(name) for name in graphics if is_drivers_folder or driver_version_in(name)}
    nvidia_graphics = {name for name in graphics if stem(name) in nvidia_stems}
    return Folder(path, tuple(name for name in names if is_gpu_library(name) or name in nvidia_graphics))
