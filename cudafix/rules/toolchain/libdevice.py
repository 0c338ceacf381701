"""toolkit.libdevice-missing: XLA, the compiler inside TensorFlow and JAX, cannot find CUDA's maths library."""

import posixpath
from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.errors import Unknown
from cudafix.model.findings import Finding, Severity
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Workload
from cudafix.model.versions import major
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.library_dirs import toolkit_of
from cudafix.rules.packages.replacements import to_be_replaced
from cudafix.rules.packages.subjects import frameworks, title_of, usable_gpus
from cudafix.rules.stack import loaded_library, loader_of

FLAG = "--xla_gpu_cuda_data_dir="
FLAG_PATTERN = regex(rf"""{FLAG}("[^"]*"|'[^']*'|\S+)""")

_WINDOWS_TOOLKITS = r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA"  # compiled into TensorFlow's wheels


class NoLibdevice(Struct, frozen=True):
    workload: Workload
    elsewhere: str  # a folder that has it, where XLA does not look


def _has_libdevice(context: CheckContext, folder: str) -> bool:
    return context.files.is_file(context.platform.join(folder, "nvvm/libdevice/libdevice.10.bc"))


def libdevice_findings(context: CheckContext) -> Iterator[Finding]:
    if not usable_gpus(context):
        return
    broken = loader_of(context).stopped_workloads() | to_be_replaced(context)
    for workload in frameworks(context):
        uses_xla = context.matrix.feature(workload.name, "needs-libdevice") is not None
        if not uses_xla or workload.name in broken:
            continue
        if not workload.cuda.value or not context.matrix.has_feature("cuda", "libdevice-10", workload.cuda.value):
            continue
        try:
            yield from _judge(context, workload)
        except Unknown as error:
            # Snapshots that cudafix 0.1.0 made on Windows hold no answer about libdevice.
            if error.denied or not context.snapshot.windows:
                raise


def _judge(context: CheckContext, workload: Workload) -> Iterator[Finding]:
    searched = _searched(context, workload)
    if any(_has_libdevice(context, folder) for folder in searched):
        return
    severity = _severity(context, workload)
    elsewhere = next((folder for folder in _other_folders(context, workload) if _has_libdevice(context, folder)), "")
    if severity == "info":
        advice = "Nothing, unless you use XLA."
    elif elsewhere:
        advice = f"In XLA_FLAGS, set --xla_gpu_cuda_data_dir to {elsewhere}."
    else:
        advice = "Install CUDA's nvcc package, which holds it."
    when = "which training does" if severity == "error" else "as for jit_compile"
    yield new_finding(
        "toolkit.libdevice-missing",
        severity=severity,
        subject=title_of(workload),
        summary=f"{workload.title} cannot find CUDA's libdevice",
        evidence=(
            f"There is no nvvm/libdevice/libdevice.10.bc in {listing(searched[:3], 'or')}.",
            f"XLA needs it to compile, {when}.",
        ),
        advice=advice,
        workloads=(workload.name,),
        detail=NoLibdevice(workload, elsewhere),
    )


def _searched(context: CheckContext, workload: Workload) -> list[str]:
    """List the folders that XLA tries. Releases differ, so one that any release of that age may try is included."""
    snapshot, cuda = context.snapshot, workload.cuda.value or ""
    flags = FLAG_PATTERN.findall(snapshot.variables.get("XLA_FLAGS", ""))
    folders = [value.strip("'\"") for value in flags[-1:]]
    if context.platform.name == "windows":
        folders += [f"{_WINDOWS_TOOLKITS}\\v{cuda}", ".", "cuda_sdk_lib"]
    else:
        folders += _linux_folders(context, workload)
    # conda's own builds set XLA_FLAGS when their environment is activated.
    conda_packages = {package.name for package in snapshot.packages if package.manager == "conda"}
    is_conda_build = "tensorflow-base" in conda_packages or "jaxlib" in conda_packages
    searches_prefix = context.matrix.has_feature(workload.name, "finds-conda-libdevice", workload.version)
    if snapshot.python.value and (is_conda_build or searches_prefix):
        folders.append(snapshot.python.value.prefix)
    return list(dict.fromkeys(context.platform.join(snapshot.working_folder, folder) for folder in folders))


def _linux_folders(context: CheckContext, workload: Workload) -> list[str]:
    cuda = workload.cuda.value or ""
    usual = ["/usr/local/cuda", f"/usr/local/cuda-{cuda}", ".", "cuda_sdk_lib"]
    if not context.matrix.has_feature(workload.name, "finds-nvcc-wheel", workload.version):
        return usual
    wheel = f"cu{major(cuda)}" if context.matrix.has_feature("cuda", "wheels-share-folder", cuda) else "cuda_nvcc"
    folders = [
        f"{posixpath.dirname(workload.location)}/nvidia/{wheel}",
        *usual,
        "/opt/cuda",
        f"{workload.location}/cuda",
    ]
    root = context.snapshot.variables.get("CUDA_ROOT")
    return [*folders, root] if root else folders


def _other_folders(context: CheckContext, workload: Workload) -> Iterator[str]:
    """Yield the folders that may hold a libdevice of the workload's CUDA major.

    A newer major's bitcode may be too new for it.
    """
    cuda = major(workload.cuda.value or "")
    for package in context.snapshot.packages:
        if package.manager == "pip" and package.name == f"nvidia-cuda-nvcc-cu{cuda}":
            yield context.platform.join(package.location, "nvidia/cuda_nvcc")
    for toolkit in context.snapshot.toolkits:
        if major(toolkit.version.value or "") == cuda:
            yield "/usr/lib/cuda" if toolkit.kind == "distribution" else toolkit.home


def _severity(context: CheckContext, workload: Workload) -> Severity:
    """Return the severity of a missing libdevice.

    From TensorFlow 2.11, Keras's optimizers go through XLA. Before, it matters only if XLA_FLAGS names a folder, or
    in a toolkit that has lost it.
    """
    if context.matrix.has_feature(workload.name, "needs-libdevice", workload.version):
        return "error"
    is_asked_for = FLAG in context.snapshot.variables.get("XLA_FLAGS", "")
    return "warning" if is_asked_for or _toolkit_lost_it(context, workload) else "info"


def _toolkit_lost_it(context: CheckContext, workload: Workload) -> bool:
    """Tell whether the Linux toolkit that the workload runs on has nvcc and no libdevice."""
    runtime = loaded_library(context, workload, "libcudart")
    toolkit = toolkit_of(context, runtime.path) if runtime and context.platform.name == "linux" else None
    if not toolkit or toolkit.kind != "standalone" or not toolkit.nvcc:
        return False
    return not _has_libdevice(context, toolkit.home)
