"""The safeguards that an inspected machine needs in any plan that changes its driver."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from cudafix.actions.base import Manual
from cudafix.actions.files import WriteText
from cudafix.actions.plan import Step
from cudafix.distros import distro_of
from cudafix.model.errors import Unknown
from cudafix.model.hardware import Kernel
from cudafix.model.wording import listing
from cudafix.planning.repositories import install_action
from cudafix.planning.servers import is_headless
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.support import last_branch

_MOST_NAMED = 4
_LEAST_INITRAMFS_MIB = 50


class Precautions(Struct, frozen=True, kw_only=True):
    """The extra steps and warnings for a change of driver. All are empty for a machine that is only described."""

    disrupts: str = ""
    room: tuple[Step, ...] = ()
    pin: tuple[Step, ...] = ()
    last_branch: int = 0  # that drives every card, and that `pin` holds apt to
    for_dkms: tuple[Step, ...] = ()
    at_reboot: str = ""
    signed_for: str = ""  # where only signed modules load, the next kernel's line or else its release
    key_to_enrol: str = ""  # there, the certificate that DKMS signs with, unless the firmware has it
    kernels: tuple[Kernel, ...] = ()
    is_headless: bool = False
    replaces_runfile: bool = False


def precautions_for(context: CheckContext) -> Precautions:
    kernel, must_sign = state.next_kernel(context), context.snapshot.driver.boot.signatures_required.value
    last = last_branch(context, min((gpu.sm for gpu in state.own_gpus(context) if gpu.sm), default=0))
    signed_for = ""
    if kernel and must_sign:
        signed_for = kernel.line or kernel.release
    return Precautions(
        disrupts=disruption(context),
        room=tuple(room_in_boot(context)),
        pin=tuple(_pin(context, last)),
        last_branch=last,
        for_dkms=(*_dkms_repository(context), *(_kernel_steps(context, kernel) if kernel else ())),
        signed_for=signed_for,
        key_to_enrol=_key_to_enrol(context) if must_sign else "",
        kernels=tuple(context.snapshot.driver.boot.kernels),
        is_headless=is_headless(context),
        replaces_runfile=bool(context.snapshot.driver.installation.runfile),
        at_reboot=screen_warning(context) + reboot_warnings(context),
    )


def who_is_using(context: CheckContext) -> str:
    """List what uses the GPU, as in "python (4021) and the display". Empty if nothing is known to."""
    users = [f"{user.program or 'process'} ({user.pid})" for user in context.snapshot.driver.devices.users]
    named = users[:_MOST_NAMED]
    if len(users) > _MOST_NAMED:
        named.append(f"{len(users) - _MOST_NAMED} more")
    if _has_display(context):
        named.append("the display")
    return listing(named)


def disruption(context: CheckContext) -> str:
    """Return the warning for changing the driver's files while the GPU is in use, if it is."""
    who = who_is_using(context)
    if not who:
        return ""
    return f"The GPU is in use by {who}. Once the driver's files change, nothing new can start on it until a reboot."


def screen_warning(context: CheckContext) -> str:
    """Return the warning for a screen that depends on the driver. Each sentence has a space before it."""
    text = " The screen depends on this driver. Should it stay black, Ctrl+Alt+F3 gives a text console."
    return text if _has_display(context) else ""


def reboot_warnings(context: CheckContext) -> str:
    """Return the warnings that go with a reboot. Each sentence has a space before it."""
    text = ""
    if context.snapshot.driver.devices.users:
        text += f" The GPU is in use by {who_is_using(context)}: pick a time when that may stop."
    if context.snapshot.platform.is_remote:
        text += " You are logged in remotely, so be sure of a way to the console."
    return text


def room_in_boot(context: CheckContext) -> Iterator[Step]:
    """Yield a manual step if /boot is too full.

    A new initramfs is written beside the old one, and a full /boot leaves the packages half installed.
    """
    boot = context.snapshot.driver.boot
    needed = max([_LEAST_INITRAMFS_MIB, *(kernel.initramfs_mib * 5 // 4 for kernel in boot.kernels)])
    if boot.free_mib is not None and boot.free_mib < needed and any(kernel.initramfs for kernel in boot.kernels):
        reason = (
            f"It has {boot.free_mib} MiB free, and a new initramfs takes about {needed}. Remove old kernels with the "
            f"package manager, and keep {context.snapshot.system.kernel.value}, which is running."
        )
        yield Step(title="Make room in /boot", reason=reason, action=Manual(), privilege="root")


def headers_steps(context: CheckContext, kernel: Kernel) -> Iterator[Step]:
    """Yield the step that installs a kernel's headers, if it lacks them."""
    if kernel.has_headers:
        return
    distro = distro_of(context.snapshot.system, context.matrix)
    names = distro.header_packages(kernel)
    reason = "The module is compiled against them."
    if len(names) > 1:
        reason += f" {names[-1]} brings those of later kernels."
    title = f"Install the headers of kernel {kernel.release}"
    yield Step(title=title, reason=reason, action=install_action(names, distro), privilege="root")


def _kernel_steps(context: CheckContext, kernel: Kernel) -> Iterator[Step]:
    """Yield the steps that let DKMS build a module that loads, for this kernel and for later ones."""
    distro = distro_of(context.snapshot.system, context.matrix)
    yield from headers_steps(context, kernel)
    if kernel.has_headers and kernel.line:
        later = distro.header_packages(kernel)[1:]
        with suppress(Unknown):  # a saved snapshot may not have recorded the file
            if later and not context.files.lstat(f"/var/lib/dpkg/info/{later[0]}.list"):
                reason = "Without them, the next kernel update would get no module."
                title = "Install the headers of later kernels too"
                yield Step(title=title, reason=reason, action=install_action(later, distro), privilege="root")
    extra = distro.extra_module_packages(kernel)
    if extra:
        title, reason = f"Install the extra modules of kernel {kernel.release}", "NVIDIA's modules need them to load."
        yield Step(title=title, reason=reason, action=install_action(extra, distro), privilege="root")


def _key_to_enrol(context: CheckContext) -> str:
    path = distro_of(context.snapshot.system, context.matrix).dkms_key().certificate
    is_enrolled = any(key.path == path and key.is_enrolled for key in context.snapshot.driver.boot.keys)
    return "" if is_enrolled else path


def _dkms_repository(context: CheckContext) -> Iterator[Step]:
    """Yield the step that adds EPEL, on a system that has DKMS only there."""
    distro = distro_of(context.snapshot.system, context.matrix)
    if context.snapshot.driver.boot.can_get_dkms or not distro.system.needs_epel:
        return
    package = distro.dkms_repository_package()
    yield Step(
        title="Add the EPEL repository",
        reason="DKMS, which builds the module, comes from it.",
        action=install_action([package] if package else [], distro),
        privilege="root",
    )


def _pin(context: CheckContext, last: int) -> Iterator[Step]:
    """Yield the step that keeps upgrades to branch `last` at most, if later ones have dropped a GPU."""
    if last in (0, context.matrix.driver_branches()[-1].branch):
        return
    distro = distro_of(context.snapshot.system, context.matrix)
    limit = distro.branch_limit(last)
    if limit is None:
        return
    path, text = limit
    with suppress(Unknown):  # a saved snapshot may not have recorded the file
        if context.files.text(path) != text:
            yield Step(
                title=f"Keep {distro.system.manager} to driver {last} at most",
                reason=f"Without {path}, a routine upgrade brings a driver that ignores the GPU.",
                action=WriteText.over(context.files, path, text),
                privilege="root",
            )


def _has_display(context: CheckContext) -> bool:
    return any(gpu.has_display for gpu in context.snapshot.gpus.value or ())
