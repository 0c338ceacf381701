"""Choose the release of a GPU package that suits a machine, its PyTorch and the other installed packages."""

from collections.abc import Iterator

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from compat_matrix import Matrix, coverage
from compat_matrix.rows import PackageRelease
from compat_matrix.versions import in_series
from cudafix.model.requirements import Bound, name_of
from cudafix.model.versions import major, numbers
from cudafix.model.wording import listing
from cudafix.projects.installed import admits
from cudafix.solver.bounds import clashing_bounds
from cudafix.solver.target import Target, gpu_title


class Surroundings(Struct, frozen=True, kw_only=True):
    """What stays as it is, and so what a release has to suit. An empty field asks nothing."""

    target: Target
    python: str
    torch: str = ""  # its version, with any label
    cudas: tuple[str, ...] = ()  # the CUDA releases of which one has to serve
    cudnn: str = ""
    bounds: tuple[Bound, ...] = ()  # the requirements of the packages that stay
    must_know: tuple[str, ...] = ()  # the columns that must have been read, since the present build fails on them


def installable(project: str, around: Surroundings, matrix: Matrix) -> list[PackageRelease]:
    """Return the file that an installer would take of each release, newest first."""
    glibc = numbers(around.target.system.glibc)
    chosen: dict[str, PackageRelease] = {}
    for release in matrix.package_releases(project, around.target.platform):
        has_python = around.python in release.pythons or not release.pythons
        has_python = has_python and admits(release.requires_python, f"{around.python}.99")
        if has_python and (not glibc or numbers(release.glibc) <= glibc):
            chosen.setdefault(release.version, release)
    return list(reversed(chosen.values()))


def replacement(project: str, installed: str, around: Surroundings, matrix: Matrix) -> PackageRelease | None:
    """Return the newest wheel that suits. One that PyPI can complete comes first, then the installed major."""
    suitable = [
        release
        for release in installable(project, around, matrix)
        if _may_replace(release, installed, around) and not any(objections(release, around, matrix))
    ]

    def drawbacks(release: PackageRelease) -> tuple[bool, bool]:
        return bool(placeholders_of(release, matrix)), major(release.version) != major(installed)

    return min(suitable, key=drawbacks, default=None)


def placeholders_of(release: PackageRelease, matrix: Matrix) -> list[str]:
    """Return the packages that a release requires, and of which PyPI has only an empty wheel."""
    return [name for name in map(name_of, release.requires) if matrix.feature(name, "placeholder-on-pypi")]


def _may_replace(release: PackageRelease, installed: str, around: Surroundings) -> bool:
    """Tell whether enough is known of a release to offer it in place of a build that fails."""
    if release.platform == "source" or release.version == installed:
        return False
    if release.platform == "any" and release.cuda and around.target.platform != "linux-x86_64":
        return False  # its tag is wrong: the binaries in it are for Linux
    if any(column in release.unverified and not getattr(release, column) for column in around.must_know):
        return False
    # An old release without binaries asks for nothing, which does not mean that it works with what came later.
    has_needs = bool(release.torch or release.cuda or release.architectures)
    return has_needs or is_newer(release.version, installed)


def is_newer(version: str, other: str) -> bool:
    try:
        return Version(version) > Version(other)
    except InvalidVersion:
        return numbers(version) > numbers(other)


def suits_torch(release: PackageRelease, torch: str) -> bool:
    """Tell whether a release allows this PyTorch, and has no binaries for another."""
    pins = [line.removeprefix("torch") for line in release.requires if name_of(line) == "torch"]
    return release.is_built_for(torch) and all(admits(pin, torch) for pin in pins)


def has_binary_for(release: PackageRelease, cuda: str) -> bool:
    return not release.cuda or any(in_series(cuda, built) for built in release.cuda)


def objections(release: PackageRelease, around: Surroundings, matrix: Matrix) -> Iterator[str]:
    """Yield what is known to keep a release from working, each as a clause about it."""
    target = around.target
    if around.torch and not suits_torch(release, around.torch):
        pins = [line for line in release.requires if name_of(line) == "torch" and "==" in line]
        yield f"it is for {pins[0] if pins else 'another PyTorch'}"
    if around.cudas and not any(has_binary_for(release, cuda) for cuda in around.cudas):
        yield f"it has no binary for CUDA {listing(around.cudas)}"
    if around.cudnn and release.cudnn and major(release.cudnn) != major(around.cudnn):
        yield f"it needs cuDNN {release.cudnn}"
    if target.driver and release.cuda:
        floor = matrix.driver_floor(f"{major(release.cuda[0])}.0", target.driver_os) or ""
        if major(target.driver) < major(floor):
            yield f"it needs driver {major(floor)}"
    for gpu in target.gpus:
        if gpu.sm and release.architectures and not runs_on_gpu(release, gpu.sm, target, matrix):
            yield f"it has no kernels for the {gpu_title(gpu)}"
    yield from _clashes(release, around.bounds)


def runs_on_gpu(release: PackageRelease, sm: int, target: Target, matrix: Matrix) -> bool:
    """Tell whether a release has machine code for a GPU, or PTX that the driver can compile."""
    found = coverage(release.architectures, sm)
    newest_ptx = matrix.newest_ptx(matrix.cuda_of_driver(target.driver or "") or "")
    if found == "ptx" and newest_ptx:
        return numbers(release.ptx) <= numbers(newest_ptx)
    return found != "none"


def _clashes(release: PackageRelease, bounds: tuple[Bound, ...]) -> Iterator[str]:
    """Yield the bounds that rule out the release itself, or every version of something that it requires."""
    needs = {name_of(line): line for line in release.requires}
    for bound in bounds:
        if bound.name == release.project and not admits(bound.versions, release.version):
            yield str(bound)
        if bound.name not in needs or bound.name == "torch":
            continue
        both = [needs[bound.name], bound.name + bound.versions]
        has_label = "+" in "".join(both)  # which only the installer can match
        if not has_label and clashing_bounds(both):
            yield f"it requires {needs[bound.name]}, and {bound}"
