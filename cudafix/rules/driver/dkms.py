"""driver.module-not-built and driver.next-boot: a kernel has no module that would load."""

from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.hardware import DkmsSource, Kernel
from cudafix.model.snapshot import Skip
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.installed import driver_packages
from cudafix.rules.driver.signing import Unsigned, why_rejected
from cudafix.rules.driver.support import has_kernel_side


class NotBuilt(Struct, frozen=True):
    kernel: Kernel


def dkms_source(context: CheckContext) -> DkmsSource | None:
    """Return the DKMS source that matches the libraries. A module of any other version would be of no use."""
    version, sources = state.library_version(context), context.snapshot.driver.boot.dkms
    return next((source for source in reversed(sources) if version in ("", source.version)), None)


def was_cut_short(source: DkmsSource) -> bool:
    """Tell whether a build failed for want of disk or memory, so that the same source may build next time."""
    return any("No space left" in error or "Killed" in error for error in source.errors)


def uses_akmods(context: CheckContext) -> bool:
    return any(package.name.startswith("akmod-") for package in driver_packages(context))


def is_ready(context: CheckContext, kernel: Kernel | None) -> bool:
    """Tell whether the GPU would work after starting this kernel."""
    if not kernel or not kernel.module or not kernel.module.version:
        return False
    return not why_not_ready(context, kernel)


def not_built_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report an installed driver that has no module for the running kernel."""
    driver, release = context.snapshot.driver, context.snapshot.system.kernel.value
    if not state.own_gpus(context) or not driver.loaded.is_absent or not has_kernel_side(context):
        return
    if not release or not driver.boot.kernels:
        yield Skip("driver.module-not-built", driver.on_disk.origin)
        return
    kernel = state.running_kernel(context) or Kernel(release=release)
    if kernel.module:
        return
    evidence = _not_built_evidence(context, kernel)
    next_kernel = state.next_kernel(context)
    if next_kernel and is_ready(context, next_kernel):
        advice = f"Reboot into kernel {next_kernel.release}, which has it."
    else:
        advice = _how_to_build(context, kernel)
    yield new_finding(
        "driver.module-not-built",
        severity="error",
        subject=release,
        evidence=tuple(evidence),
        values={"kernel": release},
        advice=advice,
        explains=("driver.nouveau", *_unfinished_by(context, kernel)),
        detail=NotBuilt(kernel),
    )


def failed_update(context: CheckContext, version: str) -> Finding | None:
    """Report an update to `version` whose libraries are in place, and whose module failed to build."""
    source, kernel = dkms_source(context), state.next_kernel(context)
    if not (source and kernel and source.version == version and source.failed(kernel)) or is_ready(context, kernel):
        return None
    evidence = [f"For kernel {kernel.release}, {source.log} says:", *source.errors]
    evidence += state.last_upgrade(context, version)
    evidence.append(f"The libraries are {version} already, and work with no other module.")
    return new_finding(
        "driver.module-not-built",
        severity="error",
        subject=kernel.release,
        summary=f"The kernel module of driver {version} failed to build",
        evidence=tuple(evidence),
        advice=f"{_how_to_build(context, kernel)} A reboot will not help.",
        explains=("driver.next-boot", "driver.not-loaded", "driver.nouveau", *_unfinished_by(context, kernel)),
        detail=NotBuilt(kernel),
    )


def _not_built_evidence(context: CheckContext, kernel: Kernel) -> list[str]:
    boot = context.snapshot.driver.boot
    evidence = []
    ready = [other.release for other in boot.kernels if is_ready(context, other)]
    if ready:
        evidence.append(f"Kernel {ready[-1]} has one, and can be started from the boot menu meanwhile.")
    if state.running_kernel(context):
        evidence += _why_not_built(context, kernel)
    else:
        evidence.append(f"/lib/modules/{kernel.release} is gone: the kernel was upgraded since this machine started.")
    if boot.signatures_required.value:
        evidence.append(f"Under {boot.signatures_required.origin} the module has to be signed as well.")
    return evidence or [f"The driver is installed, and /lib/modules/{kernel.release} holds no nvidia.ko."]


def next_boot_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report a driver that will not load after the next reboot."""
    driver, kernel = context.snapshot.driver, state.next_kernel(context)
    if not kernel or driver.loaded.is_absent or not (state.may_have_gpu(context) and has_kernel_side(context)):
        return
    if driver.boot.next_in_doubt and not all(is_ready(context, other) for other in driver.boot.kernels):
        yield Skip("driver.next-boot", driver.boot.next_in_doubt)
    if driver.loaded.value and state.library_version(context) not in ("", driver.loaded.value):
        return  # it does not work now either, and driver.version-mismatch covers the next kernel
    if not kernel.module and uses_akmods(context) and kernel.has_headers:  # akmods builds it during the boot
        return
    yield from _fails_after_reboot(context, kernel)


def _fails_after_reboot(context: CheckContext, kernel: Kernel) -> Iterator[Finding]:
    started = context.snapshot.driver.boot.started
    # A setting that was there before this boot evidently does not keep the module from loading.
    blocks = [line for line in state.blocking(context, "nvidia") if line.kind == "disable" and line.written > started]
    evidence = why_not_ready(context, kernel)
    detail: NotBuilt | Unsigned | None = None
    if evidence and is_only_unsigned(context, kernel):
        detail = Unsigned(kernel)
        advice = "Have its module signed with an enrolled key before you reboot."
    elif evidence:
        detail = NotBuilt(kernel)
        advice = f"{_how_to_build(context, kernel)} Do that before you reboot, while the machine is reachable."
    elif blocks:
        evidence = [f"{state.describe(blocks[0])} That keeps the module from loading."]
        advice = f"Unless that is deliberate, remove that setting from {blocks[0].path} before you reboot."
    else:
        return
    yield new_finding(
        "driver.next-boot",
        severity="warning",
        subject=kernel.release,
        evidence=tuple(evidence),
        advice=advice,
        explains=_unfinished_by(context, kernel),
        detail=detail,
    )


def why_not_ready(context: CheckContext, kernel: Kernel) -> list[str]:
    """Return the evidence against the module of the kernel that starts next. Empty if there is none."""
    module, libraries = kernel.module, state.library_version(context)
    starts = f"Kernel {kernel.release} starts next"
    if not module:
        return [f"{starts}, and it has no NVIDIA module.", *_why_not_built(context, kernel)]
    if module.version and libraries not in ("", module.version):
        differs = f"{starts}. Its module is {module.version}, and the libraries are {libraries}."
        return [differs, *_why_not_built(context, kernel)]
    if not module.is_indexed:
        return [f"{starts}. Its modules.dep does not list {module.path}, so modprobe would not find it."]
    rejection = "" if _is_like_loaded(context, kernel) else why_rejected(context, module)
    return [f"{starts}.", rejection] if rejection else []


def is_only_unsigned(context: CheckContext, kernel: Kernel) -> bool:
    """Tell whether the right module is in place and lacks only a trusted signature, so that no rebuild helps."""
    module = kernel.module
    is_right = module and module.is_indexed and state.library_version(context) in ("", module.version)
    return bool(module and is_right and why_rejected(context, module))


def _how_to_build(context: CheckContext, kernel: Kernel) -> str:
    source = dkms_source(context)
    if source and source.failed(kernel):
        if source.lacks_compiler:
            return f"Install {source.lacks_compiler}, which built this kernel, and build the module again."
        if was_cut_short(source):
            return "The build ran out of disk or memory. Free some, and build the module again."
        return "Update the driver's packages: a driver that is older than the kernel fails in this way."
    if source or uses_akmods(context):
        return "Build the module for that kernel. The driver needs no reinstalling."
    if context.snapshot.driver.installation.runfile:
        return "Run NVIDIA's runfile again for that kernel, this time with DKMS."
    return "Install the module for that kernel."


def _unfinished_by(context: CheckContext, kernel: Kernel) -> tuple[str, ...]:
    """List the repo.broken findings that a failed build explains: it stops dpkg halfway, and would again."""
    source, names = dkms_source(context), context.snapshot.driver.installation.unfinished
    return tuple(f"repo.broken {name}" for name in names) if source and source.failed(kernel) else ()


def _is_like_loaded(context: CheckContext, kernel: Kernel) -> bool:
    """Tell whether this boot accepted the same file or signer, which outranks what the firmware's variables say."""
    driver, running = context.snapshot.driver, state.running_kernel(context)
    if not running or not running.module or not kernel.module:
        return False
    loaded, module = running.module, kernel.module
    if loaded.version != driver.loaded.value or loaded.signer != module.signer:
        return False
    has_changed_since_boot = 0 < driver.boot.started < loaded.changed
    return bool(module.signer) or (module is loaded and not has_changed_since_boot)


def _why_not_built(context: CheckContext, kernel: Kernel) -> list[str]:
    source = dkms_source(context)
    if source and source.failed(kernel):
        return [f"DKMS failed to build {source.version} for it. {source.log} says:", *source.errors]
    if (source or uses_akmods(context)) and not kernel.has_headers:
        return [f"Its headers are not installed, so {'DKMS' if source else 'akmods'} could not build one."]
    if not source and context.snapshot.driver.installation.runfile:
        return ["NVIDIA's runfile was installed without DKMS, so nothing builds a module for a new kernel."]
    return []
