"""What a Python package step must respect besides its own requirements. Journals and saved plans store these."""

import re
from collections.abc import Sequence

from msgspec import Struct

_MOST_NAMED = 5


class PipOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What requirement files tell the installer. No address here holds a password."""

    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    pre: bool = False
    prefer_binary: bool = False
    only_binary: tuple[str, ...] = ()  # names, or ":all:"
    no_binary: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # of --use-feature
    constraints: tuple[str, ...] = ()
    require_hashes: bool = False
    no_deps: bool = False  # a lock lists every package, and may override what they require of each other
    locked: tuple[str, ...] = ()  # where hashes are required, every requirement line with its --hash options
    credentials_in: tuple[str, ...] = ()  # the files to read again, when the step runs, for the addresses in full


class Bound(Struct, frozen=True):
    """One requirement of an installed package."""

    owner: str
    owner_version: str
    name: str
    versions: str  # ">=2,<3", or empty for any

    def __str__(self) -> str:
        owner = f"{self.owner} {self.owner_version}".strip()
        return f"{owner} requires {self.name}{self.versions}"


class WholeChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that a plan's steps ask of one environment, taken together."""

    removed: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    index_urls: tuple[str, ...] = ()


class StepScope(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one step must know of the plan's other steps to break no installed package."""

    outgoing: tuple[tuple[str, str], ...] = ()  # each name and version that the plan removes or replaces
    owed: tuple[Bound, ...] = ()  # requirements on what the plan removes, which the replacements have to meet
    is_last: bool = True  # no later step installs anything there, so all that is owed is due
    unchecked: WholeChange | None = None  # still to be resolved, as that may run a source package's code
    advice: str = ""  # what to tell the user if no answer satisfies the installed packages


def describe_bounds(bounds: Sequence[Bound]) -> str:
    named = "; ".join(map(str, bounds[:_MOST_NAMED]))
    if len(bounds) > _MOST_NAMED:
        return f"{named}; {len(bounds) - _MOST_NAMED} more requirements hold too"
    return named


def normalised(name: str) -> str:
    """Return a package's name as indexes spell it. packaging.utils does the same, and is slow to import."""
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(requirement: str) -> str:
    """Return the normalised name that a requirement line starts with."""
    return normalised(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])
