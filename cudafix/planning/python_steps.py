"""Write the steps that put a solution's packages into an environment."""

from packaging.requirements import Requirement

from compat_matrix import Matrix
from cudafix.actions.packages import TORCH_INDEX
from cudafix.actions.plan import Step
from cudafix.frameworks import framework_named
from cudafix.frameworks.builds import Build, InstallContext
from cudafix.frameworks.names import (
    ALIASES,
    COMPANIONS,
    EXTENSIONS,
    PACKAGED,
    TITLES,
    extensions_with,
    has_trait,
    packages_of,
    part_of,
)
from cudafix.model.requirements import normalised
from cudafix.model.snapshot import Package
from cudafix.model.versions import cuda_major_of_wheel, major, numbers, series
from cudafix.model.wording import listing
from cudafix.planning.environments import (
    conda_step,
    is_satisfied,
    pip_step,
    requirements_of,
    variables_step,
    wheel_folder,
)
from cudafix.planning.package_steps import (
    bounds_on,
    library_requirements,
    library_subfolders,
    package_remarks,
    pinned_specs,
)
from cudafix.planning.run_time_nvcc import run_time_nvcc
from cudafix.solver.bounds import caps
from cudafix.solver.packages import PackageSearch
from cudafix.solver.search import is_installed
from cudafix.solver.solution import Pick, Solution
from cudafix.solver.target import Environment, Target
from cudafix.solver.wheels import sharing_a_folder, toolkit_requirement, wheel_name, wheel_subfolder

# The libraries that other frameworks need, and that not every PyTorch depends on.
_BEYOND_TORCH = ("cufft", "curand", "cusolver")


class PythonSteps:
    """The pip and conda steps for one solution and one environment."""

    def __init__(self, solution: Solution, environment: Environment, target: Target, matrix: Matrix, force: str = ""):
        """`force` names a framework to install again although its version is the chosen one."""
        self.solution, self.environment, self.target, self.matrix = solution, environment, target, matrix
        self.cuda, self.channel = solution.libraries.cuda, solution.libraries.channel
        self.force = force
        self.installed: dict[str, str] = {}
        for package in environment.packages:
            if package.manager == "pip":
                self.installed.setdefault(package.name, package.version)
        self.builds = [build for build in solution.builds if build.package]
        self.changed = [build for build in self.builds if self._must_change(build)]
        # PyTorch depends on its own CUDA libraries. The others have to be given theirs.
        self.torch = solution.build("torch")
        self.others = [build for build in self.builds if build is not self.torch]
        self.context = self._install_context()
        self.nvcc = run_time_nvcc(solution, environment, target, matrix)

    def _must_change(self, build: Build) -> bool:
        is_there = is_installed(build, self.environment.frameworks.get(build.framework))
        return build.framework == self.force or not is_there or bool(self._conflicts(build))

    def _conflicts(self, build: Build) -> list[str]:
        return framework_named(build.framework).conflicts(build, self.cuda, self.installed, self.matrix)

    def _install_context(self) -> InstallContext:
        request = self.solution.request
        bounds: dict[str, list[str]] = {}
        for spec in request.specs:
            bounds.setdefault(spec.name, []).append(spec.versions)
        other_requirements: dict[str, list[str]] = {}
        for name in bounds.keys() & COMPANIONS:
            bounds[name] += bounds_on(name, self.solution)
        for spec in pinned_specs(self.solution):
            if not self._is_served_by_pypi(spec.name):
                other_requirements.setdefault(spec.name, []).append(str(spec))
        return InstallContext(
            matrix=self.matrix,
            cuda=self.cuda,
            cudnn=self.solution.libraries.cudnn,
            channel=self.channel,
            frameworks=tuple(build.framework for build in self.builds),
            changed=tuple(build.framework for build in self.changed),
            requested={name: ",".join(filter(None, clauses)) for name, clauses in bounds.items()},
            other_requirements=other_requirements,
            installed=self.installed,
            installed_frameworks={name: found.version for name, found in self.environment.frameworks.items()},
        )

    def _is_served_by_pypi(self, name: str) -> bool:
        """Whether the solver has judged PyPI's wheel of a package to suit this PyTorch."""
        picks = [pick for pick in self.solution.packages if pick.name == name]
        if not picks or self.torch is None or "+" in self.solution.request.bounds(name):
            return False
        return not PackageSearch.comes_from_torchs_index(picks[0].release, self.torch)

    def steps(self, reason: str) -> list[Step]:
        """Remove what is in the way, install each build that has its own index, then the rest from PyPI."""
        removed = self._removals()
        steps = self._removal_steps(removed)

        def is_needed(requirements: list[str]) -> bool:
            return bool(removed) or not all(map(self._is_satisfied, requirements))

        held, from_pypi, waiting = [], [], []
        page = ""
        for build in sorted(self.builds, key=lambda build: build is not self.torch):
            framework = framework_named(build.framework)
            requirements = framework.requirements(build, self.context)
            variant = framework.index_variant(build, self.context)
            if not variant:
                from_pypi += requirements
                waiting.append(build)
                continue
            # Without its label, a clash would have the installer swap it for PyPI's build of the same version.
            held.append(requirements[0])
            index = f"{TORCH_INDEX}/{variant}"
            page = f"{index}/{build.package}/"
            if build in self.changed or is_needed(requirements[1:]):
                steps.append(
                    pip_step(f"Install {build.title}", reason, "install", requirements, self.environment, index)
                )
                reason = f"This comes from PyPI. Naming {build.package} again keeps the installer from replacing it."

        from_pypi += [*self._library_requirements(), *self._other_requirements()]
        titles = [build.title for build in self.changed if build in waiting]
        titles += [pick.title for pick in self.solution.packages if self._is_coming(pick)]
        if titles or (from_pypi and is_needed(from_pypi)):
            title = listing(titles) or "the packages that go with it"
            step = pip_step(f"Install {title}", reason, "install", [*held, *from_pypi], self.environment, page=page)
            steps.append(step)
        return steps

    def _is_coming(self, pick: Pick) -> bool:
        """Whether a step is to install a GPU package that was asked for, and that is not there yet."""
        is_there = self.installed.get(pick.release.project, "").partition("+")[0] == pick.release.version
        return not (is_there or pick.owner or self._is_built_later(pick.name) or has_trait(pick.name, "passed-on"))

    def _is_satisfied(self, requirement: str) -> bool:
        return is_satisfied(requirement, self.environment, self.target)

    def _is_built_later(self, name: str) -> bool:
        """Whether a step of its own compiles a package for the GPU, against this plan's framework or none."""
        return has_trait(name, "source-only") and EXTENSIONS[name].framework in ("", *self.context.frameworks)

    def _other_requirements(self) -> list[str]:
        """Return the caps that the frameworks need, and the rest of what the user asked for."""
        request = self.solution.request
        requirements = [pin.requirement for build in self.builds for pin in caps(build, request, self.matrix)]
        requirements += [str(spec) for spec in pinned_specs(self.solution) if not self._is_built_later(spec.name)]
        return [*requirements, *library_requirements(self.solution, self.matrix), *self.nvcc.requirements]

    def _has_extra(self, build: Build) -> bool:
        """Whether its extra brings NVIDIA's wheels."""
        return self.channel == "wheels" and bool(framework_named(build.framework).extra(build, self.context))

    def _library_requirements(self) -> list[str]:
        """Return the requirements on NVIDIA's wheels that the frameworks do not state themselves."""
        if self.channel == "torch" and self.others:  # whatever of these PyTorch pins stays as it is
            libraries = [library for library in _BEYOND_TORCH if library in self._toolkit_libraries()]
            return [wheel_name(library, self.cuda, self.matrix) for library in libraries] + self._compiler_requirement()
        if self.channel == "conda" and self.matrix.has_feature("cuda", "conda-lacks-libdevice", self.cuda):
            return self._compiler_requirement()
        if self.channel == "wheels" and self.others:
            return self._wheel_requirements()
        return []

    def _compiler_requirement(self) -> list[str]:
        """Return nvcc's wheel, if a framework needs it and has no extra that brings it."""
        if any(self._needs_libdevice(build) and not self._has_extra(build) for build in self.others):
            return [wheel_name("nvcc", self.cuda, self.matrix)]
        return []

    def _wheel_requirements(self) -> list[str]:
        """Return the pins that hold NVIDIA's wheels to the chosen CUDA and cuDNN, unless an extra does so itself."""
        if any(build.extra_is_exact and self._has_extra(build) for build in self.others):
            return []
        requirements = []
        cudnn = self.solution.libraries.cudnn
        if cudnn:  # left to itself, pip takes the newest cuDNN, which may have dropped this GPU
            requirements.append(f"{wheel_name('cudnn', self.cuda, self.matrix)}=={cudnn}")
        releases = [series(wheel.version) for wheel in self.matrix.wheels("cuda-toolkit", "any")]
        pips_choice = max((release for release in releases if major(release) == major(self.cuda)), key=numbers)
        if self.cuda != pips_choice or not all(map(self._has_extra, self.others)):
            requirements.append(toolkit_requirement(self._toolkit_libraries(), self.cuda))
            requirements += self._compiler_requirement()
        return requirements

    def _toolkit_libraries(self) -> list[str]:
        every = list(self.matrix.sonames(self.cuda))
        libraries: list[str] = []
        for build in self.others:
            libraries += framework_named(build.framework).components or every
        return libraries or every

    def _needs_libdevice(self, build: Build) -> bool:
        """Whether it compiles through XLA, which needs libdevice and ptxas from the compiler's wheel."""
        return self.matrix.has_feature(build.framework, "needs-libdevice", build.version)

    def _removals(self) -> list[str]:
        """Return the installed distributions that must go before the new ones come."""
        names = [name for build in self.builds for name in self._conflicts(build)]
        torch_uses_wheels = self.channel == "torch" and self.torch is not None and self.torch.uses_wheels
        if self.changed and (self.channel == "wheels" or torch_uses_wheels):
            names += sharing_a_folder(self.cuda, self.environment, self.matrix)
        for build in self.changed:
            framework = framework_named(build.framework)
            stale = framework.stale_requirements(build, self.context, is_forced=build.framework == self.force)
            names += [normalised(Requirement(line).name) for line in stale if self._is_satisfied(line)]
        return [name for name in dict.fromkeys(names) if name in self.installed]

    def _removal_steps(self, removed: list[str]) -> list[Step]:
        environment = self.environment
        steps = []
        from_conda = [name for build in self.changed for name in packages_of(build.framework, "conda")]
        from_conda = [name for name in from_conda if environment.package(name, "conda")]
        if from_conda:
            reason = "pip must not overwrite conda's files."
            steps.append(conda_step("Remove conda's build", reason, "remove", from_conda, environment))
            # pip lists conda's packages too, and pytorch as torch.
            gone = {*from_conda, *(ALIASES.get(name) for name in from_conda if part_of(name, "conda-build"))}
            removed = [name for name in removed if name not in gone]
        if removed:
            reason = "They unpack into the same folders as the new wheels, or would be taken for them."
            reason += self._stranded(removed)
            steps.append(pip_step("Remove the packages that are in the way", reason, "remove", removed, environment))
        return steps

    def _stranded(self, removed: list[str]) -> str:
        """Warn of frameworks that lose their wheels. One that cannot use this GPU may well be in use on the CPU."""
        planned = self.context.frameworks
        lost_majors = {cuda_major_of_wheel(name) for name in removed if name.startswith("nvidia-")}
        lost_majors -= {0, major(self.cuda)}
        names = [
            name
            for name, installed in self.environment.frameworks.items()
            if name in PACKAGED and name not in planned and major(installed.cuda) in lost_majors
        ]
        if not names:
            return ""
        return (
            f" {' and '.join(TITLES[name] for name in names)} may no longer import without them. "
            f"For a stack that has all of these: `cudafix install {' '.join([*planned, *names])}`."
        )

    def variable_steps(self) -> list[Step]:
        """Set environment variables for builds that do not find the libraries unaided. On Windows conda sets PATH."""
        opened = library_subfolders(self.solution, self.matrix)
        folders = self._library_folders() + [f"{wheel_folder(self.environment, name)}/lib" for name in opened]
        if not (folders or self.nvcc.edits) or self.target.os != "linux":
            return []
        variables = {}
        needs_flag = self.matrix.has_feature("cuda", "libdevice-needs-flag", self.cuda)
        if needs_flag and self._library_folders() and any(map(self._needs_libdevice, self.others)):
            variables["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={wheel_folder(self.environment, 'cuda_nvcc')}"
        return [variables_step(list(dict.fromkeys(folders)), variables, self.environment, self.nvcc.edits)]

    def _library_folders(self) -> list[str]:
        """Return the folders to add to LD_LIBRARY_PATH."""
        if self.channel == "conda" and self.others:
            return [f"{self.environment.prefix}/lib"]
        all_find_wheels = all(build.uses_wheels and not build.needs_path for build in self.others)
        if self.channel not in ("wheels", "torch") or all_find_wheels:
            return []
        libraries = list(self.matrix.sonames(self.cuda))
        if self.solution.libraries.cudnn:
            libraries.append("cudnn")
        subfolders = [wheel_subfolder(library, self.cuda, self.matrix) for library in libraries]
        return [f"{wheel_folder(self.environment, subfolder)}/lib" for subfolder in subfolders]

    def notes(self) -> list[str]:
        """Return what the user should know about these steps."""
        notes = []
        for build in self.changed:
            pins = [f"{pin.requirement}, as {pin.note}" for pin in caps(build, self.solution.request, self.matrix)]
            if pins:
                notes.append(f"Pinned for {build.title}: {'; '.join(pins)}.")
        for build in self.builds:
            notes += framework_named(build.framework).install_notes(build, self.context)
        if self.channel == "torch" and any(framework_named(build.framework).uses_nccl for build in self.others):
            notes.append("PyTorch's NCCL serves all of them, and may be older than the others want for multi-GPU work.")
        if self.torch and self.torch in self.changed:
            notes += self._dependents_notes(self.torch) + self._prebuilt_notes(self.torch)
        notes += [*package_remarks(self.solution, self.target), *self.nvcc.notes]
        return notes

    def _dependents_notes(self, build: Build) -> list[str]:
        """Name the installed packages that are tied to the present release of a framework."""
        name = build.package
        family = (name, *packages_of(build.framework, "companion"))
        wheels = [package for package in self.environment.packages if package.manager == "pip"]
        packages = [package for package in wheels if package.name not in family]
        notes = []
        compiled = _compiled_against(build)
        outdated = ", ".join(f"{package.name} {package.version}" for package in packages if package.name in compiled)
        if outdated:
            notes.append(
                f"Afterwards reinstall what was compiled for the present {name}, to match {build.label}: {outdated}."
            )
        for package in packages:
            for needed in self._requirements_against(build, package):
                notes.append(
                    f"{package.name} {package.version} requires {name}{needed.specifier}, so it must change too."
                )
        return notes

    def _requirements_against(self, build: Build, package: Package) -> list[Requirement]:
        """Return an installed package's requirements that rule out a build."""
        if not any(line.lower().startswith(build.package) for line in package.requires):
            return []  # parsing every package's requirements would be slow
        return [
            needed
            for needed in requirements_of(package.name, self.environment, self.target)
            if needed.name.lower() == build.package and not needed.specifier.contains(build.label)
        ]

    def _prebuilt_notes(self, build: Build) -> list[str]:
        """Name the requested packages whose wheels are each built for one release of a framework."""
        compiled = _compiled_against(build)
        asked = [spec.name for spec in self.solution.request.other_packages]
        prebuilt = [name for name in asked if name in compiled and not self._is_built_later(name)]
        prebuilt = [name for name in prebuilt if not has_trait(name, "tabled")]
        if not prebuilt:
            return []
        return [
            f"Each release of {' and '.join(prebuilt)} is built for one {build.package}, which the matrix does not "
            f"list. If that is not {build.version}, the installer stops and names it: then plan again with that pin."
        ]


def _compiled_against(build: Build) -> set[str]:
    """Return the names of the extensions that are compiled against a build's framework."""
    return {name for name, framework in extensions_with("compiled").items() if framework == build.framework}
