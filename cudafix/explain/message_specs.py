"""Load the tables in data/, which say what each kind of message means."""

from collections.abc import Set
from functools import cache
from importlib.resources import files
from typing import TypeVar

import msgspec
import yaml
from msgspec import Struct

from cudafix.model.findings import Severity

T = TypeVar("T")
# One template, or several from the most exact to the plainest. The first whose values are all known is used.
Templates = str | tuple[str, ...]


class MessageSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """What one kind of message means."""

    causes: tuple[str, ...] = ()  # the likeliest first. With none, the message is harmless
    says: Templates = ""  # a sentence of evidence
    summary: Templates = ""  # these two replace the catalogue's words for the first cause
    advice: Templates = ""
    severity: Severity = "error"
    test: Templates = ""  # the command that tells the causes apart
    reading: Templates = ""  # how to read its output
    follows: tuple[str, ...] = ()  # patterns for further faults that explain it, once something else shows them
    needs: tuple[str, ...] = ()  # it counts only beside a message of one of these kinds
    unless: tuple[str, ...] = ()  # and not beside one of these
    versions_help: bool = True  # whether the solver's choice of a build or a library can fix it
    is_checked: bool = True  # False if it depends on what the program asked for, which `check` cannot see
    id: str = "message.harmless"  # where there is no cause

    def counts_beside(self, kinds: Set[str]) -> bool:
        """Tell whether it means anything in a text that has messages of these kinds."""
        if self.needs and kinds.isdisjoint(self.needs):
            return False
        return kinds.isdisjoint(self.unless)


@cache
def message_specs() -> dict[str, MessageSpec]:
    """Return each kind's meaning, the most specific first.

    A message that an earlier one's cause explains becomes evidence for that cause.
    """
    specs: dict[str, MessageSpec] = {}
    for name in ("driver", "caffe", "packages", "builds", "vague", "harmless"):
        specs |= read_table(name, dict[str, MessageSpec])
    return specs


def read_table(name: str, kind: type[T]) -> T:
    """Read data/NAME.yaml as that type."""
    text = files(__package__).joinpath(f"data/{name}.yaml").read_text(encoding="utf-8")
    return msgspec.convert(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), kind)
