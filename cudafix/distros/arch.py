"""Arch Linux and its derivatives."""

from collections.abc import Sequence

from cudafix.distros.base import Distro, DriverPackages, WantedDriver, part_of_name
from cudafix.model.hardware import Kernel


class Arch(Distro, frozen=True):
    is_rolling = True
    c_packages = ("gcc",)
    cxx_packages = ("gcc",)

    def driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        if not wanted.is_open:
            return DriverPackages()
        headers = dict.fromkeys(name for kernel in wanted.kernels for name in self.header_packages(kernel))
        return DriverPackages(
            (*(headers or ["linux-headers"]), "nvidia-open-dkms", "nvidia-utils"), needs_dkms_setup=False
        )

    def other_driver_source(self, branch: int) -> str:
        if not self.matrix.branch_has(branch, "arch-aur"):
            return ""
        return f"Arch has it in the AUR, as nvidia-{branch}xx-dkms."

    def libcuda_package(self, branch: int, installed: Sequence[str], *, from_rpm_fusion: bool) -> str:
        legacy = part_of_name(r"nvidia(-\d+xx)", installed)
        return f"nvidia{legacy}-utils"

    def header_packages(self, kernel: Kernel) -> tuple[str, ...]:
        return (f"{kernel.package or 'linux'}-headers",)
