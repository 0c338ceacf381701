"""A flag that is given twice, or that contradicts the machine in a command that changes it, is refused."""

import pytest

from tests.support.commands import cudafix
from tests.support.machines.linux import DRIVER


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("check --python /a --python /b", "--python"),
        ("--driver=535 --driver 550", "--driver"),
        ("snapshot -o a.json --output b.json", "--output"),
        ("undo --root /a --root /b", "--root"),
        ("check --env TOKEN=hunter2 --env TOKEN=hunter3", "TOKEN"),
    ],
)
def test_a_value_that_would_be_lost_is_refused(line, flag):
    result = cudafix(*line.split())
    assert (result.status, result.out) == (2, "")
    assert flag in result.err and "twice" in result.err and "hunter" not in result.err


def test_repeatable_options_and_switches_may_be_repeated(gpu_machine):
    assert gpu_machine.run("check", "--gpu", "T4", "--gpu", "L4", "--json", "--json").status == 0


@pytest.mark.parametrize("command", [("repair",), ("install", "cuda==12.4")])
@pytest.mark.parametrize("stated", [("--driver", "535"), ("--driver", "none"), ("--gpu", "H100")])
def test_other_hardware_than_the_machines_is_refused(loaded_t4, command, stated):
    loaded_t4.ldconfig()
    before = loaded_t4.state()
    result = loaded_t4.run(*command, "--yes", *stated)
    assert result.status == 2 and "this machine has" in result.err
    assert loaded_t4.state() == before


@pytest.mark.parametrize("stated", [("--driver", "550"), ("--driver", DRIVER), ("--gpu", "H100", "--gpu", "T4")])
def test_the_machines_own_hardware_may_be_stated(loaded_t4, stated):
    assert loaded_t4.run("repair", "--dry-run", *stated).status == 0


def test_plan_answers_for_any_hardware(loaded_t4):
    assert loaded_t4.run("plan", "--gpu", "H100", "--driver", "535").status == 0


@pytest.mark.parametrize("mark", ["/etc/slurm/slurm.conf", "/.dockerenv"])
def test_a_login_node_or_an_images_build_installs_for_other_hardware(loaded_t4, mark):
    loaded_t4.write(mark, "")
    loaded_t4.remove("/dev/nvidia0")
    assert loaded_t4.run("repair", "--dry-run", "--gpu", "H100", "--driver", "580").status == 0
