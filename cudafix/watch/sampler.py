"""Take one sample of everything, and work out whose load is on each GPU."""

import os
from collections.abc import Sequence
from contextlib import suppress

import psutil

from cudafix.host import procfs
from cudafix.host.process_limits import Headroom, Limits, address_space
from cudafix.model.wording import listing
from cudafix.watch.machine import MachineMeter
from cudafix.watch.processes import Process
from cudafix.watch.samples import GpuProcess, GpuReading, GpuUsage, MachineReading, Sample
from cudafix.watch.trees import ProcessTracker

_HEAVY_DRAWING = 30  # the load of a game or a renderer, which a desktop stays under
_INITIAL_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_MPS_SERVER = "nvidia-cuda-mps"  # computes on behalf of its clients


def shares_the_drivers_pids() -> bool:
    """Return whether the PIDs that the driver reports are those that we see.

    In a container the driver may give the host's PIDs, and under WSL it gives Windows' or none.
    """
    if not procfs.IS_LINUX:
        return True
    with suppress(OSError):
        return os.readlink(procfs.proc("self/ns/pid")) == _INITIAL_PID_NAMESPACE and not os.path.exists("/dev/dxg")
    return False


class Sampler:
    def __init__(self, pid: int | None, system: str = "/sys", earlier: Sequence[GpuReading] = ()) -> None:
        """With no `pid`, the processes that are followed are those that compute on a GPU.

        `earlier` has the readings from before the job could have opened a GPU.
        """
        self._earlier_pids: dict[int, set[int]] = {}
        for gpu in earlier:
            if gpu.processes is not None:
                self._earlier_pids[gpu.index] = {process.pid for process in gpu.processes}
        self._pid = pid
        self._seconds = 0.0
        self._machine = MachineMeter()
        self._tracker = ProcessTracker(system)
        self._own_limits = Limits(os.getpid(), system)
        self._pids_match = shares_the_drivers_pids()
        self._tracker.update([pid] if pid else [], 1)
        self._root = self._tracker.get(pid or 0)

    @property
    def job_runs(self) -> bool:
        return self._root is not None and self._tracker.get(self._root.pid) is self._root

    def take(self, seconds: float, gpus: Sequence[GpuReading]) -> Sample:
        """Return a sample of the host and the job, to go with these GPU readings. `seconds` is since the start."""
        span = max(seconds - self._seconds, 1e-3)
        self._seconds = seconds
        machine = self._machine.read(span)
        if self._pid:
            self._tracker.update([self._pid] if self.job_runs else [], span)
            job_tree = self._tracker.processes()
            job = self._tracker.work(job_tree)
            trees = [job_tree for _ in gpus]
        else:
            job = None
            trees = self._follow_main_processes(gpus, span)
        uses = tuple(self._use(gpu, gpus, tree) for gpu, tree in zip(gpus, trees, strict=True))
        headroom = self._tightest(machine)
        return Sample(
            seconds=seconds, span=span, machine=machine, job=job, headroom=headroom, gpus=tuple(gpus), uses=uses
        )

    def _follow_main_processes(self, gpus: Sequence[GpuReading], span: float) -> list[list[Process]]:
        """Return the process tree of each GPU's main process, and stop following any other."""
        main_pids = [self._main_pid(gpu) for gpu in gpus]
        self._tracker.update([pid for pid in main_pids if pid], span)
        trees = [self._tracker.tree_of(pid) for pid in main_pids]
        self._tracker.keep([process for tree in trees for process in tree])
        return trees

    def _main_pid(self, gpu: GpuReading) -> int:
        """Return the PID of the process that stands for the job on a GPU, or 0."""
        computing = _computing(gpu)
        if not (computing and self._pids_match):
            return 0
        # One that idles with much memory is not the job, but the choice must not flicker with the load.
        main = max(computing, key=lambda process: ((process.load or 0) > 0, process.memory or 0))
        return 0 if _is_mps_server(main) else main.pid

    def _use(self, gpu: GpuReading, gpus: Sequence[GpuReading], tree: Sequence[Process]) -> GpuUsage:
        """Work out whether the job, whose processes are `tree`, is on a GPU, and who else is."""
        work = self._tracker.work(tree)
        other_gpus = [other for other in gpus if other is not gpu]
        pids_on_gpu = _pids_on(gpu) & {process.pid for process in tree}
        if pids_on_gpu:
            competitors = self._competitors(gpu, pids_on_gpu)
            siblings = [other for other in other_gpus if _pids_on(other) & pids_on_gpu]
            return GpuUsage(
                job_is_here="yes",
                work=work,
                competitors=listing(map(_describe, competitors[:4])),
                competitor_load=_total([process.load for process in competitors]),
                competitor_memory=_total([process.memory for process in competitors]),
                sibling_load=_total_load(siblings),
                reserved_by=_reserver(gpu, [process for process in tree if process.pid in pids_on_gpu]),
            )
        if not self._job_may_be_on(gpu, tree):
            return GpuUsage(job_is_here="no", work=work)
        has_newcomer = self._has_newcomer(gpu)
        siblings = list(filter(self._has_newcomer, other_gpus)) if has_newcomer else other_gpus
        return GpuUsage(
            job_is_here="maybe",
            has_newcomer=has_newcomer,
            work=work,
            sibling_load=_total_load(siblings),
            reserved_by=_reserver(gpu, tree),
        )

    def _competitors(self, gpu: GpuReading, job_pids: set[int]) -> list[GpuProcess]:
        """Return the other processes that compute, or draw heavily, on the job's GPU or MIG instance."""
        if not self._pids_match:
            return []
        processes = gpu.processes or ()
        instances = {process.instance for process in processes if process.pid in job_pids}
        competitors = []
        for process in [*_computing(gpu), *filter(_draws_heavily, processes)]:
            if process.pid not in job_pids and process.instance in instances and not _is_mps_server(process):
                competitors.append(process)
        return competitors

    def _job_may_be_on(self, gpu: GpuReading, tree: Sequence[Process]) -> bool:
        """Return whether the job may be on a GPU that lists none of its processes."""
        can_match_pids = self._pids_match and gpu.processes is not None
        if self._pid:
            list_is_complete = can_match_pids and not any(map(_is_mps_server, _computing(gpu)))
            return not list_is_complete and any(process.may_have_opened_gpu() for process in tree)
        # Load with no listed process may come from programs that end between two samples.
        is_unclaimed = not gpu.processes and bool(gpu.load)
        return bool(_computing(gpu)) or is_unclaimed or not can_match_pids

    def _has_newcomer(self, gpu: GpuReading) -> bool:
        """Return whether a process computes on the GPU that was not there before the job started."""
        earlier = self._earlier_pids.get(gpu.index)
        return earlier is not None and any(process.pid not in earlier for process in _computing(gpu))

    def _tightest(self, machine: MachineReading) -> Headroom | None:
        """Return the host memory limit that has the smallest share left."""
        limits = []
        if machine.memory is not None and machine.memory_total:
            limits.append(Headroom("machine", machine.memory_total - machine.memory, machine.memory_total))
        largest = max(self._tracker.processes(), key=lambda process: process.resident, default=None)
        if largest:
            limits += self._tracker.limits(largest.pid).headrooms()
            ulimit = address_space(largest.pid, largest.size)
            if ulimit:
                limits.append(ulimit)
        elif not self._pid:
            limits += self._own_limits.headrooms()
        return min(limits, key=lambda limit: limit.share, default=None)


def _pids_on(gpu: GpuReading) -> set[int]:
    return {process.pid for process in gpu.processes or ()}


def _computing(gpu: GpuReading) -> list[GpuProcess]:
    return [process for process in gpu.processes or () if not process.draws]


def _draws_heavily(process: GpuProcess) -> bool:
    return process.draws and (process.load or 0) >= _HEAVY_DRAWING


def _is_mps_server(process: GpuProcess) -> bool:
    return _process_name(process.pid).startswith(_MPS_SERVER)


def _reserver(gpu: GpuReading, processes: Sequence[Process]) -> str:
    """If the GPU's memory is nearly full, return the framework in these processes that reserves it."""
    if gpu.is_nearly_full:
        for process in processes:
            if process.reserver:
                return process.reserver
    return ""


def _describe(process: GpuProcess) -> str:
    name = _process_name(process.pid) or "a hidden program"
    return f"{name} (process {process.pid})"


def _total_load(gpus: Sequence[GpuReading]) -> float:
    return sum(gpu.load or 0 for gpu in gpus)


def _process_name(pid: int) -> str:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).name()
    return ""


def _total(parts: Sequence[float | None]) -> float | None:
    """Return the sum, which is unknown if any part is."""
    return None if None in parts else sum(filter(None, parts))
