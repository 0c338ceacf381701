"""Which tool a package step gets, and when it is left to whoever else manages the environment."""

import pytest

from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Plan, Step
from cudafix.cli import executing, verify
from cudafix.cli.reporting import Result
from cudafix.model.request import Request
from cudafix.pipeline.inspection import inspect_machine
from cudafix.planning.host_adaptation import adapt_to_host
from tests.support.compiling import program


@pytest.fixture
def needs_another_build(gpu_machine):
    """PyTorch for CUDA 13 on a driver for CUDA 12, in a project's .venv."""
    gpu_machine.venv(prefix="/srv/project/.venv")
    gpu_machine.torch("2.9.1", "13.0.48", "9.13.0.50", "sm_75 sm_80 sm_90")
    return gpu_machine


def test_an_environment_without_pip_gets_uv_once_that_is_at_hand(needs_another_build):
    machine = needs_another_build
    machine.remove(f"{machine.site}/pip-24.0.dist-info")
    assert "needs uv, which is not on PATH" in machine.steps()[0]["reason"]
    machine.place("/usr/bin/uv", program())
    assert not any(step["manual"] for step in machine.steps())
    assert all(line.startswith("uv pip ") for line in machine.commands())


def test_an_externally_managed_python_gets_a_venv_beside_it(gpu_machine):
    gpu_machine.place("/usr/bin/python3.12", program())
    gpu_machine.link("/usr/bin/python3", "python3.12")
    for name in ("EXTERNALLY-MANAGED", "os.py"):
        gpu_machine.write(f"/usr/lib/python3.12/{name}", "")
    plan = gpu_machine.run("install", "torch", "--dry-run", "--json").json
    commands = [" ".join(command) for step in plan["steps"] for command in step["commands"]]
    assert "/usr/bin/python3 -m venv" in commands[0]
    assert not any("/usr/bin/python3 -m pip" in command for command in commands)


def test_offline_names_what_to_download(needs_another_build):
    said = needs_another_build.run("repair", "--dry-run", "--offline", "/media/usb").words
    assert "pip wheel --wheel-dir /media/usb" in said
    assert "--no-index" in said


def test_install_asks_for_a_gpu_when_none_is_in_sight(machine):
    machine.venv()
    result = machine.run("install", "torch", "--yes")
    assert result.status == 2
    assert "--gpu" in result.err


@pytest.mark.parametrize(
    ("name", "may_remove"),
    [("nvidia-driver-580", ("libnvidia-compute-550",)), ("linux-modules-nvidia-550-6.8.0-1", ())],
)
def test_only_another_driver_may_push_out_the_present_one(machine, name, may_remove):
    machine.deb("libnvidia-compute-550", "550.107.02")
    step = Step(title="install", reason="", action=SystemPackages("install", (name,), "apt"))
    assert adapt_to_host(inspect_machine(Request(root=str(machine.root))), step).action.may_remove == may_remove


@pytest.mark.parametrize(("verified", "status"), [(0, 0), (1, 1), (3, 0)])
def test_a_busy_gpu_does_not_turn_a_repair_into_a_failure(monkeypatch, verified, status):
    monkeypatch.setattr(executing, "_agrees", lambda question: True)
    monkeypatch.setattr(verify, "run_verification", lambda request: verified)
    result, consent = Result(None, Plan(), 0, None, []), executing.Consent(False, False, False, False)
    assert executing._offer_verification(Request(), result, consent) == status
    assert executing._offer_verification(Request(pid=1), result, consent) == 0
