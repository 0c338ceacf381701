"""Hold GPU packages to the releases that suit a machine, and judge a resolved set."""

from collections.abc import Iterator, Mapping

from packaging.requirements import Requirement

from compat_matrix import Matrix
from cudafix.frameworks.builds import Build
from cudafix.frameworks.names import COMPANIONS, PACKAGED, part_of
from cudafix.model.versions import numbers, series
from cudafix.projects.specs import Spec, spec_of
from cudafix.solver.builds import builds_of
from cudafix.solver.releases import Surroundings, objections
from cudafix.solver.request import StackRequest
from cudafix.solver.search import Search
from cudafix.solver.target import Target


def suitable_builds(framework: str, request: StackRequest, target: Target, matrix: Matrix) -> list[Build]:
    """Return the builds that the request allows and the GPUs can run: on the present driver, if there are any."""
    search = Search(request, target, matrix)
    filters = search.filters()
    builds = [
        build for build in search.requested_builds(framework) if filters["gpu"](build) and filters["glibc"](build)
    ]
    for keep_driver in (True, False):
        cudas = {cuda for cuda in search.usable_cudas if search.driver_allows(cuda, keep_driver=keep_driver)}
        usable = [build for build in builds if cudas.intersection(build.cudas)]
        if usable:
            return [build for build in usable if build.package == usable[0].package]
    return []


def constraint_to(builds: list[Build], target: Target, matrix: Matrix) -> str:
    """Return a requirement that admits the versions of these builds, and no other that the matrix knows."""
    versions = sorted({build.version for build in builds}, key=numbers)
    oldest, newest = versions[0], versions[-1]
    others = {build.version for build in builds_of(builds[0].framework, target, matrix)} - set(versions)
    gaps = [f"!={version}" for version in sorted(others) if numbers(oldest) < numbers(version) < numbers(newest)]
    return builds[0].package + ",".join([f">={oldest}", f"<={newest}", *gaps])


def oldest_series(builds: list[Build]) -> str:
    """Return a requirement on the oldest minor release among these builds."""
    return f"{builds[0].package}=={series(min((build.version for build in builds), key=numbers))}.*"


def framework_of(name: str, target: Target, matrix: Matrix) -> str:
    """Return the framework of which a package is a GPU build. The CPU's onnxruntime is none."""
    framework = name if name in PACKAGED else part_of(name, "build")
    if framework in PACKAGED and any(build.package == name for build in builds_of(framework, target, matrix)):
        return framework
    return ""


def implied_specs(versions: Mapping[str, str], target: Target, matrix: Matrix) -> dict[str, Spec]:
    """Return a pin for each GPU package in a set, by its name there, so that the solver plans for it as if named."""
    specs = {}
    for name, labelled in versions.items():
        version = labelled.partition("+")[0]
        if name in COMPANIONS:  # the solver pairs these with torch
            specs[name] = Spec(name)
        elif framework_of(name, target, matrix):
            specs[name] = spec_of(Requirement(f"{name}=={version}"), series_means_newest=False)
        elif _is_judged(name, labelled, target, matrix):
            specs[name] = Spec(name, f"=={version}")
    return specs


def _is_judged(name: str, version: str, target: Target, matrix: Matrix) -> bool:
    """Whether the table describes this build, and it is not one that a framework pins for itself."""
    return not part_of(name, "build") and matrix.package_release(name, version, target.platform) is not None


def misfits(versions: Mapping[str, str], python: str, target: Target, matrix: Matrix) -> Iterator[tuple[str, str]]:
    """Yield a constraint against each package in a set that cannot work, with the reason.

    The constraint also rules out its other releases that the machine cannot run, to spare a round for each.
    """
    machine = Surroundings(target=target, python=python)
    with_torch = Surroundings(target=target, python=python, torch=versions.get("torch", ""))
    for name, version in versions.items():
        release = matrix.package_release(name, version, target.platform)
        # The table has PyPI's torchvision, and the solver takes the one that is built for its torch.
        if release is None or name in COMPANIONS or not _is_judged(name, version, target, matrix):
            continue
        reason = next(objections(release, with_torch, matrix), "")
        if reason:
            releases = matrix.package_releases(name, target.platform)
            unfit = {version, *(other.version for other in releases if any(objections(other, machine, matrix)))}
            yield name + ",".join(f"!={each}" for each in sorted(unfit)), f"{name} {version} does not suit: {reason}."
