"""What a check was able to judge, so that its verdict claims no more than that."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from cudafix.model.errors import Unknown
from cudafix.model.findings import Diagnosis, Selection
from cudafix.model.snapshot import Package, Workload
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.libraries.linking import links
from cudafix.rules.packages.subjects import capabilities, usable_gpus
from cudafix.rules.registry import RULES
from cudafix.rules.toolchain.jit_packages import jit_users, triton_of
from cudafix.rules.unreachable import doubt_about

# The faults of the devices and the kernel module, which --gpu and --driver set aside.
_OF_HARDWARE = ("gpu.", "driver.", "container.", "wsl.")
_OF_STATED_HARDWARE = ("gpu.arch-unsupported", "driver.too-old", "driver.stub-loaded", "driver.compat-misused")

_OF_CAFFES_BUILD = ("caffe.misconfigured", "caffe.dependency-missing", "caffe.source-outdated", "caffe.python-unfit")


class Judged(Struct, frozen=True):
    """One package or program, and the names of the aspects by which it was judged."""

    name: str
    title: str
    version: str
    by: tuple[str, ...]
    not_by: tuple[str, ...] = ()  # those that it should have been judged by too


class _Aspect(NamedTuple):
    name: str
    fault: str  # the chief fault that judging by it can find
    is_known: Callable[[CheckContext, Workload], bool]


def _knows_libraries(context: CheckContext, workload: Workload) -> bool:
    if context.snapshot.windows:
        return workload.name in context.snapshot.windows.loading
    return any(each is workload for each, _ in context.processes)


def _knows_symbols(context: CheckContext, workload: Workload) -> bool:
    return links(context, workload.name) is not None


def _knows_kernels(context: CheckContext, workload: Workload) -> bool:
    return bool((workload.architectures.value or workload.kernels) and capabilities(context))


def _knows_cuda_release(context: CheckContext, workload: Workload) -> bool:
    return bool(workload.cuda.value and driver_version(context).value)


def _knows_compilers(context: CheckContext, workload: Workload) -> bool:
    if workload.name == "torch":  # torch.compile and its extensions use them
        return bool(context.snapshot.building.jit and usable_gpus(context))
    return workload.package in _compiling(context)


def _compiling(context: CheckContext) -> dict[str, Package]:
    """Return the packages whose compilers were looked for, by name."""
    if not context.snapshot.building.jit:
        return {}
    users = [*jit_users(context, "triton"), *jit_users(context, "nvcc")]
    packages = [user.package for user in users]
    triton = triton_of(context)
    if triton and usable_gpus(context):
        packages.append(triton)
    return {package.name: package for package in packages}


_ASPECTS = (
    _Aspect("libraries", "library.missing", _knows_libraries),
    _Aspect("symbols", "library.symbol-missing", _knows_symbols),
    _Aspect("kernels", "gpu.arch-unsupported", _knows_kernels),
    _Aspect("compilers", "toolkit.headers-missing", _knows_compilers),
    _Aspect("driver", "driver.too-old", _knows_cuda_release),
)


def judged_workloads(context: CheckContext, selection: Selection) -> list[Judged]:
    """List every package and program, each with what it was judged by. That may be nothing."""
    aspects = [each for each in _ASPECTS if selection.admits(each.fault) and _has_rule(context, each.fault)]
    judged = []
    for workload in context.snapshot.workloads:
        names = []
        for aspect in aspects:
            with suppress(Unknown):
                if aspect.is_known(context, workload):
                    names.append(aspect.name)
        # Whatever is loaded has symbols. The rules themselves list a skip for kernels or a driver that they lack.
        left = [each.name for each in aspects if each.name == "symbols" and "libraries" in names]
        not_by = tuple(name for name in left if name not in names)
        judged.append(Judged(workload.package or workload.name, workload.title, workload.version, tuple(names), not_by))
    # A package that only compiles has no binary of its own, and so is no workload.
    if any(aspect.name == "compilers" for aspect in aspects):
        seen = {each.name for each in judged}
        others = [package for name, package in _compiling(context).items() if name not in seen]
        judged += [Judged(package.name, package.name, package.version, ("compilers",)) for package in others]
    return _with_caffes_build(context, judged) if selection.admits(_OF_CAFFES_BUILD[0]) else judged


def _knows_caffes_build(context: CheckContext) -> bool:
    caffe = context.snapshot.building.caffe
    return bool(caffe and caffe.inputs and caffe.inputs.prerequisites)


def _with_caffes_build(context: CheckContext, judged: list[Judged]) -> list[Judged]:
    """Add that a Caffe tree's build was judged. Unless it has been built for a GPU, it is no workload."""
    if not _knows_caffes_build(context):
        return judged
    caffe = next((each for each in judged if each.name == "caffe"), Judged("caffe", "Caffe", "", ()))
    return [*(each for each in judged if each is not caffe), replace(caffe, by=(*caffe.by, "build"))]


def could_find(context: CheckContext, diagnosis: Diagnosis, selection: Selection, fault: str) -> bool:
    """Tell whether the check looked for a fault, so that its absence from the findings means something."""
    if not selection.admits(fault) or not _has_rule(context, fault):
        return False
    if any(fnmatchcase(fault, skip.id) for skip in diagnosis.skipped):
        return False
    snapshot = context.snapshot
    if snapshot.hardware_is_stated and fault.startswith(_OF_HARDWARE):
        return fault in _OF_STATED_HARDWARE
    if fault in _OF_CAFFES_BUILD:
        return _knows_caffes_build(context)
    if fault == "container.gpu-not-passed":  # also of a host, whose engine is judged only beside a GPU
        return bool(snapshot.platform.container or (snapshot.platform.hosts and snapshot.gpus.value))
    return bool(snapshot.platform.container) or not fault.startswith("container.")


def could_find_in(judged: Judged, fault: str) -> bool:
    """Tell whether a package was judged by the aspect that would show a fault."""
    for aspect in _ASPECTS:
        if aspect.fault == fault:
            return aspect.name in judged.by
    if fault.startswith("toolkit."):
        return "compilers" in judged.by
    return "libraries" in judged.by


def _has_rule(context: CheckContext, fault: str) -> bool:
    if doubt_about(context.snapshot, fault):
        return False
    return any(fault in rule.ids and rule.applies_to(context) for rule in RULES)
