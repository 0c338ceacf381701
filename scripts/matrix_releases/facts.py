"""Work out a release's cells from its requirements, the names of its binaries, and what those hold."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from compat_matrix import load
from compat_matrix.rows import Component
from compat_matrix.versions import numbers, series
from cudafix.frameworks.kernel_fit import bulk_targets, deciding_binaries
from cudafix.model.kernels import KernelBinary
from matrix_releases.projects import PROJECTS
from matrix_releases.reading import Binary

# The requirements that decide which GPU packages can be installed together.
_KEPT = {project.name for project in PROJECTS} | {"mslk", "numpy", "numba-cuda", "onnxruntime"}
_MARKERS = {
    "linux-x86_64": ("linux", "Linux", "x86_64"),
    "linux-aarch64": ("linux", "Linux", "aarch64"),
    "windows-x86_64": ("win32", "Windows", "AMD64"),
}
_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)(?:[-.][0-9a-f]{8})?\.so\.(\d+)")
_CUDNN = re.compile(r"libcudnn(?:-[0-9a-f]{8})?\.so\.(\d+)")
_ONE_FOR_EACH_CUDA = re.compile(r"_cuda(\d\d)(\d)[._]")  # libbitsandbytes_cuda121.so
_CUDA_IN_NAME = re.compile(r"[-_]cu(1\d)\b")
# What every machine, its driver, Python or PyTorch has.
_ALWAYS_THERE = re.compile(
    r"ld-linux|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|cuda|nvidia-ml|shm|gomp)\.so|lib(python|torch|c10)"
)


def applicable(lines: Iterable[str], platform: str, extra: str = "") -> Iterator[Requirement]:
    """Yield the requirements that hold on a platform for a recent Python, with at most one extra."""
    sys_platform, system, machine = _MARKERS.get(platform, _MARKERS["linux-x86_64"])
    environment = {"sys_platform": sys_platform, "platform_system": system, "platform_machine": machine}
    environment |= {"python_version": "3.12", "python_full_version": "3.12.0", "extra": extra}
    for line in lines:
        if "extra ==" in line and not extra:  # most lines are these, and parsing is slow
            continue
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if not requirement.marker or requirement.marker.evaluate(environment):
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


def requires_cell(requirements: Iterable[Requirement]) -> list[str]:
    kept = (each for each in requirements if each.name in _KEPT)
    return sorted({f"{each.name}{each.specifier}" for each in kept if each.specifier or each.name != "numpy"})


def pinned_torch(requirements: Iterable[Requirement]) -> str:
    """Return the minor release of PyTorch that is pinned, or ""."""
    for requirement in requirements:
        for clause in requirement.specifier if requirement.name == "torch" else ():
            if clause.operator == "==" and len(numbers(clause.version)) > 1:
                return series(clause.version)
    return ""


def cuda_of_names(project: str, requirements: Iterable[Requirement], paths: list[str]) -> list[str]:
    """Return the CUDA releases that a release's binaries are named for, or else the major that its packages are."""
    releases = {".".join(found.groups()) for found in map(_ONE_FOR_EACH_CUDA.search, paths) if found}
    if releases:
        return sorted(releases, key=numbers)
    names = [project]
    # TensorRT only names its package for one CUDA. What other packages require may be for another major than they.
    names += [requirement.name for requirement in requirements if requirement.name.startswith(f"{project}-cu")]
    return sorted({f"{found}.x" for found in _CUDA_IN_NAME.findall(" ".join(names))}) or cuda_of_libraries(paths)


def cuda_of_libraries(names: Iterable[str]) -> list[str]:
    return sorted({f"{found[1]}.x" for found in map(_CUDA_LIBRARY.search, names) if found})


def cudnn_of_libraries(names: Iterable[str]) -> str:
    return max((found[1] for found in map(_CUDNN.search, names) if found), key=int, default="")


def libraries_of(binaries: Iterable[Binary]) -> list[str]:
    return [name for binary in binaries for name in (*binary.needed, *binary.opened)]


def undeclared(binaries: list[Binary], paths: list[str], requirements: list[Requirement]) -> list[str]:
    """Return the libraries that the binaries load, and that neither the wheel nor its requirements bring.

    Where binaries for several majors of a library stand in for each other, its name is given without a version.
    """
    own = set(map(os.path.basename, paths))
    loaded = set(libraries_of(binaries))
    has_torch = "libc10.so" in loaded or "libtorch.so" in loaded
    cudnn = cudnn_of_libraries(own)
    if cudnn:  # a copy of cuDNN's front library alone, which opens the rest
        loaded.add(f"libcudnn.so.{cudnn}")
    missing = [name for name in loaded - own if not _ALWAYS_THERE.match(name)]
    missing = [name for name in missing if not _is_brought(name, requirements, has_torch)]
    stems = Counter(name.partition(".so")[0] for name in missing)
    names = set()
    for name in missing:
        stem = name.partition(".so")[0]
        names.add(f"{stem}.so" if stems[stem] > 1 else name)
    return sorted(names)


def _is_brought(soname: str, requirements: list[Requirement], has_torch: bool) -> bool:
    stem = soname.removeprefix("lib").partition(".so")[0]
    required = " ".join(f"{requirement.name} {' '.join(requirement.extras)}" for requirement in requirements)
    for component in load().rows(Component):
        if component.wheel and component.soname and re.fullmatch(component.soname, stem):
            return has_torch or component.wheel in required or bool(component.extra and component.extra in required)
    return stem.lower().replace("_", "-") in required


def kernel_cells(project: str, binaries: list[Binary]) -> tuple[list[str], str]:
    """Return the targets of the libraries that `check` would judge the package by, and the newest PTX among them."""
    with_kernels = [KernelBinary(binary.path, binary.kernels) for binary in binaries if binary.kernels]
    deciding = deciding_binaries(with_kernels, project)
    targets = {target for binary in deciding for target in bulk_targets(binary.groups)}
    ordered = sorted(targets, key=lambda target: (not target.startswith("sm_"), numbers(target), target))
    if all(target.startswith("sm_") for target in targets):
        return ordered, ""
    return ordered, max((group.ptx_isa for binary in deciding for group in binary.groups), key=numbers)
