"""gpu.arch-unsupported and driver.too-old, for the kernels of the packages on top of the frameworks."""

import ntpath
from collections.abc import Iterator, Sequence

from msgspec import Struct

from compat_matrix import coverage
from cudafix.faults import new_finding
from cudafix.frameworks.extensions.choosing import is_plugin
from cudafix.frameworks.kernel_fit import binary_runs_on, bulk_targets, deciding_binaries, group_runs_on, runs_on
from cudafix.frameworks.names import part_of
from cudafix.model.findings import Finding, Severity, Superseded, of_workload
from cudafix.model.kernels import KernelBinary, KernelGroup
from cudafix.model.patterns import regex
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package, Skip, Workload
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.age import driver_cuda, drivers_of_workloads
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.packages import architectures, misfits
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.rules.packages.subjects import capabilities, gpus_with, title_of

# Packages whose kernels run only when asked for, or when a caller finds a GPU that they are for.
_OPTIONAL = regex(
    r"(sgl-)?(deep-?ep|deep-?gemm|flash-?mla)|flash-attn-3|pplx-kernels|flashinfer-jit-cache.*"
    r"|(nccl|nixl|nvshmem|mooncake).*|torchao|xgboost.*|lightgbm|catboost"
)
_BEFORE_HOPPER = (75, 80, 86, 89)
_VLLM_ATTENTION, _VLLM_HOPPER_ATTENTION = "_vllm_fa2_C.", "_vllm_fa3_C."


class PtxTooNew(Struct, frozen=True):
    """A package has only PTX for a GPU, of a version that the driver cannot compile."""

    package: Package
    cuda: str  # the oldest release whose driver can; empty if that is newer than the matrix
    newest_isa: str  # that the present driver compiles


def kernel_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Judge each package's kernels for each GPU, and its PTX against the driver that it loads."""
    if not any(workload.kernels for workload in context.snapshot.workloads):
        return
    yield from architectures.unknown_gpu_skips(context)
    drivers = {workload.name: driver for workload, driver in drivers_of_workloads(context)}
    for workload in context.snapshot.workloads:
        package = context.snapshot.wheel(workload.package) if workload.kernels else None
        if not package or _goes_with_its_framework(context, package):
            continue
        lacking = [sm for sm in capabilities(context) if not runs_on(workload.kernels, sm, package=package.name)]
        if lacking:
            yield from _no_kernels(context, workload, package, lacking)
        served = [sm for sm in capabilities(context) if sm not in lacking]
        driver = drivers.get(workload.name, driver_version(context))
        if driver.value:
            yield from _judge_ptx(context, workload, package, served, driver.value)
        elif driver.is_unknown and _needs_ptx(workload, served):
            yield Skip("driver.too-old", f"the driver's version is not known: {driver.origin}")


def _goes_with_its_framework(context: CheckContext, package: Package) -> bool:
    """Tell whether this is a companion, such as torchvision, of a framework that a repair replaces."""
    return part_of(package.name, "companion") in to_be_replaced(context)


def _no_kernels(context: CheckContext, workload: Workload, package: Package, sms: list[int]) -> Iterator[Finding]:
    is_optional = _is_optional(workload, package)
    starts_at_hopper = not any(runs_on(workload.kernels, sm) for sm in _BEFORE_HOPPER)
    if (is_optional or starts_at_hopper) and _is_a_dependency(context, package):
        return  # it came with a package that runs on more GPUs than this part of it does

    binary = max(deciding_binaries(workload.kernels, package.name), key=lambda each: _bundles(each.groups))
    has = f"{binary.path} has {architectures.describe(bulk_targets(binary.groups))}."
    effect = f'None of that runs on {gpus_with(context, sms)}, so its first kernel fails with "no kernel image".'
    severity = architectures.severity_for(context, architectures.Misfit(sms, only_ptx=False), fails=True)
    advice = architectures.advice_for(
        severity, f"Install a build of {package.name} that supports every GPU here. Another driver will not help."
    )
    if is_optional:
        severity, advice = "info", "Nothing, unless you ask for those kernels: they are not used by default."
    yield new_finding(
        architectures.ID,
        severity=severity,
        subject=title_of(workload),
        summary=f"{workload.title} has no kernels for {architectures.which_gpus(context, sms)}",
        evidence=(has, effect),
        advice=advice,
        workloads=(workload.name,),
        explains=(Superseded(of_workload("driver.too-old", workload.name)),) if severity == "error" else (),
        detail=misfits.Misfit(package, "kernels") if severity == "error" else None,
    )


def _is_optional(workload: Workload, package: Package) -> bool:
    """Tell whether the package works without its kernels: it is known to, or they are all in plugins."""
    if _OPTIONAL.fullmatch(package.name):
        return True
    essential = {binary.path for binary in workload.binaries if binary.essential}
    paths = [binary.path for binary in workload.kernels]
    in_wheel = [path[len(package.location) + 1 :].replace("\\", "/") for path in paths]
    return essential.isdisjoint(paths) and all(map(is_plugin, in_wheel))


def _is_a_dependency(context: CheckContext, package: Package) -> bool:
    """Tell whether another package always requires this one."""
    lines = (line for other in context.snapshot.packages if other is not package for line in other.requires)
    return any(name_of(line) == package.name for line in lines if "extra" not in line.partition(";")[2])


def _bundles(groups: Sequence[KernelGroup]) -> int:
    return sum(group.bundles for group in groups)


def _needs_ptx(workload: Workload, sms: Sequence[int]) -> bool:
    groups = [group for binary in workload.kernels for group in binary.groups]
    return any(coverage(group.targets, sm) == "ptx" for group in groups for sm in sms)


def _judge_ptx(
    context: CheckContext, workload: Workload, package: Package, sms: Sequence[int], driver: str
) -> Iterator[Finding | Skip]:
    """Report the worst that comes of PTX which a GPU needs and the driver cannot compile."""
    if not _needs_ptx(workload, sms):
        return
    floor = context.platform.driver_floor(context.matrix, workload.cuda.value) if workload.cuda.value else None
    if floor and numbers(driver) < numbers(floor):
        return  # the driver runs none of the package, which has its own finding
    limit = context.matrix.newest_ptx(driver_cuda(context, driver) or "")
    if not limit:
        yield Skip("driver.too-old", f"the matrix does not say which PTX driver {driver} compiles")
        return

    cases = [(binary, sm) for sm in sms for binary in workload.kernels if _too_new(binary, sm, limit)]
    for severity in ("error", "warning", "info"):
        worst = [(binary, sm) for binary, sm in cases if _harm(workload, package, binary, sm, limit) == severity]
        if worst:
            binary = worst[0][0]
            affected = [sm for each, sm in worst if each is binary]
            yield _ptx_finding(context, workload, package, binary, affected, driver, limit)
            return


def _too_new(binary: KernelBinary, sm: int, limit: str) -> list[KernelGroup]:
    """Return the groups that would run on this GPU with a newer driver, and do not with this one."""
    return [group for group in binary.groups if group_runs_on(group, sm) and not group_runs_on(group, sm, limit)]


def _harm(workload: Workload, package: Package, binary: KernelBinary, sm: int, limit: str) -> Severity:
    """Return an error if the package's first work fails, a warning if one library is lost, and otherwise info."""
    if _is_optional(workload, package):
        return "info"
    if binary_runs_on(binary, sm, limit) or not binary_runs_on(binary, sm):
        return "info"
    if not runs_on(workload.kernels, sm, limit, package.name):
        return "error"
    if ntpath.basename(binary.path).startswith(_VLLM_ATTENTION):
        return "info" if _vllm_has_other_attention(workload, sm) else "error"
    return "warning"


def _vllm_has_other_attention(workload: Workload, sm: int) -> bool:
    """Tell whether vLLM prefers another library to FlashAttention 2: version 3 on Hopper, FlashInfer on a B200."""
    if sm // 10 == 9:
        return any(ntpath.basename(binary.path).startswith(_VLLM_HOPPER_ATTENTION) for binary in workload.kernels)
    return sm // 10 == 10


def _ptx_finding(
    context: CheckContext,
    workload: Workload,
    package: Package,
    binary: KernelBinary,
    sms: list[int],
    driver: str,
    limit: str,
) -> Finding:
    harm = _harm(workload, package, binary, sms[0], limit)
    lost = _too_new(binary, sms[0], limit)
    isa = max((group.ptx_isa for group in lost), key=numbers)
    cuda = context.matrix.cuda_for_ptx(isa) or ""
    which = "its kernels" if _bundles(lost) == _bundles(binary.groups) else "some of its kernels"
    version = f"{isa}, from CUDA {cuda}" if cuda else isa
    evidence = (
        f"For {gpus_with(context, sms)}, {binary.path} has {which} only as PTX {version}.",
        f'Driver {driver} compiles PTX up to {limit}, so they fail with "unsupported toolchain" (error 222).',
    )
    severity: Severity = "info"
    if harm != "info":
        misfit = architectures.Misfit(sms, only_ptx=True)
        severity = architectures.severity_for(context, misfit, fails=harm == "error")
    title = title_of(workload)
    if severity == "info":
        return new_finding(
            "driver.minor-compatibility",
            severity=severity,
            subject=title,
            evidence=evidence,
            values={"title": title},
            workloads=(workload.name,),
        )
    targets = listing(f"sm_{sm}" for sm in sms)
    return new_finding(
        "driver.too-old",
        severity=severity,
        subject=title,
        evidence=evidence,
        values={"title": title},
        advice=f"Install a build of {package.name} for an older CUDA or with code for {targets}, or a newer driver.",
        workloads=(workload.name,),
        explains=(Superseded(of_workload("driver.minor-compatibility", workload.name)),),
        detail=PtxTooNew(package, cuda, limit),
    )
