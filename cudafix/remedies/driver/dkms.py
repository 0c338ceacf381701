"""Build the kernel module, or install it prebuilt, and load it."""

from collections.abc import Iterator, Sequence

import msgspec

from cudafix.actions.base import Manual
from cudafix.actions.driver import BuildModule, IndexModules, LoadModule
from cudafix.actions.packages import Verb
from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.model.hardware import DkmsSource, Kernel
from cudafix.model.snapshot import Package
from cudafix.model.versions import major
from cudafix.model.wording import listing
from cudafix.planning.precautions import disruption
from cudafix.remedies.driver import names, safeguards
from cudafix.remedies.driver.signing import for_unsigned
from cudafix.remedies.steps import by_hand
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.dkms import NotBuilt, dkms_source, is_only_unsigned, is_ready, uses_akmods, was_cut_short
from cudafix.rules.driver.installed import driver_packages, packaged_version
from cudafix.rules.driver.loading import OTHER_DRIVERS
from cudafix.rules.driver.signing import Unsigned


def for_not_built(context: CheckContext, finding: Finding, fault: NotBuilt) -> Iterator[Step | str]:
    """Build the module and load it, unless a reboot into the next kernel is all that is needed."""
    kernel, next_kernel, driver = fault.kernel, state.next_kernel(context), context.snapshot.driver
    if next_kernel and next_kernel.release != kernel.release and is_ready(context, next_kernel):
        reason = f"Kernel {next_kernel.release} starts next, and its module checks out."
        yield safeguards.reboot(context, finding, reason)
        return
    is_installed = driver.boot.kernel(kernel.release) is not None
    if next_kernel and not is_installed:
        kernel = next_kernel
    steps = list(build_steps(context, finding, kernel))
    yield from steps
    if isinstance(steps[-1].action, Manual):
        return
    if not driver.loaded.is_absent:
        if finding.id == "driver.module-not-built":  # the former driver's module is still loaded
            yield safeguards.check_then_reboot(context, finding)
        return
    is_free = not any(gpu.held_by in OTHER_DRIVERS for gpu in state.own_gpus(context))
    if is_installed and is_free and not driver.boot.signatures_required.value:
        action = LoadModule("nvidia")
        yield safeguards.on_running_system(context, finding, "Load the module", "No reboot is needed.", action)
    else:
        yield safeguards.check_then_reboot(context, finding)


def build_steps(context: CheckContext, finding: Finding, kernel: Kernel) -> Iterator[Step]:
    """Give one kernel the module that matches the libraries, by the means that this machine's driver uses."""
    source, release = dkms_source(context), kernel.release
    if kernel.module and not kernel.module.is_indexed:
        reason = "The module is there, and modprobe finds only what the index lists."
        yield safeguards.as_root(finding, f"Index the modules of kernel {release}", reason, IndexModules(release))
    elif source and source.failed(kernel) and not was_cut_short(source):
        yield from _after_failed_build(context, finding, kernel, source)
    elif source:
        yield from _with_dkms(context, finding, kernel, source)
    elif uses_akmods(context):
        yield from safeguards.headers_steps(context, finding, kernel)
        command = ("akmods", "--force", "--kernels", release)
        yield by_hand(finding, _build_title(kernel), "akmods compiles it.", command, privilege="root")
    elif packages := names.prebuilt_module_packages(context, kernel, state.library_version(context)):
        yield from _install_prebuilt(context, finding, kernel, packages)
    elif context.snapshot.driver.installation.runfile and not driver_packages(context):
        yield from _with_runfile(context, finding, kernel)
    else:
        yield from _align_packages(context, finding, kernel)


def _build_title(kernel: Kernel) -> str:
    return f"Build the module for kernel {kernel.release}"


def _with_dkms(context: CheckContext, finding: Finding, kernel: Kernel, source: DkmsSource) -> Iterator[Step]:
    yield from safeguards.room_in_boot(context, finding)
    yield from safeguards.headers_steps(context, finding, kernel)
    action = BuildModule(source.name, source.version, kernel.release, "replace" if kernel.module else "install")
    reason = f"DKMS compiles driver {source.version}, which takes some minutes."
    yield safeguards.as_root(finding, _build_title(kernel), reason, action)
    if kernel.module and kernel.initramfs:
        yield safeguards.rebuild_initramfs(context, finding, kernel, "It may hold a copy of the old module.")


def _install_prebuilt(
    context: CheckContext, finding: Finding, kernel: Kernel, packages: tuple[str, ...]
) -> Iterator[Step]:
    yield from safeguards.room_in_boot(context, finding)
    title = f"Install the module for kernel {kernel.release}"
    reason = "This machine uses prebuilt, signed modules, one package for each kernel."
    step = safeguards.system_packages(context, finding, title, reason, *packages)
    # It depends on the newest release of its branch, so apt may update the libraries along with it.
    disrupts = disruption(context) if context.snapshot.driver.loaded.value else ""
    yield msgspec.structs.replace(step, disrupts=disrupts)


def _with_runfile(context: CheckContext, finding: Finding, kernel: Kernel) -> Iterator[Step]:
    yield from safeguards.headers_steps(context, finding, kernel)
    reason = (
        "Use the same version, from NVIDIA's site if the file is gone. With --dkms, later kernels get a module "
        "too. Do not install driver packages on top of it."
    )
    file = f"NVIDIA-Linux-{context.snapshot.system.processor}-{state.library_version(context) or 'VERSION'}.run"
    command = ("sh", file, "--dkms", f"--kernel-name={kernel.release}")
    yield by_hand(finding, "Run NVIDIA's runfile again", reason, command, privilege="root")


def make_ready(context: CheckContext, finding: Finding, kernel: Kernel) -> Iterator[Step | str]:
    """Sign or build the module of the kernel that starts next, which would not load as it is."""
    if is_only_unsigned(context, kernel):
        yield from for_unsigned(context, finding, Unsigned(kernel))
    else:
        yield from build_steps(context, finding, kernel)
        yield safeguards.check_then_reboot(context, finding)


def _after_failed_build(context: CheckContext, finding: Finding, kernel: Kernel, source: DkmsSource) -> Iterator[Step]:
    """Install the compiler that DKMS lacked and build again, or else ask for a newer driver."""
    distro = names.distro(context)
    compiler = distro.compiler_package(source.lacks_compiler) if source.lacks_compiler else ""
    if compiler:
        reason = "This kernel was built with it, and so must its modules be. The system's default compiler stays."
        yield safeguards.system_packages(context, finding, f"Install {compiler}", reason, compiler)
        action = BuildModule(source.name, source.version, kernel.release)
        yield safeguards.as_root(finding, _build_title(kernel), "It takes some minutes.", action)
        return
    packages = list(names.installed(context))
    working = [other.release for other in context.snapshot.driver.boot.kernels if is_ready(context, other)]
    title = f"Update the driver, so that it builds for {kernel.release}"
    reason = (
        f"{source.log} has the errors. Usually driver {source.version} is older than the kernel; DKMS builds a newer "
        "one as it is installed. If its branch has no update, a later branch is needed."
    )
    if working:
        reason += f" Until then, start kernel {working[-1]} from the boot menu."
    commands = [distro.manager.upgrade_command(packages)] if distro.manager and packages else []
    rebuild = " ".join(BuildModule(source.name, source.version, kernel.release).commands("/")[0])
    reason += f" If you have mended another cause, `sudo {rebuild}` builds it again."
    step = by_hand(finding, title, reason, *commands, privilege="root")
    yield msgspec.structs.replace(step, disrupts=disruption(context))


def _align_packages(context: CheckContext, finding: Finding, kernel: Kernel) -> Iterator[Step]:
    """Get the module from the driver's packages, when there is no source of the libraries' version to build."""
    packages, library_version = driver_packages(context), state.library_version(context)
    versions = {packaged_version(package) for package in packages} - {""}
    manager = names.distro(context).manager
    title = "Install the kernel module of the same version"
    if manager and manager.upgrades_everything:
        reason = "Arch builds the module for its current kernel only, so the two are updated together."
        yield by_hand(finding, "Update the whole system", reason, manager.upgrade_command([]), privilege="root")
    elif not packages:
        which = f", which are {library_version}" if library_version else ""
        yield by_hand(finding, title, f"Use whatever installed the libraries{which}.", privilege="root")
    elif len({major(version) for version in versions}) > 1:
        reason = f"Packages of several branches are installed: {_listed(packages)}. Keep one branch."
        yield by_hand(finding, title, reason, privilege="root")
    else:
        yield from safeguards.room_in_boot(context, finding)
        if any("dkms" in package.name for package in packages):
            yield from safeguards.headers_steps(context, finding, kernel)
        yield _install_again(context, finding, packages, versions_differ=len(versions) > 1)


def _install_again(
    context: CheckContext, finding: Finding, packages: Sequence[Package], *, versions_differ: bool
) -> Step:
    verb: Verb
    if versions_differ:
        title, verb = "Bring the driver's packages to one version", "install"
    else:
        title, verb = "Reinstall the driver's packages", "reinstall"
    native = [package.name for package in packages if not package.name.endswith((":i386", ".i686"))]
    step = safeguards.system_packages(context, finding, title, f"Installed: {_listed(packages)}.", *native, verb=verb)
    return msgspec.structs.replace(step, disrupts=disruption(context))


def _listed(packages: Sequence[Package]) -> str:
    return listing(f"{package.name} {package.version}" for package in packages[:6])
