"""The system package managers that cudafix knows, and the commands of each."""

from typing import Literal

from msgspec import Struct

ManagerName = Literal["apt", "dnf", "zypper", "pacman"]
Database = Literal["dpkg", "rpm", "pacman"]  # where the installed packages are recorded


class Offline(Struct, frozen=True, kw_only=True):
    """How a manager fills a folder with packages, and installs from it. `{folder}` stands for its path."""

    install_options: str  # the first marks a command as an offline one
    download_options: str
    before_download: str = ""
    after_download: str = ""


class InImage(Struct, frozen=True, kw_only=True):
    """How a manager is used in a Dockerfile, and its names for the tools that a base image may lack."""

    build_arguments: tuple[str, ...] = ()
    install_options: str = ""
    clean: str = ""  # removes its cache from the layer
    download_tools: tuple[str, ...] = ("curl",)
    unpack_tools: tuple[str, ...] = ("tar", "xz")
    compiler: str = "gcc-c++"


class SystemManager(Struct, frozen=True, kw_only=True):
    """One manager's commands. The packages' names follow each."""

    name: ManagerName
    database: Database
    install: str
    reinstall: str
    remove: str
    upgrade: str
    refresh: str = ""  # fetches the package lists, if `install` does not do so by itself
    upgrades_everything: bool = False  # it supports no partial upgrade, so `upgrade` takes no names
    executable: bool = False  # execution/managers/ has an adapter for it; otherwise its commands are only shown
    offline: Offline | None = None
    in_image: InImage = InImage()

    def needs_refresh(self, command: list[str]) -> bool:
        """Return whether this is an install command of this manager's that `refresh` has to come before."""
        if not self.refresh or command[:2] != self.install.split()[:2]:
            return False
        return self.offline is None or self.offline.install_options.split()[0] not in command

    def upgrade_command(self, packages: list[str]) -> tuple[str, ...]:
        if self.upgrades_everything:
            return tuple(self.upgrade.split())
        return (*self.upgrade.split(), *packages)


_APT = SystemManager(
    name="apt",
    database="dpkg",
    install="apt-get install --yes",
    reinstall="apt-get install --yes --reinstall",
    remove="apt-get remove --yes",
    upgrade="apt-get install --only-upgrade",
    refresh="apt-get update",
    executable=True,
    offline=Offline(
        install_options="--no-download -o Dir::Cache::Archives={folder}",
        download_options="--download-only -o Dir::Cache::Archives={folder}",
        before_download="mkdir -p {folder}/partial",
    ),
    in_image=InImage(
        build_arguments=("DEBIAN_FRONTEND=noninteractive",),
        install_options="--no-install-recommends",
        clean="find /var/lib/apt/lists -type f -delete",
        unpack_tools=("xz-utils",),
        compiler="g++",
    ),
)
_DNF = SystemManager(
    name="dnf",
    database="rpm",
    install="dnf install --best --assumeyes",  # without --best, Fedora takes an older installed version as good enough
    reinstall="dnf reinstall --assumeyes",
    remove="dnf remove --assumeyes --noautoremove",
    upgrade="dnf upgrade",
    executable=True,
    offline=Offline(
        install_options="--repofrompath=offline,{folder} --repo=offline",
        download_options="--downloadonly --setopt=destdir={folder}",  # dnf 5's install has no --destdir
        after_download="createrepo_c {folder}",
    ),
    # Red Hat's images come with a curl that its full package conflicts with.
    in_image=InImage(clean="dnf clean all", download_tools=()),
)
_ZYPPER = SystemManager(
    name="zypper",
    database="rpm",
    install="zypper install",
    reinstall="zypper install --force",
    remove="zypper remove",
    upgrade="zypper update",
)
_PACMAN = SystemManager(
    name="pacman",
    database="pacman",
    install="pacman -S --needed",
    reinstall="pacman -S",
    remove="pacman -R",
    upgrade="pacman -Syu",
    upgrades_everything=True,
)

MANAGERS: dict[str, SystemManager] = {manager.name: manager for manager in (_APT, _DNF, _ZYPPER, _PACMAN)}


def with_folder(template: str, folder: str) -> list[str]:
    """Split one of `Offline`'s templates into words. The path goes in afterwards, since it may hold spaces."""
    return [word.format(folder=folder) for word in template.split()]
