"""Install the compilers and headers that packages compile with, and put libraries where the linker looks."""

import posixpath
from collections.abc import Iterator

from cudafix.actions.files import SetLink
from cudafix.actions.plan import Step
from cudafix.distros.base import Distro
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.libraries import COMPONENTS
from cudafix.model.toolchain import LinkedLibrary
from cudafix.model.wording import listing
from cudafix.planning.environments import conda_step
from cudafix.planning.repositories import install_step
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import advice_step, by_hand, fixing, on_path, pip_steps
from cudafix.remedies.variables import change_variable
from cudafix.rules.context import CheckContext
from cudafix.rules.toolchain.jit import MissingTools, Part, Unlinkable
from cudafix.solver.target import Environment
from cudafix.solver.wheels import toolkit_requirement


def for_missing_tools(context: CheckContext, finding: Finding, fault: MissingTools) -> Iterator[Step]:
    """Unset a variable that names no compiler, then install what is still missing: by conda, or else as root."""
    target, tools = target_for(context), fault.tools
    environment = target.environment
    if not environment:
        return
    parts = list(fault.parts)
    for part, compiler in (("c", tools.c_compiler), ("c++", tools.cxx_compiler)):
        if part in parts and compiler.variable:
            edit = VariableEdit(compiler.variable, value=compiler.usual or ("gcc" if part == "c" else "g++"))
            yield change_variable(context, finding, edit, f"There is no {compiler.named}.")
            if compiler.usual:
                parts = [other for other in parts if other != part]
    if "python" in parts and tools.python_base != "/usr":
        parts.remove("python")
        yield _restore_python(finding, tools.python_base, environment)
    if not parts:
        return
    if environment.kind == "conda":
        yield conda_compiler_step(context, finding, environment, with_cxx="c++" in parts)
        return
    names = [name for part in parts for name in _system_packages(part, target.distro, environment.python)]
    names = list(dict.fromkeys(names))
    if names:
        yield fixing(finding, install_step(f"Install {listing(names)}", f"{finding.summary}.", names, target))
    else:
        yield advice_step(finding, privilege="root")


def _system_packages(part: Part, distro: Distro, python: str) -> tuple[str, ...]:
    if part == "python":
        return distro.python_header_packages(python)
    return distro.cxx_packages if part == "c++" else distro.c_packages


def _restore_python(finding: Finding, base: str, environment: Environment) -> Step:
    """Return the step for a Python that no system package owns, and that came with its headers."""
    package = environment.package("python", "conda")
    reason = f"The Python in {base} has lost its headers."
    if package and environment.kind == "conda":
        step = conda_step("Reinstall Python", reason, "reinstall", [f"python=={package.version}"], environment)
        return fixing(finding, step)
    return by_hand(finding, f"Install Python {environment.python} again, with its include folder", reason)


def conda_compiler_step(context: CheckContext, finding: Finding, environment: Environment, *, with_cxx: bool) -> Step:
    """Return the step that installs conda-forge's gcc, in a version that the chosen nvcc accepts."""
    toolchain = context.snapshot.building.toolchain
    limit = toolchain.nvcc.limits.get("gcc", "") if toolchain and toolchain.nvcc else ""
    names = ["gcc", "gxx"] if with_cxx else ["gcc"]
    specs = [f"{name}={limit}" for name in names] if limit else names
    reason = f"{finding.summary}. conda's compiler brings glibc headers of its own."
    return fixing(finding, conda_step("Install conda's compiler", reason, "install", specs, environment))


def for_unlinkable(context: CheckContext, finding: Finding, fault: Unlinkable) -> Iterator[Step]:
    """Give the library its unversioned name where the linker looks, or install it if it is not there at all."""
    library, files = fault.library, context.files
    if not library.copy:
        yield from _install_library(context, finding, library)
        return
    has_lib64 = files.is_folder(f"{library.home}/lib64")
    folder = f"{library.home}/lib64" if has_lib64 else f"{library.home}/lib"  # wheels and conda have only lib
    path = files.resolve_parent(f"{folder}/lib{library.name}.so")
    if not files.is_file(path):
        is_beside = files.real(posixpath.dirname(library.copy)) == files.real(folder)
        target = posixpath.basename(library.copy) if is_beside else library.copy
        action = SetLink(path, files.lstat(path), target)
        yield on_path(context, finding, f"Link {path} to {target}", f"{finding.summary}.", action)
    is_searched = has_lib64 or folder in context.snapshot.variables.get("LIBRARY_PATH", "").split(":")
    if not is_searched:
        edit = VariableEdit("LIBRARY_PATH", prepend=(folder,))
        yield change_variable(context, finding, edit, "The linker searches the folders in it.")


def _install_library(context: CheckContext, finding: Finding, library: LinkedLibrary) -> Iterator[Step]:
    target, toolchain = target_for(context), context.snapshot.building.toolchain
    if not target.environment or not toolchain or not toolchain.nvcc or not toolchain.nvcc.version:
        return
    nvcc, environment = toolchain.nvcc, target.environment
    title, reason = f"Install lib{library.name} for the linker", f"{finding.summary}."
    development = f"{COMPONENTS[library.name].conda}-dev"
    if nvcc.headers_version:
        requirement = toolkit_requirement([library.name], nvcc.headers_version)
        yield from pip_steps(context, finding, title, reason, "install", [requirement])
    elif environment.kind == "conda" and context.files.real(nvcc.home) == context.files.real(environment.prefix):
        specs = [development, f"cuda-version={nvcc.version}"]
        yield fixing(finding, conda_step(title, reason, "install", specs, environment))
    elif target.has_package(rf"cuda-nvcc-{nvcc.version.replace('.', '-')}"):  # from NVIDIA's repository
        name = development if target.system.manager == "apt" else f"{development}el"
        yield fixing(finding, install_step(title, reason, [f"{name}-{nvcc.version.replace('.', '-')}"], target))
