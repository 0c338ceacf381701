"""gpu.arch-unsupported: a build that has no code for one of the GPUs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compat_matrix import coverage
from compat_matrix.architectures import Coverage
from cudafix.faults import new_finding
from cudafix.frameworks import framework_named
from cudafix.frameworks.names import PACKAGED
from cudafix.model.findings import Finding, Severity, Superseded, of_workload
from cudafix.model.snapshot import Skip, Workload
from cudafix.model.versions import major, numbers, release
from cudafix.model.wording import capitalised, listing
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.driver.age import driver_cuda
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.packages.subjects import (
    WrongBuild,
    capabilities,
    gpus_with,
    its_missing_libraries,
    title_of,
    usable_gpus,
)
from cudafix.rules.stack import loaded_library

ID = "gpu.arch-unsupported"


class Misfit(NamedTuple):
    """The compute capabilities that a build has no binary code for."""

    sms: list[int]
    only_ptx: bool  # every one of them can run it once the driver has compiled its PTX


def misfit(coverages: dict[int, Coverage]) -> Misfit | None:
    """Return the GPUs that cannot run a build, or else those that need its PTX. None if it has code for all."""
    for level in ("none", "ptx"):
        sms = [sm for sm, found in coverages.items() if found == level]
        if sms:
            return Misfit(sms, only_ptx=level == "ptx")
    return None


def toolkit_coverage(context: CheckContext, cuda: str, sm: int) -> Coverage:
    """Return how a CUDA release supports a GPU.

    A release or a GPU that is newer than the matrix counts as covered, since nothing is known against it.
    """
    row = context.matrix.cuda_release(cuda)
    is_unlisted = sm > max(context.matrix.cuda_releases()[-1].sms)
    if row is None or is_unlisted or context.matrix.cuda_runs_on(cuda, sm):
        return "binary"
    return "ptx" if sm > min(row.sms) else "none"


def severity_for(context: CheckContext, found: Misfit, *, fails: bool) -> Severity:
    """Return a misfit's severity, which is info where CUDA_VISIBLE_DEVICES may hide those GPUs.

    That variable counts GPUs in an order of its own, so a value that may hide them is trusted to.
    """
    fitting = sum(gpu.sm not in found.sms for gpu in usable_gpus(context))
    visible = context.snapshot.variables.get("CUDA_VISIBLE_DEVICES", "")
    if visible and len(visible.split(",")) <= fitting:
        return "info"
    return "error" if fails else "warning"


def advice_for(severity: Severity, advice: str) -> str:
    return "Nothing, as long as CUDA_VISIBLE_DEVICES hides that GPU." if severity == "info" else advice


def describe(architectures: Sequence[str]) -> str:
    """Word a build's architectures, as in "code for sm_80 and sm_90, and PTX for compute_90"."""
    binary = listing(name for name in architectures if name.startswith("sm_"))
    ptx = listing(name for name in architectures if name.startswith("compute_"))
    parts = []
    if binary:
        parts.append(f"code for {binary}")
    if ptx:
        parts.append(f"PTX for {ptx}")
    return ", and ".join(parts)


def which_gpus(context: CheckContext, sms: Sequence[int]) -> str:
    """Word the GPUs of these compute capabilities for a summary."""
    if set(sms) != set(capabilities(context)):
        return "one of your GPUs"
    return "your GPU" if len(usable_gpus(context)) == 1 else "your GPUs"


def unknown_gpu_skips(context: CheckContext) -> Iterator[Skip]:
    """Skip the GPUs that no kernels can be judged for."""
    if context.snapshot.gpus.is_unknown:
        yield Skip(ID, "the GPUs are not known; name them with --gpu")
    unlisted = [gpu.name for gpu in usable_gpus(context) if not gpu.sm]
    if unlisted:
        yield Skip(ID, f"the compute capability of {listing(unlisted)} is not known")


@cached_per_context
def architecture_findings(context: CheckContext) -> list[Finding | Skip]:
    return list(_judge_all(context))


def _judge_all(context: CheckContext) -> Iterator[Finding | Skip]:
    workloads = [workload for workload in context.snapshot.workloads if _is_judged(workload)]
    if not workloads:
        return
    yield from unknown_gpu_skips(context)
    if not capabilities(context):
        return
    for workload in workloads:
        finding = _by_its_list(context, workload) or _by_its_cuda(context, workload)
        if finding:
            yield finding
        elif not workload.architectures.value and workload.name in ("torch", "tensorflow", "onnxruntime"):
            yield Skip(ID, f"{workload.title} was judged by its CUDA release alone: {workload.architectures.origin}")


def _is_judged(workload: Workload) -> bool:
    """Tell whether this is a GPU build of a framework or of a program. Caffe has a rule of its own."""
    if not workload.cuda.value:
        return False
    if workload.package:
        return workload.name in PACKAGED
    return workload.name != "caffe"


def _by_its_list(context: CheckContext, workload: Workload) -> Finding | None:
    """Judge a build by the architectures that it was compiled for."""
    listed = workload.architectures.value
    if not listed:
        return None
    found = misfit({sm: coverage(listed, sm) for sm in capabilities(context)})
    if not found:
        return None
    if found.only_ptx and not workload.package:  # programs such as Ollama ship only PTX on purpose
        _, fails = _effect(context, workload, found)
        if not fails:
            return None
    return _finding(context, workload, found, f"This build has {describe(listed)}.")


def _by_its_cuda(context: CheckContext, workload: Workload) -> Finding | None:
    """Judge a build by its CUDA release, since the libraries that it calls have kernels only for that one's GPUs."""
    matrix, built_for = context.matrix, workload.cuda.value or ""
    loaded = _loaded_release(context, workload)
    cuda = loaded or built_for
    judged = cuda
    is_sure = loaded and workload.package and not workload.architectures.value
    if matrix.has_minor_compatibility(built_for) and not is_sure:
        # It may run on the libraries of any release of its major, so only the newest one's limits are sure.
        judged = _newest_of_major(context, cuda)
    row = matrix.cuda_release(cuda)
    found = misfit({sm: toolkit_coverage(context, judged, sm) for sm in capabilities(context)})
    if row and found:
        has = f"It uses CUDA {cuda}, which targets sm_{row.sms[0]} to sm_{row.sms[-1]}."
        return _finding(context, workload, found, has)
    if workload.name == "jax":
        return _by_jax_releases(context, workload, cuda)
    return None


def _newest_of_major(context: CheckContext, cuda: str) -> str:
    same_major = [row.cuda for row in context.matrix.cuda_releases() if major(row.cuda) == major(cuda)]
    return same_major[-1] if same_major else cuda


def _loaded_release(context: CheckContext, workload: Workload) -> str:
    """Return the CUDA release of the runtime that the workload loads, or "" if its version does not tell.

    A soname is not enough, since the releases of one major may share it.
    """
    library = framework_named(workload.name).runtime_library if workload.package else "libcudart"
    runtime = loaded_library(context, workload, library)
    if runtime and major(runtime.version) == major(workload.cuda.value or "") and len(numbers(runtime.version)) > 2:
        return release(runtime.version)
    return ""


def _by_jax_releases(context: CheckContext, workload: Workload, cuda: str) -> Finding | None:
    """Judge JAX by the range of GPUs that the matrix gives for its release."""
    builds = context.matrix.jax_builds(workload.version)
    build = next((build for build in builds if major(build.cuda_min) == major(cuda)), None)
    if not build:
        return None
    coverages: dict[int, Coverage] = {}
    for sm in capabilities(context):
        if sm < build.sm_min:
            coverages[sm] = "none"
        elif build.sm_max and sm // 10 > build.sm_max // 10:
            coverages[sm] = "ptx"
    found = misfit(coverages)
    if not found:
        return None
    upper = f"to sm_{build.sm_max}" if build.sm_max else "and newer"
    return _finding(context, workload, found, f"Its releases for this CUDA support sm_{build.sm_min} {upper}.")


def _is_miscompiled(context: CheckContext, cuda: str, sm: int) -> bool:
    """Tell whether the GPU is known to compute wrongly with what its driver makes of this release's PTX."""
    is_old_cuda = not context.matrix.has_minor_compatibility(cuda)
    return is_old_cuda and context.matrix.gpu_has_feature("miscompiles-old-ptx", sm)


def _is_ptx_too_new(context: CheckContext, workload: Workload) -> bool:
    """Tell whether the build's CUDA, which wrote its PTX, is newer than the driver's."""
    driver = driver_version(context).value
    newest_cuda = driver_cuda(context, driver) if driver else None
    return bool(newest_cuda) and numbers(newest_cuda or "") < numbers(workload.cuda.value or "")[:2]


def _finding(context: CheckContext, workload: Workload, found: Misfit, has: str) -> Finding:
    """Word the finding. `has` is a sentence on what the build supports."""
    effect, fails = _effect(context, workload, found)
    severity = severity_for(context, found, fails=fails)
    # A newer driver would not make this build run.
    too_old = Superseded(of_workload("driver.too-old", workload.name))
    return new_finding(
        ID,
        severity=severity,
        subject=title_of(workload),
        summary=f"{workload.title} has no kernels for {which_gpus(context, found.sms)}",
        evidence=(has, effect),
        advice=advice_for(severity, _advice(context, workload, found)),
        workloads=(workload.name,),
        explains=(too_old, *its_missing_libraries(context, workload)) if severity == "error" else (),
        detail=WrongBuild(workload) if workload.package else None,
    )


def _effect(context: CheckContext, workload: Workload, found: Misfit) -> tuple[str, bool]:
    """Return a sentence on what happens on those GPUs, and whether that is a failure."""
    cuda, gpus = workload.cuda.value or "", gpus_with(context, found.sms)
    driver = driver_version(context).value
    if not found.only_ptx:
        return f'None of that runs on {gpus}. The GPU is still listed, and then fails with "no kernel image".', True
    if _is_ptx_too_new(context, workload):
        return f"{capitalised(gpus)} could run only its PTX, which driver {driver} is too old to compile.", True
    if _is_miscompiled(context, cuda, max(found.sms)):
        return f"On {gpus} the driver must compile all of CUDA {cuda} first, and the results are often wrong.", True
    return f"{capitalised(gpus)} runs it only once the driver has compiled its PTX, which is slow.", False


def _advice(context: CheckContext, workload: Workload, found: Misfit) -> str:
    if not workload.package:
        return f"Build it again with a CUDA release that targets {listing(f'sm_{sm}' for sm in found.sms)}."
    if not context.matrix.gpu_has_feature("framework-builds", max(capabilities(context))):
        return f"No build of {workload.title} supports so old a card. Use it on the CPU, or with a newer GPU."
    advice = f"Install a build of {workload.title} that supports every GPU here."
    if found.only_ptx and _is_ptx_too_new(context, workload):
        return f"{advice} A driver for CUDA {workload.cuda.value} would run this one, after a slow first start."
    return f"{advice} Another driver will not help."
