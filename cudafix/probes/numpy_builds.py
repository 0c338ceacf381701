"""Tell whether a package was built for NumPy 1, from the strings that NumPy's headers leave in a binary."""

import posixpath
from typing import Literal

from cudafix.frameworks.kernels import constants
from cudafix.frameworks.names import PACKAGED, part_of
from cudafix.frameworks.numpy_releases import effect_on, predates_numpy_2
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.errors import Unknown
from cudafix.model.numpy_builds import NumpyBuild
from cudafix.model.patterns import regex
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package, Snapshot, Workload
from cudafix.model.versions import numbers

_Api = Literal["", "numpy 2", "numpy 1", "old pybind11"]

# The binary with which a framework's import sets up NumPy's C API.
_IMPORTED = regex(r"libtorch_python\.so|onnxruntime_pybind11_state\..*so|_pywrap_tensorflow_internal\.so")
_PYTHON_MODULE = regex(r"\.(cpython-[\w-]+|abi3)\.so$")
_MOST_MODULES = 12


def probe_numpy_builds(context: ProbeContext, snapshot: Snapshot) -> list[NumpyBuild]:
    """List the workloads that were built for NumPy 1, if the environment has NumPy 2."""
    numpy = snapshot.wheel("numpy")
    if not numpy or numbers(numpy.version) < (2,):
        return []
    builds = []
    for workload in snapshot.workloads:
        package = snapshot.wheel(workload.package)
        build = _numpy_1_build(context, package, workload) if package else None
        if build:
            builds.append(build)
    return builds


def _numpy_1_build(context: ProbeContext, package: Package, workload: Workload) -> NumpyBuild | None:
    """Return what NumPy 2 does to this package, or None if nothing is known against it."""
    if workload.name not in PACKAGED:
        return _of_extension(context, package, workload)
    effect = effect_on(workload)
    for path in package.files:
        if _IMPORTED.fullmatch(posixpath.basename(path)):
            api = _api_of(context, path)
            if api == "numpy 1":
                return NumpyBuild(workload.name, effect, path)
            if api == "numpy 2":
                return None
    return NumpyBuild(workload.name, effect) if _is_listed(context, package, workload) else None


def _of_extension(context: ProbeContext, package: Package, workload: Workload) -> NumpyBuild | None:
    """Judge a package by its modules. Its import is sure to fail if an essential one would not load, or none would."""
    modules = [path for path in package.files if _PYTHON_MODULE.search(path)]
    if len(modules) > _MOST_MODULES or "numpy" not in map(name_of, package.requires):
        return None
    # What links to PyTorch exchanges tensors, and is too large to search for nothing.
    apis = {path: _api_of(context, path) for path in modules if "libc10.so" not in context.needed(path)}
    refused = [path for path, api in apis.items() if api == "numpy 1"]
    fatal = [binary.path for binary in workload.binaries if binary.essential and binary.path in refused]
    if fatal:
        return NumpyBuild(workload.name, "fails", fatal[0])
    if refused:
        return NumpyBuild(workload.name, "fails" if refused == modules else "warns", refused[0])
    misreading = [path for path, api in apis.items() if api == "old pybind11"]
    return NumpyBuild(workload.name, "misreads", misreading[0]) if misreading else None


def _api_of(context: ProbeContext, path: str) -> _Api:
    """Return how a binary reaches NumPy's C API, if it does. Whatever knows NumPy 2 looks in numpy._core first."""
    try:
        strings = constants(context.reader, path)
    except Unknown:
        return ""
    if b"numpy._core" in strings:
        return "numpy 2"
    if b"_ARRAY_API" not in strings:
        return ""
    if b"module compiled against ABI version" in strings:  # from import_array()
        return "numpy 1"
    if b"numpy.core.multiarray\0" in strings and b"pybind11" in strings:
        return "old pybind11"
    return ""


def _is_listed(context: ProbeContext, package: Package, workload: Workload) -> bool:
    """Tell whether the matrix keeps this release below NumPy 2. A nightly or conda's build may differ from PyPI's."""
    is_from_conda = any(
        other.manager == "conda" and part_of(other.name, "conda") == workload.name for other in context.packages
    )
    return not is_from_conda and predates_numpy_2(context.matrix, workload, package.version)
