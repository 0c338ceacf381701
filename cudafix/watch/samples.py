"""The types of the readings.

None is unknown, never zero. Loads are percentages, sizes are MiB, and rates are per second.
"""

from typing import Literal

from msgspec import Struct

from cudafix.host.process_limits import Headroom

MIB = 1 << 20
_NEARLY_FULL = 0.95


class Card(Struct, frozen=True):
    index: int
    name: str


class GpuProcess(Struct, frozen=True):
    pid: int
    memory: float | None = None
    load: float | None = None
    draws: bool = False  # it has a graphics context only, as a desktop has
    instance: int | None = None  # its GPU instance, in MIG mode


class GpuReading(Struct, frozen=True, kw_only=True):
    index: int
    error: str = ""  # why nothing could be read
    timed_out: bool = False  # that error is a late reply
    load: float | None = None
    memory_load: float | None = None  # the time in which its memory was read or written
    memory: float | None = None
    memory_total: float | None = None
    temperature: float | None = None
    power: float | None = None
    power_limit: float | None = None
    power_limit_default: float | None = None
    clock: float | None = None
    clock_max: float | None = None
    link_generation: float | None = None
    link_generation_max: float | None = None
    link_width: float | None = None
    link_width_max: float | None = None
    link_traffic: float | None = None  # in the busier direction; read only while the link is below its best
    # Why the clock is held down: 0 or 100 in one sample, so that a mean is a share of the time.
    too_hot: float | None = None
    power_capped: float | None = None
    braked: float | None = None  # by the board's own protection
    processes: tuple[GpuProcess, ...] | None = None

    @property
    def is_nearly_full(self) -> bool:
        return bool(self.memory and self.memory_total and self.memory >= _NEARLY_FULL * self.memory_total)


class ProcessLoad(Struct, frozen=True, kw_only=True):
    """The load of a process tree.

    A thread's demand is its time on a core plus its time in the run queue, so other load on the machine cannot hide it.
    """

    processes: float = 0
    cpu: float = 0  # 100 is one core
    demand: float = 0
    busiest: float = 0  # the greatest demand of one thread
    busiest_name: str = ""
    saturated_threads: float = 0
    active_threads: float = 0
    gil_bound: float = 0  # 100 if several threads of one Python process add up to one core
    cores_allowed: float | None = None
    memory: float = 0
    major_faults: float = 0
    disk_wait: float | None = None  # of the thread that waited most
    disk_read: float | None = None
    disk_written: float | None = None


class MachineReading(Struct, frozen=True, kw_only=True):
    cores: tuple[float, ...] = ()
    cpu: float | None = None  # the mean of the cores
    busiest_core: float | None = None
    disk_wait: float | None = None  # iowait, where 100 is one core's time
    disk_read: float | None = None
    disk_written: float | None = None
    memory: float | None = None
    memory_total: float | None = None
    swap_in: float | None = None
    swap_out: float | None = None


class GpuUsage(Struct, frozen=True, kw_only=True):
    """Who is on one GPU. Without a named job, its main process stands for the job."""

    # "maybe": the driver's PIDs cannot be matched with ours, and nothing rules the job out.
    job_is_here: Literal["yes", "no", "maybe"] = "no"
    has_newcomer: bool = False  # with "maybe": a process that came after our command began
    work: ProcessLoad | None = None
    competitors: str = ""  # other processes that compute on it, or draw heavily
    competitor_load: float | None = None
    competitor_memory: float | None = None
    sibling_load: float = 0  # of the other GPUs that the same processes are on
    reserved_by: str = ""  # a framework that takes nearly all the memory whatever it needs


class Sample(Struct, frozen=True, kw_only=True):
    seconds: float  # since the watch began
    span: float  # since the sample before
    machine: MachineReading
    job: ProcessLoad | None = None
    headroom: Headroom | None = None  # the tightest limit
    gpus: tuple[GpuReading, ...] = ()
    uses: tuple[GpuUsage, ...] = ()  # one for each of `gpus`
