"""The solver's answers: a solution, or a conflict."""

from typing import Literal

from msgspec import Struct

from compat_matrix.rows import DriverBranch, PackageRelease
from cudafix.frameworks.builds import Build, Channel
from cudafix.model.requirements import Bound
from cudafix.solver.request import StackRequest
from cudafix.solver.target import Environment

DriverOrigin = Literal["distribution", "nvidia", "windows", "other"]


class Libraries(Struct, frozen=True):
    cuda: str
    cudnn: str  # empty if nothing uses it
    channel: Channel


class DriverChoice(Struct, frozen=True):
    branch: DriverBranch
    modules: Literal["open", "closed"]
    origin: DriverOrigin


class Pick(Struct, frozen=True):
    """The chosen release of a GPU package that is not a framework."""

    name: str  # as it was asked for: cudf, for a release of cudf-cu12
    release: PackageRelease
    cuda: str
    cudnn: str = ""  # empty if it loads none
    owner: str = ""  # another chosen package that requires it

    @property
    def title(self) -> str:
        return f"{self.release.project} {self.release.version}"


class Solution(Struct, frozen=True, kw_only=True):
    request: StackRequest
    builds: tuple[Build, ...]
    libraries: Libraries
    python: str  # empty if nothing needs one
    environment: Environment | None  # the existing one, if the stack goes into it
    driver: str  # the version that is kept, the branch to install, or empty if neither is known
    new_driver: DriverChoice | None = None
    packages: tuple[Pick, ...] = ()
    kept: tuple[str, ...] = ()  # the frameworks among `builds` that were not asked for, but are installed
    bounds: tuple[Bound, ...] = ()  # what the environment's other packages require
    broken: tuple[Bound, ...] = ()  # those of them that no fitting build meets

    @property
    def is_toolkit(self) -> bool:
        """Whether it has a whole toolkit and no framework. Packages that do with NVIDIA's wheels need none."""
        return not self.builds and self.libraries.channel != "wheels"

    @property
    def compiles(self) -> bool:
        """Whether it has a toolkit for compiling: by itself, or for a framework that is built from source."""
        return self.is_toolkit or any(not build.package for build in self.builds)

    def build(self, framework: str) -> Build | None:
        return next((build for build in self.builds if build.framework == framework), None)


class Conflict(Struct, frozen=True):
    clashes: tuple[str, ...]
    nearest: tuple[str, ...] = ()

    @property
    def sentences(self) -> tuple[str, ...]:
        return (*self.clashes, *self.nearest)
