"""Decide whether a package's kernels run on a GPU.

Packages carry libraries that they use on some GPUs only, and stray kernels that nvcc built for its default target. So
neither every kernel nor any kernel is the test: a library is judged by the bulk of its kernels, and a package by its
main library.
"""

import re
from collections.abc import Callable, Sequence

from compat_matrix import coverage
from cudafix.model.kernels import KernelBinary, KernelGroup
from cudafix.model.versions import numbers

# Kernels are stray if they are less than both of these shares of a library.
_SHARE_OF_BUNDLES, _SHARE_OF_BYTES = 1 / 4, 1 / 10
# A library is a mere helper if its kernels are both this small, and this share of the package's.
_HELPER_BYTES, _HELPER_SHARE = 1 << 16, 1 / 100


def group_runs_on(group: KernelGroup, sm: int, newest_isa: str = "") -> bool:
    """Tell whether a group has code for a GPU. `newest_isa` is the driver's limit on PTX; empty means none."""
    found = coverage(group.targets, sm)
    if found == "ptx" and newest_isa:
        return numbers(group.ptx_isa) <= numbers(newest_isa)
    return found != "none"


def binary_runs_on(binary: KernelBinary, sm: int, newest_isa: str = "") -> bool:
    """Tell whether more than stray kernels of a library run on a GPU."""
    return _is_bulk(binary.groups, lambda group: group_runs_on(group, sm, newest_isa))


def runs_on(binaries: Sequence[KernelBinary], sm: int, newest_isa: str = "", package: str = "") -> bool:
    """Tell whether a package runs on a GPU. One without kernels does."""
    deciding = deciding_binaries(binaries, package)
    return not deciding or any(binary_runs_on(binary, sm, newest_isa) for binary in deciding)


def deciding_binaries(binaries: Sequence[KernelBinary], package: str = "") -> list[KernelBinary]:
    """Return the libraries of which one has to run: `PACKAGE/_C`, by PyTorch's convention, or else all but helpers."""
    main = re.compile(rf"(^|[/\\]){re.escape(package.replace('-', '_'))}[/\\]_C(_stable\w*)?\.[^/\\]+$")
    least = min(_HELPER_BYTES, _HELPER_SHARE * sum(map(_size, binaries)))
    large = [binary for binary in binaries if binary.groups and _size(binary) >= least]
    return [binary for binary in large if main.search(binary.path)] or large


def bulk_targets(groups: Sequence[KernelGroup]) -> tuple[str, ...]:
    """Return the targets that more than stray kernels were compiled for: machine code and then PTX, oldest first."""

    def is_common(target: str) -> bool:
        return _is_bulk(groups, lambda group: target in group.targets)

    def order(target: str) -> tuple[bool, tuple[int, ...], str]:
        return not target.startswith("sm_"), numbers(target.partition("_")[2]), target

    targets = {target for group in groups for target in group.targets}
    return tuple(sorted(filter(is_common, targets), key=order))


def _size(binary: KernelBinary) -> int:
    return sum(group.size for group in binary.groups)


def _is_bulk(groups: Sequence[KernelGroup], is_counted: Callable[[KernelGroup], bool]) -> bool:
    counted = [group for group in groups if is_counted(group)]
    if not counted:
        return False
    if sum(group.bundles for group in counted) >= _SHARE_OF_BUNDLES * sum(group.bundles for group in groups):
        return True
    return sum(group.size for group in counted) >= _SHARE_OF_BYTES * sum(group.size for group in groups)
