"""Which driver is installed, whether it suits the GPU, and whether its parts agree."""

import time

import pytest

from tests.support.commands import require_root
from tests.support.machines.gpus import A100, GTX_1080_TI, K80, RTX_3090, RTX_5090, T4
from tests.support.machines.linux import DRIVER, KERNEL, NEWER_KERNEL, SYSTEM_LIBRARIES

OPEN = "Dual MIT/GPL"
HISTORY = (
    "Start-Date: 2024-12-03  06:25:01\nCommandline: /usr/bin/unattended-upgrade\n"
    f"Upgrade: libnvidia-compute-550:amd64 (550.90.07-0ubuntu0.24.04.1, {DRIVER}-0ubuntu0.24.04.1)\n"
)


def packages(machine):
    return [
        word
        for command in machine.commands()
        if command.startswith("apt-get")
        for word in command.split()
        if "nvidia" in word or "cuda" in word
    ]


@pytest.mark.parametrize(
    ("card", "package", "pinned"),
    [
        (GTX_1080_TI, "nvidia-driver-580", True),
        (K80, "nvidia-driver-470", True),
        (RTX_5090, "nvidia-driver-580-open", False),
    ],
)
def test_a_missing_driver_is_chosen_for_the_card(booted_machine, card, package, pinned):
    booted_machine.gpus(card).bind("nouveau")
    assert booted_machine.faults() == [("driver.missing", "error")]
    assert packages(booted_machine) == [package]
    assert ("/etc/apt/preferences.d" in booted_machine.commands()[0]) == pinned


def test_a_card_that_the_matrix_lacks_gets_no_guess(booted_machine):
    booted_machine.gpus("7fff")
    assert booted_machine.faults() == [("driver.missing", "error")]
    assert booted_machine.commands() == []


def test_libraries_alone_are_no_driver(booted_machine):
    booted_machine.gpus(T4).driver_libraries()
    booted_machine.deb("libnvidia-compute-550", f"{DRIVER}-1")
    assert booted_machine.faults() == [("driver.missing", "error")]
    assert packages(booted_machine) == ["nvidia-headless-580-open", "nvidia-utils-580"]


@pytest.mark.parametrize(
    ("release", "installed", "wanted"),
    [
        ("debian", "nvidia-kernel-dkms", "libcuda1"),
        ("debian", "nvidia-tesla-470-kernel-dkms", "libnvidia-tesla-470-cuda1"),
        ("ubuntu", "nvidia-dkms-550-server", "libnvidia-compute-550-server"),
    ],
)
def test_a_loaded_module_without_libcuda_gets_its_channels_package(booted_machine, release, installed, wanted):
    booted_machine.write("/etc/os-release", f"ID={release}\n")
    booted_machine.gpus(T4).load_driver().module()
    booted_machine.deb(installed, f"{DRIVER}-1")
    assert booted_machine.faults() == [("library.missing", "error")]
    assert packages(booted_machine) == [wanted]


@pytest.mark.parametrize(
    ("card", "version", "licence", "fault", "package"),
    [
        (GTX_1080_TI, "590.48.01", OPEN, "driver.gpu-unsupported", "nvidia-driver-580"),
        (GTX_1080_TI, "570.133.07", OPEN, "driver.gpu-unsupported", "nvidia-driver-570"),
        (RTX_5090, DRIVER, OPEN, "driver.gpu-unsupported", "nvidia-driver-580-open"),
        (RTX_5090, "570.133.07", "NVIDIA", "driver.open-module-required", "nvidia-driver-570-open"),
    ],
)
def test_a_driver_that_does_not_suit_the_card(booted_machine, card, version, licence, fault, package):
    booted_machine.gpus(card).install_driver(version, licence=licence)
    assert booted_machine.faults() == [(fault, "error")]
    assert packages(booted_machine) == [package]


def test_cards_that_need_opposite_modules_leave_the_choice_to_a_person(booted_machine):
    booted_machine.gpus(RTX_5090, GTX_1080_TI).install_driver("580.65.06").load_driver("580.65.06")
    assert all(step["manual"] for step in booted_machine.steps())
    assert "No Linux driver runs both" in booted_machine.steps()[0]["reason"]


def test_an_old_second_card_does_not_cost_the_working_one_its_driver(booted_machine):
    booted_machine.gpus(RTX_3090, K80).install_driver().load_driver()
    assert booted_machine.faults() == [("driver.gpu-unsupported", "warning")]
    assert all(step["manual"] for step in booted_machine.steps())


def test_an_upgrade_that_drops_the_card_is_not_answered_with_a_reboot(booted_machine):
    booted_machine.gpus(GTX_1080_TI).install_driver("590.48.01").load_driver("580.65.06")
    booted_machine.job(4021, "python3")
    assert booted_machine.faults() == [("driver.gpu-unsupported", "error")]
    install = next(step for step in booted_machine.steps() if "nvidia-driver-580" in step["commands"][-1])
    assert install["manual"] and "python3 (4021)" in install["disrupts"]


def test_the_drivers_own_word_counts_for_a_card_that_the_matrix_lacks(booted_machine):
    booted_machine.gpus("7fff").install_driver("580.65.06").load_driver("580.65.06")
    assert booted_machine.faults() == []
    booted_machine.log(
        f"NVRM: The NVIDIA GPU {booted_machine.gpu_slots[0]} (PCI ID: 10de:7fff)",
        "NVRM: installed in this system requires use of the NVIDIA open kernel modules.",
        f"NVRM: GPU {booted_machine.gpu_slots[0]}: RmInitAdapter failed! (0x22:0x56:884)",
    )
    assert booted_machine.faults() == [("driver.open-module-required", "error")]


def test_a_vgpu_that_the_usual_driver_turns_down(unloaded_t4):
    unloaded_t4.write("/sys/class/dmi/id/product_name", "Virtual Machine\n")
    unloaded_t4.log(
        f"NVRM: The NVIDIA GPU {unloaded_t4.gpu_slots[0]} (PCI ID: 10de:1eb8)",
        "NVRM: installed in this system is not supported by the",
        f"NVRM: NVIDIA {DRIVER} driver release.",
    )
    assert unloaded_t4.faults() == [("driver.gpu-unsupported", "error")]
    assert "GRID" in unloaded_t4.said() and unloaded_t4.commands() == []


def test_an_update_under_a_running_kernel_takes_a_reboot(unloaded_t4):
    unloaded_t4.load_driver("550.90.07").write("/var/log/apt/history.log", HISTORY)
    assert unloaded_t4.faults() == [("driver.version-mismatch", "error")]
    assert f"unattended-upgrades replaced 550.90.07 with {DRIVER} on 3 December 2024" in unloaded_t4.said()
    assert [step.reboots for step in unloaded_t4.plan().steps] == [True]


def test_no_plain_reboot_while_the_next_kernel_lacks_the_module(unloaded_t4):
    unloaded_t4.load_driver("550.90.07").kernel(NEWER_KERNEL, headers=True)
    assert f"Do not reboot yet. First give kernel {NEWER_KERNEL}" in unloaded_t4.said()
    assert unloaded_t4.commands() == [f"dkms install -m nvidia -v {DRIVER} -k {NEWER_KERNEL}"]
    assert [step.reboots for step in unloaded_t4.plan().steps] == [False, True]


def test_an_old_module_on_disk_is_rebuilt(unloaded_t4):
    unloaded_t4.load_driver("550.90.07").module("550.90.07")
    assert "A reboot alone will not help" in unloaded_t4.said()
    assert unloaded_t4.commands() == [f"dkms install --force -m nvidia -v {DRIVER} -k {KERNEL}"]


def test_an_old_module_that_outlived_a_reboot_is_in_the_initramfs(unloaded_t4):
    unloaded_t4.load_driver("550.90.07").write("/proc/stat", f"btime {int(time.time()) + 60}\n")
    assert unloaded_t4.commands() == [f"update-initramfs -u -k {KERNEL}"]


def test_a_stray_libcuda_is_taken_off_the_path(loaded_t4):
    loaded_t4.library("/opt/old", "libcuda.so.1", "535.183.01")
    loaded_t4.variables["LD_LIBRARY_PATH"] = "/opt/old"
    assert loaded_t4.faults() == [("driver.version-mismatch", "error")]
    assert loaded_t4.commands() == ["unset LD_LIBRARY_PATH"]


def test_a_link_to_a_leftover_is_a_links_fault(loaded_t4):
    loaded_t4.library(SYSTEM_LIBRARIES, "libcuda.so.1", "535.183.01")
    assert [fault for fault, _ in loaded_t4.faults()] == ["link.wrong-target"]


def test_a_runfile_over_packages(loaded_t4):
    loaded_t4.write("/usr/bin/nvidia-uninstall", "\x7fELF")
    assert loaded_t4.faults() == [("driver.mixed-install", "warning")]
    assert loaded_t4.commands()[0] == "/usr/bin/nvidia-uninstall"


def test_a_runfile_alone_is_healthy_and_never_gets_packages(booted_machine):
    booted_machine.gpus(T4).load_driver().driver_libraries()
    booted_machine.module()
    booted_machine.write("/usr/bin/nvidia-uninstall", "\x7fELF")
    assert booted_machine.faults() == []
    booted_machine.kernel(NEWER_KERNEL, headers=True)
    assert booted_machine.commands() == [f"sh NVIDIA-Linux-x86_64-{DRIVER}.run --dkms --kernel-name={NEWER_KERNEL}"]


@pytest.mark.parametrize(
    ("card", "compat", "error"), [(RTX_3090, "570.86.10", "804"), (A100, "535.183.01", "803"), (A100, "570.86.10", "")]
)
def test_forward_compatibility_is_for_newer_libraries_on_data_centre_cards(booted_machine, card, compat, error):
    booted_machine.gpus(card).install_driver().load_driver().library(
        "/usr/local/cuda-12.8/compat", "libcuda.so.1", compat
    )
    booted_machine.write("/etc/ld.so.conf.d/00-compat.conf", "/usr/local/cuda-12.8/compat\n")
    assert booted_machine.faults() == [("driver.compat-misused", "error")] * bool(error)
    assert not error or f"error {error}" in booted_machine.said()
    require_root()
    assert booted_machine.run("repair", "--yes").status == 0
    assert booted_machine.faults() == []
