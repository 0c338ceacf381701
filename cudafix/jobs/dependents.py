"""Find what still needs a toolkit or a cuDNN: packages, environments and running programs."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudafix.actions.plan import Step
from cudafix.jobs.footprints import Footprint, is_driver_package
from cudafix.jobs.harm import broken_by, user_title
from cudafix.loader.files import is_under
from cudafix.model.activation import edits_in
from cudafix.model.driver_packages import is_core
from cudafix.model.libraries import is_driver_library
from cudafix.model.ownership import Ownership, OwningPackage
from cudafix.model.requirements import name_of
from cudafix.model.wording import first_few
from cudafix.planning.activation import activation_scripts
from cudafix.planning.simulation import after
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.failures import failures
from cudafix.rules.libraries.library_dirs import library_paths
from cudafix.rules.toolchain.jit_packages import jit_users
from cudafix.rules.toolchain.nvcc import compiling_packages


class Going(NamedTuple):
    """Tells whether a file is among those that go."""

    footprint: Footprint
    paths: set[str]

    def takes(self, path: str) -> bool:
        return path in self.paths or any(is_under(path, folder) for folder in self.footprint.folders)


def stranded(going: Sequence[OwningPackage], packages: Sequence[OwningPackage]) -> list[OwningPackage]:
    """Return the packages that stay, and have a dependency which only those that go provide."""
    names = {package.name for package in going}
    staying = [package for package in packages if package.name not in names]
    lost = _provided(going) - _provided(staying)
    left = _provided(staying)
    return [each for each in staying if any(lost & set(choice) and not left & set(choice) for choice in each.depends)]


def _provided(packages: Sequence[OwningPackage]) -> set[str]:
    return {name for package in packages for name in (package.name, *package.provides)}


def with_metapackages(going: list[OwningPackage], packages: Sequence[OwningPackage]) -> list[OwningPackage]:
    """Add NVIDIA's packages that hold no program and no library, and only exist to bring in those that go."""
    found = list({package.name: package for package in going}.values())
    while going:
        going = [package for package in stranded(found, packages) if _is_metapackage(package)]
        found += going
    return found


def _is_metapackage(package: OwningPackage) -> bool:
    is_nvidias = re.match(r"cuda($|-)|cudnn|nvidia-gds", package.name) and not is_driver_package(package)
    return bool(is_nvidias) and not any(re.search(r"/bin/|\.so\b|-packages/", path) for path in package.paths)


def orphaned_driver(going: Sequence[OwningPackage], packages: Sequence[OwningPackage]) -> list[str]:
    """Return the driver's packages that apt has only as dependencies of those that go, directly or not."""
    providers: dict[str, list[OwningPackage]] = {}
    for package in packages:
        for name in (package.name, *package.provides):
            providers.setdefault(name, []).append(package)
    seen = {package.name for package in going}
    waiting = list(going)
    found: list[OwningPackage] = []
    while waiting:
        package = waiting.pop()
        for name in (*(name for choice in package.depends for name in choice), *package.recommends):
            for provider in providers.get(name, ()):
                if provider.is_automatic and provider.name not in seen:
                    seen.add(provider.name)
                    (found if is_driver_package(provider) else waiting).append(provider)
    return sorted(package.name for package in found)


def driver_of_metapackages(going: Sequence[OwningPackage], packages: Sequence[OwningPackage]) -> list[str]:
    """Return the driver's packages if a metapackage goes that may have brought them. It goes by their names."""
    if not any(re.fullmatch(r"cuda(-runtime)?(-\d+-\d+)?", package.name) for package in going):
        return []
    return sorted({package.name for package in packages if is_core(package.name)})


def needing_packages(context: CheckContext, going: Footprint, ownership: Ownership) -> Iterator[str]:
    """Yield a sentence for each kind of package that depends on what goes."""
    for kind, own, everyone in (("system", going.packages, ownership.system), ("conda", going.conda, ownership.conda)):
        names = [package.name for package in stranded(own, everyone)]
        if names:
            yield f"These {kind} packages depend on it: {first_few(names)}."
    wheels = {wheel.name for wheel in going.wheels}
    names = []
    for package in context.snapshot.packages:
        required = {name_of(line) for line in package.requires if "extra" not in line.partition(";")[2]}
        if package.manager == "pip" and package.name not in wheels and required & wheels:
            names.append(package.name)
    if names:
        yield f"These Python packages depend on it: {first_few(names)}."


def needing_programs(going: Going, ownership: Ownership) -> Iterator[str]:
    for program in ownership.running:
        path = next(filter(going.takes, program.libraries), "")
        if path:
            yield f"Process {program.pid} ({program.name or 'unnamed'}) is running with {path}."


def needing_environment(context: CheckContext, going: Going, steps: Sequence[Step]) -> Iterator[str]:
    """Yield a sentence for each way in which one environment needs what goes."""
    python = context.snapshot.python.value
    if python and any(is_under(python.prefix, folder) for folder in going.footprint.folders):
        yield f"The environment {python.prefix} lies inside it."
    yield from broken_by(context, without(context, going, steps))
    for load in context.dependencies():
        path = context.files.real(load.lookup.loaded.path) if load.lookup.loaded else None
        if path and is_driver_library(load.name) and going.takes(path) and "/stubs/" not in path:
            yield f"{path} is the driver's library that loads here."
            break
    yield from _needing_elsewhere(context, going)
    yield from _compiling_with(context, going)


def without(context: CheckContext, going: Going, steps: Sequence[Step]) -> CheckContext:
    """Return the machine after the steps, and also without the files of the packages that they remove."""
    emptied = context.fork()
    for path in going.paths:
        entry = context.files.lstat(path) if ".so" in path or path.endswith((".bc", "/nvcc")) else None
        if entry and entry.kind != "folder":
            emptied.files.overlay(path, None)
    return after(emptied, steps)


def _needing_elsewhere(context: CheckContext, going: Going) -> Iterator[str]:
    """Report a library that is not found from this shell, and of which only copies that go are known.

    Its user may well set LD_LIBRARY_PATH in a job script, or load a module.
    """
    reported = set()
    for load in failures(context):
        named = [path for path in library_paths(context) if posixpath.basename(path) == load.name]
        copies = [real for real in map(context.files.real, named) if real and "/stubs/" not in real]
        if copies and all(map(going.takes, copies)) and load.workload.name not in reported:
            reported.add(load.workload.name)
            yield f"{user_title(context, load.workload)} needs {load.name}, and only {copies[0]} provides it."


def _compiling_with(context: CheckContext, going: Going) -> Iterator[str]:
    python, toolchain = context.snapshot.python.value, context.snapshot.building.toolchain
    if not python:
        return
    for script in activation_scripts(context)[:1]:
        homes = [edit.value for edit in edits_in(context.files.text(script) or "") if edit.name == "CUDA_HOME"]
        if homes and homes[-1]:
            if context.files.real(homes[-1]) in going.footprint.homes:
                yield f"It is the default in {python.prefix}. `cudafix use` there chooses another."
            return
    users = [*compiling_packages(context), *(user.package.name for user in jit_users(context, "nvcc"))]
    if users and toolchain and toolchain.nvcc and toolchain.nvcc.home in going.footprint.homes:
        yield f"{users[0]} in {python.prefix} compiles with {toolchain.nvcc.path}. `cudafix use` chooses another."
