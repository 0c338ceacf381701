"""Keep NVIDIA's repository from replacing a driver that comes from elsewhere, and lift that when it is the source."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from cudafix.actions.files import WriteText
from cudafix.actions.nvidia import AddRepository, HoldBranch
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Step, in_order
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown
from cudafix.planning.targets import target_for
from cudafix.rules.context import CheckContext
from cudafix.solver.drivers import is_packaged
from cudafix.solver.target import Target

APT_GUARD = "/etc/apt/preferences.d/cudafix-keep-driver"
# For a package, apt takes the first stanza that names it. These outrank the keyring's "Package: *".
_APT_GUARD_TEXT = """\
# Added by cudafix: this machine's driver does not come from NVIDIA's repository
Package: nvidia-container* libnvidia-container* nvidia-docker* nvidia-gds* nvidia-fs*
Pin: release l=NVIDIA CUDA
Pin-Priority: 600

Package: *nvidia*:any cuda-drivers* libcuda1*:any libcudadebugger1:any libnvcuvid1:any libnvoptix1:any libnvsdm*
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""
_APT_GUARD_LIFTED = "# Emptied by cudafix: this machine's driver now comes from NVIDIA's repository\n"
# dnf has no way to name an exception, so these patterns leave out the container toolkit's packages.
_DNF_EXCLUDES = (
    "cuda-drivers*", "nvidia-driver*", "nvidia-open*", "*kmod-nvidia*", "nvidia-kmod*", "nvidia-modprobe",
    "nvidia-persistenced", "nvidia-settings", "nvidia-xconfig", "nvidia-libXNVCtrl*", "libnvidia-cfg*",
    "libnvidia-fbc*", "libnvidia-gpucomp*", "libnvidia-ml*", "xorg-x11-nvidia*", "dnf-plugin-nvidia",
)  # fmt: skip


def guard_driver(steps: Sequence[Step], context: CheckContext) -> tuple[Step, ...]:
    """Return a plan's steps, with those that keep NVIDIA's repository off the driver or that let it supply one."""
    installs = [step for step in steps if isinstance(step.action, SystemPackages) and step.action.driver]
    from_nvidia = [step for step in installs if isinstance(step.action, SystemPackages) and step.action.from_nvidia]
    if from_nvidia:
        return _opening_repository(steps, from_nvidia[0], context)
    guarded = []
    for step in steps:
        if step in installs and _is_outranked(step, context):
            guarded += _apt_guard(step, context.files)
        if isinstance(step.action, AddRepository) and (installs or _has_driver(context)):
            guarded += _guarded(step, step.action, target_for(context), context.files)
        else:
            guarded.append(step)
    return tuple(guarded)


def guard_described_driver(steps: Sequence[Step], target: Target) -> tuple[Step, ...]:
    """Do the same for a machine that --os describes. It lacks the repository, so its driver is from elsewhere."""
    if target.wsl or any(isinstance(step.action, SystemPackages) and step.action.from_nvidia for step in steps):
        return tuple(steps)
    guarded = []
    for step in steps:
        guarded += _guarded(step, step.action, target, None) if isinstance(step.action, AddRepository) else [step]
    return tuple(guarded)


def _opening_repository(steps: Sequence[Step], install: Step, context: CheckContext) -> tuple[Step, ...]:
    """Lift the guard before a driver from NVIDIA. While that driver waits, so does all that prepares for it.

    With the repository added or the branch chosen, the next upgrade would replace the driver unasked.
    """
    waits = install.blocked and _has_driver(context)
    end = steps.index(install)
    opened: list[Step] = []
    is_lifted = False
    for place, step in enumerate(steps):
        if place <= end and step.fixes == install.fixes and _is_for_packages(step):
            step = replace(step, blocked=step.blocked or waits)
            opened += [] if is_lifted else _lifting_steps(step, context.files)
            is_lifted = True
        opened.append(step)
    return in_order(opened) if waits else tuple(opened)


def _is_for_packages(step: Step) -> bool:
    return isinstance(step.action, AddRepository | HoldBranch | SystemPackages)


def _has_driver(context: CheckContext) -> bool:
    target = target_for(context)
    return not target.wsl and (is_packaged(target) or target.has_runfile)


def _is_outranked(install: Step, context: CheckContext) -> bool:
    """Whether a step installs Ubuntu's signed modules, while NVIDIA's repository would supply their libraries."""
    names = install.action.names if isinstance(install.action, SystemPackages) else ()
    is_signed = any(name.startswith("linux-modules-nvidia-") for name in names)
    return is_signed and any(package.name == "cuda-keyring" for package in context.snapshot.packages)


def _apt_guard(following: Step, files: Files | None) -> list[Step]:
    if files and _text(files, APT_GUARD) == _APT_GUARD_TEXT:
        return []
    title = "Keep apt from taking the driver from NVIDIA's repository"
    reason = f"Without {APT_GUARD}, the next upgrade would replace the driver, or mix two sources' packages."
    return [_like(following, title, reason, _write(files, APT_GUARD, _APT_GUARD_TEXT))]


def _guarded(step: Step, action: AddRepository, target: Target, files: Files | None) -> list[Step]:
    """Return the steps that add the repository without its driver packages."""
    if action.uses_keyring:
        return [*_apt_guard(step, files), step]
    reason = f"{step.reason} Its driver packages are excluded, so that no upgrade mixes them into this driver."
    steps = [replace(step, reason=reason, action=replace(action, excludes=_DNF_EXCLUDES))]
    if target.system.branch_hold == "stream":
        reason = "Its default stream would hide the updates of this driver's packages."
        steps.append(_like(step, "Disable NVIDIA's driver module", reason, HoldBranch(0, "none")))
    return steps


def _lifting_steps(following: Step, files: Files) -> list[Step]:
    """Return the steps that take back the guard of an earlier run."""
    edits = []
    if _text(files, APT_GUARD) == _APT_GUARD_TEXT:
        edits.append(WriteText.over(files, APT_GUARD, _APT_GUARD_LIFTED))
    exclusion = f"{AddRepository.exclusion(_DNF_EXCLUDES)}\n"
    with suppress(Unknown):
        for path in files.glob("/etc/yum.repos.d/cuda-*.repo"):
            text = _text(files, path)
            if exclusion in text:
                edits.append(WriteText.over(files, path, text.replace(exclusion, "")))
    reason = "An earlier run barred that, to protect the driver of that time."
    return [_like(following, "Let the driver come from NVIDIA's repository", reason, edit) for edit in edits]


def _like(neighbour: Step, title: str, reason: str, action: WriteText | HoldBranch) -> Step:
    """Return a step that runs, or waits, together with its neighbour."""
    return replace(neighbour, title=title, reason=reason, action=action, disrupts="")


def _text(files: Files, path: str) -> str:
    with suppress(Unknown):  # a saved snapshot may not have recorded the file
        return files.text(path) or ""
    return ""


def _write(files: Files | None, path: str, text: str) -> WriteText:
    if files:
        with suppress(Unknown):
            return WriteText.over(files, path, text)
    return WriteText(path, None, text, tuple(f"+ {line}" for line in text.splitlines()))
