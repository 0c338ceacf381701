"""Combine the candidate builds, one for each framework, into the first stack whose parts agree."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct

from compat_matrix import Matrix
from compat_matrix.rows import PackageRelease
from cudafix.frameworks.builds import Build
from cudafix.model.versions import major, numbers
from cudafix.solver.bounds import clashing_bounds
from cudafix.solver.libraries import channel_has_cuda, choose_libraries
from cudafix.solver.offers import PYTHONS
from cudafix.solver.packages import Base, PackageSearch
from cudafix.solver.request import StackRequest
from cudafix.solver.solution import Libraries, Pick
from cudafix.solver.target import Target


class Stack(NamedTuple):
    builds: tuple[Build, ...]
    libraries: Libraries
    pythons: frozenset[str] | None
    packages: tuple[Pick, ...] = ()


class Backtracker(Struct):
    """A depth-first search, whose first stack is the best. Builds with the same needs are tried only once."""

    request: StackRequest
    target: Target
    matrix: Matrix
    admits_python: Callable[[str], bool]
    packages: PackageSearch
    lead: PackageRelease | None
    choices: list[list[Build]]
    cudas: tuple[str, ...]  # all that the machine runs, oldest first
    dead_ends: set[object] = set()

    def first(self, builds: tuple[Build, ...], cudas: frozenset[str], pythons: frozenset[str] | None) -> Stack | None:
        """Complete a partial stack, whose builds share these CUDAs and Pythons. None for `pythons` allows any."""
        # To the packages, each release of PyTorch is another.
        torch = [build.version for build in builds if build.framework == "torch" and self.packages.names]
        needs = (*map(_demands, builds), *torch)
        if (needs, cudas, pythons) in self.dead_ends:
            return None
        self.dead_ends.add((needs, cudas, pythons))
        if len(builds) == len(self.choices):
            return self._with_packages(builds, sorted(cudas, key=numbers), pythons)
        for build in self.choices[len(builds)]:
            shared_cudas = cudas.intersection(build.cudas)
            if not shared_cudas or not _can_coexist((*builds, build)):
                continue
            shared_pythons = self._pythons(build, pythons)
            if shared_pythons == frozenset():
                continue
            found = self.first((*builds, build), shared_cudas, shared_pythons)
            if found:
                return found
        return None

    def _with_packages(
        self, builds: tuple[Build, ...], cudas: list[str], pythons: frozenset[str] | None
    ) -> Stack | None:
        if not self.packages.names and (builds or not self.request.gpu_packages):
            libraries = self._libraries(builds, cudas)
            return Stack(builds, libraries, pythons) if libraries else None
        if pythons is None:
            pythons = self._allowed(PYTHONS)
        for cuda_major in sorted(set(map(major, cudas)), reverse=True):
            libraries = self._libraries(builds, [cuda for cuda in cudas if major(cuda) == cuda_major])
            if libraries is None or not pythons:
                continue
            base = Base(builds=builds, libraries=libraries, cudas=self.cudas)
            found = self.packages.complete(base, pythons, self.lead)
            if found:
                return Stack(builds, libraries, found[1], found[0])
        return None

    def _libraries(self, builds: tuple[Build, ...], cudas: list[str]) -> Libraries | None:
        request, target, matrix = self.request, self.target, self.matrix
        if builds or request.names_toolkit:
            return choose_libraries(builds, cudas, request, self.packages.environment, target, matrix)
        in_wheels = [cuda for cuda in cudas if channel_has_cuda("wheels", cuda, target, matrix)]
        return Libraries(in_wheels[-1], "", "wheels") if in_wheels else None

    def _pythons(self, build: Build, so_far: frozenset[str] | None) -> frozenset[str] | None:
        if not build.pythons:
            return so_far
        if so_far is not None:
            return so_far.intersection(build.pythons)
        return self._allowed(build.pythons)

    def _allowed(self, pythons: Sequence[str]) -> frozenset[str]:
        environment = self.packages.environment
        allowed = (python for python in pythons if not environment or python == environment.python)
        return frozenset(filter(self.admits_python, allowed))


def _demands(build: Build) -> tuple[object, ...]:
    """Return all that a build asks of the rest of a stack, besides its CUDAs and Pythons."""
    return build.cudnn, build.extra_cudnn, build.uses_wheels, build.allows_installer, build.bounds, build.variant


def _can_coexist(builds: Sequence[Build]) -> bool:
    """Whether builds agree on cuDNN's major version, and on the packages that they bound."""
    cudnn_majors = {major(build.cudnn) for build in builds if build.cudnn and not build.cudnn_max}
    if len(cudnn_majors) > 1:
        return False
    return not clashing_bounds(bound for build in builds for bound in build.bounds)
