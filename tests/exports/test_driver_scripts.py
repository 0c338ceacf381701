"""An exported script installs only the planned driver. The package manager is a stand-in that prints set answers."""

import os
import subprocess

import pytest

from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Step
from cudafix.exports.script import shell_script

R580, R610 = "580.95.05", "610.43.02"


def run(tmp_path, manager, answers, download_status=0):
    """Run a script that changes the driver's source, and return its result and the changes that it made."""
    actions = [
        SystemPackages("remove", ("libcuda1",), manager),
        SystemPackages("install", ("nvidia-open", "nvidia-settings"), manager, driver="580"),
    ]
    steps = [Step(title="Step", reason="", action=action, privilege="root") for action in actions]
    log = tmp_path / "changes"
    log.touch()
    cases = "".join(f"*{word}*) printf '{answer}' ;; " for word, answer in answers.items())
    cases += f"*--download*) echo download >>{log}; exit {download_status} ;; "
    tools = dict.fromkeys(("apt-get", "apt-cache", "dnf"), f'case "$*" in {cases}update) ;; *) echo $1 >>{log} ;; esac')
    for name, code in (tools | {"sudo": '"$@"', "dpkg-query": "echo ii", "rpm": ":"}).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", shell_script(steps, "/")], env=variables, capture_output=True, text=True)
    return done, log.read_text().split()


def policy(candidate):
    return rf"nvidia-open:\n  Installed: (none)\n  Candidate: {candidate}-1\n  Version table:\n     {R580}-1 500\n"


def simulation(libcuda):
    return rf"Inst nvidia-settings ({R610}-1 x [amd64])\nInst libcuda1:i386 [535.1-1] (2:{libcuda}-1 x [i386])\n"


WITH_THE_BRANCH = pytest.mark.parametrize(
    ("manager", "answers"),
    [("apt", {"policy": policy(R580), "simulate": simulation(R580)}), ("dnf", {"repoquery": rf"{R580}\n{R610}\n"})],
)


@WITH_THE_BRANCH
def test_the_planned_branch_is_installed(tmp_path, manager, answers):
    done, changes = run(tmp_path, manager, answers)
    assert (done.returncode, changes) == (0, ["download", "remove", "install"]), done.stderr


@WITH_THE_BRANCH
def test_the_former_driver_stays_if_the_download_fails(tmp_path, manager, answers):
    done, changes = run(tmp_path, manager, answers, download_status=100)
    assert (done.returncode, changes) == (100, ["download"])


@pytest.mark.parametrize(("manager", "answers"), [("apt", {"policy": policy(R610)}), ("dnf", {"repoquery": R610})])
def test_the_former_driver_stays_if_the_branch_is_not_offered(tmp_path, manager, answers):
    done, changes = run(tmp_path, manager, answers)
    assert (done.returncode, changes) == (1, []) and "do not offer nvidia-open of driver 580" in done.stderr


def test_a_metapackage_that_brings_another_branch_is_not_installed(tmp_path):
    done, changes = run(tmp_path, "apt", {"policy": policy(R580), "simulate": simulation(R610)})
    assert (done.returncode, changes) == (1, []) and f"libcuda1 {R610}" in done.stderr
