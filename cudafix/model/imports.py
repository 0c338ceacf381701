"""What stops a package's Python code from being imported."""

from typing import Literal

from msgspec import Struct


class BrokenImport(Struct, frozen=True):
    """One reason why importing a package fails before any library is loaded."""

    workload: str
    kind: Literal["lost", "cut short", "other Python", "not installed", "too old", "hidden", "hidden here"]
    subject: str  # the package's own file, the module that hides it, or else the requirement that is not met
    importer: str = ""  # the file with the import statement that fails
    name: str = ""  # what that statement takes from a requirement that is too old
