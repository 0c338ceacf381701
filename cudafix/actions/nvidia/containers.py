"""Actions that add the NVIDIA Container Toolkit's repository, and set Docker up for it."""

import posixpath
from typing import ClassVar, Literal

from cudafix.actions.base import Action, Command, Executor, Undo, inside, outside
from cudafix.actions.packages import PackageAction
from cudafix.model.errors import StepFailed

CONTAINER_SERVER = "https://nvidia.github.io/libnvidia-container"
CONTAINER_PACKAGE = "nvidia-container-toolkit"
DOCKER_SETTINGS = "/etc/docker/daemon.json"
APT_KEY = "/usr/share/keyrings/nvidia-container-toolkit-keyring.asc"


class AddContainerRepository(PackageAction, frozen=True):
    """Add the repository, which is the same for every release of a distribution and holds no driver."""

    undo = "exact"

    manager: Literal["apt", "dnf"]
    server: str = CONTAINER_SERVER

    @property
    def key_url(self) -> str:
        return f"{self.server}/gpgkey"

    @property
    def entry(self) -> str:
        """The file that lists it. NVIDIA's guide has the same name, so following that later adds no second entry."""
        if self.manager == "apt":
            return f"/etc/apt/sources.list.d/{CONTAINER_PACKAGE}.list"
        return f"/etc/yum.repos.d/{CONTAINER_PACKAGE}.repo"

    @property
    def text(self) -> str:
        if self.manager == "apt":
            return f"deb [signed-by={APT_KEY}] {self.server}/stable/deb/$(ARCH) /\n"
        # NVIDIA signs this repository's index, which has each package's checksum.
        settings = {"name": CONTAINER_PACKAGE, "baseurl": f"{self.server}/stable/rpm/$basearch", "enabled": "1"}
        settings |= {"gpgkey": self.key_url, "repo_gpgcheck": "1", "gpgcheck": "0"}
        return f"[{CONTAINER_PACKAGE}]\n" + "".join(f"{name}={value}\n" for name, value in settings.items())

    @property
    def refresh(self) -> Command:
        """The command that fetches its index. dnf takes the key then, which a simulation would decline."""
        if self.manager == "apt":
            return ["apt-get", "update"]
        return ["dnf", "makecache", "--assumeyes", f"--repo={CONTAINER_PACKAGE}"]

    def commands(self, root: str) -> list[Command]:
        download = ["curl", "-fsSL", "--retry", "4", "-o", outside(root, APT_KEY), self.key_url]
        write = ["sh", "-c", 'file=$1; shift; printf "%s\\n" "$@" >"$file"', "sh", outside(root, self.entry)]
        commands = [[*write, *self.text.splitlines()], inside(root, self.refresh)]
        return [download, *commands] if self.manager == "apt" else commands

    def preview(self) -> list[str]:
        return [f"key: {self.key_url}", f"{self.entry}:", *(f"+ {line}" for line in self.text.splitlines())]

    def download_commands(self, folder: str) -> list[Command]:
        return self.commands("/")  # the machine that downloads needs the repository too


class ConfigureDocker(Action, frozen=True):
    """Have nvidia-ctk add its runtime to Docker's settings. It keeps the others."""

    def commands(self, root: str) -> list[Command]:
        return [inside(root, ["nvidia-ctk", "runtime", "configure", "--runtime=docker"])]

    def apply(self, executor: Executor) -> None:
        settings = executor.read(DOCKER_SETTINGS)
        if not settings.text.strip():  # so that undo knows of a new folder too; and an empty file is no JSON
            executor.write(settings.path, settings.entry, b"{}\n")
        executor.run(self.commands(executor.root)[0], preserve=[settings.path])
        if "nvidia-container-runtime" not in executor.read(DOCKER_SETTINGS).text:
            raise StepFailed(f"nvidia-ctk left its runtime out of {posixpath.basename(DOCKER_SETTINGS)}")


class RestartDocker(Action, frozen=True):
    undo: ClassVar[Undo] = "none"  # a second restart would stop the containers again, and unasked

    def commands(self, root: str) -> list[Command]:
        return [["systemctl", "restart", "docker"]]

    def apply(self, executor: Executor) -> None:
        if executor.root != "/":
            raise StepFailed("under --root, systemctl would change the running system, not the mounted one")
        executor.run(self.commands("/")[0])
