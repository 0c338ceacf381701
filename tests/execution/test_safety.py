"""Killed, stale, locked out or out of room, a repair loses nothing."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import filelock
import pytest

from cudafix.actions.files import SetLink, WriteText
from cudafix.actions.plan import Step
from cudafix.execution.runner import quiet
from cudafix.execution.steps import begin, carry_out
from cudafix.execution.store import Store
from cudafix.model.request import Request
from tests.support.commands import COMMAND
from tests.support.compiling import shared_object
from tests.support.real_loader import UNSHARE, require_namespaces

WRITES = {"os.rename", "os.symlink", "os.link", "os.remove", "os.truncate", "os.mkdir", "os.chmod", "subprocess.Popen"}


@pytest.fixture
def mislinked_machine(gpu_machine):
    """A copy to replace, a link to make, and a cache to rebuild."""
    gpu_machine.lib = gpu_machine.toolkit(cudnn="8.1.1")
    gpu_machine.cudnn = f"{gpu_machine.lib}/libcudnn.so.8"
    gpu_machine.place(gpu_machine.cudnn, shared_object("libcudnn.so.8", note="the only copy"))
    gpu_machine.ldconfig()
    gpu_machine.place(f"{gpu_machine.lib}/libnccl.so.2.8.4", shared_object("libnccl.so.2"))
    return gpu_machine


def killed_at(write, machine, *words):
    """SIGKILL in a forked child, just before its Nth write. False if it ended first."""
    if not (child := os.fork()):
        writes = itertools.count(1)
        sys.addaudithook(
            lambda event, _: event in WRITES and next(writes) == write and os.kill(os.getpid(), signal.SIGKILL)
        )
        try:
            machine.run(*words)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("resume", [False, True])
def test_a_repair_killed_at_any_write_is_finished_or_undone(mislinked_machine, resume):
    before = mislinked_machine.state()
    for write in itertools.count(1):
        shutil.rmtree(mislinked_machine / "/var/lib/cudafix", ignore_errors=True)
        if not killed_at(write, mislinked_machine, "repair", "--yes", "--only", "link.*"):
            break
        assert (mislinked_machine / mislinked_machine.cudnn).is_file()
        if resume:
            assert mislinked_machine.run("repair", "--yes", "--only", "link.*").status == 0
            assert mislinked_machine.faults() == []
            assert not list(mislinked_machine.root.rglob(".cudafix*"))
        assert mislinked_machine.run("undo", "--yes").status == 0
        assert mislinked_machine.state() == before, write
    assert write > 15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_undo_killed_at_any_write_is_finished_by_the_next(mislinked_machine):
    before = mislinked_machine.state()
    for write in itertools.count(1):
        mislinked_machine.run("repair", "--yes")
        killed = killed_at(write, mislinked_machine, "undo", "--yes")
        assert (mislinked_machine / mislinked_machine.cudnn).is_file()
        assert mislinked_machine.run("undo", "--yes").status == 0
        assert mislinked_machine.state() == before, write
        if not killed:
            break
    assert write > 8


def test_a_torn_last_line_of_the_journal_is_ignored(mislinked_machine):
    before = mislinked_machine.state()
    mislinked_machine.run("repair", "--yes")
    (journal,) = mislinked_machine.root.rglob("journal.jsonl")
    journal.write_bytes(journal.read_bytes() + b'{"record": "Chan')
    assert mislinked_machine.run("undo", "--yes").status == 0
    assert mislinked_machine.state() == before


@pytest.mark.parametrize(
    "trouble",
    [
        'mount -t tmpfs -o size=4k,mode=755 none "$0/var/lib/cudafix"',
        'mount -t tmpfs -o size=16k,mode=755 none "$0/var/lib/cudafix"',
        'mount --bind -o ro "$0/var/lib/cudafix" "$0/var/lib/cudafix"',
        'mount --bind -o ro "$0/usr/local" "$0/usr/local"',
    ],
)
def test_on_a_full_or_read_only_disk_nothing_is_lost(mislinked_machine, trouble):
    require_namespaces()
    mislinked_machine.folder("/var/lib/cudafix")
    before = mislinked_machine.state()
    command = [
        *UNSHARE,
        "--mount",
        "sh",
        "-c",
        f'{trouble} && exec "$@"',
        mislinked_machine.root,
        *COMMAND,
        "repair",
        "--yes",
        *mislinked_machine.arguments(),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    said = " ".join(done.stderr.split())
    assert done.returncode in (1, 2) and ("No space left" in said or "Read-only" in said), said
    assert mislinked_machine.state() == before
    assert mislinked_machine.run("repair", "--yes").status == 0
    assert mislinked_machine.faults() == []


def test_nothing_changes_without_a_yes(mislinked_machine):
    before = mislinked_machine.state()
    assert mislinked_machine.run("repair").status == 2
    assert mislinked_machine.run("repair", "--dry-run").status == 0
    assert mislinked_machine.state() == before
    assert not (mislinked_machine / "/var/lib/cudafix").exists()


def test_a_second_run_is_locked_out(mislinked_machine):
    mislinked_machine.folder("/var/lib/cudafix")
    with filelock.FileLock(mislinked_machine / "/var/lib/cudafix/lock"):
        result = subprocess.run(
            [*COMMAND, "repair", "--yes", *mislinked_machine.arguments()], capture_output=True, text=True
        )
    assert result.returncode == 2 and "Another cudafix run" in result.stderr


def test_undos_dry_run_tells_a_run_at_work_from_one_that_was_killed(mislinked_machine):
    mislinked_machine.run("repair", "--yes")
    store = Store(str(mislinked_machine.root))
    [run] = store.runs()
    store.mark(run.id)
    with store.lock():
        busy = mislinked_machine.run("undo", "--dry-run", "--json")
    assert busy.status == 0 and "Wait for it to end" in busy.words and "To go ahead" not in busy.words
    assert busy.json["changes"] == [] and "Another cudafix run" in busy.json["problems"][0]
    killed = mislinked_machine.run("undo", "--dry-run", "--json").json
    assert killed["changes"] and killed["problems"] == []


def test_undo_keeps_a_later_edit_and_says_where_the_original_is(mislinked_machine):
    original = (mislinked_machine / mislinked_machine.cudnn).read_bytes()
    mislinked_machine.run("repair", "--yes")
    mislinked_machine.write(mislinked_machine.cudnn, "mine")
    result = mislinked_machine.run("undo", "--yes", "--json")
    assert result.status == 1
    assert (mislinked_machine / mislinked_machine.cudnn).read_text() == "mine"
    with open(result.json["problems"][0].rpartition("The original is ")[2].rstrip("."), "rb") as kept:
        assert kept.read() == original
    assert not (mislinked_machine / f"{mislinked_machine.lib}/libnccl.so.2").exists()


def test_undo_leaves_a_cache_that_was_rebuilt_since(mislinked_machine):
    mislinked_machine.run("repair", "--yes")
    mislinked_machine.library(mislinked_machine.lib, "libother.so.1", "1.0")
    mislinked_machine.ldconfig()
    rebuilt = (mislinked_machine / "/etc/ld.so.cache").read_bytes()
    assert mislinked_machine.run("undo", "--yes").status == 0
    assert (mislinked_machine / "/etc/ld.so.cache").read_bytes() == rebuilt


def test_history_lists_runs_and_any_of_them_can_be_undone(mislinked_machine):
    mislinked_machine.run("repair", "--yes", "--only", "link.not-symlink", "--ignore", "library.*")
    mislinked_machine.run("repair", "--yes")
    first, second = mislinked_machine.run("history", "--json").json["runs"]
    assert first["paths"] == [mislinked_machine.cudnn] and second["status"] == "done"
    assert mislinked_machine.run("undo", first["id"], "--yes").status == 0
    assert mislinked_machine.faults() == [("link.not-symlink", "warning")]
    assert [run["status"] for run in mislinked_machine.run("history", "--json").json["runs"]] == ["undone", "done"]
    assert mislinked_machine.run("undo", "20200101-000000-0000", "--yes").status == 2


def test_a_saved_plan_applies_once_and_its_commands_are_not_trusted(mislinked_machine, tmp_path):
    saved = tmp_path / "plan.json"
    mislinked_machine.run("plan", "--out", saved)
    plan = json.loads(saved.read_text())
    plan["steps"][0]["commands"] = [["touch", str(tmp_path / "ran")]]
    saved.write_text(json.dumps(plan))
    assert mislinked_machine.run("apply", saved, "--yes").status == 0
    assert mislinked_machine.faults() == [] and not (tmp_path / "ran").exists()
    assert mislinked_machine.run("apply", saved, "--yes").status == 2


def test_a_stale_plan_is_refused(mislinked_machine, tmp_path):
    mislinked_machine.run("plan", "--out", tmp_path / "plan.json")
    mislinked_machine.place(mislinked_machine.cudnn, shared_object("libcudnn.so.8", note="newer"))
    before = mislinked_machine.state()
    result = mislinked_machine.run("apply", tmp_path / "plan.json", "--yes")
    assert result.status == 2 and "stale" in result.words
    assert mislinked_machine.state() == before


@pytest.mark.parametrize(
    ("action", "complaint"),
    [
        (SetLink("/usr/lib/libssl.so.3", None, "x"), "not part of the GPU stack"),
        (SetLink("/usr/lib/wsl/lib/libcuda.so.1", None, "x"), "belongs to Windows"),
        (SetLink("/lib/libcudnn.so.8", None, "x"), "Not a directory"),
        (WriteText("/etc/os-release", None, "x", ()), "has changed since"),
        (WriteText("/etc/../../escaped", None, "x", ()), "not resolved"),
    ],
)
def test_execution_checks_each_step_again(machine, action, complaint):
    before, store = machine.state(), Store(str(machine.root))
    with store.lock():
        steps = [Step(title="A step", reason="", action=action)]
        assert complaint in carry_out(begin(store, "", "repair", Request(), steps), steps, quiet).text
    assert machine.state() == before


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
class TestAsRoot:
    def test_a_journal_that_a_user_can_write_is_refused(self, mislinked_machine):
        mislinked_machine.run("repair", "--yes")
        os.chown(next(mislinked_machine.root.rglob("journal.jsonl")), 1234, 1234)
        assert mislinked_machine.run("undo", "--yes").status == 2

    def test_what_is_made_in_someones_folder_is_theirs(self, mislinked_machine):
        for path in [mislinked_machine / mislinked_machine.lib, *(mislinked_machine / mislinked_machine.lib).iterdir()]:
            os.lchown(path, 1234, 4321)
        before = mislinked_machine.state()
        assert mislinked_machine.steps()[0]["privilege"] == "user"
        mislinked_machine.run("repair", "--yes")
        assert mislinked_machine.state()[f"{mislinked_machine.lib}/libnccl.so.2"][1:3] == (1234, 4321)
        mislinked_machine.run("undo", "--yes")
        assert mislinked_machine.state() == before

    def test_a_toolkit_joins_ld_so_conf(self, tensorflow_machine):
        tensorflow_machine.remove("/etc/ld.so.conf.d/cuda.conf")
        assert tensorflow_machine.run("repair", "--yes").status == 0
        assert tensorflow_machine.lib in (tensorflow_machine / "/etc/ld.so.conf.d/zz-cudafix.conf").read_text()
