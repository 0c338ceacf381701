"""Run the main loop of a watch: pause, sample, record, show."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from cudafix.watch.ending import Ending, largest_child, memory_kills
from cudafix.watch.explanations import Verdict
from cudafix.watch.files import CsvLog
from cudafix.watch.gpus import GpuReader
from cudafix.watch.job import Job
from cudafix.watch.machine import power_saving
from cudafix.watch.rows import History, Row, row_of
from cudafix.watch.sampler import Sampler
from cudafix.watch.samples import Card, Sample
from cudafix.watch.stats import RunStats
from cudafix.watch.verdicts import verdicts


class View(Protocol):
    def show(self, sample: Sample, row: Row) -> None: ...

    def clear(self) -> None:
        """Restore the terminal. `show` may draw on it again."""


@dataclass(frozen=True)
class Report:
    title: str
    began: datetime
    seconds: float
    samples: int
    cards: Sequence[Card]
    verdicts: Sequence[Verdict]
    history: History
    status: int | None  # the command's exit status
    killed_by: str = ""


def watch_job(
    job: Job,
    reader: GpuReader,
    view: View | None,
    log: CsvLog | None,
    interval: float,
    duration: float | None,
    is_wanted: Callable[[], bool],
) -> Report:
    """Sample a running job until it ends, the duration is over, or `is_wanted` turns false."""
    earlier = reader.read() if job.is_ours else ()
    sampler = Sampler(job.pid, earlier=earlier)
    stats = RunStats()
    history = History()
    has_job = job.pid is not None
    began = datetime.now().astimezone()
    start = time.monotonic()
    due = interval  # when to take the next sample, in seconds from the start

    # The kernel's count before each of the last samples. A parent may outlive its killed worker for a moment.
    kills = deque([memory_kills()], maxlen=3)
    has_ended = False

    def clear() -> None:
        if view:
            view.clear()

    try:
        while job.pause(start + due - time.monotonic(), clear):
            kills.append(memory_kills())
            gpus = reader.read()
            sample = sampler.take(time.monotonic() - start, gpus)
            has_ended = has_job and not sampler.job_runs
            if has_ended:
                break
            row = row_of(sample, reader.cards, has_job)
            stats.add(sample)
            history.add(row)
            if log:
                log.add(row)
            if view:
                view.show(sample, row)
            if (duration and due >= duration - 1e-6) or not is_wanted():
                break
            # After a stall the schedule restarts, since samples that catch up would cover no time.
            due = max(due + interval, time.monotonic() - start + interval / 2)
    finally:
        clear()
    ending = None
    if has_ended or job.status is not None:
        ending = Ending(job.status, memory_kills() > kills[0], largest_child() if job.is_ours else 0)
    found = verdicts(stats, has_job=has_job, gpu_problem=reader.problem, power_saving=power_saving(), ending=ending)
    while job.is_ours and job.pause(3600, clear):  # a command runs on after --duration
        pass
    return Report(
        job.title, began, stats.seconds, stats.samples, reader.cards, found, history, job.status, job.killed_by
    )
