"""From samples to verdicts."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cudafix.host.process_limits import Headroom
from cudafix.watch.samples import GpuProcess, GpuReading
from cudafix.watch.stats import RunStats
from cudafix.watch.verdicts import verdicts
from tests.support.samples import CARD, phase

RESTING = {"cpu": 20, "demand": 20, "busiest": 20, "saturated_threads": 0, "active_threads": 1}
FULL = {"load": 98}


def judged(samples, has_job=True, **options):
    stats = RunStats()
    for second, sample in enumerate(samples, 1):
        stats.add(replace(sample, seconds=second))
    return verdicts(stats, has_job=has_job, **options)


def names(samples, **options):
    return [verdict.id + ("?" if verdict.tone == "info" else "") for verdict in judged(samples, **options)]


def test_one_saturated_thread_among_eight_starves_a_1080_ti():
    (verdict,) = judged(phase())
    assert verdict.id == "input.starved" and "num_workers" in verdict.advice
    assert verdict.evidence == (
        "Over 30 s, GPU 0's load averaged 37%.",
        "The job's busiest thread, caffe in process 7, was busy 99% of the time, and its 8 active threads averaged "
        "35%. The machine's 8 cores averaged 35%.",
        "The job had no disk traffic.",
    )


CASES = {
    "a full GPU, whose feeding thread spins": (phase(gpu=FULL), ["gpu.bound"]),
    "a full GPU at its power limit": (phase(gpu=FULL | {"power_capped": 100, "clock": 1600}), ["gpu.bound"]),
    "a lowered power limit": (phase(gpu=FULL | {"power_capped": 100, "power_limit": 125}), ["gpu.power-throttling"]),
    "a power brake": (phase(gpu=FULL | {"braked": 100, "clock": 400}), ["gpu.power-throttling"]),
    "heat": (phase(gpu=FULL | {"too_hot": 100, "clock": 1200}), ["gpu.thermal-throttling"]),
    "a heat flag at full speed": (phase(gpu=FULL | {"too_hot": 100, "clock": 1900}), ["gpu.bound"]),
    "a cool laptop's heat flag": (phase(gpu=FULL | {"too_hot": 100, "clock": 1700}), ["gpu.bound"]),
    "a hot core, a little slower": (
        phase(gpu=FULL | {"too_hot": 100, "clock": 1700, "temperature": 84}),
        ["gpu.thermal-throttling"],
    ),
    "a hang in NCCL": (phase(gpu={"load": 100, "memory_load": 0, "power": 60}), ["undecided?"]),
    "arithmetic that needs no memory": (phase(gpu={"load": 100, "memory_load": 0, "power": 240}), ["gpu.bound"]),
    "a GPU starved down to 2%": (phase(gpu={"load": 2}), ["input.starved"]),
    "a desktop's 2%": (phase(gpu={"load": 2, "processes": (GpuProcess(9, draws=True),)}), ["job.not-on-gpu"]),
    "an idle card's flags and link": (
        phase(gpu={"load": 0, "too_hot": 100, "clock": 139, "link_generation": 1, "link_width": 2}, work=RESTING),
        ["undecided?"],
    ),
    "a lightly loaded link that saves power": (phase(gpu={"link_generation": 1}), ["input.starved"]),
    "one crowded lane": (phase(gpu=FULL | {"link_width": 1, "link_traffic": 800}), ["gpu.narrow-link"]),
    "half the lanes, little used": (
        phase(gpu=FULL | {"link_width": 8, "link_traffic": 90}),
        ["gpu.bound", "gpu.narrow-link?"],
    ),
    "a slow disk": (phase(work=RESTING | {"disk_wait": 80, "disk_read": 90}), ["disk.bound"]),
    "a driver's lock, which looks like a disk": (phase(work=RESTING | {"disk_wait": 80}), ["undecided?"]),
    "another program's disk traffic": (phase(host={"disk_wait": 300, "disk_read": 400}), ["input.starved"]),
    "swapping": (phase(work={"major_faults": 900}, host={"swap_in": 40, "swap_out": 40}), ["memory.swapping"]),
    "another program's swapping": (phase(gpu=FULL, host={"swap_in": 40}), ["gpu.bound"]),
    "little host memory": (
        phase(gpu=FULL, headroom=Headroom("cgroup", 300, 16384)),
        ["memory.nearly-full", "gpu.bound"],
    ),
    "a small share of two terabytes": (phase(gpu=FULL, headroom=Headroom("machine", 100_000, 2 << 20)), ["gpu.bound"]),
    "little GPU memory": (phase(gpu=FULL | {"memory": 11100}), ["gpu.memory-nearly-full", "gpu.bound"]),
    "TensorFlow's reservation": (
        phase(gpu=FULL | {"memory": 11100}, use={"reserved_by": "TensorFlow"}),
        ["gpu.bound", "gpu.memory-reserved?"],
    ),
    "a busy rival": (phase(gpu=FULL, use={"competitors": "x", "competitor_load": 60}), ["gpu.shared"]),
    "an idle rival": (phase(gpu=FULL, use={"competitors": "x", "competitor_load": 0}), ["gpu.bound", "gpu.shared?"]),
    "no GPU in use": (phase(gpu={"load": 0}, use={"job_is_here": "no"}), ["job.not-on-gpu"]),
    "a GPU opened and left idle": (phase(gpu={"load": 0}), ["job.not-on-gpu"]),
    "docker's client": (phase(gpu={"load": 0}, work=RESTING, use={"job_is_here": "no"}), ["undecided?"]),
    "a model split across GPUs": (phase(gpu={"load": 48}, use={"sibling_load": 48}), ["undecided?"]),
    "neither full nor starved": (phase(gpu={"load": 78}), ["undecided?"]),
    "a wait for the network": (phase(work=RESTING), ["undecided?"]),
    "MIG": (phase(gpu={"load": None, "memory": None}), ["undecided?"]),
    "too short": (phase(6), ["undecided?"]),
    "a long import, then work": (phase(90, gpu={"load": 0}) + phase(gpu=FULL), ["gpu.bound"]),
    "pauses between bursts": ((phase(10, gpu=FULL) + phase(20, gpu={"load": 0})) * 4, ["input.starved"]),
    "a GPU that vanishes": (phase(gpu=FULL) + phase(3, gpu={"error": "GPU is lost"}), ["gpu.lost", "gpu.bound"]),
    "one late answer": (
        phase(gpu=FULL) + phase(1, gpu={"error": "the driver gave no answer", "timed_out": True}),
        ["gpu.bound"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_on(case):
    samples, expected = CASES[case]
    assert names(samples) == expected


@pytest.mark.parametrize(
    ("work", "advice"),
    [
        ({"cpu": 200, "demand": 800, "cores_allowed": 2}, "Give the job more cores"),
        ({"cpu": 40, "demand": 160, "busiest": 45}, "Other programs take the cores"),
        ({"saturated_threads": 4}, "Add loader workers"),
        ({"busiest": 30, "gil_bound": 100}, "worker processes instead of threads"),
    ],
)
def test_the_advice_fits_the_kind_of_starvation(work, advice):
    assert advice in judged(phase(work=work, host={"cpu": 100}))[0].advice


def beside(samples, use, **gpu):
    """The same with a second GPU."""
    second = replace(CARD, index=1, **gpu)
    return [replace(s, gpus=(*s.gpus, second), uses=(*s.uses, replace(s.uses[0], **use))) for s in samples]


@pytest.mark.parametrize("own", [{}, {"job_is_here": "maybe", "has_newcomer": True}])
def test_in_a_container_a_neighbours_gpu_is_not_taken_for_the_jobs(own):
    neighbour = {"job_is_here": "maybe", "has_newcomer": False}
    (verdict,) = judged(beside(phase(gpu={"load": 0}, use=own), neighbour, load=99, memory=11200))
    assert (verdict.id, verdict.gpus) == ("job.not-on-gpu", (0,))


def test_a_rank_that_waits_for_a_starved_one_is_not_called_healthy():
    assert names(beside(phase(), {}, load=100)) == ["input.starved"]
    assert names(beside(phase(), {}, load=100), has_job=False) == ["input.starved", "gpu.bound"]


def test_a_low_power_card_at_its_own_limit_is_not_told_to_plug_in():
    t4 = {"power_capped": 100, "power": 69, "power_limit": 70, "power_limit_default": 70, "clock": 700}
    (verdict,) = judged(phase(gpu=FULL | t4))
    assert "nothing is broken" in verdict.evidence[1] and "laptop" not in verdict.advice


def test_a_slow_governor_is_a_warning_only_where_the_cpu_is_the_limit():
    assert names(phase(), power_saving="powersave") == ["input.starved", "cpu.power-saving"]
    assert names(phase(gpu=FULL), power_saving="powersave") == ["gpu.bound", "cpu.power-saving?"]


def test_a_machine_is_not_called_idle_when_its_card_cannot_tell():
    unplaced = {"job_is_here": "maybe", "work": None}
    assert names(phase(gpu={"load": 0}, use=unplaced), has_job=False) == ["gpu.idle?"]
    assert names(phase(gpu={"load": None}, use=unplaced), has_job=False) == ["undecided?"]


FIGURES = [name for name in GpuReading.__struct_fields__ if name not in ("index", "error", "processes")]


@settings(max_examples=40)
@given(st.sampled_from(list(CASES)), st.sets(st.sampled_from(FIGURES)))
def test_whatever_a_card_lacks_there_is_a_verdict_in_words(case, lacking):
    blank = dict.fromkeys(lacking)
    found = judged([replace(sample, gpus=(replace(sample.gpus[0], **blank),)) for sample in CASES[case][0][:30]])
    assert found and not re.search("None(?! of)", str(found))
    assert all(verdict.advice for verdict in found if verdict.tone != "info")
