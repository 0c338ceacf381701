"""driver.version-mismatch, driver.mixed-install and driver.compat-misused: parts of two drivers meet."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding, Severity
from cudafix.model.libraries import DRIVER_API, stem
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.dkms import failed_update, is_ready, why_not_ready
from cudafix.rules.driver.installed import driver_packages, installers, packaged_version
from cudafix.rules.driver.state import DriverLibrary
from cudafix.rules.libraries.library_dirs import copies, version_of
from cudafix.rules.libraries.links import link_findings
from cudafix.rules.libraries.origins import how_reached

_NVML_MISMATCH = 18
_REBOOT_IF_UPDATED = "Reboot, if the driver was updated since this machine started."


class Mismatch(Struct, frozen=True):
    library: DriverLibrary
    stale_initramfs: bool


class WrongCopy(Struct, frozen=True):
    """The library that loads has to give way to the driver's own."""

    library: DriverLibrary


class Mixed(Struct, frozen=True):
    pass


def mismatch_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a libcuda or NVML of another version than the kernel module."""
    driver = context.snapshot.driver
    loaded, nvml = driver.loaded.value, driver.nvml.value
    module = loaded or driver.on_disk.value
    if not module or not (state.own_gpus(context) or (loaded and state.may_have_gpu(context))):
        return
    for library in state.driver_libraries(context):
        if library.version not in ("", module) and not library.is_compat:
            yield from _other_version(context, library, module)
            return
    if nvml and nvml.error == _NVML_MISMATCH:
        said = f'NVML says "Driver/library version mismatch", and the kernel module is {module}.'
        yield _mismatch(DRIVER_API, "error", [said], _REBOOT_IF_UPDATED, None)


class _Cause(NamedTuple):
    evidence: list[str]
    advice: str
    detail: Mismatch | WrongCopy


def _other_version(context: CheckContext, library: DriverLibrary, module: str) -> Iterator[Finding]:
    driver, abi = context.snapshot.driver, context.snapshot.system.loader.abi
    is_of_module_on_disk = library.version == driver.on_disk.value
    if not is_of_module_on_disk and _is_relinked(context, library):
        return
    failed = None if is_of_module_on_disk else failed_update(context, library.version)
    if failed:
        yield failed
        return
    right_copies = [path for path in copies(context, library.name, abi) if version_of(context, path) == module]
    kernel = state.running_kernel(context)
    severity: Severity = "error"
    if right_copies and not is_of_module_on_disk and not _awaits_its_module(context, library):
        seen = [f"The loader takes {library.real} over {right_copies[0]}.", *how_reached(context, library.taken)]
        cause = _Cause(seen, "Take that copy off the library search path. A reboot will not help.", WrongCopy(library))
        if library.name != DRIVER_API:  # with NVML alone out of step nvidia-smi fails, and CUDA itself works
            severity = "warning"
    elif driver.loaded.value and is_of_module_on_disk and kernel and kernel.module:
        cause = _old_module_is_loaded(context, library, max(kernel.module.changed, kernel.initramfs_written))
    else:
        cause = _half_installed(context, library)
    which = "loaded module" if driver.loaded.value else "module on disk"
    evidence = [
        f"The {which} is {module}, and {library.name} is {library.version}. They must be equal.",
        *state.last_upgrade(context, library.version),
        *cause.evidence,
    ]
    yield _mismatch(library.real, severity, evidence, cause.advice, cause.detail)


def _awaits_its_module(context: CheckContext, library: DriverLibrary) -> bool:
    """Tell whether a library is of a newer packaged driver that DKMS has yet to build, and so is no stray copy.

    Debian keeps the former branch's libraries beside it.
    """
    newest = max(map(packaged_version, driver_packages(context)), key=numbers, default="")
    return library.version == newest and any(source.version == newest for source in context.snapshot.driver.boot.dkms)


def _is_relinked(context: CheckContext, library: DriverLibrary) -> bool:
    """Tell whether the rule about symlinks reports this library already."""
    paths = [finding.subject for finding in link_findings(context) if finding.id == "link.wrong-target"]
    return any(stem(posixpath.basename(path)) == stem(library.name) for path in paths)


def _old_module_is_loaded(context: CheckContext, library: DriverLibrary, written: int) -> _Cause:
    """Explain an update that only a reboot completes. `written` is when the module or its initramfs last changed."""
    evidence = [f"The module on disk is {library.version} already."]
    advice = "Reboot. Nothing needs reinstalling, and jobs that are running carry on until then."
    is_stale = written < context.snapshot.driver.boot.started
    if is_stale:
        evidence.append("It was there before this machine started, so the old one comes from the initramfs.")
        advice = "Rebuild the initramfs, then reboot. A reboot alone will not help."
    coming = state.next_kernel(context)
    if coming and not is_ready(context, coming):
        evidence += why_not_ready(context, coming)
        advice = f"Do not reboot yet. First give kernel {coming.release} a module that loads; then reboot."
    return _Cause(evidence, advice, Mismatch(library, stale_initramfs=is_stale))


def _half_installed(context: CheckContext, library: DriverLibrary) -> _Cause:
    """Explain libraries for which the running kernel has no module."""
    driver, coming = context.snapshot.driver, state.next_kernel(context)
    detail = Mismatch(library, stale_initramfs=False)
    if coming and is_ready(context, coming):
        evidence = [f"Kernel {coming.release}, which starts next, has the module of {library.version}."]
        return _Cause(evidence, "Reboot. Nothing needs reinstalling.", detail)
    if not driver.boot.kernels:
        return _Cause([], _REBOOT_IF_UPDATED, detail)
    evidence = [f"The module on disk is {driver.on_disk.value or 'missing'}."] if driver.loaded.value else []
    advice = "Finish the driver's installation, so that both are of one version. A reboot alone will not help."
    return _Cause(evidence, advice, detail)


def _mismatch(subject: str, severity: Severity, evidence: list[str], advice: str, detail: object) -> Finding:
    effects = ("driver.next-boot", "driver.mixed-install", "driver.not-loaded", "driver.uvm-unavailable")
    return new_finding(
        "driver.version-mismatch",
        severity=severity,
        subject=subject,
        evidence=tuple(evidence),
        advice=advice,
        explains=("driver.too-old",) if isinstance(detail, WrongCopy) else effects,
        detail=detail,
    )


def mixed_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a driver that was installed from more than one source."""
    sources, runfile = installers(context), context.snapshot.driver.installation.runfile
    if len(sources) < 2 or not context.snapshot.platform.owns_driver:
        return
    packages = [f"{package.name} {packaged_version(package)}".strip() for package in driver_packages(context)]
    evidence = [
        f"Installed: {listing(packages[:4])}.",
        "Each overwrites the other's files, so the next update of either leaves parts of two versions.",
    ]
    advice = "Keep one source's packages."
    if runfile:
        evidence.insert(0, f"NVIDIA's runfile left {runfile}.")
        advice = "Remove the runfile's driver, then reinstall the packages."
    yield new_finding(
        "driver.mixed-install",
        severity="warning",
        subject=runfile or packages[0],
        evidence=tuple(evidence),
        values={"sources": listing(sources)},
        advice=advice,
        detail=Mixed() if runfile else None,
    )
