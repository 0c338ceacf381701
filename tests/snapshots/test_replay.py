"""A snapshot stands in for its machine, and only for commands that change nothing."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.commands import cudafix
from tests.support.compiling import program
from tests.support.machines import LinuxMachine
from tests.support.machines.gpus import K80, RTX_5090, T4
from tests.support.machines.linux import SYSTEM_LIBRARIES
from tests.support.round_trip import QUESTIONS, assert_round_trip

FAULTS = (
    lambda m: m.link(f"{m.lib}/libcudnn.so.8", "gone"),
    lambda m: m.link(f"{m.lib}/libcufft.so.10", "libcufft.so.10"),
    lambda m: m.flatten(f"{m.lib}/libcublas.so.11"),
    lambda m: m.write(f"{m.lib}/libcudart.so.11.2.152", ""),
    lambda m: m.link(f"{SYSTEM_LIBRARIES}/libcuda.so.1", f"{m.lib}/stubs/libcuda.so"),
    lambda m: m.write("/etc/ld.so.conf.d/cuda.conf", "# moved\n"),
    lambda m: m.variables.update(LD_LIBRARY_PATH=f"{m.lib}/stubs:{m.variables['HOME']}:"),
    lambda m: m.variables.update(CUDA_VISIBLE_DEVICES="-1"),
    lambda m: m.driver_libraries("560.35.03"),
    lambda m: m.write("/etc/modprobe.d/off.conf", "# for the night\nblacklist nvidia\n"),
    lambda m: m.log("NVRM: Xid (PCI:0000:01:00): 79, pid=7, name=train, GPU has fallen off the bus."),
)


@pytest.mark.slow
@settings(max_examples=5)
@given(
    user=st.sampled_from(["wilhelmina", "li", "pascal", "known", "cuda", "j.r.hacker", "caf\udce9"]),
    gpu=st.sampled_from([T4, K80, RTX_5090]),
    environment=st.sampled_from(["venv", "conda"]),
    framework=st.sampled_from(["torch", "tensorflow"]),
    faults=st.lists(st.sampled_from(FAULTS), min_size=1, max_size=3, unique=True),
    question=st.sampled_from(QUESTIONS[4:]),
)
def test_any_machine_answers_the_same_from_its_snapshot(user, gpu, environment, framework, faults, question):
    with tempfile.TemporaryDirectory() as folder:
        machine, home = LinuxMachine(f"{folder}/root").boot().gpus(gpu).install_driver().load_driver(), f"/home/{user}"
        machine.variables["HOME"] = home
        machine.lib = machine.toolkit("11.2.152", cudnn="8.1.1", home=f"{home}/cuda-11.2")
        getattr(machine, environment)(prefix=f"{home}/env")
        getattr(machine, framework)()
        machine.ldconfig()
        for fault in faults:
            fault(machine)
        text = assert_round_trip(machine.arguments(), [*QUESTIONS[:4], question])
        assert user == "cuda" or json.dumps(home)[1:-1] + "/" not in text


def test_replay_reads_nothing_of_the_machine_or_of_this_one(dangling_cudnn, save):
    file, expected = save(dangling_cudnn), dangling_cudnn.findings()
    shutil.rmtree(dangling_cudnn.root)
    watching = f"""
import os, sys
from cudafix.cli.main import main
allowed = ({str(file)!r}, {str(Path(__file__).parents[2])!r}, sys.prefix, sys.base_prefix, *sys.path)
def watch(event, given):
    if event in ("open", "os.listdir", "os.scandir") and not str(given[0]).startswith(tuple(filter(None, allowed))):
        print("READ", given[0], file=sys.stderr)
    if event.startswith(("subprocess.", "socket.")):
        print("READ", event, file=sys.stderr)
sys.addaudithook(watch)
import cudafix.host.disk
import cudafix.snapshots.saved
cudafix.host.disk.Disk.__init__ = None
cudafix.snapshots.saved.require_answer = lambda path: None  # it reads only the snapshot's own path
for words in (["plan", "torch"], ["env"], ["why", "cudnn"], ["why", "c", "--for", "/bin/sh"], ["check", "--json"]):
    try:
        print("---")
        main([*words, "--from", {str(file)!r}])
    except SystemExit as exit:
        print(exit.code, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", watching], capture_output=True, text=True)
    assert "READ" not in done.stderr
    assert [line for line in done.stderr.splitlines() if line.isdigit()] == ["0", "0", "1", "2", "1"], done.stderr
    assert json.loads(done.stdout.rpartition("---")[2])["findings"] == expected


def test_what_was_not_recorded_is_unknown_and_what_a_listing_lacks_is_absent(dangling_cudnn, save):
    dangling_cudnn.library("/opt/other", "libcudnn.so.8", "8.9.0")
    file = save(dangling_cudnn)
    report = cudafix("check", "--from", file, "--env", "LD_LIBRARY_PATH=/opt/other", "--json").json
    assert {"id": "library.missing", "reason": "/opt/other: not recorded in the snapshot"} in report["skipped"]
    unknown = cudafix("why", "cudnn", "--from", file, "--env", "LD_LIBRARY_PATH=/opt/other")
    assert (unknown.status, "Run the same command on that machine" in unknown.words) == (2, True)
    absent = cudafix("why", "libnever.so.3", "--from", file, "--json")
    assert (absent.status, absent.json["resolved"]) == (1, None)


def test_why_for_a_recorded_file(dangling_cudnn, save):
    dangling_cudnn.place("/opt/bin/serve", program(["libcublas.so.11"]))
    file, question = save(dangling_cudnn, "app.json", "--app", "/opt/bin/serve"), ("why", "cublas", "--json", "--for")
    assert cudafix(*question, "serve", "--from", file).json == dangling_cudnn.run(*question, "/opt/bin/serve").json


def test_other_hardware_can_be_tried_on_a_snapshot(torch_machine, save):
    file, hardware = save(torch_machine), ("--gpu", "RTX 5090", "--driver", "470.57.02")
    findings = cudafix("check", "--from", file, "--json", *hardware).json["findings"]
    assert findings
    assert findings == torch_machine.findings(*hardware, info=True)


def test_a_snapshot_leads_to_no_change(dangling_cudnn, save, tmp_path):
    file, plan, before = save(dangling_cudnn), tmp_path / "plan.json", dangling_cudnn.state()
    assert f"cudafix plan --from {file}" in cudafix("check", "--from", file).words
    assert "This is advice" in cudafix("plan", "--from", file, "--out", plan).words
    for edited in (plan.read_text(), plan.read_text().replace('"advice_only": true', '"advice_only": false')):
        plan.write_text(edited)
        result = cudafix("apply", plan, "--yes", "--root", dangling_cudnn.root)
        assert (result.status, "so it is advice" in result.words) == (2, True)
    for command in (["repair", "--yes"], ["repair", "--dry-run"], ["install", "torch", "--yes"], ["verify"]):
        result = cudafix(*command, "--from", file)
        assert (result.status, "does not take --from" in result.words) == (2, True)
    assert dangling_cudnn.state() == before


def test_a_script_from_a_snapshot_never_writes_back_a_redacted_file(tensorflow_machine, save):
    machine, path = tensorflow_machine, "/etc/ld.so.conf.d/cuda.conf"
    machine.write(path, text := f"# ask Wilhelmina first\n{machine.lib}/stubs\n{machine.lib}\n")
    machine.link(f"{machine.lib}/stubs/libcuda.so.1", "libcuda.so")
    script = cudafix("plan", "--format", "sh", "--from", save(machine)).out
    assert "planned from a snapshot" in script
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert (done.returncode, (machine / path).read_text()) == (2, text)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["check", "--python", "/elsewhere"], "not taken with --python /elsewhere"),
        (["check", "--pid", "1"], "not taken with --pid 1"),
        (["check", "--root", "/tmp"], "each name a machine"),
        (["plan", "torch", "--os", "rocky9"], "each name a machine"),
    ],
)
def test_flags_that_a_snapshot_cannot_honour(words, said):
    result = cudafix(*words, "--from", Path(__file__).with_name("schema-1.json.gz"))
    assert (result.status, said in result.words) == (2, True), result.words


def test_a_file_from_the_first_release_still_opens():
    file = Path(__file__).with_name("schema-1.json.gz")
    assert "link.dangling" in [each["id"] for each in cudafix("check", "--from", file, "--json").json["findings"]]
    assert cudafix("plan", "--from", file, "--json").json["steps"][0]["commands"][0][2] == "libcudnn.so.8.1.1"
