"""A plan, and its steps: each an action with its title and reason."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from cudafix.actions import AnyAction
from cudafix.model.notes import Note


class Step(Struct, frozen=True, kw_only=True):
    title: str
    reason: str
    action: AnyAction
    fixes: tuple[str, ...] = ()  # fault ids
    privilege: Literal["user", "root"] = "user"
    blocked: bool = False  # it depends on a manual step, so it is shown but waits for the next run
    disrupts: str = ""  # whom it would disturb, as a sentence; such a step waits for --allow-disruption
    reboots: bool = False  # it asks the user to restart the machine
    follows_root: bool = False  # a user's step that needs root's steps. Root's process runs it, as that user

    @property
    def is_in_roots_part(self) -> bool:
        return self.privilege == "root" or self.follows_root

    @property
    def manual(self) -> bool:
        return self.blocked or not self.action.executable


class PlannedPackage(Struct, frozen=True):
    """A Python package that a resolved plan installs."""

    name: str
    version: str
    source: str  # the server or folder that has it


class Plan(Struct, frozen=True, kw_only=True):
    root: str = "/"
    stack: dict[str, str] = {}
    steps: tuple[Step, ...] = ()
    conflicts: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    breaks_packages: bool = False  # the conflict is with installed packages, so a new environment would do
    packages: tuple[PlannedPackage, ...] | None = None  # None: the plan has not been resolved

    @property
    def note_texts(self) -> tuple[str, ...]:
        return tuple(note.text for note in self.notes)

    @property
    def automatic(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if not step.manual)


def in_sequence(steps: Iterable[Step], *, allow_disruption: bool) -> list[Step]:
    """Block every step that follows one which cannot run now. It is for steps that each need those before them."""
    sequence: list[Step] = []
    for step in steps:
        needs_consent = bool(step.disrupts) and not allow_disruption
        follows_manual_step = any(earlier.manual for earlier in sequence)
        if step.action.executable and (needs_consent or follows_manual_step):
            step = msgspec.structs.replace(step, blocked=True)
        sequence.append(step)
    return sequence


def in_order(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Sort steps for execution: the user's, then root's in one process, then what is left to a person."""
    return tuple(sorted(steps, key=_phase))


def _phase(step: Step) -> int:
    if step.manual:
        return 2
    return 1 if step.is_in_roots_part else 0
