"""List a framework's installable builds for a target, the most preferred first."""

from functools import lru_cache

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.frameworks import framework_named
from cudafix.frameworks.builds import Build, BuildTarget
from cudafix.frameworks.names import PACKAGED
from cudafix.model.versions import numbers
from cudafix.solver.target import Target


def builds_of(framework: str, target: Target, matrix: Matrix) -> tuple[Build, ...]:
    platform = BuildTarget(
        os=target.os, processor=target.processor, driver=target.driver or "", driver_os=target.driver_os
    )
    return _builds(framework, platform, matrix)


@lru_cache(maxsize=64)  # explaining a conflict solves many near-identical requests
def _builds(framework: str, target: BuildTarget, matrix: Matrix) -> tuple[Build, ...]:
    builds = tuple(framework_named(framework).builds(target, matrix))
    if framework not in PACKAGED:  # its versions are branches, and already in order
        return builds
    versions = {build.version for build in builds}
    bounds = {version: tuple(pin.requirement for pin in matrix.pins(framework, version)) for version in versions}
    bounded = [replace(build, bounds=bounds[build.version]) for build in builds]
    # The sort is stable, so the builds of one version stay in the order in which they were given.
    return tuple(sorted(bounded, key=lambda build: numbers(build.version), reverse=True))
