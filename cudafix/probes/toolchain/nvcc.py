"""Find the host compilers that each nvcc accepts, and the pair that a build started from this shell would pick."""

import glob
import posixpath
import re
from collections.abc import Sequence

from compat_matrix import Matrix
from compat_matrix.compiling import clashing_functions
from cudafix.host.machine import Host
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Package, Toolkit
from cudafix.model.toolchain import Compiler, Family, Nvcc, Toolchain
from cudafix.model.versions import release
from cudafix.probes.toolchain.compilers import compiler_named
from cudafix.probes.toolchain.headers import toolkit_math_header
from cudafix.probes.toolkits import nvcc_behind

USUAL_HOME = "/usr/local/cuda"

_HEADERS = ("include/crt/host_config.h", "targets/*/include/crt/host_config.h", "include/host_config.h")
_GUARD = regex(r"^[ \t]*#[ \t]*if(.*)\n\s*#[ \t]*error(.*)", re.M)
_CCBIN = regex(r"(?:-ccbin|--compiler-bindir)[= ]+['\"]?([^\s'\"]+)")


def nvcc_of(host: Host, matrix: Matrix, toolkit: Toolkit, packages: Sequence[Package]) -> Nvcc:
    """Describe a toolkit's nvcc."""
    home = toolkit.nvcc.removesuffix("/bin/nvcc")  # wheels put the toolkit one folder below `toolkit.home`
    nvcc = Nvcc(path=toolkit.nvcc, home=home, version=release(toolkit.version.value or ""))
    if toolkit.kind == "wheels":  # the toolkit has the version of the runtime's wheel, which holds the headers
        site = posixpath.dirname(toolkit.home)
        releases = {package.name: release(package.version) for package in packages if package.location == site}
        nvcc.headers_version = nvcc.version
        nvcc.version = releases.get("nvidia-cuda-nvcc", nvcc.version)
        nvcc.nvvm_version = releases.get("nvidia-nvvm", "")
    nvcc.limits, nvcc.limits_origin = _compiler_limits(host, matrix, home, nvcc.version)
    nvcc.math_header = toolkit_math_header(host, home, clashing_functions(matrix))
    return nvcc


def _compiler_limits(host: Host, matrix: Matrix, home: str, version: str) -> tuple[dict[Family, str], str]:
    """Return an nvcc's compiler limits and their origin: its own header, or else the matrix."""
    for pattern in _HEADERS:
        for header in host.files.glob(f"{glob.escape(home)}/{pattern}"):
            return limits_in(host.text(header)), header
    families: tuple[Family, ...] = ("gcc", "clang")
    limits = {}
    for family in families:
        if version and (limit := matrix.compiler_limit(version, family)):
            limits[family] = limit
    return limits, "the matrix"


def limits_in(header: str) -> dict[Family, str]:
    """Return the newest version of each compiler that the guards of host_config.h allow.

    A guard whose #error was taken out stops nothing, and so is no limit.
    """
    limits: dict[Family, str] = {}
    for condition, message in _GUARD.findall(re.sub(r"/\*.*?(?:\*/|\Z)", "", header, flags=re.S)):
        if found := re.match(r"[\s(]*__GNUC__ > (\d+)(?:.*__GNUC_MINOR__ > (\d+))?", condition):
            limits["gcc"] = ".".join(filter(None, found.groups()))
        elif (found := re.match(r"[\s(]*__clang_major__ >= (\d+)", condition)) and "HOS" not in message:
            limits["clang"] = str(int(found[1]) - 1)
    return limits


def nvcc_at(host: Host, path: str, nvccs: Sequence[Nvcc]) -> Nvcc | None:
    """Return the nvcc at a path: one of `nvccs` if the path leads there, or else one of unknown version."""
    if not host.files.is_file(path):
        return None
    real = nvcc_behind(host, path)
    same = (nvcc for nvcc in nvccs if nvcc_behind(host, nvcc.path) == real)
    return next(same, None) or Nvcc(path=path, home=posixpath.dirname(posixpath.dirname(path)))


def shell_toolchain(host: Host, nvccs: Sequence[Nvcc]) -> Toolchain:
    """Return the nvcc and the host compiler that a build would use.

    The order is that of PyTorch's extension builder, which most setup.py files follow.
    """
    variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if host.variables.get(name)), "")
    if variable:
        home = host.absolute(host.variables[variable])
        toolchain = Toolchain(home=home, chosen_by=variable, nvcc=nvcc_at(host, f"{home}/bin/nvcc", nvccs))
    elif on_path := host.which("nvcc"):
        toolchain = Toolchain(chosen_by="PATH", nvcc=nvcc_at(host, on_path[0], nvccs))
    else:
        toolchain = Toolchain(nvcc=nvcc_at(host, f"{USUAL_HOME}/bin/nvcc", nvccs))
    if toolchain.nvcc and not skips_compiler_check(host):
        toolchain.compiler, toolchain.compiler_chosen_by = _host_compiler(host, toolchain.nvcc)
    return toolchain


def skips_compiler_check(host: Host) -> bool:
    flags = (host.variables.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    return any("-allow-unsupported-compiler" in value for value in flags)


def _host_compiler(host: Host, nvcc: Nvcc) -> tuple[Compiler | None, str]:
    """Return the compiler that nvcc would call, and what selects it."""
    for name in ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"):
        if found := _CCBIN.findall(host.variables.get(name, "")):
            return compiler_named(host, found[-1]), name
    for name in ("NVCC_CCBIN", "CUDAHOSTCXX"):
        if value := host.variables.get(name):
            return compiler_named(host, value), name
    # nvcc puts its own folder first on PATH, where people, Debian and conda leave a gcc that it accepts.
    folder = glob.escape(posixpath.dirname(nvcc_behind(host, nvcc.path)))
    patterns = (f"{folder}/gcc", f"{folder}/*-conda-linux-gnu-g++", f"{folder}/../../nvidia-cuda-toolkit/bin/gcc")
    beside = next((path for pattern in patterns for path in host.files.glob(pattern)), "")
    if beside and folder != "/usr/bin":
        return compiler_named(host, beside), "nvcc's own folder"
    return compiler_named(host, "gcc"), "PATH"
