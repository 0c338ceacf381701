"""framework.package-conflict, where packages that must be built for each other are not."""

import re
from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.frameworks.names import COMPANIONS
from cudafix.model.findings import Finding, Severity, Superseded
from cudafix.model.libraries import is_driver_library, is_gpu_library
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Package, Workload
from cudafix.model.versions import cuda_of_version, major, numbers, release
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.failures import failures
from cudafix.rules.libraries.linking import links
from cudafix.rules.packages.conflicts import ID, contested_files
from cudafix.rules.packages.misfits import Misfit
from cudafix.rules.packages.replacements import staying_framework, to_be_replaced
from cudafix.rules.packages.requirements import Pin, may_break_pins, pins_of
from cudafix.rules.packages.subjects import WrongBuild, frameworks, title_of

_BUILT_FOR = regex(r"\+.*?(?:torch(\d)\.(\d+)|pt(\d)(\d+))")  # flash-attn's and PyG's labels
_RELEASED = regex(r"[\d.]+(\+c[up]\w+)?")  # such as 2.4.1+cu121, and not a nightly or somebody's own build
# Their callers name functions by the release that they were built with.
_MUST_NOT_BE_OLDER = ("nvidia-nvjitlink", "nvidia-nccl")


class BrokenPins(Struct, frozen=True):
    requirements: tuple[str, ...]


def companion_findings(context: CheckContext) -> Iterator[Finding]:
    """Report PyTorch's add-ons and extensions, and JAX's plugins, that are built for another release."""
    torch, jax = staying_framework(context, "torch"), staying_framework(context, "jax")
    # Of two with one name, Python finds the first.
    wheels = {package.name: package for package in reversed(context.snapshot.packages) if package.manager == "pip"}
    of_torch: list[Finding] = []
    for package in reversed(wheels.values()):
        if torch and package.name in COMPANIONS:
            of_torch += _addon_findings(context, torch, package)
        elif torch and torch.cuda.value and _may_be_extension(context, package):
            of_torch += _extension_findings(context, torch, package)
        if jax and re.fullmatch(r"jax-cuda\d+-(plugin|pjrt)", package.name):
            yield from _plugin_findings(jax, package)
    yield from _with_their_libraries(context, of_torch)


def _may_be_extension(context: CheckContext, package: Package) -> bool:
    """Tell whether the package has shared libraries, and is neither PyTorch nor one of NVIDIA's."""
    has_libraries = bool(package.files) or not context.has_files  # a pasted list names no files
    return has_libraries and package.name != "torch" and not package.name.startswith(("nvidia-", "cuda-"))


def _torch_pin(context: CheckContext, package: Package) -> Pin | None:
    pins = pins_of(context, package, "torch")
    return next((pin for pin in pins if pin.name == "torch" and pin.versions), None)


def _other_torch(context: CheckContext, torch: Workload, package: Package) -> tuple[Severity, str] | None:
    """Return the severity and the evidence, if the package's pin, label or release is for another PyTorch."""
    if may_break_pins(context, package, {"torch": torch.version}):
        pin = _torch_pin(context, package)
        if pin and pin.is_broken_by(torch.version):
            is_near = release(pin.oldest) == release(torch.version)
            return "warning" if is_near else "error", f"It requires torch{pin.versions}."
    label = _BUILT_FOR.search(package.version)
    labelled = ".".join(filter(None, label.groups())) if label else ""
    if labelled and labelled != release(torch.version):
        return "error", f"Its version says that it is for torch {labelled}."
    if not (_RELEASED.fullmatch(torch.version) and _RELEASED.fullmatch(package.version)):
        return None
    fits = context.matrix.companion_fits(torch.version, package.name, package.version)
    if fits is False and not _torch_pin(context, package):  # its own pin overrides the matrix
        wanted = context.matrix.companion_version(torch.version, package.name)
        return "error", f"That PyTorch goes with {package.name} {wanted}."
    return None


def _other_cuda(context: CheckContext, torch: Workload, package: Package) -> tuple[Severity, str] | None:
    """Return the severity and the evidence, if the add-on is built for another CUDA than PyTorch, or for none."""
    cuda = torch.cuda.value
    source = ""
    if context.has_files:
        source = context.files.text(f"{package.location}/{package.name}/version.py") or ""
    labelled = f"{package.version} {source}"
    theirs = cuda_of_version(labelled)
    if cuda and not theirs and "+cpu" in labelled:
        return "warning", f"It is a CPU build, so its operators cannot take PyTorch's CUDA {cuda} tensors."
    if theirs and torch.cuda.is_absent:
        return "error", f"It is built for CUDA {theirs}, and links to libraries that a CPU build of PyTorch lacks."
    if not cuda or not theirs:
        return None
    differs = f"It is built for CUDA {theirs}, and PyTorch for {cuda}."
    if major(theirs) != major(cuda):
        return "error", f"{differs} It checks that as it is imported."
    # Releases that serve several PyTorch releases serve their CUDA releases too.
    is_tied = not (context.matrix.companion_version(torch.version, package.name) or ">").startswith(">")
    if theirs == release(cuda) or not is_tied:
        return None
    if package.name == "torchaudio":
        return "error", f"{differs} It compares the minor release too, as it is imported."
    return "warning", differs


def _addon_findings(context: CheckContext, torch: Workload, package: Package) -> Iterator[Finding]:
    other_torch = _other_torch(context, torch, package)
    reasons = list(filter(None, (other_torch, _other_cuda(context, torch, package))))
    if reasons:
        yield new_finding(
            ID,
            severity="error" if any(severity == "error" for severity, _ in reasons) else "warning",
            subject=package.name,
            summary=f"{package.name} {package.version} is not built for {title_of(torch)}",
            evidence=tuple(text for _, text in reasons),
            advice=f"Install the {package.name} that goes with this PyTorch.",
            workloads=(torch.name,),
            detail=Misfit(package, "torch" if other_torch else "cuda"),
        )


def _extension_findings(context: CheckContext, torch: Workload, package: Package) -> Iterator[Finding]:
    severity: Severity = "warning"
    summary = f"{package.name} {package.version} is not built for {title_of(torch)}"
    evidence = []
    other_torch = _other_torch(context, torch, package)
    if other_torch and links(context, package.name):
        evidence += [other_torch[1], "Its binaries find every symbol that they need in this PyTorch."]
        summary = f"{package.name} {package.version} is made for another release than {title_of(torch)}"
        if other_torch[0] == "warning":  # only the patch release differs
            severity = "info"
    elif other_torch:
        evidence += [other_torch[1], "An extension for another PyTorch often fails as it is imported."]
    # A pin may be mere caution, where a label on the version records the build.
    if other_torch and severity == "warning" and _BUILT_FOR.search(package.version):
        severity = "error"
    listed = "" if other_torch else _listed_for_other_torch(context, torch, package)
    if listed:
        severity = "error"
        evidence.append(listed)
    lacks_cuda = _lacks_its_cuda(context, torch, package)
    if lacks_cuda:
        severity = "error"
        evidence.append(lacks_cuda)
    if not evidence:
        return
    advice = f"Install a build of {package.name} for torch {release(torch.version)} and CUDA {torch.cuda.value}."
    if severity == "info":
        advice = "Nothing has to change. `pip check` reports this pin too."
    yield new_finding(
        ID,
        severity=severity,
        subject=package.name,
        summary=summary,
        evidence=tuple(evidence),
        advice=advice,
        workloads=(torch.name,),
        detail=Misfit(package, "torch" if other_torch or listed else "cuda"),
    )


def _lacks_its_cuda(context: CheckContext, torch: Workload, package: Package) -> str:
    """Return the evidence that a PyTorch extension needs libraries of another CUDA major which do not load, or ""."""
    extension = next((workload for workload in context.snapshot.workloads if workload.package == package.name), None)
    if not context.has_files or not extension or not extension.cuda.value:
        return ""
    cuda_major = major(extension.cuda.value)
    if cuda_major == major(torch.cuda.value or ""):
        return ""
    elf = context.files.elf(extension.location)
    missing = [failure.name for failure in failures(context) if failure.workload is extension]
    if missing and elf and any(name.startswith(("libtorch", "libc10")) for name in elf.needed):
        return f"It needs CUDA {cuda_major}'s {listing(missing)}; PyTorch has {torch.cuda.value}."
    return ""


def _with_their_libraries(context: CheckContext, findings: list[Finding]) -> Iterator[Finding]:
    """Fold in the CUDA libraries that only these packages miss. Supplying them to builds that have to go is wasted."""
    going = {finding.subject for finding in findings if finding.severity != "info"}
    missing = [each for each in failures(context) if is_gpu_library(each.name) and not is_driver_library(each.name)]
    still_needed = {failure.name for failure in missing if failure.workload.package not in going}
    for finding in findings:
        names = {failure.name for failure in missing if failure.workload.package == finding.subject} - still_needed
        yield replace(finding, explains=tuple(Superseded(f"library.missing {name}") for name in sorted(names)))


def _listed_for_other_torch(context: CheckContext, torch: Workload, package: Package) -> str:
    """Return the matrix's evidence on a package that does not load, so that its symbols could not be judged, or ""."""
    does_not_load = any(failure.workload.package == package.name for failure in failures(context))
    if not does_not_load or not _RELEASED.fullmatch(torch.version):
        return ""
    listed = context.matrix.package_release(package.name, package.version, f"linux-{context.snapshot.system.processor}")
    if not listed or not listed.torch or "torch" in listed.unverified or listed.is_built_for(torch.version):
        return ""
    return f"Its wheel on PyPI is built for torch {listed.torch}{' and later' if listed.stable_abi else ''}."


def _plugin_findings(jax: Workload, package: Package) -> Iterator[Finding]:
    if numbers(package.version) != numbers(jax.version):
        yield new_finding(
            ID,
            severity="error" if release(package.version) != release(jax.version) else "warning",
            subject=title_of(jax),
            summary=f"JAX's CUDA plugin is not the one for jaxlib {jax.version}",
            evidence=(f"The environment has {package.name} {package.version}. They are released as a set.",),
            advice="Install JAX again with its CUDA extra, which brings the matching plugin.",
            workloads=(jax.name,),
            detail=WrongBuild(jax),
        )


def pin_findings(context: CheckContext) -> Iterator[Finding]:
    """Report NVIDIA's wheels that are not the versions which a framework requires."""
    for workload in frameworks(context):
        package = context.snapshot.wheel(workload.package)
        if package and workload.cuda.value and workload.name not in to_be_replaced(context):
            broken = _broken_pins(context, package)
            if broken:
                yield _pins_finding(workload, broken)


def _broken_pins(context: CheckContext, package: Package) -> list[tuple[Pin, Package]]:
    """List the package's pins of NVIDIA's wheels that do not hold, each with the wheel that is installed.

    Other rules report cuDNN, wheels that overwrote each other, and a wheel that is not installed at all.
    """
    contested = {owner.name for owners in contested_files(context).values() for owner in owners}
    wheels: dict[str, Package] = {}
    for wheel in context.snapshot.packages:
        is_nvidias = wheel.manager == "pip" and wheel.name.startswith("nvidia-")
        if is_nvidias and "cudnn" not in wheel.name and wheel.name not in contested:
            wheels.setdefault(wheel.name, wheel)  # of two with one name, Python finds the first
    if not may_break_pins(context, package, {name: wheel.version for name, wheel in wheels.items()}):
        return []
    broken = []
    for pin in pins_of(context, package, "nvidia-"):
        installed = wheels.get(pin.name)
        if installed and pin.is_broken_by(installed.version):
            broken.append((pin, installed))
    return broken


def _pins_finding(workload: Workload, broken: list[tuple[Pin, Package]]) -> Finding:
    older = [pin for pin, installed in broken if numbers(installed.version)[:2] < numbers(pin.oldest)[:2]]
    severity: Severity = "info"
    advice = "Nothing, while it works: newer releases of these libraries usually do."
    if older:
        severity = "error" if any(pin.name.startswith(_MUST_NOT_BE_OLDER) for pin in older) else "warning"
        advice = (
            "Put back the versions that it requires. "
            "If another package lowered them, give that an environment of its own."
        )
    return new_finding(
        ID,
        severity=severity,
        subject=broken[0][0].name,
        summary=f"NVIDIA's wheels are not the ones that {title_of(workload)} requires",
        evidence=tuple(f"It requires {pin.name}{pin.versions}, and has {has.version}." for pin, has in broken),
        advice=advice,
        workloads=(workload.name,),
        detail=BrokenPins(tuple(pin.name + pin.versions for pin, _ in broken)),
    )
