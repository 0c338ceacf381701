"""Actions that add NVIDIA's package repository, and choose the driver branch that dnf takes from it."""

from typing import Literal

from cudafix.actions.base import Command, inside, outside
from cudafix.actions.packages import NVIDIA, PackageAction
from cudafix.model.package_managers import MANAGERS


class AddRepository(PackageAction, frozen=True):
    """Add NVIDIA's repository: by its keyring package, which holds the entry and its key, or by its .repo file."""

    manager: Literal["apt", "dnf"]
    name: str  # "ubuntu2204"
    processor: str  # "x86_64" or "sbsa"
    server: str = NVIDIA
    excludes: tuple[str, ...] = ()  # the packages that dnf must not take from it

    @staticmethod
    def exclusion(patterns: tuple[str, ...]) -> str:
        """Return the line of a .repo file that hides these packages."""
        return f"excludepkgs={','.join(patterns)}"

    @property
    def uses_keyring(self) -> bool:
        """Whether it comes as a keyring package, as it does for every system of .deb packages."""
        return MANAGERS[self.manager].database == "dpkg"

    @property
    def location(self) -> str:
        """The repository's path, which every entry for it holds, whatever its server."""
        return f"/compute/cuda/repos/{self.name}/{self.processor}"

    @property
    def file(self) -> str:
        """The name of the file to download."""
        if not self.uses_keyring:
            return f"cuda-{self.name}.repo"
        version = "1.0" if self.name in ("ubuntu1404", "ubuntu1604") else "1.1"
        return f"cuda-keyring_{version}-1_all.deb"

    @property
    def url(self) -> str:
        return f"{self.server}{self.location}/{self.file}"

    @property
    def entry(self) -> str:
        """The path of the file that lists the repository afterwards."""
        if self.uses_keyring:
            return f"/etc/apt/sources.list.d/cuda-{self.name}-{self.processor}.list"
        return f"/etc/yum.repos.d/{self.file}"

    def redirection(self) -> list[Command]:
        """Return the commands that point the entry at a mirror, whose copy of the file still names NVIDIA."""
        if self.server == NVIDIA:
            return []
        return [["sed", "-i", f"s|{NVIDIA}|{self.server}|g", self.entry]]

    def commands(self, root: str) -> list[Command]:
        # Not in /tmp, where another user could swap the file before root uses it.
        downloaded = f"/var/cache/{self.file}"
        download = ["curl", "-fsSL", "--retry", "4", "-o", outside(root, downloaded), self.url]
        install = ["dpkg", "--install", downloaded] if self.uses_keyring else ["cp", downloaded, self.entry]
        commands = [install, ["rm", downloaded], *self.redirection()]
        if self.excludes:  # before the entry is in place
            commands.insert(0, ["sed", "-i", f"/^\\[/a {self.exclusion(self.excludes)}", downloaded])
        refresh = MANAGERS[self.manager].refresh
        if refresh:
            commands.append(refresh.split())
        return [download, *(inside(root, command) for command in commands)]

    def download_commands(self, folder: str) -> list[Command]:
        return self.commands("/")  # the machine that downloads needs the repository too


class HoldBranch(PackageAction, frozen=True):
    """Keep dnf to one branch of the driver: by a module stream where the system has them, else by a version lock."""

    undo = "exact"

    branch: int
    stream: Literal["", "open", "dkms", "none"] = ""  # "none" keeps dnf from every stream

    @property
    def files(self) -> tuple[str, ...]:
        """The files that its commands may change."""
        if self.stream:
            return ("/etc/dnf/modules.d/nvidia-driver.module",)
        return ("/etc/dnf/plugins/versionlock.list", "/etc/dnf/versionlock.toml")  # dnf 4's and dnf 5's

    def commands(self, root: str) -> list[Command]:
        if not self.stream:
            patterns = [f"*nvidia*{self.branch}*", f"cuda-drivers*{self.branch}*"]
            return [inside(root, ["dnf", "versionlock", "add", *patterns])]
        if self.stream == "none":
            return [inside(root, ["dnf", "module", "disable", "nvidia-driver", "--assumeyes"])]
        changes = (["reset", "nvidia-driver"], ["enable", f"nvidia-driver:{self.branch}-{self.stream}"])
        return [inside(root, ["dnf", "module", *change, "--assumeyes"]) for change in changes]

    def download_commands(self, folder: str) -> list[Command]:
        return self.commands("/")  # otherwise the machine that downloads takes the newest branch
