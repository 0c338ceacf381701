"""Create the device nodes, join their group, or start Fabric Manager."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from cudafix.actions.driver import CreateDeviceNodes, LoadModule, StartService
from cudafix.actions.files import WriteText
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Step
from cudafix.model.errors import Unknown
from cudafix.model.findings import Finding
from cudafix.planning.companions import SUBNET_MANAGER
from cudafix.planning.precautions import who_is_using
from cudafix.planning.repositories import repository_steps
from cudafix.planning.targets import target_for
from cudafix.remedies.driver import names, safeguards
from cudafix.remedies.driver.loading import unblock_steps
from cudafix.remedies.steps import by_hand
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.access import NoFabric, NotInGroup, NoUvm
from cudafix.rules.driver.installed import RUNFILE, installers
from cudafix.rules.driver.state import blocking
from cudafix.solver.availability import has_repository

_UMAD_AT_BOOT = "/etc/modules-load.d/cudafix-ib_umad.conf"


def for_no_uvm(context: CheckContext, finding: Finding, fault: NoUvm) -> Iterator[Step]:
    if not fault.is_loaded:
        yield from unblock_steps(context, finding, blocking(context, "nvidia_uvm"))
        reason = "Jobs that are running are not disturbed."
        yield safeguards.on_running_system(context, finding, "Load nvidia_uvm", reason, LoadModule("nvidia-uvm"))
    if not context.snapshot.driver.devices.helper:
        package = names.distro(context).modprobe_package
        packages = [package] if package and RUNFILE not in installers(context) else []
        reason = "With it, any CUDA program loads the module and makes the nodes, also after a reboot."
        yield safeguards.system_packages(context, finding, "Install nvidia-modprobe", reason, *packages)
    reason = "Programs reach the module through /dev/nvidia-uvm."
    yield safeguards.on_running_system(context, finding, "Create the device nodes", reason, CreateDeviceNodes())


def for_not_in_group(context: CheckContext, finding: Finding, fault: NotInGroup) -> Iterator[Step]:
    reason = f'`sudo usermod -aG {fault.group} "$USER"` does it. A new group takes effect only at the next login.'
    yield by_hand(finding, f"Join the group {fault.group}, and log in again", reason, privilege="root")


def for_no_fabric(context: CheckContext, finding: Finding, fault: NoFabric) -> Iterator[Step | str]:
    if fault.needs_nvlsm or not fault.is_installed:
        yield from _install_fabric_manager(context, finding, fault)
        yield "Update the driver and Fabric Manager together, or hold both: they must stay at one version."
    if fault.after_reboot:  # it cannot start with the driver that is loaded now
        return
    if fault.needs_nvlsm:
        yield from _load_ib_umad(context, finding)
    is_enabled = bool(context.files.lstat("/etc/systemd/system/multi-user.target.wants/nvidia-fabricmanager.service"))
    reason = "If it stops again, `journalctl -u nvidia-fabricmanager` says why."
    action = StartService("nvidia-fabricmanager", is_enabled)
    yield safeguards.on_running_system(context, finding, "Start Fabric Manager, now and at every boot", reason, action)


def _load_ib_umad(context: CheckContext, finding: Finding) -> Iterator[Step]:
    reason = "nvlsm reaches the switches through it."
    with suppress(Unknown):  # a saved snapshot may not have recorded the file
        if not context.files.lstat(_UMAD_AT_BOOT):
            action = WriteText.over(context.files, _UMAD_AT_BOOT, "ib_umad\n")
            yield safeguards.as_root(finding, "Load ib_umad at every boot", reason, action)
    yield safeguards.on_running_system(context, finding, "Load ib_umad", reason, LoadModule("ib_umad"))


def _install_fabric_manager(context: CheckContext, finding: Finding, fault: NoFabric) -> Iterator[Step]:
    title = f"Install Fabric Manager {fault.version}"
    reason = "It starts only with a driver of exactly that version."
    if installers(context) == [RUNFILE]:
        reason += " The driver came from a runfile, so use NVIDIA's fabricmanager archive and not a package."
        yield by_hand(finding, title, reason, privilege="root")
        return
    target = target_for(context)
    package = names.fabric_package(context, fault.version)
    subnet_manager = SUBNET_MANAGER if fault.needs_nvlsm else ()
    if subnet_manager:
        reason += " These GPUs' switches also need the subnet manager, nvlsm."
    if package and has_repository(target) and (subnet_manager or not target.distro.packages_fabric_manager):
        yield from safeguards.for_finding(finding, repository_steps(target))
    packages = [package, *subnet_manager] if package else []
    step = safeguards.system_packages(context, finding, title, reason, *packages)
    if isinstance(step.action, SystemPackages):
        present = (fault.package.name,) if fault.package else ()  # another branch's has another name
        action = msgspec.structs.replace(step.action, driver=fault.version, may_remove=present)
        step = msgspec.structs.replace(step, action=action)
    is_running = context.snapshot.driver.devices.fabric_manager_runs.value
    users = who_is_using(context) if is_running else ""
    yield msgspec.structs.replace(step, disrupts=f"Restarting it may stop {users}." if users else "")
