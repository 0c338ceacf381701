"""link.not-symlink, link.dangling, link.missing and link.wrong-target, among the libraries of one folder."""

import dataclasses
import posixpath
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from cudafix.faults import new_finding
from cudafix.loader.files import Trace
from cudafix.model.errors import Unknown
from cudafix.model.findings import Finding
from cudafix.model.libraries import TOOLKIT_LINK, driver_version_in, is_driver_library, is_misnamed_file, stem, suffix
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext, ElfDependency, cached_per_context
from cudafix.rules.driver.installed import installed_versions
from cudafix.rules.libraries.alternatives import deleted_links
from cudafix.rules.libraries.failures import (
    UNUSED,
    effect_of,
    failures,
    is_searched,
    names_of,
    not_found,
    severity_of,
    workloads_of,
)
from cudafix.rules.libraries.library_dirs import (
    Folder,
    copies,
    folder_holding,
    library_folders,
    library_paths,
    serves_as,
)
from cudafix.rules.libraries.link_chains import (
    abi_of,
    is_misnamed,
    links_from,
    loads_broken_by,
    loads_through,
    passes_through,
)
from cudafix.rules.libraries.link_targets import Choice, choose_target, sonames_in, target_elsewhere


class LinkFault(Struct, frozen=True):
    path: str
    choice: Choice
    dependencies: tuple[ElfDependency, ...] = ()  # the loads that it breaks
    twin: str = ""  # an unversioned name that became a regular file along with it
    lost: str = ""  # the missing file that it leads to


@cached_per_context
def link_findings(context: CheckContext) -> list[Finding]:
    """Check every symlink of the GPU stack, and report those that should exist and do not."""
    found: dict[str, Finding] = {}
    for folder in library_folders(context):
        for name in folder.names:
            with suppress(Unknown):  # a file that we may not read is judged where something loads it
                finding = _judge(context, folder, name)
                if finding:
                    found.setdefault(finding.subject, finding)
        for finding in _missing_links(context, folder):
            found.setdefault(finding.subject, finding)
    return [
        *found.values(),
        *_missing_alternatives(context),
        *_missing_for_loading(context),
        *_missing_for_linking(context),
    ]


def _judge(context: CheckContext, folder: Folder, name: str) -> Finding | None:
    path = folder.at(name)
    trace, elf = context.files.trace(path), context.files.elf(path)
    if not trace.entry:
        return _dangling(context, folder, name, trace)
    if not elf or elf.defect:
        return None
    if not serves_as(name, elf.soname, path, context):
        return _across_sonames(context, folder, name, elf.soname)
    if posixpath.basename(trace.path) != name or trace.path != path:
        return _other_driver(context, folder, name, trace)
    if name == elf.soname and suffix(name) and not folder.is_wheel:
        return _not_symlink(context, folder, name)
    return None


def _not_symlink(context: CheckContext, folder: Folder, name: str) -> Finding | None:
    """Report a soname that is a regular file, beside the file that it should be a symlink to."""
    choice = choose_target(context, folder, name, copy=True)
    if not choice.target and not choice.doubtful:
        return None
    unversioned = folder.at(f"{stem(name)}.so")
    entry, elf = context.files.lstat(unversioned), context.files.elf(unversioned)
    is_copy_too = entry and entry.kind == "file" and elf and elf.soname == name
    if choice.target:
        advice = f"Make it a symlink to {choice.target}; the copy is kept for undo."
    else:
        advice = _advice_without_target(choice)
    return new_finding(
        "link.not-symlink",
        severity="warning",
        subject=folder.at(name),
        evidence=(
            f"{folder.at(name)} is a regular file beside {choice.target or listing(choice.doubtful)}.",
            'ldconfig warns that it "is not a symbolic link", and the copy keeps loading after an update.',
        ),
        values={"library": name},
        advice=advice,
        detail=LinkFault(folder.at(name), choice, twin=unversioned if is_copy_too else ""),
    )


def _dangling(context: CheckContext, folder: Folder, name: str, trace: Trace) -> Finding | None:
    """Report the last symlink of a broken chain. The ones before it are intact."""
    links = links_from(context, folder.at(name))
    if trace.loops:
        looping = [link for link in links if trace.links.count(link) > 1] or links
        path = max(looping, key=lambda link: (len(suffix(posixpath.basename(link))), link))
    else:
        path = links[-1]
        if _is_reported_elsewhere(context, path, trace):
            return None

    choice, shown_name = Choice(), name
    if stem(posixpath.basename(path)) == stem(name):
        shown_name = posixpath.basename(path)
        choice = choose_target(context, folder_holding(context, path), shown_name)
    leaves_folder = not trace.loops and posixpath.dirname(trace.path) != folder.path
    if leaves_folder and not choice.target and not choice.doubtful:
        choice = target_elsewhere(context, name, abi_of(context, folder), besides=links)
    if not choice.target and is_driver_library(name) and _has_no_driver_files(context):
        return None

    dependencies = []
    for link in _names_leading_through(context, path):
        dependencies += loads_broken_by(context, link, choice)
    return _dangling_finding(context, shown_name, LinkFault(path, choice, tuple(dependencies)), trace)


def _is_reported_elsewhere(context: CheckContext, last_link: str, trace: Trace) -> bool:
    """Tell whether a chain breaks at a dangling /usr/local/cuda, or at a soname that is reported as link.missing."""
    if trace.links[-1] != last_link and _is_broken_toolkit_link(context, trace.links[-1]):
        return True
    missing, folder = posixpath.basename(trace.path), folder_holding(context, trace.path)
    return missing in sonames_in(context, folder).values() and bool(choose_target(context, folder, missing).target)


def _names_leading_through(context: CheckContext, link: str) -> list[str]:
    return [path for path in library_paths(context) if passes_through(context, path, link)]


def _dangling_finding(context: CheckContext, name: str, fault: LinkFault, trace: Trace) -> Finding:
    dependencies, choice = fault.dependencies, fault.choice
    if choice.target:
        advice = f"Point it at {choice.target}."
    elif choice.doubtful:
        advice = _advice_without_target(choice)
    elif dependencies:
        advice = "The library itself is gone: install it again."
    else:
        advice = "Remove the leftover."
    entry = context.files.lstat(fault.path)
    target = entry.target if entry else ""
    problem = "leads back to it" if trace.loops else "does not exist"
    return new_finding(
        "link.dangling",
        severity=severity_of(dependencies),
        subject=fault.path,
        summary=f"The symlink {name} leads nowhere",
        evidence=(f"{fault.path} points to {target}, which {problem}.", *effect_of(dependencies, UNUSED)),
        advice=advice,
        workloads=workloads_of(dependencies),
        libraries=names_of(dependencies),
        detail=fault if trace.loops else replace(fault, lost=trace.path),
    )


def _missing_links(context: CheckContext, folder: Folder) -> Iterator[Finding]:
    """Report each SONAME of a folder's files that has no symlink there."""
    files = sonames_in(context, folder)
    misnamed = set()
    for dependency in context.dependencies():
        loaded = dependency.lookup.loaded
        if loaded and is_misnamed(context, dependency):
            misnamed.add(context.files.real(loaded.path) or loaded.path)
    sonames = {soname for file, soname in files.items() if folder.at(file) not in misnamed}
    for soname in sorted(sonames - set(folder.names)):
        choice = choose_target(context, folder, soname)
        dependencies = loads_broken_by(context, folder.at(soname), choice)
        if choice.target and not folder.is_stubs and (dependencies or not folder.is_wheel):
            yield _missing(
                folder.at(soname), choice, dependencies, f"{choice.target} is there, and its SONAME is {soname}."
            )


def _missing_alternatives(context: CheckContext) -> Iterator[Finding]:
    """Report a deleted symlink of update-alternatives' that a load needs, such as Debian's libcuda.so.1."""
    if not failures(context):
        return
    with suppress(Unknown):  # a saved snapshot may not have recorded the database
        for path, inner_link, target in deleted_links(context.files):
            lost = not_found(context, [posixpath.basename(path)])
            dependencies = [dependency for dependency in lost if is_searched(context, dependency, path)]
            if dependencies:
                finding = _missing(path, Choice(target), dependencies, f"update-alternatives leads it to {target}.")
                fault = LinkFault(path, Choice(target), tuple(dependencies), lost=inner_link)
                yield dataclasses.replace(finding, advice="Have update-alternatives make it again.", detail=fault)


def _missing_for_loading(context: CheckContext) -> Iterator[Finding]:
    """Report the unversioned names that a workload tries to load. The others are only for building."""
    unversioned = [dependency.name for dependency in context.dependencies() if not suffix(dependency.name)]
    for dependency in not_found(context, unversioned):
        for folder in library_folders(context):
            path = folder.at(dependency.name)
            if dependency.name in folder.names or folder.is_stubs or not is_searched(context, dependency, path):
                continue
            choice = choose_target(context, folder, dependency.name)
            if choice.target and abi_of(context, folder) == dependency.lookup.requester.elf.abi:
                yield _missing(path, choice, [dependency], f"{choice.target} is there.")
                break


def _missing_for_linking(context: CheckContext) -> Iterator[Finding]:
    """Report the unversioned names that a workload links against at run time, as Triton does with libcuda.so."""
    abi = context.snapshot.system.loader.abi
    for workload in context.snapshot.workloads:
        for name in workload.links_against:
            sonames = copies(context, f"{name}.1", abi)
            if not sonames or copies(context, name, abi) or "TRITON_LIBCUDA_PATH" in context.snapshot.variables:
                continue
            path = f"{posixpath.dirname(sonames[0])}/{name}"
            if not context.files.lstat(path):
                proof = f"{workload.title} {workload.version} links against it whenever it compiles a kernel."
                yield _missing(path, Choice(f"{name}.1", "That is the driver's soname."), [], proof)


def _missing(path: str, choice: Choice, dependencies: list[ElfDependency], proof: str) -> Finding:
    folder, name = posixpath.split(path)
    return new_finding(
        "link.missing",
        severity=severity_of(dependencies),
        subject=path,
        evidence=(f"{folder} has no {name}. {proof}", *effect_of(dependencies, UNUSED if suffix(name) else "")),
        values={"library": name},
        advice=f"Create it, pointing at {choice.target}.",
        workloads=workloads_of(dependencies),
        libraries=names_of(dependencies),
        detail=LinkFault(path, choice, tuple(dependencies)),
    )


def _across_sonames(context: CheckContext, folder: Folder, name: str, soname: str) -> Finding | None:
    """Report a name that leads to a library with another SONAME, such as libcudart.so.11.0 to libcudart.so.12."""
    path = folder.at(name)
    dependencies = [dependency for dependency in loads_through(context, path) if is_misnamed(context, dependency)]
    links = links_from(context, path)
    if folder.is_wheel and not links:
        return None  # auditwheel gives the libraries that it bundles other SONAMEs
    if not dependencies and _is_harmless_name(context, path, soname, is_symlink=bool(links)):
        return None
    for link in links:
        if posixpath.basename(link) == name:
            path = link  # the last symlink with that name is the one to change
    choice = choose_target(context, folder_holding(context, path), name)
    effect = _effect_of_wrong_soname(context, name, dependencies)
    what = f"leads to {context.files.real(path)}" if links else "is a file"
    if choice.target:
        advice = f"Point it at {choice.target}."
    elif dependencies:
        advice = f"Remove it and install the real {name}."
    else:
        advice = "Remove it."
    return new_finding(
        "link.wrong-target",
        severity=severity_of(dependencies),
        subject=path,
        summary=f"{name} is really {soname}",
        evidence=(f"{path} {what}, whose SONAME is {soname}.", effect),
        advice=advice,
        workloads=workloads_of(dependencies),
        libraries=names_of(dependencies),
        detail=LinkFault(path, choice, tuple(dependencies)),
    )


def _is_harmless_name(context: CheckContext, path: str, soname: str, *, is_symlink: bool) -> bool:
    """Tell whether a name that nothing loads may differ from its library's SONAME."""
    name = posixpath.basename(path)
    # conda links each file of targets/*/lib into lib under its own name, full version and all.
    has_its_own_name = not is_symlink or posixpath.basename(context.files.real(path) or "") == name
    if has_its_own_name and not is_misnamed_file(name, soname):
        return True
    is_alias = not suffix(name) or stem(soname) != stem(name)  # such as libnvidia-wfb.so.1
    return not not_found(context, [name]) and is_alias


def _effect_of_wrong_soname(context: CheckContext, name: str, dependencies: list[ElfDependency]) -> str:
    for dependency in dependencies:
        if dependency.lookup.missing_version:
            return f"The loader refuses it: version `{dependency.lookup.missing_version}' not found."
    if dependencies:
        who = listing(dependency.workload.title for dependency in dependencies)
        return f"{who} would call it as if it were {name}, and may crash or compute wrongly."
    if not_found(context, [name]):
        return "ldconfig caches a library under its SONAME, so the loader never finds it."
    return UNUSED


def _other_driver(context: CheckContext, folder: Folder, name: str, trace: Trace) -> Finding | None:
    """Report a symlink to another driver version's library, where the installed driver's file is beside it."""
    file = posixpath.basename(trace.path)
    version, installed = driver_version_in(file), installed_versions(context)
    if not version or not installed or version in installed:
        return None
    # NVIDIA's container runtime points libcuda.so.1 at a forward-compatibility package's file on purpose.
    if any(other.path.endswith("/compat") and file in other.names for other in library_folders(context)):
        return None
    path = links_from(context, folder.at(name))[-1]
    choice = choose_target(context, folder_holding(context, path), posixpath.basename(path))
    if not choice.target or context.files.real(posixpath.join(posixpath.dirname(path), choice.target)) == trace.path:
        return None
    dependencies = loads_through(context, path)
    return new_finding(
        "link.wrong-target",
        severity=severity_of(dependencies),
        subject=path,
        summary=f"{posixpath.basename(path)} leads to driver {version}, but {installed[0]} is installed",
        evidence=(
            f"{path} leads to {file}.",
            "The driver's libraries work only with the kernel module of their own version.",
        ),
        advice=f"Point it at {choice.target}.",
        workloads=workloads_of(dependencies),
        libraries=names_of(dependencies),
        detail=LinkFault(path, choice, tuple(dependencies)),
    )


def _has_no_driver_files(context: CheckContext) -> bool:
    """Tell whether the driver's files arrive only at run time, as in an image and in WSL."""
    return context.snapshot.hardware_is_stated or not installed_versions(context)


def _is_broken_toolkit_link(context: CheckContext, link: str) -> bool:
    return bool(TOOLKIT_LINK.fullmatch(posixpath.basename(link))) and not context.files.stat(link)


def _advice_without_target(choice: Choice) -> str:
    """Return the advice where several files have the SONAME, and none is clearly the right one."""
    first = choice.doubtful[0]
    if is_driver_library(first) or driver_version_in(first):
        files = listing(choice.doubtful)
        return f"{files} cannot be matched to the installed driver, so reinstall the driver's libraries."
    return f"Link it to the one that you mean: {listing(choice.doubtful, 'or')}."
