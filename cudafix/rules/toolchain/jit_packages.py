"""The installed packages that compile as they run, and how much a failure to compile matters to them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from compat_matrix.rows import JitPackage
from cudafix.frameworks.names import extensions_with
from cudafix.model.findings import Severity
from cudafix.model.snapshot import Package
from cudafix.model.toolchain import TRITONS
from cudafix.model.versions import between
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.packages.subjects import framework, usable_gpus

Tool = Literal["triton", "nvcc"]


class JitUser(NamedTuple):
    package: Package
    row: JitPackage
    is_essential: bool  # its first kernel has to be compiled


def triton_of(context: CheckContext) -> Package | None:
    """Return the installed Triton, under any of its names."""
    return next(filter(None, map(context.snapshot.wheel, TRITONS)), None)


def jit_users(context: CheckContext, tool: Tool) -> list[JitUser]:
    """List the packages that compile with a tool here."""
    return [] if tool == "triton" and not triton_of(context) else would_compile(context, tool)


def would_compile(context: CheckContext, tool: Tool) -> list[JitUser]:
    """List the packages that would compile with a tool. Without a GPU, or a PyTorch for one, none would."""
    snapshot, torch = context.snapshot, framework(context, "torch")
    if context.platform.name != "linux" or not usable_gpus(context) or not torch or torch.cuda.is_absent:
        return []
    users = []
    for row in context.matrix.rows(JitPackage):
        package = snapshot.wheel(row.package)
        if row.tool != tool or not package:
            continue
        if tool == "nvcc" and package.files and package.name in extensions_with("may-run-nvcc"):  # it is prebuilt
            continue
        is_prebuilt = any(snapshot.wheel(name) for name in row.prebuilt_by)
        is_essential = row.essential and between(package.version, row.first, "") and not is_prebuilt
        users.append(JitUser(package, row, is_essential))
    return users


def stopped_without_nvcc(context: CheckContext) -> list[str]:
    """Name the packages that run no kernel without nvcc, and have no prebuilt ones on offer."""
    return [user.package.name for user in jit_users(context, "nvcc") if user.is_essential and not user.row.prebuilt_by]


def severity_for(users: Sequence[JitUser]) -> Severity:
    return "error" if any(user.is_essential for user in users) else "warning"


def why_it_matters(users: Sequence[JitUser]) -> tuple[str, ...]:
    """Return the evidence that these packages compile."""
    essential = [user.package.name for user in users if user.is_essential]
    if essential:
        return (f"The first kernel of {listing(essential)} is compiled at run time, and would fail.",)
    if users:
        return (f"Some kernels of {listing(user.package.name for user in users)} are compiled at run time.",)
    return ()
