"""Read which of a package's binaries are GPU code, and how they link to each other."""

import ntpath
import re
from collections.abc import Iterable

from msgspec import Struct

from compat_matrix.rows import PackageBinary
from cudafix.frameworks.kernels import constants, has_kernels
from cudafix.frameworks.names import extensions_with
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.errors import Unknown
from cudafix.model.libraries import is_core_library, is_gpu_library, without_hash
from cudafix.model.patterns import regex
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package

_FEW_BINARIES = 12  # of a package with more, only those whose names hint at CUDA tell whether it is a GPU package
_HINT = regex(r"cuda|gpu|nv|^_C[._]|^lib|_ops|kernel")
_SMALLEST_WITH_KERNELS = 1 << 20  # for a binary that links to no CUDA library, and so has the runtime inside
_TORCH_LIBRARY = regex(r"(lib)?(torch(_cpu|_cuda\w*|_python)?|c10(_cuda)?)\.(so|dll)")


def file_name(path: str) -> str:
    return ntpath.basename(path)  # splits at either kind of slash


def is_torch_library(name: str) -> bool:
    return _TORCH_LIBRARY.fullmatch(name) is not None


class Binaries(Struct, frozen=True):
    """The binaries of one GPU package, by path."""

    package: Package
    needed: dict[str, tuple[str, ...]]  # the names that each links to
    own_needed: dict[str, list[str]]  # the package's files that go by those names
    gpu_code: set[str]  # those that link to PyTorch or CUDA, or have kernels
    opened_cublas: dict[str, str]  # the soname that a binary opens at its first work on a GPU

    def relative(self, path: str) -> str:
        """Return a path as the wheel has it."""
        return path[len(self.package.location) + 1 :].replace("\\", "/")

    def with_dependencies(self, paths: Iterable[str]) -> list[str]:
        """Return binaries and the package's files that they link to, each after all that it needs."""
        ordered: list[str] = []
        seen = set()
        pending = [(path, False) for path in reversed(list(paths))]
        while pending:
            path, is_expanded = pending.pop()
            if is_expanded:
                ordered.append(path)
            elif path not in seen:
                seen.add(path)
                pending.append((path, True))
                pending += [(other, False) for other in self.own_needed.get(path, ())]
        return ordered

    def names_needed(self, paths: Iterable[str]) -> list[str]:
        """Return every name that loading these binaries asks the loader for, and the cuBLAS that they open."""
        names: list[str] = []
        for path in self.with_dependencies(paths):
            names += self.needed.get(path, ())
            if path in self.opened_cublas:
                names.append(self.opened_cublas[path])
        return list(dict.fromkeys(names))

    def entry_points(self) -> list[str]:
        """Return the binaries that lead to GPU code and that only Python can open, since no other links to them."""
        linked = {path for paths in self.own_needed.values() for path in paths}
        unlinked = [path for path in self.needed if path not in linked and not is_bundled_cuda(path)]
        return [path for path in unlinked if self.gpu_code.intersection(self.with_dependencies([path]))]


def is_bundled_cuda(path: str) -> bool:
    """Tell whether a file is a wheel's private copy of one of NVIDIA's libraries."""
    return is_gpu_library(without_hash(file_name(path)))


def read_binaries(context: ProbeContext, package: Package, *, has_gpu: bool) -> Binaries | None:
    """Read a package's binaries. Return None if none of them is GPU code."""
    likely = package.files
    if len(likely) > _FEW_BINARIES:
        likely = tuple(path for path in likely if _HINT.search(file_name(path)))
    # A file that is gone or damaged cannot show that it was GPU code.
    damaged = {path for path in likely if _is_damaged(context, path)}
    if damaged and not is_known_gpu_package(context, package) and not _requires_torch(package):
        damaged = set()
    if not damaged and not any(_is_gpu_code(context, path) for path in likely):
        return None

    needed = {path: context.needed(path) for path in package.files}
    gpu_code = damaged | {path for path in package.files if _is_gpu_code(context, path)}
    opened_cublas = {}
    if has_gpu and not context.reader.is_windows:
        for path in sorted(gpu_code):
            soname = _opened_cublas(context, path)
            if soname:
                opened_cublas[path] = soname
    return Binaries(package, needed, _own_needed(needed), gpu_code, opened_cublas)


def is_known_gpu_package(context: ProbeContext, package: Package) -> bool:
    """Tell whether the matrix says that a package has compiled GPU code."""
    if package.name in extensions_with("compiled"):
        return True
    return any(row.essential and package.name in row.packages for row in context.matrix.rows(PackageBinary))


def _requires_torch(package: Package) -> bool:
    return any(name_of(line) == "torch" and ";" not in line for line in package.requires)


def _is_damaged(context: ProbeContext, path: str) -> bool:
    if context.reader.is_windows or is_bundled_cuda(path):
        return False
    try:
        elf = context.reader.files.elf(path)
    except Unknown:
        return False
    return not elf or elf.defect in ("empty", "truncated")


def _own_needed(needed: dict[str, tuple[str, ...]]) -> dict[str, list[str]]:
    """Match each binary's names to the package's files. Of two files with one name, it gets that in its own folder."""
    by_name = {file_name(path): path for path in reversed(needed)}
    by_place = {(ntpath.dirname(path), file_name(path)): path for path in needed}
    return {
        path: [by_place.get((ntpath.dirname(path), name), by_name[name]) for name in names if name in by_name]
        for path, names in needed.items()
    }


def _is_gpu_code(context: ProbeContext, path: str) -> bool:
    if is_bundled_cuda(path):
        return False
    if any(is_torch_library(name) or is_gpu_library(without_hash(name)) for name in context.needed(path)):
        return True
    return not context.reader.is_windows and _is_large_with_kernels(context, path)


def _is_large_with_kernels(context: ProbeContext, path: str) -> bool:
    try:
        entry = context.reader.files.stat(path)
    except Unknown:
        return False
    return entry is not None and entry.size >= _SMALLEST_WITH_KERNELS and has_kernels(context.reader, path)


def _opened_cublas(context: ProbeContext, path: str) -> str:
    """Return the cuBLAS that a library opens at its first work on a GPU, if it has kernels and names exactly one."""
    if any(is_torch_library(name) or is_core_library(name) for name in context.needed(path)):
        return ""
    if not _is_large_with_kernels(context, path):
        return ""
    try:
        names = set(re.findall(rb"\0(libcublas\.so\.\d+)(?=\0)", constants(context.reader, path)))
    except Unknown:
        return ""
    return names.pop().decode() if len(names) == 1 else ""
