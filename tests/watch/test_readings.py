"""NVML through the real nvidia-ml-py, and the host through its real /proc."""

import os
import subprocess
from contextlib import closing

import pytest

from cudafix.host import procfs
from cudafix.host.process_limits import Limits
from cudafix.watch import gpus
from cudafix.watch.gpus import GpuReader
from cudafix.watch.machine import power_saving
from cudafix.watch.sampler import Sampler
from cudafix.watch.samples import GpuProcess, GpuReading


@pytest.fixture
def reader(nvml):
    with closing(GpuReader()) as opened:
        yield opened


@pytest.fixture
def job():
    """A shell and its two children."""
    with subprocess.Popen(["sh", "-c", "exec 3<&0; cat <&3 & cat <&3 & echo; wait"], stdin=-1, stdout=-1) as shell:
        shell.stdout.readline()
        yield shell


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name.replace("__", ".")).write_text(f"{text}\n")


def test_the_drivers_reserve_is_not_counted_as_used(nvml, reader):
    nvml.set({"memory": 4200, "reserved": 200})
    assert reader.read()[0].memory == 4000


def test_a_card_is_read_in_our_units_and_what_it_lacks_is_unknown(nvml, reader):
    nvml.set({"load": 38, "milliwatts": 101500, "reasons": 0x48, "computing": "7:900:30 8:50:0", "drawing": "9:20:0"})
    (gpu,) = reader.read()
    assert (gpu.load, gpu.memory, gpu.power, gpu.too_hot, gpu.braked) == (38, 4200, 101.5, 100, 0)
    assert gpu.memory_load == 20
    assert set(gpu.processes) == {GpuProcess(7, 900, 30), GpuProcess(8, 50, 0), GpuProcess(9, 20, 0, draws=True)}

    nvml.set({"milliwatts": None, "temperature": None, "reasons": None, "width": None, "computing": None})
    (gpu,) = reader.read()
    assert (gpu.power, gpu.temperature, gpu.too_hot, gpu.link_width, gpu.processes) == (None,) * 5

    nvml.set({"load": None, "memory_total": None})  # MIG, to a plain user
    assert (reader.read()[0].load, reader.read()[0].error) == (None, "")

    nvml.set({"computing": "7:-1:0 8:-1:0", "drawing": "8:-1:0"})  # Windows
    assert {(p.pid, p.memory, p.draws) for p in reader.read()[0].processes} == {(7, None, False), (8, None, True)}


def test_traffic_is_read_on_a_narrow_link_but_a_link_in_name_only_is_unknown(nvml):
    narrow = {"width": 1, "kib_per_second": 2048}
    nvml.set(narrow, narrow | {"c2c": 1}, narrow | {"memory_total": None})
    with closing(GpuReader()) as reader:
        assert [(gpu.link_width, gpu.link_traffic) for gpu in reader.read()] == [(1, 2), (None, None), (None, None)]


def test_a_lost_card_does_not_hide_the_other(nvml):
    nvml.set({"fault": 15}, {"load": 90})
    with closing(GpuReader()) as reader:
        assert [(gpu.error, gpu.load) for gpu in reader.read()] == [("GPU is lost", None), ("", 90)]


@pytest.mark.parametrize(("fault", "words"), [("crash", "crashed (Aborted)"), ("hang", "gave no answer")])
def test_a_library_that_crashes_or_hangs_does_not_take_us_along(nvml, reader, monkeypatch, fault, words):
    if fault == "hang":
        monkeypatch.setattr(gpus, "ANSWER_SECONDS", 0.05)
    nvml.set({"fault": fault})
    for _ in range(3):
        (gpu,) = reader.read()
        assert words in gpu.error
        assert gpu.timed_out == (fault == "hang")


@pytest.mark.parametrize("is_linux", [True, False])
def test_a_tree_is_followed_until_it_ends_with_and_without_proc(job, monkeypatch, is_linux):
    monkeypatch.setattr(procfs, "IS_LINUX", is_linux)
    sampler = Sampler(job.pid)
    sample = sampler.take(1, [])
    assert sample.job.processes == 3 and sample.job.memory > 0 and len(sample.machine.cores) == os.cpu_count()
    assert (sample.job.disk_wait is None, sample.machine.disk_wait is None) == (not is_linux, not is_linux)
    job.communicate()
    assert sampler.take(2, []).job is None and not sampler.job_runs


def test_without_proc_a_process_that_cannot_be_named_is_still_followed(job, monkeypatch):
    monkeypatch.setattr(procfs, "IS_LINUX", False)
    monkeypatch.setattr("psutil.Process.name", lambda _: os.stat(""))
    assert Sampler(job.pid).take(1, []).job.processes == 3


def test_only_a_process_that_computes_on_the_jobs_own_slice_is_a_competitor(job, monkeypatch):
    monkeypatch.setattr("cudafix.watch.sampler.shares_the_drivers_pids", lambda: True)

    def use(*processes):
        return Sampler(job.pid).take(1, [GpuReading(index=0, load=50, processes=processes)]).uses[0]

    assert "(process 1)" in use(GpuProcess(job.pid), GpuProcess(1)).competitors
    assert not use(GpuProcess(job.pid), GpuProcess(1, draws=True)).competitors
    assert use(GpuProcess(job.pid), GpuProcess(1, load=80, draws=True)).competitor_load == 80, "a game"
    assert not use(GpuProcess(job.pid, instance=1), GpuProcess(1, instance=2)).competitors
    assert use(GpuProcess(1)).job_is_here == "no"


def test_in_a_container_the_job_is_where_a_process_appears_after_it_starts(job, monkeypatch):
    monkeypatch.setattr("cudafix.watch.sampler.shares_the_drivers_pids", lambda: False)
    monkeypatch.setattr("cudafix.watch.processes.Process.may_have_opened_gpu", lambda _: True)
    neighbours = GpuReading(index=0, load=99, processes=(GpuProcess(1 << 23),))
    sampler = Sampler(job.pid, earlier=[neighbours, GpuReading(index=1, processes=())])
    theirs, ours = sampler.take(1, [neighbours, GpuReading(index=1, load=30, processes=(GpuProcess(1 << 24),))]).uses
    assert (theirs.has_newcomer, ours.has_newcomer, ours.sibling_load) == (False, True, 0)


def test_a_containers_limits_are_read_and_its_cached_files_count_as_free(tmp_path, monkeypatch):
    monkeypatch.setattr(procfs, "proc", lambda path: f"{tmp_path}/{path}")
    write(tmp_path / "7", cgroup="0::/job/step")
    write(tmp_path / "fs/cgroup/job/step", memory__max="max", cpu__max="max 100000")
    write(
        tmp_path / "fs/cgroup/job",
        memory__max=1000 << 20,
        memory__current=990 << 20,
        memory__stat=f"anon 1\ninactive_file {300 << 20}",
        cpu__max="250000 100000",
    )
    limits = Limits(7, str(tmp_path))
    assert [(headroom.left, headroom.limit) for headroom in limits.headrooms()] == [(310, 1000)] and limits.cores(
        64
    ) == 2.5


@pytest.mark.parametrize(
    ("driver", "governor", "preference", "is_slow"),
    [
        ("acpi-cpufreq", "powersave", "", True),
        ("acpi-cpufreq", "ondemand", "", False),
        ("intel_pstate", "powersave", "balance_performance", False),
        ("intel_pstate", "powersave", "power", True),
    ],
)
def test_powersave_is_slow_only_under_some_drivers(tmp_path, driver, governor, preference, is_slow):
    policy = tmp_path / "devices/system/cpu/cpufreq/policy0"
    write(policy, scaling_driver=driver, scaling_governor=governor, energy_performance_preference=preference)
    assert bool(power_saving(str(tmp_path))) == is_slow
