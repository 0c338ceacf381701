"""What a plan and a run's last words tell the user to do next."""

import pytest

from cudafix.cli import executing, install
from cudafix.execution import running
from cudafix.execution.preflight import Preflight
from cudafix.execution.store import Store
from cudafix.execution.transactions import Transactions
from tests.support.commands import cudafix
from tests.support.compiling import program
from tests.support.environments import execute
from tests.support.machines.gpus import T4
from tests.support.machines.linux_parts import equip, onnxruntime

HARDWARE = ("--gpu", "T4", "--driver", "550")


def idle_package_managers(monkeypatch, doing=lambda *_: None):
    monkeypatch.setattr(install, "with_resolving", lambda request, *_, **__: request)
    monkeypatch.setattr(executing, "preflight", lambda plan, *_: Preflight(plan, {}, ""))
    monkeypatch.setattr(Transactions, "carry_out", doing)


def test_an_install_that_brought_too_little_says_what_is_left(gpu_machine, monkeypatch):
    gpu_machine.venv()
    idle_package_managers(monkeypatch)
    result = gpu_machine.run("install", "torch", "--yes")
    assert result.status == 1
    assert "did not bring all" in result.words and "no fault is left" not in result.words


def test_after_ctrl_c_the_next_command_keeps_no_sudo_and_history_names_the_run(gpu_machine, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    gpu_machine.venv()
    idle_package_managers(monkeypatch, interrupt)
    said = gpu_machine.run("install", "torch", "--yes", "--no-sudo").words
    assert "When you are ready, carry on with: cudafix install --no-sudo torch" in said
    history = gpu_machine.run("history").words
    assert "install torch" in history and "interrupted" in history and "for /srv/env" in history


def test_undo_names_the_packages_beforehand(environment, index):
    environment.unpack(index.wheel("torchlet", "1.0"))
    index.wheel("torchlet", "2.0", "helper")
    index.wheel("helper", "1.0")
    execute(environment.step("install", "torchlet==2.0"))
    (line,) = running.undo_preview(running.run_to_undo(Store("/"), ""))
    assert line.endswith("bring back torchlet 1.0; remove helper")


def test_the_tool_that_is_at_hand_makes_a_new_environment_and_is_named(gpu_machine):
    gpu_machine.venv("3.8")
    assert "pipx install uv" in (said := gpu_machine.run("install", "torch>=2.7", "--dry-run").words)
    assert "Afterwards: cudafix install" in said
    gpu_machine.place("/usr/bin/micromamba", program())
    said = gpu_machine.run("install", "torch>=2.7", "--dry-run").words
    said = said.replace(" \\ ", " ")  # where a command wraps depends on the root's path
    assert "micromamba create" in said and "micromamba activate" in said and "by hand" not in said


def test_offline_names_the_python_that_must_fill_the_folder(gpu_machine):
    gpu_machine.venv("3.12")
    said = gpu_machine.run("install", "tensorflow==2.10", "--dry-run", "--offline", "/media/usb").words
    assert "`pip` is that of Python 3.10" in said


def test_an_image_for_pytorch_has_the_compiler_that_triton_calls():
    assert " g++" in cudafix("plan", "torch", "--os", "ubuntu22.04", *HARDWARE, "--format", "dockerfile").out


def test_rival_builds_that_find_their_cuda_are_not_given_another(machine):
    equip(machine, T4)
    machine.toolkit("12.6.77", cudnn="9.5.1")
    onnxruntime(machine, major=0)
    onnxruntime(machine)
    removal, install = machine.commands("--only", "framework.package-conflict")
    assert "uninstall" in removal and install.endswith("pip install onnxruntime-gpu==1.22.0")


def test_an_environment_that_is_not_active_is_named_to_env(gpu_machine):
    gpu_machine.venv()
    gpu_machine.torch()
    gpu_machine.library("/usr/local/cuda/lib64/stubs", "libcuda.so.1", "1.0")
    gpu_machine.variables["LD_LIBRARY_PATH"] = "/usr/local/cuda/lib64/stubs"
    assert "cudafix env --python /srv/env" in gpu_machine.steps()[-1]["reason"]
    gpu_machine.variables["VIRTUAL_ENV"] = "/srv/env"
    assert "(cudafix env)" in gpu_machine.steps()[-1]["reason"]


@pytest.mark.parametrize("form", ["text", "markdown", "sh"])
def test_apts_lists_are_fetched_before_the_first_install_that_is_shown(form):
    shown = cudafix("plan", "torch", "--os", "ubuntu22.04", "--gpu", "T4", "--format", form).out
    assert 0 <= shown.find("apt-get update") < shown.index("apt-get install")
