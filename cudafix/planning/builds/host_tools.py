"""Find or plan the C++ compiler, Python's headers and git for a build."""

import posixpath
from contextlib import suppress
from typing import NamedTuple

from compat_matrix import Matrix
from cudafix.actions.base import Manual
from cudafix.actions.plan import Step
from cudafix.model.errors import Unknown
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.planning.environments import conda_step
from cudafix.planning.glibc import patch_step
from cudafix.planning.nvcc import ProvidedNvcc
from cudafix.planning.privileges import privilege_for
from cudafix.planning.repositories import install_step
from cudafix.planning.targets import is_on_path
from cudafix.planning.toolkits import host_compiler
from cudafix.rules.context import CheckContext
from cudafix.rules.toolchain.headers import clashing_with_glibc
from cudafix.solver.libraries import glibc_clash
from cudafix.solver.target import Environment, Target


class HostTools(NamedTuple):
    cxx_compiler: str
    steps: list[Step]  # those that come before the environment's pip steps
    patches: list[Step]  # those that need nvcc to be there

    @property
    def c_compiler(self) -> str:
        folder, name = posixpath.split(self.cxx_compiler)
        return posixpath.join(folder, name.replace("g++", "gcc"))


def host_tools(
    nvcc: ProvidedNvcc,
    environment: Environment,
    target: Target,
    matrix: Matrix,
    context: CheckContext | None,
) -> HostTools:
    """Take a g++ that nvcc accepts: an installed one, else conda's, which needs no root, else the distribution's."""
    packages: list[str] = []
    steps = []
    if environment.kind in ("venv", "system") and _lacks_python_headers(context, environment):
        packages += target.distro.python_header_packages(environment.python)
    clash = _glibc_clash(nvcc, target, matrix, context)
    compiler = _installed_compiler(nvcc.cuda, matrix, context)
    if environment.kind == "conda" and (clash or not compiler):  # its compiler has an older glibc's headers
        compiler, clash = f"{environment.prefix}/bin/g++", []
        steps += _conda_compiler_steps(nvcc.cuda, environment, matrix)
    elif not compiler:
        older = host_compiler(nvcc.cuda, target, matrix)
        compiler = older or "g++"
        if older is None:
            steps.append(_no_compiler_step(nvcc.cuda, matrix))
        else:
            packages += [target.distro.compiler_package(older)] if older else target.distro.cxx_packages or ["g++"]
    if packages:
        steps.append(install_step(f"Install {listing(packages)}", "Building from source needs that.", packages, target))
    patches = []
    if clash:
        header = f"{nvcc.home}/include/crt/math_functions.h"
        why = f"CUDA {nvcc.cuda}'s headers clash with this system's glibc."
        patches.append(patch_step(header, clash, why, privilege_for(context, header) if context else "root"))
    return HostTools(compiler, steps, patches)


def git_steps(target: Target, context: CheckContext | None) -> list[Step]:
    """Return the step that installs git, if it is lacking. On Windows that is left to the user."""
    if target.os == "windows" or _has_program(context, "git"):
        return []
    return [install_step("Install git", "A package comes from a repository.", ["git"], target)]


def _installed_compiler(cuda: str, matrix: Matrix, context: CheckContext | None) -> str:
    """Return the default g++ if nvcc accepts it, or else the newest that it does."""
    found = [each for each in context.snapshot.building.compilers if each.family == "gcc"] if context else []
    accepted = [each for each in found if matrix.accepts_compiler(cuda, "gcc", each.version) is not False]
    if not accepted:
        return ""
    if accepted[0] is found[0] and accepted[0].path.endswith("/g++"):
        return accepted[0].path
    return max(accepted, key=lambda compiler: numbers(compiler.version)).path


def _conda_compiler_steps(cuda: str, environment: Environment, matrix: Matrix) -> list[Step]:
    present = environment.package("gxx", "conda")
    if present and matrix.accepts_compiler(cuda, "gcc", present.version) is not False:
        return []
    limit = matrix.compiler_limit(cuda)
    gcc = environment.package("gcc", "conda")
    if gcc and matrix.accepts_compiler(cuda, "gcc", gcc.version):  # the user chose it, so g++ joins it
        limit = gcc.version
    specs = [f"{name}={limit}" if limit else name for name in ("gcc", "gxx")]
    return [conda_step("Install conda's compiler", "nvcc needs it.", "install", specs, environment)]


def _no_compiler_step(cuda: str, matrix: Matrix) -> Step:
    reason = f"CUDA {cuda}'s nvcc accepts no later one, and this system packages none. Put it first on PATH, or "
    reason += "install into a conda environment, where cudafix takes conda's."
    return Step(title=f"Get a g++ {matrix.compiler_limit(cuda)} or older", reason=reason, action=Manual())


def _glibc_clash(nvcc: ProvidedNvcc, target: Target, matrix: Matrix, context: CheckContext | None) -> list[str]:
    """Return the functions to patch. An installed nvcc is judged by its header, which may have been patched."""
    building = context.snapshot.building if context else None
    if building and building.toolchain and building.toolchain.glibc_header:
        for installed in building.nvccs:
            if installed.home == nvcc.home and installed.math_header:
                return list(clashing_with_glibc(installed, building.toolchain))
    if context:
        with suppress(Unknown):
            if context.files.is_file(f"{nvcc.home}/include/crt/math_functions.h.orig"):
                return []
    return glibc_clash(nvcc.cuda, target, matrix)


def _has_program(context: CheckContext | None, program: str) -> bool:
    with suppress(Unknown):
        return context is not None and is_on_path(context, program)
    return True


def _lacks_python_headers(context: CheckContext | None, environment: Environment) -> bool:
    """Only a distribution ships its Python without them."""
    if not context:
        return True
    python = context.snapshot.python.value
    with suppress(Unknown):
        if python and (context.files.real(python.interpreter) or "").startswith("/usr/bin/"):
            return not context.files.glob(f"/usr/include/python{environment.python}*/Python.h")
    return False
