"""Add NVIDIA's repository to apt or dnf, and hold dnf to one branch of the driver."""

import re
from functools import cached_property
from pathlib import Path

from cudafix.actions.base import Executor, outside
from cudafix.actions.nvidia import NVIDIA, AddRepository, HoldBranch
from cudafix.actions.packages import RestorePackages, SystemPackages
from cudafix.execution.managers.apt import Apt
from cudafix.execution.managers.base import PackageManager
from cudafix.execution.managers.nvidia import downloads
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.planning.sources import entries_for, sections_of

_KEYRING = "cuda-keyring"
_CHECK = "Check the mirror, and that no proxy answers in its place"


class Repository(PackageManager[AddRepository]):
    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        reason = self._why_needless()
        if reason:
            return TransactionPreview(remarks=[reason])
        if self.action.uses_keyring:
            return self._apt.preview()
        return TransactionPreview(remarks=[f"It takes packages from {sections_of(self._repo_file)[0]['baseurl']}."])

    def execute(self, executor: Executor) -> None:
        if self._why_needless():
            return
        if self.action.uses_keyring:
            self._install_keyring(executor)
        else:
            executor.write(executor.read(self.action.entry).path, None, self._repo_file.encode())

    def entry(self) -> str:
        """Return an entry by which the repository can be asked before it is added. Empty if it needs no adding."""
        if self._why_needless():
            return ""
        if not self.action.uses_keyring:
            return self._repo_file
        folder = self.runner.scratch()
        self.runner.capture(["dpkg-deb", "--extract", self._apt.action.names[0], folder])
        text = self.runner.host().text(f"{folder}{self.action.entry}")
        return text.replace(NVIDIA, self.action.server).replace("signed-by=", f"signed-by={folder}")

    def _install_keyring(self, executor: Executor) -> None:
        like = SystemPackages("install", (_KEYRING,), self.action.manager)
        former = {_KEYRING: self._apt.installed().get(_KEYRING, "")}
        executor.on_undo("remove NVIDIA's repository", RestorePackages(like, former))
        self._apt.execute(executor)
        for command in self.action.redirection():  # the file is the package's, and undo purges it with that
            self.runner.run(command)

    def _why_needless(self) -> str:
        """Return why nothing has to be added, or "". Raise StepFailed if the repository cannot be added."""
        host = self.runner.host()
        entries = entries_for(self.action, host.files)
        enabled = [path for path, is_on in entries if is_on]
        if enabled:
            return f"{enabled[0]} lists it already, so nothing is added."
        if entries or host.exists(self.action.entry):  # dpkg would keep that file, and so add no entry
            path = entries[0][0] if entries else self.action.entry
            raise StepFailed(f"{path} is there for NVIDIA's repository, but is switched off. Enable it, or remove it")
        if self.action.offline and self.action.uses_keyring:
            raise StepFailed(
                "apt cannot read a repository's lists from a folder of downloads. Set CUDAFIX_NVIDIA_MIRROR to a "
                "mirror that this machine reaches, and leave out --offline"
            )
        return "The packages come from the folder, so nothing is added." if self.action.offline else ""

    @cached_property
    def _apt(self) -> Apt:
        """The adapter that installs the keyring package, which is downloaded and checked here."""
        path = f"{self.runner.scratch()}/{self.action.file}"
        package = Path(outside(self.runner.root, path))
        package.write_bytes(downloads.read(self.action.url, self.runner.progress))
        package.chmod(0o644)
        if self.runner.capture(["dpkg-deb", "--field", path, "Package"]).output.strip() != _KEYRING:
            raise StepFailed(f"{self.action.url} is not the {_KEYRING} package. {_CHECK}")
        return Apt(SystemPackages("install", (path,), self.action.manager), self.runner)

    @cached_property
    def _repo_file(self) -> str:
        """The text of NVIDIA's own .repo file, since that names the key, which differs by system."""
        text = downloads.read(self.action.url, self.runner.progress).decode(errors="replace")
        text = text.replace(NVIDIA, self.action.server)
        sections = sections_of(text)
        are_signed = all(section.get("gpgcheck") == "1" for section in sections)
        are_on_server = all(section.get("baseurl", "").startswith(f"{self.action.server}/") for section in sections)
        if not (sections and are_signed and are_on_server):  # such as a proxy's error page
            raise StepFailed(f"{self.action.url} is not an entry for signed packages from that server. {_CHECK}")
        if self.action.excludes:
            exclusion = self.action.exclusion(self.action.excludes)
            text = re.sub(r"(?m)^\[.*", lambda heading: f"{heading[0]}\n{exclusion}", text)
        return text


class Branch(PackageManager[HoldBranch]):
    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        return not_yet("It changes only dnf's settings.")

    def execute(self, executor: Executor) -> None:
        if self.action.offline and self.action.stream == "none":  # no repository has been added
            return
        for command in self.action.commands(executor.root):
            executor.run(command, preserve=self.action.files)
