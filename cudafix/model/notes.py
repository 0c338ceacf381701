"""The remarks that go with a plan."""

from typing import Literal

from msgspec import Struct

NoteKind = Literal[
    "general",
    "version-change",  # a repair moves a framework to another release
    "driver-kept",  # the present driver is good enough
    "shell-setup",  # what to activate, or which environment variable to set, afterwards
    "outcome",  # no step is planned for what was asked, and this is how things stand
    "unchecked",  # a dead mount hid part of the machine
]


class Note(Struct, frozen=True):
    """A sentence for the user. Code that picks among notes goes by `kind`, so the text can be reworded freely."""

    text: str
    kind: NoteKind = "general"
