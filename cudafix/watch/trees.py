"""Follow process trees as they fork and end, and sum up what they do."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from cudafix.host import procfs
from cudafix.host.process_limits import Limits, allowed_cores
from cudafix.watch.portable import PortableProcess
from cudafix.watch.processes import Process
from cudafix.watch.samples import ProcessLoad

SATURATED = 85  # a thread's demand
_ACTIVE = 5
_PSS_BUDGET = 0.002  # the share of a core for reading PSS, for which the kernel walks every page
_LONGEST_OVERDRAFT = 60  # seconds of that budget that may be spent ahead


class ProcessTracker:
    """Tracks the processes that descend from some roots."""

    def __init__(self, system: str = "/sys") -> None:
        self._system = system
        self._processes: dict[int, Process] = {}
        self._parents: dict[int, int] = {}  # kept when the parent ends, so that an orphan stays in its job
        self._limits: dict[int, Limits] = {}
        self._next_pss_reading = 0.0
        self._process_class = Process if procfs.IS_LINUX else PortableProcess
        self._lists_children = procfs.IS_LINUX and os.path.exists(procfs.proc(f"self/task/{os.getpid()}/children"))

    def update(self, roots: Sequence[int], span: float) -> None:
        """Read every tracked process, add `roots` and any new descendants, and drop those that have ended."""
        waiting = [*roots, *self._processes]
        seen = {os.getpid()}
        if not self._lists_children:
            for pid in roots:
                with suppress(psutil.Error):
                    waiting += [child.pid for child in psutil.Process(pid).children(recursive=True)]
        while waiting:
            pid = waiting.pop()
            if pid in seen:
                continue
            seen.add(pid)
            if pid not in self._processes:
                self._processes[pid] = self._process_class(pid)
            process = self._processes[pid]
            if not process.update(span):
                self._forget(pid)
                continue
            if pid not in self._parents:
                self._parents[pid] = process.parent
                parent = self.get(process.parent)
                if parent:  # it now shares its pages
                    parent.pss_read_at = 0
            waiting += process.children
        self._read_some_pss()

    def keep(self, processes: Sequence[Process]) -> None:
        """Stop tracking all but these processes."""
        for pid in self._processes.keys() - {process.pid for process in processes}:
            self._forget(pid)

    def get(self, pid: int) -> Process | None:
        return self._processes.get(pid)

    def processes(self) -> list[Process]:
        return list(self._processes.values())

    def tree_of(self, root: int) -> list[Process]:
        """Return a process and its descendants."""
        family = [root] if root in self._processes else []
        for pid in family:  # grows as it goes
            family += [child for child, parent in self._parents.items() if parent == pid and child not in family]
        return [self._processes[pid] for pid in family]

    def limits(self, pid: int) -> Limits:
        if pid not in self._limits:
            self._limits[pid] = Limits(pid, self._system)
        return self._limits[pid]

    def work(self, processes: Sequence[Process]) -> ProcessLoad | None:
        """Return the combined load of some processes, or None if they have no threads that can be read."""
        owned_threads = [(thread, process) for process in processes for thread in process.threads.values()]
        if not owned_threads:
            return None
        busiest, owner = max(owned_threads, key=lambda pair: pair[0].demand)
        threads = [thread for thread, _ in owned_threads]
        demands = [thread.demand for thread in threads]
        disk_read, disk_written = _disk_traffic(processes)
        return ProcessLoad(
            processes=len(processes),
            cpu=sum(thread.cpu for thread in threads),
            demand=sum(demands),
            busiest=busiest.demand,
            busiest_name=f"{busiest.name} in process {owner.pid}",
            saturated_threads=sum(demand >= SATURATED for demand in demands),
            active_threads=sum(demand >= _ACTIVE for demand in demands),
            gil_bound=100 if any(map(_is_gil_bound, processes)) else 0,
            cores_allowed=self.limits(owner.pid).cores(_pinned_cores(processes)),
            memory=sum(process.resident * process.pss_share for process in processes),
            major_faults=sum(process.major_faults for process in processes),
            disk_wait=max(thread.disk_wait for thread in threads) if owner.reports_waits else None,
            disk_read=disk_read,
            disk_written=disk_written,
        )

    def _forget(self, pid: int) -> None:
        self._processes.pop(pid, None)
        self._limits.pop(pid, None)
        grandparent = self._parents.pop(pid, 0)
        self._parents.update({child: grandparent for child, parent in self._parents.items() if parent == pid})

    def _read_some_pss(self) -> None:
        """Measure how much memory the processes share, for as many as the budget allows.

        A fork changes the shares at once, so those processes come first, and may overdraw the budget.
        """
        if len(self._processes) == 1:
            self.processes()[0].pss_share = 1
            return
        for process in self._least_recently_measured():
            now = time.monotonic()
            overdraft = 0 if process.pss_read_at else _LONGEST_OVERDRAFT
            if self._next_pss_reading - now > overdraft:
                break
            began = time.thread_time()
            process.read_pss()
            cpu_seconds = time.thread_time() - began
            process.pss_read_at = now
            self._next_pss_reading = max(self._next_pss_reading, now) + cpu_seconds / _PSS_BUDGET

        # Until its turn comes, a worker takes the share of the last measured process of the same name.
        processes = self._least_recently_measured()
        shares = {process.name: process.pss_share for process in processes if process.pss_read_at}
        for process in processes:
            if not process.pss_read_at:
                process.pss_share = shares.get(process.name, process.pss_share)

    def _least_recently_measured(self) -> list[Process]:
        return sorted(self._processes.values(), key=lambda process: process.pss_read_at)


def _disk_traffic(processes: Sequence[Process]) -> tuple[float | None, float | None]:
    """Return the total rates of reading and of writing."""
    if not any(process.reports_io for process in processes):
        return None, None
    return sum(process.disk_read for process in processes), sum(process.disk_written for process in processes)


def _pinned_cores(processes: Sequence[Process]) -> int:
    """Count the cores that the first process and the active ones may run on. Each worker may be pinned to its own."""
    cores = set(allowed_cores(processes[0].pid))
    for process in processes[1:]:
        if any(thread.demand >= _ACTIVE for thread in process.threads.values()):
            cores.update(allowed_cores(process.pid))
    return len(cores)


def _is_gil_bound(process: Process) -> bool:
    """Return whether several Python threads fill one core between them, as under the GIL. None of them looks busy."""
    is_python = process.name.lower().startswith(("python", "pt_main_thread"))
    loads = [thread.cpu for thread in process.threads.values() if thread.cpu >= _ACTIVE]
    return is_python and len(loads) > 1 and 92 <= sum(loads) <= 112
