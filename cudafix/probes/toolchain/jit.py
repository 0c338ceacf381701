"""Find what a package needs to compile at run time: compilers, Python's headers and the linker's libraries."""

import glob
import posixpath
import re
from collections.abc import Iterable

from compat_matrix import Matrix
from compat_matrix.rows import JitPackage
from cudafix.host.machine import Host
from cudafix.model.snapshot import PythonEnvironment, Snapshot
from cudafix.model.toolchain import TRITONS, JitTools, LinkedLibrary, Program
from cudafix.probes.python import venv_settings


def probe_jit_tools(host: Host, matrix: Matrix, snapshot: Snapshot) -> JitTools | None:
    """Return the tools, or None if nothing in the environment compiles."""
    python = snapshot.python.value
    installed = {package.name for package in snapshot.packages if package.manager == "pip"}
    rows = [row for row in matrix.rows(JitPackage) if row.package in installed]
    if not python or not (rows or installed.intersection(TRITONS)):
        return None
    c_compiler = _program(host, python, "CC", ("gcc", "clang"))
    cxx_compiler = _program(host, python, "CXX", ("c++", "g++", "clang++"))
    base = _base_prefix(host, python)
    tools = JitTools(
        c_compiler=c_compiler,
        cxx_compiler=cxx_compiler,
        python_base=base,
        has_python_h=_has_python_h(host, python, base),
        lacks_libc_headers=_lacks_libc_headers(host, c_compiler.path),
    )
    if not c_compiler.path or not tools.has_python_h or tools.lacks_libc_headers:
        tools.triton_cache = _filled_triton_cache(host)
    toolchain = snapshot.building.toolchain
    if toolchain and toolchain.nvcc:
        linkers = _linker_folders(host, cxx_compiler.path, snapshot.system.loader.default_folders)
        for row in rows:
            tools.unlinkable += _unlinkable(host, row, toolchain.home or toolchain.nvcc.home, linkers)
    return tools


def _program(host: Host, python: PythonEnvironment, variable: str, usual_names: tuple[str, ...]) -> Program:
    """Return the compiler that an environment variable names, or else the first of the usual ones."""
    usual = _first_program(host, python, usual_names)
    words = host.variables.get(variable, "").split()
    if not words:
        return Program(path=usual)
    return Program(path=_first_program(host, python, words[:1]), variable=variable, named=words[0], usual=usual)


def _first_program(host: Host, python: PythonEnvironment, names: Iterable[str]) -> str:
    for name in names:
        if "/" in name:
            paths = [host.absolute(name)]
        else:  # activating the environment puts its bin first on PATH
            paths = [f"{python.prefix}/bin/{name}", next(host.programs_named(name), "")]
        for path in paths:
            if path and host.files.is_file(path):
                return path
    return ""


def _base_prefix(host: Host, python: PythonEnvironment) -> str:
    """Return the prefix of the Python that a virtual environment was made from."""
    interpreter = host.real(python.interpreter)
    home = venv_settings(host.text(f"{python.prefix}/pyvenv.cfg")).get("home")
    is_copied = interpreter.startswith(f"{host.real(python.prefix)}/")
    folder = host.real(home) if home and is_copied else posixpath.dirname(interpreter)
    return posixpath.dirname(folder)


def _has_python_h(host: Host, python: PythonEnvironment, base: str) -> bool:
    # The folder's name may end in the build's flags, as python3.13t does.
    folders = [
        f"{prefix}/include/python{python.version}{flags}"
        for prefix in (base, python.prefix)
        for flags in ("", "t", "m", "d")
    ]
    for variable in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
        folders += host.path_list(variable)
    return any(host.files.stat(f"{folder}/Python.h") for folder in folders)


def _lacks_libc_headers(host: Host, compiler: str) -> bool:
    """Tell whether the system's gcc has its own headers and not libc's, which Debian's only recommends."""
    if not compiler or not host.real(compiler).startswith("/usr/bin/") or host.files.stat("/usr/include/stdlib.h"):
        return False
    return bool(host.files.glob("/usr/lib*/gcc/*/*/include/stddef.h"))


def _filled_triton_cache(host: Host) -> str:
    """Return Triton's cache if it holds the helper module, compiled at some earlier time."""
    home = host.variables.get("TRITON_HOME") or host.home
    cache = host.absolute(host.variables.get("TRITON_CACHE_DIR") or f"{home}/.triton/cache")
    return cache if host.files.glob(f"{glob.escape(cache)}/*/cuda_utils*.so") else ""


def _linker_folders(host: Host, compiler: str, system_folders: Iterable[str]) -> list[str]:
    """Return the folders that the linker searches for any package. Neither LD_LIBRARY_PATH nor ld.so.conf counts."""
    folders = [*host.path_list("LIBRARY_PATH"), *system_folders, "/usr/local/lib", "/usr/local/lib64"]
    for variable in ("LDFLAGS", "FLASHINFER_EXTRA_LDFLAGS"):
        folders += map(host.absolute, re.findall(r"-L ?(\S+)", host.variables.get(variable, "")))
    if compiler:
        folders.append(f"{posixpath.dirname(posixpath.dirname(compiler))}/lib")
    return folders


def _unlinkable(host: Host, row: JitPackage, home: str, linkers: list[str]) -> list[LinkedLibrary]:
    """Return the libraries that a package links to and the linker would not find."""
    searched = [f"{home}/{folder}" for folder in row.searches]
    if "lib64" in row.searches and host.exists(f"{home}/lib64"):  # lib is only tried in its place
        searched = [folder for folder in searched if folder != f"{home}/lib"]
    found = []
    for name in row.links:
        paths = [f"{folder}/lib{name}.{kind}" for folder in (*searched, *linkers) for kind in ("so", "a")]
        if any(host.files.stat(path) for path in paths):
            continue
        copy = _copy_of(host, name, [f"{home}/lib64", f"{home}/lib", f"{home}/lib/stubs", *linkers])
        found.append(LinkedLibrary(package=row.package, name=name, home=home, copy=copy))
    return found


def _copy_of(host: Host, name: str, folders: list[str]) -> str:
    """Return the path of a library under its shortest name, such as libcudart.so.13, or ""."""
    for folder in folders:
        paths = filter(host.files.is_file, host.files.glob(f"{glob.escape(folder)}/lib{name}.so*"))
        shortest = min(paths, key=len, default="")
        if shortest:
            return shortest
    return ""
