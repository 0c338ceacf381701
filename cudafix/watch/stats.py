"""Accumulate what limited each GPU, and for how long, in a fixed amount of memory."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct, structs

from cudafix.host.process_limits import Headroom
from cudafix.watch import causes
from cudafix.watch.causes import Averages, Cause, Condition
from cudafix.watch.samples import GpuReading, GpuUsage, MachineReading, ProcessLoad, Sample

# One reading of a GPU's load covers as little as a sixth of a second, so samples are judged a few at a time.
WINDOW_SAMPLES = 5
FEWEST_SAMPLES = 2 * WINDOW_SAMPLES
# A job imports and compiles before it uses its GPU, and saves afterwards. Up to this long, neither is its bottleneck.
EDGE_SECONDS = 120


S = TypeVar("S", bound=Struct)


class Mean(Generic[S]):
    """A running mean of readings, which takes the same memory after a day as after a minute.

    Each numeric field is averaged over the time in which it was known. Any other field keeps its last value.
    """

    def __init__(self) -> None:
        self._last: S | None = None
        self._sums: dict[str, tuple[float, float]] = {}  # each field's weighted sum, and its total weight
        self._texts: dict[str, str] = {}  # each text field's last value that was not empty

    def add(self, reading: S | None, weight: float) -> None:
        if reading is None:
            return
        self._last = reading
        for name, value in structs.asdict(reading).items():
            if isinstance(value, str) and value:
                self._texts[name] = value
            elif isinstance(value, int | float) and name != "index":
                total, time = self._sums.get(name, (0, 0))
                self._sums[name] = total + value * weight, time + weight

    @property
    def value(self) -> S | None:
        if self._last is None:
            return None
        means = {name: total / time for name, (total, time) in self._sums.items()}
        return structs.replace(self._last, **self._texts, **means)


class Tally:
    """Some of one GPU's samples: how many, how long they took, and their means."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.samples = 0
        self._gpu = Mean[GpuReading]()
        self._use = Mean[GpuUsage]()
        self._work = Mean[ProcessLoad]()
        self._machine = Mean[MachineReading]()

    def add(self, averages: Averages, seconds: float, samples: int = 1) -> None:
        self.seconds += seconds
        self.samples += samples
        self._gpu.add(averages.gpu, seconds)
        self._use.add(averages.use, seconds)
        self._work.add(averages.work, seconds)
        self._machine.add(averages.machine, seconds)

    def merge(self, other: "Tally") -> None:
        self.add(other.mean, other.seconds, other.samples)

    @property
    def mean(self) -> Averages:
        gpu, use, machine = self._gpu.value, self._use.value, self._machine.value
        assert gpu and use and machine, "nothing was added"
        return Averages(gpu, use, self._work.value, machine)


class Failure(NamedTuple):
    """The first of a run of failed readings."""

    seconds: float  # since the watch began
    reason: str
    timed_out: bool


@dataclass
class GpuStats:
    """One GPU's statistics, over the time in which the job was on it, or may have been."""

    whole: Tally = field(default_factory=Tally)
    by_cause: dict[Cause, Tally] = field(default_factory=lambda: defaultdict(Tally))
    by_condition: dict[Condition, Tally] = field(default_factory=lambda: defaultdict(Tally))
    left_out: float = 0  # idle seconds at the start and the end
    was_active: bool = False  # it had load in some window
    listed_the_job: bool = False  # the driver listed the job on it
    had_newcomer: bool = False
    fullest: tuple[GpuReading, GpuUsage] | None = None
    failure: Failure | None = None  # None again once it answers
    failed_samples: int = 0
    has_answered: bool = False
    _window: Tally = field(default_factory=Tally)
    # Idle windows wait here until it is known whether they were at the start or the end.
    _idle: dict[Cause, Tally] = field(default_factory=lambda: defaultdict(Tally))

    @property
    def was_used(self) -> bool:
        return self.listed_the_job or self.was_active

    def share(self, tally: Tally | None) -> float:
        """Return the fraction of the judged time that some of the samples cover."""
        if tally is None:
            return 0
        return min(tally.seconds / self.whole.seconds, 1)

    def add(self, sample: Sample, gpu: GpuReading, use: GpuUsage) -> None:
        if gpu.error:
            self.failure = self.failure or Failure(sample.seconds, gpu.error, gpu.timed_out)
            self.failed_samples += 1
            return
        self.failure = None
        self.failed_samples = 0
        self.has_answered = True
        if use.job_is_here == "no":
            return
        self.listed_the_job |= use.job_is_here == "yes"
        self.had_newcomer |= use.has_newcomer
        peak_memory = self.fullest[0].memory if self.fullest else 0
        if (gpu.memory or 0) > (peak_memory or 0):
            self.fullest = gpu, use
        self._window.add(Averages(gpu, use, use.work, sample.machine), sample.span)
        if self._window.samples == WINDOW_SAMPLES:
            self._classify(self._window)
            self._window = Tally()

    def finish(self) -> None:
        self._flush_idle(is_edge=self.was_active)

    def _classify(self, window: Tally) -> None:
        """Count a full window under its cause and its conditions."""
        averages = window.mean
        cause = causes.cause_of(averages)
        for condition in causes.conditions_of(averages):
            self.by_condition[condition].merge(window)
        if (averages.gpu.load or 0) < causes.IDLE:
            self._idle[cause].merge(window)
            return
        self._flush_idle(is_edge=not self.was_active)
        self.was_active = True
        self._count(cause, window)

    def _flush_idle(self, is_edge: bool) -> None:
        """Count the waiting idle windows, unless they were a short wait at the start or the end of the job."""
        seconds = sum(tally.seconds for tally in self._idle.values())
        if is_edge and seconds <= EDGE_SECONDS:
            self.left_out += seconds
        else:
            for cause, tally in self._idle.items():
                # Pauses between bursts of GPU work are starvation too, on a longer time scale.
                is_pause = cause is Cause.UNUSED and self.was_active
                self._count(Cause.CPU if is_pause else cause, tally)
        self._idle.clear()

    def _count(self, cause: Cause, tally: Tally) -> None:
        self.by_cause[cause].merge(tally)
        self.whole.merge(tally)


class RunStats:
    """The statistics of a whole run, for the host and for each GPU."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.samples = 0
        self.cards: dict[int, GpuStats] = defaultdict(GpuStats)
        self.job = Mean[ProcessLoad]()
        self.machine = Mean[MachineReading]()
        self.swapping = Mean[MachineReading]()  # over the samples in which the host swapped
        self.swapping_seconds = 0.0
        self.tightest: tuple[Headroom, Sample] | None = None  # when the least host memory was left
        self.may_have_used_gpu = False
        self.last: Sample | None = None
        self.peak_memory = 0.0  # the job's, in MiB
        self.memory_growth = 0.0  # in MiB/s, between the last two samples

    def add(self, sample: Sample) -> None:
        self.seconds += sample.span
        self.samples += 1
        self.job.add(sample.job, sample.span)
        if sample.job:
            self.peak_memory = max(self.peak_memory, sample.job.memory)
            if self.last and self.last.job:
                self.memory_growth = (sample.job.memory - self.last.job.memory) / sample.span
        self.last = sample
        self.machine.add(sample.machine, sample.span)
        if causes.is_swapping(sample.job, sample.machine):
            self.swapping.add(sample.machine, sample.span)
            self.swapping_seconds += sample.span
        if sample.headroom and (self.tightest is None or sample.headroom.share < self.tightest[0].share):
            self.tightest = sample.headroom, sample
        for gpu, use in zip(sample.gpus, sample.uses, strict=True):
            self.cards[gpu.index].add(sample, gpu, use)
            # Load with no listed process may come from programs that start and end between two samples.
            is_unclaimed = (gpu.load or 0) >= causes.COMPETING and not gpu.processes
            self.may_have_used_gpu |= use.job_is_here != "no" or is_unclaimed

    def finish(self) -> None:
        for card in self.cards.values():
            card.finish()
