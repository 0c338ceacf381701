"""Remove the driver that NVIDIA's runfile installed, keeping its files, and put them back."""

from cudafix.actions.base import Command, inside
from cudafix.actions.packages import PackageAction

BACKUPS = "/var/backups/cudafix"
INSTALLER_FOLDER = "/var/lib/nvidia"
INSTALLER_LOG = f"{INSTALLER_FOLDER}/log"  # each path that it installed or replaced is on a line "NUMBER: PATH"


class RemoveRunfile(PackageAction, frozen=True):
    uninstaller: str
    version: str
    modules: tuple[str, ...] = ()  # what DKMS made, which is not in the installer's log
    kernels: tuple[str, ...] = ()  # the releases that have such a module

    @property
    def archive(self) -> str:
        return f"{BACKUPS}/runfile-{self.version}.tar"

    @property
    def archiving(self) -> list[Command]:
        paths = f"{self.archive}.list"
        tar = ["tar", "--create", "--ignore-failed-read", "--file", self.archive, "--files-from", paths]
        return [
            ["install", "-d", "-m", "700", BACKUPS],
            ["sed", "-n", f"s|^[0-9]*: /|/|w {paths}", INSTALLER_LOG],
            [*tar, INSTALLER_FOLDER, *self.modules],
            ["rm", paths],
        ]

    @property
    def uninstalling(self) -> Command:
        return [self.uninstaller, "--silent", "--skip-module-unload"]

    def commands(self, root: str) -> list[Command]:
        return [inside(root, command) for command in (*self.archiving, self.uninstalling)]


class RestoreRunfile(PackageAction, frozen=True):
    archive: str
    kernels: tuple[str, ...]

    def commands(self, root: str) -> list[Command]:
        unpack = ["tar", "--extract", "--keep-directory-symlink", "--file", self.archive, "--directory", "/"]
        commands = [unpack, *(["depmod", kernel] for kernel in self.kernels), ["ldconfig"]]
        return [inside(root, command) for command in commands]
