"""Supply a library that is missing, or let the loader find one that is installed."""

import re
from collections.abc import Callable, Iterable, Iterator

from cudafix.actions.files import WriteText
from cudafix.actions.plan import Step
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.libraries import is_driver_library, is_gpu_library
from cudafix.model.wording import listing
from cudafix.planning.activation import activation_scripts
from cudafix.planning.environments import conda_step
from cudafix.planning.missing_libraries import supply
from cudafix.planning.plans import replace_build
from cudafix.planning.repositories import install_step
from cudafix.planning.simulation import after, is_safe_fix
from cudafix.planning.targets import target_for
from cudafix.remedies.libraries.cache import for_stale_cache
from cudafix.remedies.libraries.search_path import is_cuda_only, would_harm
from cudafix.remedies.steps import by_hand, fixing, on_path, parts_of, reinstall
from cudafix.remedies.variables import change_variable
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.environment_modules import module_command, replaced_by
from cudafix.rules.libraries.library_dirs import only_root_writes
from cudafix.rules.libraries.lost_files import LostFiles
from cudafix.rules.libraries.missing import Missing, NotOnPath, Unreadable
from cudafix.rules.packages.replacements import to_be_replaced


def for_missing(context: CheckContext, finding: Finding, missing: Missing) -> Iterator[Step | str]:
    if missing.owner:
        yield reinstall(context, finding, missing.owner)
    elif is_driver_library(missing.names[0]):
        reason = f"{finding.summary}. {finding.advice}"
        yield by_hand(finding, "Install the driver's compute libraries", reason, privilege="root")
    elif is_gpu_library(missing.names[0]):
        yield from _for_cuda_libraries(context, finding, missing)
    else:
        yield from _for_other_libraries(context, finding, missing)


def for_lost_files(context: CheckContext, finding: Finding, fault: LostFiles) -> Iterator[Step]:
    yield reinstall(context, finding, fault.package)


def _for_other_libraries(context: CheckContext, finding: Finding, missing: Missing) -> Iterator[Step]:
    """Install libraries that are not NVIDIA's: with conda where the loader would find them, or else in the system."""
    target = target_for(context)
    environment = target.environment
    in_conda: dict[str, str] = {}
    if environment and environment.kind == "conda" and missing.searches_environment:
        in_conda = _packages_of(missing.names, lambda name: context.matrix.library_package(name, "conda"))
        if in_conda:
            title, reason, specs = _wording(missing, in_conda)
            yield fixing(finding, conda_step(title, reason, "install", specs, environment))
    rest = [name for name in missing.names if name not in in_conda]
    in_system = _packages_of(rest, target.distro.library_package)
    if in_system:
        yield fixing(finding, install_step(*_wording(missing, in_system), target))
    unknown = [name for name in rest if name not in in_system]
    if unknown:
        reason = f"{missing.workload.title} links to {listing(unknown)}, and the matrix has no package for this system."
        yield by_hand(finding, f"Install the package that provides {unknown[0]}", reason)


def _packages_of(sonames: Iterable[str], look_up: Callable[[str], str]) -> dict[str, str]:
    """Map each soname to its package, leaving out those that have none."""
    packages = {soname: look_up(soname) for soname in sonames}
    return {soname: package for soname, package in packages.items() if package}


def _wording(missing: Missing, packages: dict[str, str]) -> tuple[str, str, list[str]]:
    """Return the title, the reason and the packages of a step that installs them."""
    names = list(dict.fromkeys(packages.values()))
    return f"Install {listing(names)}", f"{missing.workload.title} links to {listing(packages)}.", names


def _for_cuda_libraries(context: CheckContext, finding: Finding, missing: Missing) -> Iterator[Step | str]:
    """Install the missing CUDA libraries, or another build of the framework."""
    workload, target, fixes = missing.workload, target_for(context), (finding.id,)
    if workload.package and workload.name in to_be_replaced(context):  # the new build brings libraries of its own
        plan = replace_build(workload.name, workload.version, target, context.matrix, fixes=fixes)
        if plan.steps:
            yield from parts_of(plan)
            return
    cuda, cudnn = workload.cuda.value or "", workload.cudnn.value or ""
    plan = supply(
        cuda, cudnn, missing.names, target, context.matrix, fixes=fixes, on_search_path=missing.needs_search_path
    )
    if not plan.steps and workload.package:
        yield from plan.conflicts
        plan = replace_build(workload.name, workload.version, target, context.matrix, fixes=fixes)
    yield from parts_of(plan)


# Last in the order of ld.so.conf.d, so that it takes no library from a folder that was there before.
_OUR_CONFIGURATION = "/etc/ld.so.conf.d/zz-cudafix.conf"


def for_not_on_path(context: CheckContext, finding: Finding, fault: NotOnPath) -> Iterator[Step]:
    """Add the folders to ld.so.conf where that is ours to do and harmless, or else to LD_LIBRARY_PATH."""
    if fault.modules and is_safe_fix(context, finding, [_effect_of_modules(context, finding, fault)]):
        names = listing(module.name for module in fault.modules)
        reason = f"{finding.summary}. {finding.advice}"
        yield by_hand(finding, f"Load {names}", reason, *(module_command(context, module) for module in fault.modules))
        return
    for_environment = edit_library_path(context, finding, fault)
    may_be_cached = not fault.modules and all(_may_be_cached(context, folder) for folder in fault.folders)
    if may_be_cached and (context.snapshot.user.uid == 0 or not activation_scripts(context)):
        for_system = _ld_so_conf_steps(context, finding, fault)
        if is_safe_fix(context, finding, for_system):
            yield from for_system
            return
    if is_safe_fix(context, finding, [for_environment]):
        yield for_environment
    else:
        yield would_harm(finding)


def _effect_of_modules(context: CheckContext, finding: Finding, fault: NotOnPath) -> Step:
    """Return what loading the modules would do to LD_LIBRARY_PATH, as a step to simulate."""
    former = filter(None, (replaced_by(context, module) for module in fault.modules))
    dropped = tuple(folder for module in former for folder in module.library_folders)
    added = tuple(folder for module in reversed(fault.modules) for folder in module.library_folders)
    return change_variable(context, finding, VariableEdit("LD_LIBRARY_PATH", drop=dropped, prepend=added), "")


def _ld_so_conf_steps(context: CheckContext, finding: Finding, fault: NotOnPath) -> list[Step]:
    before = context.files.text(_OUR_CONFIGURATION) or "# Added by cudafix\n"
    text = "".join(f"{line}\n" for line in [*before.splitlines(), *fault.folders])
    action = WriteText.over(context.files, _OUR_CONFIGURATION, text)
    title = f"Add {listing(fault.folders)} to ld.so.conf.d"
    step = on_path(context, finding, title, f"It holds {listing(fault.names)}.", action)
    return [step, *for_stale_cache(after(context, [step]), finding)]


def edit_library_path(context: CheckContext, finding: Finding, fault: NotOnPath) -> Step:
    edit = VariableEdit("LD_LIBRARY_PATH", append=fault.folders)
    return change_variable(context, finding, edit, f"{listing(fault.folders)} holds {listing(fault.names)}.")


def for_unreadable(context: CheckContext, finding: Finding, fault: Unreadable) -> Iterator[Step]:
    yield by_hand(
        finding, f"Make {listing(fault.paths)} readable", "", ("chmod", "a+r", *fault.paths), privilege="root"
    )


def _may_be_cached(context: CheckContext, folder: str) -> bool:
    """Tell whether a folder may go into ld.so.conf.

    Every program trusts the cache, so only a folder that root alone can write to belongs in it.
    """
    if context.snapshot.system.distribution == "nixos":  # its loaders read no cache
        return False
    if re.search(r"[#=\n]|/(site|dist)-packages/", folder) or not is_cuda_only(context, folder):
        return False
    return only_root_writes(context, folder)
