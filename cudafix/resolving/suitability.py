"""Hold GPU packages to the releases that suit a machine, and judge a resolved set."""

from collections.abc import Iterator, Mapping

from packaging.requirements import Requirement

from compat_matrix import Matrix
from compat_matrix.rows import PackageRelease
from cudafix.frameworks.builds import Build
from cudafix.frameworks.names import COMPANIONS, PACKAGED, has_trait, part_of
from cudafix.model.versions import numbers, series
from cudafix.projects.specs import Spec, spec_of
from cudafix.solver.builds import builds_of
from cudafix.solver.offers import bounds_of, oldest_gpu
from cudafix.solver.packages import PackageSearch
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
    judged = _releases_to_judge(versions, target, matrix)
    specs = {}
    for name, labelled in versions.items():
        version = labelled.partition("+")[0]
        if name in COMPANIONS:  # the solver pairs these with torch
            specs[name] = Spec(name)
        elif framework_of(name, target, matrix):
            specs[name] = spec_of(Requirement(f"{name}=={version}"), series_means_newest=False)
        elif name in judged:
            specs[name] = Spec(name, f"=={version}")
    return specs


def _releases_to_judge(versions: Mapping[str, str], target: Target, matrix: Matrix) -> dict[str, PackageRelease]:
    """Return the table's rows for a set, but for the frameworks and what the solver pairs with them."""
    pinned: set[str] = set()
    for name, version in versions.items():
        owner = matrix.package_release(name, version.partition("+")[0], target.platform)
        if owner:
            pinned.update(needed for needed, bounds in bounds_of(owner).items() if bounds.startswith("=="))
    judged = {}
    for name, version in versions.items():
        release = matrix.package_release(name, version, target.platform)
        if release is None or name in COMPANIONS or part_of(name, "build"):
            continue
        # On a GPU that is too old for it, its owner does without it, as PyTorch does without Triton.
        is_optional = name in pinned and not has_trait(name, "holds-kernels")
        if not (is_optional and any(sm < oldest_gpu(release, matrix) for sm in target.sms)):
            judged[name] = release
    return judged


def misfits(
    versions: Mapping[str, str], stack: Mapping[str, str], python: str, target: Target, matrix: Matrix
) -> Iterator[tuple[str, str]]:
    """Yield a constraint against each package in a set that cannot work, with the reason.

    The constraint also rules out its other releases that the machine cannot run, to spare a round for each.
    `stack` is the solver's. It has judged those releases, and may take another build of them than PyPI's.
    """
    machine = Surroundings(target=target, python=python)
    with_torch = Surroundings(target=target, python=python, torch=versions.get("torch", ""))
    solver = PackageSearch(StackRequest(()), target, matrix)

    def objection(release: PackageRelease, around: Surroundings) -> str:
        clause = solver.machine_objection(release)
        return f"it {clause}" if clause else next(objections(release, around, matrix), "")

    for name, release in _releases_to_judge(versions, target, matrix).items():
        reason = "" if stack.get(name) == release.version else objection(release, with_torch)
        if reason:
            releases = matrix.package_releases(name, target.platform)
            unfit = {release.version, *(other.version for other in releases if objection(other, machine))}
            constraint = name + ",".join(f"!={each}" for each in sorted(unfit))
            yield constraint, f"{name} {release.version} does not suit: {reason}."
