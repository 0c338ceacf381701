"""Faults among an extension's own binaries: one is absent, is for an older cuDNN, or is optional and would not load."""

import posixpath
from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.frameworks.extensions.bitsandbytes import OVERRIDE, label_of
from cudafix.model.findings import Finding
from cudafix.model.libraries import is_core_library, is_driver_library, opened_later, suffix
from cudafix.model.snapshot import Skip
from cudafix.model.versions import major
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext, ElfDependency
from cudafix.rules.libraries.glibc_loader import tidy
from cudafix.rules.libraries.library_dirs import library_paths
from cudafix.rules.packages.misfits import Misfit, its_broken_pin
from cudafix.rules.packages.subjects import framework


def is_unshipped_variant(context: CheckContext, dependency: ElfDependency) -> bool:
    """Tell whether a package opens a binary of its own that its wheel never had."""
    path, package = dependency.lookup.name, context.snapshot.wheel(dependency.workload.package)
    is_own = any(binary.path == path for binary in dependency.workload.binaries)
    return is_own and package is not None and path not in package.files


def is_misled_by_override(context: CheckContext, dependency: ElfDependency) -> bool:
    """Tell whether BNB_CUDA_VERSION sends bitsandbytes to a library for another CUDA than PyTorch's."""
    override = context.snapshot.variables.get(OVERRIDE, "")
    if dependency.workload.package != "bitsandbytes" or override in ("", label_of(_torch_cuda(context))):
        return False
    if is_unshipped_variant(context, dependency):
        return True
    return is_core_library(dependency.name) and f"_cuda{override}." in dependency.lookup.requester.path


def override_finding(context: CheckContext, dependency: ElfDependency) -> Finding:
    workload = dependency.workload
    if is_unshipped_variant(context, dependency):
        summary = f"{OVERRIDE} names a library that {workload.title} does not have"
        cause = f"It opens {dependency.name}, which its wheel does not have"
    else:
        summary = f"{OVERRIDE} names a CUDA release that {workload.title} does not find"
        cause = f"It opens {dependency.lookup.requester.path}, which finds no {dependency.name}"
    return new_finding(
        "library.missing",
        severity="error",
        subject=OVERRIDE,
        summary=summary,
        evidence=(f"{cause}, so none of its GPU functions work.",),
        advice=f"Unset {OVERRIDE}, so that it takes the library for PyTorch's CUDA {_torch_cuda(context)}.",
        workloads=(workload.name,),
    )


def unshipped_variant_finding(context: CheckContext, dependency: ElfDependency) -> Finding:
    """Report that bitsandbytes has no library for PyTorch's CUDA."""
    workload, package = dependency.workload, context.snapshot.wheel(dependency.workload.package)
    return new_finding(
        "library.missing",
        severity="error",
        subject=workload.package,
        summary=f"{workload.title} {workload.version} has no library for PyTorch's CUDA {_torch_cuda(context)}",
        evidence=(f"It opens {dependency.name}, which its wheel does not have, so none of its GPU functions work.",),
        advice=f"Install a release of {workload.package} that has one.",
        workloads=(workload.name,),
        libraries=(dependency.name,),
        explains=its_broken_pin(package) if package else (),
        detail=Misfit(package, "cuda") if package else None,
    )


def _torch_cuda(context: CheckContext) -> str:
    torch = framework(context, "torch")
    return (torch.cuda.value or "") if torch else ""


def wants_older_cudnn(context: CheckContext, dependency: ElfDependency) -> bool:
    """Tell whether CTranslate2's own cuDNN misses its parts, and the machine has those of a later major.

    A later release of the package is then a smaller change than a second cuDNN.
    """
    requester = posixpath.basename(dependency.lookup.requester.path)
    if dependency.workload.package != "ctranslate2" or not requester.startswith("libcudnn-"):
        return False
    return _newest_cudnn(context) > major(suffix(dependency.name))


def _newest_cudnn(context: CheckContext) -> int:
    names = map(posixpath.basename, library_paths(context))
    return max((major(suffix(name)) for name in names if name.startswith("libcudnn_")), default=0)


def older_cudnn_finding(context: CheckContext, dependency: ElfDependency) -> Finding:
    workload, newest = dependency.workload, _newest_cudnn(context)
    package = context.snapshot.wheel(workload.package)
    return new_finding(
        "cudnn.version-mismatch",
        severity="error",
        subject=workload.package,
        summary=f"{workload.title} {workload.version} is built for cuDNN {workload.cudnn.value}, not {newest}",
        evidence=(f"Its own copy of cuDNN opens {dependency.name}, and ends the process when that is not found.",),
        advice=f"Install a release of {workload.package} that is built for cuDNN {newest}.",
        workloads=(workload.name,),
        libraries=(dependency.name,),
        detail=Misfit(package, "cudnn") if package else None,
    )


def import_order_skips(context: CheckContext) -> Iterator[Skip]:
    """Name a package whose renamed cuDNN has parts only if PyTorch was imported before it."""
    for workload, process in context.processes:
        for front in process.binaries:
            if not workload.on_top_of or not front.elf.soname.startswith("libcudnn-"):
                continue
            for name, _ in opened_later(front.elf.soname)[:1]:
                lookup = process.find(name)
                candidates = context.searcher.candidates(name, front, process.program)
                if lookup and lookup.loaded and not any(each.state == "taken" for each in candidates):
                    yield Skip(
                        "library.not-on-path",
                        f"{workload.title} finds cuDNN only in a program that imports torch before it; "
                        f"for any other, add {posixpath.dirname(tidy(context, lookup.loaded.path))} to LD_LIBRARY_PATH",
                    )


def optional_binary_skips(context: CheckContext) -> Iterator[Skip]:
    """Name the optional binaries that would not load. Only the user's program decides whether that matters."""
    for workload, process in context.processes:
        optional = {binary.path for binary in workload.binaries if not binary.essential}
        failed = [
            lookup
            for lookup in process.lookups
            if lookup.not_found
            and not lookup.required
            and lookup.requester.path in optional
            and not is_driver_library(lookup.name)
        ]
        if failed:
            binary = posixpath.basename(failed[0].requester.path)
            names = [lookup.name for lookup in failed if lookup.requester is failed[0].requester]
            yield Skip(
                "library.missing",
                f"whether {workload.title} will use {binary} is not known; it would not find {listing(names[:3])}",
            )
