"""Releases that are known to fail with a driver or a GPU."""

import pytest

from compat_matrix import load
from cudafix.model.facts import known
from cudafix.model.hardware import Driver
from cudafix.model.snapshot import Package, Snapshot, Toolkit
from cudafix.rules.engine import diagnose_without_files
from tests.support.machines.gpus import RTX_4090, RTX_5090
from tests.support.machines.linux_parts import FROM_VOLTA, equip

ID = "framework.known-bad"


def severities(machine):
    return [severity for fault, severity in machine.faults(info=True) if fault == ID]


def numba(machine, version="0.61.2", driver="580.65.06"):
    equip(machine, RTX_4090, driver=driver).toolkit("12.8.93")
    machine.wheel("numba", version)


@pytest.mark.parametrize(
    ("version", "driver", "expected"),
    [
        ("0.62.1", "580.65.06", ["warning"]),
        ("0.61.2", "595.58.03", ["warning"]),
        ("0.63.0", "580.65.06", []),
        ("0.61.2", "575.57.08", []),
        ("0.62.0.dev0", "580.65.06", []),
    ],
)
def test_numba_before_its_fix_on_a_driver_from_580(machine, version, driver, expected):
    numba(machine, version, driver)
    assert severities(machine) == expected


def test_the_fix_is_an_upgrade(machine):
    numba(machine)
    assert machine.commands()[-1].endswith("numba>=0.63")


def test_numba_cuda_replaces_the_faulty_target(machine):
    numba(machine)
    machine.wheel("numba-cuda", "0.20.0")
    assert severities(machine) == []


@pytest.mark.parametrize(("requirement", "severity"), [("numba>=0.51", "info"), ('numba; extra == "all"', "warning")])
def test_a_numba_that_another_package_brought_is_a_note(machine, requirement, severity):
    numba(machine)
    machine.wheel("librosa", "0.11.0", requires=[requirement])
    assert severities(machine) == [severity]


def test_a_fix_that_a_pin_excludes_is_left_to_the_user(machine):
    equip(machine, RTX_5090).torch("2.7.0", "12.8.90", "9.7.1.26", FROM_VOLTA)
    machine.append(f"{machine.site}/torch-2.7.0+cu128.dist-info/METADATA", "Requires-Dist: triton==3.3.0\n")
    machine.wheel("triton", "3.3.0")
    assert severities(machine) == ["info"]
    machine.wheel("fla-core", "0.4.1")
    (step,) = machine.steps("--only", ID)
    assert step["manual"] and "torch" in step["reason"]


def test_stated_versions_are_enough():
    snapshot = Snapshot(
        driver=Driver(loaded=known("580.82.07", "the text")),
        toolkits=[Toolkit(home="", kind="standalone", version=known("12.8", "the text"))],
        packages=[Package(manager="pip", name="numba", version="0.61.2")],
    )
    findings = diagnose_without_files(snapshot, load()).findings
    assert [(finding.id, finding.severity) for finding in findings] == [(ID, "warning")]
