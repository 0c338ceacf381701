"""Decide how many compilers a build may run at once."""

import os

import psutil

from cudafix.host.process_limits import Limits, allowed_cores


def job_count(job_mib: int) -> int:
    """Return the user's MAX_JOBS, or else a job for each core, as far as the free memory and the cgroups allow."""
    asked = os.environ.get("MAX_JOBS", "")
    if asked.isascii() and asked.isdecimal() and int(asked) > 0:
        return int(asked)
    limits = Limits(os.getpid())
    cores = limits.cores(len(allowed_cores(os.getpid()))) or os.cpu_count() or 1
    machine_mib = psutil.virtual_memory().available / (1 << 20)
    free_mib = min([machine_mib, *(headroom.left for headroom in limits.headrooms())])
    return max(1, int(min(cores, free_mib / job_mib)))
