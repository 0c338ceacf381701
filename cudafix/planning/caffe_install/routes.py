"""Choose where Caffe's libraries and compiler come from: the distribution, or conda-forge, which needs no root."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import CaffeLibraries
from cudafix.frameworks.caffe.dependencies import DEPENDENCIES
from cudafix.model.errors import Unknown
from cudafix.planning.targets import PlanTarget
from cudafix.projects.specs import Spec
from cudafix.rules.context import CheckContext
from cudafix.solver.request import StackRequest
from cudafix.solver.target import Environment, Target

CONDA_PYTHON = "3.11"  # the newest that conda-forge built that protobuf's dependents for


class Route(NamedTuple):
    libraries: CaffeLibraries
    python: str

    @property
    def is_conda(self) -> bool:
        return self.libraries.system == "conda"


def caffe_extras(specs: Sequence[Spec]) -> set[str]:
    return {extra for spec in specs if spec.name == "caffe" for extra in spec.extras}


def system_libraries(target: Target, matrix: Matrix) -> CaffeLibraries | None:
    """Return the versions that the distribution packages, if Caffe can be built with its packages."""
    return _libraries_of(target.system.distribution + target.system.release, matrix)


def target_for_caffe(
    specs: Sequence[Spec], target: PlanTarget, matrix: Matrix, context: CheckContext | None
) -> PlanTarget:
    """Tell the solver if Caffe goes through conda-forge, where it may then take the toolkit from."""
    if target.os != "linux" or not any(spec.name == "caffe" for spec in specs):
        return target
    if target.environment and not StackRequest(tuple(specs)).without("caffe").frameworks:
        # Caffe links its own toolkit, so the frameworks that are installed have no say in which.
        target = replace(target, environment=replace(target.environment, frameworks={}))
    return replace(target, wants_conda=target.wants_conda or _takes_conda(specs, target, matrix, context))


def route_for(specs: Sequence[Spec], target: Target, matrix: Matrix) -> Route:
    """Return the route, for a target that `target_for_caffe` gave."""
    libraries = system_libraries(target, matrix)
    if libraries and not target.wants_conda:
        return Route(libraries, target.system.python)
    of_conda = _libraries_of("conda", matrix)
    assert of_conda
    pythons = (CONDA_PYTHON, "3.12", "3.10", "3.9", "3.13")
    return Route(of_conda, next((python for python in pythons if _admits(specs, target, python)), ""))


def is_made_for_caffe(environment: Environment | None) -> bool:
    """Whether it is a conda environment that has Caffe's libraries."""
    return environment is not None and environment.package("libboost-python-devel", "conda") is not None


def is_present(context: CheckContext | None, pattern: str) -> bool:
    """Whether the machine is known to have such a file."""
    with suppress(Unknown):
        return context is not None and any(map(context.files.is_file, context.files.glob(pattern)))
    return False


def _takes_conda(specs: Sequence[Spec], target: Target, matrix: Matrix, context: CheckContext | None) -> bool:
    if "conda" in caffe_extras(specs) or is_made_for_caffe(target.environment):
        return True
    # The distribution's Boost.Python serves only its own Python.
    if not system_libraries(target, matrix) or not _admits(specs, target, target.system.python):
        return True
    return bool(target.rootless_home) and _needs_root(specs, target, context)


def _needs_root(specs: Sequence[Spec], target: Target, context: CheckContext | None) -> bool:
    """Whether the system lacks something that a build with its own libraries takes."""
    if target.gpus and "cpu" not in caffe_extras(specs) and not any(toolkit.nvcc for toolkit in target.toolkits):
        return True
    paths = [*(each.path for each in DEPENDENCIES), "/usr/bin/git", "/usr/lib/python3*/ensurepip/__init__.py"]
    return not all(is_present(context, path) for path in paths)


def _admits(specs: Sequence[Spec], target: Target, python: str) -> bool:
    return target.python_version in ("", python) and StackRequest(tuple(specs)).admits_python(python)


def _libraries_of(system: str, matrix: Matrix) -> CaffeLibraries | None:
    return next((row for row in matrix.rows(CaffeLibraries) if row.system == system), None)
