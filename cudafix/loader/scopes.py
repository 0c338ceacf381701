"""What a program's start, or one dlopen, brings together for linking."""

from collections.abc import Mapping
from typing import NamedTuple

from cudafix.loader.search import Loaded


class VersionGap(NamedTuple):
    """A symbol version that a binary needs, and the library that was loaded for it lacks."""

    binary: Loaded
    name: str  # the library's, as the binary spells it
    library: Loaded
    version: str


class Scope(NamedTuple):
    """The files in which the loader looks for a symbol: first `shared`, then `local`."""

    shared: tuple[Loaded, ...]  # the global scope: the program, its libraries, and what was opened with RTLD_GLOBAL
    local: tuple[Loaded, ...]  # the file that was opened and all that it needs, breadth first
    by_name: Mapping[str, Loaded]  # the file behind each of their NEEDED entries
    gaps: tuple[VersionGap, ...]  # those of binaries that no earlier scope required
    is_whole: bool  # every library is there, in the versions needed, so that the loader gets as far as linking
    is_lazy: bool
    # One of the driver's libraries is absent, as on a build machine. The rest is linked as though it were there.
    lacks_driver: bool = False

    def stops_at(self, symbol_is_call: bool) -> bool:
        """Tell whether a missing symbol fails the load itself, rather than the first call."""
        return not (self.is_lazy and symbol_is_call)
