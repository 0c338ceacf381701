"""Faults in the headers that the chosen nvcc would include: those of another release, or a clash with glibc's."""

from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding, Severity
from cudafix.model.snapshot import Skip
from cudafix.model.toolchain import Nvcc, Toolchain
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.toolchain.jit_packages import jit_users, severity_for, why_it_matters
from cudafix.rules.toolchain.nvcc import NOTHING, is_there_to_compile

GLIBC_ID = "toolkit.glibc-unsupported"


class MixedWheels(Struct, frozen=True):
    """nvcc's wheels have to be of the CUDA release `cuda`."""

    cuda: str


class ClashesWithGlibc(Struct, frozen=True):
    toolchain: Toolchain
    functions: tuple[str, ...]


def clashing_with_glibc(nvcc: Nvcc, toolchain: Toolchain) -> tuple[str, ...]:
    """Return the functions that an nvcc's header and the toolchain's glibc declare in different ways."""
    if not nvcc.math_header or not toolchain.glibc_header:
        return ()
    return tuple(name for name in nvcc.math_header.functions if name in toolchain.glibc_header.functions)


def mixed_wheel_findings(context: CheckContext) -> Iterator[Finding]:
    """Report an nvcc from wheels whose headers or NVVM are of another release. pip does not keep those together."""
    toolchain = context.snapshot.building.toolchain
    nvcc = toolchain.nvcc if toolchain else None
    if not nvcc or not nvcc.version or not nvcc.headers_version:
        return
    if nvcc.headers_version != nvcc.version:
        summary = f"nvcc is of CUDA {nvcc.version}, and its headers are of {nvcc.headers_version}"
        effect = "CCCL refuses that, so nothing compiles that includes CUB, Thrust or libcu++."
    elif numbers(nvcc.nvvm_version) > numbers(nvcc.version):
        summary = f"nvcc is of CUDA {nvcc.version}, and its NVVM is of {nvcc.nvvm_version}"
        effect = "Its ptxas rejects the PTX that this NVVM writes."
    else:
        return
    users = jit_users(context, "nvcc")
    yield new_finding(
        "toolkit.version-mismatch",
        severity=severity_for(users),
        subject=nvcc.home,
        summary=summary,
        evidence=(f"Builds use {nvcc.path}, which comes from NVIDIA's wheels.", effect, *why_it_matters(users)),
        advice=f"Install the wheels of nvcc, crt and NVVM for CUDA {nvcc.headers_version}.",
        detail=MixedWheels(nvcc.headers_version),
    )


def glibc_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report an nvcc that can compile nothing against this glibc. The headers decide, since people patch them."""
    toolchain = context.snapshot.building.toolchain
    nvcc = toolchain.nvcc if toolchain else None
    if not toolchain or not nvcc or not toolchain.glibc_header or not toolchain.glibc_header.functions:
        return
    if not nvcc.math_header:
        yield Skip(GLIBC_ID, f"crt/math_functions.h was not found for {nvcc.path}")
        return
    functions = clashing_with_glibc(nvcc, toolchain)
    if not functions:
        return
    users = jit_users(context, "nvcc")
    severity: Severity = severity_for(users) if users or is_there_to_compile(context) else "info"
    yield new_finding(
        GLIBC_ID,
        severity=severity,
        subject=nvcc.path,
        values={"toolkit": nvcc.version, "glibc": context.snapshot.system.glibc.value or ""},
        evidence=(
            f"{toolchain.glibc_header.path} declares {listing(functions)} as noexcept.",
            f"{nvcc.math_header.path} does not, so nvcc fails on every file, with any gcc.",
            *why_it_matters(users),
            "What is built already still runs.",
        ),
        advice=NOTHING if severity == "info" else "",
        detail=ClashesWithGlibc(toolchain, functions),
    )
