"""Choose the environment modules that would supply the libraries which a workload misses."""

import re
from collections.abc import Sequence
from contextlib import suppress

from cudafix.model.errors import Unknown
from cudafix.model.libraries import is_driver_library, is_gpu_library, suffix
from cudafix.model.snapshot import EnvironmentModule, Workload
from cudafix.model.versions import major, numbers
from cudafix.rules.context import CheckContext, ElfDependency

Offer = dict[str, str]  # a library's name, to its path in one module


def choose_modules(context: CheckContext, dependencies: Sequence[ElfDependency]) -> dict[EnvironmentModule, Offer]:
    """Return few modules that supply the most of one workload's libraries, with at most one version of each."""
    workload = dependencies[0].workload
    candidates = [module for module in context.snapshot.environment_modules if not module.is_loaded]
    chosen = {}
    wanted = [each for each in dependencies if is_gpu_library(each.name) and not is_driver_library(each.name)]
    while wanted and candidates:
        offers = {module: _offer(context, module, wanted) for module in candidates}
        candidates = [module for module in candidates if offers[module] and _suits(context, module, workload)]
        if not candidates:
            break
        ranks = {module: (len(offers[module]), *_preference(module, workload)) for module in candidates}
        best = max(candidates, key=ranks.__getitem__)
        chosen[best] = offers[best]
        wanted = [dependency for dependency in wanted if dependency.name not in offers[best]]
        candidates = [module for module in candidates if module.family != best.family]
    return chosen


def replaced_by(context: CheckContext, module: EnvironmentModule) -> EnvironmentModule | None:
    """Return the other version of a module that is loaded now, if there is one."""
    modules = context.snapshot.environment_modules
    return next((other for other in modules if other.is_loaded and other.family == module.family), None)


def module_command(context: CheckContext, module: EnvironmentModule) -> tuple[str, ...]:
    """Return the command that loads a module, in the words that Lmod and Environment Modules share."""
    former = replaced_by(context, module)
    return ("module", "swap", former.name, module.name) if former else ("module", "load", module.name)


def _offer(context: CheckContext, module: EnvironmentModule, wanted: Sequence[ElfDependency]) -> Offer:
    offer: Offer = {}
    for folder in module.library_folders:
        with suppress(Unknown):  # a site may keep some software to a group
            names = context.files.names(folder)
            for dependency in wanted:
                elf = context.files.elf(f"{folder}/{dependency.name}") if dependency.name in names else None
                if elf and not elf.defect and elf.abi == dependency.lookup.requester.elf.abi:
                    offer.setdefault(dependency.name, f"{folder}/{dependency.name}")
    return offer


def _suits(context: CheckContext, module: EnvironmentModule, workload: Workload) -> bool:
    """Tell whether a module may be of the workload's CUDA major. Some sonames, such as cuRAND's, span several."""
    if not workload.cuda.value:
        return True
    majors = {major(_cuda_in_name(module))} - {0}
    with suppress(Unknown):
        names = [name for folder in module.library_folders for name in context.files.names(folder)]
        majors = {major(suffix(name)) for name in names if name.startswith("libcudart.so.")} or majors
    return not majors or major(workload.cuda.value) in majors


def _preference(module: EnvironmentModule, workload: Workload) -> tuple[bool, list[int]]:
    """Rank the release that the workload was built for first, and then the newest."""
    is_built_for = numbers(_cuda_in_name(module))[:2] == numbers(workload.cuda.value or "")[:2]
    return is_built_for, [int(number) for number in re.findall(r"\d{1,9}", module.name)]


def _cuda_in_name(module: EnvironmentModule) -> str:
    """Return "11.2" for cuda/11.2 and for cuDNN/8.1.0-CUDA-11.2, or else ""."""
    found = re.search(r"cuda[-_/]?(\d\d?(?:\.\d+)?)(?!\d)", module.name, re.I)
    return found[1] if found else ""
