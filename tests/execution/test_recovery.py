"""A run that is killed or fails is rolled back before anything new is judged."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from cudafix.actions.environments import CreateVenv
from cudafix.actions.plan import Step
from cudafix.execution import store
from cudafix.execution.managers.uv import Uv
from cudafix.execution.managers.venv import Venv
from cudafix.execution.recovery import recover
from cudafix.execution.runner import quiet
from tests.support import killing
from tests.support.commands import cudafix
from tests.support.environments import execute, fingerprint, onnxruntime, undo


@pytest.fixture
def broken_environment(environment, index, tmp_path):
    """It has the user's own CPU build of ONNX Runtime, which a repair removes and replaces."""
    (environment.prefix / "pyvenv.cfg").open("a").write("uv = 0.9.0\n")
    own = onnxruntime(index, "onnxruntime", "1.20.1", also={"onnxruntime/my_op.py": "mine"})
    environment.install_by_hand(own)
    own.unlink()
    onnxruntime(index, "onnxruntime-gpu", "1.20.2")
    environment.about = ("--python", environment.prefix, *killing.HARDWARE)
    environment.before = fingerprint(environment.prefix)
    return environment


@pytest.fixture
def stalled(broken_environment, tmp_path, monkeypatch):
    """A repair whose installer stands still after the removal, until the file `go` exists."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uv").write_text(f"""#!/bin/sh
case "$*" in *--dry-run*|*--prefix*|*uninstall*) ;; *)
  touch {tmp_path}/waiting; while [ ! -e {tmp_path}/go ]; do sleep 0.05; done ;;
esac
PATH={os.environ["PATH"]} exec uv "$@"
""")
    (tmp_path / "bin/uv").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        child = killing.start("repair", "--yes", *broken_environment.about)
    family = killing.freeze_when(child, (tmp_path / "waiting").exists)
    assert family, child.communicate()
    yield child, family
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def faults(environment):
    findings = cudafix("check", "--json", *environment.about).json["findings"]
    return [(finding["id"], finding["severity"]) for finding in findings if finding["severity"] != "info"]


@pytest.mark.slow
def test_killed_after_the_removal_check_says_so_and_repair_carries_on(broken_environment, stalled, tmp_path):
    killing.kill(*stalled, with_children=True)
    assert broken_environment.packages == []
    assert faults(broken_environment) == [("run.unfinished", "error")]
    assert cudafix("repair", "--dry-run", "--json", *broken_environment.about).json["steps"][0]["fixes"] == [
        "run.unfinished"
    ]
    assert cudafix("repair", *broken_environment.about).status == 2  # a rollback needs consent too
    assert cudafix("history", "--prune", "--yes", "--json").json["pruned"] == []
    assert list(tmp_path.glob("cudafix-*"))

    assert cudafix("repair", "--yes", *broken_environment.about).status == 0
    assert "onnxruntime_gpu-1.20.2" in broken_environment.packages
    assert faults(broken_environment) == []
    assert not list(tmp_path.glob("cudafix-*"))
    assert len(cudafix("history", "--json").json["runs"]) == 1
    assert undo().problems == []
    assert fingerprint(broken_environment.prefix) == broken_environment.before


@pytest.mark.slow
def test_a_package_manager_that_outlives_cudafix_keeps_the_lock(
    broken_environment, stalled, index, tmp_path, monkeypatch
):
    monkeypatch.setattr(store, "_ORPHAN_SECONDS", 0)
    orphans = killing.kill(*stalled, with_children=False)
    assert cudafix("undo", "--yes").status == cudafix("repair", "--yes", *broken_environment.about).status == 2
    (tmp_path / "go").touch()
    monkeypatch.setattr(store, "_ORPHAN_SECONDS", 60)
    assert orphans and cudafix("undo", "--yes").status == 0
    assert fingerprint(broken_environment.prefix) == broken_environment.before
    assert not list(tmp_path.glob("cudafix-*"))


@pytest.mark.slow
def test_after_a_kill_a_half_written_file_goes_and_an_edited_one_stops_everything(broken_environment, stalled):
    killing.kill(*stalled, with_children=True)
    module = broken_environment.site / "onnxruntime/__init__.py"
    module.parent.mkdir()
    module.write_text("patched = True")
    refused = cudafix("repair", "--yes", *broken_environment.about)
    assert refused.status == 1 and "__init__.py" in refused.words
    assert cudafix("undo", "--yes").status == 1
    assert module.read_text() == "patched = True"

    module.write_text("build = 'onnxruntime-g")
    assert cudafix("undo", "--yes").status == 0
    assert fingerprint(broken_environment.prefix) == broken_environment.before


@pytest.mark.slow
def test_a_run_that_cannot_be_rolled_back_can_be_given_up(broken_environment, stalled, index):
    killing.kill(*stalled, with_children=True)
    broken_environment.install_by_hand(onnxruntime(index, "onnxruntime", "1.21.0"))
    assert cudafix("repair", "--yes", *broken_environment.about).status == 1
    (run,) = cudafix("history", "--json").json["runs"]
    assert cudafix("history", "--prune", run["id"], "--yes").status == 0
    assert faults(broken_environment) == [("framework.cpu-only", "error")]


@pytest.mark.slow
def test_another_environment_is_told_which_one_the_killed_run_was_changing(broken_environment, stalled):
    killing.kill(*stalled, with_children=True)
    findings = cudafix("check", "--json", "--python", sys.executable, "--only", "run.*").json["findings"]
    assert [finding["severity"] for finding in findings] == ["warning"]
    assert str(broken_environment.prefix) in " ".join(findings[0]["evidence"])


def test_an_undo_that_is_killed_is_reported_and_finished_by_the_next(broken_environment):
    assert cudafix("repair", "--yes", *broken_environment.about).status == 0
    assert killing.run("undo", "--yes", die_at=12).status == 137
    assert ("run.unfinished", "error") in faults(broken_environment)
    assert cudafix("undo", "--yes").status == 0
    assert fingerprint(broken_environment.prefix) == broken_environment.before
    assert not (broken_environment.prefix / ".cudafix").exists()


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failure_after_the_removal_is_rolled_back_at_once(environment, index, monkeypatch, error):
    change = Uv.change

    def change_and_fail(self):
        change(self)
        if not self.removes:
            raise error

    monkeypatch.setattr(Uv, "change", change_and_fail)
    environment.unpack(index.wheel("torchlet-cpu", "1.0"))
    index.wheel("torchlet", "1.0")
    before = fingerprint(environment.prefix)
    outcome = execute(environment.step("remove", "torchlet-cpu"), environment.step("install", "torchlet"))
    assert outcome.failure and not outcome.can_be_undone
    assert outcome.is_interrupted == isinstance(error, KeyboardInterrupt)
    assert fingerprint(environment.prefix) == before
    assert cudafix("history", "--json").json["runs"][0]["steps"] == []


def die_after(kind, method, *steps):
    """Execute steps in a child that ends abruptly when that method first returns."""
    pid = os.fork()
    if not pid:
        real = getattr(kind, method)
        setattr(kind, method, lambda *arguments: (real(*arguments), os._exit(137)))
        try:
            execute(*steps)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 137


def test_after_a_kill_an_edit_through_a_hard_link_and_files_with_temporary_names_are_the_users(environment, index):
    index.wheel("torchlet", "1.0")
    die_after(Uv, "change", environment.step("install", "torchlet"))
    own = [environment.prefix.parent / ".tmpABC123", environment.site / "kernel.c~", environment.site / "~notes"]
    for path in own:
        path.touch()
    with (environment.site / "torchlet.py").open("a") as module:
        module.write("patched = True\n")
    assert "torchlet.py" in undo().problems[0]
    (environment.site / "torchlet.py").unlink()
    assert undo().problems == []
    assert all(path.exists() for path in own)


def test_a_venv_made_by_hand_in_place_of_a_killed_one_is_left_alone(index, tmp_path):
    prefix = tmp_path / "new"
    die_after(Venv, "execute", Step(title="make", reason="", action=CreateVenv(str(prefix), (sys.executable,), "uv")))
    shutil.rmtree(prefix)
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, prefix], check=True)
    before = fingerprint(prefix)
    assert recover(store.Store("/"), quiet).done == []
    assert undo().problems
    assert fingerprint(prefix) == before


def test_an_older_run_is_not_undone_under_an_unfinished_one(environment, index):
    index.wheel("torchlet", "1.0")
    older = execute(environment.step("install", "torchlet")).run_id
    die_after(Uv, "change", environment.step("remove", "torchlet"))
    assert cudafix("undo", older, "--yes").status == 1
    assert undo().problems == []
    assert environment.packages == ["torchlet-1.0"]


def test_undo_after_a_rollback_does_not_reach_past_it(environment, index):
    index.wheel("helper", "1.0")
    index.wheel("torchlet", "1.0")
    execute(environment.step("install", "helper"))
    assert execute(environment.step("install", "torchlet"), environment.step("install", "lacking")).failure
    assert cudafix("undo", "--yes").status == 0
    assert environment.packages == ["helper-1.0"]
    assert cudafix("undo", "--yes").status == 0
    assert environment.packages == []


def test_the_log_holds_no_token_of_an_index(environment, index, monkeypatch):
    index.source("kernels", "1.0", "raise SystemExit('see https://builds.example/log?token=s3cr3tv4lue')")
    failure = execute(environment.step("install", "kernels")).failure
    (run,) = store.Store("/").runs()
    with open(run.log_path) as log:
        said = log.read()
    assert "builds.example" in said and "s3cr3tv4lue" not in said + failure
