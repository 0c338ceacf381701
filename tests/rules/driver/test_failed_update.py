"""An update whose libraries arrived beside the former driver's, and whose module did not."""

import pytest

from tests.support.machines.gpus import T4
from tests.support.machines.linux import KERNEL, SYSTEM_LIBRARIES

OLD, NEW = "470.256.02", "535.261.03"
LOG = f"/var/lib/dkms/nvidia-current/{NEW}/build/make.log"
BUILD = f"dkms install --force -m nvidia-current -v {NEW} -k {KERNEL}"


@pytest.fixture
def updated(booted_machine):
    machine = booted_machine.gpus(T4).load_driver(OLD)
    machine.module(OLD)
    machine.driver_libraries(OLD, f"{SYSTEM_LIBRARIES}/nvidia/tesla-470")
    machine.deb("libnvidia-tesla-470-cuda1", f"{OLD}-1")
    machine.driver_libraries(NEW, f"{SYSTEM_LIBRARIES}/nvidia/current")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        machine.link(f"{SYSTEM_LIBRARIES}/{name}", f"nvidia/current/{name}")
    machine.deb("libcuda1", f"{NEW}-1")
    machine.write(f"/var/lib/dkms/nvidia-current/{NEW}/source/dkms.conf", "")
    return machine


def test_a_failed_build_is_named_and_quoted(updated):
    updated.write(LOG, f"DKMS make.log for kernel {KERNEL}\nnv.c:1:9: error: no such flag\n")
    [finding] = updated.findings()
    assert finding["id"] == "driver.module-not-built" and NEW in finding["summary"]
    assert LOG in finding["evidence"][0] and finding["evidence"][1] == "nv.c:1:9: error: no such flag"
    assert "search path" not in str(updated.steps())


def test_a_build_that_ran_out_of_memory_is_run_again(updated):
    updated.write(LOG, "gcc-12: fatal error: Killed signal terminated program cc1\n")
    assert updated.commands() == [BUILD]
    assert updated.steps()[-1]["title"] == "Check again, then reboot"


def test_a_build_that_never_ran_is_run(updated):
    assert updated.fault_ids() == ["driver.version-mismatch"]
    assert updated.commands() == [BUILD]


@pytest.mark.parametrize(
    ("metapackage", "release", "line"),
    [
        ("virtual", "6.8.0-99-generic", "generic"),
        ("virtual-hwe-24.04", "6.14.0-33-generic", "generic-hwe-24.04"),
        ("generic-hwe-24.04-edge", "6.14.0-33-generic", "generic-hwe-24.04-edge"),
        ("oem-24.04c", "6.14.0-1012-oem", "oem-24.04c"),
        ("aws-lts-24.04", "6.8.0-1040-aws", "aws-lts-24.04"),
        ("nvidia-64k-6.11", "6.11.0-1016-nvidia-64k", "nvidia-64k-6.11"),
        ("cloud-amd64", "6.1.0-25-cloud-amd64", "cloud-amd64"),
        ("amd64", "6.1.0-25-cloud-amd64", ""),
    ],
)
def test_a_kernel_is_tied_to_the_metapackage_that_brings_its_successors(booted_machine, metapackage, release, line):
    booted_machine.gpus(T4).kernel(release)
    booted_machine.deb(f"linux-image-{metapackage}", "1")
    assert booted_machine.context().snapshot.driver.boot.kernel(release).line == line
