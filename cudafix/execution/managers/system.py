"""The base class of the adapters for the system's package managers."""

from collections.abc import Sequence

from cudafix.actions.packages import SystemPackages
from cudafix.execution.managers.base import PackageManager

Offers = dict[str, list[str]]  # the versions of each package


class SystemAdapter(PackageManager[SystemPackages]):
    """Also tells what the repositories hold, so that a driver is chosen by that and not from memory."""

    policy_command = ""  # shows, for a package, which version it would take and from where

    @property
    def removes(self) -> tuple[str, ...]:
        return self.action.names if self.action.verb == "remove" else ()

    def refresh(self) -> None:
        """Fetch the package lists, if the package manager does not do so by itself."""

    def offers(self, names: Sequence[str]) -> Offers | None:
        """Return these packages' versions, whatever pins and locks may hide. None if that cannot be told."""
        raise NotImplementedError

    def fresh_offers(self, names: Sequence[str], entry: str = "") -> Offers | None:
        """Return the same from lists that are fetched now, leaving the system's settings and packages alone.

        `entry` lists a repository that has not been added, which is then the only one asked.
        """
        raise NotImplementedError

    def pinned(self, name: str, version: str) -> str:
        """Return the argument that asks for one version of a package."""
        raise NotImplementedError
