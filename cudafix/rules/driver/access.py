"""The driver works and a program still cannot compute: device nodes, their permissions, NVSwitch, a variable."""

import re
import stat
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.findings import Finding, Severity
from cudafix.model.hardware import PASSTHROUGH, DeviceNode, Setting
from cudafix.model.snapshot import Package, Skip
from cudafix.model.wording import count, listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.installed import driver_packages, packaged_version
from cudafix.rules.driver.state import blocking, describe
from cudafix.rules.libraries import origins

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_FABRIC_MANAGER = r"nvidia-fabric-?manager(?!.*dev)"


class NoUvm(Struct, frozen=True):
    is_loaded: bool


class NotInGroup(Struct, frozen=True):
    group: str


class NoFabric(Struct, frozen=True):
    version: str
    package: Package | None
    is_installed: bool  # at the right version
    needs_nvlsm: bool = False  # it is yet to be installed
    after_reboot: bool = False  # `version` is that of a driver which has been installed and not yet loaded


def uvm_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report that the nvidia_uvm module or its device node is missing, and will not come by itself."""
    if not _needs_uvm(context):
        return
    devices = context.snapshot.driver.devices
    if state.logged(context, "resumed"):
        yield Skip("driver.uvm-unavailable", "a suspend may have broken nvidia_uvm; `cudafix verify` tells")
    if devices.nodes.value is None:
        yield Skip("driver.uvm-unavailable", devices.nodes.origin)
        yield Skip("driver.device-permissions", devices.nodes.origin)
        return
    present = {node.path for node in devices.nodes.value}
    absent = [path for path in ("/dev/nvidiactl", "/dev/nvidia-uvm") if path not in present]
    if context.snapshot.platform.container and "/dev/nvidiactl" in absent:
        return  # the container was given no GPU at all, which has a rule of its own
    module = _uvm_module(context)
    if (absent or not module.is_loaded) and not _comes_at_first_use(context, module):
        yield _no_uvm(context, module, absent)


class _UvmModule(NamedTuple):
    is_loaded: bool
    blocks: Sequence[Setting] = ()
    failures: Sequence[str] = ()  # the kernel's messages
    is_gone: bool = False  # the running kernel has no file for it

    @property
    def is_broken(self) -> bool:
        return self.is_gone or bool(self.failures)

    @property
    def is_disabled(self) -> bool:
        return any(block.kind == "disable" for block in self.blocks)


def _needs_uvm(context: CheckContext) -> bool:
    snapshot, platform = context.snapshot, context.snapshot.platform
    if not snapshot.driver.loaded.value or not snapshot.gpus.value or platform.kind == "jetson" or platform.serves:
        return False
    return bool(platform.container or state.own_gpus(context))


def _uvm_module(context: CheckContext) -> _UvmModule:
    modules = context.snapshot.driver.devices.modules.value
    if not modules or any(name.endswith("uvm") for name in modules):
        return _UvmModule(is_loaded=True)
    kernel = state.running_kernel(context)
    return _UvmModule(
        is_loaded=False,
        blocks=blocking(context, "nvidia_uvm"),
        failures=state.logged(context, "uvm-failed"),
        is_gone=bool(kernel and kernel.module and not kernel.module.has_uvm),
    )


def _comes_at_first_use(context: CheckContext, module: _UvmModule) -> bool:
    """Tell whether libcuda can load the module and make the nodes by itself, through nvidia-modprobe."""
    snapshot = context.snapshot
    if module.is_broken or module.is_disabled or snapshot.platform.container:
        return False
    helper = snapshot.driver.devices.helper
    return helper == "setuid" or (bool(helper) and snapshot.user.uid == 0)


def _no_uvm(context: CheckContext, module: _UvmModule, absent: list[str]) -> Finding:
    evidence = [] if module.is_loaded else ["The nvidia_uvm module is not loaded."]
    if absent:
        evidence.append(f"{listing(absent)} {'are' if len(absent) > 1 else 'is'} absent.")
    evidence += map(describe, module.blocks)
    evidence += state.quoted(list(module.failures[:1]))
    detail = None
    if context.snapshot.platform.container:
        advice = "On the host run `nvidia-modprobe -u -c=0`, then start the container again."
    elif module.is_broken:
        advice = "Reinstall the package with the driver's kernel modules, and reboot."
        if module.is_gone:
            evidence.append("This kernel has no file for that module.")
    else:
        advice, detail = "Load nvidia_uvm and create its device node.", NoUvm(module.is_loaded)
        if not module.is_disabled:
            evidence.append("No setuid nvidia-modprobe is installed to do that for a user's program.")
    return new_finding(
        "driver.uvm-unavailable",
        severity="error",
        subject="/dev/nvidia-uvm",
        summary="CUDA cannot start without nvidia-uvm, although nvidia-smi may work",
        evidence=tuple(evidence),
        advice=advice,
        detail=detail,
    )


def permission_findings(context: CheckContext) -> Iterator[Finding]:
    """Report device nodes that this user, or anyone but root, may not open."""
    snapshot = context.snapshot
    denied = _denied_nodes(context)
    if not denied:
        return
    node = denied[0]
    by_group = node.mode & 0o060 == 0o060 and node.group != "root"
    settings = [describe(setting) for setting in snapshot.driver.boot.settings if "NVreg_DeviceFile" in setting.text]
    if snapshot.platform.container:
        flag = "keep-groups" if snapshot.platform.container == "podman" else node.group
        advice = f"Start the container again with `--group-add {flag}`, as a user whom the host lets use the GPU."
    elif by_group:
        advice = f"Join the group {node.group}, and log in again."
    else:
        cause = "that setting" if settings else "the udev rule or NVreg_DeviceFileMode option that sets this"
        advice = f"Correct {cause}, so that a group of users may read and write the nodes, and reboot."
    yield new_finding(
        "driver.device-permissions",
        severity="warning" if node.may_open else "error",
        subject=node.path,
        summary="Only root may use the GPU" if node.may_open else "You may not open the GPU's device nodes",
        evidence=(f"{node.path} has mode {stat.filemode(node.mode)[1:]} and group {node.group}.", *settings[:1]),
        advice=advice,
        explains=("driver.uvm-unavailable",),
        detail=NotInGroup(node.group) if by_group and not snapshot.platform.container else None,
    )


def _denied_nodes(context: CheckContext) -> list[DeviceNode]:
    """List the needed nodes that this user may not open. For root, list those that no one else may."""
    snapshot = context.snapshot
    nodes = snapshot.driver.devices.nodes.value or []
    cards = [node for node in nodes if _is_card(node)]
    # Some sites hand out single cards by their nodes' modes.
    if any(card.may_open and not _is_roots_alone(card) for card in cards):
        nodes = [node for node in nodes if not _is_card(node)]
    if snapshot.user.uid == 0 and not snapshot.platform.container:
        return [node for node in nodes if _is_roots_alone(node)]
    return [node for node in nodes if not node.may_open]


def _is_card(node: DeviceNode) -> bool:
    return node.path[-1].isdigit()


def _is_roots_alone(node: DeviceNode) -> bool:
    return node.owner == 0 and not node.mode & 0o006 and (node.group == "root" or not node.mode & 0o060)


def fabric_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report a machine with NVSwitches whose Fabric Manager is missing, stopped or of another version."""
    snapshot = context.snapshot
    devices, version = snapshot.driver.devices, snapshot.driver.loaded.value
    if not ((devices.nvswitches or devices.needs_nvlsm) and version and state.own_gpus(context)):
        return
    package = next((package for package in snapshot.packages if re.match(_FABRIC_MANAGER, package.name)), None)
    packaged = packaged_version(package) if package else ""
    runs = devices.fabric_manager_runs
    # After an upgrade of both, the reboot is another rule's.
    fits = packaged in ("", version, snapshot.driver.on_disk.value)
    is_installed = bool(package or devices.has_fabric_manager)
    has_nvlsm = devices.has_nvlsm or any(package.name == "nvlsm" for package in snapshot.packages)
    needs_nvlsm = devices.needs_nvlsm and not has_nvlsm
    advice = f"Install Fabric Manager {version}, exactly the driver's version, and start it."
    coming = _driver_after_reboot(context)
    after_reboot = bool(packaged and coming) and packaged != coming
    if after_reboot:
        version, fits = coming, False
        problem = f"Fabric Manager is {packaged}, and a reboot loads driver {coming}. It starts only if they are equal."
        advice = f"Install Fabric Manager {coming} before you reboot."
    elif not fits:
        problem = f"Fabric Manager is {packaged} and the driver {version}. It starts only if they are equal."
    elif runs.value:
        return
    elif not is_installed:
        problem = "Fabric Manager is not installed."
    elif needs_nvlsm:
        problem, advice = "Fabric Manager is installed, and cannot start without nvlsm.", "Start Fabric Manager."
    elif runs.value is False:
        problem, advice = "Fabric Manager is installed and not running.", "Start it, now and at every boot."
    else:
        yield Skip("driver.fabric-manager", runs.origin)
        return
    switches = count(devices.nvswitches, "NVSwitch", "NVSwitches") if devices.nvswitches else "NVSwitches"
    if needs_nvlsm:
        advice = f"Install nvlsm, NVIDIA's subnet manager for these switches, and load the module ib_umad. {advice}"
    yield new_finding(
        "driver.fabric-manager",
        severity="warning" if runs.value else "error",
        subject="nvidia-fabricmanager",
        evidence=(f"This machine has {switches}. Until it has set them up, CUDA fails with error 802.", problem),
        advice=advice,
        detail=NoFabric(version, package, is_installed and fits, needs_nvlsm, after_reboot),
    )


def _driver_after_reboot(context: CheckContext) -> str:
    """Return the version of an upgrade whose module and packages are in place, but which is not loaded yet."""
    driver = context.snapshot.driver
    on_disk = driver.on_disk.value or ""
    is_packaged = any(packaged_version(package) == on_disk for package in driver_packages(context))
    return on_disk if is_packaged and on_disk != driver.loaded.value else ""


def hidden_findings(context: CheckContext) -> Iterator[Finding]:
    """Report a scheduler or a CUDA_VISIBLE_DEVICES that keeps the GPUs from programs."""
    snapshot = context.snapshot
    gpus = sum(gpu.held_by not in PASSTHROUGH for gpu in snapshot.gpus.value or ())
    value = snapshot.variables.get(_VISIBLE)
    finding = _hidden_by_scheduler(context) if gpus else None
    has_gpus = not snapshot.gpus.is_absent and (gpus or snapshot.driver.devices.nodes.value)
    if not finding and has_gpus and value is not None:
        finding = _hidden_by_variable(context, value, _numbered_gpus(context, gpus))
    if finding:
        yield finding


def _hidden_by_scheduler(context: CheckContext) -> Finding | None:
    snapshot, nvml = context.snapshot, context.snapshot.driver.nvml.value
    sees_none = bool(nvml and nvml.driver and not nvml.gpus and not nvml.error)
    if snapshot.platform.slurm == "job" and (sees_none or snapshot.variables.get(_VISIBLE) in ("", "NoDevFiles")):
        evidence = ["The node has one, and the job did not ask."]
        advice = "Ask Slurm for one, as with `--gres=gpu:1`. Do not set the environment variable yourself."
        return _hidden("error", "This Slurm job was given no GPU", evidence, advice)
    if sees_none and state.may_be_confined(context) and not state.logged(context, "init-failed"):
        evidence = ["The driver is loaded and NVML finds no GPU. A scheduler's cgroup has that effect."]
        advice = "Run inside a job that asked for a GPU. If this is one, have the administrators run cudafix as root."
        return _hidden("error", "No GPU is open to this session", evidence, advice)
    return None


def _numbered_gpus(context: CheckContext, on_the_bus: int) -> int:
    """Count the GPUs that CUDA numbers. A container or a cgroup shows fewer than the bus has."""
    driver = context.snapshot.driver
    if driver.nvml.value and driver.nvml.value.gpus:
        return len(driver.nvml.value.gpus)
    cards = sum(map(_is_card, driver.devices.nodes.value or ()))
    return cards if context.snapshot.platform.container and cards else on_the_bus


def _hidden_by_variable(context: CheckContext, value: str, number: int) -> Finding | None:
    entries = [entry.strip() for entry in value.split(",")]
    # CUDA takes the entries before the first that is not valid.
    valid = list(takewhile(lambda entry: _names_gpu(entry, number), entries))
    has_twice = len(set(valid)) < len(valid)
    shows_some = bool(valid) and not has_twice
    if shows_some and len(valid) == len(list(filter(None, entries))):
        return None
    seen = f'{_VISIBLE} is "{value}"'
    seen += ", which names one twice." if has_twice else "."
    if number == 1:
        seen += " There is 1 GPU, number 0."
    elif number:
        seen += f" There are {number}, numbered from 0."
    lines = [line for line in context.snapshot.assignments if line.variable == _VISIBLE]
    evidence = [seen, *(f"It is set by {origins.describe(line)}." for line in lines[-1:])]
    advice = f"Unless that is deliberate, unset {_VISIBLE} or correct it where it is set."
    if context.snapshot.platform.slurm == "gpu-job":
        advice = f"Slurm sets {_VISIBLE} for the job. Remove whatever overrides it in your script."
    if shows_some:
        return _hidden("info", f"{_VISIBLE} names a GPU that is not there, and CUDA stops at it", evidence, advice)
    return _hidden("error", f"{_VISIBLE} hides every GPU", evidence, advice)


def _names_gpu(entry: str, number: int) -> bool:
    """Tell whether an entry is a UUID, or the index of one of `number` GPUs. With 0, their number is not known."""
    index = re.match(r"\+?(\d{1,9})", entry, re.A)
    if index:
        return not number or int(index[1]) < number
    return entry.startswith(("GPU-", "MIG-"))


def _hidden(severity: Severity, summary: str, evidence: list[str], advice: str) -> Finding:
    return new_finding(
        "gpu.hidden", severity=severity, subject=_VISIBLE, summary=summary, evidence=tuple(evidence), advice=advice
    )
