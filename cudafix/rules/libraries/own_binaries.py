"""Faults among an extension's own binaries: one is absent, is for an older cuDNN, or is optional and would not load."""

import posixpath
from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.libraries import is_driver_library, opened_later, suffix
from cudafix.model.snapshot import Skip
from cudafix.model.versions import major, numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext, ElfDependency
from cudafix.rules.libraries.glibc_loader import tidy
from cudafix.rules.libraries.library_dirs import library_paths
from cudafix.rules.packages.misfits import Misfit, its_broken_pin


def is_unshipped_variant(context: CheckContext, dependency: ElfDependency) -> bool:
    """Tell whether a package opens a binary of its own that its wheel never had."""
    path, package = dependency.lookup.name, context.snapshot.wheel(dependency.workload.package)
    is_own = any(binary.path == path for binary in dependency.workload.binaries)
    return is_own and package is not None and path not in package.files


def unshipped_variant_finding(context: CheckContext, dependency: ElfDependency) -> Finding:
    """Report that bitsandbytes has no library for PyTorch's CUDA, or for the one that BNB_CUDA_VERSION names."""
    workload, package = dependency.workload, context.snapshot.wheel(dependency.workload.package)
    torch = next(each for each in context.snapshot.workloads if each.name == workload.on_top_of)
    cuda = torch.cuda.value or ""
    label = "".join(map(str, numbers(cuda)[:2]))
    evidence = f"It opens {dependency.name}, which its wheel does not have, so none of its GPU functions work."
    if not package or f"cuda{label}." not in dependency.name:
        return new_finding(
            "library.missing",
            severity="error",
            subject=dependency.name,
            summary=f"BNB_CUDA_VERSION names a library that {workload.title} does not have",
            evidence=(evidence,),
            advice=f"Unset BNB_CUDA_VERSION, so that it takes the library for PyTorch's CUDA {cuda}.",
            workloads=(workload.name,),
        )
    return new_finding(
        "library.missing",
        severity="error",
        subject=package.name,
        summary=f"{package.name} {package.version} has no library for PyTorch's CUDA {cuda}",
        evidence=(evidence,),
        advice=f"Install a release of {package.name} that has one.",
        workloads=(workload.name,),
        libraries=(dependency.name,),
        explains=its_broken_pin(package),
        detail=Misfit(package, "cuda"),
    )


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
