"""Verdicts on real host workloads, beside a stand-in NVML that the real nvidia-ml-py drives."""

import csv
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from cudafix.watch.sampler import shares_the_drivers_pids
from tests.support import workloads
from tests.support.commands import COMMAND, cudafix_child

SECONDS = 8


def workload(name, *arguments, seconds=SECONDS):
    return [sys.executable, workloads.__file__, name, str(seconds), *map(str, arguments)]


def watch(*words, interval=0.4):
    result = cudafix_child("watch", "--json", "--interval", interval, *words)
    assert result.status == 0, result.words
    return {verdict["id"]: verdict for verdict in result.json["verdicts"] if verdict["id"] != "cpu.power-saving"}


def median(log, column):
    return statistics.median(float(row[column]) for row in csv.DictReader(log.read_text().splitlines()))


def test_a_single_threaded_loader_starves_the_gpu(nvml):
    assert list(watch("--", *workload("loader"))) == ["input.starved"]


def test_a_1080_ti_at_35_to_40_with_one_of_eight_threads_saturated(nvml):
    with subprocess.Popen(workload("eight_threads", seconds=120)) as job:
        while f"computing {job.pid}" not in nvml.state.read_text() and job.poll() is None:
            time.sleep(0.1)
        found = watch("--pid", job.pid, "--duration", 12, interval=1)
        job.kill()
    assert list(found) == ["input.starved"]
    evidence = " ".join(found["input.starved"]["evidence"])
    load, busiest, threads, mean = map(
        int, re.search(r"averaged (\d+)%.* busy (\d+)%.* (\d+) active threads averaged (\d+)%", evidence).groups()
    )
    assert 35 <= load <= 40 and busiest >= 85 and threads in (7, 8) and 30 <= mean <= 42, evidence
    assert "The job had no disk traffic." in evidence


def test_threads_that_share_pythons_lock_starve_it_too(nvml):
    assert list(watch("--", *workload("python_threads"))) == ["input.starved"]


def test_the_same_loader_beside_a_full_gpu_is_healthy(nvml):
    nvml.set({"load": "96-100"})
    assert list(watch("--", *workload("loader"))) == ["gpu.bound"]


def test_a_job_that_only_waits_is_not_decided(nvml):
    assert list(watch("--", *workload("sleeper"))) == ["undecided"]


def test_a_job_that_never_opens_the_gpu(nvml, monkeypatch):
    nvml.set({"load": 0})
    monkeypatch.setenv("STAYS_ON_THE_CPU", "1")
    assert list(watch("--", *workload("loader"))) == ["job.not-on-gpu"]


def test_a_running_job_is_found_by_its_number_and_from_the_gpu(nvml):
    if not shares_the_drivers_pids():
        pytest.skip("in a container, a GPU's processes are not followed")
    with subprocess.Popen(workload("loader", seconds=60)) as job:
        for words in (["--pid", job.pid], []):
            assert f"in process {job.pid}" in watch("--duration", 6, *words)["input.starved"]["evidence"][1]
        nvml.set({"load": 99, "computing": f"{job.pid}:4000:30 {os.getpid()}:2000:65"})
        assert f"process {os.getpid()}" in watch("--duration", 6, "--pid", job.pid)["gpu.shared"]["evidence"][1]
        job.kill()


def test_a_disk_reader_is_disk_bound(nvml):
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as data:  # /tmp may be in memory
        data.write(os.urandom(128 << 20))
        os.fsync(data.fileno())
        assert list(watch("--", *workload("reader", data.name))) == ["disk.bound"]


def test_a_hog_near_its_ulimit_whose_forked_workers_are_not_counted_twice(nvml, tmp_path):
    found = watch("--csv", tmp_path / "log", "--", *workload("hog", 1024, seconds=20))
    assert "ulimit -v" in found["memory.nearly-full"]["evidence"][0]
    assert 850 < median(tmp_path / "log", "job_memory_mib") < 1300


def test_a_hog_near_its_cgroups_limit(nvml):
    own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not own or os.geteuid():
        pytest.skip("needs root and version 1 of cgroups")
    group = Path(f"/sys/fs/cgroup/memory{own[1]}/cudafix-test-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(970 << 20))
        found = watch("--", "sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh", *workload("hog", seconds=15))
    finally:
        group.rmdir()
    assert "of the 970 MiB that its container" in found["memory.nearly-full"]["evidence"][0]


def test_nvidias_stub_and_its_banner(lab_part, tmp_path, monkeypatch):
    (tmp_path / "libnvidia-ml.so.1").symlink_to(lab_part("stubs") / "lib/stubs/libnvidia-ml.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "Driver Not Loaded" in watch("--duration", 0.4)["undecided"]["evidence"][0]


def test_debians_nvml_with_no_gpu(lab_part, sandbox):
    (library,) = lab_part("debian-driver").glob("files/**/libnvidia-ml.so.*.*")
    sandbox.sh(f"mkdir /opt/driver; ln -s {library} /opt/driver/libnvidia-ml.so.1")
    result = sandbox.cudafix("watch", "--duration", 1, variables={"LD_LIBRARY_PATH": "/opt/driver"})
    assert result.status == 0 and "Driver Not Loaded" in result.words


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_in_a_terminal_the_commands_lines_scroll_above_the_graphs_and_ctrl_c_leaves_the_verdict(nvml, tmp_path):
    def tmux(*words):
        return subprocess.check_output(["tmux", "-u", "-S", tmp_path / "tmux", *words], text=True)

    def screen_with(text):
        deadline = time.monotonic() + 60
        while text not in (screen := tmux("capture-pane", "-p", "-S", "-")) and time.monotonic() < deadline:
            time.sleep(0.2)
        return screen

    job = "import time\nfor step in range(9999): print('step', step); time.sleep(0.05)"
    line = shlex.join([*COMMAND, "watch", "--interval", "0.2", "--", sys.executable, "-c", job])
    tmux("new-session", "-d", "-x", "100", "-y", "36", f"trap : INT; LC_ALL=C.UTF-8 {line}; echo status $?; cat")
    try:
        screen = screen_with("step 100")
        assert "⣿" in screen and screen.index("step 100") < screen.rindex("GPU 0 load")
        tmux("send-keys", "C-c")
        screen = screen_with("status 130\n")
    finally:
        tmux("kill-server")
    steps = [int(number) for number in re.findall(r"^step (\d+)$", screen, re.M)]
    assert steps == list(range(len(steps))) and len(steps) > 100
    assert "Watched" in screen and "status 130\n" in screen and "⣿" not in screen
