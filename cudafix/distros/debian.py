"""Debian and its derivatives, such as LMDE."""

from collections.abc import Sequence

from cudafix.distros.base import DriverPackages, WantedDriver
from cudafix.distros.deb import DebBased

_NON_FREE = "apt's sources must include contrib, non-free and non-free-firmware."


class Debian(DebBased, frozen=True):
    def driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        if not self.system.drivers:  # the names depend on which branch is this release's newest
            return DriverPackages(remark=_NON_FREE)
        names = ["linux-headers-arm64" if wanted.processor == "aarch64" else "linux-headers-amd64"]
        if wanted.branch == max(self.system.drivers):
            if wanted.is_open:
                names.append("nvidia-open-kernel-dkms")
            names += ["nvidia-driver", "libcuda1", "nvidia-smi"]  # without recommends, nvidia-driver brings no libcuda
        else:
            is_legacy = self.matrix.branch_has(wanted.branch, "debian-legacy")
            line = f"nvidia-legacy-{wanted.branch}xx" if is_legacy else f"nvidia-tesla-{wanted.branch}"
            names += [f"{line}-driver", f"lib{line}-cuda1"]
        return DriverPackages(tuple(names), remark=_NON_FREE)

    def _usual_libcuda_package(self, branch: int, installed: Sequence[str]) -> str:
        return "libcuda1"

    def companion_package(self, stem: str, branch: int, *, from_nvidia: bool) -> str:
        return stem
