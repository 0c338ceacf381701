"""Red Hat Enterprise Linux, its rebuilds, Fedora and Amazon Linux. Their driver comes from NVIDIA's repository."""

from collections.abc import Sequence

from compat_matrix import Matrix
from cudafix.distros.base import BranchHold, Distro, DriverPackages, WantedDriver, part_of_name
from cudafix.distros.cudnn import RPM, cudnn_packages
from cudafix.model.driver_packages import FABRIC_MANAGER
from cudafix.model.hardware import Kernel
from cudafix.model.versions import major, series


class Rhel(Distro, frozen=True):
    modprobe_package = "nvidia-modprobe"
    c_packages = ("gcc", "glibc-devel")
    cxx_packages = ("gcc-c++",)

    def nvidia_driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        # NVIDIA split off the desktop's parts when it made the open modules the default.
        if wanted.is_headless and self.matrix.branch_has(wanted.branch, "open-by-default"):
            modules = "kmod-nvidia-open-dkms" if wanted.is_open else "kmod-nvidia-latest-dkms"
            return DriverPackages(("nvidia-driver-cuda", modules))
        return DriverPackages(("nvidia-open" if wanted.is_open else "cuda-drivers",))

    def branch_hold(self, wanted: WantedDriver) -> BranchHold:
        if self.system.branch_hold == "stream":
            return BranchHold("stream")
        if self.system.branch_hold == "versionlock":  # dnf 5 has the command built in
            return BranchHold("versionlock")
        return BranchHold("versionlock", "python3-dnf-plugin-versionlock")

    def libcuda_package(self, branch: int, installed: Sequence[str], *, from_rpm_fusion: bool) -> str:
        if not from_rpm_fusion:
            return "nvidia-driver-cuda-libs"
        legacy = part_of_name(r"nvidia(-\d+xx)", installed)
        return f"xorg-x11-drv-nvidia{legacy}-cuda-libs"

    def other_driver_source(self, branch: int) -> str:
        if self.system.distribution == "amzn" or not self.matrix.branch_has(branch, "rpmfusion-legacy"):
            return ""
        return (
            f"RPM Fusion has it as akmod-nvidia-{branch}xx, with xorg-x11-drv-nvidia-{branch}xx-cuda. Where it is "
            f"RPM Fusion's newest branch, the names lack -{branch}xx."
        )

    def companion_package(self, stem: str, branch: int, *, from_nvidia: bool) -> str:
        if stem == FABRIC_MANAGER:
            return fabric_rpm(str(branch), self.matrix)
        if stem == f"{FABRIC_MANAGER}-dev":
            return "nvidia-fabric-manager-devel"
        return stem if self.matrix.branch_has(branch, "fabricmanager-one-word") else f"{stem}-{branch}"

    def fabric_package(self, version: str, installed: Sequence[str]) -> str:
        return f"{fabric_rpm(version, self.matrix)}-{version}"

    def header_packages(self, kernel: Kernel) -> tuple[str, ...]:
        if ".amzn2023." in kernel.release:
            return (f"{_amazon_kernel(kernel)}-devel-{kernel.release}",)
        release, _, variant = kernel.release.partition("+")  # 5.14.0-503.el9.aarch64+64k
        if not variant and "uek" in release:
            variant = "uek"
        elif not variant and "elrepo" in release:
            variant = "ml"
        return (f"kernel-{variant}-devel-{release}" if variant else f"kernel-devel-{release}",)

    def extra_module_packages(self, kernel: Kernel) -> tuple[str, ...]:
        if ".amzn2023." in kernel.release:  # it holds drm.ko
            return (f"{_amazon_kernel(kernel)}-modules-extra-{kernel.release}",)
        return ()

    def dkms_repository_package(self) -> str:
        # The rebuilds ship a package that adds EPEL, and Red Hat does not.
        return self.epel_package.format(release=major(self.system.release))

    def python_header_packages(self, python: str) -> tuple[str, ...]:
        if python == self.system.python:
            return ("python3-devel",)
        is_undotted = major(self.system.release) == 8 and python in ("3.8", "3.9")
        return (f"python{python.replace('.', '') if is_undotted else python}-devel",)

    def cudnn_packages(self, cudnn: str, cuda: str, *, headers: bool) -> list[str]:
        return cudnn_packages(cudnn, cuda, self, RPM, headers=headers)


def _amazon_kernel(kernel: Kernel) -> str:
    """Return the name of an Amazon Linux 2023 kernel's package. Only its first series, 6.1, is plain "kernel"."""
    return "kernel" if series(kernel.release) == "6.1" else f"kernel{series(kernel.release)}"


def fabric_rpm(version: str, matrix: Matrix) -> str:
    """Return the name of Fabric Manager in NVIDIA's rpm repositories."""
    is_one_word = matrix.branch_has(major(version), "fabricmanager-one-word")
    return "nvidia-fabricmanager" if is_one_word else "nvidia-fabric-manager"
