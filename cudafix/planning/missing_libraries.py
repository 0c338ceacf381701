"""Plan the smallest steps that bring missing libraries, without touching the framework or the driver."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from compat_matrix import Matrix
from compat_matrix.rows import Sonames
from cudafix.actions.base import Manual
from cudafix.actions.plan import Plan, Step
from cudafix.frameworks.builds import Channel
from cudafix.model.libraries import COMPONENTS
from cudafix.model.requirements import normalised
from cudafix.model.versions import major, numbers, series
from cudafix.planning.archives import library_folders, merged
from cudafix.planning.environments import (
    conda_step,
    has_conda_spec,
    is_satisfied,
    pip_step,
    requirements_of,
    variables_step,
    wheel_folder,
)
from cudafix.planning.repositories import plan_of
from cudafix.planning.toolkits import conda_has_components, cudnn_packages, cudnn_steps, toolkit_steps
from cudafix.solver.libraries import accepts_cudnn, channel_has_cuda, cudnn_versions, installed_cuda
from cudafix.solver.reasons import gpus_of
from cudafix.solver.search import installed_build
from cudafix.solver.target import Environment, Target
from cudafix.solver.wheels import toolkit_requirement, wheel_name, wheel_subfolder

_EXTRAS = ("", "and-cuda", "with-cuda", "cuda", "cudnn")  # those through which frameworks pin NVIDIA's wheels
_LONGEST_TITLE = 50
_IN_WHEELS = [name for name, component in COMPONENTS.items() if component.wheel]


def supply(
    cuda: str,
    cudnn: str,
    sonames: Sequence[str],
    target: Target,
    matrix: Matrix,
    *,
    fixes: tuple[str, ...] = (),
    on_search_path: bool = False,
) -> Plan:
    """Plan the smallest installation that brings these sonames.

    `cuda` and `cudnn` are what the consumer was built against; either may be empty if the sonames tell. cuDNN is
    supplied if it is among the sonames, or if there are no sonames. `on_search_path` is for a consumer that does not
    look in NVIDIA's wheels, although another in the environment may.
    """
    by_library = {_library(soname): soname for soname in sonames}
    cudnn_soname = by_library.pop("cudnn", "")
    if sonames:
        cudnn = _cudnn_for(cudnn_soname, cudnn)
    wanted = _Wanted({name: soname for name, soname in by_library.items() if name in _IN_WHEELS}, cudnn, on_search_path)
    releases = _releases(cuda, cudnn, list(wanted.sonames.values()), target, matrix)
    if not wanted.description or not releases:
        missing = ", ".join(sonames) or f"cuDNN {cudnn}"
        return Plan(root=target.root, conflicts=(f"The matrix of {matrix.date} has no release that brings {missing}.",))
    found = _from_first_channel(wanted, releases, target, matrix)
    if found is None:
        conflict = f"No cuDNN {major(cudnn)} from {cudnn} on is for CUDA {releases[0]}{_and_supports_gpus(target)}."
        return Plan(root=target.root, conflicts=(conflict,))
    release, steps = found
    unknown = [soname for name, soname in by_library.items() if name not in _IN_WHEELS]
    notes = [f"The matrix does not know which package has {', '.join(unknown)}."] if unknown else []
    return plan_of(target, steps, fixes, {"cuda": release}, notes)


def _cudnn_for(soname: str, built_against: str) -> str:
    """Return the oldest cuDNN that will do for a missing soname, or nothing if there is no soname."""
    if not soname:
        return ""
    return built_against if major(built_against) == major(soname) else str(major(soname))


class _Wanted(NamedTuple):
    sonames: dict[str, str]  # by library, without cuDNN
    cudnn: str  # the oldest that will do; empty if none is wanted
    on_search_path: bool

    @property
    def description(self) -> str:
        parts = list(self.sonames.values())
        if self.cudnn:
            parts.append(f"cuDNN {self.cudnn} or later" if "." in self.cudnn else f"cuDNN {self.cudnn}")
        return ", ".join(parts)


def _from_first_channel(
    wanted: _Wanted, releases: list[str], target: Target, matrix: Matrix
) -> tuple[str, list[Step]] | None:
    """Return the CUDA release and the steps of the first channel that has everything."""
    for channel in _channels(target):
        present = installed_cuda(channel, target.environment)
        for release in sorted(releases, key=lambda cuda: cuda not in present):
            if wanted.sonames and not channel_has_cuda(channel, release, target, matrix):
                continue
            cudnns = _fitting_cudnns(wanted.cudnn, channel, release, target, matrix) if wanted.cudnn else []
            if wanted.cudnn and not cudnns:
                continue
            steps = _Supply(release, cudnns, wanted, target, matrix).steps(channel)
            if steps:
                return release, steps
    return None


def _fitting_cudnns(oldest: str, channel: Channel, cuda: str, target: Target, matrix: Matrix) -> list[str]:
    offered = cudnn_versions(channel, cuda, target, matrix)
    new_enough = [version for version in offered if matrix.cudnn_satisfies(version, oldest)]
    versions = _for_the_frameworks(new_enough, target, matrix)
    if versions and channel == "repository" and not cudnn_packages(versions[-1], cuda, target):
        return []
    return versions


def _and_supports_gpus(target: Target) -> str:
    return f" and supports the {gpus_of(target)}" if target.sms else ""


def _for_the_frameworks(cudnns: list[str], target: Target, matrix: Matrix) -> list[str]:
    """Narrow the versions to those that the installed frameworks accept. A soname tells only the major."""
    if not cudnns or target.environment is None:
        return cudnns
    for name in target.environment.frameworks:
        build = installed_build(name, target, matrix)
        if build and major(build.cudnn) == major(cudnns[0]):
            cudnns = [version for version in cudnns if accepts_cudnn(build, version, matrix)] or cudnns
    return cudnns


def _library(soname: str) -> str:
    """Return the library whose package holds a soname: libcufftw.so.11 comes with cufft."""
    name = soname.removeprefix("lib").partition(".")[0]
    return "cudnn" if name.startswith("cudnn") else re.sub(r"-builtins$|(?<=cufft)w$|(?<=cusolver)Mg$", "", name)


def _releases(cuda: str, cudnn: str, sonames: list[str], target: Target, matrix: Matrix) -> list[str]:
    """Return the CUDA releases that ship every one of the sonames and suit the consumer, the best first."""
    releases = [row.cuda for row in matrix.cuda_releases()]
    for soname in sonames:
        library = _library(soname)
        # The matrix has sonames only for the toolkit's main libraries.
        if library in Sonames.__struct_fields__ and soname.startswith(f"lib{library}.so."):
            releases = [release for release in releases if release in matrix.releases_with(soname)]
    if not cuda:
        return _likeliest_releases(releases, cudnn, target, matrix)
    compatible = [release for release in releases if _can_stand_in(release, cuda, matrix)]
    if compatible:
        # A build for "CUDA 12" must not get 12.0's libraries on a GPU that only 12.8's know.
        return _for_every_gpu(compatible, target, matrix) or compatible
    return releases if sonames and _count_majors(releases) == 1 else []


def _likeliest_releases(releases: list[str], cudnn: str, target: Target, matrix: Matrix) -> list[str]:
    """Narrow the releases where the consumer's own is not known. The newest comes first."""
    if cudnn:
        releases = [cuda for cuda in releases if major(cudnn) in _cudnn_majors(cuda, matrix)]
    if _count_majors(releases) > 1:  # only what is installed can tell which is meant
        present = [*installed_cuda("wheels", target.environment), *installed_cuda("conda", target.environment)]
        releases = [cuda for cuda in releases if cuda in present or target.toolkit(cuda)]
    return _for_every_gpu(releases[::-1], target, matrix)


def _cudnn_majors(cuda: str, matrix: Matrix) -> set[int]:
    return {major(row.cudnn) for row in matrix.cudnn_releases(cuda)}


def _can_stand_in(release: str, built_for: str, matrix: Matrix) -> bool:
    """Whether a release's libraries serve a build. Before CUDA 11, a later minor release's do not."""
    if major(release) != major(built_for) or numbers(release) < numbers(series(built_for)):
        return False
    is_same_release = release == series(built_for) or "." not in built_for
    return is_same_release or matrix.has_feature("cuda", "minor-compatibility", release)


def _for_every_gpu(releases: list[str], target: Target, matrix: Matrix) -> list[str]:
    return [release for release in releases if all(matrix.cuda_runs_on(release, sm) for sm in target.sms)]


def _count_majors(releases: list[str]) -> int:
    return len({major(release) for release in releases})


def _channels(target: Target) -> list[Channel]:
    """Return the channels to try, starting with the one that the environment already uses."""
    environment = target.environment
    if environment is None:
        return ["repository", "installer"]
    has_wheels = any(package.name.startswith("nvidia-cu") for package in environment.packages)
    if environment.kind == "conda" and has_wheels:
        return ["wheels", "conda", "repository", "installer"]
    if environment.kind == "conda":
        return ["conda", "wheels", "repository", "installer"]
    if environment.kind == "system" and not has_wheels:
        return ["repository", "wheels", "installer"]
    return ["wheels", "repository", "conda", "installer"]


class _Supply:
    """Writes the steps that bring one CUDA release's libraries, and one of `cudnns`, from a channel."""

    def __init__(self, cuda: str, cudnns: list[str], wanted: _Wanted, target: Target, matrix: Matrix):
        self.cuda, self.cudnns, self.target, self.matrix = cuda, cudnns, target, matrix
        self.libraries, self.on_search_path = list(wanted.sonames), wanted.on_search_path
        self.title = f"Install {wanted.description}"
        if len(wanted.description) >= _LONGEST_TITLE:
            self.title = f"Install CUDA {cuda}'s libraries"
        reasons = []
        if self.libraries:
            reasons.append(f"CUDA {cuda} has the very sonames that are asked for.")
        if cudnns:
            reasons.append(f"This cuDNN is one that the build accepts{_and_supports_gpus(target)}.")
        self.reason = " ".join(reasons)

    def steps(self, channel: Channel) -> list[Step]:
        """Return no steps if the channel cannot serve."""
        environment = self.target.environment
        if channel == "wheels" and environment:
            return self._from_wheels(environment)
        if channel == "conda" and environment:
            return self._from_conda(environment)
        steps = self._from_nvidia()
        folders = library_folders(steps)
        if not folders:
            return steps
        if environment:
            return [*steps, variables_step(folders, {}, environment)]
        reason = f"The loader does not look there by itself. Add {' and '.join(folders)} to LD_LIBRARY_PATH."
        return [*steps, Step(title="Point the program at those libraries", reason=reason, action=Manual())]

    def _from_nvidia(self) -> list[Step]:
        steps: list[Step] = []
        in_toolkit = [library for library in self.libraries if COMPONENTS[library].extra]
        if in_toolkit != self.libraries:
            reason = "It is not part of the toolkit. NVIDIA's repository and conda-forge both have it."
            steps.append(Step(title="Install NCCL or cuSPARSELt", reason=reason, action=Manual(), privilege="root"))
        if in_toolkit:
            steps += toolkit_steps(self.cuda, self.reason, self.target, self.matrix, self._toolkit_parts())
        if self.cudnns:
            steps += cudnn_steps(self.cudnns[-1], self.cuda, self.reason, self.target, self.matrix)
        return merged(steps)

    def _toolkit_parts(self) -> list[str]:
        """Return the packages that will do in place of the whole toolkit. The oldest releases have none."""
        if "nvvm" in self.libraries:  # it comes with the compiler
            return []
        if "cupti" in self.libraries:
            is_packaged = self.matrix.has_feature("cuda", "cupti-package", self.cuda)
            return ["cuda-libraries", "cuda-cupti"] if is_packaged else []
        is_packaged = self.matrix.has_feature("cuda", "libraries-package", self.cuda)
        return ["cuda-libraries"] if is_packaged else []

    def _from_wheels(self, environment: Environment) -> list[Step]:
        pins = self._pins_on_wheels(environment)
        requirements, title = self._toolkit_requirements(environment, pins), self.title
        if self.cudnns:
            cudnn = self._cudnn_wheel_version(environment, pins)
            if not cudnn:
                return []
            requirements.append(f"{wheel_name('cudnn', self.cuda, self.matrix)}=={cudnn}")
            if not self.libraries:
                title = f"Install cuDNN {cudnn}"
        # A wheel that is listed as installed has lost its files, and a plain install would do nothing.
        damaged = [line for line in requirements if "[" not in line and is_satisfied(line, environment, self.target)]
        fresh = [line for line in requirements if line not in damaged]
        steps = []
        if damaged:
            steps.append(pip_step(title, self.reason, "reinstall", damaged, environment))
        if fresh:
            steps.append(pip_step(title, self.reason, "install", fresh, environment))
        is_made_for_wheels = pins or installed_cuda("wheels", environment)
        if self.on_search_path or not is_made_for_wheels:
            steps.append(variables_step(self._wheel_folders(environment), {}, environment))
        return steps

    def _pins_on_wheels(self, environment: Environment) -> dict[str, SpecifierSet]:
        """Return the versions of NVIDIA's wheels that the other installed packages require."""
        pins: dict[str, SpecifierSet] = {}
        for package in environment.packages:
            if package.name.startswith("nvidia"):
                continue
            for extra in _EXTRAS:
                for needed in requirements_of(package.name, environment, self.target, extra):
                    if needed.name.startswith("nvidia") and needed.specifier:
                        pins[normalised(needed.name)] = needed.specifier
        return pins

    def _toolkit_requirements(self, environment: Environment, pins: dict[str, SpecifierSet]) -> list[str]:
        requirements, unpinned = [], []
        for library in [*self.libraries, *self._for_xla(environment, set(pins))]:
            name = wheel_name(library, self.cuda, self.matrix)
            present = environment.package(name)
            if present:
                requirements.append(f"{name}=={present.version}")
            elif name in pins or not COMPONENTS[library].extra:
                requirements.append(f"{name}{pins.get(normalised(name), '')}")
            else:
                unpinned.append(library)
        meta = environment.package("cuda-toolkit")
        if meta and major(meta.version) != major(self.cuda):  # only one fits, and another package pins through it
            requirements += [wheel_name(library, self.cuda, self.matrix) for library in unpinned]
        elif unpinned:
            requirements.append(toolkit_requirement(unpinned, self.cuda))
        return requirements

    def _cudnn_wheel_version(self, environment: Environment, pins: dict[str, SpecifierSet]) -> str:
        """Return the version to install, or nothing if another package needs the major that it would replace."""
        name = wheel_name("cudnn", self.cuda, self.matrix)
        pin, present = pins.get(normalised(name)), environment.package(name)
        if pin is None:
            return self.cudnns[-1]
        allowed = [version for version in self.cudnns if pin.contains(version)] or self.cudnns
        if present and pin.contains(present.version) and major(present.version) != major(allowed[-1]):
            return ""
        return allowed[-1]

    def _wheel_folders(self, environment: Environment) -> list[str]:
        libraries = [*self.libraries, "cudnn"] if self.cudnns else self.libraries
        folders = [wheel_folder(environment, wheel_subfolder(library, self.cuda, self.matrix)) for library in libraries]
        return [f"{folder}/lib" for folder in dict.fromkeys(folders)]

    def _for_xla(self, environment: Environment, pinned: set[str]) -> list[str]:
        """Return what TensorFlow or JAX also lacks without its CUDA extra: above all libdevice and ptxas."""
        builds = [installed_build(name, self.target, self.matrix) for name in ("tensorflow", "jax")]
        uses_these_wheels = any(build and build.uses_wheels and self.cuda in build.cudas for build in builds)
        if "cudart" not in self.libraries or not uses_these_wheels:
            return []
        lacking = []
        for part in _IN_WHEELS:
            name = wheel_name(part, self.cuda, self.matrix)
            is_wanted = part == "nvcc" or name in pinned
            if is_wanted and part not in (*self.libraries, "cudnn") and not environment.package(name):
                lacking.append(part)
        return lacking

    def _from_conda(self, environment: Environment) -> list[Step]:
        specs = self._conda_specs()
        if environment.kind != "conda":  # a prefix of libraries alone, inside the venv so that it goes with it
            prefix = f"{environment.prefix}/cuda-{self.cuda}"
            inner = Environment(
                interpreter="", prefix=prefix, python="", kind="conda", conda_tool=environment.conda_tool
            )
            reason = f"{self.reason} Only conda-forge still packages it for this system."
            create = conda_step(self.title, reason, "create", specs, inner)
            return [create, variables_step([f"{prefix}/lib"], {}, environment)]
        is_damaged = all(has_conda_spec(spec, environment) for spec in specs)
        steps = [conda_step(self.title, self.reason, "reinstall" if is_damaged else "install", specs, environment)]
        if not installed_cuda("conda", environment):
            steps.append(variables_step([f"{environment.prefix}/lib"], {}, environment))
        return steps

    def _conda_specs(self) -> list[str]:
        components = [COMPONENTS[library] for library in self.libraries]
        in_toolkit = [component.conda for component in components if component.extra]
        separate = [component.conda for component in components if not component.extra]
        if conda_has_components(self.cuda, self.matrix):
            specs = [f"cuda-version={self.cuda}", *dict.fromkeys(in_toolkit)]
        else:
            specs = [f"cudatoolkit={self.cuda}"]
        if self.cudnns:
            specs.append(f"cudnn={series(self.cudnns[0])}")
        return specs + separate
