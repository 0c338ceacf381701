"""Make a step's changes to the machine. Each goes: check, keep the original, journal, swap."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import cast

from cudafix.actions import AnyAction
from cudafix.actions.base import Action, Text
from cudafix.actions.caffe import TreeAction
from cudafix.actions.windows import WindowsAction
from cudafix.execution.folders import as_owner_of, closing, create_file, discard, open_file, open_folder
from cudafix.execution.journal import Change, Compensation, Settled, State
from cudafix.execution.runner import CommandRunner
from cudafix.execution.store import Run
from cudafix.execution.swapping import make_link, staging_name, swap
from cudafix.execution.transactions import Transactions
from cudafix.host.disk import entry_at, sha256
from cudafix.host.machine import Host
from cudafix.loader.cache import CACHE, parse_cache
from cudafix.loader.files import is_under
from cudafix.loader.ldconfig import casualties
from cudafix.model.errors import StepFailed
from cudafix.model.files import Entry
from cudafix.probes.system import probe_system


def state_of(folder: int, name: str) -> State:
    """Return what is at a name in an open folder, with the checksum if it is a file."""
    entry = entry_at(name, folder)
    if not entry or entry.kind != "file":
        return State(entry)
    with open(open_file(folder, name), "rb") as file:
        return State(entry, sha256(file))


class JournalledExecutor:
    """The `Executor` of a real run. `coming` is every action that the run is about to apply, in order."""

    def __init__(
        self, run: Run, runner: CommandRunner, coming: Sequence[Action] = (), *, undoing: bool = False
    ) -> None:
        self.root = run.store.root
        self._run = run
        self._runner = runner
        self._undoing = undoing
        self._transactions = Transactions(run, runner, coming)

    def read(self, path: str) -> Text:
        files = self._runner.host().files
        entry = files.lstat(path)
        if entry and entry.kind != "file":
            raise StepFailed(f"{path} is not a regular file")
        return Text(files.resolve_parent(path), entry, files.text(path) or "")

    def locate(self, path: str) -> tuple[str, Entry | None]:
        files = self._runner.host().files
        return files.resolve_parent(path), files.lstat(path)

    def transact(self, action: Action) -> None:
        if isinstance(action, WindowsAction):
            from cudafix.execution.windows.changes import carry_out

            carry_out(action, self, self._runner.host())
        elif isinstance(action, TreeAction):
            from cudafix.execution.building import caffe

            caffe.carry_out(action, self._runner, self)
        else:
            self._transactions.carry_out(action, self)

    def on_undo(self, title: str, action: Action, *, last: bool = False) -> None:
        if not self._undoing:
            self._run.record(Compensation(self._run.journal.next_number, title, cast(AnyAction, action), last))

    def set_link(self, path: str, expected: Entry | None, target: str) -> None:
        after = State(Entry("link", target=target))
        self._replace(path, expected, after, lambda folder, staged: make_link(folder, staged, target, expected))

    def write(self, path: str, expected: Entry | None, content: bytes, *, is_cache: bool = False) -> None:
        def make(folder: int, staged: str) -> None:
            if expected and expected.kind == "file":
                with closing(open_file(folder, posixpath.basename(path))) as old:
                    create_file(folder, staged, content, expected, attributes_of=old)
            else:
                create_file(folder, staged, content, None)

        self._make_folders(posixpath.dirname(path))
        after = State(Entry("file", len(content)), hashlib.sha256(content).hexdigest())
        self._replace(path, expected, after, make, is_cache)

    def remove(self, path: str, expected: Entry) -> None:
        with self._changing(path, expected, State(None)) as (folder, name, _):
            os.unlink(name, dir_fd=folder)
            os.fsync(folder)

    def refresh_cache(self, dropped: Sequence[str] = ()) -> None:
        host = Host(self.root)
        content = self._build_cache()
        new = parse_cache(content)
        if new is None:
            raise StepFailed("ldconfig wrote a cache that cudafix cannot read, so the old one stays")
        old = [entry for entry in host.files.cache(CACHE) or () if posixpath.dirname(entry.path) not in dropped]
        harmed = casualties(host.files, probe_system(host), old, new)
        if harmed:
            harm = "; ".join(casualty.description for casualty in harmed[:3])
            raise StepFailed(f"the old cache stays, because with the new one {harm}")
        path = host.files.real(CACHE) or host.files.resolve_parent(CACHE)
        self.write(path, host.files.lstat(path), content, is_cache=True)

    def _build_cache(self) -> bytes:
        """Return the cache that ldconfig would write now. It is built in the run's folder, and no symlink changes."""
        command = ["ldconfig", "-X", "-i", "-C", f"{self._run.path}/ld.so.cache"]
        if self.root != "/":
            command += ["-r", self.root]
        self._runner.run(command, from_outside=True)
        with closing(self._run.open_folder()) as folder, open(open_file(folder, "ld.so.cache"), "rb") as file:
            content = file.read()
            discard(folder, "ld.so.cache")
        return content

    def run(self, command: Sequence[str], *, preserve: Sequence[str] = ()) -> None:
        with self.preserving(preserve):
            self._runner.run(command, from_outside=True)

    @contextmanager
    def preserving(self, paths: Sequence[str]) -> Iterator[None]:
        if self._undoing:
            paths = ()
        journalled = []
        for path in paths:
            with suppress(FileNotFoundError), closing(open_folder(self.root, posixpath.dirname(path))) as folder:
                entry = entry_at(posixpath.basename(path), folder)
                # A copy, since the program may write the file in place.
                number = self._journal_change(path, folder, entry, None, may_link=False)
                journalled.append((number, path))
        try:
            yield
        finally:
            for number, path in journalled:
                with closing(open_folder(self.root, posixpath.dirname(path))) as folder:
                    self._run.record(Settled(number, state_of(folder, posixpath.basename(path))))

    def _replace(
        self, path: str, expected: Entry | None, after: State, make: Callable[[int, str], None], is_cache: bool = False
    ) -> None:
        """Swap a path for what `make` creates, given the open folder and a staging name."""
        with self._changing(path, expected, after, is_cache) as (folder, name, number):
            staged = staging_name(self._run.id, number)
            swap(folder, name, staged, lambda: make(folder, staged))

    @contextmanager
    def _changing(
        self, path: str, expected: Entry | None, after: State, is_cache: bool = False
    ) -> Iterator[tuple[int, str, int]]:
        """Check that a path is as planned, and journal its change. Yield its open folder, name and record's number."""
        if is_under(path, "/usr/lib/wsl"):
            raise StepFailed(f"{path} belongs to Windows")
        parent, name = posixpath.split(path)
        with closing(open_folder(self.root, parent)) as folder:
            entry = entry_at(name, folder)
            is_as_planned = expected.same_content(entry) if expected else entry is None
            if not is_as_planned:
                raise StepFailed(f"{path} has changed since the plan was made")
            if entry and entry.kind not in ("file", "link"):
                raise StepFailed(f"{path} is neither a file nor a symlink")
            number = self._journal_change(path, folder, entry, after, is_cache)
            with as_owner_of(folder, entry):
                yield folder, name, number

    def _journal_change(
        self,
        path: str,
        folder: int,
        before: Entry | None,
        after: State | None,
        is_cache: bool = False,
        may_link: bool = True,
    ) -> int:
        """Keep the original if it is a file, then write the `Change` record. Return its number."""
        number = self._run.journal.next_number
        if before and before.kind == "file":
            self._keep_original(folder, posixpath.basename(path), before, str(number), may_link)
        self._run.record(Change(number, path, before, after, is_cache))
        return number

    def _keep_original(self, folder: int, name: str, entry: Entry, kept_as: str, may_link: bool) -> None:
        """Put a file into the run's folder: as a hard link, which takes no room and no time, or else as a copy."""
        with closing(self._run.open_folder()) as originals:
            discard(originals, kept_as)  # of a change that was never journalled
            is_linked = False
            if may_link:
                with suppress(OSError):  # such as across file systems
                    os.link(name, kept_as, src_dir_fd=folder, dst_dir_fd=originals, follow_symlinks=False)
                    is_linked = True
            if not is_linked:
                try:
                    with closing(open_file(folder, name)) as source:
                        create_file(originals, kept_as, source, entry, attributes_of=source)
                except BaseException:
                    discard(originals, kept_as)
                    raise
            os.fsync(originals)

    def _make_folders(self, path: str) -> None:
        try:
            os.close(open_folder(self.root, path))
        except FileNotFoundError:
            self._make_folders(posixpath.dirname(path))
            with self._changing(path, None, State(Entry("folder"))) as (folder, name, _):
                os.mkdir(name, dir_fd=folder)
                os.chmod(name, 0o755, dir_fd=folder)
                os.fsync(folder)
