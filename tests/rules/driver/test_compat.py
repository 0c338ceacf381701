"""A forward-compatibility libcuda works only over the branches that it lists, and never on WSL."""

import pytest

from tests.support.compiling import compiled
from tests.support.machines.gpus import A100

COMPAT = "/usr/local/cuda/compat"


def put_compat_first(machine, version, branches=""):
    machine.library(COMPAT, "libcuda.so.1", version)
    machine.variables["LD_LIBRARY_PATH"] = COMPAT
    if branches:
        note = rf"{{\"format\":1,\"CUDA version\":\"13.1\",\"driver\":[{branches}],\"device\":[1,2]}}"
        source = f'const char note[] __attribute__((section(".note.cuda.fwd_compatibility"))) = "{note}";'
        built = compiled(source, "-shared", "-fPIC", "-nostdlib", "-Wl,-soname=libcuda.so.1")
        machine.place(f"{COMPAT}/libcuda.so.{version}", built)


@pytest.mark.parametrize(
    ("host", "branches", "works"),
    [
        ("550.107.02", "535,550,590", True),
        ("560.35.03", "535,550,590", False),
        ("560.35.03", "560,590", True),  # the file outranks the matrix
        ("550.107.02", "", True),
        ("560.35.03", "", False),
        ("590.44.01", "", True),
    ],
)
def test_a_newer_library_needs_a_branch_that_it_lists(booted_machine, host, branches, works):
    booted_machine.gpus(A100).load_driver(host).driver_libraries(host)
    booted_machine.write("/.dockerenv", "")
    put_compat_first(booted_machine, "590.48.01", branches)
    assert booted_machine.faults() == ([] if works else [("driver.compat-misused", "error")])


@pytest.mark.parametrize(("compat", "faults"), [("535.183.01", ["driver.compat-misused"]), ("575.57.08", [])])
def test_under_gvisor_the_hosts_nvml_gives_its_version(booted_machine, compat, faults):
    booted_machine.write("/proc/version", "Linux version 4.19.0-gvisor #1 SMP\n")
    booted_machine.remove("/sys/bus")
    for name in ("ctl", "-uvm", "0"):
        booted_machine.node(f"/dev/nvidia{name}")
    booted_machine.driver_libraries("570.133.07")
    put_compat_first(booted_machine, compat)
    assert booted_machine.fault_ids() == faults


def test_no_compat_library_works_in_docker_on_wsl(booted_machine):
    booted_machine.wsl().write("/.dockerenv", "")
    put_compat_first(booted_machine, "590.48.01")
    assert booted_machine.faults() == [("driver.compat-misused", "error")]
    assert booted_machine.commands() == ["unset LD_LIBRARY_PATH"]
