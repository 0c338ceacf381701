"""Real FUSE mounts that stop answering. Each case waits for one, so most are marked slow."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.commands import Result
from tests.support.fuse import fuse_mount

pytestmark = pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK) or os.geteuid() != 0, reason="needs root and FUSE")

# The command line, with less patience.
IMPATIENT = "from cudafix.host import mounts; mounts.MOUNT_SECONDS = 1.5; from cudafix.cli.main import main; main()"
BOTH_WAYS = pytest.mark.parametrize("state", ["dead", "unreadable"])


@pytest.fixture
def run(tmp_path):
    def run(folder, state, *words, variables=None):
        folder.mkdir(parents=True, exist_ok=True)
        with fuse_mount(folder, state, tmp_path) as mount:
            command = [*mount.entering, sys.executable, "-c", IMPATIENT, *map(str, words)]
            environment = {**os.environ, **(variables or {})}
            done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
            assert mount.waiting_callers == (state != "healthy")  # one wait, however many paths and inspections
        return Result(done.returncode, done.stdout, done.stderr)

    return run


def assert_skipped_and_no_alarm(result, path):
    assert [finding for finding in result.json["findings"] if finding["severity"] != "info"] == []
    assert any(skip["id"] == "path.unreachable" and path in skip["reason"] for skip in result.json["skipped"])
    assert result.status == 0


@pytest.mark.parametrize("folder", ["/srv", "/usr/local"])
def test_a_mount_that_answers_is_read_like_a_disk(run, tensorflow_machine, folder):
    machine = tensorflow_machine
    machine.ldconfig()
    machine.remove(f"{machine.lib}/libcudnn.so.8")
    expected = machine.run("check", "--json").json
    assert expected["findings"]
    assert run(machine / folder, "healthy", "check", "--json", *machine.arguments()).json == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "variable", ["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "CUDA_HOME", "HOME", "CAFFE_ROOT"]
)
def test_a_variable_that_names_a_dead_mount(run, tensorflow_machine, variable):
    machine = tensorflow_machine
    machine.ldconfig()
    machine.variables[variable] = "/nfs/a:/nfs/b:/usr/bin" if variable.endswith("PATH") else "/nfs/a"
    assert_skipped_and_no_alarm(run(machine / "/nfs", "dead", "check", "--json", *machine.arguments()), "/nfs")


@pytest.mark.slow
@BOTH_WAYS
@pytest.mark.parametrize("way", ["ld.so.conf", "symlink", "LD_LIBRARY_PATH"])
def test_a_toolkit_on_a_dead_mount_is_not_missing(run, gpu_machine, way, state):
    machine = gpu_machine
    libraries = machine.toolkit("11.2.152", cudnn="8.1.1", home="/nfs/cuda-11.2", configured=way == "ld.so.conf")
    if way == "symlink":
        machine.link("/usr/local/cuda", "/nfs/cuda-11.2")
        machine.write("/etc/ld.so.conf.d/cuda.conf", "/usr/local/cuda/lib64\n")
    if way == "LD_LIBRARY_PATH":
        machine.variables["LD_LIBRARY_PATH"] = libraries
    machine.venv()
    machine.tensorflow()
    assert machine.faults() == []
    assert_skipped_and_no_alarm(run(machine / "/nfs", state, "check", "--json", *machine.arguments()), "/nfs")


def test_a_path_file_may_lead_to_what_seems_missing(run, torch_machine):
    machine = torch_machine
    machine.ldconfig()
    machine.remove(f"{machine.site}/nvidia/cudnn")
    machine.write(f"{machine.site}/shared.pth", "/nfs/packages\n")
    assert_skipped_and_no_alarm(run(machine / "/nfs", "dead", "check", "--json", *machine.arguments()), "/nfs")


def test_other_environments_and_kernels_on_a_dead_mount(run, gpu_machine):
    machine = gpu_machine
    machine.ldconfig()
    machine.variables["HOME"] = "/home/ann"
    machine.write("/home/ann/.conda/environments.txt", "/nfs/envs/a\n/nfs/envs/b\n")
    machine.write("/usr/share/jupyter/kernels/k/kernel.json", json.dumps({"argv": ["/nfs/k/bin/python"]}))
    result = run(machine / "/nfs", "dead", "check", "--only", "driver.*", *machine.arguments())
    assert "Skipped path.unreachable: /nfs" in result.words
    assert "No fault found." not in result.words


@pytest.mark.parametrize(("state", "judged"), [("healthy", ["ann", "bob"]), ("dead", ["bob"])])
def test_check_all_goes_on_past_a_home_on_a_mount(run, gpu_machine, state, judged):
    machine = gpu_machine
    machine.ldconfig()
    for user in ("ann", "bob"):
        machine.venv(prefix=f"/home/{user}/venv")
    data = run(machine / "/home/ann", state, "check", "--all", "--json", "--root", machine.root).json
    assert [each["user"] for each in data["environments"]] == judged
    assert [each["path"] for each in data["unread"]] == ([] if state == "healthy" else ["/home/ann"])


@pytest.mark.parametrize(
    ("mount", "state"), [("/home/ann", "healthy"), ("/home/ann", "dead"), ("/nfs", "dead"), ("/nfs", "unreadable")]
)
def test_no_toolkit_is_removed_while_an_environment_is_on_a_dead_mount(run, gpu_machine, mount, state):
    machine = gpu_machine
    machine.toolkit("11.2.152", configured=False)
    machine.ldconfig()
    machine.venv(prefix=f"{mount}/venv")
    machine.write("/etc/conda/environments.txt", "/nfs/venv\n")
    result = run(machine / mount, state, "remove", "cuda==11.2", "--yes", "--root", machine.root)
    if state == "healthy":
        assert result.status == 0 and not (machine / "/usr/local/cuda-11.2").exists(), result.words
    else:
        assert result.status == 1 and mount in result.words and "umount -l" in result.words, result.words
        assert (machine / "/usr/local/cuda-11.2").is_dir()


def test_a_fault_elsewhere_is_still_repaired(run, tensorflow_machine):
    machine = tensorflow_machine
    machine.ldconfig()
    machine.remove(f"{machine.lib}/libcudnn.so.8")
    machine.variables["PATH"] = "/usr/bin:/nfs/bin"
    result = run(machine / "/nfs", "dead", "repair", "--yes", *machine.arguments())
    assert (machine / f"{machine.lib}/libcudnn.so.8").exists(), result.words
    assert "in what could be checked" in result.words


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [["plan"], ["plan", "jax"], ["repair", "--dry-run"], ["env"], ["why", "libcudnn.so.8"]], ids=str
)
def test_no_command_passes_over_a_dead_library_folder_in_silence(run, tensorflow_machine, words):
    machine = tensorflow_machine
    machine.ldconfig()
    machine.variables["LD_LIBRARY_PATH"] = "/nfs/lib"
    assert "/nfs" in run(machine / "/nfs", "dead", *words, *machine.arguments()).words


def test_a_snapshot_keeps_the_skips(run, tensorflow_machine, tmp_path):
    machine = tensorflow_machine
    machine.ldconfig()
    machine.variables["LD_LIBRARY_PATH"] = "/nfs/lib"
    run(machine / "/nfs", "dead", "snapshot", "-o", tmp_path / "saved.json", *machine.arguments())
    assert_skipped_and_no_alarm(
        run(machine / "/nfs", "healthy", "check", "--json", "--from", tmp_path / "saved.json"), "/nfs"
    )


def test_no_other_python_stands_in_for_the_active_one(run, torch_machine):
    machine = torch_machine
    machine.ldconfig()
    machine.flags = []
    machine.link("/usr/bin/python3", "python3.10")
    machine.variables["VIRTUAL_ENV"] = "/nfs/env"
    assert run(machine / "/nfs", "dead", "check", "--json", *machine.arguments()).json["environment"] is None
    refusal = run(machine / "/nfs", "dead", "install", "torch", "--dry-run", *machine.arguments())
    assert refusal.status == 2
    assert "gave no answer" in refusal.words


@pytest.mark.slow
@BOTH_WAYS
@pytest.mark.parametrize("flag", ["--python", "--app", "--matrix"])
def test_a_named_file_on_a_dead_mount_is_refused(run, tmp_path, flag, state):
    (tmp_path / "nfs").mkdir()
    (tmp_path / "nfs/python3").write_text("anything")
    result = run(tmp_path / "nfs", state, "check", flag, tmp_path / "nfs/python3")
    assert result.status == 2
    assert "gave no answer" in result.words


@pytest.mark.slow
@BOTH_WAYS
def test_a_root_on_a_dead_mount_is_refused(run, gpu_machine, state):
    result = run(gpu_machine.root, state, "check", *gpu_machine.arguments())
    assert result.status == 2
    assert "gave no answer" in result.words
