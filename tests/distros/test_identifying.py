"""A system is told from its os-release, or from --os, through the matrix's one table of distributions."""

import os

import pytest
from msgspec.structs import replace

import compat_matrix
from compat_matrix.rows import Distribution, OperatingSystem
from cudafix.distros import FAMILIES, distro_of
from cudafix.execution.managers import SYSTEM_ADAPTERS
from cudafix.host.machine import Host
from cudafix.model.errors import UsageError
from cudafix.model.package_managers import MANAGERS
from cudafix.model.snapshot import System
from cudafix.planning.described import described_target
from cudafix.probes.system import probe_system
from tests.support.commands import cudafix
from tests.support.machines.gpus import T4

MATRIX = compat_matrix.load()
UBUNTU_22, DEBIAN_12, RHEL_9 = "ID=ubuntu VERSION_ID=22.04", "ID=debian VERSION_ID=12", "ID=rhel VERSION_ID=9.4"
MINT = "ID=linuxmint ID_LIKE='ubuntu debian' VERSION_ID=21.3 UBUNTU_CODENAME=jammy"
POP = "ID=pop ID_LIKE='ubuntu debian' VERSION_ID=22.04 UBUNTU_CODENAME=jammy"


def commands_on(machine, os_release, *specs):
    machine.write("/etc/os-release", os_release + "\n")
    return [" ".join(command[2:]) for step in machine.steps(*specs) for command in step["commands"]]


@pytest.mark.parametrize(
    ("derivative", "base", "package"),
    [
        (MINT, UBUNTU_22, "nvidia-driver-580-open"),
        (POP, UBUNTU_22, "nvidia-driver-580-open"),
        ("ID=linuxmint ID_LIKE=debian VERSION_ID=6 DEBIAN_CODENAME=bookworm", DEBIAN_12, "nvidia-driver"),
        # These are invented, so the matrix has no row for them.
        ("ID=quokka ID_LIKE=ubuntu VERSION_ID=3 UBUNTU_CODENAME=jammy", UBUNTU_22, "nvidia-driver-580-open"),
        ("ID=quokka ID_LIKE=debian VERSION_ID=13 DEBIAN_CODENAME=bookworm", DEBIAN_12, "nvidia-driver"),
        ("ID=quokka ID_LIKE=fedora VERSION_ID=2 PLATFORM_ID=platform:el9", RHEL_9, "nvidia-open"),
    ],
)
def test_a_derivative_gets_the_driver_of_its_bases_release(booted_machine, derivative, base, package):
    commands = commands_on(booted_machine.gpus(T4), derivative)
    assert package in commands[-1].split()
    assert commands == commands_on(booted_machine, base)


@pytest.mark.parametrize(
    "os_release",
    [
        "ID=quokka ID_LIKE=debian VERSION_ID=12",  # its own number, which only looks like Debian's
        "ID=linuxmint ID_LIKE=debian VERSION_ID=9 DEBIAN_CODENAME=unheard",
        "ID=quokka ID_LIKE='rhel centos fedora' VERSION_ID=44 PLATFORM_ID=platform:f44",  # may well be immutable
    ],
)
def test_a_derivative_whose_release_is_not_known_gets_no_driver_command(booted_machine, os_release):
    assert commands_on(booted_machine.gpus(T4), os_release) == []
    assert booted_machine.steps()[0]["fixes"] == ["driver.missing"]


def test_a_debian_that_is_not_listed_gets_no_guessed_names_for_the_other_modules(booted_machine):
    booted_machine.gpus("1b06").install_driver(licence="Dual MIT/GPL")
    assert commands_on(booted_machine, "ID=debian VERSION_ID=14") == []
    assert "closed kernel modules" in booted_machine.steps()[0]["title"]


def test_pop_os_keeps_to_its_own_driver_when_cuda_comes_from_nvidia(booted_machine):
    booted_machine.gpus(T4)
    assert "apt-get install --yes nvidia-open-580" in commands_on(booted_machine, MINT, "cuda==12.6")
    commands = commands_on(booted_machine, POP, "cuda==12.6")
    assert "apt-get install --yes nvidia-driver-580-open" in commands
    assert "apt-get install --yes cuda-toolkit-12-6" in commands


def test_pop_os_gets_no_module_that_was_signed_for_ubuntus_kernel(booted_machine):
    booted_machine.gpus(T4).secure_boot()
    assert "linux-modules-nvidia" in str(commands_on(booted_machine, MINT))
    assert "linux-modules-nvidia" not in str(commands_on(booted_machine, POP))


@pytest.mark.parametrize(
    ("typed", "name", "release", "listed"),
    [
        ("mint21.3", "linuxmint", "21.3", "ubuntu22.04"),
        ("Linux Mint 22", "linuxmint", "22", "ubuntu24.04"),
        ("lmde6", "lmde", "6", "debian12"),
        ("Pop!_OS 22.04 LTS", "pop", "22.04", "ubuntu22.04"),
        ("popos-noble", "pop", "24.04", "ubuntu24.04"),
        ("Ubuntu 22.04.3 LTS (Jammy Jellyfish)", "ubuntu", "22.04", "ubuntu22.04"),
        ("ubuntu2004", "ubuntu", "20.04", "ubuntu20.04"),
        ("ubuntu-24", "ubuntu", "24.04", "ubuntu24.04"),
        ("ubuntu2310", "ubuntu", "23.10", "ubuntu23.10"),
        ("bookworm", "debian", "12", "debian12"),
        ("Rocky Linux 9.4", "rocky", "9.4", "rhel9"),
        ("oracle8", "ol", "8.10", "rhel8"),
        ("leap15.6", "opensuse-leap", "15.6", "opensuse15"),
        ("manjaro", "manjaro", "", "arch"),
    ],
)
def test_a_name_for_os_means_what_that_machines_os_release_does(typed, name, release, listed):
    described = described_target(MATRIX, os=typed).distro
    inspected = distro_of(System(distribution=name, release=release), MATRIX)
    assert described.system.distribution + described.system.release == listed
    assert inspected.system.distribution + inspected.system.release == listed
    assert replace(described, system=inspected.system) == inspected


@pytest.mark.parametrize("typed", ["mint", "mint99", "debian-jammy", "ubuntu", "ubuntu22.07", "quokka3"])
def test_a_name_that_gives_no_release_is_refused(typed):
    with pytest.raises(UsageError, match="no system named"):
        described_target(MATRIX, os=typed)


def test_a_snapshot_that_has_only_the_package_manager_keeps_its_names():
    distro = distro_of(System(distribution="quokka", release="3", package_manager="apt"), MATRIX)
    assert distro.fabric_package("550.54.15", ()) == "nvidia-fabricmanager-550=550.54.15-*"


def test_every_family_and_package_manager_in_the_matrix_has_its_code():
    assert {row.family for row in MATRIX.rows(Distribution)} - {""} == set(FAMILIES)
    assert {row.manager for row in MATRIX.rows(OperatingSystem)} - {""} == set(MANAGERS)
    assert {name for name, manager in MANAGERS.items() if manager.executable} == set(SYSTEM_ADAPTERS)


@pytest.mark.parametrize(
    ("line", "package"),
    [
        ("OS: Pop!_OS 22.04 LTS (x86_64)", "nvidia-driver-580-open"),
        ("OS: Linux Mint 21.3 (x86_64)", "nvidia-driver-580-open"),
        ("OS: Ubuntu 22.04.3 LTS (x86_64)", "nvidia-driver-580-open"),
        ("OS: LMDE 6 (faye) (x86_64)", "libcuda1"),
    ],
)
def test_a_paste_gets_the_driver_of_the_system_that_it_names(tmp_path, line, package):
    paste = tmp_path / "paste.txt"
    paste.write_text(
        f"{line}\nNvidia driver version: 470.256.02\nCuda compilation tools, release 12.2, V12.2.140\n"
        "CUDA driver version is insufficient for CUDA runtime version\n"
    )
    assert package in cudafix("explain", paste, "--gpu", "T4").words


def test_an_absolute_symlink_to_os_release_stays_inside_the_root(booted_machine):
    booted_machine.write("/usr/lib/os-release", "ID=rocky\nVERSION_ID='9.4'  # a comment\n")
    booted_machine.link("/etc/os-release", "/usr/lib/os-release")
    system = probe_system(Host(str(booted_machine.root)))
    assert (system.distribution, system.release, system.package_manager) == ("rocky", "9.4", "dnf")


@pytest.mark.parametrize(
    "content",
    [None, "fifo", b"", b'ID="ubuntu\n', b"ID=\xff\n", b"ID=" + b"x" * 100_000],
    ids=["absent", "fifo", "empty", "open-quote", "not-utf-8", "huge"],
)
def test_an_os_release_that_cannot_be_read_is_not_replaced_by_this_machines(booted_machine, content):
    booted_machine.remove("/etc/os-release")
    if content == "fifo":
        os.mkfifo(booted_machine / "/etc/os-release")
    elif content is not None:
        booted_machine.write("/etc/os-release", content)
    system = probe_system(Host(str(booted_machine.root)))
    assert (system.distribution, system.package_manager) == ("", "")
