"""NixOS keeps the driver in the store, behind /run/opengl-driver, and has no loader cache."""

from pathlib import Path

import pytest

from tests.support.compiling import compiled
from tests.support.machines.gpus import T4
from tests.support.machines.linux import DRIVER, LOADER, SYSTEM_LIBRARIES

GLIBC = "/nix/store/aaaa-glibc-2.40/lib"
DRIVER_FOLDER = "/run/opengl-driver/lib"


def nix_program(*flags):
    return compiled("int main(void) { return 0; }", f"-Wl,--dynamic-linker={GLIBC}/ld-linux-x86-64.so.2", *flags)


@pytest.fixture
def nixos(booted_machine):
    machine = booted_machine.gpus(T4).load_driver()
    machine.write("/etc/os-release", 'ID=nixos\nVERSION_ID="25.05"\n')
    machine.remove("/boot", "/usr/lib/modules", SYSTEM_LIBRARIES, LOADER, "/var/lib/dpkg")
    machine.remove("/etc/ld.so.conf", "/etc/ld.so.conf.d")
    machine.place(f"{GLIBC}/ld-linux-x86-64.so.2", Path(LOADER))
    machine.place(f"{GLIBC}/libc.so.6", Path(SYSTEM_LIBRARIES, "libc.so.6"))
    machine.place("/bin/sh", nix_program())
    package, merged = f"/nix/store/bbbb-nvidia-x11-{DRIVER}/lib", "/nix/store/cccc-graphics-drivers"
    machine.driver_libraries(folder=package)
    for file in (machine / package).iterdir():
        machine.link(f"{merged}/lib/{file.name}", f"{package}/{file.name}")
    machine.link("/run/opengl-driver", merged)
    return machine


def test_a_healthy_system(nixos):
    assert nixos.faults() == []


def test_a_wheel_needs_the_drivers_folder_by_its_lasting_name(nixos):
    nixos.with_torch().place("/usr/bin/python3.10", nix_program())
    assert nixos.faults() == [("library.not-on-path", "error")]
    assert nixos.commands()[-1] == f"export LD_LIBRARY_PATH={DRIVER_FOLDER}"
    assert "ld.so.conf" not in str(nixos.steps())
    nixos.variables["LD_LIBRARY_PATH"] = DRIVER_FOLDER
    assert nixos.faults() == []


def test_only_a_python_from_elsewhere_gets_nix_lds_folders(nixos):
    nixos.with_torch().variables["NIX_LD_LIBRARY_PATH"] = DRIVER_FOLDER
    assert nixos.faults() == []
    nixos.place("/usr/bin/python3.10", nix_program())
    assert nixos.fault_ids() == ["library.not-on-path"]


def test_a_module_that_is_not_loaded_comes_from_the_configuration(nixos):
    nixos.write("/proc/modules", "")
    nixos.remove("/proc/driver")
    assert nixos.faults() == [("driver.not-loaded", "error")]
    [step] = nixos.steps()
    assert step["manual"] and "nixos-rebuild" in step["reason"]
