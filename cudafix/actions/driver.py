"""Actions that configure the kernel's side of the driver."""

import re
from typing import ClassVar, Literal

from cudafix.actions.base import Action, Command, Executor, Undo, inside
from cudafix.actions.runfile import RemoveRunfile, RestoreRunfile
from cudafix.model.errors import StepFailed

_WORD = re.compile(r"\w[\w.+~-]*", re.A)


class _ToolAction(Action, frozen=True):
    """One run of a system tool."""

    undo: ClassVar[Undo] = "best-effort"

    def _command(self) -> Command:
        raise NotImplementedError

    def commands(self, root: str) -> list[Command]:
        return [inside(root, self._command())]

    def _require_safe_words(self, *words: str) -> None:
        """Refuse what could pass for an option or a path. Kernel releases and versions are read from folder names."""
        for word in words:
            if not _WORD.fullmatch(word):
                raise StepFailed(f"{word!r} is not a name that cudafix passes to {self._command()[0]}")

    def _require_live(self, executor: Executor) -> None:
        if executor.root != "/":
            raise StepFailed(f"under --root, {self._command()[0]} would change the running system, not the mounted one")


class LoadModule(_ToolAction, frozen=True):
    name: Literal["nvidia", "nvidia-uvm", "ib_umad"]
    unload: bool = False

    def _command(self) -> Command:
        if self.unload:
            return ["modprobe", "--remove", self.name]
        return ["modprobe", self.name]

    def apply(self, executor: Executor) -> None:
        self._require_live(executor)
        executor.on_undo(f"Unload {self.name}", LoadModule(self.name, unload=True))
        if self.unload and self.name == "nvidia":  # the first CUDA program loads this one on top of it
            executor.run(LoadModule("nvidia-uvm", unload=True).commands("/")[0])
        executor.run(self._command())


class CreateDeviceNodes(_ToolAction, frozen=True):
    undo = "none"  # /dev is made anew at each boot

    def _command(self) -> Command:
        return ["nvidia-modprobe", "-u", "-c=0"]

    def apply(self, executor: Executor) -> None:
        self._require_live(executor)
        executor.run(["nvidia-modprobe", "-c=255"])
        executor.run(self._command())

    def commands(self, root: str) -> list[Command]:
        return [inside(root, ["nvidia-modprobe", "-c=255"]), *super().commands(root)]


class IndexModules(_ToolAction, frozen=True):
    undo = "none"  # the index only describes the files that are there

    kernel: str

    def _command(self) -> Command:
        return ["depmod", self.kernel]

    def apply(self, executor: Executor) -> None:
        self._require_safe_words(self.kernel)
        executor.run(inside(executor.root, self._command()))


class BuildModule(_ToolAction, frozen=True):
    """Build the driver's module for a kernel, with DKMS.

    Undo runs `dkms uninstall`. `dkms remove` would, for the last kernel, make DKMS forget the driver.
    """

    name: str
    version: str
    kernel: str
    mode: Literal["install", "replace", "uninstall"] = "install"

    def _command(self) -> Command:
        verb = ["install", "--force"] if self.mode == "replace" else [self.mode]
        return ["dkms", *verb, "-m", self.name, "-v", self.version, "-k", self.kernel]

    def apply(self, executor: Executor) -> None:
        self._require_safe_words(self.name, self.version, self.kernel)
        if not self.name.startswith("nvidia"):
            raise StepFailed(f"{self.name} is not part of the GPU stack")
        undo = BuildModule(self.name, self.version, self.kernel, "uninstall")
        executor.on_undo(f"Take the module out of kernel {self.kernel}", undo)
        executor.run(inside(executor.root, self._command()))


class RebuildInitramfs(_ToolAction, frozen=True):
    tool: Literal["update-initramfs", "dracut", "mkinitcpio"]
    kernel: str  # its release; for mkinitcpio, its preset

    def _command(self) -> Command:
        options = {"update-initramfs": ["-u", "-k"], "dracut": ["--force", "--kver"], "mkinitcpio": ["--preset"]}
        return [self.tool, *options[self.tool], self.kernel]

    def apply(self, executor: Executor) -> None:
        self._require_safe_words(self.kernel)
        executor.on_undo("Rebuild the initramfs from the restored files", self, last=True)
        executor.run(inside(executor.root, self._command()))


class StartService(_ToolAction, frozen=True):
    unit: Literal["nvidia-fabricmanager"]
    was_enabled: bool
    stop: bool = False

    def _command(self) -> Command:
        if self.was_enabled:
            return ["systemctl", "stop" if self.stop else "start", self.unit]
        return ["systemctl", "disable" if self.stop else "enable", "--now", self.unit]

    def apply(self, executor: Executor) -> None:
        self._require_live(executor)
        executor.on_undo(f"Stop {self.unit}", StartService(self.unit, self.was_enabled, stop=True))
        executor.run(self._command())


DriverAction = (
    RemoveRunfile
    | RestoreRunfile
    | LoadModule
    | CreateDeviceNodes
    | IndexModules
    | BuildModule
    | RebuildInitramfs
    | StartService
)
