"""Where `install cuda` takes its toolkit from, beside a distribution's driver."""

import pytest

from cudafix.actions.packages import SystemPackages
from cudafix.execution.managers.apt import Apt
from cudafix.execution.preflight import vetted
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview
from tests.support.machines.gpus import T4

OWN = "apt-get install --yes --no-install-recommends nvidia-cuda-toolkit"
R535 = "535.261.03"


def debian(machine, version=R535, libcuda="libcuda1"):
    machine.write("/etc/os-release", 'ID=debian\nVERSION_ID="12"\n')
    machine.gpus(T4).driver_libraries(version)
    machine.module(version)
    machine.load_driver(version)
    for name in (libcuda, "nvidia-kernel-dkms"):
        machine.deb(name, f"{version}-1")
    return machine


def test_debians_own_toolkit_serves_its_release(booted_machine):
    assert debian(booted_machine).commands("cuda==11.8") == [OWN]
    assert "/usr/local" not in booted_machine.run("plan", "cuda==11.8").out


def test_ubuntus_own_toolkit_serves_its_release(booted_machine):
    assert booted_machine.gpus(T4).install_driver(R535).load_driver(R535).commands("cuda==12.0") == [OWN]


def test_it_is_not_taken_where_apt_would_add_another_drivers_libcuda(booted_machine):
    steps = str(debian(booted_machine, "470.256.02", "libnvidia-tesla-470-cuda1").steps("cuda==11.8"))
    assert "redistrib_11.8" in steps and "nvidia-cuda-toolkit" not in steps


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("cuda==11.7", None),
        ("cuda==11.8 cudnn", None),
        ("cuda==11.8 driver==470", None),
        ("cuda==11.8", lambda machine: machine.deb("cuda-keyring", "1.1-1")),
        ("cuda==11.8", lambda machine: machine.toolkit("11.2.152")),
    ],
)
def test_nor_for_another_job_or_beside_nvidias(booted_machine, words, change):
    debian(booted_machine)
    if change:
        change(booted_machine)
    steps = str(booted_machine.steps(*words.split()))
    assert "redistrib_11." in steps and "nvidia-cuda-toolkit" not in steps


@pytest.mark.parametrize("forecast", [{"added": {"libcuda1": "2"}}, {"replaced": {"libcuda1": ("1", "2")}}])
def test_it_stops_if_the_simulation_touches_the_driver(forecast):
    apt = Apt(SystemPackages("install", ("nvidia-cuda-toolkit",), "apt", keeps_driver=True), CommandRunner("/"))
    assert vetted(apt, TransactionPreview(added={"libnvidia-ml-dev": "11.8", "libcudart11.0": "11.8"})).added
    with pytest.raises(StepFailed, match="change the driver, by installing libcuda1"):
        vetted(apt, TransactionPreview(**forecast))


def test_an_open_release_is_one_whose_ptx_the_driver_compiles(booted_machine):
    assert debian(booted_machine).run("plan", "cuda", "--json").json["stack"]["cuda"] == "12.2"
    assert "apt-get install --yes cuda-toolkit-12-3" in booted_machine.commands("cuda>=12.3")


def test_a_new_driver_that_is_behind_its_toolkit_says_what_it_cannot_run(booted_machine):
    debian(booted_machine, "470.256.02", "libnvidia-tesla-470-cuda1")
    assert "its PTX needs R550" in booted_machine.run("plan", "driver==535", "cuda==12.4").words
    assert "PTX" not in booted_machine.run("plan", "driver==535", "cuda").words


def test_debians_name_for_the_toolkit_is_understood(booted_machine):
    assert debian(booted_machine).commands("nvidia-cuda-toolkit==11.8") == [OWN]


def test_an_older_compiler_is_installed_once(booted_machine):
    debian(booted_machine).toolkit("11.8.89")
    assert booted_machine.commands("cuda==11.8") == ["apt-get install --yes g++-11"]
    booted_machine.write("/usr/bin/g++-11", "")
    assert booted_machine.commands("cuda==11.8") == []
