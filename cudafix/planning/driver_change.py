"""Plan `install driver`: a move to another branch, or from NVIDIA's runfile to packages."""

import posixpath
import shlex
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from compat_matrix import Matrix
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Plan, Step
from cudafix.actions.runfile import RemoveRunfile
from cudafix.model.driver_packages import NVIDIAS_OWN, driver_version_in, is_part
from cudafix.model.errors import Unknown, UsageError
from cudafix.model.notes import Note
from cudafix.model.versions import major, numbers
from cudafix.planning.driver_installation import install_driver, reboot_step, superseded_steps
from cudafix.planning.repositories import plan_of
from cudafix.planning.targets import PlanTarget
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.dkms import dkms_source, is_only_unsigned, is_ready
from cudafix.rules.driver.installed import driver_packages
from cudafix.solver import drivers
from cudafix.solver.solution import DriverChoice
from cudafix.solver.target import gpu_title


def plan_driver(wanted: SpecifierSet, target: PlanTarget, matrix: Matrix, context: CheckContext | None) -> Plan:
    """Plan a driver of one of the wanted branches. The present one stays if it is such, and is not a runfile's."""
    _require_gpus(wanted, target)
    if target.wsl:  # the driver is Windows', whatever was installed inside
        target = replace(target, has_runfile=False)
    if context and _is_only_loaded(context, target):
        target = replace(target, driver=None)
    present = target.driver or ""
    is_wanted = bool(present) and wanted.contains(str(major(present)))
    can_migrate = target.has_runfile and target.may_change_driver
    if is_wanted and drivers.drives_every_gpu(present, target, matrix) and not can_migrate:
        if not (context and _is_half_installed(context)):
            return _keeping(present, target, matrix, context)
        wanted = SpecifierSet(f"=={major(present)}")
    obstacle = _obstacle(wanted, target, context)
    if obstacle:
        return Plan(root=target.root, conflicts=(obstacle,))
    without_runfile = replace(target, driver=None, has_runfile=False) if target.has_runfile else target
    choice = drivers.choose_branch(wanted, without_runfile, matrix)
    if choice is None:
        return Plan(root=target.root, conflicts=(_why_not(wanted, target, matrix),))
    reason = f"You asked for it. R{choice.branch.branch} runs CUDA up to {choice.branch.cuda}."
    removal = _make_way(choice, target, context) if context else None
    if target.has_runfile and not removal:
        choice = replace(choice, origin="other")
    steps = install_driver(choice, reason, without_runfile if removal else target, removal)
    notes = _stranded(choice, context) if context else ()
    return plan_of(target, steps, (), {"driver": str(choice.branch.branch)}, notes)


def _planned_afar(wanted: SpecifierSet) -> str:
    """Return an example of the command that plans this driver for a machine that is not at hand."""
    spec = f"driver{wanted}".removesuffix(".*")
    return f"cudafix plan {shlex.quote(spec)} --os ubuntu24.04"


def _require_gpus(wanted: SpecifierSet, target: PlanTarget) -> None:
    if not target.gpus:
        hint = f"For another machine, name its GPU and system: `{_planned_afar(wanted)} --gpu A100`"
        raise UsageError("No NVIDIA GPU is in sight, and the right driver depends on it.", hint)
    unknown = [gpu for gpu in target.gpus if not gpu.sm]
    if unknown and not any(clause.operator == "==" for clause in wanted):
        hint = "Name the branch that NVIDIA lists for it, as in driver==580."
        raise UsageError(f"cudafix does not know which drivers support the {unknown[0].name}.", hint)


def _is_only_loaded(context: CheckContext, target: PlanTarget) -> bool:
    """Whether the driver's files have been removed, and only its module is still running."""
    snapshot = context.snapshot
    if not snapshot.platform.owns_driver or snapshot.windows or snapshot.hardware_is_stated:
        return False
    has_files = snapshot.driver.on_disk.value or state.driver_libraries(context)
    return not (has_files or target.has_runfile or drivers.is_packaged(target))


def _is_half_installed(context: CheckContext) -> bool:
    """Whether dpkg stopped at the module's build. Installing the packages again resumes there."""
    return bool(dkms_source(context)) and any(map(is_part, context.snapshot.driver.installation.unfinished))


def _keeping(present: str, target: PlanTarget, matrix: Matrix, context: CheckContext | None) -> Plan:
    """Plan what is left of a change whose packages are in: removing the former branch, and the reboot."""
    steps: list[Step] = []
    kernel = state.next_kernel(context) if context else None
    if context and kernel and kernel.module and target.may_change_driver:
        driver = context.snapshot.driver
        is_built = is_ready(context, kernel) or is_only_unsigned(context, kernel)
        choice = drivers.change_flavour(present, target, matrix)
        if is_built and choice:
            steps += superseded_steps(choice, target)
        is_new = driver.loaded.is_absent and kernel.module.changed > driver.boot.started
        if is_built and (is_new or driver.loaded.value not in (None, present)):
            steps.append(reboot_step(target, enrols_key=is_only_unsigned(context, kernel)))
    return plan_of(target, steps, (), {"driver": present}, [f"Driver {present} is installed."])


def _obstacle(wanted: SpecifierSet, target: PlanTarget, context: CheckContext | None) -> str:
    """Return why the driver cannot be changed from here, if it cannot."""
    if target.is_jetson:
        return "A Jetson's driver is part of JetPack. Update that instead."
    if context and context.snapshot.hardware_is_stated:
        advice = f"To plan its driver, name its system too: `{_planned_afar(wanted)}`"
        return f"--gpu and --driver describe another machine's hardware. {advice}"
    if not target.may_change_driver:
        return "The driver is the host's or the cluster's, and cannot be changed from here. Ask its administrators."
    if context and _is_vgpu_guest(context):
        return (
            "This machine runs a GRID driver, which a share of a GPU (vGPU) needs. Get a newer one from its provider."
        )
    if context and target.has_runfile and driver_packages(context):
        return "Both NVIDIA's runfile and packages have installed a driver. Run `cudafix repair` for that first."
    return ""


def _is_vgpu_guest(context: CheckContext) -> bool:
    with suppress(Unknown):  # a saved snapshot may not have recorded the file
        return context.snapshot.platform.kind == "vm" and context.files.is_file("/usr/bin/nvidia-gridd")
    return False


def _why_not(wanted: SpecifierSet, target: PlanTarget, matrix: Matrix) -> str:
    """Say why no wanted branch will do, and name one that would."""
    best = drivers.choose_driver("", target, matrix)
    if best is None:
        return drivers.why_no_driver("", target, matrix)
    instead = f"`cudafix install driver=={best.branch.branch}` supports every GPU here."
    named = [row for row in matrix.driver_branches() if wanted.contains(str(row.branch))]
    if not named:
        return f"The matrix of {matrix.date} has no branch that meets driver{wanted}. {instead}"
    branch = named[0]
    unsupported = [gpu for gpu in target.gpus if gpu.sm and not matrix.branch_drives(branch, gpu.sm)]
    if unsupported:
        return f"Driver {branch.branch} does not support the {gpu_title(unsupported[0])}. {instead}"
    return f"Driver {branch.branch} lacks the kind of kernel module that these GPUs need. {instead}"


def _make_way(choice: DriverChoice, target: PlanTarget, context: CheckContext) -> Step | None:
    """Return the step that removes the present driver, if the new packages cannot replace it by themselves."""
    manager = target.distro.manager
    if choice.origin not in ("distribution", "nvidia") or not (manager and manager.executable):
        return None
    first = "The new packages are downloaded first."
    action: RemoveRunfile | SystemPackages
    if target.has_runfile:
        action = _runfile_removal(context)
        title = "Remove the runfile's driver"
        reason = f"Packages must not be laid over it. {first} Its files are kept in {action.archive}, for undo."
    elif choice.origin == "nvidia" and not target.has_package(NVIDIAS_OWN) and (names := _present_packages(context)):
        action = SystemPackages("remove", names, manager.name)
        title, reason = "Remove the distribution's driver", f"Its packages do not mix with NVIDIA's. {first}"
    else:
        return None
    return Step(title=title, reason=reason, action=action, privilege="root", disrupts=target.precautions.disrupts)


def _present_packages(context: CheckContext) -> tuple[str, ...]:
    branch = major(state.library_version(context))
    packages = [package for package in context.snapshot.packages if package.manager in ("dpkg", "rpm")]
    versions = {package.name: driver_version_in(package.version) for package in packages if is_part(package.name)}
    return tuple(name for name, version in versions.items() if version and major(version) == branch)


def _runfile_removal(context: CheckContext) -> RemoveRunfile:
    driver = context.snapshot.driver
    modules = [f"/var/lib/dkms/{source.name}" for source in driver.boot.dkms]
    releases = []
    for kernel in driver.boot.kernels:
        if kernel.module:
            folder = posixpath.dirname(kernel.module.path)
            modules += [f"{folder}/{name}" for name in context.files.names(folder) if name.startswith("nvidia")]
            releases.append(kernel.release)
    version = state.library_version(context) or driver.on_disk.value or "unknown"
    return RemoveRunfile(driver.installation.runfile, version, tuple(modules), tuple(releases))


def _stranded(choice: DriverChoice, context: CheckContext) -> Iterator[str]:
    """Yield a warning for each framework of the environment that the new driver is too old for."""
    for workload in context.snapshot.workloads:
        floor = context.matrix.driver_floor(workload.cuda.value) if workload.cuda.value else None
        if floor and numbers(floor)[0] > choice.branch.branch:
            yield f"{workload.title} {workload.version} will lose the GPU: it needs driver {floor} or newer."


def with_stack(driver: Plan, stack: Plan, matrix: Matrix) -> Plan:
    """Join a driver's plan and that of a stack which was chosen for that driver."""
    if stack.conflicts:
        return stack
    notes = (*driver.notes, *(note for note in stack.notes if note.kind != "driver-kept"))
    cuda, branch = stack.stack.get("cuda", ""), driver.stack["driver"]
    paired = matrix.driver_paired(cuda, "linux")
    if paired and major(branch) < major(paired):
        notes += (Note(f"Driver {branch} runs CUDA {cuda}'s machine code, but its PTX needs R{major(paired)}."),)
    steps = tuple(dict.fromkeys((*driver.steps, *stack.steps)))
    return replace(stack, steps=steps, stack={**stack.stack, **driver.stack}, notes=notes)
