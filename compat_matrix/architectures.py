"""Decide whether compiled code runs on a GPU."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Coverage = Literal["binary", "ptx", "none"]

_TARGET = re.compile(r"(sm|compute)_(\d{2,3})([af]?)")
TEGRA_SMS = (32, 53, 62, 72, 87, 101, 110)  # the GPUs that are built into Jetsons; 101 is Thor before CUDA 13


def _binary_runs(built: int, sm: int) -> bool:
    # Code built for a Tegra chip is for that chip alone: sm_87 does not serve an sm_89 card.
    return built == sm or (built // 10 == sm // 10 and built < sm and built not in TEGRA_SMS)


def virtual_architecture(sm: int) -> int:
    """Return the compute_NN from which nvcc compiles sm_NN. They differ only for sm_21, as there is no compute_21."""
    return 20 if sm == 21 else sm


def coverage(architectures: Iterable[str | int], sm: int) -> Coverage:
    """Return how a build with these targets ("sm_86", "compute_90", or 86 for "sm_86") runs on a GPU.

    Machine code serves its own major from its own minor up. PTX serves everything newer, once the driver has compiled
    it. A target with the suffix "a" serves its own chip only, and one with "f" its own major.
    """
    return _coverage(tuple(architectures), sm)


@lru_cache(maxsize=4096)
def _coverage(architectures: tuple[str | int, ...], sm: int) -> Coverage:
    best: Coverage = "none"
    for name in architectures:
        found = _TARGET.fullmatch(name if isinstance(name, str) else f"sm_{name}")
        if not found:
            continue
        built, suffix = int(found[2]), found[3]
        if (suffix == "a" and built != sm) or (suffix == "f" and built // 10 != sm // 10):
            continue
        if found[1] == "sm" and _binary_runs(built, sm):
            return "binary"
        if found[1] == "compute" and built <= sm:
            best = "ptx"
    return best
