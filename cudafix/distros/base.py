"""The questions that every family of distributions answers."""

import re
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct

from compat_matrix import Matrix, load
from compat_matrix.rows import OperatingSystem
from cudafix.model.hardware import Kernel
from cudafix.model.package_managers import MANAGERS, SystemManager


class WantedDriver(Struct, frozen=True, kw_only=True):
    """A driver to install, with the facts about the machine that its packages' names depend on."""

    branch: int
    is_open: bool  # with the open kernel modules
    has_nvswitches: bool = False
    processor: str = "x86_64"
    installed: tuple[str, ...] = ()  # the names of the system's GPU packages
    signed_for: str = ""  # where only signed modules load, the next kernel's line or else its release
    is_headless: bool = False  # for computing only
    with_all_libraries: bool = False  # if headless, with those for OpenGL and video too, as a runfile has
    kernels: tuple[Kernel, ...] = ()  # those that are installed, if that is known


class DriverPackages(NamedTuple):
    names: tuple[str, ...] = ()  # empty if they are not known
    is_prebuilt: bool = False  # the kernel module comes ready-made and signed
    needs_dkms_setup: bool = True  # DKMS and the kernel's headers are not seen to by `names`
    remark: str = ""  # a sentence for the user
    without_recommends: bool = False


class BranchHold(NamedTuple):
    """How a package manager is kept to one branch of the driver in NVIDIA's repository."""

    method: Literal["pinning-package", "stream", "versionlock"]
    package: str = ""  # the pinning package, or the plugin that the method needs


class SigningKey(NamedTuple):
    certificate: str
    create_command: tuple[str, ...] = ()  # empty if DKMS makes the key by itself


class Distro(Struct, frozen=True):
    """A distribution's package names. This class knows none, and stands for an unknown distribution.

    A family overrides what it knows. An empty answer makes the step one for the user to do by hand.
    """

    system: OperatingSystem  # its own row in the matrix, or its base's
    matrix: Matrix
    epel_package: str = ""
    has_own_drivers: bool = False  # a derivative that builds its own kernel and driver

    os: ClassVar[Literal["linux", "windows"]] = "linux"
    is_rolling: ClassVar[bool] = False  # the matrix lists no driver branches for it, since they come and go
    packages_fabric_manager: ClassVar[bool] = False  # in its own archive
    modprobe_package: ClassVar[str] = ""  # holds nvidia-modprobe
    venv_package: ClassVar[str] = ""  # holds Python's venv module, if that is packaged apart
    c_packages: ClassVar[tuple[str, ...]] = ()  # the default C compiler, with libc's headers
    cxx_packages: ClassVar[tuple[str, ...]] = ()  # the default C++ compiler
    caffe_packages: ClassVar[tuple[str, ...]] = ()  # what Caffe is built with

    @property
    def manager(self) -> SystemManager | None:
        return MANAGERS.get(self.system.manager)

    def library_package(self, soname: str) -> str:
        """Return the package that holds a library which is not NVIDIA's, such as libnuma.so.1."""
        name = self.system.distribution
        listed = self.matrix.distribution(name)
        family = listed.family if listed else ""
        return self.matrix.library_package(soname, f"{name}:{self.system.release}", family or "")

    # The driver

    def driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        """Return the distribution's own packages of a driver."""
        return DriverPackages()

    def nvidia_driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        """Return the packages of a driver in NVIDIA's repository."""
        return DriverPackages()

    def superseded_packages(self, wanted: WantedDriver) -> tuple[str, ...]:
        """Return the packages of other branches that stay when the distribution's own driver is installed."""
        return ()

    @property
    def has_signed_modules(self) -> bool:
        """Whether its own driver has ready-made modules that load under Secure Boot."""
        return False

    def other_driver_source(self, branch: int) -> str:
        """Return a sentence on where to get a branch that has no package."""
        return ""

    def branch_hold(self, wanted: WantedDriver) -> BranchHold | None:
        """Return what keeps NVIDIA's packages to the wanted branch, if their names do not."""
        return None

    def branch_limit(self, last: int) -> tuple[str, str] | None:
        """Return the path and text of a file that keeps upgrades from taking a branch after `last`."""
        return None

    def libcuda_package(self, branch: int, installed: Sequence[str], *, from_rpm_fusion: bool) -> str:
        """Return the package that holds libcuda.so.1, of the same source as the `installed` driver packages."""
        return ""

    def companion_package(self, stem: str, branch: int, *, from_nvidia: bool) -> str:
        """Return the name of Fabric Manager or one of its kin, such as libnvidia-nscq, for a branch of the driver."""
        return ""

    def fabric_package(self, version: str, installed: Sequence[str]) -> str:
        """Return Fabric Manager's package at exactly the version of the `installed` driver packages."""
        return ""

    # The kernel module

    def header_packages(self, kernel: Kernel) -> tuple[str, ...]:
        """Return the package of a kernel's headers, then any that brings those of later kernels."""
        return ()

    def extra_module_packages(self, kernel: Kernel) -> tuple[str, ...]:
        """Return the packages of the kernel's own modules that NVIDIA's need, where those are not standard."""
        return ()

    def dkms_repository_package(self) -> str:
        """Return the package that adds the repository which DKMS comes from."""
        return ""

    def prebuilt_module_packages(self, kernel: Kernel, branch: int, installed: Sequence[str]) -> tuple[str, ...]:
        """Return a kernel's ready-made modules, if the `installed` driver uses such. Branch 0 stands for any."""
        return ()

    def dkms_key(self) -> SigningKey:
        """Return the key that DKMS signs modules with."""
        return SigningKey("/var/lib/dkms/mok.pub")

    def signed_module_advice(self, kernel: Kernel, wanted: WantedDriver) -> str:
        """Return a sentence on how to replace DKMS's module by one that the distribution has signed."""
        return ""

    # CUDA, and building with it

    def repository(self, *, in_wsl: bool = False) -> str:
        """Return this system's folder in NVIDIA's repositories."""
        return self.system.repository

    def add_repository_command(self, address: str) -> tuple[str, ...]:
        """Return the command that adds the .repo file at an address, where cudafix leaves that to the user."""
        return ()

    def cudnn_packages(self, cudnn: str, cuda: str, *, headers: bool) -> list[str]:
        """Return the packages of a cuDNN in NVIDIA's repository, each with its version."""
        return []

    def compiler_package(self, compiler: str) -> str:
        """Return the package that puts a compiler such as "g++-12" beside the default one."""
        return ""

    def python_header_packages(self, python: str) -> tuple[str, ...]:
        """Return the package with Python.h for one of the system's Pythons, such as "3.12"."""
        return ()

    def hdf5_folders(self, processor: str) -> tuple[str, str] | None:
        """Return the folders of HDF5's headers and libraries, if a compiler does not search them."""
        return None


UNKNOWN_LINUX = Distro(OperatingSystem(distribution="linux"), load())


def has_package(pattern: str, names: Iterable[str]) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)


def part_of_name(pattern: str, names: Iterable[str]) -> str:
    """Return the pattern's first group in the first package name that has it, or an empty string."""
    for name in names:
        found = re.search(pattern, name)
        if found:
            return found[1]
    return ""
