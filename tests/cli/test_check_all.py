import json
import shlex
import subprocess

import pytest

from cudafix.actions.activation import with_edits
from cudafix.model.activation import VariableEdit
from tests.support.commands import cudafix
from tests.test_schemas import held_to

OLD, NEW, BARE = "/home/ann/old", "/home/bob/work/.venv", "/home/bob/.virtualenvs/bare"
TENSORFLOW = "/home/ann/tf"
KERNEL = "/home/ann/.local/share/jupyter/kernels/tf/kernel.json"


@pytest.fixture
def server(gpu_machine):
    """Two users, with PyTorch for CUDA 11 and for CUDA 12."""
    gpu_machine.venv(prefix=OLD)
    gpu_machine.torch("2.4.1", "11.8.89")
    gpu_machine.venv(prefix=NEW)
    gpu_machine.torch()
    gpu_machine.venv(prefix=BARE)
    gpu_machine.flags = []
    return gpu_machine


@pytest.fixture
def off_path(gpu_machine):
    """TensorFlow, whose toolkit the loader finds only through LD_LIBRARY_PATH."""
    gpu_machine.toolkit(cudnn="8.1.1", home="/opt/cuda-11.2", configured=False)
    gpu_machine.venv(prefix=TENSORFLOW)
    gpu_machine.tensorflow()
    gpu_machine.flags = []
    return gpu_machine


def surveyed(machine, *words):
    return machine.run("check", "--all", "--json", *words).json


def faults(part):
    return [each["id"] for each in part["findings"] if each["severity"] != "info"]


def by_prefix(data, read=faults):
    return {each["prefix"]: read(each) for each in data["environments"]}


def changes(machine, driver):
    return by_prefix(surveyed(machine, "--driver", driver), lambda each: each["driver_change"])


def ticked(result):
    return [line.split()[1] for line in result.out.splitlines() if line.startswith(("✓ ", "+ "))]


def test_a_sound_machine_ticks_only_what_has_gpu_packages(server):
    result = server.run("check", "--all")
    assert (result.status, ticked(result)) == (0, [OLD, NEW, "No"])
    assert by_prefix(surveyed(server), lambda each: each["user"]) == {OLD: "ann", NEW: "bob", BARE: "bob"}


def test_each_environment_gets_the_faults_of_its_own_check(server):
    server.remove(f"{NEW}/lib/python3.10/site-packages/nvidia/cublas/lib/libcublas.so.12")
    data = surveyed(server)
    assert by_prefix(data) == {OLD: [], NEW: ["library.missing"], BARE: []}
    assert faults(data) == ["library.missing"]
    for each in data["environments"]:
        alone = server.run("check", "--json", "--python", each["prefix"]).json
        assert (each["findings"], each["judged"], each["stack"]) == (alone["findings"], alone["judged"], alone["stack"])


def test_the_json_is_as_its_schema_says(server):
    server.link(f"{BARE}/bin/python", "/usr/bin/python3.6")
    data = held_to("check", surveyed(server, "--driver", "470.256.02"))
    assert data["unread"] and data["findings"] and data["machine"]["skipped"], "an empty list would hide its keys"


def test_the_suggested_command_shows_the_fix(server):
    server.remove(f"{NEW}/lib/python3.10/site-packages/nvidia/cublas/lib/libcublas.so.12")
    result = server.run("check", "--all")
    assert (result.status, ticked(result)) == (1, [OLD])
    assert "nvidia-cublas-cu12" in cudafix(*result.last_command[1:]).out


def test_a_fault_of_the_driver_is_shown_once_and_nothing_is_ticked(server):
    server.write("/sys/module/nvidia/version", "535.54.03\n")
    data, result = surveyed(server), server.run("check", "--all")
    assert faults(data) == faults(data["machine"]) == ["driver.version-mismatch"]
    assert (result.status, ticked(result), result.out.count("driver.version-mismatch")) == (1, [], 1)


def test_whom_a_driver_would_break(server):
    assert changes(server, "470.256.02") == {OLD: "none", NEW: "breaks", BARE: "none"}
    assert set(changes(server, "580.95.05").values()) == {"none"}
    assert changes(server, "none") == {OLD: "breaks", NEW: "breaks", BARE: "none"}
    result = server.run("check", "--all", "--driver", "470.256.02")
    assert result.status == 1
    assert f"would break 1 environment:\n- {NEW} (bob)" in result.out


def test_what_fails_already_is_not_blamed_on_the_new_driver(machine):
    machine.gpu()
    machine.driver("470.256.02")
    machine.venv(prefix=NEW)
    machine.torch()
    machine.flags = []
    assert changes(machine, "510.108.03") == {NEW: "still-fails"}
    assert changes(machine, "580.95.05") == {NEW: "mends"}
    assert changes(machine, "none") == {NEW: "still-fails"}
    result = machine.run("check", "--all", "--driver", "none")
    assert result.status == 1 and "fails already" in result.out and "✓" not in result.out
    assert "driver.too-old" in cudafix(*result.last_command[1:]).out


def test_a_driver_breaks_an_environment_only_if_something_in_it_works(unlinked_cudnn):
    unlinked_cudnn.flags = []
    assert changes(unlinked_cudnn, "418.87.01") == {"/srv/env": "still-fails"}
    unlinked_cudnn.torch()
    assert changes(unlinked_cudnn, "none") == {"/srv/env": "breaks"}


def test_a_driver_that_drops_the_gpu_breaks_everyone(server):
    server.gpu("1b06")  # a GTX 1080 Ti
    assert changes(server, "590.44.01") == {OLD: "breaks", NEW: "breaks", BARE: "none"}
    assert faults(surveyed(server, "--driver", "590.44.01")["machine"]) == ["driver.gpu-unsupported"]


def test_what_was_not_read_is_listed_and_fails_a_strict_check(server):
    server.link(f"{BARE}/bin/python", "/usr/bin/python3.6")
    result = server.run("check", "--all")
    assert (result.status, ticked(result)) == (0, [OLD, NEW])
    assert [each["path"] for each in surveyed(server)["unread"]] == [BARE]
    assert server.run("check", "--all", "--strict").status == 1


@pytest.mark.parametrize("script", ["/home/ann/.bashrc", f"{TENSORFLOW}/bin/activate"])
def test_a_users_own_library_path_counts(off_path, script):
    assert by_prefix(surveyed(off_path)) == {TENSORFLOW: ["library.not-on-path"]}
    off_path.write(script, 'export LD_LIBRARY_PATH="/opt/cuda-11.2/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"\n')
    assert by_prefix(surveyed(off_path), lambda each: (faults(each), each["skipped"])) == {TENSORFLOW: ([], [])}


@pytest.mark.parametrize("line", ["module load cuda/11.2", "  export LD_LIBRARY_PATH=/x", "LD_LIBRARY_PATH=$(find)"])
def test_a_line_that_takes_a_shell_gives_neither_an_alarm_nor_a_tick(off_path, line):
    off_path.write("/home/ann/.bashrc", f"{line}\n")
    result = off_path.run("check", "--all")
    assert result.status == 0
    assert not ticked(result)
    assert "/home/ann/.bashrc" in result.out


def test_such_a_line_does_not_hide_a_damaged_package(server):
    server.write("/home/bob/.bashrc", "module load cuda\n")
    server.remove(f"{NEW}/lib/python3.10/site-packages/nvidia/cublas/lib/libcublas.so.12")
    assert by_prefix(surveyed(server))[NEW] == ["library.missing"]


def test_a_kernel_is_not_activated(off_path):
    off_path.append(f"{TENSORFLOW}/bin/activate", "export LD_LIBRARY_PATH=/opt/cuda-11.2/lib64\n")
    kernel = {"argv": [f"{TENSORFLOW}/bin/python"], "language": "python"}
    off_path.write(KERNEL, json.dumps(kernel))
    rows = [(each["kernels"], faults(each)) for each in surveyed(off_path)["environments"]]
    assert rows == [([], []), ([KERNEL], ["library.not-on-path"])]
    off_path.write(KERNEL, json.dumps({**kernel, "env": {"LD_LIBRARY_PATH": "/opt/cuda-11.2/lib64"}}))
    assert faults(surveyed(off_path)) == []


def test_an_environments_own_kernel_runs_activated(off_path):
    off_path.append(f"{TENSORFLOW}/bin/activate", "export LD_LIBRARY_PATH=/opt/cuda-11.2/lib64\n")
    own = f"{TENSORFLOW}/share/jupyter/kernels/python3/kernel.json"
    off_path.write(own, '{"argv": ["python"], "language": "python"}')
    assert [(each["kernels"], faults(each)) for each in surveyed(off_path)["environments"]] == [([own], [])]


def test_a_repair_of_the_library_path_counts(off_path):
    script = f"{TENSORFLOW}/bin/activate"
    text = (off_path / script).read_text() + "export LD_LIBRARY_PATH=/srv/lib\n"
    edit = VariableEdit("LD_LIBRARY_PATH", prepend=("/opt/cuda-11.2/lib64",))
    off_path.write(script, with_edits({script: text}, [edit])[script])
    (row,) = surveyed(off_path)["environments"]
    assert (faults(row), row["variables"]["LD_LIBRARY_PATH"]) == ([], "/opt/cuda-11.2/lib64:/srv/lib")


def test_nothing_is_run_and_a_folders_name_stays_text(server, monkeypatch):
    server.venv(prefix="/home/bob/\x1b[2Jx")
    server.flags = []
    server.ldconfig()
    monkeypatch.setattr(subprocess, "Popen", None)
    result = server.run("check", "--all")
    assert "/home/bob/\\x1b[2Jx" in result.out
    assert "\x1b" not in result.out


@pytest.mark.parametrize("words", [("--python", OLD), ("--pid", "1"), ("--app", "x"), ("--format", "markdown")])
def test_one_subject_is_refused(machine, words):
    result = machine.run("check", "--all", *words)
    assert result.status == 2
    assert words[0] in result.err


def test_windows_environments_are_judged(gpu_windows):
    gpu_windows.conda()
    gpu_windows.torch()
    prefix = gpu_windows.run("check", "--json").json["environment"]["prefix"]
    gpu_windows.flags = []
    gpu_windows.variables["CONDA_PREFIX"] = prefix
    assert by_prefix(surveyed(gpu_windows), lambda each: "torch" in each["stack"]) == {prefix: True}


def test_the_fix_for_a_stated_driver_can_be_pasted(server):
    suggested = server.run("check", "--all", "--driver", "470.256.02").out.rpartition("first fix:")[2]
    result = cudafix(*shlex.split(suggested.replace("\\\n", ""))[1:])
    assert result.status == 0 and "torch" in result.out, result.words


def test_a_missing_gpu_is_told_once(machine):
    machine.venv()
    machine.torch()
    machine.flags = []
    assert machine.run("check", "--all").out.count("There is no NVIDIA GPU here") == 1
