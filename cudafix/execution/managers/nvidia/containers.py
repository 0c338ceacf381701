"""Add the NVIDIA Container Toolkit's repository to apt or dnf."""

from functools import cached_property

from cudafix.actions.base import Executor
from cudafix.actions.nvidia.containers import APT_KEY, AddContainerRepository
from cudafix.execution.managers.base import PackageManager
from cudafix.execution.managers.nvidia import downloads
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview


class ContainerRepository(PackageManager[AddContainerRepository]):
    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        if self.action.offline and self.action.manager == "apt":
            raise StepFailed(
                "apt cannot read a repository's lists from a folder of downloads. Set CUDAFIX_CONTAINER_MIRROR to a "
                "mirror that this machine reaches, and leave out --offline"
            )
        if self.action.offline:
            return TransactionPreview(remarks=["The packages come from the folder, so nothing is added."])
        if self.runner.host().exists(self.action.entry):
            raise StepFailed(f"{self.action.entry} is there, but does not enable it. Correct that file, or remove it")
        if not self._key.lstrip().startswith(b"-----BEGIN PGP PUBLIC KEY BLOCK-----"):
            raise StepFailed(
                f"{self.action.key_url} is not a signing key. Check the mirror, and that no proxy answers in its place"
            )
        return TransactionPreview()

    def execute(self, executor: Executor) -> None:
        if self.action.offline:
            return
        if self.action.manager == "apt":
            present = executor.read(APT_KEY)
            executor.write(present.path, present.entry, self._key)
        executor.write(executor.read(self.action.entry).path, None, self.action.text.encode())
        if self.action.manager == "dnf":  # apt's next step fetches the lists by itself
            self.runner.run(self.action.refresh)

    @cached_property
    def _key(self) -> bytes:
        return downloads.read(self.action.key_url, self.runner.progress)
