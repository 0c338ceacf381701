"""Faults that keep a package from compiling at run time: no compiler, no Python.h, or a library it cannot link."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding, Severity
from cudafix.model.snapshot import Skip
from cudafix.model.toolchain import JitTools, LinkedLibrary, Program
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.subjects import usable_gpus
from cudafix.rules.toolchain.jit_packages import (
    JitUser,
    jit_users,
    severity_for,
    stopped_without_nvcc,
    triton_of,
    why_it_matters,
)

ID = "toolkit.headers-missing"

Part = Literal["c", "c++", "libc", "python"]
_NAMES: dict[Part, str] = {"c": "C compiler", "c++": "C++ compiler", "libc": "stdlib.h", "python": "Python.h"}


class MissingTools(Struct, frozen=True):
    parts: tuple[Part, ...]
    tools: JitTools


class Unlinkable(Struct, frozen=True):
    library: LinkedLibrary


class _Gap(NamedTuple):
    part: Part
    subject: str
    evidence: str


def missing_tool_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report, in one finding, the compilers and headers that packages would miss."""
    building = context.snapshot.building
    has_nvcc = bool(building.toolchain and building.toolchain.nvcc)
    with_triton = jit_users(context, "triton")
    with_nvcc = jit_users(context, "nvcc") if has_nvcc else []
    tools = building.jit
    if not tools:
        if with_triton or with_nvcc:
            yield Skip(ID, "the compilers and headers that packages use at run time were not read")
        return
    gaps: list[_Gap] = []
    stopped: list[JitUser] = []
    for user in (*with_triton, *with_nvcc):
        its_gaps = _gaps(context, tools, "c" if user.row.tool == "triton" else "c++", user.row.needs_python_h)
        if its_gaps:
            gaps += its_gaps
            is_cached = user.row.tool == "triton" and bool(tools.triton_cache)
            stopped.append(user._replace(is_essential=user.is_essential and not is_cached))
    if stopped:
        names = listing(user.package.name for user in stopped)
        yield _missing(tools, gaps, names, severity_for(stopped), why_it_matters(stopped))
    elif triton_of(context) and usable_gpus(context):
        gaps = _gaps(context, tools, "c", needs_python_h=True)
        if gaps:
            why = ("PyTorch itself runs. This matters only to torch.compile and to kernels written in Triton.",)
            yield _missing(tools, gaps, "Triton", "info", why)


def _gaps(context: CheckContext, tools: JitTools, language: Part, needs_python_h: bool) -> list[_Gap]:
    gaps = []
    compiler = tools.c_compiler if language == "c" else tools.cxx_compiler
    if not compiler.path:
        gaps.append(_no_compiler(language, compiler))
    if tools.lacks_libc_headers:
        gaps.append(_Gap("libc", "/usr/include/stdlib.h", "gcc is installed without the C library's headers."))
    python = context.snapshot.python.value
    if python and needs_python_h and not tools.has_python_h:
        folder = f"{tools.python_base}/include/python{python.version}"
        gaps.append(_Gap("python", f"{folder}/Python.h", f"There is no Python.h in {folder}."))
    return gaps


def _no_compiler(language: Part, compiler: Program) -> _Gap:
    if compiler.variable:
        return _Gap(language, compiler.named, f"{compiler.variable} is {compiler.named}, and there is no such program.")
    gcc, clang = ("gcc", "clang") if language == "c" else ("g++", "clang++")
    return _Gap(language, gcc, f"Neither {gcc} nor {clang} is on PATH.")


def _missing(tools: JitTools, gaps: list[_Gap], who: str, severity: Severity, why: tuple[str, ...]) -> Finding:
    gaps = list(dict.fromkeys(gaps))
    evidence = [*(gap.evidence for gap in gaps), *why]
    if tools.triton_cache:
        evidence.append(f"What Triton has compiled before, in {tools.triton_cache}, may still load.")
    return new_finding(
        ID,
        severity=severity,
        subject=gaps[0].subject,
        summary=f"{who} cannot compile at run time: there is no {listing((_NAMES[gap.part] for gap in gaps), 'or')}",
        evidence=tuple(evidence),
        detail=MissingTools(tuple(gap.part for gap in gaps), tools),
    )


def missing_nvcc_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a package with prebuilt kernels on offer that has neither those nor an nvcc.

    It is only a note, since servers such as vLLM see that and use other kernels.
    """
    toolchain = context.snapshot.building.toolchain
    if not toolchain or toolchain.nvcc:
        return
    if stopped_without_nvcc(context):  # the nvcc that those need serves this one too
        return
    for user in jit_users(context, "nvcc"):
        if user.is_essential and user.row.prebuilt_by:
            name = user.package.name
            yield new_finding(
                "toolkit.missing",
                severity="info",
                subject=name,
                summary=f"{name} has no nvcc to compile its kernels with",
                evidence=("It looks in CUDA_HOME, on PATH and in /usr/local/cuda.",),
                advice=f"If you use its kernels, install {user.row.prebuilt_by[0]}, or point CUDA_HOME at a toolkit.",
            )


def unlinkable_findings(context: CheckContext) -> Iterator[Finding]:
    """Report each library that a package gives to the linker with -l, and that the linker would not find."""
    tools = context.snapshot.building.jit
    users = {user.package.name: user for user in jit_users(context, "nvcc")}
    libraries = [library for library in tools.unlinkable if library.package in users] if tools else []
    for library in sorted(libraries, key=lambda library: not users[library.package].is_essential):
        if library.name == "cuda" and not library.copy:  # the driver's rules report a missing driver
            continue
        user, name = users[library.package], f"lib{library.name}.so"
        folders = listing((f"{library.home}/{folder}" for folder in user.row.searches), "or")
        evidence = [f"The linker finds no {name} in {folders}, on LIBRARY_PATH or in its own folders."]
        if library.copy:
            evidence.append(f"It does not look for {library.copy}.")
        yield new_finding(
            "link.missing" if library.copy else "library.missing",
            severity=severity_for([user]),
            subject=f"{library.home}/lib64/{name}",
            summary=f"{library.package} cannot link its kernels with -l{library.name}",
            evidence=(*evidence, *why_it_matters([user])),
            advice=f"Put {name} in {library.home}/lib64, as the library's development package does.",
            detail=Unlinkable(library),
        )
