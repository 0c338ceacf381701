"""Debian and its derivatives, such as LMDE."""

import re
from collections.abc import Sequence

from cudafix.distros.base import DriverPackages, WantedDriver, has_package
from cudafix.distros.deb import DebBased

_CURRENT = "nvidia"
_NON_FREE = "apt's sources must include contrib, non-free and non-free-firmware."


class Debian(DebBased, frozen=True):
    def driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        if not self.system.drivers:  # the names depend on which branch is this release's newest
            return DriverPackages(remark=_NON_FREE)
        names = []
        if not wanted.kernels:  # otherwise the plan has a step for the headers of the right flavour
            names.append("linux-headers-arm64" if wanted.processor == "aarch64" else "linux-headers-amd64")
        line = self._line(wanted.branch)
        libcuda = "libcuda1" if line == _CURRENT else f"lib{line}-cuda1"
        is_open = wanted.is_open and line == _CURRENT
        if is_open or wanted.is_headless:
            names.append("nvidia-open-kernel-dkms" if is_open else f"{line}-kernel-dkms")
        if wanted.is_headless:
            names += [f"lib{line}-cfg1", "nvidia-persistenced"]
            if wanted.with_all_libraries or has_package(r"libnvidia-(.*-)?encode1", wanted.installed):
                names.append(f"lib{line}-encode1")
            if wanted.with_all_libraries or has_package(r"nvidia-(.*-)?driver-libs", wanted.installed):
                names.append(f"{line}-driver-libs")
        else:
            names.append(f"{line}-driver")
        names += [libcuda, f"{line}-smi"]  # the driver's package only recommends these
        return DriverPackages(tuple(names), remark=_NON_FREE, without_recommends=wanted.is_headless)

    def _line(self, branch: int) -> str:
        """Return what the names of a branch's packages start with."""
        if branch == max(self.system.drivers):
            return _CURRENT
        is_legacy = self.matrix.branch_has(branch, "debian-legacy")
        return f"nvidia-legacy-{branch}xx" if is_legacy else f"nvidia-tesla-{branch}"

    def superseded_packages(self, wanted: WantedDriver) -> tuple[str, ...]:
        # Debian installs its branches side by side, and update-alternatives selects the newest.
        if not self.system.drivers:
            return ()
        others = rf".*-(tesla-(?!{wanted.branch})\d+|legacy-(?!{wanted.branch})\d+xx)\b.*"
        if self._line(wanted.branch) != _CURRENT:
            others += "|nvidia-alternative"  # all of the newest branch depends on it
        return tuple(name for name in wanted.installed if re.fullmatch(others, name))

    def nvidia_driver_packages(self, wanted: WantedDriver) -> DriverPackages:
        # These have no branch in their names, so only a pin selects one.
        if wanted.is_headless and self.matrix.branch_has(wanted.branch, "apt-pinning-package"):
            modules = "nvidia-kernel-open-dkms" if wanted.is_open else "nvidia-kernel-dkms"
            return DriverPackages(("nvidia-driver-cuda", modules))
        return super().nvidia_driver_packages(wanted)

    def _usual_libcuda_package(self, branch: int, installed: Sequence[str]) -> str:
        return "libcuda1"

    def companion_package(self, stem: str, branch: int, *, from_nvidia: bool) -> str:
        return stem
