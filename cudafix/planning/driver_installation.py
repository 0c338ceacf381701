"""The steps that install a chosen driver. `distros` has the packages' names."""

from collections.abc import Iterator

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.actions.base import Manual
from cudafix.actions.nvidia import HoldBranch
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Plan, Step
from cudafix.distros.base import DriverPackages, WantedDriver
from cudafix.model.driver_packages import NVIDIAS_OWN
from cudafix.model.versions import numbers
from cudafix.planning.companions import companion_packages, overtaken_compat_packages, subnet_manager_packages
from cudafix.planning.repositories import install_step, plan_of, repository_steps
from cudafix.planning.targets import PlanTarget
from cudafix.solver.drivers import (
    choose_driver,
    forward_compatibility_notes,
    is_packaged,
    why_no_driver,
)
from cudafix.solver.solution import DriverChoice


def install_driver(choice: DriverChoice, reason: str, target: PlanTarget, removal: Step | None = None) -> list[Step]:
    """Return the steps up to and including the reboot. Inside WSL they are all for Windows.

    `removal` takes the present driver away, at the last moment.
    """
    branch, precautions = choice.branch.branch, target.precautions
    if choice.origin == "windows":
        where = " in Windows, not inside WSL" if target.wsl else ""
        reason += f" Get an R{branch} release from https://www.nvidia.com/drivers, and restart Windows afterwards."
        return [Step(title=f"Install NVIDIA's driver{where}", reason=reason, action=Manual(), privilege="root")]
    packages = _packages(choice, target)
    title = f"Install driver {branch} with the {choice.modules} kernel modules"
    reason = " ".join([reason, *_remarks(choice, packages, target)])
    steps = list(precautions.room)
    if packages.names:
        steps += [] if removal else _manual_removal(choice, target)
        steps += _preparations(choice, packages, target)
        steps += [removal] if removal else []
    install = install_step(title, reason, packages.names, target)
    if isinstance(install.action, SystemPackages):
        install = replace(install, action=replace(install.action, without_recommends=packages.without_recommends))
    install, *removals = _transaction(install, choice, target)
    steps += [replace(install, disrupts=precautions.disrupts), *removals, *superseded_steps(choice, target)]
    return [*steps, reboot_step(target, enrols_key=bool(packages.names) and not packages.is_prebuilt)]


def superseded_steps(choice: DriverChoice, target: PlanTarget) -> list[Step]:
    """Return the step that removes the former branch, where the new one is installed beside it."""
    names = target.distro.superseded_packages(_wanted(choice, target)) if choice.origin == "distribution" else ()
    if not names or not target.distro.manager:
        return []
    action = SystemPackages("remove", names, target.distro.manager.name, is_superseded=True)
    title, reason = "Remove the former driver", "It stays until the new module is built, as the way back."
    return [Step(title=title, reason=reason, action=action, privilege="root", disrupts=target.precautions.disrupts)]


def reboot_step(target: PlanTarget, *, enrols_key: bool) -> Step:
    """Return the reboot that loads a new module. With `enrols_key`, DKMS signed that with this machine's own key."""
    precautions = target.precautions
    title, action = "Reboot", Manual()
    reason = "First run `cudafix check`, which tells whether the next kernel's module is built and acceptably signed."
    if enrols_key and precautions.key_to_enrol:
        title = "Enrol the module's key, and reboot with someone at the console"
        action = Manual((("mokutil", "--import", precautions.key_to_enrol),))
        reason = (
            "mokutil asks for a password. At the next boot a blue screen appears before Linux starts: choose "
            '"Enroll MOK" and give that password. SSH cannot do that. The key serves later kernels too.'
        )
    return Step(title=title, reason=reason + precautions.at_reboot, action=action, privilege="root", reboots=True)


def _transaction(install: Step, choice: DriverChoice, target: PlanTarget) -> list[Step]:
    """Bind the driver's step to its branch, and add what must change with it. dnf's removals follow it."""
    action, reason = install.action, install.reason
    companions = companion_packages(choice, target)
    if companions:
        reason += " Fabric Manager and its kin work only at exactly the driver's version, so they change with it."
    if not isinstance(action, SystemPackages):
        return [replace(install, reason=reason)]
    action = replace(
        action,
        names=(*action.names, *companions),
        driver=str(choice.branch.branch),
        last_branch=target.precautions.last_branch,
        from_nvidia=choice.origin == "nvidia",
    )
    overtaken = overtaken_compat_packages(choice, target)
    why = "The new driver overtakes cuda-compat, whose libcuda would then fail with error 803."
    if overtaken and action.manager == "apt":  # which removes a package whose name ends in a hyphen
        action = replace(action, names=(*action.names, *(f"{name}-" for name in overtaken)))
        return [replace(install, reason=f"{reason} {why}", action=action)]
    steps = [replace(install, reason=reason, action=action)]
    if overtaken:
        removal = SystemPackages("remove", tuple(overtaken), action.manager)
        steps.append(Step(title="Remove cuda-compat", reason=why, action=removal, privilege="root"))
    return steps


def _wanted(choice: DriverChoice, target: PlanTarget) -> WantedDriver:
    with_all_libraries = target.precautions.replaces_runfile
    return WantedDriver(
        branch=choice.branch.branch,
        is_open=choice.modules == "open",
        has_nvswitches=target.has_nvswitches,
        processor=target.processor,
        installed=target.system_packages or (),
        signed_for=target.precautions.signed_for,
        # Of NVIDIA's own sets, only the full one has OpenGL.
        is_headless=target.precautions.is_headless and not (with_all_libraries and choice.origin == "nvidia"),
        with_all_libraries=with_all_libraries,
        kernels=target.precautions.kernels,
    )


def _packages(choice: DriverChoice, target: PlanTarget) -> DriverPackages:
    if choice.origin == "nvidia":
        return target.distro.nvidia_driver_packages(_wanted(choice, target))
    if choice.origin == "distribution":
        return target.distro.driver_packages(_wanted(choice, target))
    return DriverPackages()


def _remarks(choice: DriverChoice, packages: DriverPackages, target: PlanTarget) -> Iterator[str]:
    """Yield what the user must know about the step that installs the driver."""
    if packages.remark:
        yield packages.remark
    if choice.origin == "nvidia" and target.system_packages is None:
        yield "DKMS builds the modules, so the running kernel's headers must be installed."
    if packages.is_prebuilt and target.precautions.signed_for[:1].isdigit():  # a release, and no line
        yield "No metapackage brings this kernel, so each later one needs its own module: `cudafix check` tells."
    if target.precautions.key_to_enrol and not packages.is_prebuilt:
        yield "Only signed modules load here, and enrolling the key for these takes someone at the console."
    if packages.names:
        return
    other_source = target.distro.other_driver_source(choice.branch.branch)
    if other_source and not target.has_runfile:
        yield other_source
    elif target.has_runfile or (target.driver and not is_packaged(target)):
        yield "Use whatever installed the present driver: a runfile and packages must never be mixed."
    elif choice.branch.branch < target.system.driver_first:
        yield f"NVIDIA's repository for this system starts at R{target.system.driver_first}."
        yield "Remove any driver packages, and use NVIDIA's runfile."
    elif target.driver:
        yield "Use whatever installed the present driver."
    else:
        yield "Use your distribution's package for that branch."


def _manual_removal(choice: DriverChoice, target: PlanTarget) -> list[Step]:
    """Return the step that leaves a change of the driver's source to the user, who has not asked for one."""
    if choice.origin != "nvidia" or not (target.driver and is_packaged(target)) or target.has_package(NVIDIAS_OWN):
        return []
    branch = choice.branch.branch
    reason = (
        f"It has no branch {branch}, and its packages do not mix with NVIDIA's. `cudafix install driver=={branch}` "
        "makes the whole change, with undo."
    )
    return [Step(title="Remove the distribution's driver", reason=reason, action=Manual(), privilege="root")]


def _preparations(choice: DriverChoice, packages: DriverPackages, target: PlanTarget) -> list[Step]:
    """Return the steps that must be done before the package manager installs the driver."""
    precautions, steps = target.precautions, []
    if choice.origin == "nvidia":
        steps += [*repository_steps(target), *_hold_to_branch(choice, target)]
    elif target.has_nvswitches and subnet_manager_packages(target.gpus):
        steps += repository_steps(target)
    if choice.branch.branch <= precautions.last_branch:  # otherwise the plan has left the oldest card out
        steps += precautions.pin
    if packages.needs_dkms_setup:
        steps += precautions.for_dkms
    return steps


def _hold_to_branch(choice: DriverChoice, target: PlanTarget) -> list[Step]:
    """Keep NVIDIA's packages from following the newest branch, which may have dropped these GPUs."""
    hold = target.distro.branch_hold(_wanted(choice, target))
    if hold is None:
        return []
    branch = choice.branch.branch
    title = f"Hold {target.system.manager} to driver {branch}"
    if hold.method == "pinning-package":
        why = "apt reads the pin when it starts, so it goes in before the driver."
        return [install_step(title, why, [hold.package], target)]
    action = HoldBranch(branch)
    if hold.method == "stream":
        action = HoldBranch(branch, "open" if choice.modules == "open" else "dkms")
    steps = []
    if hold.package:
        why = "It holds the driver to a branch."
        steps.append(install_step("Install dnf's versionlock plugin", why, [hold.package], target))
    why = "Otherwise it takes the newest branch, now and at every update."
    return [*steps, Step(title=title, reason=why, action=action, privilege="root")]


def driver_steps(cuda: str, target: PlanTarget, matrix: Matrix, *, fixes: tuple[str, ...] = ()) -> Plan:
    """Plan the driver that a CUDA release needs, for when no other build of the framework would help."""
    if not cuda:
        return Plan(root=target.root, conflicts=("The CUDA release is not known, so neither is the driver for it.",))
    floor = matrix.driver_floor(cuda, target.driver_os)
    if floor and numbers(target.driver or "") >= numbers(floor):  # it runs the binaries, so what fails is their PTX
        floor = matrix.driver_paired(cuda, target.driver_os)
    choice = choose_driver(floor, target, matrix) if floor else None
    if choice is None:
        return Plan(root=target.root, conflicts=(why_no_driver(cuda, target, matrix),))
    reason = f"CUDA {cuda} needs driver {floor} or newer, and R{choice.branch.branch} supports every GPU here."
    if target.is_jetson:
        steps = [Step(title="Update JetPack", reason="A Jetson's driver is part of JetPack.", action=Manual())]
    elif not target.may_change_driver:
        steps = [Step(title="Have the host's driver updated", reason=reason, action=Manual())]
    else:
        steps = install_driver(choice, reason, target)
    stack = {"driver": str(choice.branch.branch), "cuda": cuda}
    return plan_of(target, steps, fixes, stack, forward_compatibility_notes(cuda, target, matrix))
