"""Tell whether a job died for lack of host memory. That counts however short its life was."""

import sys
from typing import NamedTuple

from cudafix.host import procfs
from cudafix.watch.explanations import Verdict, limit_of
from cudafix.watch.stats import RunStats
from cudafix.watch.units import duration, rate, size

# How a process ends when the kernel kills it or a C++ allocation fails, also as a shell reports that.
_KILLED, _ABORTED = 128 + 9, 128 + 6
# A job that takes memory as fast as it did is taken to reach its limit if it would within this many samples.
_SAMPLES_AHEAD = 3


class Ending(NamedTuple):
    """What is known of a job that ended while it was sampled."""

    status: int | None  # None if it was not our command
    kernel_killed: bool = False  # the kernel killed some process for memory, just before
    largest_process: float = 0  # the peak of one process in MiB, which may lie between two samples


def memory_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory, in any cgroup."""
    return procfs.counters(procfs.proc("vmstat")).get("oom_kill", 0)


def largest_child() -> float:
    """Return the most memory that any child which has ended held, in MiB."""
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def memory_verdict(stats: RunStats, ending: Ending) -> Verdict | None:
    """Name host memory, with the job's peak, if the way that the job ended points to it."""
    if ending.status == 0:
        return None
    peak = max(stats.peak_memory, ending.largest_process)
    evidence = [f"The job's memory peaked at {size(peak)}."]
    if stats.tightest:
        headroom, sample = stats.tightest
        limit, remedy = limit_of(headroom)
        left = f"{size(headroom.left)} was left of the {size(headroom.limit)} {limit}"
        evidence.append(f"After {duration(sample.seconds)}, {left}.")
    else:
        remedy = "give it more memory"

    if ending.kernel_killed:
        summary = "The job ran out of host memory"
        evidence.append("As it ended, the kernel killed a process for lack of memory.")
    elif ending.status and _was_about_to_run_out(stats):
        summary = "The job failed as it ran out of host memory"
        evidence.append(f"It was last taking {rate(stats.memory_growth)} more.")
    elif ending.status in (_KILLED, _ABORTED) and stats.tightest and peak >= stats.tightest[0].limit / 2:
        summary = "The job died, probably for lack of host memory"
    else:
        return None
    advice = (
        "This is the host's RAM, not the GPU's. Lower the batch size (in Caffe, the test net's too), use fewer loader "
        f"workers, read the data in pieces (LMDB, or smaller HDF5 files) instead of whole, or {remedy}."
    )
    return Verdict("memory.nearly-full", "error", summary, tuple(evidence), advice)


def _was_about_to_run_out(stats: RunStats) -> bool:
    last = stats.last
    if not last or not last.headroom:
        return False
    return last.headroom.left < stats.memory_growth * last.span * _SAMPLES_AHEAD
