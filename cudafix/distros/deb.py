"""What Debian and Ubuntu share: apt, and NVIDIA's packages for it."""

from collections.abc import Sequence

from cudafix.distros.base import BranchHold, Distro, DriverPackages, WantedDriver, has_package, part_of_name
from cudafix.distros.cudnn import DEB, cudnn_packages
from cudafix.model.driver_packages import FABRIC_MANAGER, NVIDIAS_OWN
from cudafix.model.hardware import Kernel
from cudafix.model.versions import major

_PREFERENCES = "/etc/apt/preferences.d/cudafix-driver"
_LIMITED = "nvidia-driver* nvidia-dkms* nvidia-headless* nvidia-kernel-dkms libnvidia-compute* libcuda1 cuda-drivers*"


class DebBased(Distro, frozen=True):
    modprobe_package = "nvidia-modprobe"
    venv_package = "python3-venv"
    c_packages = ("gcc", "libc6-dev")
    cxx_packages = ("g++",)
    caffe_packages = (
        "build-essential", "git", "libprotobuf-dev", "protobuf-compiler", "libboost-system-dev", "libboost-thread-dev",
        "libboost-filesystem-dev", "libgflags-dev", "libgoogle-glog-dev", "libhdf5-dev", "liblmdb-dev",
        "libleveldb-dev", "libsnappy-dev", "libatlas-base-dev",
    )  # fmt: skip

    def nvidia_driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        name = "nvidia-open" if wanted.is_open else "cuda-drivers"
        if self.matrix.branch_has(wanted.branch, "apt-branch-in-name"):
            name += f"-{wanted.branch}"
        return DriverPackages((name,))

    def branch_hold(self, wanted: WantedDriver) -> BranchHold | None:
        if not self.matrix.branch_has(wanted.branch, "apt-pinning-package"):
            return None
        # Even a metapackage with the branch in its name accepts the parts of a later one.
        return BranchHold("pinning-package", f"nvidia-driver-pinning-{wanted.branch}")

    def branch_limit(self, last: int) -> tuple[str, str]:
        # By version and not by name, since distributions turn an old branch's packages into the next one's.
        text = (
            f"# Added by cudafix: branch {last} is the last that supports this machine's GPU\n"
            f"Package: {_LIMITED}\nPin: version /^({_numbers_after(last)})[.]/\nPin-Priority: -1\n"
        )
        return _PREFERENCES, text

    def libcuda_package(self, branch: int, installed: Sequence[str], *, from_rpm_fusion: bool) -> str:
        # The installed names come first: NVIDIA's repository and Debian's older branches have their own.
        line = part_of_name(r"^(nvidia-(?:tesla(?:-\d+)?|legacy-\d+xx))-", installed)
        if line:
            return f"lib{line}-cuda1"
        if has_package(r"nvidia-(open-)?kernel-(open-)?dkms", installed):
            return "libcuda1"
        return self._usual_libcuda_package(branch, installed)

    def _usual_libcuda_package(self, branch: int, installed: Sequence[str]) -> str:
        if not self.matrix.branch_has(branch, "ubuntu-split-packages"):
            return f"libcuda1-{branch}"
        return "libnvidia-compute" + part_of_name(rf"(-{branch}(?:-server)?)", installed)

    def companion_package(self, stem: str, branch: int, *, from_nvidia: bool) -> str:
        if from_nvidia and self.matrix.branch_has(branch, "fabricmanager-one-word"):
            return stem
        return f"{stem}-{branch}"

    def fabric_package(self, version: str, installed: Sequence[str]) -> str:
        branch = major(version)
        from_nvidia = has_package(NVIDIAS_OWN, installed) or not has_package(rf".*-{branch}.*", installed)
        return f"{self.companion_package(FABRIC_MANAGER, branch, from_nvidia=from_nvidia)}={version}-*"

    def header_packages(self, kernel: Kernel) -> tuple[str, ...]:
        maker = "proxmox" if kernel.release.endswith("-pve") else "linux"
        own = f"{maker}-headers-{kernel.release}"
        return (own, f"linux-headers-{kernel.line}") if kernel.line else (own,)

    def prebuilt_module_packages(self, kernel: Kernel, branch: int, installed: Sequence[str]) -> tuple[str, ...]:
        # Old kernels keep the modules of old branches, so the branch has to match.
        number = branch or r"\d+"
        line = part_of_name(rf"^linux-modules-nvidia-({number}(?:-server)?(?:-open)?)-", installed)
        if not line or self.has_own_drivers:
            return ()
        # The second brings the modules of later kernels.
        return tuple(f"linux-modules-nvidia-{line}-{name}" for name in (kernel.release, kernel.line) if name)

    def cudnn_packages(self, cudnn: str, cuda: str, *, headers: bool) -> list[str]:
        return cudnn_packages(cudnn, cuda, self, DEB, headers=headers)

    def compiler_package(self, compiler: str) -> str:
        return compiler

    def python_header_packages(self, python: str) -> tuple[str, ...]:
        return (f"python{python}-dev",)

    def hdf5_folders(self, processor: str) -> tuple[str, str]:
        return "/usr/include/hdf5/serial", f"/usr/lib/{processor}-linux-gnu/hdf5/serial"


def _numbers_after(branch: int) -> str:
    """Return a regular expression for the three-digit numbers above a branch."""
    hundreds, tens, units = (int(digit) for digit in str(branch))
    patterns = []
    if units < 9:
        patterns.append(f"{hundreds}{tens}[{units + 1}-9]")
    if tens < 9:
        patterns.append(f"{hundreds}[{tens + 1}-9][0-9]")
    patterns.append(f"[{hundreds + 1}-9][0-9][0-9]")
    return "|".join(patterns)
