"""List the releases of a GPU package that a request allows, with what is known of each."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import PackageRelease
from cudafix.frameworks.names import has_trait
from cudafix.model.requirements import name_of
from cudafix.model.versions import major, numbers, series
from cudafix.projects.installed import admits
from cudafix.projects.specs import Spec
from cudafix.solver.releases import placeholders_of
from cudafix.solver.request import StackRequest

PYTHONS = tuple(f"3.{minor}" for minor in range(7, 16))
_FLOORS = {"needs-ampere": 80, "needs-turing": 75, "needs-volta": 70}
_CUDA_SUFFIXES = ("-cu13", "-cu12")


def is_listed(name: str, request: StackRequest, matrix: Matrix) -> bool:
    """Tell whether the table has a release, for any platform, that the request allows."""
    platforms = ("linux-x86_64", "linux-aarch64", "windows-x86_64")
    releases = (release for platform in platforms for release in releases_of(name, platform, matrix))
    return any(request.admits(name, release.version) for release in releases)


def offered(name: str, request: StackRequest, platform: str, matrix: Matrix) -> list[PackageRelease]:
    """Return the releases that a plan may take, newest first. Some are taken only if they are asked for exactly."""
    releases = [release for release in releases_of(name, platform, matrix) if request.admits(name, release.version)]
    if request.pins_exactly(name):
        return releases
    if not releases or not _comes_as_source(name, matrix):
        releases = [release for release in releases if release.platform != "source"]
    complete = [release for release in releases if not placeholders_of(release, matrix)]
    if has_trait(name, "chooses-torch") or has_trait(name, "optional-binaries"):
        # An old release that does not tell its PyTorch would seem to suit any. Beside a pin, a lower bound will do.
        trusts_floors = request.pins("torch") and not has_trait(name, "compiled")
        complete = [each for each in complete if tells_its_torch(each) or (trusts_floors and torch_bounds(each))]
    return complete or releases


def with_toolkit(request: StackRequest, platform: str, matrix: Matrix) -> StackRequest:
    """Add CUDA to a request, and cuDNN, if a package in it needs a whole toolkit."""
    for name in request.gpu_packages:
        releases = offered(name, request, platform, matrix) if has_trait(name, "needs-toolkit") else []
        if releases and not request.names("cuda"):
            request = request.plus(Spec("cuda"))
        if releases and releases[0].cudnn:
            request = request.plus(Spec("cudnn", f"=={releases[0].cudnn}.*"))
    return request


def _comes_as_source(name: str, matrix: Matrix) -> bool:
    return releases_of(name, "linux-x86_64", matrix)[0].platform == "source"


@lru_cache(maxsize=128)
def releases_of(name: str, platform: str, matrix: Matrix) -> tuple[PackageRelease, ...]:
    """Return one row for each release, newest first. cudf also stands for cudf-cu13 and cudf-cu12, in that order."""
    projects = [name, *(name + suffix for suffix in _CUDA_SUFFIXES if has_trait(name, "named-for-cuda"))]
    releases = []
    for project in projects:
        read = [row for row in matrix.package_releases(project, "linux-x86_64") if "opens" not in row.unverified]
        first_rows = {row.version: row for row in reversed(matrix.package_releases(project, platform))}
        releases += [_completed(row, read) for row in first_rows.values()]
    if len(projects) > 1:
        releases.sort(key=lambda release: numbers(release.version), reverse=True)
    return tuple(releases)


def _completed(release: PackageRelease, read: Sequence[PackageRelease]) -> PackageRelease:
    """Fill in the cells of a wheel that was not unpacked from a neighbour that was. They stay marked as unverified."""
    if "opens" not in release.unverified or release.platform not in ("linux-x86_64", "windows-x86_64"):
        return release
    neighbours = [row for row in read if series(row.version) == series(release.version) and row.torch == release.torch]
    if not neighbours and not has_trait(release.project, "compiled"):  # these change CUDA with their major version
        neighbours = [row for row in read if major(row.version) == major(release.version) and row.cuda]
    if not neighbours:
        return release
    later = [row for row in neighbours if numbers(row.version) >= numbers(release.version)]
    neighbour = later[0] if later else neighbours[-1]
    release = replace(release, cuda=release.cuda or neighbour.cuda, opens=neighbour.opens)
    if release.platform != "linux-x86_64":
        return release
    return replace(release, architectures=neighbour.architectures, ptx=neighbour.ptx)


@lru_cache(maxsize=2048)
def bounds_of(release: PackageRelease) -> dict[str, str]:
    """Return the version bounds that a release declares, by package: {"torch": "==2.7.1"}."""
    return {name_of(line): line[len(name_of(line)) :] for line in release.requires}


def torch_bounds(release: PackageRelease) -> str:
    return bounds_of(release).get("torch", "")


def tells_its_torch(release: PackageRelease) -> bool:
    """Tell whether a release is built for some PyTorch, or rules out the later ones."""
    return bool(release.torch) or not admits(torch_bounds(release), "2.999")


def pythons_of(release: PackageRelease) -> frozenset[str]:
    return _allowed_pythons(release.pythons or PYTHONS, release.requires_python)


@lru_cache(maxsize=256)
def _allowed_pythons(pythons: tuple[str, ...], bounds: str) -> frozenset[str]:
    return frozenset(python for python in pythons if admits(bounds, f"{python}.99"))


def oldest_gpu(release: PackageRelease, matrix: Matrix) -> int:
    """Return the lowest compute capability that a release's makers support, or 0 if they state none."""
    name = release.project
    for suffix in _CUDA_SUFFIXES:
        name = name.removesuffix(suffix)
    return next((sm for feature, sm in _FLOORS.items() if matrix.has_feature(name, feature, release.version)), 0)


def closest_first(releases: Sequence[PackageRelease], version: str) -> list[PackageRelease]:
    """Sort releases, which are newest first, by how many lie between each and a version. The newer wins a tie."""
    home = next((at for at, release in enumerate(releases) if numbers(release.version) <= numbers(version)), 0)
    order = sorted(range(len(releases)), key=lambda at: (releases[at].version != version, abs(at - home)))
    return [releases[at] for at in order]
