"""Requirements that are not installed, although no import and no load fails without them."""

import re
from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package, Skip, Workload
from cudafix.model.toolchain import TRITONS
from cudafix.model.wording import first_few
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.failures import failures
from cudafix.rules.packages.imports import UnmetRequirements
from cudafix.rules.packages.replacements import staying_framework, to_be_replaced
from cudafix.rules.packages.requirements import TOOLKIT_WHEEL, pins_of
from cudafix.rules.packages.subjects import title_of, usable_gpus
from cudafix.rules.toolchain.jit_packages import severity_for, triton_of, why_it_matters, would_compile

ID = "framework.package-conflict"


def triton_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a PyTorch for the GPU that lacks the Triton which it requires."""
    if triton_of(context) or not usable_gpus(context):
        return
    torch = staying_framework(context, "torch")
    package = context.snapshot.wheel(torch.package) if torch and torch.cuda.value else None
    pins = [pin for name in TRITONS for pin in pins_of(context, package, name) if pin.name == name] if package else []
    if not torch or not pins or _is_importable(context, "triton"):
        return
    requirement, users = f"{pins[0].name}{pins[0].versions}", would_compile(context, "triton")
    is_on_pypi = pins[0].name == "triton" and "+" not in requirement  # a nightly's is only on PyTorch's index
    yield new_finding(
        ID,
        severity=severity_for(users),
        subject=pins[0].name,
        summary=f"{title_of(torch)} requires Triton, which is not installed",
        evidence=("PyTorch itself runs, but torch.compile fails on the GPU.", *why_it_matters(users)),
        advice=f"Install {requirement}{'' if is_on_pypi else ' from the index that PyTorch came from'}.",
        workloads=tuple(user.package.name for user in users if user.is_essential),
        detail=UnmetRequirements((requirement,)) if is_on_pypi else None,
    )


def _is_importable(context: CheckContext, module: str) -> bool:
    """Tell whether a package is there without its metadata, as a checkout on PYTHONPATH is."""
    python = context.snapshot.python.value
    folders = python.site_folders if python else ()
    return any(context.files.is_file(f"{folder}/{module}/__init__.py") for folder in folders)


def absent_requirement_skips(context: CheckContext) -> Iterator[Skip]:
    """Name the other absent requirements. Only the user's program decides whether they matter."""
    snapshot = context.snapshot
    if not usable_gpus(context) or snapshot.broken_imports:
        return
    accounted_for = {*TRITONS, *(package.name for package in snapshot.packages if package.manager in ("pip", "conda"))}
    for workload in snapshot.workloads:
        package = snapshot.wheel(workload.package)
        absent = _absent(context, package, accounted_for) if package else []
        if absent and not _is_broken_anyway(context, workload):
            lack = f"{workload.title} was installed without {first_few(absent, 3)}, which it requires"
            yield Skip(ID, f"{lack}. cudafix cannot tell whether your program needs that")


def _is_broken_anyway(context: CheckContext, workload: Workload) -> bool:
    return workload.name in to_be_replaced(context) or any(each.workload is workload for each in failures(context))


def _absent(context: CheckContext, package: Package, installed: set[str]) -> list[str]:
    """List the absent requirements that have no marker, and those of NVIDIA's whose marker applies."""
    absent = [name_of(line) for line in package.requires if ";" not in line and name_of(line) not in installed]
    # Parsing a marker takes a slow import, which a whole environment is spared.
    if any(name.startswith("nvidia-") and name not in installed for name in _may_require(context, package)):
        absent += [pin.name for pin in pins_of(context, package, "nvidia-") if pin.name not in installed]
    return list(dict.fromkeys(absent))


def _may_require(context: CheckContext, package: Package) -> Iterator[str]:
    """Yield the names that a package requires on some platform, also through cuda-toolkit's extras."""
    toolkit = context.snapshot.wheel(TOOLKIT_WHEEL)
    for line in package.requires:
        if "extra" in line.partition(";")[2]:
            continue
        yield name_of(line)
        if toolkit and name_of(line) == TOOLKIT_WHEEL:
            extras = set(re.findall(r"[\w-]+", line.partition("[")[2].partition("]")[0]))
            for pin in toolkit.requires:
                if pin.rstrip(" )'\"").replace('"', "'").rpartition("'")[2] in extras:
                    yield name_of(pin)
