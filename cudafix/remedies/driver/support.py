"""Install a driver that supports the GPUs, or the libcuda that it lacks."""

from collections.abc import Iterator

from msgspec.structs import replace

from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.model.versions import numbers
from cudafix.planning.driver_installation import install_driver
from cudafix.planning.targets import PlanTarget, target_for
from cudafix.remedies.driver import names, safeguards
from cudafix.remedies.driver.device_manager import windows_driver_steps
from cudafix.remedies.steps import by_hand
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.support import NeedsDriver, NeedsLibcuda
from cudafix.solver import drivers
from cudafix.solver.solution import DriverChoice


def for_needs_driver(context: CheckContext, finding: Finding, fault: NeedsDriver) -> Iterator[Step | str]:
    if context.snapshot.windows:
        return windows_driver_steps(context, finding, fault.cuda)
    return _linux_driver_steps(context, finding, fault)


def _linux_driver_steps(context: CheckContext, finding: Finding, fault: NeedsDriver) -> Iterator[Step | str]:
    """Install a driver that supports every GPU, or say why that is the user's or the administrators' to decide."""
    target = _target_with_every_gpu(context, fault)
    choice = _choose_driver(context, fault, target)
    if not all(gpu.sm for gpu in target.gpus):
        reason = f"The matrix of {context.matrix.date} does not know this GPU, so cudafix cannot choose the branch."
        yield by_hand(finding, "Install the driver that NVIDIA lists for this GPU", reason, privilege="root")
    elif not choice:
        yield _choose_between_gpus(context, finding, target)
    elif not target.may_change_driver:
        yield by_hand(finding, f"Ask the administrators for driver {choice.branch.branch}, {choice.modules} modules")
    elif finding.severity != "error":
        title = "Change the driver only if you need that card"
        reason = f"Driver {choice.branch.branch} ({choice.modules}) drives every GPU here. The others work as it is."
        yield by_hand(finding, title, reason, *_commands(choice, target), privilege="root")
    else:
        steps = install_driver(choice, f"It supports {state.named(state.own_gpus(context))}.", target)
        yield from safeguards.for_finding(finding, (step for step in steps if not step.reboots))
        if steps[-1].action.commands("/"):  # the reboot enrols a key
            yield from safeguards.for_finding(finding, steps[-1:])
        else:
            yield safeguards.check_then_reboot(context, finding)
        if context.snapshot.platform.kind == "vm" and not fault.present:
            yield "If this virtual machine has only a share of a GPU (vGPU), use its provider's GRID driver instead."


def _target_with_every_gpu(context: CheckContext, fault: NeedsDriver) -> PlanTarget:
    """Return the machine to plan for. It includes the GPUs that the installed driver does not support."""
    target = target_for(context)
    own = {gpu.pci_id for gpu in state.own_gpus(context)}
    gpus = tuple(gpu for gpu in (*target.gpus, *target.left_out) if gpu.pci_id in own)
    return replace(target, gpus=gpus, driver=fault.present or None)


def _choose_driver(context: CheckContext, fault: NeedsDriver, target: PlanTarget) -> DriverChoice | None:
    """Choose a driver for the GPUs, and if possible one that also runs the CUDA of every workload."""
    matrix = context.matrix
    if fault.other_flavour:
        same_branch = drivers.change_flavour(fault.present, target, matrix)
        if same_branch:
            return same_branch
    cudas = [workload.cuda.value for workload in context.snapshot.workloads if workload.cuda.value]
    floor = max((matrix.driver_floor(cuda) or "" for cuda in cudas), key=numbers, default="")
    return drivers.choose_driver(floor, target, matrix) or drivers.choose_driver("", target, matrix)


def _choose_between_gpus(context: CheckContext, finding: Finding, target: PlanTarget) -> Step:
    """Return the manual step for GPUs that no one driver supports, with the commands for the newest of them."""
    reason = drivers.why_no_driver("", target, context.matrix)
    newest = max(target.gpus, key=lambda gpu: gpu.sm or 0)
    alone = replace(target, gpus=(newest,))
    commands = _commands(drivers.choose_driver("", alone, context.matrix), alone)
    if commands:
        reason += f" This is for the {newest.name}."
    return by_hand(finding, "Choose which of the GPUs this machine should drive", reason, *commands, privilege="root")


def _commands(choice: DriverChoice | None, target: PlanTarget) -> list[tuple[str, ...]]:
    """Return the commands for a change of driver that is the user's to decide. They do not pin its branch."""
    if not choice:
        return []
    unpinned = replace(target, precautions=replace(target.precautions, pin=()))
    steps = install_driver(choice, "", unpinned)
    return [tuple(command) for step in steps for command in step.action.commands("/")]


def for_needs_libcuda(context: CheckContext, finding: Finding, fault: NeedsLibcuda) -> Iterator[Step]:
    package = names.libcuda_package(context, fault.version)
    if package:
        reason = f"It holds libcuda.so.1, and must be {fault.version} like the kernel module. No reboot is needed."
        yield safeguards.system_packages(context, finding, f"Install {package}", reason, package)
    else:
        reason = f"Use whatever installed the kernel module, since libcuda must be {fault.version} exactly."
        yield by_hand(finding, "Install the driver's compute libraries", reason, privilege="root")
