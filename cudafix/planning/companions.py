"""The packages that have to change in the same transaction as the driver."""

import re
from collections.abc import Iterable

from compat_matrix import GpuModel
from cudafix.model.driver_packages import FABRIC_MANAGER, companion_stem
from cudafix.model.versions import numbers
from cudafix.solver.solution import DriverChoice
from cudafix.solver.target import Target

_FIRST_WITH_NVLINK_5 = 100  # Blackwell
SUBNET_MANAGER = ("nvlsm", "infiniband-diags")


def companion_packages(choice: DriverChoice, target: Target) -> list[str]:
    """Return Fabric Manager and its kin for the new driver: the installed ones, and those that NVSwitches need."""
    stems = [companion_stem(name) for name in target.system_packages or ()]
    if target.has_nvswitches:
        stems.append(FABRIC_MANAGER)
    branch, from_nvidia = choice.branch.branch, choice.origin == "nvidia"
    names = [target.distro.companion_package(stem, branch, from_nvidia=from_nvidia) for stem in stems if stem]
    if target.has_nvswitches:
        names += subnet_manager_packages(target.gpus)
    return list(dict.fromkeys(filter(None, names)))


def subnet_manager_packages(gpus: Iterable[GpuModel]) -> list[str]:
    """Return what Fabric Manager needs beside it for these GPUs' NVSwitches. Only NVIDIA's repository has nvlsm."""
    if any((gpu.sm or 0) >= _FIRST_WITH_NVLINK_5 for gpu in gpus):
        return list(SUBNET_MANAGER)
    return []


def overtaken_compat_packages(choice: DriverChoice, target: Target) -> list[str]:
    """Return the installed cuda-compat packages whose CUDA the new driver runs by itself.

    A program that still loads such a package's libcuda would then fail with error 803.
    """
    overtaken = []
    for name in target.system_packages or ():
        found = re.fullmatch(r"cuda-compat-(\d+)-(\d+)", name)
        if found and (int(found[1]), int(found[2])) <= numbers(choice.branch.cuda):
            overtaken.append(name)
    return overtaken
