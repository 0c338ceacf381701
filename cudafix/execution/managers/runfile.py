"""The adapters for a driver that NVIDIA's runfile installed."""

import os

from cudafix.actions.base import Executor
from cudafix.actions.runfile import INSTALLER_LOG, RemoveRunfile, RestoreRunfile
from cudafix.execution.managers.base import PackageManager
from cudafix.model.driver_packages import is_core
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview
from cudafix.probes.system_packages import probe_system_packages

_DRIVER = "the runfile's driver"


class RunfileRemoval(PackageManager[RemoveRunfile]):
    @property
    def removes(self) -> tuple[str, ...]:
        return (_DRIVER,)  # so the packages that replace it are downloaded first

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        # Only root may look into the installer's folder.
        if os.geteuid() == 0 and not self.runner.host().exists(INSTALLER_LOG):
            raise StepFailed(
                f"{INSTALLER_LOG} is gone, so the runfile's files cannot be kept for undo. "
                "Run that runfile again, which writes it anew"
            )
        return TransactionPreview(removed={_DRIVER: self.action.version}, folder="/usr")

    def execute(self, executor: Executor) -> None:
        for command in self.action.archiving:
            self.runner.run(command)
        restore = RestoreRunfile(self.action.archive, self.action.kernels)
        executor.on_undo(f"put the runfile's driver {self.action.version} back", restore, last=True)
        self.runner.run(self.action.uninstalling)
        if self.runner.host().exists(INSTALLER_LOG):
            raise StepFailed("the uninstaller left the driver in place. /var/log/nvidia-uninstall.log says why")


class RunfileRestoration(PackageManager[RestoreRunfile]):
    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        host = self.runner.host()
        if not host.exists(self.action.archive):
            raise StepFailed(f"{self.action.archive} is gone. Run NVIDIA's runfile again instead")
        for package in probe_system_packages(host):
            if is_core(package.name):
                raise StepFailed(f"it would overwrite the files of {package.name}. Remove that package first")
        return TransactionPreview(folder="/usr")

    def execute(self, executor: Executor) -> None:
        for command in self.action.commands("/"):
            self.runner.run(command)
        self.runner.remarks.append(f"{self.action.archive} is no longer needed.")
