"""Keep NVIDIA's repository from replacing a driver that comes from elsewhere, and lift that when it is the source."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from cudafix.actions.files import WriteText
from cudafix.actions.nvidia import AddRepository, HoldBranch
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Step, in_order
from cudafix.loader.files import Files
from cudafix.model.driver_packages import NVIDIAS_OWN, is_core, may_be_nvidias
from cudafix.model.errors import Unknown
from cudafix.planning.sources import dnf_sections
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
# The toolkit's and cuDNN's packages, under the names that only NVIDIA's repository gives them.
_FROM_THE_REPOSITORY = r"(cuda-|libcu|libnpp|libnv)[a-z-]*-\d+-\d+|libcudnn\d.*"
_DISTRIBUTIONS_OWN = r"linux-modules-nvidia-.*|nvidia-(.*-)?alternative"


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
    return _guarding_present_repository(guarded, context)


def guard_described_driver(steps: Sequence[Step], target: Target) -> tuple[Step, ...]:
    """Do the same for a machine that --os describes. It lacks the repository, so its driver is from elsewhere."""
    if target.wsl or any(isinstance(step.action, SystemPackages) and step.action.from_nvidia for step in steps):
        return tuple(steps)
    guarded = []
    for step in steps:
        guarded += _guarded(step, step.action, target, None) if isinstance(step.action, AddRepository) else [step]
    return tuple(guarded)


def _guarding_present_repository(steps: Sequence[Step], context: CheckContext) -> tuple[Step, ...]:
    """Add the guard to a plan that installs from NVIDIA's repository, where that is configured already."""
    users = [step for step in steps if any(re.fullmatch(_FROM_THE_REPOSITORY, name) for name in _installed_by(step))]
    if not users or any(isinstance(step.action, AddRepository) for step in steps):
        return tuple(steps)
    drivers = [step for step in steps if any(map(is_core, _installed_by(step)))]
    if not (_is_driver_from_elsewhere(context) if _has_driver(context) else drivers):
        return tuple(steps)
    first = next(step for step in steps if step in users or step in drivers)
    target = target_for(context)
    guard = []
    if target.system.manager == "apt":
        guard = _apt_guard(first, context.files)
    elif target.system.manager == "dnf":
        guard = _dnf_guard(first, target, context.files)
    actions = [step.action for step in steps]
    place = steps.index(first)
    return (*steps[:place], *(step for step in guard if step.action not in actions), *steps[place:])


def _installed_by(step: Step) -> tuple[str, ...]:
    action = step.action
    return action.names if isinstance(action, SystemPackages) and action.verb == "install" else ()


def _is_driver_from_elsewhere(context: CheckContext) -> bool:
    """Whether the driver is known not to be the repository's own, which a guard would cut off from its updates."""
    target = target_for(context)
    if target.has_package(NVIDIAS_OWN):
        return False
    if target.has_package(_DISTRIBUTIONS_OWN):
        return True
    is_listed = context.snapshot.driver.installation.is_in_nvidias_lists
    if is_listed is not None:
        return not is_listed
    debs = (package for package in context.snapshot.packages if package.manager == "dpkg")
    return not any(may_be_nvidias(package.name, package.version) for package in debs)


def _dnf_guard(following: Step, target: Target, files: Files) -> list[Step]:
    """Return the steps that exclude the driver's packages from the repository's present entries."""
    processor = "sbsa" if target.processor == "aarch64" else "x86_64"
    edited: dict[str, str] = {}
    for path, section in dnf_sections(AddRepository("dnf", target.distro.repository(), processor), files):
        if ",".join(_DNF_EXCLUDES) not in section.get("excludepkgs", ""):
            edited[path] = _with_exclusion(edited.get(path) or _text(files, path), section.name)
    title = "Keep dnf from taking the driver from NVIDIA's repository"
    reason = "Otherwise the next upgrade could replace the driver, or mix two sources' packages."
    steps = [_like(following, title, reason, WriteText.over(files, path, text)) for path, text in edited.items()]
    return [*steps, *_module_steps(following, target)] if steps else []


def _with_exclusion(text: str, section: str) -> str:
    """Exclude the driver's packages in one section of a .repo file. A list that is there is extended."""
    exclusion = AddRepository.exclusion(_DNF_EXCLUDES)
    heading = rf"\[{re.escape(section)}\].*\n"
    own_list = rf"({heading}(?:(?!\[).*\n)*?)excludepkgs[ \t]*=[ \t]*"
    extended, found = re.subn(own_list, rf"\g<1>{exclusion},", text, count=1)
    return extended if found else re.sub(heading, rf"\g<0>{exclusion}\n", text, count=1)


def _module_steps(neighbour: Step, target: Target) -> list[Step]:
    if target.system.branch_hold != "stream":
        return []
    reason = "Its default stream would hide the updates of this driver's packages."
    return [_like(neighbour, "Disable NVIDIA's driver module", reason, HoldBranch(0, "none"))]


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
    adding = replace(step, reason=reason, action=replace(action, excludes=_DNF_EXCLUDES))
    return [adding, *_module_steps(step, target)]


def _lifting_steps(following: Step, files: Files) -> list[Step]:
    """Return the steps that take back the guard of an earlier run."""
    edits = []
    if _text(files, APT_GUARD) == _APT_GUARD_TEXT:
        edits.append(WriteText.over(files, APT_GUARD, _APT_GUARD_LIFTED))
    exclusion = AddRepository.exclusion(_DNF_EXCLUDES)
    with suppress(Unknown):
        for path in files.glob("/etc/yum.repos.d/*.repo"):
            text = _text(files, path)
            if exclusion in text:
                lifted = text.replace(f"{exclusion}\n", "").replace(f"{exclusion},", AddRepository.exclusion(()))
                edits.append(WriteText.over(files, path, lifted))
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
