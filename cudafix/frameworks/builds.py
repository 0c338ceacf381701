"""Installable builds of a framework, and the look-ups that list them."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from compat_matrix import Matrix
from compat_matrix.rows import Row, TensorFlowBuild, TorchBuild, Wheel
from cudafix.frameworks.names import TITLES
from cudafix.model.versions import between, major, numbers, series

# Where CUDA and cuDNN come from: with PyTorch, from the toolkit that is there, NVIDIA's wheels, conda-forge,
# NVIDIA's repository (winget on Windows), NVIDIA's redistributable archives, or an installer of NVIDIA's.
Channel = Literal["torch", "installed", "wheels", "conda", "repository", "archives", "installer"]

# How a plan names each column of the matrix, when it relies on an unverified one.
DOUBTS = {
    "sms": "GPU architectures",
    "pythons": "Python versions",
    "on_pypi": "variant on PyPI",
    "cuda": "publication",
    "sm_min": "oldest GPU",
    "sm_max": "newest GPU",
}


class Build(Struct, frozen=True, kw_only=True):
    """One installable build of a framework."""

    framework: str
    version: str
    package: str = ""  # its name on PyPI; empty for one that is compiled here
    cudas: tuple[str, ...]  # the releases that it runs on, the best first
    cudnn: str = ""  # the oldest that it accepts; empty if it uses none
    cudnn_max: str = ""  # if set, it accepts the range between the two, whatever their majors
    pythons: tuple[str, ...] = ()  # empty: it needs no Python
    glibc: str = ""
    sms: tuple[int, ...] = ()  # its machine code; empty if it is compiled for the GPU that it finds
    single_chips: tuple[int, ...] = ()  # those of `sms` whose code, such as sm_120a, serves no later chip of the family
    ptx: int | None = None
    ptx_works: bool = False  # its PTX is known to serve later GPUs, so a pin on it need not be refused
    sm_min: int = 0
    sm_max: int | None = None
    variant: str = ""  # "cu126"
    on_pypi: bool = True
    extra: str = ""  # brings NVIDIA's wheels
    extra_cudnn: str = ""  # the extra's own pin on cuDNN, or the oldest that it allows
    extra_is_exact: bool = False
    uses_wheels: bool = False  # it is made for NVIDIA's wheels, and finds them unaided
    needs_path: bool = False  # it is made for them, but finds them only through LD_LIBRARY_PATH
    bounds: tuple[str, ...] = ()  # on packages that frameworks share: "numpy<2"
    allows_installer: bool = True
    doubts: tuple[str, ...] = ()  # the unverified figures that choosing it leans on

    @property
    def label(self) -> str:
        return f"{self.version}+{self.variant}" if self.variant else self.version

    @property
    def targets(self) -> tuple[str, ...]:
        """Its machine code, as nvcc names it."""
        return tuple(f"sm_{sm}a" if sm in self.single_chips else f"sm_{sm}" for sm in self.sms)

    @property
    def title(self) -> str:
        return f"{TITLES[self.framework]} {self.label}"

    @property
    def environment_name(self) -> str:
        """The folder of a new environment that is made for it."""
        return f"{self.framework}-{series(self.version)}-env"


class BuildTarget(Struct, frozen=True, kw_only=True):
    """The facts about a machine that decide which builds exist for it, and their order."""

    os: Literal["linux", "windows"]
    processor: str
    driver: str  # empty if there is none, or it is not known
    driver_os: str  # "windows" under WSL

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.processor}"


class InstallContext(Struct, frozen=True, kw_only=True):
    """What a framework needs to know about a plan in order to write its requirements."""

    matrix: Matrix
    cuda: str
    cudnn: str  # empty if nothing uses it
    channel: Channel
    frameworks: tuple[str, ...]  # all that the plan installs with pip, or keeps
    changed: tuple[str, ...]  # those of them that are not installed as planned yet
    requested: Mapping[str, str]  # each package that the user named, with its bounds: ">=2.1,<3" or ""
    other_requirements: Mapping[str, list[str]]  # the user's lines for packages that the solver does not choose
    installed: Mapping[str, str]  # the version of each distribution in the environment, with its label
    installed_frameworks: Mapping[str, str]  # the version of each framework there, without its label


class Release(NamedTuple):
    """One patch release on PyPI."""

    version: str
    pythons: tuple[str, ...]
    glibc: str


def doubts_of(row: Row) -> tuple[str, ...]:
    """Name the figures of a row that are unverified."""
    return tuple(DOUBTS[column] for column in row.unverified if column in DOUBTS)


def interchangeable_cudas(cuda: str, matrix: Matrix) -> tuple[str, ...]:
    """Return a CUDA release, and the later ones of its major that give its libraries the same sonames."""

    def sonames(release: str) -> set[str]:
        return {name for part, name in matrix.sonames(release).items() if part not in ("nvrtc", "cupti")}

    releases = [cuda]
    for row in matrix.cuda_releases():
        is_later_minor = major(row.cuda) == major(cuda) and numbers(row.cuda) > numbers(cuda)
        if is_later_minor and sonames(row.cuda) == sonames(cuda):
            releases.append(row.cuda)
    return tuple(releases)


def wheels_between(project: str, first: str, last: str, target: BuildTarget, matrix: Matrix) -> list[Wheel]:
    """Return a project's wheels for the target's platform, within a range of versions."""
    return [wheel for wheel in matrix.wheels(project, target.platform) if between(wheel.version, first, last)]


def patch_releases(
    project: str, row: TorchBuild | TensorFlowBuild, target: BuildTarget, matrix: Matrix
) -> list[Release]:
    """Return the releases of the minor version that a row describes."""
    releases = {}
    for wheel in wheels_between(project, series(row.version), series(row.version), target, matrix):
        pythons = tuple(python for python in row.pythons if not wheel.pythons or python in wheel.pythons)
        releases[wheel.version] = Release(wheel.version, pythons, wheel.glibc)
    if row in matrix.overlay_rows:  # it may be newer than the list of wheels
        version = ".".join(map(str, (*numbers(row.version), 0)[:3]))
        releases.setdefault(version, Release(version, row.pythons, ""))
    return [release for release in releases.values() if release.pythons]
