import os
import pty
import re
import subprocess

import pytest

from tests.support.commands import COMMAND, cudafix
from tests.support.compiling import shared_object


def test_a_check_fits_80_columns_and_ends_in_the_next_command(tensorflow_machine, snapshot):
    tensorflow_machine.link(f"{tensorflow_machine.lib}/libcudart.so.11.0", "libcudart.so.11.2.72")
    tensorflow_machine.flatten(f"{tensorflow_machine.lib}/libcudnn.so.8")
    said = [tensorflow_machine.run(command, "--only", "li*").out for command in ("check", "plan")]
    stack_onwards = said[0][said[0].index("GPU ") :].replace(str(tensorflow_machine.root), "/mnt")
    stack_onwards = re.sub(r"\\\n +", "", stack_onwards)  # where a command breaks depends on the root's path
    assert stack_onwards == snapshot
    assert all(len(line) <= 80 or "/root" in line for text in said for line in text.splitlines())


def test_the_exit_status_follows_severity_and_selection(tensorflow_machine):
    run, lib = tensorflow_machine.run, tensorflow_machine.lib
    assert run("check", "--strict").status == 0
    tensorflow_machine.flatten(f"{lib}/libcudnn.so.8")
    assert (run("check").status, run("check", "--strict").status) == (0, 1)
    tensorflow_machine.remove(f"{lib}/libcublas.so.11")
    assert (run("check").status, run("check", "--ignore", "link.m*").status, run("plan").status) == (1, 0, 0)


def test_with_no_command_it_checks(torch_machine):
    assert "PyTorch  2.7.1+cu126" in cudafix(*torch_machine.arguments()).out


@pytest.mark.parametrize(
    "words",
    [
        ["check", "--python", "/no/python"],
        ["check", "--python", "/etc/os-release"],
        ["check", "--app", "/etc/os-release"],
        ["check", "--pid", "4"],
        ["check", "--env", "NOVALUE"],
        ["check", "--only", "link.danglin"],
        ["check", "--driver", "latest"],
        ["check", "--gpu", "Voodoo 2"],
        ["check", "--matrix", "/no/overlay"],
        ["why", "libcudnn.so.8", "--for", "/no/file"],
        ["plan", "--out", "/no/folder/plan.json"],
        ["plan", "--os", "rocky9"],
        ["apply", "/no/plan.json"],
        ["undo", "../../etc"],
        ["chek"],
    ],
)
def test_bad_input_gets_a_sentence_and_status_2(machine, words):
    result = machine.run(*words)
    assert (result.status, result.out) == (2, "")
    assert 0 < len(result.err.splitlines()) <= 5


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff\xfe", b"[" * 100_000, b"null", b'{"schema": 7}', b'{"schema": 1, "steps": 3}', b'{"\\udcff": 1}'],
)
def test_a_file_that_is_no_plan_is_refused(machine, tmp_path, content):
    (tmp_path / "plan.json").write_bytes(content)
    assert machine.run("apply", tmp_path / "plan.json", "--yes").status == 2


def test_why_shows_what_is_taken_passed_over_and_out_of_reach(tensorflow_machine):
    machine = tensorflow_machine
    machine.place("/opt/a/libcudnn.so.8", shared_object("libcudnn.so.8", bits=32))
    machine.library("/opt/b", "libcudnn.so.8", "8.9.7")
    machine.library("/opt/cudnn-8.2/lib", "libcudnn.so.8", "8.2.0")
    machine.variables["LD_LIBRARY_PATH"] = "/opt/a:/opt/b"
    answer = machine.run("why", "cudnn", "--json").json
    assert (answer["library"], answer["resolved"], answer["via"]) == (
        "libcudnn.so.8",
        "/opt/b/libcudnn.so.8",
        "LD_LIBRARY_PATH",
    )
    verdicts = {
        os.path.dirname(c["path"]): c["verdict"].partition(":")[0]
        for c in answer["candidates"]
        if c["verdict"] != "not there"
    }
    assert verdicts == {
        "/opt/a": "skipped",
        "/opt/b": "taken",
        machine.lib: "passed over",
        "/opt/cudnn-8.2/lib": "not searched",
    }

    machine.write("/opt/a/libcudnn.so.8", "")
    failed = machine.run("why", "libcudnn.so.8", "--json")
    assert (failed.status, failed.json["resolved"]) == (1, None)


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 2)])
def test_a_terminal_is_asked_once(tensorflow_machine, answer, status):
    tensorflow_machine.flatten(f"{tensorflow_machine.lib}/libcudnn.so.8")
    tensorflow_machine.ldconfig()
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    done = subprocess.run(
        [*COMMAND, "repair", *tensorflow_machine.arguments()], stdin=theirs, capture_output=True, text=True
    )
    os.close(ours)
    os.close(theirs)
    assert (done.returncode, done.stderr.count("[y/N]")) == (status, 1)
    assert (tensorflow_machine / f"{tensorflow_machine.lib}/libcudnn.so.8").is_symlink() == (status == 0)
