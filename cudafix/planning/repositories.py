"""Write steps for the system's package manager, and for adding NVIDIA's repository to it."""

from collections.abc import Iterable, Sequence

import msgspec

from cudafix.actions.base import Manual
from cudafix.actions.nvidia import NVIDIA, AddRepository
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Plan, Step
from cudafix.distros.base import Distro
from cudafix.model.notes import Note
from cudafix.solver.target import Target


def uses_nvidias_repository(target: Target) -> bool:
    """Whether packages are installed that only NVIDIA's repository has."""
    return target.has_package(r"cuda-(keyring|repo-.*|drivers.*|(toolkit|cudart)-\d+-\d+)")


def repository_steps(target: Target) -> list[Step]:
    """Return the step that adds NVIDIA's repository, unless it is in use."""
    if uses_nvidias_repository(target):
        return []
    distro = target.distro
    name = distro.repository(in_wsl=target.wsl)
    processor = "sbsa" if target.processor == "aarch64" else "x86_64"
    reason = "The packages below come from it."
    action: AddRepository | Manual
    if distro.manager and distro.manager.name in ("apt", "dnf"):
        action = AddRepository(distro.manager.name, name, processor)
    else:
        command = distro.add_repository_command(f"{NVIDIA}/compute/cuda/repos/{name}/{processor}/cuda-{name}.repo")
        action = Manual((command,)) if command else Manual()
        reason += " Skip this if it is there already."
    return [Step(title="Add NVIDIA's repository", reason=reason, action=action, privilege="root")]


def install_step(title: str, reason: str, names: Sequence[str], target: Target) -> Step:
    """Return a step that installs system packages."""
    return Step(title=title, reason=reason, action=install_action(names, target.distro), privilege="root")


def install_action(names: Sequence[str], distro: Distro) -> SystemPackages | Manual:
    """Return the action that installs system packages: a manual one if their names or manager are unknown."""
    if not names or distro.manager is None:
        return Manual()
    return SystemPackages("install", tuple(names), distro.manager.name)


def plan_of(
    target: Target,
    steps: Iterable[Step],
    fixes: tuple[str, ...],
    stack: dict[str, str],
    notes: Iterable[Note | str] = (),
) -> Plan:
    """Assemble a plan, keeping once a step that two of its parts need, such as adding the repository.

    A note that is given as a string is a general one.
    """
    return Plan(
        root=target.root,
        stack={part: version for part, version in stack.items() if version},
        steps=tuple(msgspec.structs.replace(step, fixes=fixes) for step in dict.fromkeys(steps)),
        notes=tuple(dict.fromkeys(Note(note) if isinstance(note, str) else note for note in notes)),
    )
