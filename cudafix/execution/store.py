"""Where runs are kept, and the lock that lets one act at a time.

STORE/lock
STORE/unfinished-ID           there while that run is at work, and so after it is killed
STORE/runs/ID/journal.jsonl
STORE/runs/ID/log             what the tools said
STORE/runs/ID/N               the original of change N
STORE/runs/ID/N.json          the manifest of change N, if that is of an environment
"""

import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import filelock

from cudafix.execution.folders import closing, open_folder, open_within
from cudafix.execution.journal import Journal, Record
from cudafix.host.machine import host_at
from cudafix.host.portable import WINDOWS, is_root
from cudafix.host.state import store_path, uses_system_store
from cudafix.model.errors import NO_ANSWER, Unknown, UsageError
from cudafix.model.unfinished import MARK

_ORPHAN_SECONDS = 5
_LONGEST_JOURNAL = 1 << 28
_JOURNAL = "journal.jsonl"
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


@dataclass
class Run:
    store: "Store"
    id: str
    journal: Journal
    damage: str = ""  # why its journal could not be read

    @property
    def path(self) -> str:
        return os.path.join(self.store.path, "runs", self.id)

    def open_folder(self) -> int:
        return open_folder(self.store.root, self.path, create=0o700)

    @property
    def outside_path(self) -> str:
        return self.store.root.rstrip("/") + self.path

    @property
    def log_path(self) -> str:
        return os.path.join(self.outside_path, "log")

    @property
    def has_running_program(self) -> bool:
        """Whether a program that the run started is still at work. It holds the log, as its stdout."""
        if sys.platform == "win32":
            from cudafix.host.windows.calls import is_open_elsewhere

            return is_open_elsewhere(self.log_path)
        import fcntl

        try:
            with closing(open_within(self.store.root, self.path, "log", os.O_RDONLY)) as log:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def open_log(self) -> int:
        return open_within(self.store.root, self.path, "log", os.O_RDWR | os.O_APPEND | os.O_CREAT)

    def record(self, record: Record) -> None:
        """Append a record to the journal. It is on disk when this returns."""
        with closing(open_within(self.store.root, self.path, _JOURNAL, os.O_WRONLY | os.O_CREAT)) as descriptor:
            self.journal.append(descriptor, record)
        if len(self.journal.records) == 1 and not WINDOWS:
            with closing(self.open_folder()) as folder:
                os.fsync(folder)


class Store:
    def __init__(self, root: str) -> None:
        self.root = root
        self.is_system = uses_system_store(root)
        self._is_reachable = True
        path = store_path(root)
        try:
            files = host_at(root).files
            self.path = files.real(path) or files.resolve_parent(path)
        except Unknown as error:
            self.path = path
            self._is_reachable = not error.timed_out

    @property
    def outside_path(self) -> str:
        return self.root.rstrip("/") + self.path

    @property
    def is_ours(self) -> bool:
        """Whether this user has the right to write to it, or to make it."""
        if not self._is_reachable:
            return False
        path = self.outside_path
        while not os.path.exists(path):
            path = os.path.dirname(path)
        return is_root() or os.access(path, os.W_OK)

    def require_ours(self) -> None:
        self._require_reachable()
        if self.is_system and not self.is_ours:
            raise UsageError(f"The journal in {self.outside_path} is root's.", "Run this command with sudo.")

    def _require_reachable(self) -> None:
        if not self._is_reachable:
            raise UsageError(
                f"The journal in {self.outside_path} cannot be reached: {NO_ANSWER}.", "Mend that mount, and try again."
            )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the lock that lets one cudafix at a time change this system. Raise UsageError if another has it."""
        self._require_reachable()
        lock = filelock.FileLock(f"{self.outside_path}/lock", timeout=0)
        try:
            self._require_trusted_folder(self.path, create=0o755)
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                "Another cudafix run is changing this system.", "Wait for it to end, and try again."
            ) from None
        except OSError as error:
            raise self.unwritable(error) from None
        try:
            self._wait_for_orphans()
            yield
        finally:
            lock.release()

    def _wait_for_orphans(self) -> None:
        """Wait briefly for any package manager that has outlived a killed cudafix. The lock is its until it ends."""
        deadline = time.monotonic() + _ORPHAN_SECONDS
        for run_id in self.marked_runs():
            run = Run(self, run_id, Journal(b""))
            while run.has_running_program:
                if time.monotonic() > deadline:
                    raise UsageError(
                        f"Run {run_id} was cut off, but the package manager that it started is still at work.",
                        f"Wait for it to end, and try again. It writes to {run.log_path}",
                    )
                time.sleep(0.1)

    def mark(self, run_id: str, environment: str = "") -> None:
        """Note that a run is at work, and in which environment once that is known."""
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if environment else 0)
        with open(open_within(self.root, self.path, MARK + run_id, flags), "wb") as file:
            file.write(os.fsencode(environment))

    def unmark(self, run_id: str) -> None:
        with suppress(OSError):
            os.unlink(os.path.join(self.outside_path, MARK + run_id))

    def marked_runs(self) -> list[str]:
        """Return the ids of the runs that are at work or were killed."""
        try:
            names = os.listdir(self.outside_path)
        except OSError:
            return []
        ids = [name.removeprefix(MARK) for name in names if name.startswith(MARK)]
        return [run_id for run_id in ids if _RUN_ID.fullmatch(run_id)]

    def unwritable(self, error: OSError) -> UsageError:
        elsewhere = "" if self.is_system or WINDOWS else " With no home of your own, set XDG_STATE_HOME to a folder."
        return UsageError(
            f"Nothing was changed, because the journal in {self.outside_path} cannot be written: {error.strerror}.",
            f"Free some space there or make it writable, and run the same command again.{elsewhere}",
        )

    def runs(self) -> list[Run]:
        """Return the runs whose journals can be read, oldest first."""
        started = [run for run in self._read_all() if run.journal.starts]
        return sorted(started, key=lambda run: (run.journal.starts[0].sequence, run.id))

    def damaged(self) -> list[Run]:
        return [run for run in self._read_all() if run.damage]

    def _read_all(self) -> list[Run]:
        self._require_reachable()
        try:
            self._require_trusted_folder(f"{self.path}/runs")
            found = [self._read(name) for name in os.listdir(f"{self.outside_path}/runs") if _RUN_ID.fullmatch(name)]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise UsageError(
                f"The runs in {self.outside_path} cannot be read: {error.strerror}.", "Try again with sudo."
            ) from None
        return found

    def run(self, run_id: str = "") -> Run:
        """Return the run with this id, which is empty if it has no journal yet. With no id, return a new one."""
        if run_id and not _RUN_ID.fullmatch(run_id):
            raise UsageError(f"{run_id} is not the id of a run.", "`cudafix history` lists them.")
        return self._read(run_id or new_run_id())

    def existing_run(self, run_id: str) -> Run:
        run = self.run(run_id)
        if run.damage:
            raise UsageError(run.damage)
        if not run.journal.starts:
            raise UsageError(f"There is no run {run_id}.", "`cudafix history` lists them.")
        return run

    def _read(self, run_id: str) -> Run:
        run = Run(self, run_id, Journal(b""))
        try:
            with open(open_within(self.root, run.path, _JOURNAL, os.O_RDONLY), "rb") as file:
                self._require_trusted_folder(run.path)
                self._require_trusted(file.fileno())
                if os.fstat(file.fileno()).st_size > _LONGEST_JOURNAL:
                    raise ValueError("it is larger than 256 MiB")
                run.journal = Journal(file.read())
        except FileNotFoundError:
            pass
        except ValueError as error:
            run.damage = f"The journal in {run.outside_path} cannot be used: {error}."
        return run

    def _require_trusted_folder(self, path: str, create: int | None = None) -> None:
        if not WINDOWS:
            with closing(open_folder(self.root, path, create=create)) as folder:
                self._require_trusted(folder)
        elif create:
            os.makedirs(path, exist_ok=True)

    def _require_trusted(self, descriptor: int) -> None:
        """As root, refuse a file or folder that another user can write. Undo writes wherever a journal says."""
        found = os.fstat(descriptor)
        if not WINDOWS and is_root() and (found.st_uid != 0 or found.st_mode & 0o022):
            raise UsageError(
                f"Root does not act on {self.outside_path}, because another user can write to it.",
                "Run cudafix as that folder's owner, or check its content and give it to root.",
            )
