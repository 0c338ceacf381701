"""What can be asked of a system's dynamic loader, whether it is glibc's or Windows'."""

from typing import NamedTuple, Protocol

from cudafix.model.snapshot import Workload

_VERDICTS = {
    "taken": "taken",
    "absent": "not there",
    "stale in cache": "not there, although the cache names it",
    "dangling": "skipped: a symlink that leads nowhere",
    "loop": "skipped: a symlink that loops, which also ends the search of this list",
    "other architecture": "skipped: it is {}",
    "other processor": "skipped: it is built for {}",
    "unreadable": "skipped: permission denied",
    "fatal": "fatal: it is {}, and the loader stops here",
    "lacks version": "fatal: it is taken, but version `{}' is not found in it",
    "lacks symbol": "does not define it",
    "later": "passed over: it comes later",
    "not searched": "not searched: its folder is not on the search path",
}


class Library(NamedTuple):
    path: str
    version: str


class Considered(NamedTuple):
    """One place where a library is or might have been, and what the loader made of it."""

    path: str
    via: str  # empty for a copy that lies outside the search
    state: str  # a key of _VERDICTS
    detail: str = ""

    @property
    def verdict(self) -> str:
        return _VERDICTS[self.state].format(self.detail)

    @property
    def exists(self) -> bool:
        return self.state not in ("absent", "lacks symbol")


class Resolution(NamedTuple):
    """The outcome of one search for a library, or for a symbol."""

    library: str
    asker: str  # a framework's title, or a file
    needed_by: str  # empty if nothing asks for the library, and this is what a dlopen would get
    resolved: str | None
    via: str | None
    version: str
    remarks: list[str]
    candidates: list[Considered]
    as_searched: str = ""  # `resolved` as the loader spelt it, with any ".." of an RPATH
    fault: str = ""  # what is wrong with the file that loads, if anything
    is_symbol: bool = False  # `library` is then a symbol's name, and `resolved` the file that defines it


class Loader(Protocol):
    """Any method raises Unknown if a file that decides the answer cannot be read."""

    def loaded(self, workload: Workload, stem: str) -> Library | None:
        """Return the copy that a workload would use of a library, named by its Linux stem: "libcudnn"."""

    def stopped_workloads(self) -> set[str]:
        """Return the names of the workloads that cannot load a library which they require."""

    def installed_cudnn(self) -> list[Library]:
        """List every cuDNN on the machine, whether or not anything loads it."""

    def resolve(self, library: str, for_file: str) -> list[Resolution]:
        """Follow the search for a library: for one file, or else for each workload that asks for it."""
