"""Measure one process, thread by thread.

psutil has neither a thread's state nor its time in the run queue, so these come straight from /proc.
"""

import mmap
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from cudafix.host import procfs
from cudafix.watch.samples import MIB

_TICKS = 100  # USER_HZ, on every processor that takes an NVIDIA GPU
# Frameworks that reserve most of a GPU's memory, by a part of a mapped file's path.
_RESERVERS = {"libtensorflow_framework": "TensorFlow", "_pywrap_tensorflow": "TensorFlow", "/jaxlib/": "JAX"}

# Indexes of the fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _MAJOR_FAULTS, _USER_TIME, _SYSTEM_TIME = 0, 1, 9, 11, 12
_THREADS, _START_TIME, _VIRTUAL_SIZE, _RESIDENT_PAGES = 17, 19, 20, 21


@dataclass
class Thread:
    ran: float  # seconds on a core, since it began
    queued: float  # seconds in the run queue
    name: str = ""
    sleeps_on_disk: bool = False  # when it was last seen off the CPU, it was in an uninterruptible wait
    # Percentages of the last span.
    cpu: float = 0
    demand: float = 0  # on a core or in the run queue

    @property
    def disk_wait(self) -> float:
        """The percentage of the last span in which it waited for the disk.

        One reading of its state is close to random. How long it slept is exact, so the state only tells on what.
        """
        return 100 - self.demand if self.sleeps_on_disk else 0


def clamp_percent(value: float) -> float:
    return min(max(value, 0), 100)


def _stat(path: str) -> tuple[str, list[str]]:
    """Parse a stat file into the name, which may hold any character, and the fields after it."""
    head, _, tail = procfs.read(path).rpartition(")")
    return head.partition("(")[2], tail.split()


class Process:
    reports_waits = True

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.name = ""
        self.parent = 0
        self.size = 0  # of its address space, in bytes
        self.resident = 0.0  # MiB
        self.threads: dict[str, Thread] = {}
        self.children: set[int] = set()
        self.major_faults = 0.0  # per second
        self.disk_read = 0.0  # MiB per second
        self.disk_written = 0.0
        self.reports_io = False
        self.pss_share = 1.0  # of its resident memory, when shared pages are split among their users
        self.pss_read_at = 0.0  # zero: not since it last forked
        self._folder = procfs.proc(pid)
        self._start_time = ""
        self._totals = (0, 0, 0)  # major faults, bytes read and bytes written
        self._has_opened_gpu = False

    def update(self, span: float) -> bool:
        """Take new readings. Return False once the process has ended. Rates are zero on the first call."""
        self.name, fields = _stat(f"{self._folder}/stat")
        if self._has_ended(fields):
            return False
        self.parent = int(fields[_PARENT])
        self.size = int(fields[_VIRTUAL_SIZE])
        self.resident = int(fields[_RESIDENT_PAGES]) * mmap.PAGESIZE / MIB

        io = procfs.counters(f"{self._folder}/io")
        totals = (int(fields[_MAJOR_FAULTS]), io.get("read_bytes", 0), io.get("write_bytes", 0))
        if self._start_time:
            faults, read, written = (max(now - then, 0) / span for now, then in zip(totals, self._totals, strict=True))
            self.major_faults = faults
            self.disk_read = read / MIB
            self.disk_written = written / MIB
        self._start_time = fields[_START_TIME]
        self._totals = totals
        self.reports_io = bool(io)

        self.children = set()
        known, self.threads = self.threads, {}
        for number in procfs.names(f"{self._folder}/task"):
            thread = self._read_thread(f"{self._folder}/task/{number}", known.get(number), span)
            if thread:
                self.threads[number] = thread
        return True

    def _has_ended(self, fields: list[str]) -> bool:
        if len(fields) <= _RESIDENT_PAGES:
            return True
        pid_was_reused = self._start_time not in ("", fields[_START_TIME])
        # The main thread can be a zombie while other threads still run.
        is_dead = fields[_STATE] in "ZX" and fields[_THREADS] == "1"
        return pid_was_reused or is_dead

    def read_pss(self) -> None:
        """Measure `own_share`, as PSS over RSS.

        Forked workers share most of their pages, so their resident sizes must not simply be added.
        """
        sizes = procfs.counters(f"{self._folder}/smaps_rollup")
        if sizes.get("Rss") and "Pss" in sizes:
            self.pss_share = sizes["Pss"] / sizes["Rss"]

    def may_have_opened_gpu(self) -> bool:
        """Return False only if its file descriptors can be read, and none is a GPU's."""
        if not self._has_opened_gpu:
            try:
                numbers = os.listdir(f"{self._folder}/fd")
            except OSError as error:
                return isinstance(error, PermissionError)
            for number in numbers:
                with suppress(OSError):
                    if os.readlink(f"{self._folder}/fd/{number}").startswith(("/dev/nvidia", "/dev/dxg")):
                        self._has_opened_gpu = True
                        break
        return self._has_opened_gpu

    @cached_property
    def reserver(self) -> str:
        """The framework in it that takes most of a GPU's memory at the start."""
        maps = self._mapped_files()
        return next((title for mark, title in _RESERVERS.items() if mark in maps), "")

    def _mapped_files(self) -> str:
        return procfs.read(f"{self._folder}/maps")

    def _read_thread(self, folder: str, before: Thread | None, span: float) -> Thread | None:
        """Return a thread's new readings, or None if it has ended. Its children are added to `self.children`."""
        times = _thread_times(folder)
        if times is None:
            return None
        ran, queued = times
        slept_on_disk = before is not None and before.sleeps_on_disk
        if before and ran == before.ran and not slept_on_disk:
            # Most threads sleep, and one that has not run has neither forked nor changed its state.
            before.cpu = before.demand = 0
            return before
        name, fields = _stat(f"{folder}/stat")
        state = fields[_STATE] if fields else "X"
        thread = Thread(ran, queued, name, sleeps_on_disk=state == "D" or (state == "R" and slept_on_disk))
        if before:
            thread.cpu = clamp_percent(100 * (ran - before.ran) / span)
            thread.demand = clamp_percent(thread.cpu + 100 * (queued - before.queued) / span)
        self.children.update(map(int, procfs.read(f"{folder}/children").split()))
        return thread


def _thread_times(folder: str) -> tuple[float, float] | None:
    """Return the seconds that a thread has spent on a core, and in the run queue."""
    nanoseconds = procfs.read(f"{folder}/schedstat").split()
    if nanoseconds and nanoseconds[0] != "0":
        return int(nanoseconds[0]) / 1e9, int(nanoseconds[1]) / 1e9
    _, fields = _stat(f"{folder}/stat")  # a kernel without scheduler statistics
    if len(fields) <= _SYSTEM_TIME:
        return None
    return (int(fields[_USER_TIME]) + int(fields[_SYSTEM_TIME])) / _TICKS, 0
