"""Classify what limits one GPU during a few seconds. The thresholds are here."""

from enum import Enum, auto
from typing import NamedTuple

from cudafix.host.process_limits import Headroom
from cudafix.model.pcie import link_speed
from cudafix.watch.samples import MIB, GpuReading, GpuUsage, MachineReading, ProcessLoad
from cudafix.watch.trees import SATURATED

# A GPU's load, in percent.
IDLE = 3
STARVED = 70
BUSY = 85
COMPETING = 10  # another process's share of it
WARM = 70  # degrees Celsius


class Averages(NamedTuple):
    """The mean readings over some period."""

    gpu: GpuReading
    use: GpuUsage
    work: ProcessLoad | None
    machine: MachineReading


class Cause(Enum):
    """What limits a GPU. Each window of samples has exactly one."""

    GPU = auto()
    COMPETITOR = auto()  # another process's load
    LINK = auto()
    SWAP = auto()
    DISK = auto()
    CPU = auto()
    UNUSED = auto()  # the job computes, and its GPU does nothing
    SIBLINGS = auto()  # the job's GPUs may take turns
    SPINNING = auto()  # a kernel runs, and only waits
    UNCLEAR = auto()


class Condition(Enum):
    """A state of the GPU that may hold together with any cause."""

    HOT = auto()
    POWER = auto()
    NARROW_LINK = auto()
    SHARED = auto()  # another process is on the GPU, busy or not


def cause_of(averages: Averages) -> Cause:
    gpu, use, work, machine = averages
    if gpu.load is None:
        return Cause.UNCLEAR
    if (use.competitor_load or 0) >= COMPETING:
        return Cause.COMPETITOR
    if link_is_narrow(gpu) and (link_use(gpu) or 0) >= 50:
        return Cause.LINK
    if gpu.load >= BUSY:
        return Cause.SPINNING if is_spinning(gpu) else Cause.GPU
    if gpu.load > STARVED:
        return Cause.UNCLEAR
    return _cause_of_low_load(gpu.load, use, work, machine)


def _cause_of_low_load(load: float, use: GpuUsage, work: ProcessLoad | None, machine: MachineReading) -> Cause:
    if is_swapping(work, machine):
        return Cause.SWAP
    if waits_for_disk(work, machine):
        return Cause.DISK
    if not is_cpu_bound(work, machine):
        return Cause.UNCLEAR
    # A thread that waits for CUDA spins, so a saturated one proves nothing while it has another GPU to wait for.
    if use.sibling_load >= IDLE and load + use.sibling_load >= BUSY:
        return Cause.SIBLINGS
    if load < IDLE:
        return Cause.UNUSED if work else Cause.UNCLEAR
    return Cause.CPU


def conditions_of(averages: Averages) -> list[Condition]:
    gpu = averages.gpu
    # An idle card lowers its clocks and its link by design, and some report a throttle reason for it.
    is_loaded = (gpu.load or 0) >= 25
    conditions = []
    if is_loaded and _is_throttled_by_heat(gpu):
        conditions.append(Condition.HOT)
    if is_loaded and _is_throttled_by_power(gpu):
        conditions.append(Condition.POWER)
    if link_is_narrow(gpu):
        conditions.append(Condition.NARROW_LINK)
    if averages.use.competitors:
        conditions.append(Condition.SHARED)
    return conditions


def _clock_ratio(gpu: GpuReading) -> float | None:
    """Return the clock as a fraction of its maximum."""
    if gpu.clock and gpu.clock_max:
        return gpu.clock / gpu.clock_max
    return None


def _is_throttled_by_heat(gpu: GpuReading) -> bool:
    # Some laptops flag heat while cool, and a GeForce never reaches its highest clock. Hot memory beside a cool core
    # cuts the clock deeply.
    is_cool = gpu.temperature is not None and gpu.temperature < WARM
    slowed_below = 0.7 if is_cool else 0.95
    return (gpu.too_hot or 0) >= 30 and (_clock_ratio(gpu) or 0) < slowed_below


def _is_throttled_by_power(gpu: GpuReading) -> bool:
    if is_power_braked(gpu):
        return True
    # Any card at full load touches its power limit. That is a fault only if it was lowered, or halves the clock.
    return is_at_power_limit(gpu) and (limit_is_lowered(gpu) or (_clock_ratio(gpu) or 1) < 0.5)


def is_power_braked(gpu: GpuReading) -> bool:
    return (gpu.braked or 0) >= 30


def is_at_power_limit(gpu: GpuReading) -> bool:
    return (gpu.power_capped or 0) >= 50


def is_spinning(gpu: GpuReading) -> bool:
    """Return whether a fully loaded GPU draws little power and leaves its memory idle.

    NCCL waits for its peers inside a kernel, so a job that hangs shows a full load.
    """
    draws_little_power = bool(gpu.power and gpu.power_limit and gpu.power < 0.35 * gpu.power_limit)
    return draws_little_power and gpu.memory_load is not None and gpu.memory_load < 1


def barely_works(averages: Averages) -> bool:
    """Return whether the job's GPU has a trace of load that no desktop accounts for."""
    gpu = averages.gpu
    has_desktop = any(process.draws for process in gpu.processes or ())
    return averages.use.job_is_here == "yes" and (gpu.load or 0) >= 0.5 and not has_desktop


def limit_is_lowered(gpu: GpuReading) -> bool:
    return bool(gpu.power_limit and gpu.power_limit_default and gpu.power_limit < 0.9 * gpu.power_limit_default)


def link_is_narrow(gpu: GpuReading) -> bool:
    """Return whether the PCIe link of a loaded GPU has half of its best speed or less."""
    load = gpu.load or 0
    # A lightly loaded card drops to an older generation to save power, so then only its width counts.
    generation = gpu.link_generation if load >= 50 else gpu.link_generation_max
    speed = link_speed(generation, gpu.link_width)
    best_speed = link_speed(gpu.link_generation_max, gpu.link_width_max)
    if load < 15 or speed is None or best_speed is None:
        return False
    return speed <= 0.51 * best_speed


def link_use(gpu: GpuReading) -> float | None:
    """Return the PCIe traffic as a percentage of what the link can carry."""
    speed = link_speed(gpu.link_generation, gpu.link_width)
    if not speed or gpu.link_traffic is None:
        return None
    return 100 * gpu.link_traffic * MIB / speed


def is_swapping(work: ProcessLoad | None, machine: MachineReading) -> bool:
    """Return whether the job waits for pages to come in from swap.

    Pages that only go out cost nothing, and those that come in may be another program's.
    """
    return (machine.swap_in or 0) >= 1 and (work is None or work.major_faults >= 20)


def waits_for_disk(work: ProcessLoad | None, machine: MachineReading) -> bool:
    """Return whether the job, or without one the machine, spends much of its time waiting for the disk.

    The driver's own locks put a thread in the same state as a disk does, so there must be traffic too.
    """
    source = work or machine
    has_traffic = (source.disk_read or 0) + (source.disk_written or 0) >= 0.25
    threshold = 30 if work and work.busiest < SATURATED else 50
    return has_traffic and (source.disk_wait or 0) >= threshold


def is_cpu_bound(work: ProcessLoad | None, machine: MachineReading) -> bool:
    if work:
        is_crowded_out = work.demand >= SATURATED and waits_for_a_core(work)
        return work.busiest >= SATURATED or is_gil_bound(work) or fills_its_cores(work) or is_crowded_out
    return (machine.busiest_core or 0) >= 90


def is_gil_bound(work: ProcessLoad) -> bool:
    return work.gil_bound >= 75


def waits_for_a_core(work: ProcessLoad) -> bool:
    """Return whether the job's threads spend much of their time in the run queue."""
    return work.cpu < 0.7 * work.demand


def fills_its_cores(work: ProcessLoad) -> bool:
    return work.cores_allowed is not None and work.cpu >= 90 * work.cores_allowed


def is_nearly_exhausted(headroom: Headroom) -> bool:
    """Return whether host memory is nearly exhausted.

    On a very large machine, a small share is still plenty.
    """
    return headroom.share <= 0.08 and headroom.left <= 8192
