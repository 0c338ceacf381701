"""Running a build, with the real ninja, make and gcc."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from cudafix.actions.build_settings import BuildSettings
from cudafix.execution.building import jobs
from cudafix.execution.building.output import BuildOutput
from cudafix.execution.building.running import run_build
from cudafix.execution.runner import CommandRunner, quiet
from cudafix.host.process_limits import Headroom
from cudafix.model.errors import StepFailed

NINJA = "rule cc\n  command = gcc -c $in -o $out\nbuild a.o: cc a.c\nbuild b.o: cc b.c\n"
needs_ninja = pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja")


def build(folder, *command, **settings):
    events = []
    log = os.open(folder / "log", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    with CommandRunner("/", lambda *event: events.append(event), log) as runner:
        run_build(runner, list(map(str, command)), BuildSettings(**settings), owner_of=str(folder))
    return events


@needs_ninja
def test_ninjas_count_is_the_progress(tmp_path):
    (tmp_path / "build.ninja").write_text(NINJA)
    for name in "ab":
        (tmp_path / f"{name}.c").write_text(f"int {name};\n")
    assert build(tmp_path, "ninja", "-C", tmp_path, "-j1")[-2:] == [("detail", "[2/2] b.c"), ("percent", "100")]


def test_a_warning_does_not_replace_cmakes_percentage():
    events = []
    output = BuildOutput(lambda *event: events.append(event), 2)
    for part in ("-- Configuring done\n", "[ 4", "2%] Building CXX object net.o\n", "net.cpp:3:1: warning: unused\n"):
        output.follow(part)
    assert events == [("detail", "-- Configuring done"), ("detail", "Building CXX object net.o"), ("percent", "42")]


def test_a_failure_quotes_the_first_error_and_the_log_has_all(tmp_path):
    (tmp_path / "a.c").write_text("#warning first\n" + "".join(f"int f{n} = lost{n};\n" for n in range(9)))
    (tmp_path / "Makefile").write_text("all: a.o\n")
    with pytest.raises(StepFailed) as failed:
        build(tmp_path, "make", "-C", tmp_path)
    first = str(failed.value).splitlines()[1]
    assert first.startswith("a.c:2:") and "lost0" in first
    assert "lost8" not in str(failed.value) and "lost8" in (tmp_path / "log").read_text()


def test_a_killed_compiler_points_at_the_jobs():
    output = "FAILED: a.o\nc++: fatal error: Killed signal terminated program cc1plus\nninja: build stopped\n"
    assert "MAX_JOBS below 8" in BuildOutput(quiet, 8).describe_failure("exited with status 1", output)


@pytest.mark.parametrize("by_script", [False, True])
def test_the_linker_finds_a_wheels_library(tmp_path, monkeypatch, by_script):
    monkeypatch.setenv("MAX_JOBS", "3")
    home = tmp_path / "cu 13"
    (home / "bin").mkdir(parents=True)
    (home / "lib").mkdir()
    (home / "bin/nvcc").write_text('#!/bin/sh\n[ "$MAKEFLAGS" = -j3 ] && exec "$CC" "$@"\n')
    (home / "bin/nvcc").chmod(0o755)
    (tmp_path / "a.c").write_text("int main(void) { return 0; }\n")
    subprocess.run(["gcc", "-shared", "-o", home / "lib/libcudart.so.13", tmp_path / "a.c"], check=True)
    command = ["nvcc", f"{tmp_path}/a.c", "-lcudart", "-o", f"{tmp_path}/a"]
    settings = {"cuda_home": str(home), "is_from_wheels": True, "c_compiler": "gcc"}
    if by_script:
        for each in BuildSettings(**settings).commands(command):
            subprocess.run(each, check=True)
    else:
        build(tmp_path, *command, **settings)
        assert os.listdir(home / "lib") == ["libcudart.so.13"]
    assert (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("machine_gib", "cgroup_gib", "quota", "expected"),
    [(512, [], 64, 64), (16, [], 64, 4), (512, [300, 9], 64, 2), (512, [], 2.5, 2), (1, [], 64, 1)],
)
def test_jobs_fit_the_memory_and_the_cores(monkeypatch, machine_gib, cgroup_gib, quota, expected):
    headrooms = [Headroom("cgroup", left << 10, 512 << 10) for left in cgroup_gib]
    monkeypatch.delenv("MAX_JOBS", raising=False)
    monkeypatch.setattr(jobs, "Limits", lambda _: SimpleNamespace(cores=lambda _: quota, headrooms=lambda: headrooms))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=machine_gib << 30))
    assert jobs.job_count(4096) == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_builds_as_the_owner(tmp_path):
    os.chown(tmp_path, 4321, 4321)
    build(tmp_path, "id", "-u")
    assert (tmp_path / "log").read_text().splitlines()[-1] == "4321"
