"""SUSE Linux Enterprise and openSUSE."""

from collections.abc import Sequence

from cudafix.distros.base import Distro, part_of_name
from cudafix.distros.rhel import fabric_rpm
from cudafix.model.hardware import Kernel


class Suse(Distro, frozen=True):
    c_packages = ("gcc", "glibc-devel")
    cxx_packages = ("gcc-c++",)

    def libcuda_package(self, branch: int, installed: Sequence[str], *, from_rpm_fusion: bool) -> str:
        generation = part_of_name(r"(G0\d)", installed)
        return f"nvidia-compute-{generation}" if generation else ""

    def fabric_package(self, version: str, installed: Sequence[str]) -> str:
        return f"{fabric_rpm(version, self.matrix)}={version}"

    def header_packages(self, kernel: Kernel) -> tuple[str, ...]:
        flavour = kernel.release.rpartition("-")[2]  # 6.4.0-150600.23-default
        return (f"kernel-{flavour}-devel",)

    def python_header_packages(self, python: str) -> tuple[str, ...]:
        if python == self.system.python:
            return ("python3-devel",)
        return (f"python{python.replace('.', '')}-devel",)

    def add_repository_command(self, address: str) -> tuple[str, ...]:
        # The others have priority 99, which wins whatever the versions. So the driver keeps its source.
        return ("zypper", "addrepo", "--priority", "100", address)
