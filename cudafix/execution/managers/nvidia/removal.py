"""Set a toolkit's folder aside, put it back, and delete it when its undo is given up."""

import os
import posixpath
import shutil
from contextlib import suppress

from cudafix.actions.base import Executor, outside
from cudafix.actions.nvidia.removal import KEPT_SUFFIX, PutBack, SetAside
from cudafix.execution.folders import as_owner_of, closing, open_folder
from cudafix.execution.managers.base import PackageManager
from cudafix.host.disk import entry_at
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview


class SettingAside(PackageManager[SetAside]):
    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        return TransactionPreview()

    def execute(self, executor: Executor) -> None:
        parent, name = posixpath.split(self.action.home)
        with closing(open_folder(executor.root, parent)) as folder:
            entry = entry_at(name, folder)
            if not entry:  # its packages took all of it
                return
            if entry.kind != "folder" or entry_at(self.action.kept_as, folder):
                raise StepFailed(f"{parent} has changed since the plan was made")
            executor.on_undo(f"put {self.action.home} back", PutBack(self.action))
            _rename(folder, name, self.action.kept_as)


class PuttingBack(PackageManager[PutBack]):
    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        return TransactionPreview()

    def execute(self, executor: Executor) -> None:
        aside = self.action.aside
        parent, name = posixpath.split(aside.home)
        with closing(open_folder(executor.root, parent)) as folder:
            is_kept, is_taken = entry_at(aside.kept_as, folder), entry_at(name, folder)
            if is_kept and is_taken:
                raise StepFailed(f"something else is there now. The former one is {aside.kept}")
            if is_kept:
                _rename(folder, aside.kept_as, name)
            elif not is_taken:
                raise StepFailed(f"{aside.kept} has been deleted")


def _rename(folder: int, old: str, new: str) -> None:
    with as_owner_of(folder, entry_at(old, folder)):
        os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)
    os.fsync(folder)


def size_aside(root: str, aside: SetAside) -> int:
    """Return the size of the files that were set aside."""
    total = 0
    for parent, _, names in os.walk(outside(root, aside.kept)):
        total += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
    return total


def delete_aside(root: str, aside: SetAside) -> None:
    """Delete a folder that was set aside. No symlink is followed, on the way to it or inside it."""
    if not aside.kept_as.startswith(".") or not aside.kept_as.endswith(KEPT_SUFFIX) or "/" in aside.kept_as:
        return
    with suppress(FileNotFoundError), closing(open_folder(root, posixpath.dirname(aside.home))) as folder:
        shutil.rmtree(f"/proc/self/fd/{folder}/{aside.kept_as}")  # rmtree has dir_fd only from Python 3.11
