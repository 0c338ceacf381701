"""Write each verdict: its summary, the figures behind it, and the next thing to try."""

from typing import Literal, NamedTuple

from cudafix.host.process_limits import Headroom
from cudafix.model.wording import count
from cudafix.watch import causes
from cudafix.watch.causes import Averages
from cudafix.watch.samples import GpuReading, GpuUsage, MachineReading, ProcessLoad, Sample
from cudafix.watch.trees import SATURATED
from cudafix.watch.units import duration, figure, link, percent, rate, size

_PARALLEL_INPUT = (
    "Prepare the input in parallel: num_workers and pin_memory in a PyTorch DataLoader, num_parallel_calls and "
    "prefetch in tf.data, workers and use_multiprocessing in Keras (on a PyDataset; before Keras 3, in fit), an LMDB "
    "of resized images for Caffe. If the input is not the work, the kernels are too small: raise the batch size. "
    "`py-spy top` shows where a Python thread spends its time."
)
_LESS_CPU_WORK = "Do less on the CPU for each sample: decode and resize ahead of time, or on the GPU."
_MORE_CORES = f"Give the job more cores; more workers alone will not help. {_LESS_CPU_WORK}"


class Verdict(NamedTuple):
    id: str
    tone: Literal["error", "warning", "good", "info"]
    summary: str
    evidence: tuple[str, ...]
    advice: str
    gpus: tuple[int, ...] = ()


def cpu_figures(work: ProcessLoad | None, machine: MachineReading) -> str:
    cores = f"The machine's {count(len(machine.cores), 'core')} averaged {percent(machine.cpu)}"
    if not work:
        return f"{cores}, and the busiest {percent(machine.busiest_core)}."
    job = f"The job's busiest thread, {work.busiest_name}, was busy {percent(work.busiest)} of the time"
    threads = round(work.active_threads)
    if threads > 1:
        job += f", and its {threads} active threads averaged {percent(work.demand / threads)}"
    return f"{job}. {cores}."


def disk_figures(work: ProcessLoad | None, machine: MachineReading) -> str:
    source: ProcessLoad | MachineReading = machine
    who = "The machine"
    if work and work.disk_read is not None:
        source, who = work, "The job"
    if source.disk_read is None:
        return "Disk traffic is unknown."
    if source.disk_read + (source.disk_written or 0) < 0.05:
        return f"{who} had no disk traffic."
    return f"{who} read {rate(source.disk_read)} from disk and wrote {rate(source.disk_written)}."


def starved(averages: Averages) -> Verdict:
    work, machine = averages.work, averages.machine
    details, advice = _why_job_starves(work, machine) if work else _why_machine_starves(machine)
    evidence = (cpu_figures(work, machine), disk_figures(work, machine), *details)
    return Verdict("input.starved", "warning", "The GPU is starved by the input pipeline", evidence, advice)


def _why_job_starves(work: ProcessLoad, machine: MachineReading) -> tuple[list[str], str]:
    """Return further evidence, and the advice that fits it."""
    evidence = []
    is_queued = causes.waits_for_a_core(work)
    if is_queued:
        queued = percent(100 - 100 * work.cpu / work.demand)
        evidence.append(f"The job's threads waited for a core {queued} of their busy time.")
    advice = _PARALLEL_INPUT
    if causes.fills_its_cores(work):
        evidence.append(f"The job filled all the cores that it may use ({work.cores_allowed:.3g}).")
        advice = _MORE_CORES
    elif work.saturated_threads >= 1.5:
        evidence.append(f"{work.saturated_threads:.0f} threads were saturated.")
        advice = f"Add loader workers while there are idle cores. {_LESS_CPU_WORK}"
    elif is_queued and _all_cores_are_busy(machine):
        advice = (
            "Other programs take the cores: `top` shows which. Stop them, or move the job. "
            f"The rest applies if it is still starved then. {_PARALLEL_INPUT}"
        )
    elif work.busiest < SATURATED and causes.is_gil_bound(work):
        evidence.append("The threads of one Python process added up to one core, as when they contend for the GIL.")
        advice = "Load the input in worker processes instead of threads."
    return evidence, advice


def _why_machine_starves(machine: MachineReading) -> tuple[list[str], str]:
    """Return further evidence and advice, when only the whole machine's figures are known."""
    caveat = "These are the machine's figures, so the busy core may be another program's; --pid settles it."
    if _all_cores_are_busy(machine):
        return ["No core was idle.", caveat], _MORE_CORES
    return [caveat], _PARALLEL_INPUT


def _all_cores_are_busy(machine: MachineReading) -> bool:
    return (machine.cpu or 0) >= 90


def disk_bound(averages: Averages) -> Verdict:
    work, machine = averages.work, averages.machine
    if work:
        waiting = f"A thread of the job waited for the disk {percent(work.disk_wait)} of the time."
    else:
        waiting = f"The machine waited for its disks for {percent(machine.disk_wait)} of one core's time."
    source = work or machine
    if (source.disk_written or 0) > (source.disk_read or 0):
        advice = "Write less often, in the background, or to a faster disk: checkpoints and logs are the usual cause."
    else:
        advice = "Copy the data to a local SSD, pack small files into large shards, or read with more workers."
    evidence = (waiting, disk_figures(work, machine))
    return Verdict("disk.bound", "warning", "The GPU waits for the disk", evidence, advice)


def swapping(machine: MachineReading) -> Verdict:
    evidence = f"{rate(machine.swap_in)} came in from swap, and {rate(machine.swap_out)} went out."
    advice = "Use fewer loader workers or less prefetching, and stream the data set instead of holding it in memory."
    return Verdict("memory.swapping", "warning", "The host is swapping", (evidence,), advice)


def limit_of(headroom: Headroom) -> tuple[str, str]:
    """Return the words that follow a limit's size, and the way to get more."""
    return {
        "machine": ("that the machine has", "close other programs"),
        "cgroup": ("that its container or batch job is allowed", "raise the limit (docker --memory, Slurm --mem)"),
        "ulimit": ("of address space that `ulimit -v` allows", "raise `ulimit -v`"),
    }[headroom.kind]


def short_of_memory(headroom: Headroom, sample: Sample) -> Verdict:
    limit, remedy = limit_of(headroom)
    evidence = [
        f"After {duration(sample.seconds)}, {size(headroom.left)} was left of the {size(headroom.limit)} {limit}."
    ]
    if sample.job:
        evidence.append(
            f"The job then held {size(sample.job.memory)} in "
            f"{count(round(sample.job.processes), 'process', 'processes')}."
        )
    advice = f"Use fewer loader workers, look for a list or a cache that grows with each step, or {remedy}."
    return Verdict("memory.nearly-full", "warning", "Host memory came close to running out", tuple(evidence), advice)


def gpu_memory_full(gpu: GpuReading, use: GpuUsage) -> Verdict:
    evidence = [f"At its fullest, {size(gpu.memory)} of {size(gpu.memory_total)} was taken."]
    if use.competitor_memory:
        evidence.append(f"Of that, {size(use.competitor_memory)} was held by {use.competitors}.")
    elif use.reserved_by:
        evidence.append(f"{use.reserved_by} reserves most of the memory at the start, whatever it needs.")
        advice = "To see the real need, set TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false."
        return Verdict("gpu.memory-reserved", "info", "The GPU's memory is reserved", tuple(evidence), advice)
    evidence.append("Frameworks keep freed memory for reuse, so part of it may be free to the job.")
    advice = "If the job runs out, lower the batch size, or use mixed precision or gradient checkpointing."
    return Verdict("gpu.memory-nearly-full", "warning", "The GPU's memory is nearly full", tuple(evidence), advice)


def _clocks(gpu: GpuReading) -> str:
    return f"The clock averaged {figure(gpu.clock, ' MHz')}, and its highest is {figure(gpu.clock_max, ' MHz')}."


def hot(averages: Averages) -> Verdict:
    gpu = averages.gpu
    evidence = (
        f"The driver gave heat as the reason; the temperature was {figure(gpu.temperature, ' C')}.",
        _clocks(gpu),
    )
    advice = "Check the fans, dust and airflow, and the gap to the next card. A passive card needs a server's fans."
    return Verdict("gpu.thermal-throttling", "warning", "The GPU slows itself down to stay cool", evidence, advice)


def power_limited(averages: Averages) -> Verdict:
    gpu = averages.gpu
    cause = f"It drew {figure(gpu.power, ' W')} against a limit of {figure(gpu.power_limit, ' W')}."
    advice = (
        "Plug a laptop in and choose its performance mode. `nvidia-smi -q -d POWER` shows how far the limit can go."
    )
    if causes.is_power_braked(gpu):
        cause = "The board's own protection cut the clock, which a weak power supply or overheating sets off."
        advice = "Check the power supply, that each power socket has a cable of its own, and the cooling."
    elif causes.limit_is_lowered(gpu):
        default = figure(gpu.power_limit_default)
        cause += f" The card's default is {default} W."
        advice = f"Unless it was lowered on purpose: `sudo nvidia-smi -i {gpu.index} -pl {default}`. Plug a laptop in."
    elif gpu.power and gpu.power_limit_default and gpu.power >= 0.85 * gpu.power_limit_default:
        cause += " That is the card's own limit, so nothing is broken."
        advice = "Low-power cards such as the T4 and the L4 run so. Mixed precision does more with each watt."
    return Verdict("gpu.power-throttling", "warning", "The GPU is held back by power", (cause, _clocks(gpu)), advice)


def narrow_link(averages: Averages) -> Verdict:
    gpu = averages.gpu
    used = causes.link_use(gpu)
    now = link(gpu.link_generation, gpu.link_width)
    best = link(gpu.link_generation_max, gpu.link_width_max)
    traffic = "The card does not report its traffic, so whether that matters is unknown."
    if used is not None:
        traffic = f"It carried {rate(gpu.link_traffic)}, which is {percent(used)} of what it can."
    evidence = (f"Under load the link was {now}, and its best is {best}.", traffic)
    advice = "Move the card to a slot with all its lanes, without a riser; or copy less, as with uint8 images."
    # Half the lanes is how many boards and laptops are wired.
    is_severe = (gpu.link_width or 0) * 4 <= (gpu.link_width_max or 0) or gpu.link_generation == 1
    matters = is_severe if used is None else used >= 50
    if matters:
        return Verdict("gpu.narrow-link", "warning", "The GPU's PCIe link is narrow", evidence, advice)
    return Verdict(
        "gpu.narrow-link", "info", "The GPU's PCIe link is narrow, with no sign that it matters", evidence, ""
    )


def shared(averages: Averages) -> Verdict:
    use = averages.use
    load = "The driver does not say whose the load is."
    if use.competitor_load is not None:
        load = f"That share of the load was {percent(use.competitor_load)}."
    evidence = (f"Also on it: {use.competitors}, with {size(use.competitor_memory)} of its memory. {load}",)
    if use.competitor_load is not None and use.competitor_load < causes.COMPETING:
        return Verdict("gpu.shared", "info", "Another process is on the GPU, but does little", evidence, "")
    advice = "Choose a free GPU with CUDA_VISIBLE_DEVICES, or wait for the other job to end."
    return Verdict("gpu.shared", "warning", "Another process is on the GPU", evidence, advice)


def not_on_gpu(work: ProcessLoad | None, machine: MachineReading, has_opened_it: bool) -> Verdict:
    advice = "If it was past its start: see that the model and the tensors are moved to the GPU"
    if has_opened_it:
        summary = "The job has opened the GPU, but computes on the CPU"
        return Verdict("job.not-on-gpu", "warning", summary, (cpu_figures(work, machine),), f"{advice}.")
    evidence = ("None of its processes was on a GPU in any sample.", cpu_figures(work, machine))
    advice += ", and run `cudafix verify` in its environment, since frameworks fall back to the CPU quietly."
    return Verdict("job.not-on-gpu", "warning", "The job is not on the GPU at all", evidence, advice)


def healthy(averages: Averages) -> Verdict:
    gpu = averages.gpu
    evidence = []
    if gpu.too_hot is None:
        evidence.append("The card does not report throttling.")
    elif causes.is_at_power_limit(gpu):
        evidence.append("It ran at its power limit, as a fully loaded card does.")
    evidence.append("Load is the time in which any kernel ran. It does not say how well the kernels fill the GPU.")
    advice = "The host is not the limit. For more speed: mixed precision, a larger batch, or a profiler such as nsys."
    return Verdict("gpu.bound", "good", "The job is GPU-bound and healthy", tuple(evidence), advice)


def spinning(averages: Averages) -> Verdict:
    power = f"{figure(averages.gpu.power)} of {figure(averages.gpu.power_limit, ' W')}"
    return undecided(
        f"Yet its memory was idle, and it drew {power}. A kernel that only waits, as NCCL's do, looks like that.",
        advice="If the job makes no progress, run `py-spy dump` on each of its processes, and set NCCL_DEBUG=INFO.",
    )


def slow_governor(setting: str, matters: bool) -> Verdict:
    advice = "`sudo cpupower frequency-set -g performance`, or the desktop's performance mode."
    tone: Literal["warning", "info"] = "warning" if matters else "info"
    return Verdict("cpu.power-saving", tone, "The CPU is set to save power", (f"On every core, {setting}.",), advice)


def lost(seconds: float, reason: str, has_answered: bool) -> Verdict:
    summary = "The GPU stopped answering" if has_answered else "The GPU does not answer"
    advice = "Run `cudafix check`, which reads the driver's messages in the kernel's log."
    return Verdict("gpu.lost", "error", summary, (f"From {duration(seconds)} on: {reason}.",), advice)


def undecided(*evidence: str, advice: str) -> Verdict:
    return Verdict("undecided", "info", "The samples cannot tell what the bottleneck is", evidence, advice)
