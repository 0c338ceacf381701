"""Choose the verdicts on a whole run from its statistics."""

from collections.abc import Callable, Iterator

from cudafix.watch import causes, explanations
from cudafix.watch.causes import Averages, Cause, Condition
from cudafix.watch.ending import Ending, memory_verdict
from cudafix.watch.explanations import Verdict
from cudafix.watch.samples import MachineReading
from cudafix.watch.stats import FEWEST_SAMPLES, GpuStats, RunStats, Tally
from cudafix.watch.units import duration, percent, size

# Shares of the time that was judged.
_NOTABLE_SHARE = 0.3
_MOST_OF_THE_TIME = 0.8


def _unused_gpu(averages: Averages) -> Verdict:
    if causes.barely_works(averages):
        return explanations.starved(averages)
    return explanations.not_on_gpu(averages.work, averages.machine, has_opened_it=True)


_BOTTLENECKS: dict[Cause, Callable[[Averages], Verdict]] = {
    Cause.COMPETITOR: explanations.shared,
    Cause.LINK: explanations.narrow_link,
    Cause.SWAP: lambda averages: explanations.swapping(averages.machine),
    Cause.DISK: explanations.disk_bound,
    Cause.CPU: explanations.starved,
    Cause.UNUSED: _unused_gpu,
}
_CONDITIONS: dict[Condition, Callable[[Averages], Verdict]] = {
    Condition.HOT: explanations.hot,
    Condition.POWER: explanations.power_limited,
    Condition.NARROW_LINK: explanations.narrow_link,
    Condition.SHARED: explanations.shared,
}
# When one GPU has one of these, the job's other GPUs wait for it inside a kernel, which counts as load.
_SLOW_EVERY_GPU = ("input.starved", "disk.bound", "memory.swapping")
_NO_LOAD = "The card does not report its load, as in MIG mode or on a Jetson."
_WATCH_LONGER = "Watch for longer, or lower --interval."
_PROFILE = "Look at the charts for phases (--html), and profile a few steps with py-spy or the framework's profiler."


def verdicts(
    stats: RunStats, *, has_job: bool, gpu_problem: str = "", power_saving: str = "", ending: Ending | None = None
) -> list[Verdict]:
    """Return the verdicts on a run, the most important first."""
    stats.finish()
    candidates = _candidate_gpus(stats) if has_job else list(stats.cards)
    judged = _gpus_to_judge(stats, candidates, has_job)
    found = []
    for index, card in stats.cards.items():
        about_gpu = _judge_gpu(index, card) if index in judged else []
        about_gpu += _incidents(card, job_may_use_it=index in candidates)
        found += [verdict._replace(gpus=(index,)) for verdict in about_gpu]
    ids = {verdict.id for verdict in found}
    if has_job and ids.intersection(_SLOW_EVERY_GPU):
        found = [verdict for verdict in found if verdict.id != "gpu.bound"]
    out_of_memory = memory_verdict(stats, ending) if ending else None
    if out_of_memory:
        found.append(out_of_memory)
    elif not judged:
        found.append(_after_the_end(_why_no_gpu_was_judged(stats, has_job, gpu_problem), stats, ending))
    found += _host_memory_verdicts(stats, has_run_out=out_of_memory is not None)
    if power_saving:
        found.append(explanations.slow_governor(power_saving, matters="input.starved" in ids))
    return sorted(_merged(found), key=_rank)


def _after_the_end(verdict: Verdict, stats: RunStats, ending: Ending | None) -> Verdict:
    """Reword the advice to watch for longer, which cannot be done with a job that has failed."""
    if verdict.advice != _WATCH_LONGER or not ending or not ending.status:
        return verdict
    evidence = verdict.evidence
    if stats.peak_memory:
        evidence += (f"The job's host memory peaked at {size(max(stats.peak_memory, ending.largest_process))}.",)
    return verdict._replace(evidence=evidence, advice="Give the job's output to `cudafix explain`.")


def _candidate_gpus(stats: RunStats) -> list[int]:
    """Return the GPUs that the job may have used.

    In a container, other people's GPUs may be visible, and their load must not be taken for the job's.
    """
    listing_the_job = [index for index, card in stats.cards.items() if card.listed_the_job]
    with_newcomer = [index for index, card in stats.cards.items() if card.had_newcomer]
    return listing_the_job or with_newcomer or list(stats.cards)


def _gpus_to_judge(stats: RunStats, candidates: list[int], has_job: bool) -> list[int]:
    """Return the job's GPUs that have enough samples for a verdict."""
    # A framework opens every GPU that it sees, so an idle one beside a working one is no fault.
    used = [index for index in candidates if stats.cards[index].was_active]
    if not used:
        used = [index for index in candidates if has_job or stats.cards[index].listed_the_job]
    return [index for index in used if stats.cards[index].whole.samples >= FEWEST_SAMPLES]


def _rank(verdict: Verdict) -> int:
    order = ("error", "warning", "good", "undecided", "info")
    return order.index("undecided" if verdict.id == "undecided" else verdict.tone)


def _merged(found: list[Verdict]) -> list[Verdict]:
    """Merge the verdicts that several GPUs share into one, with the first GPU's figures."""
    merged: dict[tuple[str, str], Verdict] = {}
    for verdict in found:
        key = verdict.id, verdict.summary
        first = merged.get(key, verdict)
        merged[key] = first._replace(gpus=tuple(dict.fromkeys(first.gpus + verdict.gpus)))
    return list(merged.values())


def _incidents(card: GpuStats, job_may_use_it: bool) -> Iterator[Verdict]:
    """Report a lost GPU and full GPU memory. These count however short the run was, since they are what ends one."""
    failure = card.failure
    # One late answer only means a busy driver.
    if failure and (card.failed_samples > 1 or not failure.timed_out):
        yield explanations.lost(failure.seconds, failure.reason, card.has_answered)
    if card.fullest and job_may_use_it and card.was_used:
        gpu, use = card.fullest
        if gpu.is_nearly_full:
            yield explanations.gpu_memory_full(gpu, use)


def _judge_gpu(index: int, card: GpuStats) -> list[Verdict]:
    """Return a GPU's bottlenecks and conditions. If none is a warning, a verdict on the whole run comes first."""
    found: dict[str, Verdict] = {}
    longest_first = sorted(card.by_cause.items(), key=lambda pair: -pair[1].seconds)
    for cause, tally in longest_first:
        if cause in _BOTTLENECKS and card.share(tally) >= _NOTABLE_SHARE:
            verdict = _BOTTLENECKS[cause](tally.mean)
            found[verdict.id] = _with_load(verdict, index, card, tally, is_first=not found)
    for condition, tally in card.by_condition.items():
        if card.share(tally) >= _NOTABLE_SHARE:
            verdict = _CONDITIONS[condition](tally.mean)
            found.setdefault(verdict.id, _with_load(verdict, index, card, tally, is_first=not found))
    if any(verdict.tone == "warning" for verdict in found.values()):
        return list(found.values())
    overall, tally = _overall_verdict(card)
    return [_with_load(overall, index, card, tally, is_first=not found), *found.values()]


def _overall_verdict(card: GpuStats) -> tuple[Verdict, Tally]:
    """Return the verdict on a GPU with no bottleneck, and the samples that it rests on."""
    spinning = card.by_cause.get(Cause.SPINNING)
    if spinning and card.share(spinning) >= _NOTABLE_SHARE:
        return explanations.spinning(spinning.mean), spinning
    if card.share(card.by_cause.get(Cause.GPU)) >= _MOST_OF_THE_TIME:
        return explanations.healthy(card.whole.mean), card.whole
    gpus_alternate = card.share(card.by_cause.get(Cause.SIBLINGS)) >= _NOTABLE_SHARE
    return _undecided(card.whole.mean, gpus_alternate), card.whole


def _with_load(verdict: Verdict, index: int, card: GpuStats, tally: Tally, *, is_first: bool) -> Verdict:
    """Add to a verdict's evidence how long it held, the GPU's load in that time, and any caveats."""
    share = card.share(tally)
    if share > 0.99:
        period = f"Over {duration(card.whole.seconds)}"
    else:
        period = f"For {percent(100 * share)} of {duration(card.whole.seconds)}"
    load = tally.mean.gpu.load
    averaged = "was unknown" if load is None else f"averaged {percent(load)}"
    evidence = [f"{period}, GPU {index}'s load {averaged}.", *verdict.evidence]
    if not card.listed_the_job:
        evidence.append("The driver does not say here which process is on the GPU, so the load may be another's.")
    if card.left_out and is_first:
        evidence.append(f"Left out: {duration(card.left_out)} with an idle GPU at the start or the end.")
    return verdict._replace(evidence=tuple(evidence))


def _undecided(averages: Averages, gpus_alternate: bool) -> Verdict:
    gpu, _, work, machine = averages
    if gpu.load is None:
        reason = _NO_LOAD
    elif gpus_alternate:
        reason = "The job's GPUs together add up to a full one. They may take turns, as with a model split across them."
    elif gpu.load > causes.STARVED:
        reason = "That is neither full nor clearly starved."
    else:
        reason = "No one cause held for long. The job may wait for the network, a lock or another process."
    return explanations.undecided(
        reason, explanations.cpu_figures(work, machine), explanations.disk_figures(work, machine), advice=_PROFILE
    )


def _why_no_gpu_was_judged(stats: RunStats, has_job: bool, gpu_problem: str) -> Verdict:
    machine = stats.machine.value
    cards = stats.cards.values()
    if gpu_problem or (stats.samples and not any(card.has_answered for card in cards)):
        detail = f": {gpu_problem}" if gpu_problem else ""
        reason = f"NVML, the driver's management library, gives no readings{detail}."
        return explanations.undecided(reason, *_host_figures(stats), advice="`cudafix check` finds out why.")
    if not machine or stats.samples < FEWEST_SAMPLES:
        reason = f"A verdict needs {FEWEST_SAMPLES} samples, and there were {stats.samples}."
        return explanations.undecided(reason, advice=_WATCH_LONGER)
    if any(card.was_used for card in cards) or (has_job and stats.may_have_used_gpu):
        reason = "The GPU was in use for too few of the samples."
        return explanations.undecided(reason, *_host_figures(stats), advice=_WATCH_LONGER)
    if has_job:
        return _job_on_no_gpu(stats, machine)
    return _nothing_on_a_gpu(stats)


def _job_on_no_gpu(stats: RunStats, machine: MachineReading) -> Verdict:
    if any(card.failure for card in stats.cards.values()):
        reason = "The job was on none of the GPUs that answered."
        return explanations.undecided(reason, *_host_figures(stats), advice=_WATCH_LONGER)
    work = stats.job.value
    if work and work.demand >= 30:
        return explanations.not_on_gpu(work, machine, has_opened_it=False)
    return explanations.undecided(
        "The job was on no GPU, and did little on the CPU. It may hand its work on, as docker and srun do.",
        *_host_figures(stats),
        advice="Give --pid the process that does the work, or watch the whole machine.",
    )


def _nothing_on_a_gpu(stats: RunStats) -> Verdict:
    host = _host_figures(stats)
    if any(card.whole.samples and card.whole.mean.gpu.load is None for card in stats.cards.values()):
        return explanations.undecided(_NO_LOAD, *host, advice="Use `dcgmi dmon` for MIG, or `tegrastats` on a Jetson.")
    return Verdict("gpu.idle", "info", "Nothing computed on a GPU", host, "Start the job, or name it with --pid.")


def _host_figures(stats: RunStats) -> tuple[str, ...]:
    work, machine = stats.job.value, stats.machine.value
    if not machine:
        return ()
    return explanations.cpu_figures(work, machine), explanations.disk_figures(work, machine)


def _host_memory_verdicts(stats: RunStats, has_run_out: bool) -> Iterator[Verdict]:
    lasted = stats.samples >= FEWEST_SAMPLES and stats.swapping_seconds >= _NOTABLE_SHARE * stats.seconds
    machine = stats.swapping.value
    if lasted and machine:
        yield explanations.swapping(machine)
    if stats.tightest and causes.is_nearly_exhausted(stats.tightest[0]) and not has_run_out:
        yield explanations.short_of_memory(*stats.tightest)
