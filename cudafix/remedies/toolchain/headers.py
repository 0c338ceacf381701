"""Give nvcc headers that it can compile with."""

from collections.abc import Iterator

from compat_matrix.rows import GlibcClash
from cudafix.actions.plan import Step
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.toolchain import Nvcc
from cudafix.model.versions import major, numbers
from cudafix.planning.glibc import patch_step
from cudafix.planning.privileges import privilege_for
from cudafix.planning.targets import target_for
from cudafix.remedies.steps import fixing, pip_steps
from cudafix.remedies.toolchain.jit import conda_compiler_step
from cudafix.remedies.toolchain.nvcc import install_toolkit, point_builds_at, usable_nvccs
from cudafix.remedies.variables import change_variable
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.replacements import staying_framework
from cudafix.rules.toolchain.headers import ClashesWithGlibc, MixedWheels, clashing_with_glibc

_COMPILER_WHEELS = ("nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm")


def for_mixed_wheels(context: CheckContext, finding: Finding, fault: MixedWheels) -> Iterator[Step]:
    """Bring the compiler to the release of the runtime, which PyTorch pins."""
    requirements = [f"{name}=={fault.cuda}.*" for name in _COMPILER_WHEELS]
    if context.snapshot.wheel("nvidia-cuda-cccl"):
        requirements.append(f"nvidia-cuda-cccl=={fault.cuda}.*")
    title = f"Install the compiler of CUDA {fault.cuda}"
    yield from pip_steps(context, finding, title, f"{finding.summary}.", "install", requirements)


def for_glibc_clash(context: CheckContext, finding: Finding, fault: ClashesWithGlibc) -> Iterator[Step | str]:
    """Use another toolkit that is here, conda's compiler, or a newer toolkit. Failing those, patch the header."""
    toolchain, nvcc = fault.toolchain, fault.toolchain.nvcc
    if not nvcc or not nvcc.math_header:
        return
    torch = staying_framework(context, "torch")
    torch_cuda = torch.cuda.value if torch else None
    for other in usable_nvccs(context):
        suits_torch = not torch_cuda or major(other.version) == major(torch_cuda)
        if suits_torch and other.math_header and not clashing_with_glibc(other, toolchain):
            yield from point_builds_at(context, finding, toolchain, other)
            return

    environment = target_for(context).environment
    if environment and environment.kind == "conda":
        yield conda_compiler_step(context, finding, environment, with_cxx=True)
        edit = VariableEdit("NVCC_CCBIN", value=f"{environment.prefix}/bin/g++")
        yield change_variable(context, finding, edit, "nvcc then includes the glibc headers of conda's compiler.")
        return

    newer = _newer_toolkit(context, finding, fault, nvcc, torch_cuda or "")
    header = context.files.real(nvcc.math_header.path) or nvcc.math_header.path
    yield from newer or [
        fixing(finding, patch_step(header, fault.functions, f"{finding.summary}.", privilege_for(context, header)))
    ]


def _newer_toolkit(
    context: CheckContext, finding: Finding, fault: ClashesWithGlibc, nvcc: Nvcc, torch_cuda: str
) -> list[Step | str]:
    """Plan a release without the clash. There may be none for this driver, GPU and PyTorch."""
    rows = [row for row in context.matrix.rows(GlibcClash) if set(row.functions) & set(fault.functions)]
    last = max([nvcc.version, *(row.cuda_last for row in rows)], key=numbers)
    later = [row.cuda for row in context.matrix.cuda_releases() if numbers(row.cuda) > numbers(last)]
    if not later:
        return []
    versions = f">={min(later, key=numbers)}"
    if torch_cuda:
        versions += f",=={major(torch_cuda)}.*"
    variable = fault.toolchain.chosen_by if fault.toolchain.home else "CUDA_HOME"
    parts = list(install_toolkit(context, finding, versions, variable, why=f"{finding.summary}."))
    return parts if any(isinstance(part, Step) for part in parts) else []
