"""Package steps through the real pip and uv, in a new environment, from an index of small wheels."""

import os
import re
import sys
from pathlib import Path

import pytest

from cudafix.actions.environments import CreateVenv
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Step
from cudafix.execution.managers.apt import Apt
from cudafix.execution.managers.dnf import read_transaction
from cudafix.execution.preflight import vetted
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview
from tests.support.environments import always_with_both, execute, simulate, undo, with_both


@always_with_both
def test_an_install_is_forecast_executed_and_undone(environment, index):
    environment.unpack(index.wheel("nvidia-dnn", "1.0"))
    wheels = [index.wheel("nvidia-dnn", "2.0"), index.wheel("torchlet", "5.0", "nvidia-dnn==2.0")]
    step = environment.step("install", "torchlet==5.0")

    forecast = simulate(step).previews[0]
    assert (forecast.added, forecast.replaced) == ({"torchlet": "5.0"}, {"nvidia-dnn": ("1.0", "2.0")})
    assert forecast.download_bytes == (
        sum(w.stat().st_size for w in wheels) if environment.installer == "pip" else None
    )
    assert environment.packages == ["nvidia_dnn-1.0"]

    assert execute(step).failure == ""
    assert environment.packages == ["nvidia_dnn-2.0", "torchlet-5.0"]
    assert undo().problems == []
    assert environment.packages == ["nvidia_dnn-1.0"]


@with_both
def test_a_version_that_the_index_lacks_holds_back_the_removal_before_it(environment, index):
    environment.unpack(index.wheel("torchlet-cpu", "1.0"))
    for version in ("1.0", "1.4", "2.0", "3.0"):
        index.wheel("torchlet", version)
    checked = simulate(environment.step("remove", "torchlet-cpu"), environment.step("install", "torchlet==1.5"))
    assert "has no torchlet==1.5" in checked.failure
    assert "1.4 and 2.0" in checked.failure
    assert checked.plan.automatic == ()


def test_what_is_removed_and_installed_again_is_looked_up_and_shown(environment, index):
    wheel = index.wheel("nvidia-dnn", "1.0")
    environment.unpack(wheel)
    steps = environment.step("remove", "nvidia-dnn"), environment.step("install", "nvidia-dnn==1.0")
    assert simulate(*steps).previews[1].added == {"nvidia-dnn": "1.0"}


@with_both
def test_nothing_is_removed_until_its_replacement_is_downloaded(environment, index):
    environment.unpack(index.wheel("torchlet", "1.0"))
    index.close()
    outcome = execute(environment.step("remove", "torchlet"), environment.step("install", "torchlet==1.0"))
    assert outcome.failure
    assert environment.packages == ["torchlet-1.0"]


@always_with_both
def test_no_package_runs_its_code_before_the_user_agrees(environment, index, tmp_path):
    index.source("kernels", "1.0", f"open({str(tmp_path / 'ran')!r}, 'w'); raise SystemExit('nvcc was not found')")
    step = environment.step("install", "kernels")
    checked = simulate(step)
    assert (checked.failure, checked.previews[0].is_complete) == ("", False)
    assert not (tmp_path / "ran").exists()


def test_a_failure_shows_the_tools_words_and_keeps_its_log(environment, index):
    index.source("kernels", "1.0", "raise SystemExit('nvcc was not found')")
    failure = execute(environment.step("install", "kernels")).failure
    assert "nvcc was not found" in failure
    assert "nvcc was not found" in Path(re.search(r"log is (.*)", failure)[1]).read_text()


def test_offline_steps_read_only_their_folder(environment, index):
    folder = index.wheel("torchlet", "1.0").parent
    index.close()
    assert execute(environment.step("install", "torchlet", offline=str(folder))).failure == ""
    assert environment.packages == ["torchlet-1.0"]


def test_a_folder_that_is_there_already_is_never_taken_for_a_new_environment(tmp_path, index):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/thesis.tex").touch()
    action = CreateVenv(str(tmp_path / "work"), (sys.executable,), "uv")
    assert "exists already" in execute(Step(title="create", reason="", action=action)).failure
    assert os.listdir(tmp_path / "work") == ["thesis.tex"]


@pytest.mark.parametrize(
    ("forecast", "reason"),
    [
        (TransactionPreview(removed={"libcuda1:i386": "1", "gdm3": "1"}), "would also remove gdm3,"),
        (TransactionPreview(download_bytes=1 << 60), "are free"),
    ],
)
def test_a_step_stops_at_an_unnamed_removal_or_a_full_disk(forecast, reason):
    action = SystemPackages("install", ("nvidia-open",), "apt", may_remove=("libcuda1",))
    with pytest.raises(StepFailed, match=reason):
        vetted(Apt(action, CommandRunner("/")), forecast)


def test_dnf_5s_table():
    said = """Package          Arch   Version        Repository      Size
Removing:
 kmod-nvidia     x86_64 3:550.1-1.fc41 <unknown>   90.0 MiB
Upgrading:
 nvidia-libs     i686   3:580.6-1.fc41 cuda       100.0 MiB
   replacing nvidia-libs i686 3:550.1-1.fc41 cuda  98.0 MiB
Installing dependencies:
 dkms            noarch 0:3.1-1.fc41   updates    200.0 KiB

Transaction Summary:
"""
    coming, going = read_transaction(said)
    assert coming == {"nvidia-libs.i686": "3:580.6-1.fc41", "dkms": "3.1-1.fc41"}
    assert going == ["kmod-nvidia", "nvidia-libs.i686"]
