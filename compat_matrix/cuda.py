"""Look up drivers, CUDA releases and cuDNN."""

from functools import cached_property
from typing import Literal

from compat_matrix.architectures import coverage
from compat_matrix.rows import (
    CudaFloor,
    CudaRelease,
    CudaUpdate,
    Cudnn,
    DriverBranch,
    DriverTrait,
    KernelModules,
    Ptx,
    Row,
    Sonames,
    Trait,
)
from compat_matrix.tables import Tables
from compat_matrix.versions import between, in_series, major, numbers, series

# Windows numbers a branch's builds a little above it: 551.61 is R550.
_BRANCH_WIDTH = 5
_LIBRARIES = tuple(name for name in Sonames.__struct_fields__ if name not in ("cuda", *Row.__struct_fields__))


def cudnn_runs_on(row: Cudnn, sm: int) -> bool:
    """Return whether a cuDNN build supports a compute capability.

    Its newest machine code also serves the later minors of that major, so 8.6 as a limit covers 8.9.
    """
    return row.sm_min <= sm and (row.sm_max is None or sm // 10 <= row.sm_max // 10)


def _is_built_for(row: Cudnn, cuda: str) -> bool:
    return any(in_series(cuda, pattern) for pattern in row.cuda)


class CudaTables(Tables):
    def driver_branches(self) -> list[DriverBranch]:
        return sorted(self.rows(DriverBranch), key=lambda row: row.branch)

    def driver_branch(self, driver: str) -> DriverBranch | None:
        """Return a driver's branch, or None for a driver that is newer or older than the matrix."""
        branches = self.driver_branches()
        if major(driver) >= branches[-1].branch + _BRANCH_WIDTH:
            return None
        return next((row for row in reversed(branches) if row.branch <= major(driver)), None)

    def cuda_of_driver(self, driver: str) -> str | None:
        branch = self.driver_branch(driver)
        return branch.cuda if branch else None

    def branch_drives(self, branch: DriverBranch, sm: int) -> bool:
        """Return whether a driver branch supports a compute capability.

        Support begins with the branch of the CUDA release that first targets that capability.
        """
        if sm < branch.sm_min:
            return False
        releases = self.cuda_releases()
        oldest = releases[0]
        if sm in oldest.sms or sm < min(oldest.sms, default=0):  # its support began before the matrix does
            return True
        first = next((row.cuda for row in releases if sm in row.sms), None)
        if first is None:  # newer than the matrix
            return branch == self.driver_branches()[-1]
        return numbers(branch.cuda) >= numbers(first)

    def branch_has(self, branch: int, trait: Trait) -> bool:
        row = next(row for row in self.rows(DriverTrait) if row.trait == trait)
        if row.first is None:
            return branch in row.branches
        return row.first <= branch and (row.before is None or branch < row.before)

    def module_flavours(self, sm: int, *, on_arm: bool = False, pci_id: str = "") -> list[Literal["open", "closed"]]:
        """Return the flavours of Linux kernel module that can drive a GPU, the open one first."""
        flavours: list[Literal["open", "closed"]] = []
        for row in self.rows(KernelModules):
            is_in_range = (row.sm_min or sm) <= sm <= (row.sm_max or sm)
            is_exception = pci_id in row.not_pci_ids or (on_arm and sm in row.not_on_arm)
            if is_in_range and not is_exception:
                flavours.append(row.flavour)
        return flavours

    def driver_paired(self, cuda: str, os: str = "linux") -> str | None:
        """Return the driver that a release shipped for. It alone can compile that release's PTX."""
        updates = [row for row in self.rows(CudaUpdate) if series(row.version) == series(cuda)]
        drivers = [row.windows_driver if os == "windows" else row.linux_driver for row in updates]
        branches = (str(row.branch) for row in self.driver_branches() if row.cuda == series(cuda))
        return min(filter(None, drivers), key=numbers, default=None) or next(branches, None)

    def driver_floor(self, cuda: str, os: str = "linux") -> str | None:
        """Return the oldest driver that runs prebuilt binaries of the release."""
        floors = [row for row in self.rows(CudaFloor) if row.major == major(cuda)]
        drivers = [row.windows_driver if os == "windows" else row.linux_driver for row in floors]
        return min(filter(None, (*drivers, self.driver_paired(cuda, os))), key=numbers, default=None)

    def newest_ptx(self, cuda: str) -> str | None:
        """Return the newest version of PTX that the driver of a CUDA release compiles."""
        return next((row.isa for row in self.rows(Ptx) if row.cuda == series(cuda)), None)

    def cuda_for_ptx(self, isa: str) -> str | None:
        """Return the oldest CUDA release whose driver compiles a version of PTX."""
        able = [row.cuda for row in self.rows(Ptx) if numbers(row.isa) >= numbers(isa) and self.cuda_release(row.cuda)]
        return min(able, key=numbers, default=None)

    def has_minor_compatibility(self, cuda: str) -> bool:
        """Tell whether the releases of this major share their drivers and their libraries' names."""
        return major(cuda) >= min(row.major for row in self.rows(CudaFloor))

    @cached_property
    def _releases(self) -> dict[str, CudaRelease]:
        return {row.cuda: row for row in sorted(self.rows(CudaRelease), key=lambda row: numbers(row.cuda))}

    def cuda_releases(self) -> list[CudaRelease]:
        return list(self._releases.values())

    def cuda_release(self, cuda: str) -> CudaRelease | None:
        return self._releases.get(series(cuda))

    def cuda_runs_on(self, cuda: str, sm: int) -> bool | None:
        """Return whether the release's libraries, and what its nvcc builds, run on the GPU without compiling PTX."""
        release = self.cuda_release(cuda)
        return None if release is None else coverage(release.sms, sm) == "binary"

    def compiler_limit(self, cuda: str, compiler: Literal["gcc", "clang", "msvc"] = "gcc") -> str | None:
        """Return the newest host compiler that nvcc accepts. For MSVC it is a value of _MSC_VER."""
        release = self.cuda_release(cuda)
        if release is None:
            return None
        limits = {"gcc": release.gcc_max, "clang": release.clang_max, "msvc": release.msc_ver_max}
        return limits[compiler] or None

    def accepts_compiler(self, cuda: str, compiler: Literal["gcc", "clang", "msvc"], version: str) -> bool | None:
        limit = self.compiler_limit(cuda, compiler)
        return between(version, "", limit) if limit else None

    def sonames(self, cuda: str) -> dict[str, str]:
        wanted = series(cuda)
        row = next((row for row in self.rows(Sonames) if row.cuda == wanted), None)
        return {name: f"lib{name}.so.{getattr(row, name)}" for name in _LIBRARIES if getattr(row, name, "")}

    def releases_with(self, soname: str) -> list[str]:
        """Return the CUDA releases that have a library of this soname, oldest first."""
        library, _, suffix = soname.removeprefix("lib").partition(".so.")
        if library not in _LIBRARIES or not suffix:
            return []
        return sorted((row.cuda for row in self.rows(Sonames) if getattr(row, library) == suffix), key=numbers)

    def cudnn_releases(self, cuda: str = "") -> list[Cudnn]:
        """Return the cuDNN builds for a CUDA release, or all of them, oldest first."""
        rows = [row for row in self.rows(Cudnn) if not cuda or _is_built_for(row, cuda)]
        return sorted(rows, key=lambda row: numbers(row.cudnn))

    def cudnn_release(self, cudnn: str, cuda: str = "") -> Cudnn | None:
        wanted = series(cudnn)
        return next((row for row in reversed(self.cudnn_releases(cuda)) if row.cudnn == wanted), None)

    def cudnn_sm_floor(self) -> int:
        """Return the oldest compute capability that any cuDNN supports."""
        return min(row.sm_min for row in self.rows(Cudnn))

    def cudnn_supports(self, cudnn: str, sm: int, cuda: str = "") -> bool | None:
        """Return whether a cuDNN release runs on a GPU, or None if it is not in the matrix.

        Without `cuda`, any of its builds counts.
        """
        wanted = series(cudnn)
        rows = [row for row in self.rows(Cudnn) if row.cudnn == wanted]
        rows = [row for row in rows if _is_built_for(row, cuda)] or rows
        return any(cudnn_runs_on(row, sm) for row in rows) if rows else None

    @staticmethod
    def cudnn_satisfies(found: str, built_against: str) -> bool:
        """Return whether a program can use the cuDNN found: it needs the same major, and the same minor or later."""
        return major(found) == major(built_against) and numbers(series(found)) >= numbers(series(built_against))
